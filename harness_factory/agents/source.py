"""What an agent's name stands for, before it has met a harness or any data."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from baselines.comparison import Entry
from baselines.feature_models.expanding_fits import ExpandingFits
from baselines.feature_models.fitting import model_key
from baselines.saved import Named, SavedAgent
from harness_factory.language import Harness
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.trainer import Trainer, TrainingData
from lob_gym import SettingError, Simulator, Task, View
from lob_gym.evaluation import Agent, spread_episodes


@dataclass(frozen=True)
class ComparisonData:
    """What a comparison lets its agents learn from.

    Attributes:
        train: The train split, which cannot reach any later data.
        tuned_on: The splits on which the best static policy is chosen, and so any schedule is tuned.
        seeds: One agent is trained with each.
        scores_train: Whether the train split is also the one that is scored.
    """

    train: Simulator
    tuned_on: Sequence[Simulator]
    seeds: Sequence[int]
    scores_train: bool = False

    def sample(self, starts: int, seed: int) -> TrainingData:
        """Spread this many start times over the train split."""
        return TrainingData(self.train, spread_episodes(self.train, starts, seed), seed)


class AgentSource(ABC):
    """Gives an agent for any harness. The registry makes one from a name, a path or an object.

    There are three occasions, each with its method: :meth:`load` where there is nothing to learn from, :meth:`fit` in
    a campaign, and :meth:`enter` in a comparison. ``make_policy`` calls them, and adds the checks and the audit.

    Attributes:
        name: The agent's name in tables and reports.
        spec: The name under which the registry finds it again. An object that was passed in Python has none.
        trainer: What fits the agent, if a trainer does.
        saved: The files that it came from, one for each seed.
        prompts: The user's templates, for a language model.
        uses: The fields of a harness that can change what the agent does.
        full_information: Whether it learns from the rewards of actions that it did not take.
        needs_quantities: Whether it can play only a task whose actions have quantities.
        picks_any_size: Whether its children may have any size, which a harness allows along with the quantity ``ALL``.
    """

    name: str
    spec: str | None = None
    trainer: Trainer | None = None
    saved: tuple[SavedAgent, ...] = ()
    prompts: Mapping[str, str] = MappingProxyType({})
    uses: Collection[str] = Trainer.uses
    full_information = False
    needs_quantities = False
    picks_any_size = False

    @abstractmethod
    def load(self, harness: Harness, folder: Path) -> Agent:
        """Give the agent without fitting it. ``folder`` holds whatever its trainer saved."""

    def load_named(self, named: Named, harness: Harness, folder: Path) -> Agent:
        """Give the agent that was saved as ``named``."""
        return self.load(harness, folder)

    def describe(self, agent: Agent) -> Named:
        """Give what is saved in place of one of its agents that is not data."""
        return Named(spec=self.spec)

    def fit(self, harness: Harness, data: TrainingData) -> Agent:
        """Give the agent that plays a harness in a campaign. The same harness and data give the same one."""
        return self.load(harness, Path())

    @abstractmethod
    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Give the agents of its row in a comparison. The view has no feature models yet."""

    def effort_for(self, plan: Plan) -> Effort:
        """Size a campaign's samples, or refuse a campaign that it cannot play."""
        return plan.effort or Trainer.effort

    def seeds_to_save(self, seeds: Sequence[int]) -> Sequence[int]:
        """List the seeds of the agents that :meth:`enter` fits, and that a comparison should save."""
        return ()

    def require(self, task: Task) -> None:
        """Refuse a task that it cannot play."""
        if self.needs_quantities and not task.kind.quantities:
            raise SettingError(
                f"{self.name} works a parent order: use --env LOBParentOrder-v0 (in Python, env=)"
            )

    def harness_for(self, harness: Harness) -> Harness:
        """Give the harness that it plays when it is given this one. Only a rule that is made of guards adds to it."""
        return harness

    def harness_as_reference(self, harness: Harness, task: Task) -> Harness:
        """Give the harness that it plays as a reference policy, in a comparison through this one."""
        return harness

    def view_after(self, harness: Harness, data: TrainingData) -> View:
        """Give the view through which the agent that was fitted on ``data`` plays later data."""
        kept = self.kept_feature_models(harness)
        return data.for_later(dataclasses.replace(harness.compile(), feature_models=kept))

    def kept_feature_models(self, harness: Harness) -> dict[str, ExpandingFits]:
        """Find a saved agent's feature models that still apply to a harness. ``ADVICE`` is for one set of actions."""
        if not self.saved or not self.saved[0].calculators:
            return {}
        saved = self.saved[0]
        then = Harness.parse(saved.origin.harness, harness.feature_set).compile()
        now = harness.compile()
        wanted = {model_key(name, now) for name in now.fitted}
        return {fits.feature: fits for fits in saved.calculators if model_key(fits.feature, then) in wanted}
