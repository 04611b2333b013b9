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
_ROUNDS = 12
_FEWEST_ROLLOUTS = 48
_FEWEST_LANES = 8


@dataclass(frozen=True)
class Recipe:
    """The settings with which one algorithm is trained."""

    steps: int
    """By default."""
    lanes: int
    rollout: int
    """Steps of each lane between updates."""
    learning_rate: float
    """At the start. It falls to nothing, round by round."""
    settings: Mapping[str, Any]
    """For the algorithm's constructor."""
    batches: int = 1
    """That PPO cuts a rollout into, or that DQN and SAC draw after one."""
    hidden: tuple[int, ...] = (32, 32)
    weight_decay: float = 0.01
    hedged: bool = True
    reward_spread: float = 1.0
    """The standard deviation to which returns are scaled: a random agent's or, for a parent order, TWAP's."""
    continuous: bool = False
    """Whether an action is two numbers, a price and a quantity."""


_GRADIENT = {"gae_lambda": 0.6, "ent_coef": 0.01}
_PPO = Recipe(
    steps=800_000,
    lanes=1024,
    rollout=16,
    learning_rate=3e-3,
    settings=_GRADIENT | {"n_epochs": 5},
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
        settings=_GRADIENT | {"normalize_advantage": True},
        weight_decay=0.1,
    ),
    # Small rewards keep DQN's Huber loss quadratic, so that it learns mean costs and not medians.
    "dqn": Recipe(
        steps=600_000, lanes=256, rollout=4, learning_rate=2e-3, settings={}, batches=2, reward_spread=0.25
    ),
    "maskable-ppo": _PPO,
}
_PARENT_PPO = replace(
    _PPO,
    steps=2_400_000,
    learning_rate=5e-3,
    settings={**_PPO.settings, "gae_lambda": 0.5},
    weight_decay=0.1,
    reward_spread=3.0,
)
PARENT_RECIPES = RECIPES | {
    "ppo": _PARENT_PPO,
    "maskable-ppo": _PARENT_PPO,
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


@dataclass(frozen=True)
class RoundPlan:
    """How a number of steps is laid out. A checkpoint follows each round."""

    rounds: int
    lanes: int
    round_steps: int

    @classmethod
    def of(cls, recipe: Recipe, steps: int) -> RoundPlan:
        """A short training gets fewer lanes, so that it still has updates enough to learn from."""
        if not 1 <= steps <= MAX_STEPS:
            raise SettingError(f"the number of steps is {steps:,}; it must be from 1 to {MAX_STEPS:,}")
        lanes = min(recipe.lanes, max(_FEWEST_LANES, steps // (_FEWEST_ROLLOUTS * recipe.rollout)))
        rollouts = math.ceil(steps / (lanes * recipe.rollout))
        rounds = max(1, min(_ROUNDS, rollouts // 4), math.ceil(steps / recipe.steps * _ROUNDS))
        return cls(rounds, lanes, round(rollouts / rounds) * lanes * recipe.rollout)

    @property
    def steps(self) -> int:
        """Those asked for, to the nearest whole rollout in each round."""
        return self.rounds * self.round_steps


def recipe_for(algorithm: str, task: Task) -> Recipe:
    if algorithm not in (recipes := PARENT_RECIPES if task.parent else RECIPES):
        raise SettingError(f"no algorithm for this task is named {algorithm!r}; use {', '.join(recipes)}")
    return recipes[algorithm]


def require_sb3(what: str) -> None:
    if not all(importlib.util.find_spec(module) for module in ("stable_baselines3", "sb3_contrib")):
        raise MissingExtraError(what, "sb3")
