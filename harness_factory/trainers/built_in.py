"""The built-in agents that need no language model."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from baselines.comparison.results import Entry
from baselines.comparison.rows import BOUND
from baselines.constant import Constant
from baselines.feature_models.fitting import starts_to_learn_from
from baselines.learners.ridge import fit_learner
from baselines.network import Network, Scaling
from baselines.rules import QueueImbalance, RandomAgent, fit_imbalance
from baselines.sb3.recipes import PARENT_RECIPES, RoundPlan, recipe_for, require_sb3
from harness_factory.language import OFFSETS, Harness
from harness_factory.trainers.trainer import Effort, Plan, Trainer, TrainingData
from lob_gym import Action, ParentAction, SettingError, Simulator, Task, View
from lob_gym.evaluation import Agent, Arena, schedules
from lob_gym.evaluation.pegs import KEEP_THE_LEAD
from lob_gym.sim.guards import MAX_GUARDS
from lob_gym.tasks.schedules import LEAVE

EVERY_ACTION = Harness(offsets=tuple(OFFSETS))
_CAMPAIGN_STEPS, _ONLINE_STEPS = 250_000, 20_000


class LearnerTrainer(Trainer):
    """The default learner, fitted afresh for each harness."""

    name = spec = "learner"
    uses = frozenset({"book_levels", "lookback", "raw_events", "features", "offsets", "quantities", "guards"})
    full_information = takes_reward = True

    def effort_for(self, plan: Plan) -> Effort:
        return plan.effort or dataclasses.replace(self.effort, train_starts=starts_to_learn_from(plan.task))

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return data.under(self.reward).fitter.fit(data.arena(harness).view)


class RidgeTrainer(LearnerTrainer):
    """A linear learner, which is quicker and finds less."""

    name = spec = "ridge"

    def effort_for(self, plan: Plan) -> Effort:
        if plan.effort or plan.task.decisions == 1:
            return plan.effort or self.effort
        # Each training episode yields a state for each decision, and all are held at once.
        return dataclasses.replace(
            self.effort, train_starts=min(2_500, max(20, 25_000 // plan.task.decisions))
        )

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        paying = data.under(self.reward)
        arena = Arena(paying.simulator, data.arena(harness).view)
        model = fit_learner(arena, data.episodes, data.seed, paying.counterfactuals)
        return dataclasses.replace(model, name=self.name)


class Reference(RidgeTrainer):
    """A simple policy. As a reference it is a bar for the harness too, so the harness then does not limit it."""

    uses = frozenset({"offsets", "quantities", "fallback", "guards"})
    full_information = takes_reward = False

    def harness_as_reference(self, harness: Harness, task: Task) -> Harness:
        return EVERY_ACTION.on(task)

    def entry(self, harness: Harness, train: Simulator, seeds: Sequence[int]) -> Entry:
        return super().entry(harness, train, [0])


class _Hindsight(Trainer):
    name = "hindsight"
    trains = False

    def require(self, task: Task) -> None:
        if task.parent:
            raise SettingError(
                "hindsight plays the best constant action, which is no bound for a parent order"
            )

    def effort_for(self, plan: Plan) -> Effort:
        raise SettingError("hindsight knows the future: it is a bound for comparisons, and not an agent")

    def entry(self, harness: Harness, train: Simulator, seeds: Sequence[int]) -> Entry:
        return Entry(self.name, (), View(), BOUND)


class _Fixed(Reference):
    trains = False

    def __init__(self, agent: Agent, parent_only: bool = False) -> None:
        self.name, self.spec, self._agent, self.parent_only = agent.name, agent.name, agent, parent_only

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return self._agent

    def load(self, harness: Harness, folder: Path) -> Agent:
        return self._agent


class _LeadKeeper(_Fixed):
    """The static policy that keeps the lead: a constant ``IMPROVE``, under that rule's guards."""

    def __init__(self) -> None:
        super().__init__(Constant(Action.IMPROVE))
        self.name = self.spec = "keep-the-lead"

    def harness_for(self, harness: Harness) -> Harness:
        """The harness's own guards come first, and so override the rule's."""
        missing = [str(guard) for guard in KEEP_THE_LEAD.guards if str(guard) not in harness.guards]
        if len(harness.guards) + len(missing) > MAX_GUARDS:
            raise SettingError(
                f"{self.name} adds {len(missing)} guards to the harness's {len(harness.guards)}, and the most is "
                f"{MAX_GUARDS}"
            )
        return dataclasses.replace(
            harness,
            offsets=(*harness.offsets, "IMPROVE"),
            quantities=(*harness.quantities, "ALL") if harness.quantities else (),
            guards=(*harness.guards, *missing),
        )


class _Random(_Fixed):
    def harness_as_reference(self, harness: Harness, task: Task) -> Harness:
        return dataclasses.replace(harness, feedback="NONE", feedback_fields=(), guards=())

    def entry(self, harness: Harness, train: Simulator, seeds: Sequence[int]) -> Entry:
        return Entry(self.name, tuple(map(RandomAgent, seeds)), harness.compile())


class _Imbalance(Reference):
    name = spec = "imbalance"

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return fit_imbalance(data.arena(harness), data.episodes) if len(data.episodes) else QueueImbalance()

    def load(self, harness: Harness, folder: Path) -> Agent:
        return QueueImbalance()


LEAD_KEEPER = _LeadKeeper()
CONSTANTS = [_Fixed(Constant(action)) for action in Action]
CHILDREN = [_Fixed(Constant(action), parent_only=True) for action in ParentAction]
REFERENCES: dict[str, Sequence[Trainer]] = {
    "constants": CONSTANTS,
    "submit-and-leave": [_Fixed(schedules.Schedule(LEAVE, Action.JOIN))],
    LEAD_KEEPER.name: [LEAD_KEEPER],
    "random": [_Random(RandomAgent())],
    "imbalance": [_Imbalance()],
    "learner": [LearnerTrainer()],
    "ridge": [RidgeTrainer()],
    "hindsight": [_Hindsight()],
}


class SB3Trainer(Trainer):
    """In a campaign it trains from scratch for every harness, with the same seed and steps, and keeps the last policy.

    So a child never inherits its parent's training, and validation chooses among harnesses alone.
    """

    effort = Effort(folds=1, ablations=0)
    takes_reward = True

    def __init__(self, algorithm: str, steps: int | None) -> None:
        self.name, self.spec, self.steps = algorithm, algorithm, steps or 0
        self.parent_only = self.continuous = PARENT_RECIPES[algorithm].continuous
        self.uses = {*self.uses} - ({"fallback"} if algorithm == "maskable-ppo" else set())

    def effort_for(self, plan: Plan) -> Effort:
        require_sb3(self.name)
        self.require(plan.task)
        self.steps = self.steps or (_ONLINE_STEPS if plan.online else _CAMPAIGN_STEPS)
        RoundPlan.of(recipe_for(self.name, plan.task), self.steps)
        return super().effort_for(plan)

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        from baselines.sb3.training import Training

        arena = data.arena(harness)
        if len(data.episodes):
            episodes = None if data.whole_split else data.episodes
            return Training(arena, self.name, data.seed, self.steps, episodes, reward=self.reward).finish()
        zeros = np.zeros(
            len(arena.view.shown), np.float32
        )  # with nothing to learn from, it plays the fallback
        named = arena.simulator.task.actions
        layer = np.zeros((len(zeros), len(named))), np.eye(len(named))[arena.view.fallback]
        return Network(self.name, arena.view.shown, Scaling(zeros, zeros), (layer,), named)
