"""The episodes that a task may play on a market, and how they are named."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.data.layout import NS
from lob_gym.data.tape import clock_time
from lob_gym.errors import SettingError
from lob_gym.sim.kernels.layout import EPISODE
from lob_gym.sim.market import Market, Records
from lob_gym.tasks.task import Task

SIGNS = {"buy": 1, "sell": -1}


class Starts:
    """The legal start times, as ``stretches`` of each tape, which hold ``positions`` nanoseconds in all."""

    def __init__(self, market: Market, task: Task) -> None:
        self.market, self.stretches = market, market.starts(task)
        if not len(self.stretches):
            raise market.too_short(task)
        self.stretches.flags.writeable = False
        last = self.stretches[-1]
        self.positions = int(last["position"] + last["until_ns"] - last["from_ns"])

    def episodes(self, times: ArrayLike, sides: ArrayLike = "buy", tapes: ArrayLike = 0) -> Records:
        """Name episodes. The arguments broadcast.

        Args:
            times: start times, in seconds after midnight.
            sides: ``buy`` or ``sell``.
            tapes: their numbers in the split.

        Returns:
            A record for each, with ``tape``, ``sign``, ``start_ns`` and ``block``.
        """
        times, sides, tapes = np.broadcast_arrays(np.atleast_1d(times), np.asarray(sides), np.asarray(tapes))
        if times.dtype.kind not in "iuf" or not (np.abs(times) < 1e9).all():
            raise SettingError("a start time must be a number of seconds after midnight")
        if tapes.dtype.kind not in "iu" or not np.isin(sides, list(SIGNS)).all():
            raise SettingError("a side must be 'buy' or 'sell', and a tape its number in the split")
        episodes = np.zeros(times.size, EPISODE)
        episodes["start_ns"] = np.round(times.ravel().astype(np.float64) * NS)
        episodes["sign"] = np.where(sides.ravel() == "buy", 1, -1)
        episodes["tape"] = tapes.ravel()
        self.positions_of(episodes)
        return episodes

    def episodes_at(self, positions: NDArray[np.int64]) -> Records:
        """Buy episodes at positions from 0 to :attr:`positions`, which count the legal start times."""
        stretch = self.stretches[np.searchsorted(self.stretches["position"], positions, "right") - 1]
        episodes = np.zeros(len(positions), EPISODE)
        episodes["tape"], episodes["sign"] = stretch["tape"], 1
        episodes["start_ns"] = stretch["from_ns"] + positions - stretch["position"]
        return episodes

    def positions_of(self, episodes: Records) -> NDArray[np.int64]:
        """The inverse of :meth:`episodes_at`. It refuses an episode that may not be played."""
        if episodes.ndim != 1 or (np.abs(episodes["sign"]) != 1).any():
            raise SettingError("episodes must be a flat array, each with a sign of 1 (buy) or -1 (sell)")
        positions = np.empty(len(episodes), np.int64)
        for tape in np.unique(episodes["tape"]):
            stretches, chosen = self.stretches[self.stretches["tape"] == tape], episodes["tape"] == tape
            if not len(stretches):
                count = len(self.market.tapes)
                raise SettingError(f"tape {tape} has no episodes; this split has tapes 0 to {count - 1}")
            starts = episodes["start_ns"][chosen]
            stretch = stretches[np.searchsorted(stretches["from_ns"], starts, "right") - 1]
            if (illegal := (starts < stretch["from_ns"]) | (starts >= stretch["until_ns"])).any():
                first, last = int(stretches[0]["from_ns"]), int(stretches[-1]["until_ns"]) - 1
                raise SettingError(
                    f"no episode can start at {starts[illegal][0] / NS:.3f} s: in the {self.market.split!r} "
                    f"split of {self.market.tapes[tape].info.label}, starts run from {first / NS:.3f} to "
                    f"{last / NS:.3f} s ({clock_time(first)} to {clock_time(last)}), except on a crossed or "
                    "one-sided book and around a halt or a break in the data"
                )
            positions[chosen] = stretch["position"] + starts - stretch["from_ns"]
        return positions


def episodes_of(records: Records) -> Records:
    """The episodes that agent states or outcomes belong to."""
    episodes = np.zeros(len(records), EPISODE)
    for name in ("tape", "sign", "start_ns"):
        episodes[name] = records[name]
    return episodes
