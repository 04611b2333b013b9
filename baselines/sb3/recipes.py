"""Each algorithm's settings, chosen on train and validation splits. Importing this needs no torch."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lob_gym import SettingError, Task
from lob_gym.errors import MissingExtraError

MAX_STEPS = 10**10
_USUAL_ROUNDS = 12
"""A training of the recipe's own length has this many."""
_FEWEST_ROLLOUTS = 48
_FEWEST_ROLLOUTS_A_ROUND = 4
_FEWEST_LANES = 8


@dataclass(frozen=True)
class Recipe:
    """The settings with which one algorithm is trained.

    Attributes:
        steps: The length of a training, unless another is asked for.
        lanes: How many episodes are played at once.
        rollout: The steps of each lane between two updates.
        learning_rate: That of the first round. It falls evenly towards nothing, round by round.
        settings: Further keyword arguments for the algorithm's constructor.
        batches: The number of minibatches that PPO cuts a rollout into, or that DQN and SAC draw after one.
        hidden: The widths of the hidden layers.
        weight_decay: That of the AdamW optimiser.
        hedged: Whether a control variate takes the mid's unforeseen move out of the rewards.
        reward_spread: The standard deviation to which returns are scaled: a random agent's or, for a task that has
            schedules, TWAP's.
        continuous: Whether an action is two numbers, a price and a quantity.

    Example:
        >>> import dataclasses
        >>> from baselines.sb3.recipes import recipe_for
        >>> from lob_gym import Task
        >>> recipe = dataclasses.replace(recipe_for("ppo", Task()), hedged=False)
        >>> recipe.lanes, recipe.hidden
        (1024, (32, 32))
    """

    steps: int
    lanes: int
    rollout: int
    learning_rate: float
    settings: Mapping[str, Any]
    batches: int = 1
    hidden: tuple[int, ...] = (32, 32)
    weight_decay: float = 0.01
    hedged: bool = True
    reward_spread: float = 1.0
    continuous: bool = False


_POLICY_GRADIENT = {"gae_lambda": 0.6, "ent_coef": 0.01}
_PPO = Recipe(
    steps=800_000,
    lanes=1024,
    rollout=16,
    learning_rate=3e-3,
    settings=_POLICY_GRADIENT | {"n_epochs": 5},
    batches=8,
    weight_decay=0.3,
)
RECIPES = {
    "ppo": _PPO,
    "a2c": Recipe(
        steps=1_000_000,
        lanes=512,
        rollout=4,
        learning_rate=1e-2,
        settings=_POLICY_GRADIENT | {"normalize_advantage": True},
        weight_decay=0.1,
    ),
    # Small rewards keep DQN's Huber loss quadratic, so that it learns mean costs and not medians.
    "dqn": Recipe(
        steps=600_000, lanes=256, rollout=4, learning_rate=2e-3, settings={}, batches=2, reward_spread=0.25
    ),
    "maskable-ppo": _PPO,
}
"""Every kind of task has these, unless one below replaces them."""

_LONG_PPO = replace(
    _PPO,
    steps=2_400_000,
    learning_rate=5e-3,
    settings={**_PPO.settings, "gae_lambda": 0.5},
    weight_decay=0.1,
    reward_spread=3.0,
)
_RECIPES_FOR_MANY_ACTIONS = {"ppo": _LONG_PPO, "maskable-ppo": _LONG_PPO}
"""A parent order and a market maker have many times as many actions, and they take longer to tell apart."""

_CONTINUOUS_RECIPES = {
    "sac": Recipe(
        steps=500_000,
        lanes=128,
        rollout=4,
        learning_rate=2e-3,
        settings={"ent_coef": 0.01, "tau": 0.05},
        batches=4,
        reward_spread=3.0,
        continuous=True,
    ),
}

PARENT_RECIPES = RECIPES | _RECIPES_FOR_MANY_ACTIONS | _CONTINUOUS_RECIPES
"""It has every algorithm, as a task with both quantities and continuous actions trains it."""


@dataclass(frozen=True)
class RoundPlan:
    """How a training's steps are laid out in rounds. A checkpoint follows each round.

    Attributes:
        rounds: How many there are.
        lanes: How many episodes are played at once.
        round_steps: The steps of one round, over all lanes.
    """

    rounds: int
    lanes: int
    round_steps: int

    @classmethod
    def of(cls, recipe: Recipe, steps: int) -> RoundPlan:
        """Lay out so many steps. A short training gets fewer lanes, so that it still has updates enough."""
        if not 1 <= steps <= MAX_STEPS:
            raise SettingError(f"the number of steps is {steps:,}; it must be from 1 to {MAX_STEPS:,}")
        affordable_lanes = steps // (_FEWEST_ROLLOUTS * recipe.rollout)
        lanes = min(recipe.lanes, max(_FEWEST_LANES, affordable_lanes))
        rollout_steps = lanes * recipe.rollout
        rollouts = math.ceil(steps / rollout_steps)
        rounds_if_short = min(_USUAL_ROUNDS, rollouts // _FEWEST_ROLLOUTS_A_ROUND)
        rounds_if_long = math.ceil(steps / recipe.steps * _USUAL_ROUNDS)
        rounds = max(1, rounds_if_short, rounds_if_long)
        return cls(rounds, lanes, round(rollouts / rounds) * rollout_steps)

    @property
    def steps(self) -> int:
        """The steps that will be taken: those asked for, to the nearest whole rollout in each round."""
        return self.rounds * self.round_steps


def recipe_for(algorithm: str, task: Task) -> Recipe:
    """Look up an algorithm's settings for a task, and refuse one that cannot play it."""
    recipes = dict(RECIPES)
    if task.kind.schedules:
        recipes |= _RECIPES_FOR_MANY_ACTIONS
    if task.kind.has_continuous_actions and not task.ladder:
        recipes |= _CONTINUOUS_RECIPES
    if algorithm not in recipes:
        raise SettingError(f"no algorithm for this task is named {algorithm!r}; use {', '.join(recipes)}")
    return recipes[algorithm]


def require_sb3(what: str) -> None:
    """Refuse to go on if the ``sb3`` extra is not installed. ``what`` names the thing that needs it."""
    if not all(importlib.util.find_spec(module) for module in ("stable_baselines3", "sb3_contrib")):
        raise MissingExtraError(what, "sb3")
