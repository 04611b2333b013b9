"""What an action would gain in each of many states, under a harness's guards, and that by bins of an operand."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness_factory.factories.query_results import GainBin, Occasion
from harness_factory.language import Harness
from harness_factory.trainers.rehearsal import Period, Rehearsal
from lob_gym import Simulator, View
from lob_gym.evaluation import Arena, estimate
from lob_gym.evaluation.operands import read_operand
from lob_gym.sim import BUILT_IN, Batch, Records
from lob_gym.sim.branching import Base, follow
from lob_gym.sim.guards import Condition, Guard

_EDGES = (0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 0.997)
"""The quantiles between bins. A guard pays in the tails, which equal bins would hide."""
_STATES_AN_EPISODE = 10
_EVENTS_AN_EPISODE = 5
_DECIMALS = 5
"""Values that differ by less share a bin, so that none is spent on what is left of a decayed sum."""
_CANCELLING = View(levels=1, guards=(Guard.parse("WHEN TIME_LEFT > -1 THEN CANCEL"),), known=BUILT_IN)


class _Sample(NamedTuple):
    period: Period
    states: Records
    gains: NDArray[np.float64]
    blocks: NDArray[np.int64]


class ActionGains:
    """Paired rollouts: from states that a base reaches under some guards, one action once, and then the base again.

    The guards are off from that decision to the next, as they would be if a first guard had taken the action. For a
    market maker, only its bid is tried, and its ask goes on as usual.

    Args:
        rehearsal: It has the episodes.
        harness: It has the guards.
        bases: What stands in for the agent in each period.
        action: The action to try, or ``None`` to withdraw the order until the next decision.
        at: Where the states lie: just after the market's events, as a guard meets them, or at the agent's decisions.
    """

    def __init__(
        self, rehearsal: Rehearsal, harness: Harness, bases: Sequence[Base], action: int | None, at: Occasion
    ) -> None:
        self._arena = Arena(rehearsal.simulator, dataclasses.replace(harness, guards=()).compile())
        sample = _sample_at_events if at == "events" else _sample_at_decisions
        self._samples = [
            sample(rehearsal.simulator, rehearsal.view(harness, period), base, action, period)
            for period, base in zip(rehearsal.periods, bases, strict=True)
            if len(period.episodes)
        ]

    def _read(self, operand: str) -> NDArray[np.float32]:
        return np.concatenate(
            [
                read_operand(self._arena, operand, sample.states, sample.period.fitted_on.for_later)
                for sample in self._samples
            ]
        )

    def states_where(self, conditions: Sequence[Condition]) -> NDArray[np.bool_]:
        """Find the states in which all of these conditions hold."""
        holds = np.ones(sum(len(sample.states) for sample in self._samples), np.bool_)
        for condition in conditions:
            values = self._read(condition.operand)
            threshold = condition.require_threshold()
            holds &= values > threshold if condition.above else values < threshold
        return holds

    def by_bins(self, operand: str, kept: NDArray[np.bool_]) -> Iterator[GainBin]:
        """Yield the mean gain in each bin of an operand, from the lowest, in some states. Equal values share one."""
        if not kept.any():
            return
        values = self._read(operand)[kept].astype(np.float64).round(_DECIMALS) + 0.0
        gains = np.concatenate([sample.gains for sample in self._samples])[kept]
        blocks = np.concatenate([sample.blocks for sample in self._samples])[kept]
        edges = np.quantile(values, _EDGES, method="lower")
        # A value that many states share has a bin to itself, so that it does not swallow a tail.
        shared = edges[:-1][np.diff(edges) == 0]
        bins = np.searchsorted(edges, values) + np.searchsorted(shared, values, "right")
        for number in np.unique(bins):
            chosen = bins == number
            yield GainBin(
                low=float(values[chosen].min()),
                high=float(values[chosen].max()),
                share=float(chosen.mean()),
                gain=estimate(gains[chosen], blocks[chosen]),
            )


def _sample_at_decisions(
    simulator: Simulator, view: View, base: Base, action: int | None, period: Period
) -> _Sample:
    batch = simulator.begin(period.episodes, view)
    every = math.ceil(simulator.task.decisions / _STATES_AN_EPISODE)
    lanes = []
    states = []
    returns = []
    for decision in range(simulator.task.decisions):
        live = batch.live
        if not len(live):
            break
        if decision % every == 0:
            lanes.append(live)
            states.append(batch.agent_states[live])
            returns.append(_try_action(batch[live], view, base, action))
        batch.step(follow(base, batch, live), lanes=live)
    numbers = np.concatenate(lanes)
    gains = np.concatenate(returns) - batch.outcomes["episode_return"][numbers]
    joined = np.concatenate(states, dtype=batch.agent_states.dtype)
    return _Sample(period, joined, gains, period.episodes["block"][numbers])


def _sample_at_events(
    simulator: Simulator, view: View, base: Base, action: int | None, period: Period
) -> _Sample:
    episodes, stops = _time_episodes_to_events(simulator, period.episodes)
    batch = simulator.begin(episodes, view)
    for decision in range(simulator.task.decisions - 1):
        lanes = np.flatnonzero(stops > decision)
        batch.step(follow(base, batch, lanes), lanes=lanes)
    live = batch.live
    tried = _try_action(batch[live], view, base, action)
    return _Sample(
        period, batch.agent_states[live], tried - _play_on(batch[live], base), episodes["block"][live]
    )


def _time_episodes_to_events(simulator: Simulator, usual: Records) -> tuple[Records, NDArray[np.int64]]:
    """Make episodes within the span of the usual ones, each with one decision that falls as an event is heard of.

    Returns:
        The episodes, and the number of that decision in each.
    """
    task = simulator.task
    random = np.random.default_rng(0)
    parts = []
    stops = []
    for number in np.unique(usual["tape"]):
        on_tape = usual[usual["tape"] == number]
        times_ns = simulator.market.tapes[number].events["time"]
        first, end = np.searchsorted(times_ns, on_tape["start_ns"][[0, -1]] + [0, task.horizon_ns])
        count = _EVENTS_AN_EPISODE * len(on_tape) if end > first else 0
        decisions = random.integers(task.decisions, size=count)
        heard_ns = times_ns[np.sort(random.integers(first, max(end, first + 1), count))]
        heard_ns = heard_ns + task.feed_delays.values_ns[-1]
        starts_ns = heard_ns - task.horizon_ns * decisions // task.decisions

        episodes = on_tape.take(np.searchsorted(on_tape["start_ns"], starts_ns), mode="clip")
        episodes["start_ns"] = starts_ns
        episodes["sign"] = random.choice([1, -1], count)
        is_within = (on_tape["start_ns"][0] <= starts_ns) & (starts_ns <= on_tape["start_ns"][-1])
        kept = is_within & simulator.allows(episodes)
        parts.append(episodes[kept])
        stops.append(decisions[kept])
    return np.concatenate(parts), np.concatenate(stops)


def _try_action(batch: Batch, view: View, base: Base, action: int | None) -> NDArray[np.float64]:
    if action is None:
        batch.guard(_CANCELLING)
        batch.step(follow(base, batch, batch.live))
    else:
        batch.mute_guards()
        batch.step(np.full(len(batch), action))
    batch.guard(view)
    return _play_on(batch, base)


def _play_on(batch: Batch, base: Base) -> NDArray[np.float64]:
    while len(batch.live):
        batch.step(follow(base, batch, batch.live), lanes=batch.live)
    return np.array(batch.outcomes["episode_return"])
