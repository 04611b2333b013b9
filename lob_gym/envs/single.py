"""The Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from lob_gym.data import Data, Split
from lob_gym.envs.common import (
    Observation,
    action_number,
    action_space_of,
    box,
    start_info,
    step_result,
)
from lob_gym.envs.rendering import RENDERING, check_render_mode, rendered
from lob_gym.sim import Market, Simulator, Task
from lob_gym.sim.lanes import Lanes
from lob_gym.sim.starts import episodes_of


class PlacementEnv(gym.Env[Observation, Any]):
    """Buy or sell a quantity before a deadline, against replayed order-book events.

    ## Description
    A resting order is cheaper than crossing the spread, but may not fill, and fills mostly when the price
    moves against it. Nobody answers our order, unless ``reaction=True``.

    ``LOBParentOrder-v0`` works a large order in children, with reaction, refill and impact on.

    ## Action space
    ``Discrete(8)``: see :class:`lob_gym.Action`. Choosing the price already resting keeps its place.
    A parent order has ``Discrete(48)``, of :class:`lob_gym.ParentAction`; or, with ``continuous=True``, a ``Box``
    of a price and a quantity, each from -1 to 1.

    ## Observation space
    A float32 ``Box`` of the agent's own state and ten book levels, relative to its side. ``slots`` names them.
    A parent order adds its progress and the market's volume.

    ## Rewards
    ``shortfall``: an episode's rewards sum to minus its implementation shortfall, fees included, in bps.
    ``markout``: fills against the mid at the deadline, less a tick a share unfilled, in currency a share.

    ## Starting state
    A random side, at a random time of the split; or ``options={"time": 36000.0, "side": "buy"}``.

    ## Episode end
    It terminates when all is filled, or at the deadline, when the rest crosses. It is never truncated.

    ## Arguments
    - ``data`` and ``split``: as for :class:`lob_gym.Market`.
    - ``render_mode``: ``ansi`` for the book as text, or ``rgb_array`` for a picture of the episode so far.
    - ``continuous``: whether a parent order's actions are continuous.
    - All others are settings of :class:`lob_gym.Task`.

    ## Version history
    v0: the first.
    """

    metadata = RENDERING

    def __init__(
        self,
        data: Data = None,
        split: Split = "train",
        *,
        render_mode: str | None = None,
        continuous: bool = False,
        **task: Any,
    ) -> None:
        check_render_mode(render_mode)
        settings = Task(**task)  # checked before any data is read
        self.simulator = Simulator(Market(data, split), settings)
        self.task = self.simulator.task
        self.render_mode = render_mode
        self.continuous = continuous
        self._kind = self.task.kind
        self.slots = self._kind.bare_names
        self.observation_space = box(len(self.slots))
        self.action_space = action_space_of(self.task, continuous)
        self.lanes = Lanes.idle(self.simulator, 1)
        self.actions: list[int] = []
        """The current episode's actions so far."""
        self._running = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Begin an episode. ``options`` may fix its ``time``, ``side`` and ``tape``, and the rest is drawn."""
        if seed is not None:
            super().reset(seed=seed)
            self.lanes.seed(seed)
        rows = self.lanes.reset(options)
        self.actions = []
        self._running = True
        return rows[0], start_info(self.lanes.agent_states, 0, self.simulator.market.labels, self._kind)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """Make one decision, and play on to the next or to the episode's end."""
        if not self._running:
            raise ResetNeeded("no episode is under way: call reset()")
        number = action_number(action, self._kind, self.continuous)
        row = self.lanes.step_one(number)
        self.actions.append(number)
        reward, done, info = step_result(self.lanes.outcomes, 0, self._kind)
        self._running = not done
        return row, reward, done, False, info

    def render(self) -> Any:
        """Give the ladder as text, or a picture of the episode so far. Neither shows anything after the clock."""
        if self.render_mode is None:
            gym.logger.warn("render() needs gym.make(..., render_mode='ansi') or 'rgb_array'")
            return None
        if not (self._running or self.actions):
            raise ResetNeeded("call reset() before render()")
        return rendered(self.lanes, 0, self.actions, self.render_mode)

    def counterfactuals(self) -> NDArray[np.float64]:
        """Give the return that each action, repeated at every decision, would have had in the episode just ended.

        They are played without guards.
        """
        if self._running or not self.actions:
            raise RuntimeError(
                "counterfactuals look ahead, so they are given only once the episode has ended"
            )
        returns: NDArray[np.float64] = self.simulator.counterfactuals(episodes_of(self.lanes.agent_states))[0]
        return returns
