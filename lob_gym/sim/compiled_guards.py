"""A view's guards as the kernels read them, and which lanes of a batch play under which."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.features.expressions import STREAMS
from lob_gym.features.feature import Feature
from lob_gym.sim.columns import Columns
from lob_gym.sim.guards import GUARD_ACTIONS, MAX_GUARDS, MESSAGE_GAP_NS, Guard
from lob_gym.sim.kernels.layout import MID_MOVE, OWN_SLOTS, RULE, TAPE, TIME_LEFT_OPERAND
from lob_gym.sim.kernels.state import GUARD_STATE
from lob_gym.sim.market import Market, Records
from lob_gym.sim.units import bare_record, record
from lob_gym.sim.view import View
from lob_gym.tasks import Quantity, Task

UNGUARDED = np.zeros((0, 1), GUARD_STATE)
"""What a kernel is given where no lane has guards."""
_LARGEST_THRESHOLD = 1e38
"""The most that a float32 holds, in round figures."""


def _is_stored(feature: Feature, slot: int) -> bool:
    """Tell whether a slot is one column's value at each event, and no change over a time, difference or ratio."""
    terms = feature.expressions[slot].terms if feature.expressions else ()
    return len(terms) <= 1 and all(term.source in STREAMS or not term.seconds for term in terms)


class GuardRules:
    """A view's guards as ``RULE`` records.

    Attributes:
        slots_read: The features' slots that the conditions read, each as its feature and its number there.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self.slots_read: list[tuple[Feature, int]] = []
        self._rules = np.zeros(MAX_GUARDS, RULE)
        for rule, guard in zip(self._rules, view.guards, strict=False):
            self._write_rule(rule, guard)

    @property
    def address(self) -> int:
        """The address at which the kernels read the rules."""
        return self._rules.ctypes.data

    def initial_state(self, columns: Records) -> Records:
        """Make the ``GUARD_STATE`` of a trader who has just been given these guards, and their slots' columns."""
        own_slots = -1 - self._rules["operand"]
        return record(
            GUARD_STATE,
            rules=self.address,
            rule_count=len(self._view.guards),
            columns=columns.ctypes.data,
            column_count=len(self.slots_read),
            reads_own=(self._rules["operand"] < TIME_LEFT_OPERAND).any(),
            reads_drifting=((own_slots == MID_MOVE) | (own_slots >= OWN_SLOTS)).any(),
            skips=all(_is_stored(feature, slot) for feature, slot in self.slots_read),
            gap_ns=MESSAGE_GAP_NS,
        )

    def _write_rule(self, rule: Any, guard: Guard) -> None:
        rule["action"] = GUARD_ACTIONS.index(guard.action)
        rule["quantity"] = Quantity[guard.quantity] if guard.quantity else -1
        rule["conditions"] = len(guard.conditions)
        for k, condition in enumerate(guard.conditions):
            rule["above"][k] = condition.above
            threshold = condition.require_threshold()
            rule["threshold"][k] = np.clip(threshold, -_LARGEST_THRESHOLD, _LARGEST_THRESHOLD)
            feature, slot = self._view.operand(condition.operand)
            if feature:
                rule["operand"][k] = len(self.slots_read)
                self.slots_read.append((feature, slot))
            else:
                rule["operand"][k] = -1 - slot


class CompiledGuards:
    """A view's guards, for one task on one market. They read the ``placebo`` instead, if there is one.

    Attributes:
        address: That at which the kernels read the rules.
        columns: Where the kernels find the features' slots that the conditions read.
        initial_state: The ``GUARD_STATE`` of each side of a lane that has just been given these guards.
    """

    def __init__(self, view: View, task: Task, market: Market, placebo: Market | None) -> None:
        self.view = view
        self._arguments = (view, task, market, placebo)
        tapes = (placebo or market).tapes
        self._rules = GuardRules(view)
        self.address = self._rules.address
        for feature, _ in self._rules.slots_read:
            feature.require(tapes)
        self.columns = Columns(placebo or market, task, view, self._rules.slots_read)
        self.initial_state = self._rules.initial_state(self.columns.records).repeat(task.kind.side_count)
        if placebo:
            self._placebo_records = np.concatenate([bare_record(tape) for tape in tapes], dtype=TAPE)
            self.initial_state["placebo"] = self._placebo_records.ctypes.data
            self.initial_state["skips"] = False

    def __reduce__(self) -> tuple[type[CompiledGuards], tuple[object, ...]]:
        return CompiledGuards, self._arguments


class LaneGuards:
    """The guards of each lane of a batch, and what they have done in its episode. It is false if no lane has any."""

    def __init__(self, count: int, side_count: int) -> None:
        self._states = np.zeros((count, side_count), GUARD_STATE)
        self._by_address: dict[int, CompiledGuards] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Point a copy's lanes to the copied guards, which lie at other addresses."""
        self._states = state["_states"]
        self._by_address = {}
        old_addresses = self._states["rules"].copy()
        for old_address, compiled in state["_by_address"].items():
            self._by_address[compiled.address] = compiled
            for name in ("rules", "columns", "placebo"):
                self._states[name][old_addresses == old_address] = compiled.initial_state[name][0]

    def __bool__(self) -> bool:
        return bool(self._by_address)

    def take(self, lanes: NDArray[np.intp]) -> LaneGuards:
        """Copy some lanes."""
        taken = LaneGuards(0, 0)
        taken._states = self._states.take(lanes, axis=0)
        taken._by_address = dict(self._by_address)
        return taken

    def assign(self, compiled: CompiledGuards | None, lanes: NDArray[np.intp]) -> None:
        """Give these lanes new guards, or none, and forget any that no lane has now."""
        if compiled:
            _as_bytes(self._states)[lanes] = _as_bytes(compiled.initial_state[None])
            self._by_address[compiled.address] = compiled
        else:
            _as_bytes(self._states)[lanes] = 0
        for address in list(self._by_address):
            if not (self._states["rules"] == address).any():
                del self._by_address[address]

    def view_of(self, lane: int) -> View | None:
        """Give the view whose guards a lane has, if it has any."""
        compiled = self._by_address.get(int(self._states["rules"][lane, 0]))
        return compiled.view if compiled else None

    def prepare(self, lanes: Records) -> Records:
        """Compute all that the guards read on the tapes of these live lanes, and give the states for a kernel."""
        for compiled in self._by_address.values():
            if compiled.columns.unbound:
                live_tapes = lanes["book"]["tape"][lanes["trader"]["done"] == 0]
                compiled.columns.bind(set(live_tapes.tolist()))
        return self._states


def _as_bytes(records: Records) -> NDArray[np.uint8]:
    """View rows of records as rows of bytes, which NumPy copies many times as fast as nested fields."""
    return records.view(np.uint8)


def guard_fires(outcomes: Records) -> NDArray[np.int64]:
    """Count how many times each guard has begun to hold, as [outcome, guard], with ``MAX_GUARDS`` columns."""
    return np.stack([outcomes[f"fires_{number + 1}"] for number in range(MAX_GUARDS)], axis=-1)
