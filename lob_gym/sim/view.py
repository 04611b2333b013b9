"""A view: which slots an agent sees and which actions it may take. A harness compiles to one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import SettingError
from lob_gym.sim import observing, slots
from lob_gym.sim.features import FEATURES
from lob_gym.sim.layout import BOOK_LEVELS, COLUMN, HISTORY, PAST, RAW_EVENTS, SELECTION
from lob_gym.sim.market import Records
from lob_gym.sim.simulator import Simulator, record
from lob_gym.sim.task import Action

NO_PASTS = np.zeros(0, PAST)


def all_slots() -> tuple[str, ...]:
    """The name of every slot that some view can show, with the features registered so far."""
    return slots.FIXED_NAMES + tuple(slot.name for feature in FEATURES.values() for slot in feature.slots)


@dataclass(frozen=True)
class View:
    """The defaults are the bare environment."""

    levels: int = BOOK_LEVELS
    lookback: int = 10
    raw_events: bool = False
    features: tuple[str, ...] = ()
    history: int = 0
    history_fields: tuple[str, ...] = ()
    actions: tuple[Action, ...] = tuple(Action)
    fallback: Action = Action.JOIN

    def __post_init__(self) -> None:
        if not (1 <= self.levels <= BOOK_LEVELS and self.lookback >= 1 and 0 <= self.history <= HISTORY):
            raise SettingError(
                f"a view has 1 to {BOOK_LEVELS} levels, a lookback, and history up to {HISTORY}"
            )
        if unknown := [name for name in self.features if name not in FEATURES]:
            raise SettingError(f"no feature {unknown[0]} is registered; there are {', '.join(FEATURES)}")
        if self.fallback not in self.actions:
            raise SettingError("a view's fallback must be one of its actions")

    @property
    def events(self) -> int:
        return min(self.lookback, RAW_EVENTS) if self.raw_events else 0

    @property
    def past_slots(self) -> tuple[slots.Slot, ...]:
        named = zip(slots.PAST_FIELDS, slots.PAST[1:], strict=True)
        return (slots.PAST[0], *(slot for field, slot in named if field in self.history_fields))

    @property
    def shown(self) -> tuple[str, ...]:
        """The names of the slots that are not hidden."""
        return (
            slots.OWN_NAMES
            + slots.numbered(slots.LEVEL, self.levels)
            + slots.numbered(slots.EVENT, self.events)
            + slots.numbered(self.past_slots, self.history)
            + tuple(slot.name for name in self.features for slot in FEATURES[name].slots)
        )

    @property
    def mask(self) -> NDArray[np.bool_]:
        """Which of the eight actions are allowed."""
        return np.isin(np.arange(len(Action)), self.actions)


class Observer:
    """Writes a view's observations from a simulator's tapes.

    Args:
        names: the slots of a row. :func:`all_slots` gives fixed spaces; the default is those shown alone.
    """

    def __init__(self, simulator: Simulator, view: View, names: Sequence[str] | None = None) -> None:
        self.simulator, self.view = simulator, view
        self.names = tuple(view.shown if names is None else names)
        place = {name: number for number, name in enumerate(self.names)}
        if missing := [name for name in view.shown if name not in place]:
            raise SettingError(f"there is no slot {missing[0]}: register features before building a wrapper")
        if self.names != view.shown and self.names[: len(slots.FIXED_NAMES)] != slots.FIXED_NAMES:
            raise SettingError("an observer's slots must be the view's own, or start as all_slots() does")
        past = view.past_slots if view.history else ()
        self._selection = record(
            SELECTION,
            levels=view.levels,
            events=view.events,
            events_at=place.get("event_age_1", 0),
            history=view.history,
            history_stride=place.get("past_action_2", 0) - place.get("past_action_1", 0),
            history_at=[place[f"{slot.name}_1"] if slot in past else -1 for slot in slots.PAST],
        )
        self._features = [FEATURES[name] for name in view.features]
        shown = [slot for feature in self._features for slot in feature.slots]
        self._columns = np.zeros((len(simulator.market.tapes), len(shown)), COLUMN)
        self._columns["slot"] = [place[slot.name] for slot in shown]
        self._columns["directional"] = [slot.directional for slot in shown]
        self._unbound = set(range(len(self._columns)) if shown else ())
        self._arrays: list[NDArray[np.float32]] = []  # the kernel reads these by address

    def __reduce__(self) -> tuple[type[Observer], tuple[Simulator, View, tuple[str, ...]]]:
        return Observer, (self.simulator, self.view, self.names)

    def prepare(self, sights: Records) -> None:
        """Compute the features of the tapes that these sights are on. Call it before sharing among threads."""
        if not self._unbound:
            return
        for number in self._unbound.intersection(np.unique(sights["tape"]).tolist()):
            tape = self.simulator.market.tapes[number]
            arrays = [feature.column(tape, self.view.lookback) for feature in self._features]
            columns = [column for array in arrays for column in array.T]
            self._columns[number]["address"] = [column.ctypes.data for column in columns]
            self._columns[number]["stride"] = [column.strides[0] for column in columns]
            self._arrays += arrays
            self._unbound.remove(number)

    def observe(
        self,
        sights: Records,
        pasts: Records = NO_PASTS,
        lanes: NDArray[np.intp] | None = None,
        out: NDArray[np.float32] | None = None,
    ) -> NDArray[np.float32]:
        """One row per sight. With ``lanes``, only those rows of ``out`` are written."""
        if self.view.history and len(pasts) < len(sights):
            pasts = np.zeros(len(sights), PAST)
        lanes = np.arange(len(sights)) if lanes is None else lanes
        out = np.empty((len(sights), len(self.names)), np.float32) if out is None else out
        self.prepare(sights)
        observing.observe(self.simulator.worlds, self._selection, self._columns, sights, pasts, lanes, out)
        return out
