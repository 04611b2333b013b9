"""A parent order: a large order that is worked in children, one at a time or as a ladder."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.tasks.actions import (
    FIRST_GRADE,
    LADDER_RUNGS,
    LAST_GRADE,
    PRICE_COUNT,
    Action,
    LadderAction,
    NamedAction,
    ParentAction,
    Quantity,
    price_of,
    with_quantity,
)
from lob_gym.tasks.grades import continuous_numbers
from lob_gym.tasks.kind import StaticRule, TaskKind
from lob_gym.tasks.schedules import DESK_SCHEDULES, RUNGS, ScheduleRule
from lob_gym.tasks.slots import Slot
from lob_gym.tasks.templates import KEEP_THE_LEAD, Knowledge, Template

_CROSS_BEFORE_A_MOVE = "GUARD WHEN MID_FORECAST > ? THEN CROSS QUADRUPLE"
_CHILDREN = "CONSTRAIN OFFSETS [0, IMPROVE, CROSS, HOLD] QUANTITIES [SLICE, QUADRUPLE, ALL] FALLBACK 0"
_KNOWLEDGE = Knowledge(
    forecast=f"CONSTRAIN OFFSETS [IMPROVE] QUANTITIES [ALL] FALLBACK IMPROVE\n{_CROSS_BEFORE_A_MOVE}{KEEP_THE_LEAD}",
    reflexes=(
        Template("Cross a few slices before the price runs away.", _CROSS_BEFORE_A_MOVE),
        Template(
            "When the other queue is about to go, take what is left of it.",
            "GUARD WHEN DECAY(SAME.ORDER_FLOW, 0.5s) > ? AND IMBALANCE > ? THEN CROSS QUADRUPLE",
        ),
    ),
    choices=Template(
        "Let the agent choose each child's price and size, by the book and the forecast.",
        f"AUGMENT SPREAD IMBALANCE MID_FORECAST\n{_CHILDREN}",
    ),
    advice=Template("A model fitted on earlier data can weigh the signals.", f"AUGMENT ADVICE\n{_CHILDREN}"),
    guard_actions=("CROSS QUADRUPLE",),
)


class ParentOrder(TaskKind):
    """The kind of ``LOBParentOrder-v0``. An action is the price and the size of the one child that is out."""

    name = "parent order"
    env_id = "LOBParentOrder-v0"
    number = 1
    actions = tuple(ParentAction)
    quantities = tuple(Quantity)
    has_continuous_actions = True
    graded_prices = PRICE_COUNT
    graded_actions = (PRICE_COUNT * FIRST_GRADE, PRICE_COUNT * (LAST_GRADE + 1))
    slots = (
        Slot(
            "behind_schedule", "fraction of the order by which our fills lag an even pace; negative is ahead"
        ),
        Slot("child_left", "fraction of the order that rests in the book"),
        Slot("market_volume", "what others have traded since arrival, in multiples of our order"),
        Slot(
            "volume_due",
            "fraction of the horizon's volume that, on earlier days, came before the next decision",
        ),
        Slot("order_size", "our order over the usual volume of a horizon"),
        Slot("own_impact", "ticks of mid_move that our own fills have made"),
    )
    advice_slots = tuple(f"advice_{quantity.name.lower()}" for quantity in Quantity)
    figures = ("size", "impact_bps", "vwap_slippage_bps", "participation")
    follows_volume = True
    schedules: ClassVar[tuple[StaticRule, ...]] = DESK_SCHEDULES
    knowledge = _KNOWLEDGE

    def usual_action(self, price: Action) -> NamedAction:
        """Give a child of one slice at this price."""
        return with_quantity(price, Quantity.SLICE)

    def actions_at(self, prices: Sequence[int]) -> tuple[NamedAction, ...]:
        """List a child of each named quantity at each of these prices."""
        return tuple(with_quantity(price, quantity) for quantity in Quantity for price in prices)

    def action_name(self, action: int) -> str:
        """Name an action by its price and its quantity. A graded one goes by its price alone."""
        return ParentAction(action).name if action < len(ParentAction) else price_of(action).name

    def action_named(self, name: str) -> NamedAction:
        """Find an action by its name, in any letter case. A price alone is for all that is left."""
        word = name.strip().upper()
        if word in Action.__members__:
            return with_quantity(Action[word], Quantity.ALL)
        if word in ParentAction.__members__:
            return ParentAction[word]
        if word in LadderAction.__members__:
            raise SettingError(f"{word} needs a ladder: use --ladder (in Python, ladder=True)")
        raise SettingError(
            f"there is no action {name!r:.40}; each must be one of {', '.join(Action.__members__)}, "
            f"with one of {', '.join(Quantity.__members__)}, as in JOIN_SLICE"
        )

    def continuous_numbers(self, pairs: ArrayLike, count: int) -> NDArray[np.int64]:
        """Give the numbers of continuous actions, from rows of [price, quantity]."""
        return continuous_numbers(pairs, count)


class Ladder(ParentOrder):
    """A parent order whose actions can also rest rungs at the best few prices.

    It counts as the same kind, so a parent order's harnesses and policies play it unchanged.
    """

    schedules = (*DESK_SCHEDULES, ScheduleRule(RUNGS, Action.JOIN, slices=1.0))

    @property
    def order_count(self) -> int:
        """The usual child, and the rungs."""
        return 1 + LADDER_RUNGS

    @property
    def action_count(self) -> int:
        """Each of a parent order's actions, alone and with rungs of each quantity."""
        return len(ParentAction) + len(LadderAction)

    def action_name(self, action: int) -> str:
        """Name an action by its child and its rungs."""
        has_rungs = len(ParentAction) <= action < self.action_count
        return LadderAction(action).name if has_rungs else super().action_name(action)

    def action_named(self, name: str) -> NamedAction:
        """Find an action by its name, in any letter case."""
        word = name.strip().upper()
        return LadderAction[word] if word in LadderAction.__members__ else super().action_named(name)


PARENT_ORDER = ParentOrder()
LADDER = Ladder()
