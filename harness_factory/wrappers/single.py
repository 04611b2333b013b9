"""A harness on one environment."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from harness_factory.language import Harness
from harness_factory.wrappers.lanes import Harnessed, HarnessedLanes
from lob_gym.envs.common import Observation, box
from lob_gym.envs.single import PlacementEnv
from lob_gym.errors import SettingError

_ONLY = np.zeros(1, np.intp)


class HarnessWrapper(
    Harnessed, gym.Wrapper[Observation, Any, Observation, Any], gym.utils.RecordConstructorArgs
):
    """Shows what a harness selects, and plays its fallback in place of a forbidden action.

    The observation has a slot, named in ``slots``, for all that the language can show; a hidden slot is
    zero. It replaces the inner observation, so put wrappers that change observations outside this one.
    """

    def __init__(self, env: gym.Env[Any, Any], harness: Harness | str | None = None) -> None:
        if not isinstance(env.unwrapped, PlacementEnv):
            raise SettingError(
                "HarnessWrapper needs one lob-gym environment; HarnessVectorWrapper takes many"
            )
        self._base = env.unwrapped
        self._lanes = HarnessedLanes(self._base.simulator, 1, as_harness(harness))
        gym.utils.RecordConstructorArgs.__init__(self, harness=self.harness.text)
        gym.Wrapper.__init__(self, env)
        self.slots = self._lanes.slots
        self.observation_space = box(len(self.slots))

    def set_harness(self, harness: Harness | str) -> None:
        """Takes effect at the next reset."""
        self._lanes.set_harness(as_harness(harness))

    def action_masks(self) -> NDArray[np.bool_]:
        return np.array(self._lanes.masks[0])

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        self._base.lanes["forward"] = self._lanes.forward
        _, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._lanes.forget()
        self._lanes.reset(_ONLY)
        return self._lanes.observe(self._base.sights)[0], info

    def step(self, action: Any) -> tuple[Observation, SupportsFloat, bool, bool, dict[str, Any]]:
        actions, replaced = self._lanes.allowed([action])
        _, reward, terminated, truncated, info = self.env.step(actions[0])
        observation = self._lanes.observe(self._base.sights)[0]
        self._lanes.remember(self._base.outcomes)
        return observation, reward, terminated, truncated, info | {"fallback": bool(replaced[0])}


def as_harness(harness: Harness | str | None) -> Harness:
    """A harness from itself or its text; the starting harness from ``None``."""
    return Harness.parse(harness) if isinstance(harness, str) else harness or Harness()
