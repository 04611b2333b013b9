"""The one opening of a campaign's test split."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from baselines.comparison import Entry
from baselines.comparison.conditions import AS_GIVEN, REACTION, Condition
from baselines.comparison.details import Details
from baselines.comparison.rows import BEST_STATIC, POOLED, START, Row
from baselines.comparison.scoring import Bar, QuickBar, Scored, choose_static, score_policies
from baselines.rules import AdviceFollower
from harness_factory.audit import Audit
from harness_factory.campaign.held_out.behaviour import action_shares, guard_uses, regret_by_state
from harness_factory.campaign.held_out.expanding_window import ExpandingWindow
from harness_factory.campaign.held_out.players import RecordingPlayer
from harness_factory.campaign.held_out.reaction_bound import charge_for_reaction
from harness_factory.campaign.held_out.sweep import Sweep, list_usual_values
from harness_factory.campaign.results.explanation import Explanation, Worth
from harness_factory.campaign.results.findings import EVOLVED, Costs, Findings, Money, Reaction, Saving
from harness_factory.campaign.results.forecast import ForecastFigures
from harness_factory.campaign.results.sensitivity import Sensitivity
from harness_factory.campaign.results.verdict import describe_panel, verdict_of
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.campaign.search.evaluator import KeepPolicy
from harness_factory.factories.lineage import Lineage
from harness_factory.language import Harness
from lob_gym import Market, Simulator
from lob_gym.data.panel import Holdout
from lob_gym.data.venues import is_us_stock
from lob_gym.evaluation import Run, spread_episodes
from lob_gym.evaluation.sampling import DAYS_AS_BLOCKS_FROM
from lob_gym.evaluation.static import StaticPolicy
from lob_gym.evaluation.statistics import SMALLEST_GAIN, Estimate, estimate
from lob_gym.features.built_in import ADVICE
from lob_gym.sim import Records
from lob_gym.sim.reaction import why_no_reaction


class FinalTest:
    """Plays the delivered harness and the start on the test split, and the delivered one under other conditions.

    Args:
        evaluator: The search's, which makes the policies and records their answers.
        delivered: The harness to judge.
        lineage: The search's records.
    """

    def __init__(self, evaluator: ExpandingWindow, delivered: Harness, lineage: Lineage) -> None:
        self._evaluator = evaluator
        self._delivered = delivered
        self._lineage = lineage
        market = Market(evaluator.dataset, "test")
        self._simulator = Simulator(market, evaluator.task, placebo=evaluator.train.placebo)
        episodes = spread_episodes(self._simulator, evaluator.effort.test_starts, evaluator.seed)
        self._player = RecordingPlayer(evaluator.recorder, self._simulator, episodes)
        bar_type = _WeakerBar if evaluator.yardstick is Yardstick.CONSTANTS else Bar
        pegs = evaluator.pegs_against(delivered)
        usual = evaluator.static(delivered)
        if isinstance(
            evaluator.dataset, Holdout
        ):  # the stronger bar is a ticker's own, from its own earlier data
            usual = choose_static(self._simulator, pegs, evaluator.mapper)
        self._bar = bar_type(usual, pegs, evaluator.mapper)

    def run(self, keep: KeepPolicy, parts: tuple[Worth, ...], passed_over: str) -> Findings:
        """Audit both harnesses on the test split, play them, and judge.

        Args:
            keep: Is handed the delivered policy and the start's, before they play.
            parts: What each part of the delivered harness is worth.
            passed_over: Why the search's best harness was not delivered, if it was not.
        """
        evaluator = self._evaluator
        audit = Audit(self._simulator.market, seed=evaluator.seed)
        leak = audit.of_view(self._delivered.compile()) or audit.of_view(evaluator.goal.start.compile())
        if leak:
            return Findings(verdict="void", summary=f"A feature failed its audit on the test split: {leak}.")

        # An agent may remember the episodes that it has played, and would then know their future. So the evolved agent
        # itself plays only once. Every other run is by a copy that was made before the test split was read.
        evolved = self._enter(EVOLVED, self._delivered, keep)
        start = self._enter(START, evaluator.goal.start, keep).copy()
        unplayed_evolved = evolved.copy()
        (plain,) = self._score([evolved, start.copy()], [AS_GIVEN])
        evaluator.tested = plain.details()
        rows = plain.rows(start=_run_of(plain, START))
        rows.sort(key=lambda row: row.agent == BEST_STATIC)
        by_ticker = {row.ticker: Costs.of(row) for row in rows if row.agent == EVOLVED}
        test = by_ticker.pop(POOLED)

        stress = self._stress(unplayed_evolved)
        reaction = None
        reacting = plain
        if evaluator.judges_reaction:
            reaction, reacting = self._react(plain, test, unplayed_evolved, start)
            rows = [_with_reaction(row, reaction) for row in rows]
        sensitivity = self._vary(unplayed_evolved, Saving.of(test, reaction), reaction, plain, reacting)

        risk = {row.agent.replace(" ", "_"): row.risk for row in rows if row.ticker == POOLED and row.risk}
        days = len({tape.info.date for tape in self._simulator.market.tapes})
        judgement = verdict_of(
            evaluator.goal,
            test,
            risks=[risk],
            static=self._name_static(plain),
            delivered=[self._delivered],
            days=days,
            by_day=days >= DAYS_AS_BLOCKS_FROM,
            reaction=reaction,
            passed_over=bool(passed_over),
            yardstick=evaluator.yardstick,
            sensitivity=sensitivity,
        )
        judged = dict(judgement)
        sentences = [passed_over, judgement.summary]
        if self._simulator.market.is_panel:
            sentences += describe_panel(evaluator.dataset, by_ticker)
        judged["summary"] = " ".join(filter(None, sentences))
        judged["by_ticker"] = by_ticker or {self._simulator.market.tapes[0].info.ticker: test}
        run = _run_of(plain, EVOLVED)
        static_run = plain.static.run(self._simulator, run.episodes)
        return Findings(
            **judged,
            forecast=self._play_forecast(run, static_run),
            passed_over=passed_over,
            best_static=self._name_static(plain),
            rows=tuple(rows),
            risk=risk,
            stress=stress,
            gain_vs_advice=self._set_against_advice(evolved, run),
            order_value=self._value_order(evaluator.tested),
            regret_by_state=regret_by_state(self._simulator, run, static_run),
            explanation=Explanation(
                actions=action_shares(self._simulator, run), guards=guard_uses(evolved.view, run), parts=parts
            ),
        )

    def _play_forecast(self, evolved: Run, static: Run) -> ForecastFigures:
        harness = self._evaluator.forecast.harness
        view = self._evaluator.data.view(harness)
        costs = -self._simulator.play(evolved.episodes, view.fallback, view)["episode_return"]
        blocks = evolved.episodes["block"]
        return ForecastFigures(
            harness=harness.text,
            cost=estimate(costs, blocks),
            gain_vs_static=estimate(static.costs - costs, blocks),
            evolved_gain=estimate(costs - evolved.costs, blocks),
        )

    def _enter(self, name: str, harness: Harness, keep: KeepPolicy) -> Entry:
        policy = self._evaluator.final_policy(harness, self._lineage)
        keep(policy)
        return Entry(name, (policy.agent,), policy.view)

    def _score(self, entries: Sequence[Entry], conditions: Sequence[Condition]) -> list[Scored]:
        return score_policies(entries, conditions, self._simulator, self._player, self._bar)

    def _set_against_advice(self, evolved: Entry, run: Run) -> Estimate | None:
        """Find what a language model that is shown ``ADVICE`` saves over just following it, in the same harness."""
        evaluator = self._evaluator
        is_advised_model = "decide" in evaluator.source.uses and ADVICE in self._delivered.features
        if (
            not is_advised_model or evaluator.yardstick is Yardstick.CONSTANTS
        ):  # that has no such answers stored
            return None
        (follower,) = self._player.play(self._simulator, [Entry("advice", (AdviceFollower(),), evolved.view)])
        return estimate(follower.runs[0].costs - run.costs, run.episodes["block"])

    def _name_static(self, scored: Scored) -> str:
        return scored.static.name(self._simulator, scored.episodes)

    def _value_order(self, tested: Details) -> Money | None:
        """Value the average order. Instruments other than US stocks may each have a currency of their own."""
        infos = [tape.info for tape in self._simulator.market.tapes]
        in_dollars = all(is_us_stock(info.venue) for info in infos)
        amount = tested.mean_order_value()
        if amount is None or not (in_dollars or len({info.ticker for info in infos}) == 1):
            return None
        return Money(amount=amount, symbol="$" if in_dollars else "")

    def _stress(self, evolved: Entry) -> dict[str, Costs]:
        """Play under the other queue model, and at half and twice any impact."""
        task = self._simulator.task
        queue = self._simulator.other_queue
        conditions = {f"{queue} fills": Condition(queue=queue)}
        if self._evaluator.yardstick is Yardstick.CONSTANTS:  # its stored answers have this run, and no sweep
            latency = max(task.order_delays.mean, min(10 * task.order_delays.mean, task.longest_latency))
            conditions[f"latency {latency * 1000:g} ms"] = Condition(latency=latency)
        for name, impact in task.other_impacts.items():
            conditions[name] = Condition(impact=impact)
        bar = self._bar if isinstance(self._bar, _WeakerBar) else QuickBar(self._bar, self._simulator)
        scored = score_policies(
            [evolved.copy()], list(conditions.values()), self._simulator, self._player, bar
        )
        return {name: _summarise(part) for name, part in zip(conditions, scored, strict=True)}

    def _react(self, plain: Scored, test: Costs, evolved: Entry, start: Entry) -> tuple[Reaction, Scored]:
        """Allow for others' reaction: by playing under it or, where it cannot be fitted, by a bound.

        Returns:
            The figures, and the play that they come from.
        """
        evaluator = self._evaluator
        if self._simulator.task.reaction:
            return Reaction.by("task", test, self._name_static(plain)), plain
        needs_start = evaluator.goal.aims_at_start and evaluator.yardstick is Yardstick.SIGNAL_FREE
        if why_no_reaction(self._simulator.market):
            charged, share = charge_for_reaction(plain, EVOLVED)  # the start is not charged
            costs = _summarise(charged, _run_of(plain, START) if needs_start else None)
            return Reaction.by("bounded", costs, self._name_static(plain), share), plain
        entries = [start.copy(), evolved.copy()] if needs_start else [evolved.copy()]
        (reacting,) = self._score(entries, [REACTION])
        costs = _summarise(reacting, _run_of(reacting, START) if needs_start else None)
        return Reaction.by("played", costs, self._name_static(reacting)), reacting

    def _vary(
        self, evolved: Entry, saving: Saving, reaction: Reaction | None, plain: Scored, reacting: Scored
    ) -> Sensitivity | None:
        """Find where the saving ends, if there is one. Each curve starts from the play that gave it."""
        if self._evaluator.yardstick is Yardstick.CONSTANTS or saving.gain_bps.mean <= SMALLEST_GAIN:
            return None
        rule = saving.rule_of(reaction)
        sweep = Sweep(self._simulator, evolved, self._player, self._bar, rule)
        values = list_usual_values(self._simulator, self._evaluator.effort.latencies)
        return sweep.run(values, reacting if rule else plain)


class _WeakerBar(Bar):
    """The bar of a campaign that an earlier release began.

    It is the usual static policy under every condition but reaction. There it is the one that is chosen for reaction,
    even if the usual one would have cost less.
    """

    def choose_under(self, condition: Condition, simulator: Simulator, episodes: Records) -> StaticPolicy:
        return choose_static(simulator, self.pegs) if condition.reaction else self.usual


def _run_of(scored: Scored, name: str) -> Run:
    return scored.played_by(name).runs[0]


def _with_reaction(row: Row, reaction: Reaction) -> Row:
    """Put the result under reaction into the evolved harness's pooled row, as a cost above the static policy's."""
    if reaction.rule == "played" and row.agent == EVOLVED and row.ticker == POOLED:
        return dataclasses.replace(row, reacting=-reaction.gain)
    return row


def _summarise(scored: Scored, start: Run | None = None) -> Costs:
    """Summarise the evolved harness's pooled row."""
    return Costs.of(next(row for row in scored.rows(start, risks=False) if row.agent == EVOLVED))
