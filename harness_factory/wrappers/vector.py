"""A harness on the native vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from harness_factory.language import HarnessLike
from harness_factory.wrappers.base import FeatureModels, OneHarness
from lob_gym.envs.common import Observation, box
from lob_gym.envs.vector import PlacementVectorEnv
from lob_gym.errors import SettingError
from lob_gym.sim import NO_ACTION, Features


class HarnessVectorWrapper(OneHarness, VectorWrapper):
    """Applies a harness to every lane of a vector environment.

    Args:
        env: from ``gym.make_vec``.
        harness, features, feature_models: as for :class:`~harness_factory.HarnessWrapper`.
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
        self._native, self._lanes = env.unwrapped, env.unwrapped.lanes
        self._start(self._lanes, harness, features, env.unwrapped.threads, feature_models)
        self._same_step = self._native.autoreset_mode is AutoresetMode.SAME_STEP
        self._all = np.ones(self.num_envs, np.bool_)
        self.single_observation_space = box(len(self.slots))
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def action_masks(self) -> NDArray[np.bool_]:
        """Which actions each lane's harness allows, as [lane, action]."""
        return self._rollout.masks.copy()

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        chosen = self._native.lanes_to_reset(options)  # first, as Gymnasium's wrappers take the mask out
        _, info = super().reset(seed=seed, options=options)
        seeded = np.broadcast_to(np.not_equal(seed, np.array(None)), self.num_envs)[chosen]
        self._rollout.begin(chosen[seeded], forget=True)
        self._rollout.begin(chosen[~seeded])
        return self._rollout.observe(), info

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        if not self._same_step:
            return self._step_live(actions)
        allowed, replaced = self._rollout.allowed(actions)
        viewer = self._rollout.viewer() if self.env is self._native else None
        rows, rewards, terminated, truncated, info = (
            self._native.step_checked(allowed, viewer) if viewer else self.env.step(allowed)
        )
        self._add_figures(info, replaced, self._all.copy())
        if "final_info" in info:
            self._add_figures(info["final_info"], replaced, info["_final_info"])
            if not viewer:
                info["final_obs"] = self._turn_over(np.flatnonzero(terminated))
        return rows if viewer else self._rollout.observe(), rewards, terminated, truncated, info

    def _turn_over(self, ended: NDArray[np.intp]) -> Observation:
        """The last rows of the episodes that have ended, after which their lanes begin anew."""
        rows = self._rollout.observe(ended, self._lanes.last_agent_states)
        self._rollout.remember(ended)
        self._rollout.begin(ended)
        return rows

    def _add_figures(
        self, info: dict[str, Any], replaced: NDArray[np.bool_], known: NDArray[np.bool_]
    ) -> None:
        """What the harness adds to an info, each with Gymnasium's mask of the lanes for which it is ``known``."""
        info["fallback"], info["_fallback"] = replaced, known
        if self._rollout.most_guards:
            for name, figure in self._rollout.guard_figures().items():
                info[name], info[f"_{name}"] = figure, known

    def _step_live(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        """A step in which lanes that had ended do not act, and those that end stay as they are."""
        answers, live = (
            self._native.task.kind.check_actions(actions, self.num_envs, NO_ACTION),
            self._lanes.live,
        )
        allowed, (replaced, playing) = np.zeros_like(answers), np.zeros((2, self.num_envs), np.bool_)
        playing[live] = True
        if (
            playing.all() or self._native.autoreset_mode is AutoresetMode.NEXT_STEP
        ):  # else the step is refused
            allowed[live], replaced[live] = self._rollout.allowed(answers[live], live)
        _, rewards, terminated, truncated, info = self.env.step(allowed)
        self._add_figures(info, replaced, playing)
        self._rollout.begin(np.flatnonzero(~playing))
        observations = self._rollout.observe()
        self._rollout.remember(np.flatnonzero(terminated))
        return observations, rewards, terminated, truncated, info
