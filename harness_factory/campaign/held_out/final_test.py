"""The one opening of a campaign's test split."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from baselines.comparison import Entry
from baselines.comparison.conditions import AS_GIVEN, REACTION, Condition
from baselines.comparison.rows import BEST_STATIC, POOLED, START, Played
from baselines.comparison.scoring import Bar, Scored, choose_static, score_policies
from harness_factory.audit import Audit
from harness_factory.campaign.held_out.behaviour import action_shares, guard_uses, regret_by_state
from harness_factory.campaign.held_out.expanding_window import ExpandingWindow
from harness_factory.campaign.held_out.reaction_bound import at_worst, maybe_inside
from harness_factory.campaign.results.explanation import Explanation, Worth
from harness_factory.campaign.results.findings import EVOLVED, Costs, Findings, Reaction
from harness_factory.campaign.results.verdict import verdict_of
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.campaign.search.evaluator import KeepPolicy
from harness_factory.campaign.store.answers import Recorder
from harness_factory.factories.lineage import Lineage
from harness_factory.language import Harness
from lob_gym import Market, Simulator
from lob_gym.evaluation import Arena, Run, spread_episodes
from lob_gym.evaluation.sampling import DAYS_AS_BLOCKS_FROM
from lob_gym.evaluation.static import StaticPolicy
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
        self._player = _RecordingPlayer(evaluator.recorder, self._simulator, episodes)
        bar_type = _WeakerBar if evaluator.yardstick is Yardstick.CONSTANTS else Bar
        self._bar = bar_type(evaluator.static(delivered), evaluator.pegs_against(delivered))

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

        # The evolved agent is the first to see the test split, and every other run has a copy from before that.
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
        reaction = self._react(plain, test, unplayed_evolved, start) if evaluator.judges_reaction else None
        if reaction and reaction.rules == ("played",):
            rows[0] = dataclasses.replace(rows[0], reacting=-reaction.gain)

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
        )
        judged = dict(judgement)
        judged["summary"] = f"{passed_over} {judgement.summary}".lstrip()
        judged["by_ticker"] = by_ticker or {self._simulator.market.tapes[0].info.ticker: test}
        run = _run_of(plain, EVOLVED)
        return Findings(
            **judged,
            passed_over=passed_over,
            best_static=self._name_static(plain),
            rows=tuple(rows),
            risk=risk,
            stress=stress,
            regret_by_state=regret_by_state(
                self._simulator, run, plain.static.run(self._simulator, run.episodes)
            ),
            explanation=Explanation(
                actions=action_shares(self._simulator, run), guards=guard_uses(evolved.view, run), parts=parts
            ),
        )

    def _enter(self, name: str, harness: Harness, keep: KeepPolicy) -> Entry:
        policy = self._evaluator.final_policy(harness, self._lineage)
        keep(policy)
        return Entry(name, (policy.agent,), policy.view)

    def _score(self, entries: Sequence[Entry], conditions: Sequence[Condition]) -> list[Scored]:
        return score_policies(entries, conditions, self._simulator, self._player, self._bar)

    def _name_static(self, scored: Scored) -> str:
        return scored.static.name(self._simulator, scored.episodes)

    def _stress(self, evolved: Entry) -> dict[str, Costs]:
        """Play under the other queue model, at ten times the latency, and at half and twice any impact."""
        task = self._simulator.task
        queue = self._simulator.other_queue
        latency = max(task.order_delays.mean, min(10 * task.order_delays.mean, task.longest_latency))
        conditions = {
            f"{queue} fills": Condition(queue=queue),
            f"latency {latency * 1000:g} ms": Condition(latency=latency),
        }
        for name, impact in task.other_impacts.items():
            conditions[name] = Condition(impact=impact)
        scored = self._score([evolved.copy()], list(conditions.values()))
        return {name: _summarise(part) for name, part in zip(conditions, scored, strict=True)}

    def _react(self, plain: Scored, test: Costs, evolved: Entry, start: Entry) -> Reaction:
        """Allow for others' reaction: by playing under it or, where it cannot be fitted, by a bound."""
        evaluator = self._evaluator
        if self._simulator.task.reaction:
            return Reaction(rules=("task",), costs=test, static=self._name_static(plain))
        needs_start = evaluator.goal.aims_at_start and evaluator.yardstick is Yardstick.SIGNAL_FREE
        if why_no_reaction(self._simulator.market):
            return self._bound_reaction(plain, _run_of(plain, START) if needs_start else None)
        entries = [start.copy(), evolved.copy()] if needs_start else [evolved.copy()]
        (reacting,) = self._score(entries, [REACTION])
        costs = _summarise(reacting, _run_of(reacting, START) if needs_start else None)
        return Reaction(rules=("played",), costs=costs, static=self._name_static(reacting))

    def _bound_reaction(self, plain: Scored, start: Run | None) -> Reaction:
        """Charge the evolved harness the worst in each episode that reaction could change, but not the start."""
        evolved = _played_by(plain, EVOLVED)
        inside = maybe_inside(self._simulator, evolved.view, evolved.runs[0])
        charged = dataclasses.replace(evolved, runs=[at_worst(self._simulator, evolved.runs[0], inside)])
        costs = _summarise(dataclasses.replace(plain, played=[charged]), start)
        return Reaction(
            rules=("bounded",), costs=costs, static=self._name_static(plain), charged=float(inside.mean())
        )


@dataclass(frozen=True)
class _RecordingPlayer:
    """Plays each entry's one agent through the recorder. The agent is not told that the condition has changed."""

    recorder: Recorder
    as_given: Simulator
    episodes: Records

    def play(self, simulator: Simulator, entries: Sequence[Entry]) -> list[Played]:
        played = []
        for entry in entries:
            arena = Arena(simulator, entry.view)
            arena.context = Arena(self.as_given, entry.view).context
            run = self.recorder.play(arena, entry.agents[0], self.episodes)
            played.append(Played(entry.name, [run], arena.view))
        return played


class _WeakerBar(Bar):
    """The bar under ``Yardstick.CONSTANTS``: it is chosen again under reaction alone, and then taken even if dearer."""

    def choose_under(self, condition: Condition, simulator: Simulator, episodes: Records) -> StaticPolicy:
        return choose_static(simulator, self.pegs) if condition.reaction else self.usual


def _played_by(scored: Scored, name: str) -> Played:
    return next(played for played in scored.played if played.name == name)


def _run_of(scored: Scored, name: str) -> Run:
    return _played_by(scored, name).runs[0]


def _summarise(scored: Scored, start: Run | None = None) -> Costs:
    """Summarise the evolved harness's pooled row."""
    return Costs.of(next(row for row in scored.rows(start, risks=False) if row.agent == EVOLVED))
