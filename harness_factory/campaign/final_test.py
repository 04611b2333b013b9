"""The one opening of a campaign's test split."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from baselines.comparison.details import Details
from baselines.comparison.rows import BEST_STATIC, POOLED, START, Played, rows_of
from baselines.comparison.scoring import CHOSEN_ON
from harness_factory.audit import Audit
from harness_factory.campaign.behaviour import action_shares, guard_uses, regret_by_state
from harness_factory.campaign.expanding_window import ExpandingWindow
from harness_factory.campaign.explanation import Explanation, Worth
from harness_factory.campaign.findings import EVOLVED, Costs, Findings, Reaction
from harness_factory.campaign.reaction_bound import at_worst, maybe_inside
from harness_factory.campaign.verdict import verdict_of
from harness_factory.campaign.yardstick import Yardstick
from harness_factory.language import Harness
from lob_gym import Market, Simulator, View
from lob_gym.evaluation import Agent, Arena, Run, spread_episodes
from lob_gym.evaluation.agent import fresh
from lob_gym.evaluation.sampling import DAYS_AS_BLOCKS_FROM
from lob_gym.evaluation.static import StaticPolicy
from lob_gym.sim import Records
from lob_gym.sim.reaction import why_no_reaction


@dataclass(frozen=True)
class FinalTest:
    trial: ExpandingWindow
    parts: tuple[Worth, ...] = ()
    passed_over: str = ""

    def findings(self, best: Harness, agent_for: Callable[[Harness], Agent]) -> Findings:
        trial, static = self.trial, self.trial.static(best)
        simulator = Simulator(Market(trial.dataset, "test"), trial.task, placebo=trial.train.placebo)
        audit = Audit(simulator.market, seed=trial.seed)
        if leak := audit.of_view(best.compile()) or audit.of_view(trial.goal.start.compile()):
            return Findings(verdict="void", summary=f"A feature failed its audit on the test split: {leak}.")
        # The evolved agent is the first to see the test split, and every later run has a copy from before that.
        evolved, start = agent_for(best), fresh(agent_for(trial.goal.start))
        spare = fresh(evolved)
        spare_start = fresh(start)
        episodes = spread_episodes(simulator, trial.effort.test_starts, trial.seed)
        arena, start_arena = trial.arena(best, simulator), trial.arena(trial.goal.start, simulator)
        run = trial.recorder.play(arena, evolved, episodes)
        start_run = trial.recorder.play(start_arena, start, episodes)
        played = [Played(EVOLVED, [run], arena.view), Played(START, [start_run], start_arena.view)]
        trial.tested = Details(simulator, episodes, static, played)
        rows = sorted(
            rows_of(simulator, episodes, static, played, start_run), key=lambda row: row.agent == BEST_STATIC
        )

        risk = {row.agent.replace(" ", "_"): row.risk for row in rows if row.ticker == POOLED and row.risk}
        by_ticker = {row.ticker: Costs.of(row) for row in rows if row.agent == EVOLVED}
        test, name = by_ticker.pop(POOLED), static.name(simulator, episodes)
        days = len({tape.info.date for tape in simulator.market.tapes})
        stress = self._stress(best, arena, spare, episodes)
        reaction = None
        if trial.format > 1:
            start_reacting = self._start_under_reaction(start_arena, spare_start, start_run)
            reaction = self._reaction(best, arena, spare, run, test, start_reacting)
        if reaction and reaction.rules == ("played",):
            rows[0] = replace(rows[0], reacting=-reaction.gain)
        by_day = days >= DAYS_AS_BLOCKS_FROM
        judgement = verdict_of(
            trial.goal,
            test,
            [risk],
            name,
            [best],
            days,
            by_day,
            reaction,
            bool(self.passed_over),
            trial.yardstick,
        )
        return Findings(
            **dict(
                judgement,
                summary=f"{self.passed_over} {judgement.summary}".lstrip(),
                by_ticker=by_ticker or {simulator.market.tapes[0].info.ticker: test},
            ),
            passed_over=self.passed_over,
            best_static=name,
            rows=tuple(rows),
            risk=risk,
            stress=stress,
            regret_by_state=regret_by_state(simulator, run, static.run(simulator, episodes)),
            explanation=Explanation(
                actions=action_shares(simulator, run), guards=guard_uses(arena.view, run), parts=self.parts
            ),
        )

    def _stress(self, best: Harness, arena: Arena, agent: Agent, episodes: Records) -> dict[str, Costs]:
        queue = arena.simulator.other_queue
        latency = max(
            self.trial.task.latency, min(10 * self.trial.task.latency, self.trial.task.longest_latency)
        )
        changes: dict[str, dict[str, object]] = {
            f"{queue} fills": {"queue": queue},
            f"latency {latency * 1000:g} ms": {"latency": latency},
        }
        changes |= {name: {"impact": impact} for name, impact in arena.simulator.task.other_impacts.items()}
        found = {}
        for name, change in changes.items():
            simulator = arena.simulator.but(**change)
            run = self._again(arena, agent, episodes, simulator)
            found[name] = _costs(simulator, arena.view, run, self._bar_on(simulator, best, episodes))
        return found

    def _reaction(
        self, best: Harness, arena: Arena, agent: Agent, run: Run, test: Costs, start: Run | None
    ) -> Reaction:
        simulator = arena.simulator
        episodes = run.episodes
        static = self.trial.static(best)
        if self.trial.task.reaction:
            return Reaction(rules=("task",), costs=test, static=static.name(simulator, episodes))
        if why_no_reaction(simulator.market):
            inside = maybe_inside(simulator, arena.view, run)
            costs = _costs(simulator, arena.view, at_worst(simulator, run, inside), static, start)
            name = static.name(simulator, episodes)
            return Reaction(rules=("bounded",), costs=costs, static=name, charged=float(inside.mean()))
        reacting = simulator.but(reaction=True)
        static = self._bar_on(reacting, best, episodes)
        costs = _costs(reacting, arena.view, self._again(arena, agent, episodes, reacting), static, start)
        return Reaction(rules=("played",), costs=costs, static=static.name(simulator, episodes))

    def _start_under_reaction(self, arena: Arena, agent: Agent, run: Run) -> Run | None:
        """Play the starting harness under reaction, if a target needs that. Under a bound, it keeps its costs."""
        trial = self.trial
        if trial.yardstick is Yardstick.CONSTANTS or not trial.goal.aims_at_start:
            return None
        if trial.task.reaction or why_no_reaction(arena.simulator.market):
            return run
        return self._again(arena, agent, run.episodes, arena.simulator.but(reaction=True))

    def _bar_on(self, simulator: Simulator, best: Harness, episodes: Records) -> StaticPolicy:
        """Choose the static policy to measure against on the test split, under another condition than the task's."""
        trial = self.trial
        usual = trial.static(best)
        if trial.yardstick is Yardstick.CONSTANTS and simulator.task.reaction == trial.task.reaction:
            return usual
        before = (Simulator(Market(trial.dataset, split), simulator.task) for split in CHOSEN_ON["test"])
        chosen_there = StaticPolicy.chosen_on(*before, pegs=trial.pegs_against(best))
        if trial.yardstick is Yardstick.CONSTANTS:
            return chosen_there
        return usual.or_cheaper(chosen_there, simulator, episodes)

    def _again(self, arena: Arena, agent: Agent, episodes: Records, simulator: Simulator) -> Run:
        """The agent is neither retrained nor told: only the market's rules change."""
        other = Arena(simulator, arena.view)
        other.context = arena.context
        return self.trial.recorder.play(other, fresh(agent), episodes)


def _costs(
    simulator: Simulator, view: View, run: Run, static: StaticPolicy, start: Run | None = None
) -> Costs:
    _, row, *_ = rows_of(simulator, run.episodes, static, [Played(EVOLVED, [run], view)], start, risks=False)
    return Costs.of(row)
