"""Paired rollouts: from one state, each action once and then a base action, all on the same events."""

import itertools
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.sim.kernels import play
from lob_gym.sim.market import Records
from lob_gym.sim.simulator import Batch, Numbers, Simulator
from lob_gym.sim.threads import in_parts, thread_count
from lob_gym.sim.view import View
from lob_gym.tasks.actions import Action, ParentAction, distinct
from lob_gym.tasks.schedules import ScheduleRule

STATES_AN_EPISODE = 10
_EXPLORATION = 0.1
SCHEDULED = len(ParentAction)
"""The column of a base that is a schedule, after those of the actions."""
_AT_ONCE = 1024
"""States whose lanes and events stay in the processor's cache from one action to the next."""
_LAGS_NS = np.array([NS, 5 * NS // 2, 5 * NS])


Base: TypeAlias = int | ScheduleRule
"""A constant action, or a parent order's schedule."""


def column_of(base: Base) -> int:
    return base if isinstance(base, int) else SCHEDULED


def follow(base: Base, batch: Batch, lanes: Numbers) -> NDArray[np.int64]:
    """What the base plays in these lanes."""
    if isinstance(base, int):
        return np.full(len(lanes), base)
    task = batch.simulator.task
    return task.kind.follow_schedule(base, batch.agent_states["own"][lanes], task.decisions)


@dataclass(frozen=True)
class Branches:
    """States in time order, and what each action earns from there above the base, per unit left to trade."""

    base: int
    """Its column."""
    states: Records
    advantages: NDArray[np.float64]
    """[state, action]."""
    drifts: NDArray[np.float64]
    """The part of ``advantages`` that is the mid's wandering, from a few seconds on, until as long after the fill.

    It is most of their noise and little of their mean, so a learner fits it apart.
    """


def branch(simulator: Simulator, episodes: Records, base: Base, view: View, seed: int) -> Branches:
    """From states that ``base`` reaches, with some exploration, in these episodes and under the view's guards."""
    random, decisions = np.random.default_rng(seed), simulator.task.decisions
    actions = [action for action in simulator.task.actions if action == distinct(action)]
    waiting = np.array([action for action in actions if action != Action.CROSS])
    copies = min(decisions, STATES_AN_EPISODE)
    batch = simulator.begin(episodes.repeat(copies), view)
    stops = (np.arange(len(batch)) % copies + random.random(len(batch))) * decisions // copies
    for decision in range(decisions - 1):
        lanes = np.flatnonzero(stops > decision)
        explores = random.random(len(lanes)) < _EXPLORATION
        batch.step(
            np.where(explores, random.choice(waiting, len(lanes)), follow(base, batch, lanes)), lanes=lanes
        )
    live = batch.live
    batch = batch[live[np.argsort(simulator.market.progress(batch.agent_states[live]), kind="stable")]]

    count, column = len(simulator.task.actions), column_of(base)
    returns, drifts = np.zeros((2, len(batch), max(count, column + 1)))

    def play_part(part: tuple[int, int]) -> None:
        firsts = [*actions, base] if column == SCHEDULED else actions
        for start, first in itertools.product(range(*part, _AT_ONCE), firsts):
            lanes = np.arange(start, min(start + _AT_ONCE, part[1]))
            found = _rolled_out(batch[lanes], first, base)
            returns[lanes, column_of(first)], drifts[lanes, column_of(first)] = found

    in_parts(play_part, len(batch), thread_count(None, len(batch)))
    left = batch.agent_states["own"][:, 1:2]
    same = [*map(distinct, range(count)), *[SCHEDULED] * (column == SCHEDULED)]
    above = ((one[:, same] - one[:, [same[column]]]) / left for one in (returns, drifts))
    return Branches(column, batch.agent_states, *above)


def _rolled_out(batch: Batch, first: Base, base: Base) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    lanes, task = batch._lanes, batch.simulator.task
    from_ns, (returns, drifts) = lanes["now_ns"].copy(), np.zeros((2, len(batch)))
    while len(live := batch.live):
        unfilled, passive, now_ns = (lanes[name][live] for name in ("unfilled", "passive", "now_ns"))
        batch.step(actions := follow(first, batch, live), lanes=live)
        returns[live] += batch.outcomes["reward"][live]
        if task.reward == "shortfall":
            before = (
                unfilled,
                passive,
                np.where(actions % len(Action) == Action.CROSS, now_ns, lanes["now_ns"][live]),
            )
            play.add_drifts(batch.simulator.configs, lanes, live, *before, from_ns, _LAGS_NS, drifts)
        first = base
    return returns, drifts
