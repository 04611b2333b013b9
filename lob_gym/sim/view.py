"""A view: which slots an agent sees and which actions it may take. A harness compiles to one."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.features.built_in import ADVICE, EXPRESSION_SLOTS
from lob_gym.features.expressions import MAX_EXPRESSIONS
from lob_gym.features.feature import Feature
from lob_gym.features.registry import registered_features
from lob_gym.features.sets import Features
from lob_gym.sim.guards import MAX_GUARDS, Guard
from lob_gym.sim.kernels import masks
from lob_gym.tasks import KINDS, Action, Task, TaskKind, slots
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.kinds import kind_of_action
from lob_gym.tasks.slots import BOOK_LEVELS, HISTORY, RAW_EVENTS, Slot

_OWN_SLOT_NUMBERS = {name: number for kind in KINDS for number, name in enumerate(kind.own_state_names)}
"""Where the own state holds each slot that some kind of task has."""


@dataclass(frozen=True)
class View:
    """What an agent is shown and may do, in the simulator's terms. ``Harness.compile`` makes one.

    The defaults are those of the bare environment.

    Args:
        levels: How many levels of the book are shown on each side.
        lookback: The number of events in a feature's window.
        raw_events: Whether the window's latest events are shown.
        features: The names of the features that are shown.
        history: How many finished episodes are shown.
        history_fields: Which figures of those episodes are shown.
        actions: The actions that are allowed.
        fallback: The action that replaces any other.
        known: The set in which ``features`` are looked up.
        guards: The rules that act between decisions, in the order in which they are checked.
        feature_models: The model of each fitted feature, by the feature's name. A view cannot be played without
            them. Each is an ``EventFeatureModel`` or a ``StateFeatureModel``.

    Example:
        >>> from lob_gym import View
        >>> View(levels=1, features=("IMBALANCE",)).shown[-3:]
        ('opposite_size_1', 'imbalance', 'deep_imbalance')
    """

    levels: int = BOOK_LEVELS
    lookback: int = 10
    raw_events: bool = False
    features: tuple[str, ...] = ()
    history: int = 0
    history_fields: tuple[str, ...] = ()
    actions: tuple[NamedAction, ...] = tuple(Action)
    fallback: NamedAction = Action.JOIN
    known: Features = field(default_factory=registered_features, compare=False, repr=False)
    guards: tuple[Guard, ...] = ()
    feature_models: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not (1 <= self.levels <= BOOK_LEVELS and self.lookback >= 1 and 0 <= self.history <= HISTORY):
            raise SettingError(
                f"a view has 1 to {BOOK_LEVELS} levels, a lookback, and history up to {HISTORY}"
            )
        if len(self.guards) > MAX_GUARDS or len(self._expression_slots) > MAX_EXPRESSIONS:
            raise SettingError(f"a harness has at most {MAX_GUARDS} guards and {MAX_EXPRESSIONS} expressions")
        for name in self._operand_names:
            self.operand(name)  # this refuses a name that no guard can read
        if self.fallback not in self.actions:
            raise SettingError("a view's fallback must be one of its actions")
        clashes = {*self.kind.slot_names, *self.kind.advice_slots}.intersection(self.known.slots)
        if clashes:
            raise SettingError(
                f"a {self.kind.name} has a slot named {min(clashes)}; give your feature another name"
            )

    @property
    def kind(self) -> TaskKind:
        """The kind of task whose actions it names, and whose own slots it shows."""
        return kind_of_action(self.fallback)

    def on(self, task: Task) -> View:
        """Fit this view to a task.

        Args:
            task: The task that will be played.

        Returns:
            The view. If it names only prices, it allows every action of the task that has one of them.

        Raises:
            SettingError: If it names actions or slots that the task does not have.
        """
        for guard in self.guards:
            for condition in guard.conditions:
                condition.require_threshold()
        kind = task.kind
        for guard in self.guards:
            if guard.action not in kind.guard_actions:
                raise SettingError(
                    f"a {kind.name}'s guard cannot {guard.action}; it can {', '.join(kind.guard_actions)}"
                )
        if not self._suits(kind):
            needed = next((other for other in KINDS if self._suits(other)), None)
            if needed is None:
                raise SettingError("the harness mixes the quantities or slots of several kinds of task")
            raise SettingError(
                f"the harness speaks of a {needed.name}'s quantities or slots: use {needed.env_id}"
            )
        if ADVICE in self.features and not kind.has_advice:
            raise SettingError(f"{ADVICE} prices one order, so a {kind.name} cannot be shown it")
        if self.kind == kind:
            return self
        return replace(
            self, actions=kind.actions_at(self.actions), fallback=kind.usual_action(Action(self.fallback))
        )

    def _suits(self, kind: TaskKind) -> bool:
        """Tell whether a kind of task has all the quantities and own slots that this view names."""
        names_prices_alone = isinstance(self.fallback, Action)
        if self.kind != kind and not names_prices_alone:
            return False
        if any(guard.quantity for guard in self.guards) and not kind.quantities:
            return False
        own_slots_read = {name.lower() for name in self._operand_names}.intersection(_OWN_SLOT_NUMBERS)
        return all(name in kind.own_state_names or name in self.known.slots for name in own_slots_read)

    @property
    def shown_features(self) -> list[Feature]:
        """The features that are shown, in the order of their slots."""
        return self.known.named(self.features)

    @property
    def used_features(self) -> list[Feature]:
        """The features that are shown, and then those that only a guard reads."""
        operands = [self.operand(name) for name in self._operand_names]
        read = [feature for feature, _ in operands if feature]
        return list(dict.fromkeys([*self.shown_features, *read]))

    @property
    def fitted(self) -> list[str]:
        """The names of the features that need a model."""
        return [feature.name for feature in self.used_features if feature.fitted]

    @property
    def unfitted(self) -> View:
        """This view without the fitted features that it shows. Only a guard may still need a model."""
        return replace(
            self, features=tuple(feature.name for feature in self.shown_features if not feature.fitted)
        )

    def model_of(self, feature: Feature) -> Any:
        """Look up a fitted feature's model.

        Args:
            feature: One of :attr:`used_features`.

        Returns:
            Its entry in ``feature_models``, which must be there.
        """
        if feature.name not in self.feature_models:
            raise SettingError(
                f"{feature.name} has not been fitted; a wrapper, evaluate and evolve each do that"
            )
        return self.feature_models[feature.name]

    @property
    def _operand_names(self) -> list[str]:
        return [condition.operand for guard in self.guards for condition in guard.conditions]

    def operand(self, name: str) -> tuple[Feature | None, int]:
        """Look up what a guard's condition reads.

        Args:
            name: A slot, in any letter case, or an expression.

        Returns:
            A feature and the number of the slot within it; or ``None`` and the number of a slot of the own state.
        """
        if "." in name:
            return self.known.named([name])[0], 0
        operands: dict[str, tuple[Feature | None, int]] = {}
        for slot_name, number in _OWN_SLOT_NUMBERS.items():
            operands[slot_name] = (None, number)
        for feature in self.known.operands:
            for number, slot in enumerate(feature.slots):
                operands[slot.name] = (feature, number)
        if name.lower() not in operands:
            raise SettingError(
                f"a guard cannot read {name[:40]!r}; legal here: an expression, {', '.join(operands).upper()}"
            )
        return operands[name.lower()]

    @property
    def _expression_slots(self) -> list[str]:
        return [feature.slots[0].name for feature in self.shown_features if "." in feature.name]

    def placed(self, names: Sequence[str]) -> tuple[str, ...]:
        """Put this view's expressions into a wrapper's slots.

        Args:
            names: The wrapper's slots.

        Returns:
            The same names, with each expression's in place of ``expression_1`` and so on.
        """
        expressions = dict(zip(EXPRESSION_SLOTS, self._expression_slots, strict=False))
        if not expressions:
            return tuple(names)
        return tuple(expressions.get(name, name) for name in names)

    @property
    def wrapper_slots(self) -> tuple[str, ...]:
        """The names of the slots of a wrapper with this view, which has one for all that the language can show."""
        return self.placed(self.kind.with_own_slots(self.known.slots))

    @property
    def feature_slots(self) -> list[Slot]:
        """The slots of the features that are shown."""
        return [slot for feature in self.shown_features for slot in feature.slots]

    @property
    def events(self) -> int:
        """How many raw events are shown."""
        return min(self.lookback, RAW_EVENTS) if self.raw_events else 0

    @property
    def past_slots(self) -> tuple[Slot, ...]:
        """The slots that are shown for each finished episode."""
        by_field = zip(slots.PAST_FIELDS, slots.PAST[1:], strict=True)
        return (slots.PAST[0], *(slot for name, slot in by_field if name in self.history_fields))

    @functools.cached_property
    def shown(self) -> tuple[str, ...]:
        """The names of the slots that are not hidden."""
        names = (
            slots.OWN_NAMES
            + slots.numbered(slots.LEVEL, self.levels)
            + slots.numbered(slots.EVENT, self.events)
            + slots.numbered(self.past_slots, self.history)
            + tuple(slot.name for slot in self.feature_slots)
        )
        return self.kind.with_own_slots(names)

    @property
    def mask(self) -> NDArray[np.bool_]:
        """For each named action of its kind, whether it is allowed."""
        return np.isin(np.arange(len(self.kind.actions)), self.actions)

    def allow(self, actions: ArrayLike) -> NDArray[np.int64]:
        """Apply the mask and the fallback, as every wrapper and arena does.

        Args:
            actions: Checked action numbers, or ``NO_ACTION``. A graded one is allowed where its price is for all
                that is left.

        Returns:
            A new array, with the fallback in place of ``NO_ACTION`` and of each forbidden action.
        """
        allowed = np.array(actions, np.int64)
        masks.allow_all(allowed.reshape(-1), self.mask, self.kind.graded_prices, int(self.fallback))
        return allowed
