"""What the single, vector and multi-agent wrappers share: harnesses on a rollout."""

import dataclasses
from collections.abc import Mapping
from typing import Any, TypeAlias

from numpy.typing import ArrayLike

from harness_factory.language import Harness, HarnessLike, as_harness
from lob_gym.sim import Batch, Context, Features, Rollout, Simulator, View
from lob_gym.sim.columns import EventFeatureModel
from lob_gym.sim.observer import StateFeatureModel

FeatureModels: TypeAlias = Mapping[str, EventFeatureModel | StateFeatureModel] | None


def _compile_for(harness: Harness, simulator: Simulator, feature_models: FeatureModels = None) -> View:
    view = harness.compile().on(simulator.task)
    if feature_models:
        view = dataclasses.replace(view, feature_models=feature_models)
    return playable(view, simulator)


def playable(view: View, simulator: Simulator) -> View:
    """Give the view with any feature models that it lacks, fitted on the train split."""
    if not view.fitted:
        return view
    from baselines.feature_models.fitting import (
        fitted_on_train,  # it imports slowly, and few harnesses need it
    )

    return fitted_on_train(view, simulator)


class Harnessed:
    """A mixin that compiles harnesses to the views of a rollout, and knows which one each lane has."""

    def _start_rollout(
        self,
        lanes: Batch,
        harness: HarnessLike | None,
        features: Features | None,
        threads: int = 1,
        feature_models: FeatureModels = None,
    ) -> None:
        first = as_harness(harness, features)
        self.features = first.feature_set
        view = _compile_for(first, lanes.simulator, feature_models)
        self._rollout = Rollout(lanes, view, self.features.slots, threads=threads)
        self.slots = self._rollout.slots
        self._harnesses = {0: first}  # by the number of their view

    def _change_harness(self, harness: HarnessLike | None, lanes: ArrayLike | None = None) -> None:
        given = as_harness(harness, None if isinstance(harness, Harness) else self.features)
        view = _compile_for(given, self._rollout.batch.simulator)
        self._harnesses[self._rollout.set_view(view, lanes)] = given

    def _guard_info(self, lane: int) -> dict[str, Any]:
        """Say what a lane's guards have done in its episode so far, if it has any."""
        guards = self._harnesses[self._rollout.in_force[lane]].guards
        if not guards:
            return {}
        figures = self._rollout.guard_figures(lane)
        return {
            "guard_messages": int(figures["guard_messages"]),
            "guard_fires": figures["guard_fires"][: len(guards)],
        }


class OneHarness(Harnessed):
    """The mixin for a wrapper whose lanes all get the same harness."""

    def set_harness(self, harness: HarnessLike) -> None:
        """Change the harness. It takes effect in each lane at its next reset.

        Args:
            harness: The harness, its text or its file.
        """
        self._change_harness(harness)

    @property
    def harness(self) -> Harness:
        """The harness in force; with several lanes, the newest that any of them has."""
        return self._harnesses[self._rollout.in_force.max()]

    @property
    def context(self) -> Context:
        """How an agent should read the latest observations."""
        return self._rollout.context()

    @property
    def fallbacks(self) -> int:
        """How many actions have been replaced so far."""
        return int(self._rollout.fallbacks.sum())
