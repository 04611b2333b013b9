"""Stoikov's micro-price ("The micro-price", 2018): where the mid should end up, given the imbalance and the spread.

The paper sums G1 + B G1 + B B G1 + ..., the expected first, second and later moves of the mid in a Markov chain.
That sum is the G for which G = (the expected move at the next step) + (the expected G after it), solved here directly.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import Matrix
from baselines.learners.trees import Fitter
from lob_gym import Simulator, Tape, View
from lob_gym.features.registry import MICRO
from lob_gym.sim import BUILT_IN, Records
from lob_gym.tasks.slots import SLOT_BOUND

_HALF = 5
_BUCKETS = 2 * _HALF + 1
"""Of imbalance. The middle one is a balanced book."""
_SPREAD_QUANTILES = (0.2, 0.4, 0.6, 0.8)
_PRIOR_STEPS = 20
"""Each state is credited with so many steps after which the mid never moves, so one that is rare stays near 0."""
_WILD_MOVE = 10
"""Moves are clipped to this multiple of their ninth decile."""
_READS = View(1, features=("SPREAD", "IMBALANCE"), known=BUILT_IN)
_SPREAD, _IMBALANCE = map(_READS.shown.index, ("spread", "imbalance"))


@dataclass(frozen=True)
class MicroPrice:
    """A table that is odd in the imbalance. A seller's imbalance is negated, and so is the result."""

    spreads: Matrix
    """In ticks, rising: the limits between the table's rows."""
    ticks: Matrix
    """[spread, imbalance bucket]: the micro-price less the mid."""
    kind: Literal["microprice"] = "microprice"
    feature: ClassVar[str] = MICRO

    def __post_init__(self) -> None:
        if self.spreads.ndim != 1 or self.ticks.shape != (len(self.spreads) + 1, _BUCKETS):
            raise ValueError(f"its table needs a row of {_BUCKETS} for each range of spreads")
        if (np.diff(self.spreads) <= 0).any() or np.abs(self.ticks).max() > SLOT_BOUND:
            raise ValueError(f"its spreads must rise, and its values lie within {SLOT_BOUND:g}")

    @property
    def reads(self) -> View:
        return _READS

    def __call__(
        self, rows: NDArray[np.float32], states: Records, simulator: Simulator
    ) -> NDArray[np.floating]:
        return self.ticks[np.searchsorted(self.spreads, rows[:, _SPREAD]), _bucket(rows[:, _IMBALANCE]), None]


def _bucket(imbalances: NDArray[np.float32]) -> NDArray[np.intp]:
    return np.asarray(np.rint(imbalances * _HALF).astype(np.intp) + _HALF)


def quoted_rows(tape: Tape, from_ns: int, until_ns: int, ahead_ns: int = 0) -> NDArray[np.intp]:
    """Each time stamp's last event, if it and the next ``ahead_ns`` lie within these times and one quoted stretch."""
    times = tape.events["time"]
    last = np.append(np.diff(times) > 0, True)
    rows = np.flatnonzero(last & (times >= from_ns) & (times + ahead_ns <= until_ns))
    now = _stretches(tape, times[rows])
    return rows.compress((now % 2 == 1) & (now == _stretches(tape, times[rows] + ahead_ns)))


def _stretches(tape: Tape, times: NDArray[np.int64]) -> NDArray[np.intp]:
    """Odd within a quoted one: with no halt, break or invalid book."""
    return np.searchsorted(tape.quoted_ns.ravel(), times, "right")


def mid_moves(tape: Tape, before: NDArray[np.intp], after: NDArray[np.intp]) -> Matrix:
    """Between these events, in ticks."""
    old, new = (
        (tape.events["bid"][k].astype(np.float64) + tape.events["ask"][k]) / 2 for k in (before, after)
    )
    return np.asarray((new - old) / tape.ticks.at(old))


def _steps(tape: Tape, from_ns: int, until_ns: int) -> NDArray[np.float32]:
    """Each change of state or mid: the spread and bucket before, the same after, and the mid's move in ticks."""
    rows = quoted_rows(tape, from_ns, until_ns)
    spreads, imbalances = (one.column(tape, _READS.lookback)[rows, 0] for one in _READS.shown_features)
    states = np.column_stack([spreads, _bucket(imbalances).astype(np.float32)])
    moves = mid_moves(tape, rows[:-1], rows[1:])
    kept = np.diff(_stretches(tape, tape.events["time"][rows])) == 0
    kept &= (moves != 0) | (states[1:] != states[:-1]).any(axis=1)
    return np.column_stack([states[:-1][kept], states[1:][kept], moves[kept].astype(np.float32)])


def fit_microprice(fitter: Fitter, view: View) -> MicroPrice:
    """On the touch over the fitter's whole market or, if it has a placebo, over the same times of that."""
    tapes = fitter.simulator.observed.market.tapes
    pairs = zip(tapes, fitter.simulator.market.segments, strict=False)
    steps = np.concatenate([_steps(tape, segment.from_ns, segment.until_ns) for tape, segment in pairs])
    if not (moves := steps[:, 4]).any():
        return MicroPrice(np.zeros(0), np.zeros((1, _BUCKETS)))
    wild = _WILD_MOVE * np.quantile(np.abs(moves[moves != 0]), 0.9)
    spreads = np.unique(np.quantile(steps[:, 0], _SPREAD_QUANTILES, method="lower")).astype(np.float64) + 0.01
    before, after = (
        np.searchsorted(spreads, steps[:, k]) * _BUCKETS + steps[:, k + 1].astype(np.intp) for k in (0, 2)
    )
    count = (len(spreads) + 1) * _BUCKETS
    visits = np.bincount(before * count + after, minlength=count**2).reshape(count, count)
    moved = np.bincount(before, np.clip(moves, -wild, wild), count)

    # Each step also counts with bids and asks swapped, which takes out the day's trend and makes the sum converge.
    mirror = np.arange(count).reshape(-1, _BUCKETS)[:, ::-1].ravel()
    visits, moved = visits + visits[np.ix_(mirror, mirror)], moved - moved[mirror]
    ticks = np.linalg.solve(np.diag(visits.sum(axis=1) + _PRIOR_STEPS) - visits, moved)
    ticks = np.clip((ticks - ticks[mirror]) / 2, -SLOT_BOUND, SLOT_BOUND)
    return MicroPrice(spreads, ticks.reshape(-1, _BUCKETS))
