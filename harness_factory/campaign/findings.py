"""What the end of a campaign found."""

from __future__ import annotations

import dataclasses
from typing import Literal

from pydantic import Field

from baselines.comparison.rows import BEST_STATIC, START, Row
from baselines.comparison.table import Table
from harness_factory.campaign.explanation import Explanation
from lob_gym.evaluation import Estimate, Risk
from lob_gym.storage import Model

EVOLVED = "evolved"
Verdict = Literal["improved", "beats_start", "no_evidence", "worse", "void", "descriptive"]


class Costs(Model):
    """Mean costs on the same episodes, and the evolved harness's gains."""

    episodes: int = 0
    evolved_bps: float | None = None
    start_bps: float | None = None
    best_static_bps: float | None = None
    gain_vs_start: Estimate | None = None
    gain_vs_static: Estimate | None = None
    p_vs_start: float | None = None
    p_vs_static: float | None = None

    @classmethod
    def of(cls, row: Row) -> Costs:
        """From the evolved harness's row."""
        assert row.vs_static
        over_start = row.vs_start and -row.vs_start
        return cls(
            episodes=row.episodes,
            evolved_bps=row.cost.mean,
            start_bps=over_start and row.cost.mean + over_start.mean,
            best_static_bps=row.cost.mean - row.vs_static.mean,
            gain_vs_start=over_start,
            gain_vs_static=-row.vs_static,
            p_vs_start=over_start and over_start.p_gain,
            p_vs_static=(-row.vs_static).p_gain,
        )

    def row(self, name: str) -> Row:
        """The inverse of :meth:`of`, but for the cost's interval."""
        gains = (gain and -gain for gain in (self.gain_vs_static, self.gain_vs_start))
        return Row(
            name, Estimate(self.evolved_bps or 0, None, 0), next(gains), next(gains), episodes=self.episodes
        )


class StateRegret(Model):
    """Regret in the lowest, middle and highest third of a market state. ``None`` marks an empty third."""

    slot: str
    evolved: tuple[float | None, ...]
    best_static: tuple[float | None, ...]


class Reaction(Model):
    """The test when others answer orders inside the spread. The agent is neither retrained nor told."""

    rules: tuple[Literal["played", "task", "bounded", "unknown"], ...]
    """One, unless tests are pooled. ``played``: again, against the best static policy there. ``task``: the
    task has reaction on. ``bounded``: it cannot be fitted, so each episode that it could change is charged the most
    that a constant action cost there. ``unknown``: a fold from an earlier release, which counts as it was."""
    costs: Costs
    static: str
    charged: float = 0.0
    """The share of episodes that were charged so."""

    @property
    def gain(self) -> Estimate:
        assert self.costs.gain_vs_static
        return self.costs.gain_vs_static


class Saving(Model):
    """What the evolved harness saves over the best static policy: the smaller of plain replay's and reaction's."""

    gain_bps: Estimate
    best_static_bps: float | None
    """The cost of that policy, under the same condition."""
    under: Literal["plain replay", "reaction"]

    @classmethod
    def of(cls, test: Costs, reaction: Reaction | None) -> Saving:
        """Take the smaller of the two gains."""
        assert test.gain_vs_static
        if reaction and (reaction.rules == ("task",) or reaction.gain.mean < test.gain_vs_static.mean):
            return cls(
                gain_bps=reaction.gain, best_static_bps=reaction.costs.best_static_bps, under="reaction"
            )
        return cls(gain_bps=test.gain_vs_static, best_static_bps=test.best_static_bps, under="plain replay")


class Judgement(Model):
    verdict: Verdict
    summary: str
    """The verdict in a sentence or two."""
    saving: Saving | None = None
    """The figure to quote. A campaign with no test has none, nor has one that began in format 1 or 2."""
    target_met: bool | None = None
    limits_broken: tuple[str, ...] = ()
    test: Costs = Costs()
    by_ticker: dict[str, Costs] = Field(default_factory=dict)
    reaction: Reaction | None = None
    """The first campaigns were judged without it."""


class Findings(Judgement):
    validation: Costs = Costs()
    """As the search scored it, before the test split. Flattering, because the search chose on it."""
    passed_over: str = ""
    """If the search's best was not delivered: why, and what was."""
    explanation: Explanation | None = None
    best_static: str | None = None
    rows: tuple[Row, ...] = ()
    """The test in full. The first campaigns did not store it."""
    risk: dict[str, Risk] = Field(default_factory=dict)
    stress: dict[str, Costs] = Field(default_factory=dict)
    """The test again under the other queue model, at ten times the latency, and at half and twice any impact."""
    regret_by_state: tuple[StateRegret, ...] = ()

    @property
    def test_rows(self) -> list[Row]:
        if self.rows or not self.test.episodes:
            return list(self.rows)
        rows = [dataclasses.replace(self.test.row(EVOLVED), risk=self.risk[EVOLVED])]
        for name, risk in ((START, self.risk[START]), (BEST_STATIC, self.risk["best_static"])):
            label = str(self.best_static) if name == BEST_STATIC else ""
            rows.append(Row(name, Estimate(risk.cost, None, 0), None, risk=risk, label=label))
        return rows

    def tables(self) -> list[Table]:
        if not self.test.episodes:
            return []
        pooled = [row for row in self.test_rows if row.ticker == self.test_rows[0].ticker]
        others = (self.by_ticker if len(self.by_ticker) > 1 else {}) | self.stress
        if self.reaction and self.reaction.rules == ("played",):
            others[f"under reaction (static: {self.reaction.static})"] = self.reaction.costs
        elif self.reaction and self.reaction.rules == ("bounded",):
            others["under reaction (bounded)"] = self.reaction.costs
        rows = [
            *(costs.row(f"test, {name}") for name, costs in others.items()),
            dataclasses.replace(self.validation.row("before the test (searched)"), searched=True),
        ]
        return [
            Table.of(
                f"Test split: {self.test.episodes:,} episodes. Costs in bps; below zero is a gain.", pooled
            ),
            Table.of("The evolved harness, under other conditions", rows),
        ]
