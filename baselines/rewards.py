"""A training reward of the user's. Agents learn from it; no score is ever made of it."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym import Action, ParentAction, SettingError, Simulator, Task
from lob_gym.evaluation import Arena, Run
from lob_gym.evaluation.sampling import thinned
from lob_gym.sim import Batch, Records
from lob_gym.tasks.slots import OWN_NAMES

Floats = NDArray[np.float64]
_TIME, _QUANTITY = OWN_NAMES.index("time_left"), OWN_NAMES.index("quantity_left")
_IN_BPS = ("reward", "shortfall_bps", "spread_bps", "fee_bps", "timing_bps", "impact_bps")
_PROBES, _CALIBRATING_EPISODES, _LEAST_SLOPE = 4096, 1000, 1e-3


@dataclass(frozen=True)
class TrainingStep:
    """One step of many episodes, an entry for each. Quantities and times are fractions of the whole task."""

    reward: Floats
    """The environment's own, in bps."""
    action: NDArray[np.int64]
    done: NDArray[np.bool_]
    seconds: Floats
    """Between two decisions."""
    quantity_before: Floats
    """Unfilled at the decision."""
    quantity_left: Floats
    """Unfilled after the step, which is 0 once the episode has ended."""
    time_left: Floats
    """After the step."""
    shortfall_bps: Floats
    """The episode's cost so far."""
    fill_ratio: Floats
    """Filled passively so far."""
    at_deadline: Floats
    """Crossed at the deadline."""
    spread_bps: Floats
    fee_bps: Floats
    timing_bps: Floats
    impact_bps: Floats
    """These four are the parts of ``shortfall_bps``."""

    @property
    def price(self) -> NDArray[np.int64]:
        """The action as an ``Action``, without a parent order's quantity."""
        return self.action % len(Action)

    @classmethod
    def of(
        cls,
        task: Task,
        before: NDArray[np.float32],
        actions: ArrayLike,
        outcomes: Records,
        after: NDArray[np.float32],
    ) -> TrainingStep:
        """From the own slots before and after a step, and its outcomes. ``after`` is not read where it ended."""
        done = outcomes["done"] == 1
        steps_left = np.rint(before[:, _TIME].astype(np.float64) * task.decisions) - 1
        return cls(
            action=np.array(actions, np.int64),
            done=done,
            seconds=np.full(len(done), task.horizon / task.decisions),
            quantity_before=before[:, _QUANTITY].astype(np.float64),
            quantity_left=np.where(done, 0, after[:, _QUANTITY]).astype(np.float64),
            time_left=steps_left / task.decisions,
            at_deadline=outcomes["at_deadline"] / outcomes["size"],
            **{name: outcomes[name].copy() for name in (*_IN_BPS, "fill_ratio")},
        )


def _probe() -> TrainingStep:
    """Made-up steps that are the same on every machine, with costs from tiny to huge."""

    def drawn(name: str) -> Floats:
        content = hashlib.shake_128(name.encode()).digest(2 * _PROBES)
        return np.asarray(np.frombuffer(content, "<u2") / 2**16)

    def bps(name: str) -> Floats:
        return np.asarray(np.ldexp(drawn(name) - 0.5, (drawn(f"{name} scale") * 16).astype(np.int32) - 4))

    fractions = ("quantity_before", "quantity_left", "time_left", "fill_ratio", "at_deadline")
    return TrainingStep(
        **{name: bps(name) for name in _IN_BPS},
        action=(drawn("action") * len(ParentAction)).astype(np.int64),
        done=drawn("done") < 0.5,
        seconds=np.abs(bps("seconds")) + 0.01,
        **{
            name: np.clip(1.25 * drawn(name) - 0.125, name == "quantity_before" and 0.01, 1)
            for name in fractions
        },
    )


@dataclass(frozen=True)
class TrainingReward:
    """A function from a :class:`TrainingStep` to a reward for each of its entries."""

    name: str
    function: Callable[[TrainingStep], ArrayLike]

    def __call__(self, step: TrainingStep) -> Floats:
        rewards = np.asarray(self.function(step), np.float64)
        if rewards.shape != step.reward.shape:
            raise SettingError(
                f"the training reward {self.name} gave shape {rewards.shape} for {len(step.reward):,} steps; it must "
                "give one number for each, such as step.reward - 0.1 * step.quantity_left**2"
            )
        if not np.isfinite(rewards).all():
            raise SettingError(f"the training reward {self.name} gave NaN, an infinity or None")
        return rewards

    @functools.cached_property
    def label(self) -> str:
        """Its name, and a hash of what it gives for fixed steps. So another weight is another reward."""
        rewards = self(_probe())
        if not np.array_equal(rewards, self(_probe())):
            raise SettingError(
                f"the training reward {self.name} must give the same rewards for the same steps"
            )
        if not np.ptp(rewards):
            raise SettingError(f"the training reward {self.name} is the same for every step")
        return f"{self.name}#{zlib.crc32(rewards.astype('<f4').tobytes()):08x}"

    def returns(self, arena: Arena, run: Run, scale: float = 1.0) -> Floats:
        """What each episode of a run earned of it."""
        outcomes = Rewarded(arena.simulator, self, scale).play(run.episodes, run.actions, arena.view)
        return np.array(outcomes["episode_return"])

    def scale_on(self, simulator: Simulator, episodes: Records) -> float:
        """The factor that makes the mid's move count in it as it does in the shortfall.

        No factor changes the best policy. But learners take the mid's noise out of their targets in bps, and
        that would add noise to a reward in any other unit.
        """
        if len(episodes := thinned(episodes, 1 + len(episodes) // _CALIBRATING_EPISODES)) < 2:
            return 1.0
        plain, own = simulator.counterfactuals(episodes), Rewarded(simulator, self).counterfactuals(episodes)
        if not (plain.std(axis=0).any() and own.std()):
            return 1.0
        exposed = plain.std(axis=0).argmax()  # the action that waits longest
        moves = plain[:, exposed] - plain[:, exposed].mean()
        slope = moves @ own[:, exposed] / (moves @ moves)
        return float(1 / max(slope, _LEAST_SLOPE * own.std() / plain.std()))


class Rewarded(Simulator):
    """A simulator whose batches give a training reward as ``reward`` and ``episode_return``. For learning only."""

    def __init__(self, plain: Simulator, reward: TrainingReward, scale: float = 1.0) -> None:
        vars(self).update(vars(plain))
        self.plain, self.reward, self.scale = plain, reward, scale

    def __reduce__(self) -> Any:
        return Rewarded, (self.plain, self.reward, self.scale)

    def begin(self, *arguments: Any, **settings: Any) -> Batch:
        return _RewardedBatch.of(super().begin(*arguments, **settings))

    def every_action(self, episodes: Records) -> Records:
        return np.stack([self.play(episodes, action) for action in self.task.actions], axis=1)


class _RewardedBatch(Batch):
    simulator: Rewarded

    @classmethod
    def of(cls, batch: Batch) -> _RewardedBatch:
        return cls(**{field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)})

    def __getitem__(self, lanes: NDArray[np.intp]) -> Batch:
        return self.of(super().__getitem__(lanes))

    def step(
        self, actions: ArrayLike, delays: ArrayLike | None = None, lanes: ArrayLike | None = None
    ) -> None:
        chosen = self.numbers(lanes)
        live = chosen[playing := np.isin(chosen, self.live)]
        before, so_far = self.agent_states["own"][live], self.outcomes["episode_return"][live]
        super().step(actions, delays, lanes)
        if len(live):
            played = self.simulator.task.kind.check_actions(actions, len(chosen))[playing]
            after = played, self.outcomes[live], self.agent_states["own"][live]
            step = TrainingStep.of(self.simulator.task, before, *after)
            self.outcomes["reward"][live] = rewards = self.simulator.scale * self.simulator.reward(step)
            self.outcomes["episode_return"][live] = so_far + rewards
