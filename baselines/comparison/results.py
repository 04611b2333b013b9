"""What a comparison found."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import polars as pl

from baselines.comparison.details import Details
from baselines.comparison.entry import Entry
from baselines.comparison.groups import By, breakdown
from baselines.comparison.rows import BEST_STATIC, POOLED, Row
from baselines.comparison.table import WIDEST, Table
from lob_gym import SettingError, Task, display

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Comparison:
    """Several agents' results on the same episodes. Print it for the table, or index it by an agent's name.

    Attributes:
        data: The label of the data.
        split: The split that was scored.
        task: The task that was played.
        terms: For each queue model, the task and its fees in a line.
        harness: The harness's text.
        entries: Who played.
        rows: A row for each agent, queue model and ticker, the best static policy included.
        notes: What a reader needs in order to weigh the table.
        test_openings: How often this test split has been opened on this machine, if it was the one scored.
        details: What was played, under the task's own conditions and under each other.

    Example:
        >>> from harness_factory import evaluate
        >>> from lob_gym import Synthetic
        >>> comparison = evaluate(["constant:CROSS"], Synthetic(seconds=2000), starts=50)
        >>> comparison["constant:CROSS"].episodes
        100
        >>> comparison.episodes()["agent"].unique(maintain_order=True).to_list()
        ['best static', 'constant:CROSS']
    """

    data: str
    split: str
    task: Task
    terms: dict[str, str]
    harness: str
    entries: tuple[Entry, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    test_openings: int | None = None
    details: tuple[Details, ...] = field(default=(), compare=False)

    @property
    def tables(self) -> dict[tuple[str, str], list[Row]]:
        """The rows by queue model and ticker, cheapest first. The first table is the task's own queue model, pooled.

        With too few blocks for an interval, rows are not ranked, and stay in the order in which they were played.
        """
        tables: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            tables.setdefault((row.queue, row.ticker), []).append(row)
        for rows in tables.values():
            if rows[0].cost.margin is not None:
                rows.sort(key=lambda row: row.cost.mean)
        return tables

    def __getitem__(self, agent: str) -> Row:
        """Find an agent's row in the first table."""
        first_table = next(iter(self.tables.values()))
        rows = {row.agent: row for row in first_table}
        if agent not in rows:
            raise KeyError(f"no agent is named {agent!r}; there are {', '.join(rows)}")
        return rows[agent]

    def episodes(self, **variant: Any) -> pl.DataFrame:
        """List every episode that was played.

        Args:
            variant: A change of the task that was played too, such as ``reaction=True``, ``queue="fifo"`` or
                ``impact=0.5``.

        Returns:
            A row for each agent, seed and episode: its cost, the parts of that, and the market's state at arrival.

        Raises:
            SettingError: If that variant was not played.
        """
        return self._find_details(variant).episodes()

    def fills(self, **variant: Any) -> pl.DataFrame:
        """List every fill of :meth:`episodes`.

        Args:
            variant: As for :meth:`episodes`.

        Returns:
            A row for each fill, the final crossing included.
        """
        return self._find_details(variant).fills()

    def breakdown(
        self, by: By = "hour", agent: str | None = None, bins: int = 3, against: str = BEST_STATIC
    ) -> pl.DataFrame:
        """Show where an agent loses: its cost less the best static policy's, in each group of episodes.

        Args:
            by: A column of :meth:`episodes`, such as ``hour``, ``side``, ``spread`` or ``volatility``; a polars
                expression; or several.
            agent: The agent's name. By default, all are shown.
            bins: How many groups a column of fractions is cut into.
            against: Another agent, in the static policy's place.

        Returns:
            A row for each agent and group, with a 95% margin.
        """
        return breakdown(self.episodes(), by, agent, bins, against)

    def _find_details(self, variant: dict[str, Any]) -> Details:
        own = vars(self.task)
        variants = []
        for details in self.details:
            settings = vars(details.simulator.task)
            if settings == own | variant:
                return details
            variants.append({name: value for name, value in settings.items() if value != own[name]})
        raise SettingError(f"{variant} was not played; these variants were: {variants[1:] or 'none'}")

    def heading(self, queue: str, ticker: str) -> str:
        """Say in a line which episodes a table covers.

        Args:
            queue: The table's queue model.
            ticker: Its ticker, or ``all``.

        Returns:
            The data, the split, and the numbers of episodes and blocks.
        """
        row = self.tables[queue, ticker][0]
        data = self.data if ticker == POOLED else f"{ticker} alone, of {self.data}"
        return f"{data}, {self.split} split: {row.episodes:,} episodes in {row.cost.blocks} blocks"

    @property
    def printed(self) -> list[Table]:
        """Each of :attr:`tables`, with its title, ready to print."""
        printed = []
        for (queue, ticker), rows in self.tables.items():
            printed.append(Table.of(f"{self.heading(queue, ticker)}\n{self.terms[queue]}", rows))
            printed += Table.of_profits(rows)
        return printed

    def text(self, width: int = WIDEST) -> str:
        """Write out every table, and the notes.

        Args:
            width: The most characters in a line. A wider table is cut into parts.

        Returns:
            The text.
        """
        tables = [table.text(width) for table in self.printed]
        return "\n\n".join([*tables, "\n".join(self.notes)])

    def __str__(self) -> str:
        return self.text(shutil.get_terminal_size((WIDEST, 0)).columns)

    def __repr__(self) -> str:
        first = next(iter(self.tables))
        return f"Comparison({self.heading(*first)}; {len(self.tables[first])} agents)"

    def _repr_html_(self) -> str:
        tables = [table.html() for table in self.printed]
        return display.card("Comparison", *tables, display.small_print(self.notes))

    def plot(self, chart: Literal["costs", "frontier", "curves"] = "costs") -> Figure:
        """Draw one of the comparison's charts.

        Args:
            chart: ``costs`` sets each agent against the best static policy, with any learning curves. ``frontier`` is
                each agent's mean cost against its deviation, and ``curves`` is its mean trading curve.

        Returns:
            A matplotlib figure.
        """
        from baselines.comparison import execution_plots  # matplotlib imports slowly
        from baselines.comparison.plot import draw_comparison

        title = f"{self.heading(self.task.queue, POOLED)}\n{self.terms[self.task.queue]}"
        if chart == "frontier":
            return execution_plots.draw_frontier(self.episodes(), title)
        if chart == "curves" and not self.task.quoting:
            curves = execution_plots.mean_curves(self.episodes(), self.fills(), self.task.horizon)
            return execution_plots.draw_curves(curves, title)
        if chart != "costs":
            raise SettingError(
                f"chart is {chart!r}; it must be costs, frontier or, for an order to fill, curves"
            )
        by_queue = {queue: rows for (queue, ticker), rows in self.tables.items() if ticker == POOLED}
        trained = {
            entry.name: entry.saved for entry in self.entries if any(saved.curve for saved in entry.saved)
        }
        own_queue = next(iter(by_queue))
        terms = self.terms[own_queue].replace(f"{own_queue} fills, ", "")  # each panel names its own
        title = f"{self.heading(own_queue, POOLED)}\n{terms}"
        return draw_comparison(by_queue, trained, title, self.task.unit)
