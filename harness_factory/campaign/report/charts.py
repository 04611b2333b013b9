"""The report's charts, as SVG data URLs. No text from a user or a model is drawn in them."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness_factory.campaign.records import Record, Result, Status

_BLUE, _GREY, _ORANGE, _GREEN = "#1f5fa8", "#8a9099", "#c8641b", "#2b7a4b"


def _url(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(image := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def cost_by_generation(lineage: Sequence[Record], classic: bool) -> str | None:
    scored = [(record, record.score) for record in lineage if record.score and not record.score.dropped]
    if not scored:
        return None
    figure = Figure(figsize=(9.5, 4), layout="constrained")
    axes = figure.subplots()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    generations = [record.generation for record, _ in scored]
    first = scored[0][1]
    if classic:
        axes.plot(
            generations, np.cumsum([score.cost for _, score in scored]), "o-", color=_BLUE, label="agent"
        )
        for name, style in zip(first.actions, ("-", "--", ":"), strict=True):
            total = np.cumsum([score.actions[name].cost for _, score in scored])
            axes.plot(generations, total, style, color=_ORANGE, linewidth=1.2, label=f"constant {name}")
        bound = np.cumsum([score.hindsight for _, score in scored])
        axes.plot(generations, bound, "--", color=_GREEN, label="best in hindsight (a bound)")
        axes.set(xlabel="generation", ylabel="cumulative cost, currency a share")
    else:
        promoted = [
            (record.generation, score.cost) for record, score in scored if record.status == Status.PROMOTED
        ]
        steps, costs = zip(*promoted, (lineage[-1].generation, promoted[-1][1]), strict=True)
        axes.plot(generations, [score.cost for _, score in scored], "o", color=_GREY, ms=4, label="candidate")
        marked = list(range(len(promoted)))
        axes.step(steps, costs, "o-", where="post", markevery=marked, color=_BLUE, label="best so far")
        ranked = sorted(first.actions, key=lambda name: first.actions[name].cost)
        axes.axhline(first.actions[ranked[0]].cost, color=_ORANGE, label=f"constant {ranked[0]}", zorder=1)
        for place, name in enumerate(ranked[1:]):
            label = None if place else "other constant actions"
            axes.axhline(first.actions[name].cost, color=_ORANGE, alpha=0.3, lw=0.8, label=label, zorder=1)
        axes.axhline(
            first.hindsight,
            color=_GREEN,
            linestyle="--",
            label="best constant action of\neach episode, in hindsight",
        )
        axes.set(xlabel="generation", ylabel="validation cost, bps")
    figure.legend(loc="outside right upper", frameon=False)
    return _url(figure)


def regret_by_state(result: Result) -> str | None:
    if not result.regret_by_state:
        return None
    figure = Figure(figsize=(9.5, 2.8), layout="constrained")
    panels = figure.subplots(1, len(result.regret_by_state), sharey=True)
    for axes, state in zip(panels, result.regret_by_state, strict=True):
        for shift, regrets, colour in ((-0.2, state.evolved, _BLUE), (0.2, state.best_static, _ORANGE)):
            axes.bar(np.arange(3) + shift, [regret or 0 for regret in regrets], 0.4, color=colour)
        axes.set_xticks(range(3), ["low", "middle", "high"])
        axes.set_xlabel(state.slot)
    panels[0].set_ylabel("test regret, bps")
    names = ["evolved", f"constant {result.best_static}"]
    figure.legend(panels[0].containers, names, loc="outside upper right", ncols=2, frameon=False)
    return _url(figure)
