"""Where the mid is about to go: a ridge regression on decayed flows and the book, with a value at every event.

A learner weighs these signals once a decision. This sums them into one number, on which a guard can act at once.
Order flow as a predictor is from Cont, Kukanov and Stoikov, "The price impact of order book events" (2014).
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.mid_moves import find_quoted_events, measure_mid_moves
from baselines.learners.regression import Matrix, fit_ridge
from baselines.learners.trees import TreeTrainer
from lob_gym import Tape, View
from lob_gym.data.layout import NS
from lob_gym.features.built_in import FORECAST
from lob_gym.features.cache import cached_column
from lob_gym.features.expressions import BOOK_VALUES, SCALES, STREAMS, Term
from lob_gym.sim import BUILT_IN
from lob_gym.sim.columns import both_sides
from lob_gym.tasks.slots import SLOT_BOUND

_Events: TypeAlias = slice | NDArray[np.intp]

_TERMS = (
    *(Term("SAME", stream, seconds) for stream in STREAMS for seconds in SCALES),
    *(Term("SAME", value) for value in BOOK_VALUES),
)
_INPUT_COUNT = 2 * (len(_TERMS) + len(BUILT_IN["IMBALANCE"].slots))
_HORIZONS_NS = (NS // 2, 2 * NS, 6 * NS)
"""The move that is forecast is the mean of those over these times."""
_USUAL_SPREAD_EVENTS = 100
_MOST_ROWS = 40_000
_LARGEST_MOVE_QUANTILE = 0.98
"""Moves are clipped to this quantile of those that are not zero."""


@dataclass(frozen=True)
class MidForecast:
    """A linear forecast of the mid's move.

    Each input is of the bids less the asks, and there is no intercept, so no day's trend is learnt.

    Attributes:
        weights: One for each input.
        limits: Each input is clipped to within its limit of 0.
        kind: What a saved file calls this class.
    """

    weights: Matrix
    limits: Matrix
    kind: Literal["mid_forecast"] = "mid_forecast"
    feature: ClassVar[str] = FORECAST

    def __post_init__(self) -> None:
        if not self.weights.shape == self.limits.shape == (_INPUT_COUNT,) or (self.limits < 0).any():
            raise ValueError(f"it needs a weight and a limit for each of {_INPUT_COUNT} inputs")

    @functools.cached_property
    def cache_key(self) -> bytes:
        """All that its values depend on, besides the tape."""
        return self.weights.tobytes() + self.limits.tobytes()

    def column(self, tape: Tape) -> NDArray[np.float32]:
        """Give the forecast at every event of a tape, as [event, 1]."""
        return cached_column(tape, self.cache_key, lambda: self.predict(tape, slice(None)), fitted=True)

    def predict(self, tape: Tape, events: slice) -> NDArray[np.float32]:
        """Give the expected rise of the mid at these events, over the spread plus a tick, as [event, 1]."""
        width, usual_width = _measure_widths(tape, events)
        move = np.zeros(len(width))
        for values, weight, limit in zip(_make_inputs(tape, events), self.weights, self.limits, strict=True):
            move += weight * np.clip(values, -limit, limit)
        return np.clip(move * usual_width / width, -SLOT_BOUND, SLOT_BOUND).astype(np.float32)[:, None]


def fit_mid_forecast(fitter: TreeTrainer, view: View) -> MidForecast:
    """Fit it on a fitter's whole market or, if that has a placebo, on the same times of that. No view matters."""
    simulator = fitter.simulator
    segments = simulator.market.segments
    latency_ns = round(simulator.task.total_latency * NS)
    inputs = []
    moves = []
    for tape, segment in zip(simulator.observed.market.tapes, segments, strict=False):
        events = find_quoted_events(tape, segment.from_ns, segment.until_ns, latency_ns + _HORIZONS_NS[-1])
        events = events[:: 1 + len(events) * len(segments) // _MOST_ROWS]
        moves.append(_measure_coming_moves(tape, events, latency_ns))
        inputs.append(np.column_stack(list(_make_inputs(tape, events))))

    targets = np.concatenate(moves)
    if not targets.any():
        return MidForecast(np.zeros(_INPUT_COUNT), np.zeros(_INPUT_COUNT))
    largest_move = np.quantile(np.abs(targets[targets != 0]), _LARGEST_MOVE_QUANTILE)
    ridge = fit_ridge(np.concatenate(inputs), np.clip(targets, -largest_move, largest_move)[:, None])
    return MidForecast(ridge.weights[:, 0], np.maximum(-ridge.low, ridge.high))


def _measure_coming_moves(tape: Tape, events: NDArray[np.intp], latency_ns: int) -> Matrix:
    """Give the mid's move, in usual widths, from when an order that answers each event would arrive."""
    times_ns = tape.events["time"]
    arrivals_ns = times_ns[events] + latency_ns
    at_arrival = np.searchsorted(times_ns, arrivals_ns, "right") - 1
    by_horizon = []
    for horizon_ns in _HORIZONS_NS:
        at_horizon = np.searchsorted(times_ns, arrivals_ns + horizon_ns, "right") - 1
        by_horizon.append(measure_mid_moves(tape, at_arrival, at_horizon))
    _, usual_width = _measure_widths(tape, events)
    return np.asarray(np.mean(by_horizon, axis=0) / usual_width)


def _measure_widths(tape: Tape, events: _Events) -> tuple[Matrix, Matrix]:
    """Give the *width*, which is the spread plus a tick, and its recent mean. Both are in ticks."""
    spread, excess = BUILT_IN["SPREAD"].column(tape, _USUAL_SPREAD_EVENTS)[events].astype(np.float64).T
    return np.maximum(spread, 0) + 1, np.maximum(spread - excess, 0) + 1


def _make_inputs(tape: Tape, events: _Events) -> Iterator[Matrix]:
    """Yield the inputs one at a time, to spare memory.

    Each signal comes again, times how unusually wide the spread is, as a narrow spread is news itself.
    """
    width, usual_width = _measure_widths(tape, events)
    log_width_ratio = np.log(width / usual_width)
    for signal in _make_signals(tape, events):
        yield signal
        yield signal * log_width_ratio


def _make_signals(tape: Tape, events: _Events) -> Iterator[Matrix]:
    """Yield each term for the bids less the same for the asks, and then the book's imbalances."""
    for term in _TERMS:
        unit = tape.info.lot if term.about.unit == "orders" else 1
        bids, asks = np.arcsinh(both_sides(tape, term)[events].astype(np.float64) / unit).T
        yield bids - asks
    yield from BUILT_IN["IMBALANCE"].column(tape, 1)[events].T
