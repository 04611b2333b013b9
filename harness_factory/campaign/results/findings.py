"""What the end of a campaign found."""

from __future__ import annotations

import dataclasses
from typing import Literal

from pydantic import Field

from baselines.comparison.rows import POOLED, Row
from baselines.comparison.table import Table
from harness_factory.campaign.results.explanation import Explanation
from harness_factory.campaign.results.forecast import ForecastFigures
from harness_factory.campaign.results.saving_table import saving_table
from harness_factory.campaign.results.sensitivity import Sensitivity
from lob_gym.evaluation import Estimate, Risk
from lob_gym.storage import Model

EVOLVED = "evolved"
Verdict = Literal["improved", "beats_start", "no_evidence", "worse", "void", "descriptive"]
ReactionRule = Literal["played", "task", "bounded", "unknown"]


class Costs(Model):
    """The stored summary of the evolved harness's :class:`Row`.

    Scoring works in rows, whose figures are all costs. A stored result speaks of gains. :meth:`of` and :meth:`row` are
    the only places where the sign turns.

    Attributes:
        episodes: How many episodes all three played.
        evolved_bps: The evolved harness's mean cost.
        start_bps: The starting harness's.
        best_static_bps: The best static policy's.
        gain_vs_start: How much less the evolved harness cost than the start.
        gain_vs_static: How much less it cost than the best static policy.
        p_vs_start: The one-sided p-value of the gain over the start.
        p_vs_static: That of the gain over the best static policy.
    """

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
        """Summarise the evolved harness's row. If a search chose on its episodes, it gets no p-values."""
        assert row.vs_static
        over_static = -row.vs_static
        over_start = _negated(row.vs_start)
        return cls(
            episodes=row.episodes,
            evolved_bps=row.cost.mean,
            start_bps=row.cost.mean + over_start.mean if over_start else None,
            best_static_bps=row.cost.mean + over_static.mean,
            gain_vs_start=over_start,
            gain_vs_static=over_static,
            p_vs_start=over_start.p_gain if over_start and not row.searched else None,
            p_vs_static=None if row.searched else over_static.p_gain,
        )

    def row(self, name: str) -> Row:
        """Give the row back, under a name. Its cost has no interval, as that was not stored."""
        return Row(
            agent=name,
            cost=Estimate(self.evolved_bps or 0, None, 0),
            vs_static=_negated(self.gain_vs_static),
            vs_start=_negated(self.gain_vs_start),
            episodes=self.episodes,
        )


def _negated(figure: Estimate | None) -> Estimate | None:
    return -figure if figure else None


class StateRegret(Model):
    """Regret in the lowest, middle and highest third of a market state. ``None`` marks an empty third."""

    slot: str
    evolved: tuple[float | None, ...]
    best_static: tuple[float | None, ...]


class Reaction(Model):
    """The test when others answer orders inside the spread. The agent is neither retrained nor told.

    Attributes:
        rules: How the figures came about. There is one rule, unless tests are pooled. ``played``: the test was played
            again, against the best static policy there. ``task``: the task has reaction on. ``bounded``: reaction
            cannot be fitted, so each episode that it could change is charged the most that a constant action cost
            there. ``unknown``: a fold from an earlier release, which counts as it was.
        costs: The figures.
        static: The name of the static policy that they are against.
        charged: The share of episodes that were charged under the rule ``bounded``.
    """

    rules: tuple[ReactionRule, ...]
    costs: Costs
    static: str
    charged: float = 0.0

    @classmethod
    def by(cls, rule: ReactionRule, costs: Costs, static: str, charged: float = 0.0) -> Reaction:
        """Describe a single test, which has one rule."""
        return cls(rules=(rule,), costs=costs, static=static, charged=charged)

    @property
    def rule(self) -> ReactionRule | None:
        """The one rule that applied. It is ``None`` for pooled tests whose rules differ."""
        return self.rules[0] if len(set(self.rules)) == 1 else None

    @property
    def gain(self) -> Estimate:
        """The evolved harness's gain over the static policy."""
        assert self.costs.gain_vs_static
        return self.costs.gain_vs_static


class Saving(Model):
    """What the evolved harness saves over the best static policy: the smaller of plain replay's and reaction's.

    Attributes:
        gain_bps: The saving.
        best_static_bps: The cost of that policy, under the same condition.
        under: The condition that gave the smaller saving.
    """

    gain_bps: Estimate
    best_static_bps: float | None
    under: Literal["plain replay", "reaction"]

    @classmethod
    def of(cls, test: Costs, reaction: Reaction | None) -> Saving:
        """Take the smaller of the two gains."""
        assert test.gain_vs_static
        if reaction and (reaction.rule == "task" or reaction.gain.mean < test.gain_vs_static.mean):
            return cls(
                gain_bps=reaction.gain, best_static_bps=reaction.costs.best_static_bps, under="reaction"
            )
        return cls(gain_bps=test.gain_vs_static, best_static_bps=test.best_static_bps, under="plain replay")

    def rule_of(self, reaction: Reaction | None) -> ReactionRule | None:
        """Give the rule by which this saving allows for reaction, or ``None`` if it is that of plain replay."""
        return reaction.rule if reaction and self.under == "reaction" else None


class Money(Model):
    """An amount in the instrument's currency. ``symbol`` is empty if that currency is not known."""

    amount: float
    symbol: str


class Judgement(Model):
    """The verdict on one test, or on several pooled, with the figures that it rests on.

    Attributes:
        verdict: Such as ``improved`` or ``no_evidence``.
        summary: The verdict in a sentence or two.
        saving: The figure to quote. A campaign with no test has none, nor has one under the weaker yardstick.
        target_met: Whether the brief's target was met, if it has one.
        limits_broken: Each of the brief's limits that the test broke, in words.
        test: The figures on the test split.
        by_ticker: The same for each ticker.
        reaction: The same under reaction, if it was judged under that.
        sensitivity: The saving at other latencies and fees. They are tried only if there is a saving.
    """

    verdict: Verdict
    summary: str
    saving: Saving | None = None
    target_met: bool | None = None
    limits_broken: tuple[str, ...] = ()
    test: Costs = Costs()
    by_ticker: dict[str, Costs] = Field(default_factory=dict)
    reaction: Reaction | None = None
    sensitivity: Sensitivity | None = None


class ClassicSummary(Model):
    """The counts of a classic campaign. Rewards are means over the episodes, in currency a share."""

    episodes: int
    ties: int
    fills: int
    promoted: int
    invalid: int
    reward: float
    constant_rewards: dict[str, float]
    hindsight_reward: float

    def table(self) -> Table:
        """Make a table of the agent's reward, each constant action's, and the bound."""
        rewards = {"agent": self.reward}
        for name, reward in self.constant_rewards.items():
            rewards[f"constant {name}"] = reward
        rewards["best in hindsight (a bound)"] = self.hindsight_reward
        title = (
            f"{self.episodes} episodes: {self.ties} ties (all three offsets earned the same), {self.fills} "
            f"fills. Proposals: {self.promoted} promoted, {self.invalid} invalid."
        )
        lines = [(name, f"{reward:.4f}") for name, reward in rewards.items()]
        return Table(title, ("policy", "mean reward, currency a share"), lines)


class Findings(Judgement):
    """All that one campaign found.

    Attributes:
        validation: The figures as the search scored them, before the test split. They flatter, as it chose on them.
        passed_over: If the search's best harness was not delivered: why, and what was.
        explanation: Where the gain comes from.
        best_static: The name of the best static policy.
        forecast: The reference policy of that name, on the test split.
        rows: The test in full.
        risk: The risk line of ``evolved``, ``start`` and ``best_static``.
        stress: The test again under the other queue model, and at half and twice any impact.
        gain_vs_advice: For a language model that is shown ``ADVICE``, its saving on the test over just following that.
        order_value: What the test's average order was worth, if that is known.
        regret_by_state: The test's regret, by each market state.
        classic: A classic campaign's counts, in place of all of the above.
    """

    validation: Costs = Costs()
    passed_over: str = ""
    explanation: Explanation | None = None
    best_static: str | None = None
    forecast: ForecastFigures | None = None
    rows: tuple[Row, ...] = ()
    risk: dict[str, Risk] = Field(default_factory=dict)
    stress: dict[str, Costs] = Field(default_factory=dict)
    gain_vs_advice: Estimate | None = None
    order_value: Money | None = None
    regret_by_state: tuple[StateRegret, ...] = ()
    classic: ClassicSummary | None = None

    def tables(self) -> list[Table]:
        """Make the tables of the test, and of the evolved harness under other conditions."""
        if self.classic:
            return [self.classic.table()]
        if not self.test.episodes:
            return []
        title = (
            f"Test split: {self.test.episodes:,} episodes, in bps. A saving is over the best static policy."
        )
        others = [costs.row(f"test, {name}") for name, costs in self._other_conditions().items()]
        others.append(dataclasses.replace(self.validation.row("before the test (searched)"), searched=True))
        policies = [dataclasses.replace(row, reacting=None) for row in self._pooled_rows()]
        if self.forecast:
            policies.insert(-1, self.forecast.row())
        tables = [
            saving_table(title, "policy", policies),
            saving_table("The evolved harness, under other conditions", "condition", others),
        ]
        return tables + Table.of_profits(policies)

    def risk_table(self) -> Table | None:
        """Make a table of each policy's cost in its parts, and of its risk figures, if there was a test."""
        rows = [
            dataclasses.replace(row, label="", vs_static=None, vs_start=None, reacting=None)
            for row in self._pooled_rows()
        ]
        return Table.of("The parts of the cost in bps, and the risks", rows) if rows else None

    def _pooled_rows(self) -> list[Row]:
        return [row for row in self.rows if row.ticker == POOLED]

    def _other_conditions(self) -> dict[str, Costs]:
        others = dict(self.by_ticker) if len(self.by_ticker) > 1 else {}
        others |= self.stress
        if self.reaction and self.reaction.rule == "played":
            others["under reaction"] = self.reaction.costs
        elif self.reaction and self.reaction.rule == "bounded":
            others["under reaction (bounded)"] = self.reaction.costs
        return others
