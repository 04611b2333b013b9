"""Where the mid is about to go: a ridge regression on decayed flows and the book, with a value at every event.

A learner weighs these signals once a decision. This sums them into one number, on which a guard can act at once.
Order flow as a predictor is from Cont, Kukanov and Stoikov, "The price impact of order book events" (2014).
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.microprice import mid_moves, quoted_rows
from baselines.learners.regression import Matrix, fit_ridge
from baselines.learners.trees import Fitter
from lob_gym import Tape, View
from lob_gym.data.layout import NS
from lob_gym.features.expressions import BOOK_VALUES, SCALES, STREAMS, Term
from lob_gym.features.registry import FORECAST, cached_column
from lob_gym.sim import BUILT_IN
from lob_gym.sim.columns import both_sides
from lob_gym.tasks.slots import SLOT_BOUND

_TERMS = (
    *(Term("SAME", stream, seconds) for stream in STREAMS for seconds in SCALES),
    *(Term("SAME", value) for value in BOOK_VALUES),
)
_INPUTS = 2 * (len(_TERMS) + len(BUILT_IN["IMBALANCE"].slots))
_AHEAD_NS = (NS // 2, 2 * NS, 6 * NS)
"""The move is the mean of those over these times."""
_USUAL_SPREAD_EVENTS = 100
_ROWS = 40_000
_WILD = 0.98
"""Moves are clipped to this quantile of those that are not zero."""
Rows = slice | NDArray[np.intp]


@dataclass(frozen=True)
class MidForecast:
    """Each input is of the bids less the asks, and there is no intercept, so no day's trend is learnt."""

    weights: Matrix
    limits: Matrix
    """Each input is clipped to within this of 0."""
    kind: Literal["mid_forecast"] = "mid_forecast"
    feature: ClassVar[str] = FORECAST

    def __post_init__(self) -> None:
        if not self.weights.shape == self.limits.shape == (_INPUTS,) or (self.limits < 0).any():
            raise ValueError(f"it needs a weight and a limit for each of {_INPUTS} inputs")

    @functools.cached_property
    def key(self) -> bytes:
        return self.weights.tobytes() + self.limits.tobytes()

    def column(self, tape: Tape) -> NDArray[np.float32]:
        return cached_column(tape, self.key, lambda: self.values(tape, slice(None)), fitted=True)

    def values(self, tape: Tape, rows: slice) -> NDArray[np.float32]:
        """[event, 1]: the expected rise of the mid, over the spread plus a tick."""
        now, usual = _widths(tape, rows)
        move = np.zeros(len(now))
        for values, weight, limit in zip(_inputs(tape, rows), self.weights, self.limits, strict=True):
            move += weight * np.clip(values, -limit, limit)
        return np.clip(move * usual / now, -SLOT_BOUND, SLOT_BOUND).astype(np.float32)[:, None]


def _widths(tape: Tape, rows: Rows) -> tuple[Matrix, Matrix]:
    """The spread plus a tick, in ticks: now, and its mean of late. Moves are fitted in units of the second."""
    spread, excess = BUILT_IN["SPREAD"].column(tape, _USUAL_SPREAD_EVENTS)[rows].astype(np.float64).T
    return np.maximum(spread, 0) + 1, np.maximum(spread - excess, 0) + 1


def _inputs(tape: Tape, rows: Rows) -> Iterator[Matrix]:
    """One at a time, to spare memory. Each comes again times the spread's width, as a narrow spread is news itself."""

    def lean(term: Term) -> Matrix:
        unit = tape.info.lot if term.about.unit == "orders" else 1
        bids, asks = np.arcsinh(both_sides(tape, term)[rows].astype(np.float64) / unit).T
        return np.asarray(bids - asks)

    wide = np.log(np.divide(*_widths(tape, rows)))
    for values in itertools.chain(map(lean, _TERMS), BUILT_IN["IMBALANCE"].column(tape, 1)[rows].T):
        yield from (values, values * wide)


def fit_mid_forecast(fitter: Fitter, view: View) -> MidForecast:
    """On the fitter's whole market or, if it has a placebo, the same times of that. A move starts after the latency."""
    tapes, segments = fitter.simulator.observed.market.tapes, fitter.simulator.market.segments
    latency_ns, inputs, moves = fitter.simulator.task.latency_ns, [], []
    for tape, segment in zip(tapes, segments, strict=False):
        rows = quoted_rows(tape, segment.from_ns, segment.until_ns, latency_ns + _AHEAD_NS[-1])
        rows = rows[:: 1 + len(rows) * len(segments) // _ROWS]
        arrival_ns = tape.events["time"][rows] + latency_ns
        first, *later = (
            np.searchsorted(tape.events["time"], arrival_ns + ahead_ns, "right") - 1
            for ahead_ns in (0, *_AHEAD_NS)
        )
        moves.append(np.mean([mid_moves(tape, first, one) for one in later], axis=0) / _widths(tape, rows)[1])
        inputs.append(np.column_stack(list(_inputs(tape, rows))))
    if not (targets := np.concatenate(moves)).any():
        return MidForecast(np.zeros(_INPUTS), np.zeros(_INPUTS))
    wild = np.quantile(np.abs(targets[targets != 0]), _WILD)
    ridge = fit_ridge(np.concatenate(inputs), np.clip(targets, -wild, wild)[:, None])
    return MidForecast(ridge.weights[:, 0], np.maximum(-ridge.low, ridge.high))
