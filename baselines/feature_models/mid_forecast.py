"""Where the mid is about to go: a ridge regression on decayed flows and the book, with a value at every event.

A learner weighs these signals once a decision. This sums them into one number, on which a guard can act at once.
Order flow as a predictor is from Cont, Kukanov and Stoikov, "The price impact of order book events" (2014).
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.mid_moves import find_quoted_events, measure_mid_moves
from baselines.learners.regression import Matrix, fit_ridge
from baselines.learners.trees import TreeTrainer
from lob_gym import Tape, View
from lob_gym.data.layout import NS
from lob_gym.data.receive_times import measure_delays
from lob_gym.features.built_in import FORECAST
from lob_gym.features.cache import cached_column
from lob_gym.features.forecast import INPUT_COUNT, list_sources, units_of_terms, write_forecasts, write_inputs
from lob_gym.tasks.latency import RECORDED

HORIZONS_NS = (NS // 2, 2 * NS, 6 * NS)
"""The move that is forecast is the mean of those over these times."""
_EVENTS_AT_ONCE = 2**13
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
        if not self.weights.shape == self.limits.shape == (INPUT_COUNT,) or (self.limits < 0).any():
            raise ValueError(f"it needs a weight and a limit for each of {INPUT_COUNT} inputs")

    @functools.cached_property
    def cache_key(self) -> bytes:
        """All that its values depend on, besides the tape."""
        return self.weights.tobytes() + self.limits.tobytes()

    def column(self, tape: Tape) -> NDArray[np.float32]:
        """Give the forecast at every event of a tape, as [event, 1]."""
        return cached_column(tape, self.cache_key, lambda: self.predict(tape, slice(None)), fitted=True)

    def predict(self, tape: Tape, events: slice) -> NDArray[np.float32]:
        """Give the expected rise of the mid at these events, over the spread plus a tick, as [event, 1]."""
        first, end, _ = events.indices(len(tape))
        forecasts = np.empty(max(0, end - first), np.float32)
        units = units_of_terms(tape.info.lot)
        weights = np.array(self.weights, np.float64)
        limits = np.array(self.limits, np.float64)
        columns = list_sources(tape)
        for start in range(first, end, _EVENTS_AT_ONCE):
            stop = min(start + _EVENTS_AT_ONCE, end)
            sources = np.stack([column[start:stop] for column in columns])
            write_forecasts(sources, units, weights, limits, forecasts[start - first : stop - first])
        return forecasts[:, None]


def fit_mid_forecast(fitter: TreeTrainer, view: View) -> MidForecast:
    """Fit it on a fitter's whole market or, if that has a placebo, on the same times of that. No view matters."""
    simulator = fitter.simulator
    segments = simulator.market.segments
    task = simulator.task
    inputs = []
    moves = []
    for tape, segment in zip(simulator.observed.market.tapes, segments, strict=False):
        recorded = measure_delays(tape) if task.feed_latency == RECORDED else None
        latency_ns = round(task.total_latency * NS) + (recorded.median_ns if recorded else 0)
        events = find_quoted_events(tape, segment.from_ns, segment.until_ns, latency_ns + HORIZONS_NS[-1])
        events = events[:: 1 + len(events) * len(segments) // _MOST_ROWS]
        sources = np.stack([column[events] for column in list_sources(tape)])
        inputs.append(np.empty((len(events), INPUT_COUNT)))
        usual_widths = np.empty(len(events))
        write_inputs(sources, units_of_terms(tape.info.lot), inputs[-1], usual_widths)
        moves.append(_measure_coming_moves(tape, events, latency_ns) / usual_widths)

    targets = np.concatenate(moves)
    if not targets.any():
        return MidForecast(np.zeros(INPUT_COUNT), np.zeros(INPUT_COUNT))
    largest_move = np.quantile(np.abs(targets[targets != 0]), _LARGEST_MOVE_QUANTILE)
    ridge = fit_ridge(np.concatenate(inputs), np.clip(targets, -largest_move, largest_move)[:, None])
    return MidForecast(ridge.weights[:, 0], np.maximum(-ridge.low, ridge.high))


def _measure_coming_moves(tape: Tape, events: NDArray[np.intp], latency_ns: int) -> Matrix:
    """Give the mid's move, in ticks, from when an order that answers each event would arrive."""
    times_ns = tape.events["time"]
    arrivals_ns = times_ns[events] + latency_ns
    at_arrival = np.searchsorted(times_ns, arrivals_ns, "right") - 1
    by_horizon = []
    for horizon_ns in HORIZONS_NS:
        at_horizon = np.searchsorted(times_ns, arrivals_ns + horizon_ns, "right") - 1
        by_horizon.append(measure_mid_moves(tape, at_arrival, at_horizon))
    return np.asarray(np.mean(by_horizon, axis=0))
