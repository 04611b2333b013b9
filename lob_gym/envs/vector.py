"""The natively vectorised environment: one kernel call steps every lane."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from lob_gym.data import Data, Split
from lob_gym.envs.common import Observation, action_space_of, box
from lob_gym.envs.infos import Flags, Infos
from lob_gym.envs.rendering import RENDERING, check_render_mode, rendered
from lob_gym.errors import SettingError
from lob_gym.sim import Market, Simulator, Task
from lob_gym.sim.lanes import Lanes, Viewer
from lob_gym.sim.simulator import Numbers
from lob_gym.sim.starts import episodes_of
from lob_gym.sim.threads import thread_count

MAX_ENVS = 2**20
Step = tuple[Observation, NDArray[np.float64], Flags, Flags, dict[str, Any]]


class PlacementVectorEnv(VectorEnv[Any, Any, Any]):
    """``num_envs`` lanes of :class:`~lob_gym.envs.single.PlacementEnv`, with the same other arguments.

    Lane k, after ``reset(seed=s)``, plays the episodes of a single environment seeded with ``s + k``,
    whatever the number of ``threads``.

    Args:
        num_envs: From 1 to 1,048,576.
        threads: How many share each step. By default, one for each core that has enough lanes.
        autoreset_mode: When a lane that ends is reset. ``SAME_STEP``: at once, with its last observation in
            ``info["final_obs"]`` and its figures in ``info["final_info"]``. ``NEXT_STEP``: by the next step,
            which ignores its action. ``DISABLED``: by ``reset(options={"reset_mask": ended})``.
    """

    metadata = RENDERING | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(
        self,
        num_envs: int = 1,
        data: Data = None,
        split: Split = "train",
        *,
        threads: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: str | None = None,
        continuous: bool = False,
        **task: Any,
    ) -> None:
        if not 1 <= num_envs <= MAX_ENVS:
            raise SettingError(f"num_envs is {num_envs}; it must be from 1 to {MAX_ENVS:,}")
        check_render_mode(render_mode)
        self.autoreset_mode = _autoreset_mode_of(autoreset_mode)
        self.metadata = self.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = render_mode
        settings = Task(**task)  # checked before any data is read
        self.simulator = Simulator(Market(data, split), settings)
        self.task = self.simulator.task
        self.num_envs = num_envs
        self.continuous = continuous
        self.slots = self.task.kind.bare_names
        self.threads = thread_count(threads, num_envs)
        self.single_observation_space = box(len(self.slots))
        self.single_action_space = action_space_of(self.task, continuous)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.lanes = Lanes.idle(self.simulator, num_envs)
        self._started = False
        self._same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._infos = Infos(self.lanes, self._same_step)
        self._actions: dict[int, list[int]] = {}  # of each lane's episode so far, if they are to be rendered

    def reset(
        self, *, seed: int | list[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode in every lane, or in those of ``options["reset_mask"]``."""
        chosen = self.lanes_to_reset(options)
        is_partial = len(chosen) < self.num_envs
        if is_partial and not self._started:
            raise ResetNeeded("the first reset() must be of every lane")
        if seed is not None:
            self._seed_lanes(seed, chosen)
        episode_options = {key: value for key, value in (options or {}).items() if key != "reset_mask"}
        for key, value in episode_options.items():
            if is_partial and np.shape(value) == (self.num_envs,):
                episode_options[key] = np.asarray(value)[chosen]
        rows = self.lanes.reset(episode_options, chosen if is_partial else None)
        self.lanes.outcomes = self.lanes.outcomes.copy()  # the last step's info still reads the old ones
        self.lanes.outcomes[chosen] = 0
        self._started = True
        begun = np.isin(np.arange(self.num_envs), chosen)
        self._note_actions(None, begun)
        return rows, self._infos.of_reset(begun)

    def _seed_lanes(self, seed: int | list[int], chosen: Numbers) -> None:
        """Seed the chosen lanes, from a seed for each lane or from one that counts up by lane."""
        if isinstance(seed, list | tuple):
            if len(seed) != self.num_envs:
                raise SettingError(f"give one seed, or one for each of the {self.num_envs} environments")
            for k in chosen.tolist():
                if seed[k] is not None:
                    self.lanes.seed(seed[k], k, 1)
        elif len(chosen) < self.num_envs:
            for k in chosen.tolist():
                self.lanes.seed(seed + k, k, 1)
        else:
            super().reset(seed=seed)
            self.lanes.seed(seed)

    def lanes_to_reset(self, options: Mapping[str, Any] | None) -> Numbers:
        """List the lanes that a reset with these options begins anew."""
        if options is None or "reset_mask" not in options:
            return np.arange(self.num_envs)
        mask = np.asarray(options["reset_mask"])
        if mask.dtype != np.bool_ or mask.shape != (self.num_envs,) or not mask.any():
            raise SettingError(f"reset_mask must be {self.num_envs} booleans, of which at least one is true")
        return np.flatnonzero(mask)

    def step(self, actions: ArrayLike) -> Step:
        """Make one decision in every lane."""
        return self.step_checked(
            self.task.kind.check_actions(actions, self.num_envs, named_only=not self.continuous)
        )

    def step_checked(self, actions: NDArray[np.int64], viewer: Viewer | None = None) -> Step:
        """Step with the arguments of :meth:`Lanes.step_and_reset`, for a harness that sits directly on this."""
        if not self._started:
            raise ResetNeeded("call reset() before step()")
        if self.autoreset_mode is AutoresetMode.DISABLED and self.lanes.outcomes["done"].any():
            raise ResetNeeded('some lanes have ended: call reset(options={"reset_mask": ended}) first')
        rows = self.lanes.step_and_reset(actions, self.threads, self._same_step, viewer)
        rewards, terminated, truncated, begun, info = self._infos.of_step(rows[1])
        self._note_actions(actions, begun)
        return rows[0], rewards, terminated, truncated, info

    def _note_actions(self, actions: ArrayLike | None, begun: Flags) -> None:
        if self.render_mode is None:
            return
        if actions is not None:
            for k, action in enumerate(np.asarray(actions).tolist()):
                self._actions[k].append(action)
        for k in np.flatnonzero(begun).tolist():
            self._actions[k] = []

    def render(self) -> tuple[Any, ...] | None:
        """Give each lane's ladder as text, or a picture of its episode so far."""
        if self.render_mode is None:
            gym.logger.warn("render() needs gym.make_vec(..., render_mode='ansi') or 'rgb_array'")
            return None
        if not self._started:
            raise ResetNeeded("call reset() before render()")
        return tuple(
            rendered(self.lanes, k, self._actions[k], self.render_mode) for k in range(self.num_envs)
        )

    def counterfactuals(self) -> NDArray[np.float64]:
        """Give the return of each action, as [lane, action], where the last step ended an episode; NaN elsewhere."""
        ended = self.lanes.outcomes["done"] == 1
        returns = np.full((self.num_envs, len(self.task.actions)), np.nan)
        returns[ended] = self.simulator.counterfactuals(episodes_of(self.lanes.outcomes[ended]))
        return returns


def _autoreset_mode_of(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        modes = ", ".join(repr(known.value) for known in AutoresetMode)
        raise SettingError(f"autoreset_mode is {mode!r}; give an AutoresetMode, or {modes}") from None
