"""A campaign's charts, for its report and for ``Campaign.plot``. No text from a user or a model is drawn."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from harness_factory.campaign.evaluator import BLUE, GREEN, GREY, ORANGE, Evaluator, Lineage
from harness_factory.campaign.explanation import Explanation
from harness_factory.campaign.result import Result
from lob_gym import Action
from lob_gym.figures import Chart

_PRICE_COLOURS = {
    "BEHIND_4": "#cfe0f3",
    "BEHIND_2": "#9cc0e6",
    "BEHIND_1": "#5e97d1",
    "JOIN": BLUE,
    "IMPROVE": GREEN,
    "MID": "#e3b23c",
    "CROSS": ORANGE,
    "HOLD": GREY,
    "withdrawn": "#dddddd",
}
"""From the most patient to the most urgent, and then those that have no price."""
_QUANTITY_COLOURS = {
    "NONE": "#dddddd",
    "HALF": "#d9cdea",
    "SLICE": "#b39dd3",
    "DOUBLE": "#8c6bb8",
    "QUADRUPLE": "#64408f",
    "ALL": "#39205a",
    "any other size": GREY,
}


def _bare(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def cost_by_generation(lineage: Lineage, trial: type[Evaluator], result: Result | None) -> Figure | None:
    scores = {
        record.generation: record.score for record in lineage if record.score and not record.score.dropped
    }
    if not scores:
        return None
    figure = Chart(figsize=(9.5, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "generation"})
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    trial.draw(axes, lineage, scores)
    bar = result.validation.best_static_bps if result else None
    if result and bar is not None and result.best_static not in Action.__members__:  # re-pegged, or by ticker
        axes.axhline(bar, color="black", ls=":", lw=2, label="best static policy", zorder=1.5)
    figure.legend(loc="outside right upper", frameon=False)
    return _bare(figure)


def _price(name: str) -> str:
    price, _, quantity = name.rpartition("_")
    return name if name in Action.__members__ else "withdrawn" if quantity == "NONE" else price


def _quantity(name: str) -> str:
    return "any other size" if name in Action.__members__ else name.rpartition("_")[2]


def actions(found: Explanation) -> Figure:
    """A row of panels for the price, and another if any action names a quantity."""
    rows = [(_price, _PRICE_COLOURS)]
    if found.overall.keys() - Action.__members__.keys():
        rows.append((_quantity, _QUANTITY_COLOURS))
    widths = [max(len(groups), 4) for groups in found.actions.values()]
    figure = Chart(figsize=(9.5, 3.4 * len(rows)), layout="constrained")
    for row, (part_of, colours) in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        panels = row.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0]
        parts = [part for part in colours if part in map(part_of, found.overall)]
        for axes, (state, groups) in zip(panels, found.actions.items(), strict=True):
            below, places = np.zeros(len(groups)), range(len(groups))
            for part in parts:
                names = [name for name in found.overall if part_of(name) == part]
                shares = [100 * sum(group.actions.get(name, 0) for name in names) for group in groups]
                axes.bar(places, shares, bottom=below, color=colours[part])
                below += shares
            axes.set_xticks(places, [group.label.replace(" to ", "\nto\n") for group in groups], fontsize=8)
            axes.set(xlabel=state, ylim=(0, 100))
        panels[0].set_ylabel("decisions, %")
        row.legend(panels[0].containers, parts, loc="outside upper right", ncols=len(parts), frameon=False)
        row.align_xlabels()
    return _bare(figure)


def regret_by_state(result: Result) -> Figure | None:
    if not result.regret_by_state:
        return None
    figure = Chart(figsize=(9.5, 2.8), layout="constrained")
    panels = figure.subplots(1, len(result.regret_by_state), sharey=True)
    for axes, state in zip(panels, result.regret_by_state, strict=True):
        for shift, regrets, colour in ((-0.2, state.evolved, BLUE), (0.2, state.best_static, ORANGE)):
            axes.bar(np.arange(3) + shift, [regret or 0 for regret in regrets], 0.4, color=colour)
        axes.set_xticks(range(3), ["low", "middle", "high"])
        axes.set_xlabel(state.slot)
    panels[0].set_ylabel("test regret, bps")
    names = ["evolved", "best static"]
    figure.legend(panels[0].containers, names, loc="outside upper right", ncols=2, frameon=False)
    return _bare(figure)
