"""What an action would gain in each of many states, under a harness's guards, and that by bins of an operand."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness_factory.factories.query_results import GainBin
from harness_factory.language import Harness
from harness_factory.trainers.rehearsal import Period, Rehearsal
from lob_gym import Simulator, View
from lob_gym.evaluation import Arena, estimate
from lob_gym.evaluation.operands import read_operand
from lob_gym.sim import Batch, Records
from lob_gym.sim.branching import Base, follow

_EDGES = (0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 0.997)
"""The quantiles between bins. A guard pays in the tails, which equal bins would hide."""
_STATES_AN_EPISODE = 10


class _Sample(NamedTuple):
    period: Period
    states: Records
    gains: NDArray[np.float64]
    blocks: NDArray[np.int64]


class ActionGains:
    """Paired rollouts: from states that a base reaches under some guards, one action once, and then the base again.

    The guards are off from that decision to the next, as they would be if a first guard had taken the action.

    Args:
        rehearsal: It has the episodes.
        harness: It has the guards.
        bases: What stands in for the agent in each period.
        action: The action to try.
    """

    def __init__(self, rehearsal: Rehearsal, harness: Harness, bases: Sequence[Base], action: int) -> None:
        self._arena = Arena(rehearsal.simulator, dataclasses.replace(harness, guards=()).compile())
        self._samples = [
            _sample(rehearsal.simulator, rehearsal.view(harness, period), base, action, period)
            for period, base in zip(rehearsal.periods, bases, strict=True)
            if len(period.episodes)
        ]

    def __len__(self) -> int:
        return sum(len(sample.states) for sample in self._samples)

    def by_bins(self, operand: str) -> Iterator[GainBin]:
        """Yield the mean gain in each bin of an operand's values, from the lowest. Equal values share a bin."""
        values = np.concatenate(
            [
                read_operand(self._arena, operand, sample.states, sample.period.fitted_on.for_later)
                for sample in self._samples
            ]
        )
        gains = np.concatenate([sample.gains for sample in self._samples])
        blocks = np.concatenate([sample.blocks for sample in self._samples])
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


def _sample(simulator: Simulator, view: View, base: Base, action: int, period: Period) -> _Sample:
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


def _try_action(batch: Batch, view: View, base: Base, action: int) -> NDArray[np.float64]:
    batch.guard(None)
    batch.step(np.full(len(batch), action))
    batch.guard(view)
    while len(batch.live):
        batch.step(follow(base, batch, batch.live), lanes=batch.live)
    return np.array(batch.outcomes["episode_return"])
