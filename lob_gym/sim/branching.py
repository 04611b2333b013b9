"""Paired rollouts: from one state, each action once and then a base policy, all on the same events."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import NS
from lob_gym.sim.kernels import hindsight
from lob_gym.sim.kernels.layout import QUANTITY_LEFT
from lob_gym.sim.market import Records
from lob_gym.sim.simulator import Batch, Numbers, Simulator
from lob_gym.sim.threads import in_parts, thread_count
from lob_gym.sim.view import View
from lob_gym.tasks import KINDS
from lob_gym.tasks.actions import PRICE_COUNT, Action, distinct
from lob_gym.tasks.kind import StaticRule

STATES_AN_EPISODE = 10
SCHEDULED = max(len(kind.actions) for kind in KINDS if kind.quantities)
"""The column of a base that is a schedule, after those of the actions."""
_EXPLORATION = 0.1
_STATES_AT_ONCE = 1024
"""So many states' lanes and events stay in the processor's cache from one action to the next."""
_DRIFT_LAGS_NS = np.array([NS, 5 * NS // 2, 5 * NS])

Base: TypeAlias = int | StaticRule
"""The policy that a rollout follows after its first action: a constant action, or a schedule."""


def column_of(base: Base) -> int:
    """Give a base's column in an array of [state, action]."""
    return base if isinstance(base, int) else SCHEDULED


def follow(base: Base, batch: Batch, lanes: Numbers) -> NDArray[np.int64]:
    """Give the action that the base plays now in each of these lanes."""
    if isinstance(base, int):
        return np.full(len(lanes), base)
    task = batch.simulator.task
    return task.kind.follow_schedule(base, batch.agent_states["own"][lanes], task)


@dataclass(frozen=True)
class Branches:
    """What each action earns above the base from some states, for each unit that is left to trade.

    Attributes:
        base: The base's column.
        states: Agent states, in time order.
        advantages: The gains, as [state, action].
        drifts: The part of ``advantages`` that is the mid's wandering, from a few seconds on until as long after the
            fill. It is most of their noise and little of their mean, so a learner fits it apart.
    """

    base: int
    states: Records
    advantages: NDArray[np.float64]
    drifts: NDArray[np.float64]


def branch(simulator: Simulator, episodes: Records, base: Base, view: View, seed: int) -> Branches:
    """Try every action from states that ``base`` reaches in these episodes, under the view's guards."""
    actions = [action for action in simulator.task.actions if action == distinct(action)]
    batch = _reach_states(simulator, episodes, base, view, actions, seed)

    first_moves: list[Base] = list(actions)
    same_as = [distinct(action) for action in simulator.task.actions]
    if not isinstance(base, int):
        first_moves.append(base)
        same_as.append(SCHEDULED)
    returns, drifts = np.zeros((2, len(batch), len(same_as)))

    def play_part(part: tuple[int, int]) -> None:
        for start, first_move in itertools.product(range(*part, _STATES_AT_ONCE), first_moves):
            lanes = np.arange(start, min(start + _STATES_AT_ONCE, part[1]))
            column = column_of(first_move)
            returns[lanes, column], drifts[lanes, column] = _roll_out(batch[lanes], first_move, base)

    in_parts(play_part, len(batch), thread_count(None, len(batch)))
    quantity_left = batch.agent_states["own"][:, [QUANTITY_LEFT]]
    base_column = [same_as[column_of(base)]]
    return Branches(
        column_of(base),
        batch.agent_states,
        advantages=(returns[:, same_as] - returns[:, base_column]) / quantity_left,
        drifts=(drifts[:, same_as] - drifts[:, base_column]) / quantity_left,
    )


def _reach_states(
    simulator: Simulator, episodes: Records, base: Base, view: View, actions: Sequence[int], seed: int
) -> Batch:
    """Play copies of each episode with some exploration, each up to another decision. Give the live ones by time."""
    random = np.random.default_rng(seed)
    decisions = simulator.task.decisions
    waiting_actions = np.array([action for action in actions if action != Action.CROSS])
    copies = min(decisions, STATES_AN_EPISODE)
    batch = simulator.begin(episodes.repeat(copies), view)
    stops = (np.arange(len(batch)) % copies + random.random(len(batch))) * decisions // copies
    for decision in range(decisions - 1):
        lanes = np.flatnonzero(stops > decision)
        explores = random.random(len(lanes)) < _EXPLORATION
        explored = random.choice(waiting_actions, len(lanes))
        batch.step(np.where(explores, explored, follow(base, batch, lanes)), lanes=lanes)
    live = batch.live
    progress = simulator.market.progress(batch.agent_states[live])
    return batch[live[np.argsort(progress, kind="stable")]]


def _roll_out(batch: Batch, first_move: Base, base: Base) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Play one move and then the base to the end, and give each lane's return and drift from here."""
    traders = batch.traders
    account = traders["account"]
    from_ns = traders["clock_ns"].copy()
    returns, drifts = np.zeros((2, len(batch)))
    move = first_move
    live = batch.live
    while len(live):
        filled_before = account["filled"][live]
        passive_before = account["passive"][live]
        decided_ns = traders["clock_ns"][live]
        actions = follow(move, batch, live)
        batch.step(actions, lanes=live)
        returns[live] += batch.outcomes["reward"][live]
        if batch.simulator.task.reward == "shortfall":
            taken_ns = np.where(actions % PRICE_COUNT == Action.CROSS, decided_ns, traders["clock_ns"][live])
            hindsight.add_drifts(
                batch.simulator.configs,
                batch.records,
                live,
                filled_before,
                passive_before,
                taken_ns,
                from_ns,
                _DRIFT_LAGS_NS,
                drifts,
            )
        move = base
        live = batch.live
    return returns, drifts
