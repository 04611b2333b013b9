"""Turns runs on the same episodes into rows of figures, for comparisons, campaigns and walk-forwards alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lob_gym import Simulator, View
from lob_gym.evaluation import Arena, Estimate, Risk, Run, estimate, risk_of
from lob_gym.evaluation.static import StaticPolicy, tickers_of
from lob_gym.evaluation.statistics import block_means, over_seeds
from lob_gym.sim import Records

POOLED = "all"
"""Stands in a row's ``ticker`` for all tickers together."""
BEST_STATIC = "best static"
START = "start"
BOUND = "bound"
"""The label of hindsight."""
PARTS = {"spread_bps": "spread", "fee_bps": "fees", "timing_bps": "timing", "impact_bps": "impact"}
"""The parts that add up to the shortfall, each with its heading."""
_RISK_FIGURES = ("fill_ratio", "time_to_fill", "markout_bps", "tail_cost", "fallback_rate", "beyond_book")


@dataclass(frozen=True)
class Row:
    """One agent's figures on one ticker, or on all, under one queue model.

    Every figure is a cost or a difference of costs, so lower is better. Figures are means over the agent's seeds, and
    intervals include the variance between them.

    Attributes:
        agent: The agent's name.
        cost: Its mean cost, in the task's unit.
        vs_static: Its cost less the best static policy's, episode by episode.
        vs_start: The same against a campaign's starting harness.
        risk: The figures of its risk line.
        label: What a reader must know to compare it fairly.
        ticker: The ticker, or ``all``.
        queue: The queue model.
        episodes: How many episodes each seed played.
        seed_costs: The mean cost of each seed.
        block_costs: The mean cost in each block of time.
        block_vs_static: The mean of ``vs_static`` in each block of time.
        reacting: ``vs_static`` when others react to orders inside the spread, against the best static policy there.
        searched: Whether a search chose on these episodes, so that a p-value would mean nothing.
        parts: The mean of each part of the cost, where that is the shortfall: spread, fees, timing and impact.
        half_impact: ``vs_static`` at half the task's impact, against the best static policy there.
        twice_impact: The same at twice the task's impact.
    """

    agent: str
    cost: Estimate
    vs_static: Estimate | None
    vs_start: Estimate | None = None
    risk: Risk | None = None
    label: str = ""
    ticker: str = POOLED
    queue: str = ""
    episodes: int = 0
    seed_costs: tuple[float, ...] = ()
    block_costs: tuple[float, ...] = ()
    block_vs_static: tuple[float, ...] = ()
    reacting: Estimate | None = None
    searched: bool = False
    parts: dict[str, float] = field(default_factory=dict)
    half_impact: Estimate | None = None
    twice_impact: Estimate | None = None

    @property
    def title(self) -> str:
        """The agent's name, with its label in brackets."""
        return f"{self.agent} ({self.label})" if self.label else self.agent

    @property
    def figures(self) -> dict[str, float | None]:
        """Its figures under the names that the CSV, the JSON and TensorBoard share. A margin is half a 95% interval."""
        has_seeds = len(self.seed_costs) > 1
        return {
            **_mean_and_margin("cost", self.cost),
            "seed_min": min(self.seed_costs) if has_seeds else None,
            "seed_max": max(self.seed_costs) if has_seeds else None,
            **_mean_and_margin("vs_static", self.vs_static),
            "p_beats_static": (-self.vs_static).p_gain if self.vs_static else None,
            **{name: getattr(self.risk, name, None) for name in _RISK_FIGURES},
            **_mean_and_margin("vs_static_reaction", self.reacting),
            **{name: self.parts.get(name) for name in PARTS},
            **{name: getattr(self.risk, name, None) for name in ("vwap_slippage_bps", "participation")},
            **_mean_and_margin("vs_static_half_impact", self.half_impact),
            **_mean_and_margin("vs_static_twice_impact", self.twice_impact),
        }


def _mean_and_margin(name: str, figure: Estimate | None) -> dict[str, float | None]:
    return {name: figure.mean if figure else None, f"{name}_margin": figure.margin if figure else None}


@dataclass(frozen=True)
class Played:
    """An agent's runs, one for each seed, and the view through which it played them."""

    name: str
    runs: Sequence[Run]
    view: View
    label: str = ""
    made_for: str = ""


def rows_of(
    simulator: Simulator,
    episodes: Records,
    static: StaticPolicy,
    played: Sequence[Played],
    start: Run | None = None,
    risks: bool = True,
) -> Iterator[Row]:
    """Yield the best static policy's row and each agent's: pooled, and then for each ticker if there are several.

    Args:
        simulator: Where the episodes were played.
        episodes: Those of every run.
        static: The best static policy, which is played here.
        played: The agents' runs.
        start: The run of a campaign's starting harness, for ``vs_start``.
        risks: Whether to work out the risk lines, which takes a play of every action.
    """
    static_run = static.run(simulator, episodes)
    returns = simulator.counterfactuals(episodes) if risks else None
    tickers = tickers_of(simulator, episodes)
    groups = [POOLED]
    if len(np.unique(tickers)) > 1:
        groups += np.unique(tickers).tolist()
    for ticker in groups:
        chosen = (tickers == ticker) | (ticker == POOLED)
        group = _Group(simulator, ticker, chosen, static_run, start, returns)
        static_name = static.name(simulator, episodes[chosen], settings=False)
        yield group.make_row(Played(BEST_STATIC, [static_run], View(), static_name))
        for agent in played:
            yield group.make_row(agent)


@dataclass(frozen=True)
class _Group:
    """The episodes of one ticker, or of all, with the runs that every agent is set against."""

    simulator: Simulator
    ticker: str
    chosen: NDArray[np.bool_]
    static: Run
    start: Run | None
    returns: NDArray[np.float64] | None
    """The counterfactual return of each action in each episode, if risk lines are wanted."""

    def make_row(self, agent: Played) -> Row:
        blocks = self.static.episodes["block"][self.chosen]
        runs = [run[self.chosen] for run in agent.runs]
        seed_costs = tuple(float(run.costs.mean()) for run in runs)
        costs = np.mean([run.costs for run in runs], axis=0)
        over_static = costs - self.static.costs[self.chosen]

        def estimate_mean(values: NDArray[np.float64]) -> Estimate:
            return over_seeds(estimate(values, blocks), seed_costs)

        return Row(
            agent=agent.name,
            cost=estimate_mean(costs),
            vs_static=estimate_mean(over_static),
            vs_start=estimate_mean(costs - self.start.costs[self.chosen]) if self.start else None,
            risk=self._measure_risk(agent.view, runs),
            label=agent.label,
            ticker=self.ticker,
            queue=self.simulator.task.queue,
            episodes=len(costs),
            seed_costs=seed_costs,
            parts=self._split_cost(runs),
            block_costs=tuple(block_means(costs, blocks)[0].tolist()),
            block_vs_static=tuple(block_means(over_static, blocks)[0].tolist()),
        )

    def _measure_risk(self, view: View, runs: Sequence[Run]) -> Risk | None:
        if self.returns is None:
            return None
        returns = np.tile(self.returns[self.chosen], (len(runs), 1))
        return risk_of(Arena(self.simulator, view), Run.joined(runs), returns)

    def _split_cost(self, runs: Sequence[Run]) -> dict[str, float]:
        if self.simulator.task.reward != "shortfall":
            return {}
        return {name: float(np.mean([run.outcomes[name] for run in runs])) for name in PARTS}
