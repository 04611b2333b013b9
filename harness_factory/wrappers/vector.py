"""A harness on the native vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from harness_factory.language import Harness
from harness_factory.wrappers.lanes import Harnessed, HarnessedLanes
from harness_factory.wrappers.single import as_harness
from lob_gym.envs.common import Observation, box
from lob_gym.envs.vector import PlacementVectorEnv
from lob_gym.errors import SettingError


class HarnessVectorWrapper(Harnessed, VectorWrapper):
    """Does for ``gym.make_vec`` what :class:`~harness_factory.HarnessWrapper` does for ``gym.make``."""

    def __init__(self, env: VectorEnv[Any, Any, Any], harness: Harness | str | None = None) -> None:
        if not isinstance(env.unwrapped, PlacementVectorEnv):
            raise SettingError("HarnessVectorWrapper needs the native environment that gym.make_vec gives")
        super().__init__(env)
        self._base = base = env.unwrapped
        self._lanes = HarnessedLanes(base.simulator, base.num_envs, as_harness(harness), base.threads)
        base.lanes["forward"] = self._lanes.forward
        self.slots = self._lanes.slots
        self.single_observation_space = box(len(self.slots))
        self.observation_space = batch_space(self.single_observation_space, base.num_envs)

    def set_harness(self, harness: Harness | str) -> None:
        """Takes effect in each lane at its next reset."""
        self._lanes.set_harness(as_harness(harness))
        self._base.lanes["forward"] = self._lanes.forward

    def action_masks(self) -> NDArray[np.bool_]:
        """[lane, action]."""
        return self._lanes.masks.copy()

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        _, info = super().reset(seed=seed, options=options)
        if seed is not None:
            self._lanes.forget()
        self._lanes.reset(np.arange(self.num_envs))
        return self._lanes.observe(self._base.sights[0]), info

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        allowed, replaced = self._lanes.allowed(actions)
        _, rewards, terminated, truncated, info = self.env.step(allowed)
        everywhere = np.ones(self.num_envs, np.bool_)
        info.update(fallback=replaced, _fallback=everywhere)
        if len(ended := np.flatnonzero(terminated)):
            info["final_obs"] = self._lanes.observe(self._base.sights[1], ended)
            info["final_info"].update(fallback=replaced, _fallback=info["_final_info"])
            self._lanes.remember(self._base.outcomes)
            self._lanes.reset(ended)
        return self._lanes.observe(self._base.sights[0]), rewards, terminated, truncated, info
