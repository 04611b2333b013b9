"""What a policy did in a run: its actions by decision and by market state, its regret, and its guards."""

import math
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from baselines.comparison.details import market_states
from harness_factory.campaign.results.explanation import BY_DECISION, GuardUse, Shares
from harness_factory.campaign.results.findings import StateRegret
from harness_factory.factories.experience import bins_of
from lob_gym import Simulator, View
from lob_gym.evaluation import NO_ACTION, Run
from lob_gym.sim import Records
from lob_gym.sim.compiled_guards import guard_fires
from lob_gym.tasks import TaskKind

_MOST_GROUPS = 10
_MOST_DECISIONS_READ = 30
"""The most decisions of an episode at which the market's state is read."""


def regret_by_state(simulator: Simulator, evolved: Run, static: Run) -> tuple[StateRegret, ...]:
    """Give two runs' mean cost above the best constant action in hindsight, by thirds of each state at arrival."""
    best_returns = simulator.counterfactuals(evolved.episodes).max(axis=1)
    states = market_states(simulator, simulator.begin(evolved.episodes).agent_states)
    regrets = []
    for slot, values in states.items():
        thirds = bins_of(values, 3)
        regrets.append(
            StateRegret(
                slot=slot,
                evolved=_mean_by_third(evolved.costs + best_returns, thirds),
                best_static=_mean_by_third(static.costs + best_returns, thirds),
            )
        )
    return tuple(regrets)


def _mean_by_third(values: NDArray[np.float64], thirds: NDArray[np.intp]) -> tuple[float | None, ...]:
    groups = [values[thirds == third] for third in range(3)]
    return tuple(float(group.mean()) if len(group) else None for group in groups)


def action_shares(simulator: Simulator, run: Run) -> dict[str, tuple[Shares, ...]]:
    """Group a run's actions by decision, and by thirds of each market state. A group with no decision is left out."""
    kind = simulator.task.kind
    decisions = np.arange(simulator.task.decisions)
    groups: dict[str, list[Shares]] = defaultdict(list)
    for numbers in np.array_split(decisions, min(len(decisions), _MOST_GROUPS)):
        label = f"{numbers[0] + 1}-{numbers[-1] + 1}" if len(numbers) > 1 else f"{numbers[0] + 1}"
        groups[BY_DECISION].append(_count_shares(label, run.actions[:, numbers], kind))

    agent_states, actions = _sample_decisions(simulator, run)
    for slot, values in market_states(simulator, agent_states).items():
        thirds = bins_of(values, 3)
        for third in np.unique(thirds):
            chosen = thirds == third
            groups[slot].append(_count_shares(_describe_range(values[chosen]), actions[chosen], kind))
    return {name: tuple(group for group in found if group.decisions) for name, found in groups.items()}


def _sample_decisions(simulator: Simulator, run: Run) -> tuple[Records, NDArray[np.int16]]:
    """Give the agent state and the action at some evenly spaced decisions of each episode."""
    decisions = simulator.task.decisions
    every = math.ceil(decisions / _MOST_DECISIONS_READ)
    # The market's state does not depend on our order, so one that is never sent passes through every decision.
    batch = simulator.begin(run.episodes)
    agent_states = []
    actions = []
    for decision in range(decisions):
        if decision % every == 0:
            was_made = run.actions[:, decision] != NO_ACTION
            agent_states.append(batch.agent_states[was_made])
            actions.append(run.actions[was_made, decision])
        batch.step(np.full(len(batch), simulator.task.kind.action_named("HOLD")))
    return np.concatenate(agent_states, dtype=agent_states[0].dtype), np.concatenate(actions)


def _describe_range(values: NDArray[np.float32]) -> str:
    low, high = (f"{round(float(end), 2) + 0.0:g}" for end in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def _count_shares(label: str, actions: NDArray[np.int16], kind: TaskKind) -> Shares:
    played, counts = np.unique(actions[actions != NO_ACTION], return_counts=True)
    shares: dict[str, float] = defaultdict(float)
    for action, count in zip(played, counts, strict=True):
        shares[kind.action_name(action)] += count / counts.sum()
    return Shares(label=label, decisions=int(counts.sum()), actions=shares)


def guard_uses(view: View, run: Run) -> tuple[GuardUse, ...]:
    """Count how often each of a view's guards fired in a run."""
    return tuple(
        GuardUse(guard=str(guard), episodes=float((fires > 0).mean()), fires=float(fires.mean()))
        for guard, fires in zip(view.guards, guard_fires(run.outcomes).T, strict=False)
    )
