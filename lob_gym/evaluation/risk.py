"""The figures that stand beside every score, because a mean cost alone can hide how it was reached."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.evaluation.arena import Arena, Run
from lob_gym.evaluation.profit import Profit, profit_of
from lob_gym.sim import NO_ACTION
from lob_gym.sim.compiled_guards import guard_fires

_TAIL_ONE_IN = 20
_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Risk:
    """The risk line: a run's summary figures, which a brief can limit. ``str`` gives them as one line.

    Attributes:
        cost: The mean cost, which is minus the mean return.
        fill_ratio: The fraction of the quantity that filled passively.
        time_to_fill: The mean seconds to the first passive fill, over episodes that had one.
        markout_bps: The mid's mean move in our favour after passive fills, weighted by their size.
        tail_cost: The mean cost of the worst 5% of episodes.
        tie_rate: The fraction of episodes in which every allowed action would have earned the same.
        fallback_rate: The fraction of decisions at which the fallback replaced the agent's answer.
        beyond_book: The fraction of the quantity that was priced past the levels that the data shows.
        beyond_book_bps: The part of the mean cost that those shares paid over the last price shown, which is a guess.
        guard_messages: The mean number of messages that guards sent in an episode.
        guard_rates: For each guard, the fraction of episodes in which it fired.
        vwap_slippage_bps: A parent order's mean price, with fees, against the VWAP of the horizon. Above 0 is a cost.
        participation: A parent order's fraction of all volume, from its arrival until it was done.
        lasting_impact_bps: The part of a parent order's cost that no policy avoids.
        profit: A market maker's profit, and where it came from.
    """

    cost: float
    fill_ratio: float
    time_to_fill: float | None
    markout_bps: float | None
    tail_cost: float
    tie_rate: float
    fallback_rate: float
    beyond_book: float
    beyond_book_bps: float | None = None
    guard_messages: float = 0.0
    guard_rates: tuple[float, ...] = ()
    vwap_slippage_bps: float | None = None
    participation: float | None = None
    profit: Profit | None = None
    lasting_impact_bps: float | None = None

    def __str__(self) -> str:
        wait = "none" if self.time_to_fill is None else f"{self.time_to_fill:.1f} s"
        markout = "none" if self.markout_bps is None else f"{self.markout_bps:+.2f} bps"
        parts = [
            f"cost {self.cost:.3f}",
            f"worst 5% {self.tail_cost:.2f}",
            f"filled passively {self.fill_ratio:.0%}",
            f"time to fill {wait}",
            f"markout {markout}",
            f"ties {self.tie_rate:.0%}",
            f"fallbacks {self.fallback_rate:.0%}",
            f"beyond the book {self.beyond_book:.1%}",
        ]
        if self.participation is not None:
            parts.append(f"{self.participation:.1%} of the volume")
        if self.vwap_slippage_bps is not None:
            parts.append(f"{self.vwap_slippage_bps:+.2f} bps against VWAP")
        if self.profit:
            parts.append(f"profit {self.profit.pnl:+.3g}, of which rebates {self.profit.rebates:.3g}")
        if self.guard_rates:
            rates = " / ".join(f"{rate:.0%}" for rate in self.guard_rates)
            parts.append(
                f"guards fired in {rates} of episodes and sent {self.guard_messages:.1f} messages in each"
            )
        return ", ".join(parts)


def ties(returns: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Find the episodes in which all actions earn the same, given their returns as [episode, action]."""
    tied: NDArray[np.bool_] = np.ptp(returns, axis=1) < _TIE_TOLERANCE
    return tied


def guessed_and_dearest(risks: Sequence[Risk]) -> tuple[float, float]:
    """Give the most that any of these policies paid past the visible book, and the largest of their costs in size."""
    most_guessed_bps = max(risk.beyond_book_bps or 0.0 for risk in risks)
    largest_cost = max(abs(risk.cost) for risk in risks)
    return most_guessed_bps, largest_cost


def risk_of(arena: Arena, run: Run, counterfactuals: NDArray[np.float64] | None = None) -> Risk:
    """Summarise a run.

    Args:
        arena: Where it was played.
        run: What ``arena.run`` gave.
        counterfactuals: What ``Simulator.counterfactuals`` gives for its episodes, if that is already at hand.

    Returns:
        Its risk line.

    Example:
        >>> from lob_gym import Action, Market, Simulator, Synthetic
        >>> from lob_gym.evaluation import Arena, Schedule, risk_of, spread_episodes
        >>> arena = Arena(Simulator(Market(Synthetic(seconds=600))))
        >>> run = arena.run(Schedule("submit-and-leave", Action.JOIN), spread_episodes(arena.simulator, 50))
        >>> risk = risk_of(arena, run)
        >>> risk.tail_cost > risk.cost, risk.fallback_rate
        (True, 0.0)
    """
    if counterfactuals is None:
        counterfactuals = arena.simulator.counterfactuals(run.episodes)
    outcomes = run.outcomes
    costs = run.costs

    filled = outcomes[outcomes["passive_filled"] > 0]
    time_to_fill = None
    markout_bps = None
    if len(filled):
        time_to_fill = float(filled["time_to_fill"].mean())
        markout_bps = float(np.average(filled["signed_markout"], weights=filled["passive_filled"]))

    task = arena.simulator.task
    lasting_bps = arena.simulator.lasting_impact_bps(outcomes)
    tail_count = math.ceil(len(costs) / _TAIL_ONE_IN)
    decisions_played = np.count_nonzero(run.actions != NO_ACTION)
    guard_rates = (guard_fires(outcomes) > 0).mean(axis=0)[: len(arena.view.guards)]
    return Risk(
        cost=float(costs.mean()),
        fill_ratio=float(outcomes["fill_ratio"].mean()),
        time_to_fill=time_to_fill,
        markout_bps=markout_bps,
        tail_cost=float(np.sort(costs)[-tail_count:].mean()),
        tie_rate=float(ties(counterfactuals[:, arena.view.mask]).mean()),
        fallback_rate=float(np.count_nonzero(run.replaced) / decisions_played),
        beyond_book=float(
            (outcomes["beyond_book"] / np.maximum(outcomes["size"], outcomes["passive_filled"])).mean()
        ),
        beyond_book_bps=float(outcomes["beyond_book_bps"].mean()),
        guard_messages=float(outcomes["guard_messages"].mean()),
        guard_rates=tuple(guard_rates.tolist()),
        vwap_slippage_bps=_mean_of_known(outcomes["vwap_slippage_bps"]),
        participation=_mean_of_known(outcomes["participation"]),
        profit=profit_of(outcomes) if "pnl" in task.kind.figures else None,
        lasting_impact_bps=float(lasting_bps.mean()) if task.impact and task.kind.follows_volume else None,
    )


def _mean_of_known(values: NDArray[np.float64]) -> float | None:
    return float(np.nanmean(values)) if np.isfinite(values).any() else None
