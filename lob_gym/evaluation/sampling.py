"""Chooses the episodes that an evaluation plays, and groups them into blocks of time that count as independent."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.layout import NS, SELL
from lob_gym.errors import whole_number
from lob_gym.evaluation.statistics import estimate
from lob_gym.evaluation.weights import ticker_weights
from lob_gym.sim import Records, Simulator, Task

BLOCKS = 20
"""Into how many blocks a split is cut, unless its days are the blocks."""
DAYS_AS_BLOCKS_FROM = 10
MAX_STARTS = 5_000_000
_CLOSEST_STARTS_NS = NS // 10
_MOST_OVERLAPPING_QUOTERS = 5
"""A market maker's episodes trade throughout, so those that overlap repeat each other's fills."""


def spread_episodes(simulator: Simulator, starts: int, seed: int = 0) -> Records:
    """Make a buy and a sell at each of some evenly spaced times.

    A market maker has both sides, so it gets twice as many times instead, at least a tenth of its horizon apart. In a
    campaign on several tickers, the dearer ones get fewer, so that every ticker counts alike in a mean.

    Args:
        simulator: The split and the task.
        starts: The number of times. There are fewer if they would come closer than a tenth of a second.
        seed: Shifts the grid of times.

    Returns:
        A record for each episode, with its ``tape``, ``sign`` and ``start_ns``, and its ``block`` of time.

    Example:
        >>> from lob_gym import Market, Simulator, Synthetic
        >>> from lob_gym.evaluation import spread_episodes
        >>> spread_episodes(Simulator(Market(Synthetic(seconds=600))), 3)["sign"].tolist()
        [1, -1, 1, -1, 1, -1]
    """
    starts = whole_number(starts, "the number of start times", 1, MAX_STARTS)
    if simulator.market.is_panel:
        weights = ticker_weights(simulator)
        return spread_by_ticker(simulator, {ticker: starts * weights[ticker] for ticker in weights}, seed)
    return _play_at(simulator, _space_evenly(simulator.task, simulator.positions, starts, seed))


def spread_by_ticker(simulator: Simulator, starts: Mapping[str, float], seed: int = 0) -> Records:
    """Do as :func:`spread_episodes` does, with so many start times for each of some tickers that have any."""
    stretches = simulator.stretches
    tickers = np.array([tape.info.ticker for tape in simulator.market.tapes])[stretches["tape"]]
    positions = []
    for ticker in starts:
        own = stretches[tickers == ticker]
        lengths_ns = own["until_ns"] - own["from_ns"]
        begins_ns = np.cumsum(lengths_ns) - lengths_ns
        elapsed_ns = _space_evenly(simulator.task, int(lengths_ns.sum()), round(starts[ticker]), seed)
        numbers = np.searchsorted(begins_ns, elapsed_ns, "right") - 1
        positions.append(own["position"][numbers] + elapsed_ns - begins_ns[numbers])
    return _play_at(simulator, np.sort(np.concatenate(positions)))


def _space_evenly(task: Task, length_ns: int, starts: int, seed: int) -> NDArray[np.int64]:
    """Space start times over a length of time. A market maker gets two for each."""
    closest_ns = min(_CLOSEST_STARTS_NS, task.horizon_ns)
    has_both_sides = task.kind.side_count > 1
    if has_both_sides:
        closest_ns = max(closest_ns, task.horizon_ns // _MOST_OVERLAPPING_QUOTERS)
    starts = max(1, min(starts, length_ns // closest_ns))
    gap_ns = length_ns // starts
    shift_ns = int(np.random.default_rng(seed).integers(gap_ns))
    if has_both_sides:
        return (shift_ns + gap_ns * np.arange(2 * starts)) // 2
    return shift_ns + gap_ns * np.arange(starts)


def _play_at(simulator: Simulator, positions: NDArray[np.int64]) -> Records:
    """Make the episodes that start at these positions, and number their blocks."""
    episodes = simulator.episodes_at(positions)
    if simulator.task.kind.side_count == 1:
        episodes = episodes.repeat(2)
        episodes["sign"][1::2] = SELL
    episodes["block"] = _number_blocks(simulator, episodes)
    return episodes


def _number_blocks(simulator: Simulator, episodes: Records) -> NDArray[np.int64]:
    """Number each episode's block: its day, given enough days, or else one of up to 20 stretches of trading time.

    A stretch is at least two horizons long. Tickers share their blocks, because they move together.
    """
    dates = [tape.info.date for tape in simulator.market.tapes]
    distinct_dates, day_of_tape = np.unique(dates, return_inverse=True)
    if len(distinct_dates) >= DAYS_AS_BLOCKS_FROM:
        return np.asarray(day_of_tape[episodes["tape"]], np.int64)
    clock = _clock_of_starts(simulator)
    count = max(1, min(BLOCKS, clock.total_ns // (2 * simulator.task.horizon_ns)))
    return clock.elapsed_ns(dates, episodes["tape"], episodes["start_ns"]) * count // clock.total_ns


def _clock_of_starts(simulator: Simulator) -> TradingClock:
    """Make a clock of the trading time from each tape's first legal start to its last."""
    hours = []
    for number in np.unique(simulator.stretches["tape"]):
        stretches = simulator.stretches[simulator.stretches["tape"] == number]
        from_ns = int(stretches["from_ns"].min())
        until_ns = int(stretches["until_ns"].max())
        hours.append(Hours.of(simulator.market.tapes[number], from_ns, until_ns))
    return TradingClock(hours)


def coarse_to_fine(episodes: Records) -> Records:
    """Reorder the start times of :func:`spread_episodes`, so that any first part of them spans the split."""
    pairs = episodes.reshape(-1, 2)
    places = np.arange(len(pairs))
    bits_reversed = np.zeros_like(places)
    for bit in range(32):
        bits_reversed |= ((places >> bit) & 1) << (31 - bit)
    return pairs.take(np.argsort(bits_reversed), axis=0).ravel()


def thinned(episodes: Records, every: int) -> Records:
    """Keep the buy and the sell at one in ``every`` of the start times of :func:`spread_episodes`."""
    start_numbers = np.arange(len(episodes)) // 2
    return episodes.compress(start_numbers % every == 0)


def blocks_in(simulator: Simulator, starts: int, seed: int = 0) -> int:
    """Give the effective number of blocks in a test on the episodes that :func:`spread_episodes` would make."""
    blocks = spread_episodes(simulator, starts, seed)["block"]
    return estimate(np.zeros(len(blocks)), blocks).blocks
