"""Where the mid is about to go: a ridge regression on decayed flows and the book, with a value at every event.

A learner weighs these signals once a decision. This sums them into one number, on which a guard can act at once.
Order flow as a predictor is from Cont, Kukanov and Stoikov, "The price impact of order book events" (2014).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.mid_moves import find_quoted_events, measure_mid_moves
from baselines.learners.regression import Matrix, fit_ridge
from baselines.learners.trees import TreeTrainer
from lob_gym import Tape, Task, View
from lob_gym.data import Segment, TapeInfo
from lob_gym.data.layout import NS
from lob_gym.data.receive_times import measure_delays
from lob_gym.features.built_in import FORECAST
from lob_gym.features.cache import cached_column
from lob_gym.features.forecast import (
    INPUT_COUNT,
    list_sources,
    relative_units,
    units_in_lots,
    write_forecasts,
    write_inputs,
)
from lob_gym.tasks.latency import RECORDED

HORIZONS_NS = (NS // 2, 2 * NS, 6 * NS)
"""The move that is forecast is the mean of those over these times."""
_EVENTS_AT_ONCE = 2**13
_MOST_ROWS = 40_000
_LARGEST_MOVE_QUANTILE = 0.98
"""Moves are clipped to this quantile of those that are not zero."""
_OWN_SHARE = 0.5
"""Of a ticker's weights in a panel. The rest are those of all tickers together."""
_MOST_POOLED_ROWS = 100_000


@dataclass(frozen=True)
class LinearForecast(ABC):
    """A linear forecast of the mid's move.

    Each input is of the bids less the asks, and there is no intercept, so no day's trend is learnt.

    Attributes:
        weights: One for each input.
        limits: Each input is clipped to within its limit of 0.
    """

    weights: Matrix
    limits: Matrix
    feature: ClassVar[str] = FORECAST

    def __post_init__(self) -> None:
        if not self.weights.shape == self.limits.shape == (INPUT_COUNT,) or (self.limits < 0).any():
            raise ValueError(f"it needs a weight and a limit for each of {INPUT_COUNT} inputs")

    @abstractmethod
    def arrays_for(self, info: TapeInfo) -> tuple[Matrix, Matrix, Matrix]:
        """Give the units, the weights and the limits for one instrument, as the kernels take them."""

    def cache_key(self, info: TapeInfo) -> bytes:
        """Give all that its values on an instrument depend on, besides the tape."""
        return b"".join(array.tobytes() for array in self.arrays_for(info))

    def column(self, tape: Tape) -> NDArray[np.float32]:
        """Give the forecast at every event of a tape, as [event, 1]."""
        key = self.cache_key(tape.info)
        return cached_column(tape, key, lambda: self.predict(tape, slice(None)), fitted=True)

    def predict(self, tape: Tape, events: slice) -> NDArray[np.float32]:
        """Give the expected rise of the mid at these events, over the spread plus a tick, as [event, 1]."""
        first, end, _ = events.indices(len(tape))
        forecasts = np.empty(max(0, end - first), np.float32)
        units, weights, limits = self.arrays_for(tape.info)
        columns = list_sources(tape)
        for start in range(first, end, _EVENTS_AT_ONCE):
            stop = min(start + _EVENTS_AT_ONCE, end)
            sources = np.stack([column[start:stop] for column in columns])
            write_forecasts(sources, units, weights, limits, forecasts[start - first : stop - first])
        return forecasts[:, None]


@dataclass(frozen=True)
class MidForecast(LinearForecast):
    """The forecast for one instrument, whose inputs are in lots and ticks.

    Attributes:
        kind: What a saved file calls this class.
    """

    kind: Literal["mid_forecast"] = "mid_forecast"

    def arrays_for(self, info: TapeInfo) -> tuple[Matrix, Matrix, Matrix]:
        """Give the same weights for any instrument."""
        return units_in_lots(max(1, info.lot)), np.array(self.weights), np.array(self.limits)


@dataclass(frozen=True)
class PooledForecast(LinearForecast):
    """The forecast for a panel, whose inputs are free of scale. A ticker that it has never seen gets ``weights``.

    Attributes:
        by_ticker: The weights of each ticker that it was fitted on, which are shrunk towards those of all.
        kind: What a saved file calls this class.
    """

    by_ticker: dict[str, Matrix]
    kind: Literal["pooled_forecast"] = "pooled_forecast"

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(weights.shape != (INPUT_COUNT,) for weights in self.by_ticker.values()):
            raise ValueError(f"each ticker needs a weight for each of {INPUT_COUNT} inputs")

    def arrays_for(self, info: TapeInfo) -> tuple[Matrix, Matrix, Matrix]:
        """Give the ticker's own weights, if it has any."""
        return (
            relative_units(),
            np.array(self.by_ticker.get(info.ticker, self.weights)),
            np.array(self.limits),
        )


def fit_mid_forecast(fitter: TreeTrainer, view: View) -> MidForecast | PooledForecast:
    """Fit it on a fitter's whole market or, if that has a placebo, on the same times of that. No view matters."""
    simulator = fitter.simulator
    pairs = zip(simulator.observed.market.tapes, simulator.market.segments, strict=False)
    segments = [Segment(tape, segment.from_ns, segment.until_ns) for tape, segment in pairs]
    if simulator.market.is_panel:
        return _fit_pooled(segments, simulator.task)
    return MidForecast(*_regress(*_sample(segments, simulator.task, lambda info: units_in_lots(info.lot))))


def _fit_pooled(segments: Sequence[Segment], task: Task) -> PooledForecast:
    """Fit each ticker alone, and all together on about as many rows of each."""
    tickers = sorted({segment.tape.info.ticker for segment in segments})
    own_weights = {}
    pooled_inputs = []
    pooled_moves = []
    for ticker in tickers:
        own = [segment for segment in segments if segment.tape.info.ticker == ticker]
        inputs, moves = _sample(own, task, lambda info: relative_units())
        if moves.any():
            own_weights[ticker], _ = _regress(inputs, moves)
        every = 1 + len(moves) * len(tickers) // _MOST_POOLED_ROWS
        pooled_inputs.append(inputs[::every].copy())
        pooled_moves.append(moves[::every].copy())
    weights, limits = _regress(np.concatenate(pooled_inputs), np.concatenate(pooled_moves))
    shrunk = {ticker: _OWN_SHARE * own + (1 - _OWN_SHARE) * weights for ticker, own in own_weights.items()}
    return PooledForecast(weights, limits, shrunk)


def _sample(
    segments: Sequence[Segment], task: Task, units_of: Callable[[TapeInfo], Matrix]
) -> tuple[Matrix, Matrix]:
    """Give the inputs at some events, and the moves that followed in usual widths, with the largest clipped."""
    inputs = []
    moves = []
    for segment in segments:
        tape = segment.tape
        recorded = measure_delays(tape) if task.feed_latency == RECORDED else None
        latency_ns = round(task.total_latency * NS) + (recorded.median_ns if recorded else 0)
        events = find_quoted_events(tape, segment.from_ns, segment.until_ns, latency_ns + HORIZONS_NS[-1])
        events = events[:: 1 + len(events) * len(segments) // _MOST_ROWS]
        sources = np.stack([column[events] for column in list_sources(tape)])
        inputs.append(np.empty((len(events), INPUT_COUNT)))
        usual_widths = np.empty(len(events))
        write_inputs(sources, units_of(tape.info), inputs[-1], usual_widths)
        moves.append(_measure_coming_moves(tape, events, latency_ns) / usual_widths)

    targets = np.concatenate(moves)
    if targets.any():
        largest_move = np.quantile(np.abs(targets[targets != 0]), _LARGEST_MOVE_QUANTILE)
        targets = np.clip(targets, -largest_move, largest_move)
    return np.concatenate(inputs), targets


def _regress(inputs: Matrix, moves: Matrix) -> tuple[Matrix, Matrix]:
    """Give the weights and the limits of the inputs."""
    if not moves.any():
        return np.zeros(INPUT_COUNT), np.zeros(INPUT_COUNT)
    ridge = fit_ridge(inputs, moves[:, None])
    return ridge.weights[:, 0], np.maximum(-ridge.low, ridge.high)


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
