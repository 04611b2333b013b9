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
        env: An environment from ``gym.make``.
        harness: The harness, its text or its file. By default, the starting harness.
        features: The features that get slots. By default, those registered so far.
        feature_models: A saved agent's models for this harness's fitted features. By default they are fitted on train.

    Example:
        >>> import gymnasium as gym
        >>> from harness_factory import Harness, HarnessWrapper
        >>> from lob_gym import Action, Synthetic
        >>> bare = gym.make("LOBPlacement-v0", data=Synthetic(seconds=600))
        >>> env = HarnessWrapper(bare, Harness(features=("IMBALANCE",)))
        >>> observation, info = env.reset(seed=0)
        >>> env.step(Action.HOLD)[4]["fallback"]
        True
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
        self._start_rollout(env.unwrapped.lanes, harness, features, feature_models=feature_models)
        stored: dict[str, Any] = {"feature_models": feature_models} if feature_models else {}
        gym.utils.RecordConstructorArgs.__init__(self, harness=self.harness.text, features=features, **stored)
        gym.Wrapper.__init__(self, env)
        self.observation_space = box(len(self.slots))

    def action_masks(self) -> NDArray[np.bool_]:
        """List which actions the harness allows.

        Returns:
            A flag for each action.
        """
        return np.asarray(self._rollout.action_masks()[0])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode, under any harness that has been set since the last. A seed clears the feedback."""
        _, info = self.env.reset(seed=seed, options=options)
        self._rollout.begin(forget=seed is not None)
        return self._rollout.observe()[0], info

    def step(self, action: Any) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        """Play the action, or the fallback in its place. ``info["fallback"]`` says which."""
        actions, replaced = self._rollout.allowed([action])
        _, reward, terminated, truncated, info = self.env.step(actions.item())
        observation = self._rollout.observe()[0]
        if terminated:
            self._rollout.remember()
        info["fallback"] = replaced.item()
        if self._rollout.most_guards:
            info |= self._guard_info(0)
        return observation, reward, terminated, truncated, info
