"""Agents that are already made: a user's own, or those that were saved."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from baselines.comparison.entry import OWN_REWARD, Entry
from baselines.saved import Named, SavedAgent
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.language import Harness
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.trainer import Trainer, TrainingData
from lob_gym.evaluation import Agent, Context
from lob_gym.evaluation.agent import rowwise


@rowwise
@dataclass(frozen=True)
class EverySlot:
    """Gives an agent a wrapper's rows, so that its columns stay in place whatever a mutation shows or hides."""

    inner: Agent

    @property
    def name(self) -> str:
        """The inner agent's name."""
        return self.inner.name

    @property
    def thinking_seconds(self) -> Any:
        """How long the inner agent thought about its latest answer."""
        return getattr(self.inner, "thinking_seconds", 0.0)

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        """Ask the inner agent, with zeros in the slots that are hidden."""
        slots = context.view.wrapper_slots
        return self.inner.act(context.widened(observations, slots), dataclasses.replace(context, slots=slots))


class Pretrained(AgentSource):
    """Agents that need no training. They are the same for every harness.

    Args:
        name: The name that they share.
        agents: One for each seed.
        saved: The files that they came from, if they were saved.
    """

    def __init__(self, name: str, agents: Sequence[Agent], saved: Sequence[SavedAgent] = ()) -> None:
        self.name = name
        self.agents = tuple(agents)
        self.saved = tuple(saved)

    def load(self, harness: Harness, folder: Path) -> Agent:
        """Give the first seed's agent."""
        return self.agents[0]

    def fit(self, harness: Harness, data: TrainingData) -> Agent:
        """Give the first seed's agent, with its columns held in place."""
        agent = self.agents[0]
        return agent if isinstance(agent, EverySlot) else EverySlot(agent)

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Enter every seed's agent."""
        is_data = any(not isinstance(saved.policy, Named) for saved in self.saved)
        label = OWN_REWARD if any(saved.origin.training_reward for saved in self.saved) else ""
        return Entry(self.name, self.agents, harness.compile(), label, self.saved, portable=is_data)

    def effort_for(self, plan: Plan) -> Effort:
        """Score a saved agent on the validation split alone, as it may have learnt from the train split."""
        if self.saved:
            return plan.effort or dataclasses.replace(Trainer.effort, folds=0)
        return super().effort_for(plan)
