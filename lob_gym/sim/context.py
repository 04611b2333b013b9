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
from lob_gym.tasks.actions import EARLIER_ACTIONS
from lob_gym.tasks.task import Task


@dataclass(frozen=True)
class Context:
    """What an agent is told besides its observations. It names no ticker, date, time or price.

    Attributes:
        slots: The name of each column. A wrapper has every slot, with zeros; an arena has only those shown.
        view: What the harness shows and allows.
        task: The task with no reaction, refill or impact, as a trader is not told how the market will answer.
        fees_ticks: The maker's and the taker's fee for one unit, in ticks.
        episodes: For each row, a number that stays the same throughout its episode. It is the key for any state that
            you keep.
        unit: What one of the instrument is called: ``share`` or ``unit``.
        tick_bps: For each row, one tick in bps at the day's first quote, to two digits. With no rows, it is the median
            over the tapes.
        earlier_actions: The agent's latest actions in its episode, after any fallback, as [row, age]. The latest comes
            first, and -1 stands for none. A continuous action is listed as 48 plus its price, or for a market maker
            as 64.
        sizes: For each row, the size of its order, if the task's is a range or is relative.
    """

    slots: tuple[str, ...]
    view: View
    task: Task
    fees_ticks: tuple[float, float]
    episodes: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64), compare=False)
    unit: str = "share"
    tick_bps: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0), compare=False)
    earlier_actions: NDArray[np.int8] = field(
        default_factory=lambda: np.zeros((0, EARLIER_ACTIONS), np.int8), compare=False
    )
    sizes: NDArray[np.float64] | None = field(default=None, compare=False)

    @classmethod
    def of(cls, tapes: Sequence[Tape], task: Task, view: View, slots: tuple[str, ...]) -> Context:
        """Make a context that is about no rows yet.

        Args:
            tapes: Those of the market. The fees and the tick are their medians.
            task: The task as it is played.
            view: What the harness shows and allows.
            slots: The name of each column.

        Returns:
            The context.
        """
        fees = [fees_in_ticks(task, tape) for tape in tapes]
        maker_fee, taker_fee = np.median(fees, axis=0).round(6).tolist()
        unit = "share" if all(is_us_stock(tape.info.venue) for tape in tapes) else "unit"
        tick_bps = np.array([statistics.median_low(map(tick_in_bps, tapes))])
        told_task = replace(task, reaction=False, refill=False, impact=0.0)
        return cls(slots, view, told_task, (maker_fee, taker_fee), unit=unit, tick_bps=tick_bps)

    def about(
        self,
        episodes: NDArray[np.int64],
        earlier_actions: NDArray[np.int8],
        tick_bps: NDArray[np.float64],
        sizes: NDArray[np.float64] | None = None,
    ) -> Context:
        """Make the same context about other rows.

        Args:
            episodes: Each row's episode.
            earlier_actions: Each row's latest actions.
            tick_bps: Each row's tick.
            sizes: Each row's order, if the task's size is a range or is relative.

        Returns:
            The new context.
        """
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
        """Narrow the context to some of its rows.

        Args:
            chosen: Their numbers, or a mask.

        Returns:
            The new context.
        """
        sizes = None if self.sizes is None else self.sizes[chosen]
        return self.about(self.episodes[chosen], self.earlier_actions[chosen], self.tick_bps[chosen], sizes)

    def columns(self, names: Sequence[str]) -> NDArray[np.intp]:
        """Find slots in a row.

        Args:
            names: The slots' names. One that the rows lack is an error.

        Returns:
            The column of each.
        """
        return _find_columns(self.slots, tuple(names))

    def widened(self, observations: NDArray[np.float32], slots: tuple[str, ...]) -> NDArray[np.float32]:
        """Lay rows out as a wrapper would give them.

        Args:
            observations: Rows of this context.
            slots: The wrapper's slots.

        Returns:
            The wider rows, in which what is hidden is zero.
        """
        shown = self.view.shown
        rows = np.zeros((len(observations), len(slots)), np.float32)
        rows[:, _find_columns(self.view.placed(slots), shown)] = observations[:, self.columns(shown)]
        return rows


@functools.lru_cache(maxsize=256)
def _find_columns(slots: tuple[str, ...], names: tuple[str, ...]) -> NDArray[np.intp]:
    column_of = {name: number for number, name in enumerate(slots)}
    for name in names:
        if name not in column_of:
            raise SettingError(f"the agent and its harness do not fit: only one of them has the slot {name}")
    columns = np.array([column_of[name] for name in names], np.intp)
    columns.flags.writeable = False
    return columns
