"""Draws a harness: what it shows the agent, beside what it lets the agent play."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lob_gym import Action, View
from lob_gym.figures import Chart
from lob_gym.tasks import slots
from lob_gym.tasks.actions import price_of, quantity_of

_BLUE = "#1f5fa8"
_GREY = "#b5bcc5"
_GUARD_LINE_CHARACTERS = 50


def draw_view(view: View, title: str) -> Figure:
    """Draw a bar for each group of slots that a view shows, beside a list of its actions and guards."""
    slot_counts = _count_slots(view)
    action_lines = _list_actions(view)
    rows = max(len(slot_counts), len(action_lines))
    figure = Chart(figsize=(10, 1.2 + 0.26 * rows), layout="constrained")
    slot_axes, action_axes = figure.subplots(1, 2)
    _draw_slots(slot_axes, slot_counts)
    _draw_actions(action_axes, action_lines)
    figure.suptitle(title)
    return figure


def _count_slots(view: View) -> dict[str, int]:
    counts = {
        "own state": len(slots.OWN),
        "book": len(slots.LEVEL) * view.levels,
        "raw events": len(slots.EVENT) * view.events,
        "feedback": len(view.past_slots) * view.history,
    }
    for feature in view.shown_features:
        counts[feature.name] = len(feature.slots)
    if view.kind.slots:
        counts[view.kind.name] = len(view.shown) - sum(counts.values())
    return counts


def _list_actions(view: View) -> list[tuple[str, bool]]:
    """List the lines of the right-hand panel, each with whether what it names is allowed."""
    prices = {price_of(action) for action in view.actions}
    quantities = {quantity_of(action) for action in view.actions}
    lines = [(price.name, price in prices) for price in Action]
    lines += [(f"quantity {quantity.name}", quantity in quantities) for quantity in view.kind.quantities]
    lines.append((f"fallback: {view.fallback.name}", True))
    for guard in view.guards:
        wrapped = textwrap.wrap(str(guard), _GUARD_LINE_CHARACTERS, subsequent_indent="    ")
        lines += [(line, True) for line in wrapped]
    return lines


def _draw_slots(axes: Axes, counts: dict[str, int]) -> None:
    bars = axes.barh(list(counts), list(counts.values()), color=_BLUE)
    axes.bar_label(bars, padding=2)
    axes.set(title="what the agent sees", xlabel="slots")
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.spines[["top", "right"]].set_visible(False)


def _draw_actions(axes: Axes, lines: list[tuple[str, bool]]) -> None:
    for row, (text, allowed) in enumerate(lines):
        axes.text(0.05, row, text, color=_BLUE if allowed else _GREY, va="center", size=9)
    axes.set(title="what may be played (grey is forbidden)", ylim=(len(lines) - 0.5, -0.5))
    axes.set_axis_off()
