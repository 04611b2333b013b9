"""The episodes that a task may play on a market, and how they are named."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.data.layout import BUY, NS, SELL
from lob_gym.data.tape import clock_time
from lob_gym.errors import SettingError
from lob_gym.sim.kernels.layout import EPISODE
from lob_gym.sim.market import Market, Records
from lob_gym.tasks.task import Task

SIGNS = {"buy": BUY, "sell": SELL}
_MOST_SECONDS = 1e9
"""A start time beyond this is no time of day, and its nanoseconds could overflow."""


class Starts:
    """The legal start times of a task on a market.

    They are laid end to end, across the tapes, so that one number from 0 up names each: its position.

    Attributes:
        market: As given.
        stretches: The records that ``Market.starts`` gives.
        positions: How many nanoseconds the stretches hold in all.

    Raises:
        DataError: If the market has no time for an episode.
    """

    def __init__(self, market: Market, task: Task) -> None:
        self.market = market
        self.stretches = market.starts(task)
        if not len(self.stretches):
            raise market.too_short(task)
        self.stretches.flags.writeable = False
        last = self.stretches[-1]
        self.positions = int(last["position"] + last["until_ns"] - last["from_ns"])

    def episodes(self, times: ArrayLike, sides: ArrayLike = "buy", tapes: ArrayLike = 0) -> Records:
        """Name episodes by their start times. The arguments broadcast.

        Args:
            times: In seconds after midnight.
            sides: ``buy`` or ``sell``.
            tapes: Their numbers in the split.

        Returns:
            A record for each episode, with ``tape``, ``sign``, ``start_ns`` and ``block``.

        Raises:
            SettingError: If one of them may not be played.
        """
        times, sides, tapes = np.broadcast_arrays(np.atleast_1d(times), np.asarray(sides), np.asarray(tapes))
        if times.dtype.kind not in "iuf" or not (np.abs(times) < _MOST_SECONDS).all():
            raise SettingError("a start time must be a number of seconds after midnight")
        if tapes.dtype.kind not in "iu" or not np.isin(sides, list(SIGNS)).all():
            raise SettingError("a side must be 'buy' or 'sell', and a tape its number in the split")
        episodes = np.zeros(times.size, EPISODE)
        episodes["start_ns"] = np.round(times.ravel().astype(np.float64) * NS)
        episodes["sign"] = np.where(sides.ravel() == "buy", BUY, SELL)
        episodes["tape"] = tapes.ravel()
        self.positions_of(episodes)  # this refuses any that may not be played
        return episodes

    def episodes_at(self, positions: NDArray[np.int64]) -> Records:
        """Name episodes by their positions.

        Args:
            positions: Each from 0 up to, but not including, :attr:`positions`.

        Returns:
            A buy at each.
        """
        stretches = self.stretches[np.searchsorted(self.stretches["position"], positions, "right") - 1]
        episodes = np.zeros(len(positions), EPISODE)
        episodes["tape"] = stretches["tape"]
        episodes["sign"] = BUY
        episodes["start_ns"] = stretches["from_ns"] + positions - stretches["position"]
        return episodes

    def positions_of(self, episodes: Records) -> NDArray[np.int64]:
        """Find the positions of episodes, as the inverse of :meth:`episodes_at`.

        Args:
            episodes: A flat array of them.

        Returns:
            Each one's position.

        Raises:
            SettingError: If one of them may not be played.
        """
        if episodes.ndim != 1 or (np.abs(episodes["sign"]) != 1).any():
            raise SettingError("episodes must be a flat array, each with a sign of 1 (buy) or -1 (sell)")
        positions = np.empty(len(episodes), np.int64)
        for tape in np.unique(episodes["tape"]):
            on_tape = episodes["tape"] == tape
            positions[on_tape] = self._positions_on(tape, episodes["start_ns"][on_tape])
        return positions

    def allows(self, episodes: Records) -> NDArray[np.bool_]:
        """Find the episodes that may be played.

        Args:
            episodes: A flat array of them.

        Returns:
            Whether each starts at a legal time of its tape.
        """
        is_legal = np.zeros(len(episodes), np.bool_)
        for tape in np.intersect1d(episodes["tape"], self.stretches["tape"]):
            on_tape = episodes["tape"] == tape
            is_legal[on_tape] = self._stretches_of(tape, episodes["start_ns"][on_tape])[1]
        return is_legal

    def _stretches_of(self, tape: int, starts_ns: NDArray[np.int64]) -> tuple[Records, NDArray[np.bool_]]:
        """Give the last of a tape's stretches to begin by each time, and whether it holds that time."""
        on_tape = self.stretches[self.stretches["tape"] == tape]
        stretches = on_tape[np.searchsorted(on_tape["from_ns"], starts_ns, "right") - 1]
        return stretches, (stretches["from_ns"] <= starts_ns) & (starts_ns < stretches["until_ns"])

    def _positions_on(self, tape: int, starts_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        on_tape = self.stretches[self.stretches["tape"] == tape]
        if not len(on_tape):
            last_tape = len(self.market.tapes) - 1
            raise SettingError(f"tape {tape} has no episodes; this split has tapes 0 to {last_tape}")
        stretches, is_legal = self._stretches_of(tape, starts_ns)
        is_illegal = ~is_legal
        if is_illegal.any():
            first_ns = int(on_tape[0]["from_ns"])
            last_ns = int(on_tape[-1]["until_ns"]) - 1
            raise SettingError(
                f"no episode can start at {starts_ns[is_illegal][0] / NS:.3f} s: in the {self.market.split!r} "
                f"split of {self.market.tapes[tape].info.label}, starts run from {first_ns / NS:.3f} to "
                f"{last_ns / NS:.3f} s ({clock_time(first_ns)} to {clock_time(last_ns)}), except on a crossed or "
                "one-sided book and around a halt or a break in the data"
            )
        return np.asarray(stretches["position"] + starts_ns - stretches["from_ns"])


def episodes_of(records: Records) -> Records:
    """Give the episodes that agent states or outcomes belong to."""
    episodes = np.zeros(len(records), EPISODE)
    for name in ("tape", "sign", "start_ns"):
        episodes[name] = records[name]
    return episodes
