"""A search's generations and their scores, as the ledger stores them. None holds a time, so reruns match."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import Annotated, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from harness_factory.audit import Leak
from harness_factory.budget import Spend
from harness_factory.language import Harness, Mutation
from lob_gym.evaluation import NO_ACTION, Arena, Estimate, Risk, Run, risk_of
from lob_gym.evaluation.statistics import block_means, from_blocks
from lob_gym.storage import Model, Stored
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.slots import OWN_NAMES

Fraction = Annotated[float, Field(ge=0, le=1)]
_SAMPLED_QUANTILES = (0.1, 0.5, 0.9, 1.0)
"""The quantiles of regret at which a score keeps an episode as a sample."""


class Status(StrEnum):
    """What became of a proposal. An ``INVALID`` one could not be applied, and a ``VOID`` one failed its audit."""

    PROMOTED = "PROMOTED"
    REJECTED = "REJECTED"
    INVALID = "INVALID"
    VOID = "VOID"


class Limits(Model):
    """Bounds on the figures of the risk line. The gate promotes no harness that breaks one."""

    max_cost: float | None = None
    min_fill_ratio: Fraction | None = None
    max_time_to_fill: float | None = None
    min_markout_bps: float | None = None
    max_tail_cost: float | None = None
    max_tie_rate: Fraction | None = None
    max_fallback_rate: Fraction | None = None
    max_beyond_book: Fraction | None = None

    def broken(self, risk: Risk) -> list[str]:
        """Describe each limit that this risk line breaks. A figure that does not exist breaks none."""
        found = []
        for name, limit in self.model_dump(exclude_none=True).items():
            bound, _, figure = name.partition("_")
            value = getattr(risk, figure)
            if value is None:
                continue
            is_beyond = value > limit if bound == "max" else value < limit
            if is_beyond:
                found.append(f"{figure} {value:.3g} breaks {name} {limit:g}")
        return found


class ActionRegret(Model):
    """How one action did.

    Attributes:
        chosen: Its share of the agent's decisions.
        cost: Its mean cost, had it been played throughout every episode.
        regret: That cost less the cost of each episode's best constant action in hindsight.
    """

    chosen: float
    cost: float
    regret: float


class Sample(Model):
    """One episode as it was played.

    Attributes:
        seen: The best level and the features of its first observation.
        actions: What the agent played.
        cost: What that cost.
        fill_ratio: The share of the order that filled passively.
        costs_by_action: What each constant action would have cost.
    """

    seen: dict[str, float]
    actions: tuple[str, ...]
    cost: float
    fill_ratio: float
    costs_by_action: dict[str, float]


class Score(Model):
    """The ledger's record of a harness's run. Its figures are costs, so lower is better.

    Attributes:
        episodes: How many were played.
        blocks: The numbers of the blocks of time that they lie in.
        block_costs: The mean cost in each of those blocks.
        block_sizes: The episodes in each.
        risk: The risk line.
        hindsight: The mean cost of each episode's best constant action: a bound for one decision, not a policy.
        actions: How each action did, by its name.
        samples: A few episodes, from little regret to the most.
        dropped: Whether the harness was given up after half of the blocks.
    """

    episodes: int
    blocks: tuple[int, ...]
    block_costs: tuple[float, ...]
    block_sizes: tuple[int, ...]
    risk: Risk
    hindsight: float
    actions: dict[str, ActionRegret]
    samples: tuple[Sample, ...]
    dropped: bool = False

    @property
    def cost(self) -> float:
        """The mean cost."""
        return self.risk.cost

    def gain_over(self, other: Score) -> Estimate:
        """Estimate how much less this cost than ``other``, paired over the blocks that both played."""
        _, own_places, other_places = np.intersect1d(self.blocks, other.blocks, return_indices=True)
        gains = np.take(other.block_costs, other_places) - np.take(self.block_costs, own_places)
        return from_blocks(gains, np.take(self.block_sizes, own_places))


class TunedGuard(Model):
    """A guard whose numbers the search chose.

    Attributes:
        draft: The guard, with ``?`` for those numbers.
        by_fold: The guard that played each scored fold. It was tuned on the data before that fold.
        final: The one that was tuned on all the data before the test split, which the harness has.
    """

    draft: str
    by_fold: tuple[str, ...]
    final: str


def harness_in_fold(harness: Harness, tuned: Sequence[TunedGuard], fold: int) -> Harness:
    """Give a harness the numbers that were tuned before a fold, in place of its final ones."""
    earlier = {guard.final: guard.by_fold[fold] for guard in tuned}
    return dataclasses.replace(harness, guards=tuple(earlier.get(text, text) for text in harness.guards))


def reopen(harness: Harness, tuned: Sequence[TunedGuard]) -> Harness:
    """Put ``?`` back for each of these tuned numbers. Left fixed, it would be scored on data that it has seen."""
    drafts = {guard.final: guard.draft for guard in tuned}
    return dataclasses.replace(harness, guards=tuple(drafts.get(text, text) for text in harness.guards))


class Generation(Stored):
    """One line of the ledger. The first is the starting harness.

    Attributes:
        generation: Its number, from 0.
        status: What became of the proposal.
        reason: Why it was not promoted.
        parent: The hash of the harness that was mutated.
        harness: The hash of the mutated harness, or ``None`` if the proposal was invalid.
        text: The mutated harness's text.
        mutation: What was proposed, if that could be read. Of several mutations, it is the first.
        further_mutations: The others, in order.
        draft: If the harness was submitted to the open search: its text, with ``?`` for each number to tune.
        tuned: The guards whose numbers the search chose.
        hypothesis: Why the Factory proposed it.
        score: How the harness did.
        effect: Its gain over the parent.
        gain: Its gain over the best harness so far, which is what the gate judges.
        changed: The share of episodes whose cost differs from the parent's.
        leak: The audit's evidence against it.
        spend: What language models had used by then.
    """

    generation: int
    status: Status
    reason: str = ""
    parent: str | None = None
    harness: str | None = None
    text: str | None = None
    mutation: Mutation | None = None
    further_mutations: tuple[Mutation, ...] = ()
    draft: str | None = None
    tuned: tuple[TunedGuard, ...] = ()
    hypothesis: str = ""
    score: Score | None = None
    effect: Estimate | None = None
    gain: Estimate | None = None
    changed: float | None = None
    leak: Leak | None = None
    spend: Spend | None = None

    @property
    def mutations(self) -> tuple[Mutation, ...]:
        """All the mutations that turn the parent into its harness, in order."""
        return (self.mutation, *self.further_mutations) if self.mutation else ()

    @property
    def change(self) -> str:
        """Those mutations, in a line."""
        return "; ".join(map(str, self.mutations))

    def __repr__(self) -> str:
        return f"Generation({self.generation}, {self.change or self.harness}, {self.status})"

    def __str__(self) -> str:
        return repr(self)


Lineage: TypeAlias = Sequence[Generation]
"""A search's records, in order."""


def incumbent_of(lineage: Lineage) -> Generation:
    """Find the latest promoted record."""
    return next(record for record in reversed(lineage) if record.status == Status.PROMOTED)


def promotion_of(harness: str | None, lineage: Lineage) -> Generation | None:
    """Find the latest record that promoted the harness with this hash. A delivered static policy has none."""
    for record in reversed(lineage):
        if record.status == Status.PROMOTED and record.harness == harness:
            return record
    return None


def tuned_guards_of(harness: Harness, lineage: Lineage) -> tuple[TunedGuard, ...]:
    """Find how a harness's guards were tuned, from its first record."""
    wanted = harness.hash
    return next((record.tuned for record in lineage if record.harness == wanted), ())


def parent_generation(record: Generation, lineage: Lineage) -> int | None:
    """Find the generation that made a record's parent: the latest to promote it, or else the first to score it."""
    if record.parent is None:
        return None
    makers = [earlier for earlier in lineage[: record.generation] if earlier.harness == record.parent]
    if not makers:
        return None
    return (promotion_of(record.parent, makers) or makers[0]).generation


def score_of(arena: Arena, run: Run, returns: NDArray[np.float64], actions: tuple[NamedAction, ...]) -> Score:
    """Sum up a run for the ledger.

    Args:
        arena: Where it was played.
        run: The run.
        returns: The counterfactual return of each action in each of its episodes.
        actions: Those that a harness could allow.
    """
    hindsight_costs = -returns[:, actions].max(axis=1)
    block_costs, block_sizes = block_means(run.costs, run.episodes["block"])
    counts = np.bincount(run.actions[run.actions != NO_ACTION], minlength=len(arena.view.mask))
    regrets = {
        action.name: ActionRegret(
            chosen=counts[action] / counts.sum(),
            cost=-returns[:, action].mean(),
            regret=(-returns[:, action] - hindsight_costs).mean(),
        )
        for action in actions
    }
    by_regret = np.argsort(run.costs - hindsight_costs, kind="stable")
    ranks = np.unique(np.rint(np.multiply(_SAMPLED_QUANTILES, len(by_regret) - 1)).astype(np.intp))
    sampled = by_regret[ranks]
    return Score(
        episodes=len(run.episodes),
        blocks=tuple(np.unique(run.episodes["block"]).tolist()),
        block_costs=tuple(block_costs.tolist()),
        block_sizes=tuple(block_sizes.tolist()),
        risk=risk_of(arena, run, returns),
        hindsight=hindsight_costs.mean(),
        actions=regrets,
        samples=tuple(_make_samples(arena, run[sampled], returns[sampled], actions)),
    )


def _make_samples(
    arena: Arena, run: Run, returns: NDArray[np.float64], actions: tuple[NamedAction, ...]
) -> Iterator[Sample]:
    short_view = dataclasses.replace(arena.view.unfitted, levels=1, raw_events=False, history=0)
    at_arrival = arena.simulator.begin(run.episodes).agent_states
    observations = Arena(arena.simulator, short_view).observe(at_arrival)
    for number, observation in enumerate(observations):
        values = zip(short_view.shown, observation, strict=True)
        played = [action for action in run.actions[number] if action != NO_ACTION]
        yield Sample(
            seen={name: round(float(value), 3) for name, value in values if name not in OWN_NAMES},
            actions=tuple(arena.view.kind.action_name(action) for action in played),
            cost=run.costs[number],
            fill_ratio=run.outcomes["fill_ratio"][number],
            costs_by_action={action.name: round(-returns[number, action], 5) for action in actions},
        )
