"""The usual campaign: choose forward in time, and open the test split once, for one harness."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, ClassVar

from baselines.comparison.rows import Row
from harness_factory.campaign.ablation import worth_of_parts
from harness_factory.campaign.evaluator import BLUE, GREEN, GREY, ORANGE, Lineage
from harness_factory.campaign.expanding_window import ExpandingWindow
from harness_factory.campaign.explain import promotion_of
from harness_factory.campaign.final_test import FinalTest
from harness_factory.campaign.findings import EVOLVED, Costs, Findings
from harness_factory.campaign.verdict import Goal
from harness_factory.factories.lineage import Generation, Score, Status, incumbent_of
from harness_factory.language import OFFSETS, Harness
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.evaluation import Agent, Estimate
from lob_gym.evaluation.sampling import blocks_in
from lob_gym.evaluation.static import StaticPolicy

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class HeldOut(ExpandingWindow):
    """Only :meth:`conclude` reads the test split."""

    splits = ("train", "validation", "test")
    task_defaults: ClassVar[Mapping[str, object]] = {}
    offsets = tuple(OFFSETS)
    online = False
    heading = f"{'cost':>8}  forward gain, bps"

    @classmethod
    def check(cls, task: Task, goal: Goal) -> None:
        if task.reward != "shortfall":
            raise SettingError(
                "a campaign is scored by the shortfall; only a classic one uses the markout reward"
            )

    def test_blocks(self) -> int:
        return blocks_in(
            Simulator(Market(self.dataset, "test"), self.task), self.effort.test_starts, self.seed
        )

    def conclude(self, best: Harness, lineage: Lineage, agent_for: Callable[[Harness], Agent]) -> Findings:
        # All that is scored before the test split is played first, so that no agent remembers later times.
        score = self.scored(best, lineage)
        parts = worth_of_parts(self, best, score, lineage) if self.format > 1 else ()
        findings = FinalTest(self, parts, _passed_over(best, lineage, self.static(best))).findings(
            best, agent_for
        )
        if findings.verdict == "void":
            return findings
        return findings.model_copy(update={"validation": self._validation(best, score, lineage)})

    def _validation(self, harness: Harness, best: Score, lineage: Lineage) -> Costs:
        start = lineage[0].score
        assert start
        excess = -self.gain_over_static(harness, best), -best.gain_over(start)
        costs = Costs.of(Row(EVOLVED, Estimate(best.cost, None, 0), *excess, episodes=best.episodes))
        return costs.model_copy(update={"p_vs_start": None, "p_vs_static": None})  # the search chose on it

    @staticmethod
    def figures(generation: Generation) -> tuple[str, str]:
        assert generation.score
        gain = f"  {generation.gain:+.3f}" if generation.gain else ""
        if generation.score.dropped:  # its cost is of half of the blocks, so only the paired gain compares
            return f"{'':>8}{gain}", ""
        return f"{generation.score.cost:>8.3f}{gain}", str(generation.score.risk)

    @staticmethod
    def draw(axes: Axes, lineage: Lineage, scores: Mapping[int, Score]) -> None:
        first = scores[0]
        promoted = [(k, score.cost) for k, score in scores.items() if lineage[k].status == Status.PROMOTED]
        steps, costs = zip(*promoted, (len(lineage) - 1, promoted[-1][1]), strict=True)
        axes.plot(
            list(scores), [score.cost for score in scores.values()], "o", color=GREY, ms=4, label="candidate"
        )
        marked = list(range(len(promoted)))
        axes.step(steps, costs, "o-", where="post", markevery=marked, color=BLUE, label="best so far")
        ranked = sorted(first.actions, key=lambda name: first.actions[name].cost)
        axes.axhline(first.actions[ranked[0]].cost, color=ORANGE, label=f"constant {ranked[0]}", zorder=1)
        # Equal costs would add up to a line as dark as the best, and far dearer ones would flatten the search's.
        dearest = max(first.actions[ranked[0]].cost, *(score.cost for score in scores.values()))
        others = {round(first.actions[name].cost, 3) for name in ranked[1:]}
        near = sorted(cost for cost in others if cost - dearest <= dearest - first.hindsight)
        for place, cost in enumerate(near):
            label = "other constant actions" + ";\ndearer ones are left out" * (len(near) < len(others))
            axes.axhline(cost, color="#efd0bb", lw=0.8, label=None if place else label, zorder=0.5)
        axes.axhline(
            first.hindsight, color=GREEN, ls="--", label="best constant action of\neach episode, in hindsight"
        )
        axes.set_ylabel("cost before the test split, bps")


def _passed_over(delivered: Harness, lineage: Lineage, bar: StaticPolicy) -> str:
    """A sentence, if the search's best was not delivered."""
    if (last := incumbent_of(lineage)).harness == delivered.hash:
        return ""
    short = "the best static policy by a standard error before the test split"
    record = promotion_of(delivered.hash, lineage)
    if not (record or delivered.guards) and any(static.peg.guards for static in bar.by_ticker.values()):
        short = "the best static policy without guards by a standard error before the test split"
    if record:
        return f"Generation {last.generation} did not beat {short}, so generation {record.generation} was delivered."
    what = "a harness with that policy's prices alone" if delivered.quantities else "that policy itself"
    return f"No promoted harness beat {short}, so {what} was delivered."
