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

from lob_gym import SettingError, Simulator, Task, View
from lob_gym.evaluation import Arena, Run
from lob_gym.evaluation.sampling import thinned
from lob_gym.sim import Batch, Records
from lob_gym.tasks.actions import PRICE_COUNT
from lob_gym.tasks.slots import OWN_NAMES

Floats = NDArray[np.float64]

_TIME_LEFT = OWN_NAMES.index("time_left")
_QUANTITY_LEFT = OWN_NAMES.index("quantity_left")
_FIELDS_IN_BPS = ("reward", "shortfall_bps", "spread_bps", "fee_bps", "timing_bps", "impact_bps")
_PROBE_STEPS = 4096
_PROBE_ACTIONS = 48
"""Saved agents hold labels that were made from the probe steps, so neither of these may change."""
_EPISODES_TO_FIT_SCALE = 1000
_LEAST_SLOPE = 1e-3
"""It is relative to the ratio of the two rewards' standard deviations, and bounds the scale."""


@dataclass(frozen=True)
class TrainingStep:
    """One step of many episodes. Each field has an entry for each episode.

    Attributes:
        reward: The environment's own reward, in bps, or a market maker's profit.
        action: The action that was played.
        done: Whether the episode has ended.
        seconds: The time between two decisions.
        quantity_before: The fraction of the order that was unfilled at the decision.
        quantity_left: The fraction that is unfilled after the step, which is 0 once the episode has ended.
        time_left: The fraction of the horizon that is left after the step.
        shortfall_bps: The episode's cost so far.
        fill_ratio: The fraction that has been filled passively so far.
        at_deadline: The fraction that was crossed at the deadline.
        spread_bps: The part of ``shortfall_bps`` that is the spread.
        fee_bps: The part that is fees.
        timing_bps: The part that is the market's own move.
        impact_bps: The part that is our impact.
        inventory: What a market maker holds after the step, in quotes. For any other task it is 0.
    """

    reward: Floats
    action: NDArray[np.int64]
    done: NDArray[np.bool_]
    seconds: Floats
    quantity_before: Floats
    quantity_left: Floats
    time_left: Floats
    shortfall_bps: Floats
    fill_ratio: Floats
    at_deadline: Floats
    spread_bps: Floats
    fee_bps: Floats
    timing_bps: Floats
    impact_bps: Floats
    inventory: Floats

    @property
    def price(self) -> NDArray[np.int64]:
        """The action as an ``Action``, without any quantity."""
        return self.action % PRICE_COUNT

    @classmethod
    def of(
        cls,
        task: Task,
        before: NDArray[np.float32],
        actions: ArrayLike,
        outcomes: Records,
        after: NDArray[np.float32],
    ) -> TrainingStep:
        """Describe a step that some lanes have taken.

        Args:
            task: The task that they play.
            before: Their own state at the decision, as [lane, slot].
            actions: What they played.
            outcomes: The step's outcomes.
            after: Their own state after it. It is not read where the episode has ended.

        Returns:
            The step, which shares no array with the arguments.
        """
        done = outcomes["done"] == 1
        later_decisions = task.decisions_left(before[:, _TIME_LEFT]) - 1
        return cls(
            action=np.array(actions, np.int64),
            done=done,
            seconds=np.full(len(done), task.horizon / task.decisions),
            quantity_before=before[:, _QUANTITY_LEFT].astype(np.float64),
            quantity_left=np.where(done, 0, after[:, _QUANTITY_LEFT]).astype(np.float64),
            time_left=later_decisions / task.decisions,
            fill_ratio=outcomes["fill_ratio"].copy(),
            at_deadline=outcomes["at_deadline"] / outcomes["size"],
            inventory=outcomes["inventory"] / outcomes["size"] if task.quoting else np.zeros(len(done)),
            **{name: outcomes[name].copy() for name in _FIELDS_IN_BPS},
        )


def _make_probe_steps() -> TrainingStep:
    """Make up steps that are the same on every machine, with costs from tiny to huge."""

    def draw_uniform(name: str) -> Floats:
        content = hashlib.shake_128(name.encode()).digest(2 * _PROBE_STEPS)
        return np.asarray(np.frombuffer(content, "<u2") / 2**16)

    def draw_any_size(name: str) -> Floats:
        exponents = (draw_uniform(f"{name} scale") * 16).astype(np.int32) - 4
        return np.asarray(np.ldexp(draw_uniform(name) - 0.5, exponents))

    def draw_fraction(name: str, least: float = 0.0) -> Floats:
        """About a tenth of these are at each end of their range."""
        return np.clip(1.25 * draw_uniform(name) - 0.125, least, 1)

    return TrainingStep(
        action=(draw_uniform("action") * _PROBE_ACTIONS).astype(np.int64),
        done=draw_uniform("done") < 0.5,
        seconds=np.abs(draw_any_size("seconds")) + 0.01,
        quantity_before=draw_fraction("quantity_before", least=0.01),
        quantity_left=draw_fraction("quantity_left"),
        time_left=draw_fraction("time_left"),
        fill_ratio=draw_fraction("fill_ratio"),
        inventory=10 * draw_fraction("inventory") - 5,
        at_deadline=draw_fraction("at_deadline"),
        **{name: draw_any_size(name) for name in _FIELDS_IN_BPS},
    )


@dataclass(frozen=True)
class TrainingReward:
    """A user's reward.

    Attributes:
        name: What messages and labels call it.
        function: From a :class:`TrainingStep` to a reward for each of its entries.
    """

    name: str
    function: Callable[[TrainingStep], ArrayLike]

    def __call__(self, step: TrainingStep) -> Floats:
        """Call the function, and refuse anything but one finite number for each entry."""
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
        """Its name, and a hash of what it gives for fixed steps. So another coefficient makes another reward."""
        rewards = self(_make_probe_steps())
        if not np.array_equal(rewards, self(_make_probe_steps())):
            raise SettingError(
                f"the training reward {self.name} must give the same rewards for the same steps"
            )
        if not np.ptp(rewards):
            raise SettingError(f"the training reward {self.name} is the same for every step")
        return f"{self.name}#{zlib.crc32(rewards.astype('<f4').tobytes()):08x}"

    def returns(self, arena: Arena, run: Run, scale: float = 1.0) -> Floats:
        """Play a run's actions again, and give what each episode earns of this reward, times ``scale``."""
        outcomes = RewardedSimulator(arena.simulator, self, scale).play(run.episodes, run.actions, arena.view)
        return np.array(outcomes["episode_return"])

    def scale_on(self, simulator: Simulator, episodes: Records) -> float:
        """Find the factor that makes the mid's move count in this reward as it does in the shortfall.

        No factor changes the best policy. But learners take the mid's noise out of their targets in bps, and
        that would add noise to a reward in any other unit.
        """
        episodes = thinned(episodes, 1 + len(episodes) // _EPISODES_TO_FIT_SCALE)
        if len(episodes) < 2:
            return 1.0
        plain_returns = simulator.counterfactuals(episodes)
        own_returns = RewardedSimulator(simulator, self).counterfactuals(episodes)
        deviations = plain_returns.std(axis=0)
        if not (deviations.any() and own_returns.std()):
            return 1.0
        slowest_action = deviations.argmax()  # it waits longest, so its return is mostly the mid's move
        moves = plain_returns[:, slowest_action] - plain_returns[:, slowest_action].mean()
        slope = moves @ own_returns[:, slowest_action] / (moves @ moves)
        return float(1 / max(slope, _LEAST_SLOPE * own_returns.std() / plain_returns.std()))


class RewardedSimulator(Simulator):
    """A simulator whose batches give a training reward as ``reward`` and ``episode_return``.

    It is for learning only.

    Args:
        plain: The simulator whose market and task it shares.
        reward: The user's reward.
        scale: The factor on that reward.
    """

    def __init__(self, plain: Simulator, reward: TrainingReward, scale: float = 1.0) -> None:
        vars(self).update(vars(plain))
        self.plain = plain
        self.reward = reward
        self.scale = scale

    def __reduce__(self) -> Any:
        return RewardedSimulator, (self.plain, self.reward, self.scale)

    def begin(self, *arguments: Any, **settings: Any) -> Batch:
        """Begin episodes as a plain simulator does, in a batch that pays the training reward."""
        return _RewardedBatch.of(super().begin(*arguments, **settings))

    def play(self, episodes: Records, actions: ArrayLike, view: View | None = None) -> Records:
        """Play episodes as a plain simulator does, but a decision at a time, as the reward is paid for each."""
        batch = self.begin(episodes, view)
        for column in self.check_plan(actions, len(episodes)).T:
            live = batch.live
            batch.step(column[live], lanes=live)
        return batch.outcomes

    def every_action(self, episodes: Records) -> Records:
        """Play each action throughout each episode, and give the outcomes as [episode, action]."""
        return np.stack([self.play(episodes, action) for action in self.task.actions], axis=1)


class _RewardedBatch(Batch):
    """A batch that overwrites the rewards in its outcomes after each step."""

    simulator: RewardedSimulator

    @classmethod
    def of(cls, batch: Batch) -> _RewardedBatch:
        return cls(**{field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)})

    def __getitem__(self, lanes: NDArray[np.intp]) -> Batch:
        return self.of(super().__getitem__(lanes))

    def step(
        self, actions: ArrayLike, delays: ArrayLike | None = None, lanes: ArrayLike | None = None
    ) -> None:
        simulator = self.simulator
        chosen = self.numbers(lanes)
        is_live = np.isin(chosen, self.live)
        live = chosen[is_live]
        own_before = self.agent_states["own"][live]
        returns_before = self.outcomes["episode_return"][live]
        super().step(actions, delays, lanes)
        if not len(live):
            return
        played = simulator.task.kind.check_actions(actions, len(chosen))[is_live]
        own_after = self.agent_states["own"][live]
        step = TrainingStep.of(simulator.task, own_before, played, self.outcomes[live], own_after)
        rewards = simulator.scale * simulator.reward(step)
        self.outcomes["reward"][live] = rewards
        self.outcomes["episode_return"][live] = returns_before + rewards
