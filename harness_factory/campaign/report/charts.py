"""A campaign's charts, for its report and for ``Campaign.plot``. No text from a user or a model is drawn."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from baselines.comparison.plot import draw_comparison
from baselines.comparison.rows import POOLED
from harness_factory.campaign.report.styles import BLUE, GREEN, GREY, ORANGE, style_of
from harness_factory.campaign.report.wording import GRADED, split_quotes
from harness_factory.campaign.results.explanation import BY_DECISION, Explanation
from harness_factory.campaign.results.result import Result
from harness_factory.campaign.results.sensitivity import LATENCIES, SETTING_NAMES, Point, Sensitivity
from harness_factory.campaign.store.contents import FolderContents
from lob_gym import Action, Task
from lob_gym.figures import Chart
from lob_gym.tasks import TaskKind
from lob_gym.tasks.placement import PLACEMENT

_WIDTH_INCHES = 9.5
_BAND_OPACITY = 0.15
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


def draw_search(campaign: FolderContents) -> Figure | None:
    """Draw the cost by generation, if any generation has been scored in full."""
    scores = {
        record.generation: record.score
        for record in campaign.lineage
        if record.score and not record.score.dropped
    }
    if not scores:
        return None
    figure = Chart(figsize=(_WIDTH_INCHES, 4), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "generation"})
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    style_of(campaign.manifest.brief).draw(axes, campaign.lineage, scores)
    result = campaign.result
    # A plain constant action has its line already.
    if (
        result
        and result.validation.best_static_bps is not None
        and result.best_static not in Action.__members__
    ):
        cost_bps = result.validation.best_static_bps
        axes.axhline(cost_bps, color="black", ls=":", lw=2, label="best static policy", zorder=1.5)
    figure.legend(loc="outside right upper", frameon=False)
    return _without_frames(figure)


def draw_test(result: Result, task: Task) -> Figure | None:
    """Draw each harness against the best static policy on the test split, if there was a test."""
    rows = [row for row in result.rows if row.ticker == POOLED and row.vs_static]
    if not rows:
        return None
    return draw_comparison({task.queue: rows}, {}, f"{result.data}, test split\n{result.terms}", task.unit)


def draw_sensitivity(sensitivity: Sensitivity) -> Figure:
    """Draw the saving against each latency and each fee, with its 95% interval."""
    curves = sensitivity.curves
    figure = Chart(figsize=(_WIDTH_INCHES, 2.6), layout="constrained")
    widths = [max(len(curve), 3) for curve in curves.values()]
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False, width_ratios=widths)[0]
    for axes, (setting, curve) in zip(panels, curves.items(), strict=True):
        _draw_curve(axes, setting, curve)
    panels[0].set_ylabel("saving, bps")
    marks = [
        Line2D([], [], color=ORANGE, marker="o", ls="", label="as tested"),
        Patch(color=BLUE, alpha=_BAND_OPACITY, lw=0, label="95% interval"),
    ]
    figure.legend(handles=marks, loc="outside upper right", ncols=2, frameon=False)
    return _without_frames(figure)


def _draw_curve(axes: Axes, setting: str, curve: Sequence[Point]) -> None:
    values = np.array([point.value for point in curve])
    if setting in LATENCIES:
        values = 1000 * values
        # Latencies span powers of ten, but one may be zero. So the scale is linear up to the least of the others.
        axes.set_xscale("symlog", linthresh=min(values[values > 0], default=1), linscale=0.9)
        unit = "ms"
    else:
        unit = "bps" if setting.endswith("_bps") else "a unit"
    savings_bps = np.array([point.saving.mean for point in curve])
    margins_bps = np.array([point.saving.margin or np.nan for point in curve])
    is_own = np.array([point.as_given for point in curve])
    axes.axhline(0, color="black", lw=0.8)
    axes.fill_between(
        values, savings_bps - margins_bps, savings_bps + margins_bps, color=BLUE, alpha=_BAND_OPACITY, lw=0
    )
    axes.plot(values, savings_bps, "o-", color=BLUE, ms=4)
    axes.plot(values[is_own], savings_bps[is_own], "o", color=ORANGE, ms=7)
    axes.set_xticks(values, [f"{value:.4g}" for value in values], fontsize=9)
    axes.minorticks_off()
    axes.margins(x=0.1)
    axes.set_xlabel(f"{SETTING_NAMES[setting]}, {unit}")


def draw_actions(explanation: Explanation, kind: TaskKind = PLACEMENT) -> Figure:
    """Draw a row of panels for the actions' prices, and another for any quantities or for a market maker's asks."""
    rows: list[tuple[Callable[[str], str], Mapping[str, str]]] = [(_price_of, _PRICE_COLOURS)]
    if kind.side_count > 1:
        rows = [(functools.partial(_quote_of, side), _quote_colours(side)) for side in ("bid", "ask")]
    elif explanation.overall.keys() - Action.__members__.keys():
        rows.append((_quantity_of, _QUANTITY_COLOURS))
    figure = Chart(figsize=(_WIDTH_INCHES, 3.4 * len(rows)), layout="constrained")
    subfigures = figure.subfigures(len(rows), squeeze=False)[:, 0]
    for subfigure, (part_of, colours) in zip(subfigures, rows, strict=True):
        _draw_shares(subfigure, explanation, part_of, colours)
    return _without_frames(figure)


def _price_of(action: str) -> str:
    if action in Action.__members__:
        return action
    price, _, quantity = action.rpartition("_")
    return "withdrawn" if quantity == "NONE" else price


def _quote_of(side: str, action: str) -> str:
    bid, ask = split_quotes(action)
    return f"{side} {bid if side == 'bid' else ask}"


def _quote_colours(side: str) -> dict[str, str]:
    colours = {**_PRICE_COLOURS, "NONE": _PRICE_COLOURS["withdrawn"], GRADED: _PRICE_COLOURS["CROSS"]}
    return {f"{side} {name}": colour for name, colour in colours.items()}


def _quantity_of(action: str) -> str:
    return "any other size" if action in Action.__members__ else action.rpartition("_")[2]


def _draw_shares(
    row: SubFigure, explanation: Explanation, part_of: Callable[[str], str], colours: Mapping[str, str]
) -> None:
    """Draw a panel of stacked bars for each way of grouping decisions, coloured by one part of each action's name."""
    played = list(explanation.overall)
    parts = [part for part in colours if part in map(part_of, played)]
    widths = [max(len(groups), 4) for groups in explanation.actions.values()]
    panels = row.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0]
    for axes, (state, groups) in zip(panels, explanation.actions.items(), strict=True):
        places = range(len(groups))
        below = np.zeros(len(groups))
        for part in parts:
            actions = [action for action in played if part_of(action) == part]
            heights = [100 * sum(group.actions.get(action, 0) for action in actions) for group in groups]
            axes.bar(places, heights, bottom=below, color=colours[part])
            below += heights
        separator = "-" if state == BY_DECISION else " to "
        axes.set_xticks(places, [group.label.replace(separator, "\nto\n") for group in groups], fontsize=8)
        axes.set(xlabel=state, ylim=(0, 100))
    panels[0].set_ylabel("decisions, %")
    row.legend(panels[0].containers, parts, loc="outside upper right", ncols=len(parts), frameon=False)
    row.align_xlabels()


def draw_regret(result: Result) -> Figure | None:
    """Draw the test's regret by thirds of each market state, if there was a test."""
    if not result.regret_by_state:
        return None
    figure = Chart(figsize=(_WIDTH_INCHES, 2.8), layout="constrained")
    panels = figure.subplots(1, len(result.regret_by_state), sharey=True)
    for axes, state in zip(panels, result.regret_by_state, strict=True):
        for shift, regrets, colour in ((-0.2, state.evolved, BLUE), (0.2, state.best_static, ORANGE)):
            axes.bar(np.arange(3) + shift, [regret or 0 for regret in regrets], 0.4, color=colour)
        axes.set_xticks(range(3), ["low", "middle", "high"])
        axes.set_xlabel(state.slot)
    panels[0].set_ylabel("test regret, bps")
    names = ["evolved", "best static"]
    figure.legend(panels[0].containers, names, loc="outside upper right", ncols=2, frameon=False)
    return _without_frames(figure)


def _without_frames(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure
