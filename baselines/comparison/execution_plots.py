"""Pictures of how agents trade off cost against risk, drawn from the tables of episodes and of fills."""

import textwrap

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lob_gym.figures import Chart
from lob_gym.tasks.task import REPLAY_CAVEAT

_CURVE_POINTS = 201
_MARKERS = "osD^v"
_LINES = ("-", "--", ":", "-.")
_COLOURS = 10


def draw_frontier(episodes: pl.DataFrame, title: str) -> Figure:
    """Draw each agent's mean cost against the standard deviation of its cost."""
    figure, axes = _make_chart(title, "Lower left is better. Each point is over all of an agent's episodes.")
    cost = pl.col("cost_bps")
    points = episodes.group_by("agent", maintain_order=True).agg(deviation=cost.std(), mean=cost.mean())
    for number, (agent, deviation, mean) in enumerate(points.iter_rows()):
        marker = _MARKERS[number // _COLOURS % len(_MARKERS)]
        axes.plot(deviation, mean, marker, color=f"C{number % _COLOURS}", label=_label_of(agent))
    axes.set(xlabel="standard deviation of the cost, bps", ylabel="mean cost, bps")
    _add_legend(axes)
    return figure


def mean_curves(episodes: pl.DataFrame, fills: pl.DataFrame, horizon: float) -> pl.DataFrame:
    """Give the mean fraction of the order that each agent has ``filled`` after so many ``seconds``."""
    keys = ["agent", "seed", "episode"]
    orders = episodes.select(*keys, start=pl.col("time"), whole=pl.col("size"))
    seconds = np.linspace(0, horizon, _CURVE_POINTS)
    curves = []
    for (agent,), own in orders.group_by("agent", maintain_order=True):
        joined = fills.join(own, keys)
        elapsed = (joined["time"] - joined["start"]).to_numpy()
        places = np.searchsorted(seconds[:-1], elapsed)
        added = np.bincount(places, (joined["size"] / joined["whole"]).to_numpy(), len(seconds))
        curves.append(pl.DataFrame({"agent": agent, "seconds": seconds, "filled": added.cumsum() / len(own)}))
    return pl.concat(curves)


def draw_curves(curves: pl.DataFrame, title: str) -> Figure:
    """Draw what :func:`mean_curves` gives."""
    figure, axes = _make_chart(title, "A jump at the end is what crossed at the deadline.")
    for number, ((agent,), curve) in enumerate(curves.group_by("agent", maintain_order=True)):
        line = _LINES[number // _COLOURS % len(_LINES)]
        axes.plot(
            curve["seconds"], curve["filled"], line, color=f"C{number % _COLOURS}", label=_label_of(agent)
        )
    axes.set(xlabel="seconds", ylabel="mean part of the order that has filled", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(axes)
    return figure


def _make_chart(title: str, caption: str) -> tuple[Figure, Axes]:
    figure = Chart(figsize=(9, 5), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(
        "\n".join(textwrap.fill(line, 115) for line in title.splitlines()), size=10, parse_math=False
    )
    figure.supxlabel(f"{caption} {REPLAY_CAVEAT}", size=8)
    return figure, axes


def _label_of(agent: object) -> str:
    """Shorten an agent's name, and keep matplotlib from reading it as a formula or hiding it."""
    return " " + str(agent)[:50].replace("$", r"\$")


def _add_legend(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
