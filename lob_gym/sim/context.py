"""What an agent is told beside its observations."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.venues import is_us_stock
from lob_gym.errors import SettingError
from lob_gym.sim.units import fees_in_ticks, tick_in_bps
from lob_gym.sim.view import View
from lob_gym.tasks.task import Task

EARLIER_ACTIONS = 10


@dataclass(frozen=True)
class Context:
    """How to read the observations. It names no ticker, date, time or price."""

    slots: tuple[str, ...]
    """The name of each column. A wrapper has every slot, with zeros; an arena has only those shown."""
    view: View
    task: Task
    """With no reaction, refill or impact, whatever they are: a trader is not told how the market will answer."""
    fees_ticks: tuple[float, float]
    """The maker and taker fee a unit, in ticks."""
    episodes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64), compare=False)
    """For each row, a number that stays the same throughout its episode: the key for any state that you keep."""
    unit: str = "share"
    """What one of the instrument is called: ``share`` or ``unit``."""
    tick_bps: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0), compare=False)
    """For each row, one tick in bps at the day's first quote, to two digits. With no rows, the tapes' median."""
    earlier_actions: NDArray[np.int8] = field(
        default_factory=lambda: np.zeros((0, EARLIER_ACTIONS), np.int8), compare=False
    )
    """[row, age]: the agent's latest actions in its episode, after any fallback, latest first; then -1.

    A continuous action is listed as 48 plus its price.
    """
    sizes: NDArray[np.float64] | None = field(default=None, compare=False)
    """For each row, the size of its order, if the task's is a range."""

    @classmethod
    def of(cls, tapes: Sequence[Tape], task: Task, view: View, slots: tuple[str, ...]) -> Context:
        """With the median fees of these tapes."""
        fees = [fees_in_ticks(task, tape) for tape in tapes]
        maker, taker = np.median(fees, axis=0).round(6).tolist()
        stocks = all(is_us_stock(tape.info.venue) for tape in tapes)
        tick_bps = np.array([statistics.median_low(map(tick_in_bps, tapes))])
        task = replace(task, reaction=False, refill=False, impact=0.0)
        return cls(slots, view, task, (maker, taker), unit="share" if stocks else "unit", tick_bps=tick_bps)

    def about(
        self,
        episodes: NDArray[np.int64],
        earlier_actions: NDArray[np.int8],
        tick_bps: NDArray[np.float64],
        sizes: NDArray[np.float64] | None = None,
    ) -> Context:
        """The same, for rows of these episodes."""
        return Context(
            self.slots,
            self.view,
            self.task,
            self.fees_ticks,
            episodes,
            self.unit,
            tick_bps,
            earlier_actions,
            sizes,
        )

    def rows(self, chosen: list[int] | NDArray[np.bool_]) -> Context:
        """The same, for some of the rows."""
        sizes = None if self.sizes is None else self.sizes[chosen]
        return self.about(self.episodes[chosen], self.earlier_actions[chosen], self.tick_bps[chosen], sizes)

    def columns(self, names: Sequence[str]) -> NDArray[np.intp]:
        """Where the named slots are. A slot that the rows lack is an error."""
        return _columns(self.slots, tuple(names))

    def widened(self, observations: NDArray[np.float32], slots: tuple[str, ...]) -> NDArray[np.float32]:
        """The rows as a wrapper with these ``slots`` would give them: what is hidden is zero."""
        rows = np.zeros((len(observations), len(slots)), np.float32)
        rows[:, _columns(self.view.placed(slots), self.view.shown)] = observations[
            :, self.columns(self.view.shown)
        ]
        return rows


@functools.lru_cache(maxsize=256)
def _columns(slots: tuple[str, ...], names: tuple[str, ...]) -> NDArray[np.intp]:
    place = {name: number for number, name in enumerate(slots)}
    if missing := [name for name in names if name not in place]:
        raise SettingError(
            f"the agent and its harness do not fit: only one of them has the slot {missing[0]}"
        )
    columns = np.array([place[name] for name in names], np.intp)
    columns.flags.writeable = False
    return columns
