"""Which episodes an evaluation plays, and the blocks of time that count as independent."""

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.layout import NS
from lob_gym.errors import whole_number
from lob_gym.evaluation.statistics import estimate
from lob_gym.sim import Records, Simulator

BLOCKS = 20
DAYS_AS_BLOCKS_FROM = 10
MAX_STARTS = 5_000_000
_CLOSEST_NS = NS // 10


def spread_episodes(simulator: Simulator, starts: int, seed: int = 0) -> Records:
    """Make a buy and a sell at each of some evenly spaced times.

    Args:
        simulator: the split and the task.
        starts: the number of times. There are fewer if they would come closer than a tenth of a second.
        seed: shifts the grid of times.

    Returns:
        The episodes, each with the number of its block of time.
    """
    starts = whole_number(starts, "the number of start times", 1, MAX_STARTS)
    closest_ns = min(_CLOSEST_NS, simulator.task.horizon_ns)
    starts = max(1, min(starts, simulator.positions // closest_ns))
    gap = simulator.positions // starts
    positions = int(np.random.default_rng(seed).integers(gap)) + gap * np.arange(starts)
    episodes = simulator.episodes_at(positions).repeat(2)
    episodes["sign"][1::2] = -1
    episodes["block"] = blocks_of(simulator, episodes)
    return episodes


def blocks_of(simulator: Simulator, episodes: Records) -> NDArray[np.int64]:
    """Number each episode's block: its day, given enough days, or else one of about 20 stretches of trading time.

    A stretch is at least two horizons long. Tickers share their blocks, because they move together.
    """
    tapes = simulator.market.tapes
    dates = [tape.info.date for tape in tapes]
    distinct, day_of_tape = np.unique(dates, return_inverse=True)
    if len(distinct) >= DAYS_AS_BLOCKS_FROM:
        return np.asarray(day_of_tape[episodes["tape"]], np.int64)
    hours = []
    for number in np.unique(simulator.stretches["tape"]):
        starts = simulator.stretches[simulator.stretches["tape"] == number]
        hours.append(Hours.of(tapes[number], int(starts["from_ns"].min()), int(starts["until_ns"].max())))
    clock = TradingClock(hours)
    count = max(1, min(BLOCKS, clock.total_ns // (2 * simulator.task.horizon_ns)))
    return clock.elapsed_ns(dates, episodes["tape"], episodes["start_ns"]) * count // clock.total_ns


def coarse_to_fine(episodes: Records) -> Records:
    """Reorder the start times of :func:`spread_episodes`, so that any first part of them spans the split."""
    places = np.arange(len(episodes) // 2)
    mirrored = sum((places >> bit & 1) << (31 - bit) for bit in range(32))
    return episodes.reshape(-1, 2).take(np.argsort(mirrored), axis=0).ravel()


def thinned(episodes: Records, every: int) -> Records:
    """The buy and the sell at every so many of the start times of :func:`spread_episodes`."""
    return episodes.compress(np.arange(len(episodes)) // 2 % every == 0)


def blocks_in(simulator: Simulator, starts: int, seed: int = 0) -> int:
    """How many blocks a test on these episodes counts as."""
    blocks = spread_episodes(simulator, starts, seed)["block"]
    return estimate(np.zeros(len(blocks)), blocks).blocks
