"""A harness on the native vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from harness_factory.language import HarnessLike
from harness_factory.wrappers.base import FeatureModels, OneHarness
from lob_gym.envs.common import Observation, box
from lob_gym.envs.infos import Flags
from lob_gym.envs.vector import PlacementVectorEnv
from lob_gym.errors import SettingError
from lob_gym.sim import NO_ACTION, Features


class HarnessVectorWrapper(OneHarness, VectorWrapper):
    """Applies a harness to every lane of a vector environment.

    Args:
        env: An environment from ``gym.make_vec``.
        harness: The harness, its text or its file. By default, the starting harness.
        features: The features that get slots. By default, those registered so far.
        feature_models: A saved agent's models for this harness's fitted features. By default they are fitted on train.

    Example:
        >>> import gymnasium as gym
        >>> from harness_factory import HarnessVectorWrapper
        >>> from lob_gym import Synthetic
        >>> env = HarnessVectorWrapper(gym.make_vec("LOBPlacement-v0", 4, data=Synthetic(seconds=600)))
        >>> observations, infos = env.reset(seed=0)
        >>> observations.shape == (4, len(env.slots))
        True
    """

    def __init__(
        self,
        env: VectorEnv[Any, Any, Any],
        harness: HarnessLike | None = None,
        features: Features | None = None,
        feature_models: FeatureModels = None,
    ) -> None:
        if not isinstance(env.unwrapped, PlacementVectorEnv):
            raise SettingError("HarnessVectorWrapper needs the native environment that gym.make_vec gives")
        super().__init__(env)
        self._native = env.unwrapped
        self._lanes = self._native.lanes
        self._start_rollout(self._lanes, harness, features, self._native.threads, feature_models)
        self._same_step = self._native.autoreset_mode is AutoresetMode.SAME_STEP
        self._all_lanes = np.ones(self.num_envs, np.bool_)
        self.single_observation_space = box(len(self.slots))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def action_masks(self) -> Flags:
        """List which actions each lane's harness allows.

        Returns:
            Flags, as [lane, action].
        """
        return self._rollout.action_masks()

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin episodes, under any harness that has been set since the last. A seed clears a lane's feedback."""
        chosen = self._native.lanes_to_reset(options)  # first, as Gymnasium's wrappers take the mask out
        _, info = super().reset(seed=seed, options=options)
        is_seeded = np.broadcast_to(np.not_equal(seed, np.array(None)), self.num_envs)[chosen]
        self._rollout.begin(chosen[is_seeded], forget=True)
        self._rollout.begin(chosen[~is_seeded])
        return self._rollout.observe(), info

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        """Play each lane's action, or the fallback in its place. ``info["fallback"]`` says which."""
        allowed, replaced, acting = self._apply_masks(actions)
        # Where it can, the kernel that steps the lanes writes their rows too, which saves a second pass over them.
        viewer = self._rollout.viewer() if self._same_step and self.env is self._native else None
        if viewer:
            rows, rewards, terminated, truncated, info = self._native.step_checked(allowed, viewer)
        else:
            _, rewards, terminated, truncated, info = self.env.step(allowed)
        self._add_figures(info, replaced, acting)
        if "final_info" in info:
            self._add_figures(info["final_info"], replaced, info["_final_info"])
        if not viewer:
            rows = self._observe_after_step(np.flatnonzero(terminated), acting, info)
        return rows, rewards, terminated, truncated, info

    def _apply_masks(self, actions: Any) -> tuple[NDArray[np.int64], Flags, Flags]:
        """Give the actions to play, which of them are the fallback, and which lanes act: those under way."""
        if self._same_step:
            return *self._rollout.allowed(actions), self._all_lanes.copy()
        answers = self._native.task.kind.check_actions(actions, self.num_envs, NO_ACTION)
        live = self._lanes.live
        allowed = np.zeros_like(answers)
        replaced, acting = np.zeros((2, self.num_envs), np.bool_)
        acting[live] = True
        will_be_refused = self._native.autoreset_mode is AutoresetMode.DISABLED and not acting.all()
        if not will_be_refused:
            allowed[live], replaced[live] = self._rollout.allowed(answers[live], live)
        return allowed, replaced, acting

    def _observe_after_step(
        self, ended: NDArray[np.intp], acting: Flags, info: dict[str, Any]
    ) -> Observation:
        """Give every lane's row. An episode joins the feedback only after its own last row has been written."""
        if not self._same_step:
            self._rollout.begin(np.flatnonzero(~acting))
            rows = self._rollout.observe()
            self._rollout.remember(ended)
            return rows
        if len(ended):
            info["final_obs"] = self._rollout.observe(ended, self._lanes.last_agent_states)
            self._rollout.remember(ended)
            self._rollout.begin(ended)
        return self._rollout.observe()

    def _add_figures(self, info: dict[str, Any], replaced: Flags, known: Flags) -> None:
        """Add the harness's figures to an info, each with Gymnasium's mask of the lanes for which it is ``known``."""
        info["fallback"] = replaced
        info["_fallback"] = known
        if self._rollout.most_guards:
            for name, figure in self._rollout.guard_figures().items():
                info[name] = figure
                info[f"_{name}"] = known
