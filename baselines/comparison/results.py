"""What a comparison found."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import polars as pl

from baselines.comparison.details import Details
from baselines.comparison.groups import By, breakdown
from baselines.comparison.rows import BEST_STATIC, POOLED, Row
from baselines.comparison.table import WIDEST, Table
from baselines.saved import SavedAgent
from lob_gym import SettingError, Task, View, display
from lob_gym.evaluation import Agent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 1
FULL_INFORMATION, OWN_REWARD, UNKNOWN_TRAINING = "full-information", "own reward", "training unknown"


@dataclass(frozen=True)
class Entry:
    """Who takes part in a comparison, as one row of its table."""

    name: str
    agents: tuple[Agent, ...]
    """One for each seed. Hindsight has none."""
    view: View
    label: str = ""
    saved: tuple[SavedAgent, ...] = ()
    portable: bool = True
    """Whether its agents can be pickled and played elsewhere. A language model's share a budget, and cannot."""


@dataclass(frozen=True)
class Comparison:
    """Several agents' results on the same episodes. Print it for the table, or index it by an agent's name."""

    data: str
    split: str
    task: Task
    terms: dict[str, str]
    """For each queue model, the task and its fees in a line."""
    harness: str
    entries: tuple[Entry, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    test_openings: int | None = None
    details: tuple[Details, ...] = field(default=(), compare=False)
    """What was played, under the task and under each of its variants."""

    @property
    def tables(self) -> dict[tuple[str, str], list[Row]]:
        """By queue model and ticker, cheapest first. The first is the task's own queue model, pooled.

        With too few blocks for an interval, rows are not ranked, and stay in the order in which they were played.
        """
        tables: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            tables.setdefault((row.queue, row.ticker), []).append(row)
        return {
            key: rows if rows[0].cost.margin is None else sorted(rows, key=lambda row: row.cost.mean)
            for key, rows in tables.items()
        }

    def __getitem__(self, agent: str) -> Row:
        """An agent's row in the first table."""
        rows = {row.agent: row for row in next(iter(self.tables.values()))}
        if agent not in rows:
            raise KeyError(f"no agent is named {agent!r}; there are {', '.join(rows)}")
        return rows[agent]

    def episodes(self, **variant: Any) -> pl.DataFrame:
        """A row for each agent, seed and episode: its cost, the parts of that, and the market's state at arrival.

        Args:
            variant: a change of the task that was played too, such as ``reaction=True``, ``queue="fifo"`` or
                ``impact=0.5``.
        """
        return self._details(variant).episodes()

    def fills(self, **variant: Any) -> pl.DataFrame:
        """A row for each fill of :meth:`episodes`, the final crossing included."""
        return self._details(variant).fills()

    def breakdown(
        self, by: By = "hour", agent: str | None = None, bins: int = 3, against: str = BEST_STATIC
    ) -> pl.DataFrame:
        """Where an agent loses: its cost less the best static policy's in each group, with a 95% margin.

        Args:
            by: a column of :meth:`episodes`, such as ``hour``, ``side``, ``spread`` or ``volatility``; a polars
                expression; or several.
            agent: by default, all.
            bins: into which a column of fractions is cut.
            against: another agent, in the static policy's place.
        """
        return breakdown(self.episodes(), by, agent, bins, against)

    def _details(self, variant: dict[str, Any]) -> Details:
        own = vars(self.task)
        for one in self.details:
            if vars(one.simulator.task) == own | variant:
                return one
        played = [
            {key: new for key, new in vars(one.simulator.task).items() if new != own[key]}
            for one in self.details
        ]
        raise SettingError(f"{variant} was not played; these variants were: {played[1:] or 'none'}")

    def heading(self, queue: str, ticker: str) -> str:
        row = self.tables[queue, ticker][0]
        data = self.data if ticker == POOLED else f"{ticker} alone, of {self.data}"
        return f"{data}, {self.split} split: {row.episodes:,} episodes in {row.cost.blocks} blocks"

    @property
    def printed(self) -> list[Table]:
        return [
            Table.of(f"{self.heading(*key)}\n{self.terms[key[0]]}", rows) for key, rows in self.tables.items()
        ]

    def text(self, width: int = WIDEST) -> str:
        """Every table, and the notes."""
        return "\n\n".join([*(table.text(width) for table in self.printed), "\n".join(self.notes)])

    def __str__(self) -> str:
        return self.text(shutil.get_terminal_size((WIDEST, 0)).columns)

    def __repr__(self) -> str:
        first = next(iter(self.tables))
        return f"Comparison({self.heading(*first)}; {len(self.tables[first])} agents)"

    def _repr_html_(self) -> str:
        return display.card(
            "Comparison", *(table.html() for table in self.printed), display.small_print(self.notes)
        )

    def plot(self) -> Figure:
        """A matplotlib figure of each agent against the best static policy, and of any training curves."""
        from baselines.comparison.plot import figure_of  # matplotlib imports slowly

        tables = {queue: rows for (queue, ticker), rows in self.tables.items() if ticker == POOLED}
        trained = {one.name: one.saved for one in self.entries if any(saved.curve for saved in one.saved)}
        first = next(iter(tables))
        terms = self.terms[first].replace(f"{first} fills, ", "")  # each panel names its own
        return figure_of(tables, trained, f"{self.heading(first, POOLED)}\n{terms}", self.task.unit)
