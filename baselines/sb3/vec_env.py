"""Stable-Baselines3's ``VecEnv`` over a native vector environment, which it does not accept as it is."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from lob_gym import SettingError
from lob_gym.envs.vector import PlacementVectorEnv


class SB3VecEnv(VecEnv):
    """The native vector environment as a Stable-Baselines3 ``VecEnv``. One kernel call still steps every lane.

    Args:
        env: What ``gym.make_vec`` gives, bare or in a harness, in its default autoreset mode.
        infos: Whether a lane that ends reports its figures, its ``terminal_observation`` and, as ``Monitor``
            does, its ``episode``. That costs more than the step, and learning needs none of it, as no
            episode is ever truncated. ``evaluate_policy`` does, and turns it on.

    Raises:
        SettingError: If ``env`` is not a vector environment that resets in the same step.

    Example:
        >>> import gymnasium as gym
        >>> from stable_baselines3 import PPO
        >>> from baselines.sb3.vec_env import SB3VecEnv
        >>> from lob_gym import Synthetic
        >>> env = SB3VecEnv(gym.make_vec("LOBExecution-v0", num_envs=8, data=Synthetic(seconds=3000)))
        >>> PPO("MlpPolicy", env, n_steps=8, gamma=1.0).learn(64).num_timesteps
        64
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], infos: bool = True) -> None:
        if not isinstance(env, VectorEnv) or env.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            raise SettingError(
                "SB3VecEnv needs the native environment that gym.make_vec gives, in same-step mode"
            )
        self.env = env
        self._reports_infos = infos
        self._episode_returns = np.zeros(env.num_envs)
        self._episode_lengths = np.zeros(env.num_envs, np.int64)
        self._empty_infos: list[dict[str, Any]] = [{} for _ in range(env.num_envs)]
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> NDArray[np.float32]:
        """Begin a new episode in every lane, with any seed and options that have been set.

        Returns:
            The observations, as [lane, slot].

        Raises:
            SettingError: If lanes were given different options.
        """
        if any(options != self._options[0] for options in self._options):
            raise SettingError("give one set of reset options; each may hold a value for every lane")
        observations, _ = self.env.reset(seed=self._seeds[0], options=self._options[0] or None)
        self._reset_seeds()
        self._reset_options()
        self._episode_returns[:] = 0
        self._episode_lengths[:] = 0
        return np.asarray(observations)

    def step_async(self, actions: NDArray[np.int64]) -> None:
        """Keep actions for :meth:`step_wait` to play.

        Args:
            actions: One for each lane.
        """
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Play the actions that were kept. A lane that ends begins a new episode at once.

        Returns:
            Each lane's observation, its reward, whether its episode ended, and its info.
        """
        observations, rewards, dones, _, info = self.env.step(self._actions)
        infos = self._split_info(rewards, dones, info) if self._reports_infos else self._empty_infos
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        """Close the environment."""
        self.env.close()

    def action_masks(self) -> NDArray[np.bool_]:
        """Tell which actions are allowed, as ``MaskablePPO`` asks. Without a harness, every action is.

        Returns:
            The masks, as [lane, action].

        Raises:
            SettingError: If the bare environment's actions are continuous.
        """
        layer = self._find_layer_with("action_masks")
        if layer:
            return np.asarray(layer.action_masks())
        if not isinstance(self.action_space, Discrete):
            raise SettingError("masks are for discrete actions, and this environment's are continuous")
        return np.ones((self.num_envs, self.action_space.n), np.bool_)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Read an attribute of the outermost wrapper that has it, or of the environment.

        Args:
            attr_name: The attribute's name.
            indices: The lanes to answer for; by default all.

        Returns:
            The same value for each of those lanes.
        """
        owner = self._find_layer_with(attr_name) or self.env
        if attr_name == "action_masks":
            owner = self
        return [getattr(owner, attr_name)] * len(list(self._get_indices(indices)))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of the outermost wrapper that has it, or of the environment.

        Args:
            attr_name: The attribute's name.
            value: Its new value.
            indices: These must be all lanes, as they are one environment.
        """
        self._require_all_lanes(indices)
        setattr(self._find_layer_with(attr_name) or self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of the environment or of a wrapper once, for all lanes.

        Args:
            method_name: The method's name.
            *args: Its positional arguments.
            indices: These must be all lanes, except for ``action_masks``.
            **kwargs: Its keyword arguments.

        Returns:
            The same result for each lane or, for ``action_masks``, each lane's own mask.
        """
        if method_name == "action_masks":
            return list(self.action_masks()[list(self._get_indices(indices))])
        self._require_all_lanes(indices)
        (method,) = self.get_attr(method_name, 0)
        return [method(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type[Any], indices: VecEnvIndices = None) -> list[bool]:
        """Tell whether the environment is in a wrapper of some class.

        It always counts as a ``Monitor``, so that Stable-Baselines3 scores episodes by their own returns and not by
        normalised ones. Asking about that class turns ``infos`` on.

        Args:
            wrapper_class: The class to look for.
            indices: The lanes to answer for; by default all.

        Returns:
            The same answer for each of those lanes.
        """
        if wrapper_class is Monitor:
            self._reports_infos = True
            is_wrapped = True
        else:
            is_wrapped = any(isinstance(layer, wrapper_class) for layer in self._walk_layers())
        return [is_wrapped for _ in self._get_indices(indices)]

    def _split_info(
        self, rewards: NDArray[np.float64], dones: NDArray[np.bool_], info: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """Turn Gymnasium's one info of arrays into an info for each lane, which is empty unless that has ended."""
        self._episode_returns += rewards
        self._episode_lengths += 1
        ended = np.flatnonzero(dones)
        native_env = self.env.unwrapped
        if isinstance(native_env, PlacementVectorEnv):  # the true returns, whatever a wrapper did to rewards
            self._episode_returns[ended] = native_env.lanes.outcomes["episode_return"][ended]

        final_info = info.get("final_info", {})
        figures = {}
        for name, values in final_info.items():
            if not name.startswith("_"):
                is_present = final_info[f"_{name}"][ended]
                figures[name] = np.where(is_present, values[ended], np.array(None)).tolist()

        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for row, lane in enumerate(ended.tolist()):
            infos[lane] = {name: values[row] for name, values in figures.items()} | {
                "terminal_observation": info["final_obs"][lane],
                "TimeLimit.truncated": False,
                "episode": {"r": float(self._episode_returns[lane]), "l": int(self._episode_lengths[lane])},
            }
        self._episode_returns[ended] = 0
        self._episode_lengths[ended] = 0
        return infos

    def _walk_layers(self) -> Iterator[Any]:
        """Yield each wrapper from the outside in, and then the environment."""
        layer: Any = self.env
        while layer is not None:
            yield layer
            layer = getattr(layer, "env", None)

    def _find_layer_with(self, name: str) -> Any:
        """Find the outermost layer that has this attribute, if any does."""
        return next((layer for layer in self._walk_layers() if hasattr(layer, name)), None)

    def _require_all_lanes(self, indices: VecEnvIndices) -> None:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise SettingError("the lanes are one environment, so a change applies to all of them")
