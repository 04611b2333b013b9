"""How much each ticker of a panel counts, so that no one expensive ticker decides a mean."""

import statistics
import weakref
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Segment
from lob_gym.sim import Market, Simulator
from lob_gym.sim.market import start_times

_SAMPLED_TIMES = 200
_LEAST_STAKE_BPS = 0.01
_weights: weakref.WeakKeyDictionary[Market, dict[int, dict[str, float]]] = weakref.WeakKeyDictionary()


def ticker_weights(simulator: Simulator) -> dict[str, float]:
    """Give each ticker that has episodes a weight in inverse proportion to its *stake*. The weights add up to 1.

    A stake is what one order stands to win or lose, in bps: half the spread, plus the mid's mean absolute move over
    the horizon. It is measured on the train split, or for a ticker that has none, on the market itself. A ticker with
    less time than the median counts for that much less, or a few minutes could decide the mean.
    """
    market = simulator.market
    horizon_ns = simulator.task.horizon_ns
    known = _weights.setdefault(market, {})
    if horizon_ns not in known:
        lengths_ns = _count_start_times(simulator)
        usual_ns = statistics.median(lengths_ns.values())
        inverses = {}
        for ticker, length_ns in sorted(lengths_ns.items()):
            stake_bps = _measure_stake_bps(_of_ticker(market.train_segments, ticker), horizon_ns)
            stake_bps = stake_bps or _measure_stake_bps(_of_ticker(market.segments, ticker), horizon_ns)
            inverses[ticker] = min(1, length_ns / usual_ns) / stake_bps
        known[horizon_ns] = {ticker: inverse / sum(inverses.values()) for ticker, inverse in inverses.items()}
    return known[horizon_ns]


def _count_start_times(simulator: Simulator) -> Counter[str]:
    """Count the nanoseconds at which each ticker's episodes can start."""
    lengths_ns: Counter[str] = Counter()
    for number, from_ns, until_ns in simulator.stretches[["tape", "from_ns", "until_ns"]].tolist():
        lengths_ns[simulator.market.tapes[number].info.ticker] += until_ns - from_ns
    return lengths_ns


def _of_ticker(segments: Sequence[Segment], ticker: str) -> list[Segment]:
    return [segment for segment in segments if segment.tape.info.ticker == ticker]


def _measure_stake_bps(segments: Sequence[Segment], horizon_ns: int) -> float:
    """Give the mean stake at evenly spaced times, or 0 if no episode fits."""
    stakes_bps = []
    for segment in segments:
        tape = segment.tape
        for time_ns in _space_evenly(start_times(segment, horizon_ns)):
            first = tape.events[tape.count_until(time_ns) - 1]
            last = tape.events[tape.count_until(time_ns + horizon_ns) - 1]
            twice_mid = float(first["bid"]) + float(first["ask"])
            twice_move = abs(float(last["bid"]) + float(last["ask"]) - twice_mid)
            stakes_bps.append(1e4 * (float(first["ask"] - first["bid"]) + twice_move) / twice_mid)
    return max(_LEAST_STAKE_BPS, float(np.mean(stakes_bps))) if stakes_bps else 0.0


def _space_evenly(spans_ns: NDArray[np.int64]) -> list[int]:
    if not len(spans_ns):
        return []
    ends_ns = np.cumsum(spans_ns[:, 1] - spans_ns[:, 0])
    elapsed_ns = np.linspace(0, ends_ns[-1], _SAMPLED_TIMES, endpoint=False).astype(np.int64)
    numbers = np.searchsorted(ends_ns, elapsed_ns, "right")
    return list((spans_ns[numbers, 1] - ends_ns[numbers] + elapsed_ns).tolist())
