"""From runs on the same episodes to rows of figures. Comparisons, campaigns and walk-forwards all judge here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from lob_gym import Simulator, View
from lob_gym.evaluation import Arena, Estimate, Risk, Run, estimate, risk_of
from lob_gym.evaluation.static import StaticPolicy, tickers_of
from lob_gym.evaluation.statistics import block_means, over_seeds
from lob_gym.sim import Records

POOLED = "all"
BEST_STATIC, START = "best static", "start"
BOUND = "bound"
"""The label of hindsight."""
PARTS = {"spread_bps": "spread", "fee_bps": "fees", "timing_bps": "timing", "impact_bps": "impact"}
"""The parts that add up to the shortfall, each with its heading."""


@dataclass(frozen=True)
class Row:
    """One agent on one ticker, or on all, under one queue model.

    Figures are means over its seeds, and intervals include the variance between them.
    """

    agent: str
    cost: Estimate
    vs_static: Estimate | None
    """Its cost less the best static policy's, episode by episode: below zero is better."""
    vs_start: Estimate | None = None
    """The same against a campaign's starting harness."""
    risk: Risk | None = None
    label: str = ""
    """What a reader must know to compare it fairly."""
    ticker: str = POOLED
    queue: str = ""
    episodes: int = 0
    seed_costs: tuple[float, ...] = ()
    block_costs: tuple[float, ...] = ()
    block_vs_static: tuple[float, ...] = ()
    reacting: Estimate | None = None
    """``vs_static`` when others react to orders inside the spread, against the best static policy there."""
    searched: bool = False
    """Whether a search chose on these episodes, so that a p-value would mean nothing."""
    parts: dict[str, float] = field(default_factory=dict)
    """The mean of each of ``PARTS``, where the cost is the shortfall."""
    half_impact: Estimate | None = None
    twice_impact: Estimate | None = None
    """``vs_static`` at half and at twice the task's impact, against the best static policy there."""

    @property
    def title(self) -> str:
        return f"{self.agent} ({self.label})" if self.label else self.agent

    @property
    def figures(self) -> dict[str, float | None]:
        """Under the names that the CSV, the JSON and TensorBoard share. A margin is half a 95% interval."""
        several, excess = len(self.seed_costs) > 1, self.vs_static
        risks = ("fill_ratio", "time_to_fill", "markout_bps", "tail_cost", "fallback_rate", "beyond_book")
        impacts = {"half": self.half_impact, "twice": self.twice_impact}
        return {
            "cost": self.cost.mean,
            "cost_margin": self.cost.margin,
            "seed_min": min(self.seed_costs) if several else None,
            "seed_max": max(self.seed_costs) if several else None,
            "vs_static": excess.mean if excess else None,
            "vs_static_margin": excess.margin if excess else None,
            "p_beats_static": (-excess).p_gain if excess else None,
            **{name: getattr(self.risk, name, None) for name in risks},
            "vs_static_reaction": self.reacting.mean if self.reacting else None,
            "vs_static_reaction_margin": self.reacting.margin if self.reacting else None,
            **{name: self.parts.get(name) for name in PARTS},
            **{name: getattr(self.risk, name, None) for name in ("vwap_slippage_bps", "participation")},
            **{
                f"vs_static_{name}_impact{suffix}": getattr(one, field, None)
                for name, one in impacts.items()
                for suffix, field in (("", "mean"), ("_margin", "margin"))
            },
        }


@dataclass(frozen=True)
class Played:
    """An agent's runs, one for each seed."""

    name: str
    runs: Sequence[Run]
    view: View
    label: str = ""


def rows_of(
    simulator: Simulator,
    episodes: Records,
    policy: StaticPolicy,
    played: Sequence[Played],
    start: Run | None = None,
    risks: bool = True,
) -> Iterator[Row]:
    """The best static policy's row and each agent's: pooled, and then for each ticker if there are several.

    Their ``risks`` take a play of every action.
    """
    static, returns = policy.run(simulator, episodes), simulator.counterfactuals(episodes) if risks else None
    tickers = tickers_of(simulator, episodes)
    names = np.unique(tickers).tolist()
    for ticker in [POOLED, *(names if len(names) > 1 else ())]:
        chosen = (tickers == ticker) | (ticker == POOLED)
        blocks = episodes["block"][chosen]
        for one in (
            Played(BEST_STATIC, [static], View(), policy.name(simulator, episodes[chosen], settings=False)),
            *played,
        ):
            seeds = [run[chosen] for run in one.runs]
            costs = np.mean([run.costs for run in seeds], axis=0)
            excess = costs - static.costs[chosen]
            seed_costs = tuple(float(run.costs.mean()) for run in seeds)
            yield Row(
                agent=one.name,
                cost=over_seeds(estimate(costs, blocks), seed_costs),
                vs_static=over_seeds(estimate(excess, blocks), seed_costs),
                vs_start=over_seeds(estimate(costs - start.costs[chosen], blocks), seed_costs)
                if start
                else None,
                risk=risk_of(
                    Arena(simulator, one.view), Run.joined(seeds), np.tile(returns[chosen], (len(seeds), 1))
                )
                if returns is not None
                else None,
                label=one.label,
                ticker=ticker,
                queue=simulator.task.queue,
                episodes=len(costs),
                seed_costs=seed_costs,
                parts={
                    name: float(np.mean([run.outcomes[name] for run in seeds]))
                    for name in PARTS
                    if simulator.task.reward == "shortfall"
                },
                block_costs=tuple(block_means(costs, blocks)[0].tolist()),
                block_vs_static=tuple(block_means(excess, blocks)[0].tolist()),
            )
