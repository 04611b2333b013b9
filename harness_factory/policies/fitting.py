"""What a policy's agent and its feature models are fitted on: nothing, a comparison's splits, or earlier data."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from baselines.comparison import Entry
from baselines.feature_models.fitting import fitted_on_train
from baselines.saved import SavedAgent
from harness_factory.agents.schedules import TunedRule
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.language import Harness
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Market, Simulator, View


class Fitting(Protocol):
    """A way to get a source's agents, and the feature models of their view."""

    def fit(self, source: AgentSource, harness: Harness, simulator: Simulator) -> Entry:
        """Give the agents and the view that will play on this simulator."""


class AsItIs:
    """Takes the agent as it is. One that must be trained first is refused."""

    def fit(self, source: AgentSource, harness: Harness, simulator: Simulator) -> Entry:
        """Load the agent."""
        view = add_feature_models(harness.compile(), simulator, source.saved)
        return Entry(source.name, (source.load(harness, Path()),), view, saved=source.saved)


class TuningSchedules(AsItIs):
    """Tunes a desk's schedule on the train split, which is quick. It takes any other agent as it is."""

    def fit(self, source: AgentSource, harness: Harness, simulator: Simulator) -> Entry:
        """Load the agent, or tune the schedule."""
        entry = super().fit(source, harness, simulator)
        if not isinstance(source, TunedRule):
            return entry
        train = Simulator(Market(simulator.market.dataset, "train"), simulator.task)
        return dataclasses.replace(entry, agents=(source.tune(harness, [train]),))


@dataclass(frozen=True)
class OnTrainSplit:
    """Fits an agent for each seed of a comparison."""

    data: ComparisonData

    def fit(self, source: AgentSource, harness: Harness, simulator: Simulator) -> Entry:
        """Let the source enter the comparison."""
        entry = source.enter(harness, self.data)
        return dataclasses.replace(entry, view=add_feature_models(entry.view, simulator, entry.saved))


@dataclass(frozen=True)
class OnEarlierData:
    """Fits the agent and its feature models on a campaign's data, for playing at any later time."""

    data: TrainingData

    def fit(self, source: AgentSource, harness: Harness, simulator: Simulator) -> Entry:
        """Fit one agent."""
        view = source.view_after(harness, self.data)
        return Entry(source.name, (source.fit(harness, self.data),), view, saved=source.saved)


def add_feature_models(view: View, simulator: Simulator, saved: Sequence[SavedAgent] = ()) -> View:
    """Make a view playable. A saved agent keeps its own feature models, and all others share the train split's."""
    if saved:
        view = saved[0].view(view, simulator.market)
    return fitted_on_train(view, simulator)
