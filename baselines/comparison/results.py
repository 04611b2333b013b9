"""What a comparison found."""

from __future__ import annotations

from dataclasses import dataclass

from baselines.comparison.entries import Entry
from lob_gym import Task
from lob_gym.evaluation import Estimate, Risk

FORMAT = 1
POOLED = "all"


@dataclass(frozen=True)
class Row:
    """One agent on one ticker, or on all, under one queue model. Figures are means over its seeds."""

    agent: str
    label: str
    ticker: str
    queue: str
    episodes: int
    cost: Estimate
    vs_static: Estimate
    """Its cost less the best static policy's, episode by episode: below zero is better."""
    seed_costs: tuple[float, ...]
    risk: Risk
    block_costs: tuple[float, ...]
    block_vs_static: tuple[float, ...]

    @property
    def title(self) -> str:
        return f"{self.agent} ({self.label})" if self.label else self.agent

    @property
    def figures(self) -> dict[str, float | None]:
        """Under the names that the CSV, the JSON and TensorBoard share. A margin is half a 95% interval."""
        several = len(self.seed_costs) > 1
        return {
            "cost": self.cost.mean,
            "cost_margin": self.cost.margin,
            "seed_min": min(self.seed_costs) if several else None,
            "seed_max": max(self.seed_costs) if several else None,
            "vs_static": self.vs_static.mean,
            "vs_static_margin": self.vs_static.margin,
            "p_beats_static": (-self.vs_static).p_positive,
            "fill_ratio": self.risk.fill_ratio,
            "time_to_fill": self.risk.time_to_fill,
            "markout_bps": self.risk.markout_bps,
            "tail_cost": self.risk.tail_cost,
            "fallback_rate": self.risk.fallback_rate,
            "beyond_book": self.risk.beyond_book,
        }


@dataclass(frozen=True)
class Comparison:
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

    @property
    def tables(self) -> dict[tuple[str, str], list[Row]]:
        """By queue model and ticker, cheapest first. The first is the task's own queue model, pooled."""
        tables: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            tables.setdefault((row.queue, row.ticker), []).append(row)
        return {key: sorted(rows, key=lambda row: row.cost.mean) for key, rows in tables.items()}

    def __getitem__(self, agent: str) -> Row:
        """An agent's row in the first table."""
        return {row.agent: row for row in next(iter(self.tables.values()))}[agent]

    def heading(self, queue: str, ticker: str) -> str:
        row = self.tables[queue, ticker][0]
        data = self.data if ticker == POOLED else f"{ticker} alone, of {self.data}"
        return f"{data}, {self.split} split: {row.episodes:,} episodes in {row.cost.blocks} blocks"

    def __str__(self) -> str:
        from baselines.comparison.table import as_text

        return as_text(self)
