"""What a trainer is, and what it is given to learn from."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from baselines.feature_models.fitting import FittingData
from baselines.rewards import RewardedSimulator, TrainingReward
from harness_factory.language import SETTINGS, Harness
from harness_factory.trainers.effort import Effort, Plan
from lob_gym import SettingError, View
from lob_gym.evaluation import Agent, Arena


@dataclass(frozen=True)
class TrainingData(FittingData):
    """What an agent may learn from. It is the same for every harness, so none gets more training.

    Attributes:
        simulator: The market and the task. It cannot reach any later data.
        episodes: Episodes that are spread over that market.
        seed: The seed for anything random in the training.
        whole_split: If false, only ``episodes`` may be used, as the rest of the simulator's tape is still to come.
    """

    whole_split: bool = True

    def view(self, harness: Harness) -> View:
        """Compile a harness for playing on later data.

        Args:
            harness: The harness.

        Returns:
            Its view, in which each fitted feature, such as ``ADVICE``, is fitted on all of this data.
        """
        return self.for_later(harness.compile())

    def arena(self, harness: Harness) -> Arena:
        """Make an arena for playing on this data.

        Args:
            harness: The harness to play through.

        Returns:
            The arena. At each time, its fitted features are fitted on the quarters of the data that have ended.
        """
        return Arena(self.simulator, self.for_here(harness.compile()))

    @functools.cached_property
    def counterfactuals(self) -> NDArray[np.float64]:
        """The return of each constant action in each episode, as [episode, action]."""
        return self.simulator.counterfactuals(self.episodes)

    def under(self, reward: TrainingReward | None) -> TrainingData:
        """Put the same episodes on a simulator that pays a user's reward.

        Args:
            reward: The reward, or ``None`` for the task's own.

        Returns:
            The data. Fit no feature model on it, as those are in bps.
        """
        if reward is None:
            return self
        if reward.label not in self._by_reward:
            simulator = RewardedSimulator(
                self.simulator, reward, reward.scale_on(self.simulator, self.episodes)
            )
            self._by_reward[reward.label] = dataclasses.replace(self, simulator=simulator)
        return self._by_reward[reward.label]

    @functools.cached_property
    def _by_reward(self) -> dict[str, TrainingData]:
        return {}


class Trainer:
    """Fits an agent for any harness. One of your own needs only ``prepare``, and no base class.

    Attributes:
        name: The agent's name in tables and reports.
        uses: The fields of a harness that can change what the agent does. A Factory leaves the others alone.
        full_information: Whether it learns from the rewards of actions that it did not take.
        effort: The sample sizes of its campaigns.

    Example:
        >>> from harness_factory import evaluate
        >>> from lob_gym import Synthetic
        >>> class BestConstant:
        ...     def prepare(self, harness, data):
        ...         best = data.counterfactuals.mean(axis=0).argmax()
        ...         return lambda observations: [best] * len(observations)
        >>> evaluate([BestConstant], Synthetic(seconds=2000), starts=20)["BestConstant"].episodes
        40
    """

    name = "trainer"
    uses: Collection[str] = frozenset(SETTINGS) - {"decide"}
    full_information = False
    effort = Effort()

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        """Fit an agent. The same harness and data must give the same one.

        Args:
            harness: What the agent will see and may do.
            data: What it may learn from.

        Returns:
            The agent.
        """
        raise NotImplementedError

    def effort_for(self, plan: Plan) -> Effort:
        """Size a campaign's samples.

        Args:
            plan: What is known of the campaign.

        Returns:
            The sizes that it began with, if it has begun, or else ``effort``.
        """
        return plan.effort or self.effort

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        """Store whatever :meth:`load` needs. The built-in agents are plain data, and need nothing.

        Args:
            agent: What :meth:`prepare` returned.
            harness: The harness that it was fitted for.
            folder: An existing folder, which is this agent's alone.
        """

    def load(self, harness: Harness, folder: Path) -> Agent:
        """Load the agent that :meth:`save` stored.

        Args:
            harness: The harness that it was fitted for.
            folder: The folder that :meth:`save` was given.

        Returns:
            The agent.

        Raises:
            SettingError: Unless a subclass says how.
        """
        refuse_untrained(self.name)


class RewardTrainer(Trainer):
    """A trainer that can learn from a user's reward in place of the task's.

    Attributes:
        reward: The user's reward, if there is one.
        steps: Its steps of reinforcement learning for each harness, or 0.
    """

    reward: TrainingReward | None = None
    steps = 0

    def with_reward(self, reward: TrainingReward) -> Self:
        """Make a copy that learns from this reward."""
        other = copy.copy(self)
        other.reward = reward
        return other


def refuse_untrained(name: str) -> NoReturn:
    """Refuse to play an agent that has not been fitted, where there is no data to fit it on."""
    raise SettingError(
        f"{name} must be trained first: name the folder of a campaign or training that saved it. A trainer of "
        "your own needs save(agent, harness, folder) and load(harness, folder)"
    )
