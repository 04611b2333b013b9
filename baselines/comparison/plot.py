"""A comparison as a picture: each agent against the best static policy, and how the trained ones learnt."""

import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from baselines.comparison.rows import BEST_STATIC, BOUND, Row
from baselines.saved import SavedAgent
from lob_gym.figures import Chart
from lob_gym.tasks.task import REPLAY_CAVEAT

_GREY = "#8a9099"
_DARK = "#30343a"


def draw_comparison(
    tables: Mapping[str, Sequence[Row]], trained: Mapping[str, Sequence[SavedAgent]], title: str, unit: str
) -> Figure:
    """Draw a panel for each queue model, and one for any learning curves.

    Args:
        tables: The rows of each queue model.
        trained: The seeds of each agent that has a learning curve, by its name.
        title: What stands above the panels.
        unit: That of the costs.
    """
    colours = {name: f"C{number}" for number, name in enumerate(trained)}
    panel_count = len(tables) + 1 if trained else len(tables)
    most_rows = max(len(rows) for rows in tables.values())
    figure = Chart(figsize=(2.5 + 5 * panel_count, 2.6 + 0.26 * most_rows), layout="constrained")
    panels = figure.subplots(1, panel_count, squeeze=False)[0]
    for panel, (queue, rows) in zip(panels, tables.items(), strict=False):
        _draw_differences(panel, rows, colours)
        panel.set(title=f"{queue} fills", xlabel=f"cost less the best static policy's, {unit}")
    if trained:
        _draw_curves(panels[-1], trained, colours)
        panels[-1].set(title="training, a line a seed", xlabel="steps", ylabel=f"validation cost, {unit}")
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)

    title_lines = [textwrap.fill(line, 40 + 65 * panel_count) for line in title.splitlines()]
    figure.suptitle("\n".join(title_lines), size=10, parse_math=False)
    caption = _write_caption([row for rows in tables.values() for row in rows])
    figure.supxlabel(textwrap.fill(caption, 30 + 70 * panel_count), size=8, color=_DARK)
    return figure


def _write_caption(rows: Sequence[Row]) -> str:
    if any(row.cost.margin is None for row in rows):
        bars = "There are too few blocks of time for intervals, so any gap may be chance"
    elif any(len(row.seed_costs) > 1 for row in rows):
        bars = "Bars are paired 95% intervals over blocks of time and over seeds"
    else:
        bars = "Bars are paired 95% intervals over blocks of time"
    return f"Left is better. {bars}; ticks are seeds. {REPLAY_CAVEAT}"


def _draw_differences(axes: Axes, rows: Sequence[Row], colours: dict[str, str]) -> None:
    axes.axvline(0, color=_DARK, linewidth=0.8)
    for place, row in enumerate(rows):
        assert row.vs_static
        is_bound = row.label == BOUND
        is_faint = is_bound or row.agent.startswith("constant:")
        colour = colours.get(row.agent, _GREY if is_faint else _DARK)
        face = "white" if is_bound else colour
        margin = None if row.agent == BEST_STATIC else row.vs_static.margin
        axes.errorbar(row.vs_static.mean, place, xerr=margin, fmt="o", color=colour, markerfacecolor=face)
        if len(row.seed_costs) > 1:
            seeds = [cost - row.cost.mean + row.vs_static.mean for cost in row.seed_costs]
            axes.plot(seeds, [place] * len(seeds), "|", color=colour, markersize=11)
    titles = [textwrap.shorten(row.title, 60) for row in rows]
    axes.set_yticks(range(len(rows)), titles, size=9, parse_math=False)
    axes.invert_yaxis()


def _draw_curves(axes: Axes, trained: Mapping[str, Sequence[SavedAgent]], colours: dict[str, str]) -> None:
    for name, seeds in trained.items():
        for number, saved in enumerate(seeds):
            steps = [point.steps for point in saved.curve]
            costs = [point.cost for point in saved.curve]
            label = name.replace("$", r"\$") if number == 0 else None
            axes.plot(steps, costs, ".-", color=colours[name], linewidth=1, label=label)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
