"""From a run to the score that the ledger keeps."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from harness_factory.campaign.experience import states_at
from harness_factory.campaign.records import ActionRegret, Sample, Score
from lob_gym import Action
from lob_gym.evaluation import NO_ACTION, Arena, Run, risk_of
from lob_gym.evaluation.statistics import block_means
from lob_gym.sim.slots import OWN_NAMES

_SAMPLED_QUANTILES = (0.1, 0.5, 0.9, 1.0)


def score_of(arena: Arena, run: Run, returns: NDArray[np.float64], actions: tuple[Action, ...]) -> Score:
    """``returns`` are the episodes' counterfactuals, and ``actions`` those that a harness could allow."""
    costs, hindsight = run.costs, -returns[:, actions].max(axis=1)
    means, sizes = block_means(costs, run.episodes["block"])
    chosen = np.bincount(run.actions[run.actions != NO_ACTION], minlength=len(Action))

    by_regret = np.argsort(costs - hindsight, kind="stable")
    sampled = by_regret[np.unique(np.rint(np.multiply(_SAMPLED_QUANTILES, len(costs) - 1)).astype(np.intp))]
    brief_view = dataclasses.replace(arena.view, levels=1, raw_events=False, history=0)
    states = states_at(arena.decoy or arena.simulator, run.episodes[sampled], brief_view)
    samples = (
        Sample(
            seen={name: round(float(row[k]), 3) for name, row in states.items() if name not in OWN_NAMES},
            actions=tuple(Action(played).name for played in run.actions[number] if played != NO_ACTION),
            cost=costs[number],
            fill_ratio=run.outcomes["fill_ratio"][number],
            costs_by_action={action.name: round(-returns[number, action], 5) for action in actions},
        )
        for k, number in enumerate(sampled)
    )
    return Score(
        episodes=len(costs),
        blocks=tuple(np.unique(run.episodes["block"]).tolist()),
        block_costs=tuple(means.tolist()),
        block_sizes=tuple(sizes.tolist()),
        risk=risk_of(arena, run, returns),
        hindsight=hindsight.mean(),
        actions={
            action.name: ActionRegret(
                chosen=chosen[action] / chosen.sum(),
                cost=-returns[:, action].mean(),
                regret=(-returns[:, action] - hindsight).mean(),
            )
            for action in actions
        },
        samples=tuple(samples),
    )
