"""What every kind of task must say about itself. The rest of the project asks a kind, and never which kind it is."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.jit import Array, step_kernel
from lob_gym.tasks.actions import INSIDE, PRICE_COUNT, Action, NamedAction, Quantity
from lob_gym.tasks.quoting import QuotingRule
from lob_gym.tasks.schedules import ScheduleRule
from lob_gym.tasks.slots import BARE_NAMES, OWN_NAMES, Slot
from lob_gym.tasks.templates import Knowledge
from lob_gym.tasks.tuning import Terms

StaticRule: TypeAlias = ScheduleRule | QuotingRule
"""A static policy that has settings. The code calls either a schedule."""


class TaskKind(ABC):
    """A kind of task: its actions, its own slots and figures, and the policies that it is measured against.

    Each kind has one instance, which ``Task.kind`` gives. Its reward and its end are kernels, in the file of
    ``lob_gym/sim/kernels/kinds`` that has its name.
    """

    name: ClassVar[str]
    """What a sentence calls it."""
    env_id: ClassVar[str]
    """An environment that plays it with any number of decisions."""
    number: ClassVar[int]
    """By which the kernels choose its rules."""
    actions: ClassVar[tuple[NamedAction, ...]]
    """The actions that have names, by number."""
    quantities: ClassVar[tuple[Quantity, ...]] = ()
    """Those that go with a price. With none, each order is for all that is left."""
    side_count: ClassVar[int] = 1
    """On how many sides of the book a trader has an order. Its guards watch each of them."""
    rewards: ClassVar[tuple[str, ...]] = ("shortfall", "markout")
    """Those that a task of this kind may have."""
    guard_actions: ClassVar[tuple[str, ...]] = (*Action.__members__, "CANCEL", "REPEG")
    """What its guards can do."""
    has_continuous_actions: ClassVar[bool] = False
    graded_prices: ClassVar[int] = 1
    """How many prices its graded actions are told apart by, in a mask and in feedback. With 1, all are allowed."""
    graded_actions: ClassVar[tuple[int, int]] = (0, 0)
    """The start and the stop of the numbers as which its continuous actions are played."""
    slots: ClassVar[tuple[Slot, ...]] = ()
    """What it adds to the own state. An observation has these last."""
    has_advice: ClassVar[bool] = True
    """Whether the feature ``ADVICE`` can price its actions."""
    advice_slots: ClassVar[tuple[str, ...]] = ()
    """What it adds to the feature ``ADVICE``, just before its own slots."""
    figures: ClassVar[tuple[str, ...]] = ()
    """The fields of an outcome that it adds to a step's info."""
    follows_volume: ClassVar[bool] = False
    """Whether it is sized and paced by the market's volume, whose usual level is fitted on the train split."""
    constants: ClassVar[tuple[Action, ...]] = ()
    """Its static policies that repeat one action."""
    schedules: ClassVar[tuple[StaticRule, ...]] = ()
    """Its static policies that have settings, as they are before tuning."""
    knowledge: ClassVar[Knowledge]
    """Its templates, from which the built-in Factory starts."""

    def __repr__(self) -> str:
        return f"<task kind: {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskKind) and other.number == self.number

    def __hash__(self) -> int:
        return self.number

    @property
    def order_count(self) -> int:
        """How many orders a trader can have in the book at once."""
        return self.side_count

    @property
    def action_count(self) -> int:
        """The size of its discrete action space. Any action past :attr:`actions` goes by its price in a mask."""
        return len(self.actions)

    def widen(self, masks: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Turn masks of the named actions into new ones of the whole discrete action space."""
        numbers = np.arange(self.action_count)
        return masks[..., np.where(numbers < len(self.actions), numbers, numbers % self.graded_prices)]

    @property
    def slot_names(self) -> tuple[str, ...]:
        """The names of its own slots."""
        return tuple(slot.name for slot in self.slots)

    @property
    def own_state_names(self) -> tuple[str, ...]:
        """The names of the whole own state, in the order of an agent state's ``own``."""
        return OWN_NAMES + self.slot_names

    @property
    def bare_names(self) -> tuple[str, ...]:
        """The names of the slots of its environment, without a harness."""
        return self.with_own_slots(BARE_NAMES)

    def follow_schedule(
        self, schedule: StaticRule, own: NDArray[np.float32], task: Terms
    ) -> NDArray[np.int64]:
        """Give a schedule's action for each row of ``own``, which is the own state of some agent states."""
        columns = [self.own_state_names.index(name) for name in schedule.slots_read]
        return schedule.choose(own[:, columns], task)

    def with_own_slots(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Add its own slots after these, unless they end with them already."""
        own_names = self.slot_names
        if not own_names or names[-len(own_names) :] == own_names:
            return names
        if "advice_join" in names:
            names += self.advice_slots
        return names + own_names

    @abstractmethod
    def usual_action(self, price: Action) -> NamedAction:
        """Give the action that is meant where only a price is known, as by a fallback or a simple rule."""

    @abstractmethod
    def actions_at(self, prices: Sequence[int]) -> tuple[NamedAction, ...]:
        """List every named action that has one of these prices."""

    @abstractmethod
    def action_name(self, action: int) -> str:
        """Name an action, from its number."""

    @abstractmethod
    def action_named(self, name: str) -> NamedAction:
        """Find an action by its name, in any letter case."""

    def bases_among(self, actions: Sequence[NamedAction]) -> Sequence[NamedAction]:
        """List those of some actions that a learner may take as its base, which it plays unless it knows better."""
        return actions

    def aims_inside(self, actions: NDArray[np.int16]) -> NDArray[np.bool_]:
        """Find the actions that may be priced inside the spread. One with a quantity of nothing is not."""
        quantities, prices = np.divmod(actions, PRICE_COUNT)
        return np.asarray(np.isin(prices, INSIDE) & (quantities != Quantity.NONE))

    def in_place_of(self, usual: int, name: str) -> NamedAction | None:
        """Give the action that does to the first order what a guard's action of this name would, if there is one."""
        return None if name.strip().upper() == "CANCEL" else self.action_named(name)

    def check_actions(
        self, actions: ArrayLike, count: int, lowest: int = 0, named_only: bool = False
    ) -> NDArray[np.int64]:
        """Turn an agent's answers into a new array of action numbers, as the kernels take them.

        Args:
            actions: One for each lane.
            count: The number of lanes.
            lowest: The lowest legal number, which is ``NO_ACTION`` where a fallback can replace that.
            named_only: Whether to refuse continuous and graded actions, where the kind has them.
        """
        array = np.asarray(actions)
        if self.has_continuous_actions and not named_only and (array.ndim > 1 or array.dtype.kind == "f"):
            return self.continuous_numbers(array, count)
        if array.shape != (count,) or array.dtype.kind not in "iu":
            raise SettingError(
                f"expected {count} whole-number actions, not {array.dtype} of shape {array.shape}"
            )
        numbers = np.array(array, np.int64)
        graded_start, graded_stop = (0, 0) if named_only else self.graded_actions
        if not _all_within(numbers, lowest, self.action_count, graded_start, graded_stop):
            raise SettingError(f"an action must be from 0 to {self.action_count - 1}")
        return numbers

    def flatten_answers(self, answers: ArrayLike, count: int) -> NDArray[Any]:
        """Give an agent's answers for ``count`` rows as one flat array. Two numbers a row are continuous actions."""
        flat = np.ravel(answers)
        if self.has_continuous_actions and len(flat) == 2 * count:
            return self.continuous_numbers(flat.reshape(count, 2), count)
        return flat

    def continuous_numbers(self, pairs: ArrayLike, count: int) -> NDArray[np.int64]:
        """Give the numbers of ``count`` continuous actions, if the kind has them."""
        raise SettingError(f"a {self.name} has no continuous actions")


@step_kernel
def _all_within(numbers: Array, start: int, stop: int, other_start: int, other_stop: int) -> bool:
    """Tell whether each number is in one of two ranges. For a few numbers, NumPy takes several times as long."""
    within = True
    for number in numbers:
        within &= start <= number < stop or other_start <= number < other_stop
    return within
