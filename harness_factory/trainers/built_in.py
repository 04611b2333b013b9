"""The built-in trainers: the default learner, the linear one, and Stable-Baselines3's algorithms."""

import dataclasses

import numpy as np

from baselines.feature_models.fitting import starts_to_learn_from
from baselines.learners.ridge import fit_learner
from baselines.network import Network, Scaling
from baselines.sb3.recipes import RoundPlan, recipe_for, require_sb3
from harness_factory.language import Harness
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.trainer import RewardTrainer, TrainingData
from lob_gym import Task
from lob_gym.evaluation import Agent, Arena

_LEARNERS_USE = frozenset(
    {"book_levels", "lookback", "raw_events", "features", "offsets", "quantities", "guards"}
)
_PARENT_STARTS = 1_000
"""A parent order lasts minutes, so more episodes than this would only overlap, and narrow no interval."""


class LearnerTrainer(RewardTrainer):
    """Fits the default learner, whose boosted trees predict the advantage of each action."""

    name = "learner"
    uses = _LEARNERS_USE
    full_information = True

    def effort_for(self, plan: Plan) -> Effort:
        """Learn from as many start times as give enough states."""
        if plan.effort:
            return plan.effort
        effort = dataclasses.replace(self.effort, train_starts=starts_to_learn_from(plan.task))
        if not plan.task.kind.follows_volume:
            return effort
        return dataclasses.replace(
            effort,
            validation_starts=min(effort.validation_starts, _PARENT_STARTS),
            test_starts=min(effort.test_starts, _PARENT_STARTS),
        )

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        """Fit the trees on what the harness shows."""
        return data.under(self.reward).fitter.fit(data.arena(harness).view)


class RidgeTrainer(RewardTrainer):
    """Fits a linear learner, which is quicker than the default and finds less."""

    name = "ridge"
    uses = _LEARNERS_USE
    full_information = True

    def effort_for(self, plan: Plan) -> Effort:
        """Learn from fewer start times, the more decisions an episode has."""
        return plan.effort or limit_states(self.effort, plan.task)

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        """Fit the regression on what the harness shows."""
        rewarded = data.under(self.reward)
        arena = Arena(rewarded.simulator, data.arena(harness).view)
        model = fit_learner(arena, data.episodes, data.seed, rewarded.counterfactuals)
        return dataclasses.replace(model, name=self.name)


def limit_states(effort: Effort, task: Task) -> Effort:
    """Cut the training sample of a fit that holds a state for each decision of each episode, all at once."""
    if task.decisions == 1:
        return effort
    return dataclasses.replace(effort, train_starts=min(2_500, max(20, 25_000 // task.decisions)))


class SB3Trainer(RewardTrainer):
    """Trains one of Stable-Baselines3's algorithms for a campaign.

    It trains from scratch for every harness, with the same seed and steps, and keeps the last network. So a child never
    inherits its parent's training, and validation chooses among harnesses alone.

    Args:
        algorithm: The name of a recipe, such as ``ppo``.
        steps: The steps of each training. By default, the campaign says.
    """

    effort = Effort(folds=1, ablations=0)

    def __init__(self, algorithm: str, steps: int | None) -> None:
        self.name = algorithm
        self.steps = steps or 0
        if algorithm == "maskable-ppo":  # it never asks for a forbidden action
            self.uses = frozenset(self.uses) - {"fallback"}

    def effort_for(self, plan: Plan) -> Effort:
        """Settle the steps of each training too, and refuse a number that the recipe cannot use."""
        require_sb3(self.name)
        self.steps = self.steps or plan.train_steps
        RoundPlan.of(recipe_for(self.name, plan.task), self.steps)
        return super().effort_for(plan)

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        """Train a network. With no episode to learn from, it plays the fallback."""
        from baselines.sb3.training import Training  # torch imports slowly

        arena = data.arena(harness)
        if not len(data.episodes):
            return self._play_fallback(arena)
        episodes = None if data.whole_split else data.episodes
        return Training(arena, self.name, data.seed, self.steps, episodes, reward=self.reward).finish()

    def _play_fallback(self, arena: Arena) -> Network:
        slots = arena.view.shown
        actions = arena.simulator.task.actions
        zeros = np.zeros(len(slots), np.float32)
        weights = np.zeros((len(slots), len(actions)))
        biases = np.eye(len(actions))[arena.view.fallback]
        return Network(self.name, slots, Scaling(zeros, zeros), ((weights, biases),), actions)
