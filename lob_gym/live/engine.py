"""The simulator's side of a live trader: a lane for each order, and the observations and guards that play on it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from lob_gym.features.feature import Feature
from lob_gym.live.commands import NEVER_NS
from lob_gym.live.instrument import Instrument
from lob_gym.live.kernels import advancing, working
from lob_gym.live.kernels.layout import LIVE_LANE, NEARLY_FULL
from lob_gym.live.playbook import Playbook
from lob_gym.live.rolling_tape import RollingTape
from lob_gym.live.venue_orders import Terms
from lob_gym.sim import Records, View
from lob_gym.sim.columns import point_at_expression, point_at_slot
from lob_gym.sim.compiled_guards import GuardRules
from lob_gym.sim.kernels import feedback, observing
from lob_gym.sim.kernels.columns import COLUMN
from lob_gym.sim.kernels.layout import AGENT_STATE, HISTORY_RING, MOST_ORDERS, OUTCOME, UNBOUNDED
from lob_gym.sim.observer import modelled_slots, select_slots, slots_by_event

_FIRST_LANE = np.arange(1)
_READ_WISHES = struct.Struct(f"={1 + 2 * MOST_ORDERS}q").unpack_from
_MOST_CACHED_SIZES = 64


class Engine:
    """Plays a policy's guards, and writes its observations, with the simulator's kernels on a rolling tape.

    The kernels count time from ``origin_ns``. Every method here takes and gives times since the epoch.

    Attributes:
        tape: The latest events.
        lanes: A ``LIVE_LANE`` for each order, and some that are free.
        unit_sizes: For each lane in use, the size in which its expressions count quantities.
        histories: The finished orders that feedback shows.
    """

    def __init__(self, playbook: Playbook, instrument: Instrument) -> None:
        self.tape = RollingTape(playbook, instrument)
        self.feeds = self.tape.feeds
        self.origin_ns = 0
        self.lanes = np.zeros(1, LIVE_LANE)
        self.unit_sizes: dict[int, int] = {}
        self.histories = np.zeros(1, HISTORY_RING)
        self._playbook = playbook
        self._rules = GuardRules(playbook.view)
        self._states = np.zeros(1, AGENT_STATE)
        self._selections = {
            id(view): select_slots(view, view.shown, self.feeds["tape"]) for view in playbook.views
        }
        self._model_views = {
            id(model): next(view for view in playbook.views if view == model.reads.on(playbook.task))
            for feature in playbook.view.shown_features
            if not feature.by_event
            for _, model in playbook.models.get(feature.name, ())
        }
        self._shown_columns: dict[tuple[int, int], Records] = {}
        self._guard_columns: dict[int, Records] = {}
        self.bind()

    def bind(self) -> None:
        """Point the feed to the lanes, and each lane to its guards and their columns."""
        self._version = self.tape.version
        self._lane_bytes = self.lanes.view(np.uint8).data
        self._shown_columns.clear()
        self.tape.feed["lanes"] = self.lanes.ctypes.data
        self.tape.feed["lane_count"] = max(self.unit_sizes, default=-1) + 1
        guards_offset = cast(Any, LIVE_LANE.fields)["guards"][1]
        for lane, unit_size in self.unit_sizes.items():
            self._guard_columns[lane] = self._make_columns(
                self._playbook.view, self._rules.slots_read, unit_size
            )
            self.lanes["guards"]["rules"][lane] = self._rules.address
            self.lanes["guards"]["columns"][lane] = self._guard_columns[lane].ctypes.data
            self.lanes["trader"]["guard_state"][lane] = self.lanes[lane:].ctypes.data + guards_offset

    def _make_columns(self, view: View, slots: Sequence[tuple[Feature, int]], unit_size: int) -> Records:
        columns = np.zeros((1, len(slots)), COLUMN)
        for record, (feature, slot) in zip(columns[0], slots, strict=True):
            if feature.expressions:
                point_at_expression(record, feature.expressions[slot], self.tape.series_column, unit_size)
            else:
                point_at_slot(record, feature, slot, self.tape.column(feature, view.lookback))
        return columns

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """Give every array that events and orders change, without its empty room."""
        self.make_room()
        return self.tape.snapshot() | {"lanes": self.lanes, "histories": self.histories}

    def restore(self, arrays: dict[str, NDArray[Any]], unit_sizes: dict[int, int]) -> None:
        """Go on from another engine's :meth:`snapshot` and ``unit_sizes``."""
        self.lanes = arrays.pop("lanes")
        self.histories[:] = arrays.pop("histories")
        self.unit_sizes = unit_sizes
        self.tape.restore(arrays)
        self.bind()

    def make_room(self) -> None:
        """Forget old events, to make room on the tape."""
        self.lanes["book"]["cursor"] -= self.tape.forget()
        if self.tape.version != self._version:
            self.bind()

    def advance(self) -> None:
        """Bring the features and the queue estimates up to the last message."""
        if advancing.advance_only(self.feeds) & NEARLY_FULL:
            self.make_room()

    @property
    def due_ns(self) -> int:
        """When some order's guards must next be checked, if no event comes first."""
        due_ns = self.tape.due_ns
        return NEVER_NS if due_ns == UNBOUNDED else due_ns + self.origin_ns

    def begin(self, sign: int, size: int, unit_size: int, time_ns: int) -> int:
        """Begin an order in a free lane, and return the lane."""
        lane = next(lane for lane in range(len(self.lanes) + 1) if lane not in self.unit_sizes)
        self.unit_sizes[lane] = unit_size
        if lane == len(self.lanes):
            self.lanes = np.concatenate([self.lanes, np.zeros(lane, LIVE_LANE)], dtype=LIVE_LANE)
            self.bind()
        self._guard_columns[lane] = self._make_columns(self._playbook.view, self._rules.slots_read, unit_size)
        self.lanes["guards"][lane] = self._rules.initial_state(self._guard_columns[lane])[0]
        self.tape.feed["lane_count"] = max(self.unit_sizes) + 1
        working.begin_order(self.feeds, lane, sign, size, time_ns - self.origin_ns)
        return lane

    def free(self, lane: int) -> None:
        """Let another order have a lane whose guards have been stopped."""
        del self.unit_sizes[lane]
        del self._guard_columns[lane]
        self.tape.feed["lane_count"] = max(self.unit_sizes, default=-1) + 1

    def take_wishes(self, lane: int) -> list[tuple[int, Terms]]:
        """Give the slot and the terms of each leg for which a lane's policy has asked since this was last called."""
        changed, *numbers = _READ_WISHES(self._lane_bytes, lane * LIVE_LANE.itemsize)
        if not changed:
            return []
        struct.pack_into("=q", self._lane_bytes, lane * LIVE_LANE.itemsize, 0)
        slots = [slot for slot in range(MOST_ORDERS) if changed >> slot & 1]
        return [(slot, Terms(numbers[2 * slot], numbers[2 * slot + 1])) for slot in slots]

    def note_awaited(self, lane: int, slot: int, is_awaited: bool) -> None:
        """Tell one leg's guards whether the venue has yet to do something that they asked for."""
        self.lanes["trader"]["orders"]["awaits_venue"][lane, slot] = is_awaited

    def observe(self, lane: int, start_ns: int) -> tuple[NDArray[np.float32], int]:
        """Bring a lane to its next decision. Give its observation, as one row, and the time of the decision after."""
        next_ns = working.look(self.feeds, lane, self._states) + self.origin_ns
        playbook = self._playbook
        view = playbook.view
        rows = self._write_row(view, lane)
        for feature in view.shown_features if self._model_views else ():
            model = None if feature.by_event else playbook.model_at(feature.name, start_ns)
            if model is not None:
                inputs = self._write_row(self._model_views[id(model)], lane)
                columns = [view.shown.index(name) for name in modelled_slots(view, feature)]
                rows[:, columns] = model.predict(inputs, self._states, playbook.task)
        return rows, next_ns

    def _write_row(self, view: View, lane: int) -> NDArray[np.float32]:
        key = (id(view), self.unit_sizes[lane])
        if key not in self._shown_columns:
            if len(self._shown_columns) >= _MOST_CACHED_SIZES:
                self._shown_columns.clear()
            slots = slots_by_event(view)
            columns = self._make_columns(view, slots, self.unit_sizes[lane])
            columns["slot"] = [view.shown.index(feature.slots[slot].name) for feature, slot in slots]
            self._shown_columns[key] = columns
        rows = np.empty((1, len(view.shown)), np.float32)
        selection = self._selections[id(view)]
        observing.observe(
            self.tape.configs,
            selection,
            self._shown_columns[key],
            self._states,
            self.histories,
            _FIRST_LANE,
            rows,
        )
        return rows

    def outcome(self, lane: int, markout_sum: float) -> Records:
        """Give a lane's cost and its other figures as they stand, as an array of one ``OUTCOME``."""
        working.write_outcome(self.feeds, lane, markout_sum)
        return np.array(self.lanes["outcome"][lane : lane + 1], OUTCOME)

    def remember(self, outcome: Records) -> None:
        """Add a finished order to the feedback, in which orders stand as their outcomes became known."""
        outcome["start_ns"] = self.histories["count"] + 1
        feedback.remember(self.histories, outcome, _FIRST_LANE)
