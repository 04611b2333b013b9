"""How each kind of campaign shows its generations: as a line of figures, and on a chart."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Protocol

import numpy as np

from harness_factory.campaign.brief import Brief
from harness_factory.factories.lineage import Generation, Lineage, Score, Status

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE = "#1f5fa8"
GREY = "#8a9099"
ORANGE = "#c8641b"
GREEN = "#2b7a4b"
_PALE_ORANGE = "#efd0bb"


class Style(Protocol):
    """Shows scored generations. ``heading`` stands above the figures of :meth:`describe`."""

    heading: str

    def describe(self, record: Generation) -> tuple[str, str]:
        """Give a scored generation's figures for its own line, and any for a line below it."""

    def draw(self, axes: Axes, lineage: Lineage, scores: Mapping[int, Score]) -> None:
        """Chart these scores, which are by generation."""


def style_of(brief: Brief) -> Style:
    """Choose the style for a brief's kind of campaign."""
    return ClassicStyle() if brief.classic else HeldOutStyle()


class HeldOutStyle:
    """Shows each harness's cost before the test split, and its gain over the best so far."""

    heading = f"{'cost':>8}  forward gain, bps"

    def describe(self, record: Generation) -> tuple[str, str]:
        """Give the cost and the gain, and the risk line to go below them."""
        assert record.score
        gain = f"  {record.gain:+.3f}" if record.gain else ""
        if record.score.dropped:  # its cost is of half of the blocks, so only the paired gain compares
            return f"{'':>8}{gain}", ""
        return f"{record.score.cost:>8.3f}{gain}", str(record.score.risk)

    def draw(self, axes: Axes, lineage: Lineage, scores: Mapping[int, Score]) -> None:
        """Draw every candidate, the best so far, the constant actions and the bound."""
        costs = [score.cost for score in scores.values()]
        axes.plot(list(scores), costs, "o", color=GREY, ms=4, label="candidate")

        promoted = [number for number in scores if lineage[number].status == Status.PROMOTED]
        best_costs = [scores[number].cost for number in promoted]
        axes.step(
            [*promoted, len(lineage) - 1],
            [*best_costs, best_costs[-1]],
            "o-",
            where="post",
            markevery=list(range(len(promoted))),
            color=BLUE,
            label="best so far",
        )
        start = scores[0]
        _draw_constants(axes, start, max(costs))
        label = "best constant action of\neach episode, in hindsight"
        axes.axhline(start.hindsight, color=GREEN, ls="--", label=label)
        axes.set_ylabel("cost before the test split, bps")


def _draw_constants(axes: Axes, start: Score, dearest_candidate: float) -> None:
    best, *others = sorted(start.actions, key=lambda name: start.actions[name].cost)
    best_cost = start.actions[best].cost
    axes.axhline(best_cost, color=ORANGE, label=f"constant {best}", zorder=1)

    # Equal costs would add up to a line as dark as the best, and far dearer ones would flatten the search's.
    other_costs = {round(start.actions[name].cost, 3) for name in others}
    dearest = max(best_cost, dearest_candidate)
    shown = sorted(cost for cost in other_costs if cost - dearest <= dearest - start.hindsight)
    label = "other constant actions"
    if len(shown) < len(other_costs):
        label += ";\ndearer ones are left out"
    for place, cost in enumerate(shown):
        axes.axhline(cost, color=_PALE_ORANGE, lw=0.8, label=None if place else label, zorder=0.5)


class ClassicStyle:
    """Shows the reward of each generation's one episode, and what was played in it."""

    heading = f"{'reward':>8}  played"

    def describe(self, record: Generation) -> tuple[str, str]:
        """Give the reward and the actions."""
        assert record.score
        reward = 0 - record.score.cost  # a plain minus would print a cost of zero as -0.0000
        return f"{reward:>8.4f}  {' '.join(record.score.samples[0].actions)}", ""

    def draw(self, axes: Axes, lineage: Lineage, scores: Mapping[int, Score]) -> None:
        """Draw the cumulative cost of the agent, of each constant action and of the bound."""

        def draw_total(costs: list[float], line: str, colour: str, label: str) -> None:
            axes.plot(list(scores), np.cumsum(costs), line, color=colour, label=label)

        draw_total([score.cost for score in scores.values()], "o-", BLUE, "agent")
        for name, line in zip(scores[0].actions, ("-", "--", ":"), strict=True):
            costs = [score.actions[name].cost for score in scores.values()]
            draw_total(costs, line, ORANGE, f"constant {name}")
        draw_total([score.hindsight for score in scores.values()], "--", GREEN, "best in hindsight (a bound)")
        axes.set_ylabel("cumulative cost, currency a share")
