"""Agents that a trainer fits."""

from collections.abc import Sequence
from pathlib import Path

from baselines.comparison.entry import FULL_INFORMATION, OWN_REWARD, Entry
from baselines.sb3.recipes import PARENT_RECIPES
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.language import Harness
from harness_factory.trainers.built_in import SB3Trainer
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.trainer import RewardTrainer, Trainer, TrainingData
from lob_gym import SettingError, Task
from lob_gym.evaluation import Agent


class Trained(AgentSource):
    """An agent that a trainer fits afresh for each harness.

    Args:
        trainer: What fits it.
        spec: The name under which the registry finds it again, if there is one.
    """

    trainer: Trainer

    def __init__(self, trainer: Trainer, spec: str | None = None) -> None:
        self.trainer = trainer
        self.spec = spec
        self.name = trainer.name
        self.uses = trainer.uses
        self.full_information = trainer.full_information

    def load(self, harness: Harness, folder: Path) -> Agent:
        """Let the trainer load what it saved."""
        return self.trainer.load(harness, folder)

    def fit(self, harness: Harness, data: TrainingData) -> Agent:
        """Let the trainer fit an agent."""
        return self.trainer.prepare(harness, data)

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Fit an agent with each seed."""
        starts = self.effort_for(Plan(data.train.task, harness)).train_starts
        agents = tuple(self.fit(harness, data.sample(starts, seed)) for seed in data.seeds)
        labels = []
        if self.full_information:
            labels.append(FULL_INFORMATION)
        if isinstance(self.trainer, RewardTrainer) and self.trainer.reward:
            labels.append(OWN_REWARD)
        is_built_in = self.spec == self.name
        return Entry(self.name, agents, harness.compile(), ", ".join(labels), portable=is_built_in)

    def effort_for(self, plan: Plan) -> Effort:
        """Let the trainer size the samples."""
        self.require(plan.task)
        return self.trainer.effort_for(plan)

    def seeds_to_save(self, seeds: Sequence[int]) -> Sequence[int]:
        """List every seed."""
        return seeds


class SB3Algorithm(Trained):
    """One of Stable-Baselines3's algorithms. A comparison trains it in jobs that keep checkpoints.

    Args:
        name: The name of its recipe, such as ``ppo``.
        steps: The steps of each training in a campaign, if the user gave them.
    """

    def __init__(self, name: str, steps: int | None = None) -> None:
        super().__init__(SB3Trainer(name, steps), spec=name)
        self.picks_any_size = PARENT_RECIPES[name].continuous

    def require(self, task: Task) -> None:
        """Refuse a task for which the algorithm has no recipe."""
        if self.picks_any_size and not task.kind.has_continuous_actions:
            raise SettingError(
                f"{self.name} works a parent order or makes a market: use --env LOBParentOrder-v0 or "
                "LOBMarketMaking-v0 (in Python, env=)"
            )
