"""A search's generations and their scores. None holds a time, so reruns match."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness_factory.audit import Leak
from harness_factory.budget import Spend
from harness_factory.language import Mutation
from lob_gym.evaluation import NO_ACTION, Arena, Estimate, Risk, Run, risk_of
from lob_gym.evaluation.statistics import block_means, from_blocks
from lob_gym.storage import Model, Stored
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.slots import OWN_NAMES

Fraction = Annotated[float, Field(ge=0, le=1)]
_SAMPLED_QUANTILES = (0.1, 0.5, 0.9, 1.0)


class Status(StrEnum):
    PROMOTED = "PROMOTED"
    REJECTED = "REJECTED"
    INVALID = "INVALID"
    VOID = "VOID"


class Limits(Model):
    """Bounds on the risk line. The gate promotes no harness that breaks one."""

    max_cost: float | None = None
    min_fill_ratio: Fraction | None = None
    max_time_to_fill: float | None = None
    min_markout_bps: float | None = None
    max_tail_cost: float | None = None
    max_tie_rate: Fraction | None = None
    max_fallback_rate: Fraction | None = None
    max_beyond_book: Fraction | None = None

    def broken(self, risk: Risk) -> list[str]:
        """Each limit that this risk line breaks, in words. A figure that does not exist breaks none."""
        found = []
        for name, limit in self.model_dump(exclude_none=True).items():
            kind, _, figure = name.partition("_")
            value = getattr(risk, figure)
            if value is not None and (value > limit if kind == "max" else value < limit):
                found.append(f"{figure} {value:.3g} breaks {name} {limit:g}")
        return found


class ActionRegret(Model):
    """How one action did. Regret is its cost less that of the best action in hindsight."""

    chosen: float
    """Share of the agent's decisions."""
    cost: float
    """Had it been played throughout every episode."""
    regret: float


class Sample(Model):
    """One episode as it was played, with what each constant action would have cost."""

    seen: dict[str, float]
    """The first observation's best level and features."""
    actions: tuple[str, ...]
    cost: float
    fill_ratio: float
    costs_by_action: dict[str, float]


class Score(Model):
    """A harness's run. Costs are minus the return: lower is better."""

    episodes: int
    blocks: tuple[int, ...]
    block_costs: tuple[float, ...]
    block_sizes: tuple[int, ...]
    risk: Risk
    hindsight: float
    """The mean cost of the best constant action of each episode: a bound for one decision, not a policy."""
    actions: dict[str, ActionRegret]
    samples: tuple[Sample, ...]
    dropped: bool = False
    """Whether it was given up after half of the blocks."""

    @property
    def cost(self) -> float:
        return self.risk.cost

    def gain_over(self, other: Score) -> Estimate:
        """How much less this cost than ``other``, paired over the blocks that both played."""
        _, mine, theirs = np.intersect1d(self.blocks, other.blocks, return_indices=True)
        gains = np.take(other.block_costs, theirs) - np.take(self.block_costs, mine)
        return from_blocks(gains, np.take(self.block_sizes, mine))


class Generation(Stored):
    """One line of the ledger. The first is the starting harness."""

    generation: int
    status: Status
    reason: str = ""
    parent: str | None = None
    """The hash of the harness that was mutated."""
    harness: str | None = None
    """The hash of the result; ``None`` if the proposal was invalid."""
    text: str | None = None
    mutation: Mutation | None = None
    hypothesis: str = ""
    score: Score | None = None
    effect: Estimate | None = None
    """The gain over the parent."""
    gain: Estimate | None = None
    """The gain over the best harness so far, which is what the gate judges."""
    leak: Leak | None = None
    spend: Spend | None = None

    def __repr__(self) -> str:
        return f"Generation({self.generation}, {self.mutation or self.harness}, {self.status})"

    def __str__(self) -> str:
        return repr(self)


def incumbent_of(lineage: Sequence[Generation]) -> Generation:
    """The latest promoted record."""
    return next(record for record in reversed(lineage) if record.status == Status.PROMOTED)


def score_of(arena: Arena, run: Run, returns: NDArray[np.float64], actions: tuple[NamedAction, ...]) -> Score:
    """``returns`` are the episodes' counterfactuals, and ``actions`` those that a harness could allow."""
    costs, hindsight = run.costs, -returns[:, actions].max(axis=1)
    means, sizes = block_means(costs, run.episodes["block"])
    chosen = np.bincount(run.actions[run.actions != NO_ACTION], minlength=len(arena.view.mask))

    by_regret = np.argsort(costs - hindsight, kind="stable")
    sampled = by_regret[np.unique(np.rint(np.multiply(_SAMPLED_QUANTILES, len(costs) - 1)).astype(np.intp))]
    brief_view = dataclasses.replace(arena.view.unfitted, levels=1, raw_events=False, history=0)
    starts = arena.simulator.begin(run.episodes[sampled]).agent_states
    rows = Arena(arena.simulator, brief_view).observe(starts)
    states = dict(zip(brief_view.shown, rows.T, strict=True))
    samples = (
        Sample(
            seen={name: round(float(row[k]), 3) for name, row in states.items() if name not in OWN_NAMES},
            actions=tuple(
                arena.view.kind.action_name(played) for played in run.actions[number] if played != NO_ACTION
            ),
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
