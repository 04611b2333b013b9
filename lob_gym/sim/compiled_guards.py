"""A view's guards as the kernels read them, and which lanes of a batch play under which."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.features.expressions import STREAMS
from lob_gym.features.registry import Feature
from lob_gym.sim.columns import Columns
from lob_gym.sim.guards import GUARD_ACTIONS, MAX_GUARDS, MESSAGE_GAP_NS
from lob_gym.sim.kernels.layout import GUARDED, RULE, TAPE, TIME_LEFT
from lob_gym.sim.market import Market, Records
from lob_gym.sim.units import bare_record, record
from lob_gym.sim.view import View
from lob_gym.tasks import Task
from lob_gym.tasks.actions import Quantity

UNGUARDED = np.zeros(0, GUARDED)
"""For a kernel, in place of the records of lanes that have no guards."""


def _is_stored(feature: Feature, slot: int) -> bool:
    """Whether a slot is one column's value at each event: not a change over a time, a difference or a ratio."""
    terms = feature.expressions[slot].terms if feature.expressions else ()
    return len(terms) <= 1 and all(term.source in STREAMS or not term.seconds for term in terms)


class Rules:
    """A view's guards on one simulator.

    Args:
        view: Its guards are compiled.
        market: The tapes from which the guards read features.
        task: The task that is played.
        placebo_tapes: If ``market`` is a placebo, its ``TAPE`` records.
    """

    def __init__(self, view: View, market: Market, task: Task, placebo: bool) -> None:
        self.view, self._arguments = view, (view, market, task, placebo)
        self._placebo_tapes = (
            np.concatenate([bare_record(tape) for tape in market.tapes], dtype=TAPE) if placebo else None
        )
        self._rules, read = np.zeros(MAX_GUARDS, RULE), list[tuple[Feature, int]]()
        for rule, guard in zip(self._rules, view.guards, strict=False):
            rule["action"], rule["conditions"] = GUARD_ACTIONS.index(guard.action), len(guard.conditions)
            rule["quantity"] = Quantity[guard.quantity] if guard.quantity else -1
            for k, condition in enumerate(guard.conditions):
                feature, slot = view.operand(condition.operand)
                rule["operand"][k], rule["above"][k] = len(read) if feature else -1 - slot, condition.above
                rule["threshold"][k] = np.clip(condition.threshold, -1e38, 1e38)
                if feature:
                    feature.require(market.tapes)
                    read.append((feature, slot))
        self.columns = Columns(market.tapes, task, view, read)
        self.address: int = self._rules.ctypes.data
        self.fields = record(
            GUARDED,
            rules=self.address,
            rule_count=len(view.guards),
            columns=self.columns.records.ctypes.data,
            column_count=len(read),
            placebo=0 if self._placebo_tapes is None else self._placebo_tapes.ctypes.data,
            reads_own=(self._rules["operand"] < TIME_LEFT).any(),
            skips=all(_is_stored(*one) for one in read) and not placebo,
            gap_ns=MESSAGE_GAP_NS,
        )

    def __reduce__(self) -> tuple[type[Rules], tuple[object, ...]]:
        return Rules, self._arguments


class Guarding:
    """The rules of each lane of a batch, if it has any, and what they have done in its episode."""

    def __init__(self, count: int) -> None:
        self._lanes = np.zeros(count, GUARDED)
        self._rules: dict[int, Rules] = {}  # by the address at which the kernels read them

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy's rules lie at other addresses."""
        self._lanes, old = state["_lanes"], state["_lanes"]["rules"].copy()
        self._rules = {rules.address: rules for rules in state["_rules"].values()}
        for address, rules in state["_rules"].items():
            for name in ("rules", "columns", "placebo"):
                self._lanes[name][old == address] = rules.fields[name]

    def __bool__(self) -> bool:
        return bool(self._rules)

    def take(self, lanes: NDArray[np.intp]) -> Guarding:
        """A copy of some lanes."""
        taken = Guarding(0)
        taken._lanes, taken._rules = self._lanes.take(lanes), copy.copy(self._rules)
        return taken

    def assign(self, rules: Rules | None, lanes: NDArray[np.intp]) -> None:
        self._lanes[lanes] = rules.fields if rules else 0
        known = self._rules | ({rules.address: rules} if rules else {})
        self._rules = {key: one for key, one in known.items() if (self._lanes["rules"] == key).any()}

    def view_of(self, lane: int) -> View | None:
        rules = self._rules.get(int(self._lanes["rules"][lane]))
        return rules.view if rules else None

    def ready(self, lanes: Records) -> Records:
        """The records for a kernel, once all that guards read has been computed on these lanes' tapes."""
        for rules in self._rules.values():
            if rules.columns.unbound:
                rules.columns.bind(set(lanes["tape"][lanes["done"] == 0].tolist()))
        return self._lanes


def guard_fires(outcomes: Records) -> NDArray[np.int64]:
    """How many times each guard has begun to hold, as [outcome, guard], with ``MAX_GUARDS`` columns."""
    return np.stack([outcomes[f"fires_{number + 1}"] for number in range(MAX_GUARDS)], axis=-1)
