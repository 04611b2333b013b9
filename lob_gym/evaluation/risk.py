"""The figures that stand beside every score, because a mean cost alone can hide how it was reached."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.evaluation.arena import Arena, Run
from lob_gym.sim import NO_ACTION
from lob_gym.sim.compiled_guards import guard_fires


@dataclass(frozen=True)
class Risk:
    """The risk line: a run's summary figures, which a brief can limit."""

    cost: float
    fill_ratio: float
    """Fraction of the quantity that filled passively."""
    time_to_fill: float | None
    """Mean seconds to the first passive fill, over episodes that had one."""
    markout_bps: float | None
    tail_cost: float
    """Mean cost of the worst 5% of episodes."""
    tie_rate: float
    """Fraction of episodes in which every allowed action would have earned the same."""
    fallback_rate: float
    beyond_book: float
    """Fraction of the quantity priced past the levels that the data shows."""
    beyond_book_bps: float | None = None
    """The part of the mean cost that those shares paid over the last price shown, which is a guess."""
    guard_messages: float = 0.0
    """Mean messages that guards sent in an episode."""
    guard_rates: tuple[float, ...] = ()
    """For each guard, the fraction of episodes in which it fired."""
    vwap_slippage_bps: float | None = None
    """For a parent order: its mean price, with fees, against the VWAP of the horizon. Above zero is a cost."""
    participation: float | None = None
    """For a parent order: its fraction of all volume from arrival until it was done."""

    def __str__(self) -> str:
        wait = "none" if self.time_to_fill is None else f"{self.time_to_fill:.1f} s"
        markout = "none" if self.markout_bps is None else f"{self.markout_bps:+.2f} bps"
        rates = " / ".join(f"{rate:.0%}" for rate in self.guard_rates)
        guards = f", guards fired in {rates} of episodes and sent {self.guard_messages:.1f} messages in each"
        volume = "" if self.participation is None else f", {self.participation:.1%} of the volume"
        volume += (
            "" if self.vwap_slippage_bps is None else f", {self.vwap_slippage_bps:+.2f} bps against VWAP"
        )
        return (
            (
                f"cost {self.cost:.3f}, worst 5% {self.tail_cost:.2f}, filled passively {self.fill_ratio:.0%}, "
                f"time to fill {wait}, markout {markout}, ties {self.tie_rate:.0%}, "
                f"fallbacks {self.fallback_rate:.0%}, beyond the book {self.beyond_book:.1%}"
            )
            + volume
            + guards * bool(rates)
        )


def ties(returns: NDArray[np.float64]) -> NDArray[np.bool_]:
    """For returns as [episode, action], the episodes in which all are equal."""
    tied: NDArray[np.bool_] = np.ptp(returns, axis=1) < 1e-9
    return tied


def guessed_and_dearest(risks: Sequence[Risk]) -> tuple[float, float]:
    """Give the most that any of these policies paid past the visible book, and the largest of their costs in size."""
    return max(risk.beyond_book_bps or 0.0 for risk in risks), max(abs(risk.cost) for risk in risks)


def risk_of(arena: Arena, run: Run, counterfactuals: NDArray[np.float64] | None = None) -> Risk:
    """Summarise a run.

    Args:
        arena: in which it was played.
        run: from ``arena.run``.
        counterfactuals: those of its episodes, to save computing them again.

    Returns:
        Its risk line.
    """
    if counterfactuals is None:
        counterfactuals = arena.simulator.counterfactuals(run.episodes)
    outcomes, costs = run.outcomes, run.costs
    filled = outcomes[outcomes["passive_filled"] > 0]
    return Risk(
        cost=float(costs.mean()),
        fill_ratio=float(outcomes["fill_ratio"].mean()),
        time_to_fill=float(filled["time_to_fill"].mean()) if len(filled) else None,
        markout_bps=float(np.average(filled["signed_markout"], weights=filled["passive_filled"]))
        if len(filled)
        else None,
        tail_cost=float(np.sort(costs)[-math.ceil(len(costs) / 20) :].mean()),
        tie_rate=float(ties(counterfactuals[:, arena.view.mask]).mean()),
        fallback_rate=float(np.count_nonzero(run.replaced) / np.count_nonzero(run.actions != NO_ACTION)),
        beyond_book=float((outcomes["beyond_book"] / outcomes["size"]).mean()),
        beyond_book_bps=float(outcomes["beyond_book_bps"].mean()),
        guard_messages=float(outcomes["guard_messages"].mean()),
        guard_rates=tuple((guard_fires(outcomes) > 0).mean(axis=0)[: len(arena.view.guards)].tolist()),
        vwap_slippage_bps=_mean_known(outcomes["vwap_slippage_bps"]),
        participation=_mean_known(outcomes["participation"]),
    )


def _mean_known(values: NDArray[np.float64]) -> float | None:
    return float(np.nanmean(values)) if np.isfinite(values).any() else None
