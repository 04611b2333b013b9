"""A harness on one environment."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from harness_factory.language import HarnessLike
from harness_factory.wrappers.base import FeatureModels, OneHarness
from lob_gym.envs.common import Observation, box
from lob_gym.envs.single import PlacementEnv
from lob_gym.errors import SettingError
from lob_gym.sim import Features


class HarnessWrapper(
    OneHarness, gym.Wrapper[Observation, Any, Observation, Any], gym.utils.RecordConstructorArgs
):
    """Shows what a harness selects, and plays its fallback in place of a forbidden action.

    The observation has a slot, named in ``slots``, for all that the language can show; a hidden slot is
    zero. It replaces the inner observation, so put wrappers that change observations outside this one.

    Args:
        env: from ``gym.make``.
        harness: itself, its text or its file; by default, the starting harness.
        features: those that get slots; by default, those registered so far.
        feature_models: a saved agent's, for this harness's fitted features; by default they are fitted on train.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        harness: HarnessLike | None = None,
        features: Features | None = None,
        feature_models: FeatureModels = None,
    ) -> None:
        if not isinstance(env.unwrapped, PlacementEnv):
            raise SettingError(
                "HarnessWrapper needs one lob-gym environment; HarnessVectorWrapper takes many"
            )
        self._start(env.unwrapped.lanes, harness, features, feature_models=feature_models)
        stored: dict[str, Any] = {"feature_models": feature_models} if feature_models else {}
        gym.utils.RecordConstructorArgs.__init__(self, harness=self.harness.text, features=features, **stored)
        gym.Wrapper.__init__(self, env)
        self.observation_space = box(len(self.slots))

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions the harness allows."""
        return np.array(self._rollout.masks[0])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        _, info = self.env.reset(seed=seed, options=options)
        self._rollout.begin(forget=seed is not None)
        return self._rollout.observe()[0], info

    def step(self, action: Any) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        actions, replaced = self._rollout.allowed([action])
        _, reward, terminated, truncated, info = self.env.step(actions.item())
        observation = self._rollout.observe()[0]
        if terminated:
            self._rollout.remember()
        info["fallback"] = replaced.item()
        if self._rollout.most_guards:
            info |= self._guard_info(0)
        return observation, reward, terminated, truncated, info
