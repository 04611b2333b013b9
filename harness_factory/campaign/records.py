"""What a campaign stores: the ledger's records and the result. Neither holds a time, so reruns match."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

import numpy as np

from harness_factory.campaign.brief import Model
from harness_factory.language import Mutation
from lob_gym.evaluation import Estimate, Risk
from lob_gym.evaluation.statistics import from_blocks

FORMAT = 1


class Status(StrEnum):
    PROMOTED = "PROMOTED"
    REJECTED = "REJECTED"
    INVALID = "INVALID"
    VOID = "VOID"


class Spend(Model):
    """What language models have used so far. Replies from the cache count, so that a rerun stops where it did."""

    calls: int = 0
    tokens: int = 0
    dollars: float | None = 0.0
    """``None`` if a price is unknown."""
    minutes: float = 0.0

    def __str__(self) -> str:
        price = "price unknown" if self.dollars is None else f"${self.dollars:.4f}"
        return f"{self.calls:,} calls, {self.tokens:,} tokens, {price}, {self.minutes:.1f} min"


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


class Leak(Model):
    """The audit's evidence: something that changed when only the future did."""

    tape: str
    time: float
    """Seconds after midnight. All later events were rewritten."""
    slot: str
    real: float
    scrambled: float
    inert: bool = False
    """Nothing changed even when every event did, so the values come from somewhere that cannot be audited."""

    def __str__(self) -> str:
        if self.inert:
            return (
                f"{self.slot} stays the same when every event of {self.tape} is rewritten, so it cannot be checked; "
                "if it is meant to read the clock or outside data, register it with outside=True"
            )
        return (
            f"{self.slot} went from {self.real:.6g} to {self.scrambled:.6g} when the events after "
            f"{self.time:.3f} s on {self.tape} were rewritten"
        )


class Record(Model):
    """One generation. The first is the starting harness."""

    format: int = FORMAT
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


def incumbent_of(lineage: Sequence[Record]) -> Record:
    """The latest promoted record."""
    return next(record for record in reversed(lineage) if record.status == Status.PROMOTED)


class Comparison(Model):
    """Mean costs on the same episodes."""

    episodes: int = 0
    evolved_bps: float | None = None
    start_bps: float | None = None
    best_static_bps: float | None = None
    gain_vs_start: Estimate | None = None
    gain_vs_static: Estimate | None = None
    p_vs_start: float | None = None
    p_vs_static: float | None = None


class StateRegret(Model):
    """Regret in the lowest, middle and highest third of a market state. ``None`` marks an empty third."""

    slot: str
    evolved: tuple[float | None, ...]
    best_static: tuple[float | None, ...]


class ClassicSummary(Model):
    """Rewards are means over the episodes, in currency a share."""

    episodes: int
    ties: int
    fills: int
    promoted: int
    invalid: int
    reward: float
    constant_rewards: dict[str, float]
    hindsight_reward: float


Verdict = Literal["improved", "beats_start", "no_evidence", "worse", "void", "descriptive"]


class Result(Model):
    format: int = FORMAT
    verdict: Verdict
    summary: str
    """The verdict in a sentence or two."""
    harness: str | None
    """The delivered harness; ``None`` if the start failed its audit."""
    hash: str | None = None
    data: str
    terms: str
    agent: str
    factory: str
    full_information: bool
    stopped: str
    """Why the search ended."""
    test: Comparison = Comparison()
    validation: Comparison = Comparison()
    """Flattering, because the search chose on it."""
    best_static: str | None = None
    risk: dict[str, Risk] = {}  # noqa: RUF012 (pydantic copies defaults)
    by_ticker: dict[str, Comparison] = {}  # noqa: RUF012
    stress: dict[str, Comparison] = {}  # noqa: RUF012
    """The test again under the other queue model, and at ten times the latency."""
    regret_by_state: tuple[StateRegret, ...] = ()
    target_met: bool | None = None
    limits_broken: tuple[str, ...] = ()
    classic: ClassicSummary | None = None
    spend: Spend | None = None
