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

_GREY, _DARK = "#8a9099", "#30343a"


def draw_comparison(
    tables: Mapping[str, Sequence[Row]], trained: Mapping[str, Sequence[SavedAgent]], title: str, unit: str
) -> Figure:
    """A panel for each queue model's rows, and one for the curves of each trained agent's seeds."""
    colours = {name: f"C{number}" for number, name in enumerate(trained)}
    panels, height = len(tables) + bool(trained), 2.6 + 0.26 * max(map(len, tables.values()))
    figure = Chart(figsize=(2.5 + 5 * panels, height), layout="constrained")
    axes = figure.subplots(1, panels, squeeze=False)[0]
    for panel, (queue, rows) in zip(axes, tables.items(), strict=False):
        _differences(panel, rows, colours)
        panel.set(title=f"{queue} fills", xlabel=f"cost less the best static policy's, {unit}")
    if trained:
        _curves(axes[-1], trained, colours)
        axes[-1].set(title="training, a line a seed", xlabel="steps", ylabel=f"validation cost, {unit}")
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    lines = (textwrap.fill(line, 40 + 65 * panels) for line in title.splitlines())
    figure.suptitle("\n".join(lines), size=10, parse_math=False)
    bars = "Bars are paired 95% intervals over blocks of time"
    if any(len(row.seed_costs) > 1 for rows in tables.values() for row in rows):
        bars += " and over seeds"
    if any(row.cost.margin is None for rows in tables.values() for row in rows):
        bars = "There are too few blocks of time for intervals, so any gap may be chance"
    legend = f"Left is better. {bars}; ticks are seeds. {REPLAY_CAVEAT}"
    figure.supxlabel(textwrap.fill(legend, 30 + 70 * panels), size=8, color=_DARK)
    return figure


def _differences(axes: Axes, rows: Sequence[Row], colours: dict[str, str]) -> None:
    axes.axvline(0, color=_DARK, linewidth=0.8)
    for place, row in enumerate(rows):
        assert row.vs_static
        fixed = row.agent.startswith("constant:") or row.label == BOUND
        colour = colours.get(row.agent, _GREY if fixed else _DARK)
        face = "white" if row.label == BOUND else colour
        margin = None if row.agent == BEST_STATIC else row.vs_static.margin
        axes.errorbar(row.vs_static.mean, place, xerr=margin, fmt="o", color=colour, markerfacecolor=face)
        if len(row.seed_costs) > 1:
            seeds = [cost - row.cost.mean + row.vs_static.mean for cost in row.seed_costs]
            axes.plot(seeds, [place] * len(seeds), "|", color=colour, markersize=11)
    titles = [textwrap.shorten(row.title, 60) for row in rows]
    axes.set_yticks(range(len(rows)), titles, size=9, parse_math=False)
    axes.invert_yaxis()


def _curves(axes: Axes, trained: Mapping[str, Sequence[SavedAgent]], colours: dict[str, str]) -> None:
    for name, seeds in trained.items():
        for number, saved in enumerate(seeds):
            steps, costs = [point.steps for point in saved.curve], [point.cost for point in saved.curve]
            axes.plot(
                steps,
                costs,
                ".-",
                color=colours[name],
                linewidth=1,
                label=None if number else name.replace("$", r"\$"),
            )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(frameon=False)
