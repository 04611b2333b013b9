"""What a trainer is, and what it is given."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Self

import numpy as np
from numpy.typing import NDArray

from baselines.comparison.results import FULL_INFORMATION, OWN_REWARD, Entry
from baselines.feature_models.expanding_fits import ExpandingFits
from baselines.feature_models.fitting import MOST_STARTS, FittingData, model_key
from baselines.rewards import Rewarded, TrainingReward
from baselines.saved import SavedAgent
from harness_factory.language import SETTINGS, Harness
from lob_gym import SettingError, Simulator, Task, View
from lob_gym.evaluation import Agent, Arena, spread_episodes


@dataclass(frozen=True)
class Effort:
    """A campaign's sample sizes. Each start time is two episodes, a buy and a sell.

    The agent plays the validation episodes once a harness, and the test episodes up to five times: delivered, at
    the start, and delivered again under the other queue model, at ten times the latency, and under reaction.
    With impact, it plays them at half and at twice that too. A target over the start adds a play of the start
    under reaction.
    """

    train_starts: int = MOST_STARTS
    validation_starts: int = 4_000
    test_starts: int = 6_000
    generations: int = 10_000
    """The most that the agent can afford; the brief may ask for fewer."""
    audited_episodes: int = 8
    """No longer read: the audit sizes itself. Stored campaigns and released trainers still give it."""
    drop_early: bool = False
    """Whether to give up a candidate that is behind after half of the blocks."""
    folds: int = 3
    """The data before the test split is cut into one part more. Each later part is scored by an agent made from those
    before it. With 0, the agent learns on the train split and is scored on the validation split."""
    ablations: int = 20
    """For scoring the delivered harness without each of its parts, where the ledger has not. A feature counts as 1, a
    guard or the best constant offset as 4, and another offset as a quarter."""


@dataclass(frozen=True)
class Plan:
    """What a trainer needs to know of a campaign in order to size its samples."""

    task: Task
    start: Harness
    frozen: Collection[str] = ()
    online: bool = False
    factory: str = ""
    effort: Effort | None = None
    """That of a campaign which has begun. Other episodes would not pair with those already scored."""
    aims_at_start: bool = False
    """Whether the target is a gain over the start, which is then played under reaction too."""


@dataclass(frozen=True)
class TrainingData(FittingData):
    """What an agent may learn from. It is the same for every harness, so none gets more training."""

    whole_split: bool = True
    """If false, only ``episodes`` may be used: the rest of the simulator's tape is still to come."""

    def view(self, harness: Harness) -> View:
        """For playing on later data: its calculators, such as ``ADVICE``, are fitted on all of this."""
        return self.for_later(harness.compile())

    def arena(self, harness: Harness) -> Arena:
        """For playing on this data: at each time, its calculators are fitted on the quarters that have ended."""
        return Arena(self.simulator, self.for_here(harness.compile()))

    @functools.cached_property
    def counterfactuals(self) -> NDArray[np.float64]:
        return self.simulator.counterfactuals(self.episodes)

    def under(self, reward: TrainingReward | None) -> TrainingData:
        """The same episodes, on a simulator that pays a user's reward. Fit no calculator on it: theirs are in bps."""
        if reward and reward.label not in self._rewarded:
            simulator = Rewarded(self.simulator, reward, reward.scale_on(self.simulator, self.episodes))
            self._rewarded[reward.label] = dataclasses.replace(self, simulator=simulator)
        return self._rewarded[reward.label] if reward else self

    @functools.cached_property
    def _rewarded(self) -> dict[str, TrainingData]:
        return {}


class Trainer:
    """Makes an agent for any harness. One of your own needs only ``prepare``, and no base class."""

    name = "trainer"
    uses: Collection[str] = frozenset(SETTINGS) - {"decide"}
    """The fields of a harness that can change what it does."""
    full_information = False
    """Whether it learns from the rewards of actions that it did not take."""
    effort = Effort()
    steps = 0
    """Of reinforcement learning, for each harness."""
    spec: str | None = None
    """The name under which the registry finds it again."""
    saved: tuple[SavedAgent, ...] = ()
    """The files that it came from, one for each seed."""
    trains = True
    """Whether :meth:`prepare` fits anything to the data."""
    takes_reward = False
    """Whether it can learn from ``reward``."""
    reward: TrainingReward | None = None
    parent_only = False
    continuous = False
    """Whether its children may have any size, which a harness allows along with the quantity ``ALL``."""
    prompts: Mapping[str, str] = MappingProxyType({})
    """The user's templates, for a language model."""

    def learning_from(self, reward: TrainingReward) -> Self:
        """A copy that learns from a user's reward."""
        (other := copy.copy(self)).reward = reward
        return other

    def harness_for(self, harness: Harness) -> Harness:
        """Give the harness that it plays when it is given this one. Only a rule that is made of guards adds to it."""
        return harness

    def harness_as_reference(self, harness: Harness, task: Task) -> Harness:
        """Give the harness that it plays as a reference policy, in a comparison through this one."""
        return harness

    def require(self, task: Task) -> None:
        """Refuse a task that it cannot play."""
        if self.parent_only and not task.parent:
            raise SettingError(
                f"{self.name} works a parent order: use --env LOBParentOrder-v0 (in Python, env=)"
            )

    def require_quantities(self, harness: Harness) -> None:
        """Refuse a harness under which it could only play the fallback."""
        if self.continuous and harness.quantities and "ALL" not in harness.quantities:
            raise SettingError(
                f"{self.name} picks a child of any size, so the harness needs ALL among its QUANTITIES"
            )

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        """Make the agent. The same harness and data must give the same one."""
        raise NotImplementedError

    def view(self, harness: Harness, data: TrainingData) -> View:
        """Through which the agent that was prepared on ``data`` plays later data."""
        view, kept = harness.compile(), self._stored_calculators(harness)
        return data.for_later(dataclasses.replace(view, feature_models=kept))

    def calculators(self, harness: Harness, data: TrainingData) -> tuple[ExpandingFits, ...]:
        """To store with that agent. On later data they are those of :meth:`view`."""
        view, kept = harness.compile(), self._stored_calculators(harness)
        return tuple(kept.get(name) or data.chain(name, view) for name in view.fitted)

    def _stored_calculators(self, harness: Harness) -> dict[str, ExpandingFits]:
        """Those of a saved agent that still apply: ``ADVICE`` is about one set of actions."""
        if not (self.saved and self.saved[0].calculators):
            return {}
        then, now = (
            Harness.parse(self.saved[0].origin.harness, harness.feature_set).compile(),
            harness.compile(),
        )
        keys = {model_key(name, now) for name in now.fitted}
        return {one.feature: one for one in self.saved[0].calculators if model_key(one.feature, then) in keys}

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        """Store, in an existing folder, whatever ``load`` needs. The built-in agents need nothing."""

    def load(self, harness: Harness, folder: Path) -> Agent:
        """The agent that ``save`` stored."""
        raise SettingError(
            f"{self.name} must be trained first: name the folder of a campaign or training that saved it. A trainer of "
            "your own needs save(agent, harness, folder) and load(harness, folder)"
        )

    def effort_for(self, plan: Plan) -> Effort:
        return plan.effort or self.effort

    def entry(self, harness: Harness, train: Simulator, seeds: Sequence[int]) -> Entry:
        """Its row in a comparison, which fills in the view's calculators."""
        starts = self.effort_for(Plan(train.task, harness)).train_starts
        agents = (
            self.prepare(harness, TrainingData(train, spread_episodes(train, starts, k), k)) for k in seeds
        )
        label = ", ".join([FULL_INFORMATION] * self.full_information + [OWN_REWARD] * bool(self.reward))
        return Entry(self.name, tuple(agents), harness.compile(), label, portable=self.spec == self.name)
