"""What a policy did in a run: its actions by decision and by market state, and its guards."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from baselines.comparison.details import market_states
from harness_factory.campaign.explanation import BY_DECISION, GuardUse, Shares
from harness_factory.campaign.findings import StateRegret
from harness_factory.factories.experience import bins_of
from lob_gym import Action, Simulator, View
from lob_gym.evaluation import NO_ACTION, Run
from lob_gym.sim.compiled_guards import guard_fires
from lob_gym.tasks import TaskKind

_MOST_GROUPS = 10
_MOST_DECISIONS = 30
"""Of an episode, at which the market's state is read."""


def regret_by_state(simulator: Simulator, evolved: Run, static: Run) -> tuple[StateRegret, ...]:
    best = simulator.counterfactuals(evolved.episodes).max(axis=1)

    def by_third(run: Run, thirds: NDArray[np.intp]) -> tuple[float | None, ...]:
        regrets = run.costs + best
        return tuple(float(regrets[thirds == k].mean()) if (thirds == k).any() else None for k in range(3))

    states = market_states(simulator, simulator.begin(evolved.episodes).agent_states)
    return tuple(
        StateRegret(slot=slot, evolved=by_third(evolved, thirds), best_static=by_third(static, thirds))
        for slot, thirds in ((slot, bins_of(values, 3)) for slot, values in states.items())
    )


def action_shares(simulator: Simulator, run: Run) -> dict[str, tuple[Shares, ...]]:
    """By decision, and by thirds of each market state at the decision. A group with no decision is left out."""
    decisions, kind = np.arange(simulator.task.decisions), simulator.task.kind
    by_decision = [
        _shares(f"{some[0] + 1}" + f"-{some[-1] + 1}" * (len(some) > 1), run.actions[:, some], kind)
        for some in np.array_split(decisions, min(len(decisions), _MOST_GROUPS))
    ]
    found = {BY_DECISION: by_decision}

    # The market's state does not depend on our order, so one that is never sent passes through them all.
    batch, agent_states, played = simulator.begin(run.episodes), [], []
    for decision in decisions:
        if decision % -(-len(decisions) // _MOST_DECISIONS) == 0:
            live = run.actions[:, decision] != NO_ACTION
            agent_states.append(batch.agent_states[live])
            played.append(run.actions[live, decision])
        batch.step(np.full(len(batch), Action.HOLD))
    actions = np.concatenate(played)
    for slot, values in market_states(
        simulator, np.concatenate(agent_states, dtype=agent_states[0].dtype)
    ).items():
        thirds = bins_of(values, 3)
        found[slot] = [
            _shares(_span(values[thirds == k]), actions[thirds == k], kind) for k in np.unique(thirds)
        ]
    return {name: tuple(one for one in groups if one.decisions) for name, groups in found.items()}


def _span(values: NDArray[np.float32]) -> str:
    low, high = (f"{round(float(end), 2) + 0.0:g}" for end in (values.min(), values.max()))
    return low if low == high else f"{low} to {high}"


def _shares(label: str, actions: NDArray[np.int16], kind: TaskKind) -> Shares:
    played, counts = np.unique(actions[actions != NO_ACTION], return_counts=True)
    shares: dict[str, float] = defaultdict(float)
    for action, count in zip(played, counts, strict=True):
        shares[kind.action_name(action)] += count / counts.sum()
    return Shares(label=label, decisions=int(counts.sum()), actions=shares)


def guard_uses(view: View, run: Run) -> tuple[GuardUse, ...]:
    return tuple(
        GuardUse(guard=str(guard), episodes=float((fires > 0).mean()), fires=float(fires.mean()))
        for guard, fires in zip(view.guards, guard_fires(run.outcomes).T, strict=False)
    )
