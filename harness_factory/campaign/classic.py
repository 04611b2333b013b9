"""The classic experiment: 26 episodes 15 minutes apart, and after each one a proposal, which is always taken."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from baselines.comparison.table import Table
from harness_factory.audit import Audit, Leak
from harness_factory.campaign.evaluator import BLUE, GREEN, ORANGE, Evaluator, Lineage
from harness_factory.campaign.findings import Findings
from harness_factory.campaign.gate import OpenGate
from harness_factory.campaign.verdict import Goal
from harness_factory.factories.experience import StateTable, state_tables
from harness_factory.factories.lineage import Generation, Score, Status, score_of
from harness_factory.language import OFFSETS, Harness
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Action, Market, SettingError, Simulator, Task
from lob_gym.data.layout import NS
from lob_gym.evaluation import Agent, Arena
from lob_gym.evaluation.risk import ties
from lob_gym.features.registry import ADVICE, FORECAST, MICRO
from lob_gym.sim import Records
from lob_gym.storage import Model

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EPISODES = 26
_FIRST_NS = 60 * NS
_GAP_NS = 15 * 60 * NS


class ClassicSummary(Model):
    """Rewards are means over the episodes, in currency a share."""

    episodes: int
    ties: int
    fills: int
    promoted: int
    invalid: int
    reward: float
    constant_rewards: dict[str, float]
    hindsight_reward: float


class ClassicFindings(Findings):
    classic: ClassicSummary | None = None

    def tables(self) -> list[Table]:
        if (counts := self.classic) is None:
            return super().tables()
        constants = {f"constant {name}": reward for name, reward in counts.constant_rewards.items()}
        rewards = {
            "agent": counts.reward,
            **constants,
            "best in hindsight (a bound)": counts.hindsight_reward,
        }
        title = (
            f"{counts.episodes} episodes: {counts.ties} ties (all three offsets earned the same), {counts.fills} "
            f"fills. Proposals: {counts.promoted} promoted, {counts.invalid} invalid."
        )
        lines = [(name, f"{reward:.4f}") for name, reward in rewards.items()]
        return [Table(title, ("policy", "mean reward, currency a share"), lines)]


@dataclass
class Classic(Evaluator):
    """Generation g plays episode g, and learns only from those before it. Nothing is held out."""

    splits = ("all",)
    task_defaults: ClassVar[Mapping[str, object]] = {"reward": "markout", "maker_fee": 0.0, "taker_fee": 0.0}
    offsets = ("0", "1", "2")
    actions = tuple(OFFSETS[offset] for offset in offsets)
    online = True
    withheld = frozenset({ADVICE, FORECAST, MICRO})
    heading = f"{'reward':>8}  played"

    def __post_init__(self) -> None:
        if len(self.dataset) > 1:
            raise SettingError(
                f"a classic campaign plays one ticker-day, and the data has {len(self.dataset)}"
            )
        self.train = self.simulator = Simulator(Market(self.dataset, "all"), self.task)
        self.episodes = _episodes(self.simulator, self.seed)
        self.generations, self.gate = len(self.episodes), OpenGate()
        self._audit = Audit(self.simulator.market, seed=self.seed)

    @classmethod
    def check(cls, task: Task, goal: Goal) -> None:
        if task.reward != "markout":
            raise SettingError("a classic campaign uses the markout reward, and every other the shortfall")
        if goal != Goal(goal.start):
            raise SettingError(
                "a classic campaign promotes every valid proposal, so it takes no target or limits"
            )
        if fitted := goal.start.compile().fitted:
            raise SettingError(
                f"{fitted[0]} is fitted on earlier data, and a classic campaign holds none back; remove it from the "
                "starting harness, or run the usual campaign"
            )
        if task.fitted:
            raise SettingError(
                "a parent order, reaction, refill and impact are fitted on earlier data, and a classic campaign holds "
                "none back; run the usual campaign"
            )
        if not set(goal.start.offsets) <= set(cls.offsets):
            raise SettingError("a classic campaign allows only the offsets 0, 1 and 2")
        if task.horizon_ns > _GAP_NS // 2:
            raise SettingError("classic episodes are 15 minutes apart, so the horizon may be 450 s at most")

    def _data(self, lineage: Lineage) -> TrainingData:
        return TrainingData(self.simulator, self.episodes[: len(lineage)], self.seed, whole_split=False)

    def states(self, lineage: Lineage) -> list[StateTable]:
        data = self._data(lineage)
        return state_tables(self.simulator, data.episodes, data.counterfactuals, self.goal.start.feature_set)

    def prepared(self, harness: Harness, lineage: Lineage) -> Agent:
        return self.trainer.prepare(harness, self._data(lineage))

    def outcomes(self, lineage: Lineage) -> Records:
        """Replay the finished episodes from the actions in the ledger."""
        played = [record.score.samples[0].actions for record in lineage if record.score]
        plan = np.full((len(played), self.simulator.task.decisions), int(Action.HOLD))
        for row, names in zip(plan, played, strict=True):
            row[: len(names)] = [Action[name] for name in names]
        return self.simulator.play(self.episodes[: len(played)], plan, self.goal.start.compile())

    def assess(self, harness: Harness, lineage: Lineage) -> Score | Leak | None:
        arena = Arena(self.simulator, harness.compile())
        if leak := self._audit.of_view(arena.view):
            return leak
        if not len(episode := self.episodes[len(lineage) :][:1]):
            return None  # the last proposal has no episode left to play
        run = self.recorder.play(arena, self.prepared(harness, lineage), episode, self.outcomes(lineage))
        return score_of(arena, run, self.simulator.counterfactuals(episode), self.actions)

    def conclude(self, best: Harness, lineage: Lineage, agent_for: Callable[[Harness], Agent]) -> Findings:
        agent_for(best)
        outcomes = self.outcomes(lineage)
        returns = self.simulator.counterfactuals(self.episodes[: len(outcomes)])[:, self.actions]
        statuses = [record.status for record in lineage[1:]]
        counts = ClassicSummary(
            episodes=len(outcomes),
            ties=int(ties(returns).sum()),
            fills=int(np.count_nonzero(outcomes["passive_filled"])),
            promoted=statuses.count(Status.PROMOTED),
            invalid=statuses.count(Status.INVALID),
            reward=outcomes["episode_return"].mean(),
            constant_rewards={action.name: returns[:, k].mean() for k, action in enumerate(self.actions)},
            hindsight_reward=returns.max(axis=1).mean(),
        )
        summary = (
            f"The agent's mean reward over {counts.episodes} episodes was {counts.reward:.4f}, and the best constant "
            f"action's {max(counts.constant_rewards.values()):.4f}. Nothing was held out, "
            "so this only describes the day."
        )
        return ClassicFindings(verdict="descriptive", summary=summary, classic=counts)

    @staticmethod
    def figures(generation: Generation) -> tuple[str, str]:
        assert generation.score
        return f"{0 - generation.score.cost:>8.4f}  {' '.join(generation.score.samples[0].actions)}", ""

    @staticmethod
    def draw(axes: Axes, lineage: Lineage, scores: Mapping[int, Score]) -> None:
        def line(costs: list[float], style: str, colour: str, label: str) -> None:
            axes.plot(list(scores), np.cumsum(costs), style, color=colour, label=label)

        line([score.cost for score in scores.values()], "o-", BLUE, "agent")
        for name, style in zip(scores[0].actions, ("-", "--", ":"), strict=True):
            line([score.actions[name].cost for score in scores.values()], style, ORANGE, f"constant {name}")
        line([score.hindsight for score in scores.values()], "--", GREEN, "best in hindsight (a bound)")
        axes.set_ylabel("cumulative cost, currency a share")


def _episodes(simulator: Simulator, seed: int) -> Records:
    """Every 15 minutes from a minute after the open, or as soon after as an episode can start."""
    stretches = simulator.stretches
    first_ns = simulator.market.tapes[0].info.open_ns + _FIRST_NS
    wanted = first_ns + _GAP_NS * np.arange(_EPISODES)
    wanted = wanted[wanted < stretches["until_ns"][-1]]
    stretch = stretches[np.searchsorted(stretches["until_ns"], wanted, "right")]
    late_ns = np.maximum(stretch["from_ns"] - wanted, 0)
    episodes: Records = simulator.episodes_at(stretch["position"] + wanted + late_ns - stretch["from_ns"])
    episodes["sign"] = np.random.default_rng(seed).choice([1, -1], len(episodes))
    episodes["block"] = np.arange(len(episodes))
    episodes = episodes.compress(late_ns < _GAP_NS // 3)
    if not len(episodes):
        raise SettingError(f"{simulator.market.label} has no room for an episode at any quarter of an hour")
    return episodes
