"""A harness as a picture."""

import textwrap

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lob_gym import Action, Quantity, View
from lob_gym.figures import Chart
from lob_gym.tasks import slots
from lob_gym.tasks.actions import price_of, quantity_of

_SHOWN, _HIDDEN = "#1f5fa8", "#b5bcc5"


def figure_of(view: View, title: str) -> Figure:
    """The slots that each part shows, beside the actions and the guards."""
    counts = {
        "own state": len(slots.OWN),
        "book": len(slots.LEVEL) * view.levels,
        "raw events": len(slots.EVENT) * view.events,
        "feedback": len(view.past_slots) * view.history,
        **{feature.name: len(feature.slots) for feature in view.shown_features},
    }
    if view.parent:
        counts["parent order"] = len(view.shown) - sum(counts.values())
    prices, quantities = set(map(price_of, view.actions)), set(map(quantity_of, view.actions))
    lines = [(price.name, price in prices) for price in Action]
    lines += [(f"quantity {one.name}", one in quantities) for one in Quantity if view.parent]
    lines += [(f"fallback: {view.fallback.name}", True)]
    lines += [
        (line, True)
        for guard in view.guards
        for line in textwrap.wrap(str(guard), 50, subsequent_indent="    ")
    ]
    figure = Chart(figsize=(10, 1.2 + 0.26 * max(len(counts), len(lines))), layout="constrained")
    seen, played = figure.subplots(1, 2)
    seen.bar_label(seen.barh(list(counts), list(counts.values()), color=_SHOWN), padding=2)
    seen.set(title="what the agent sees", xlabel="slots")
    seen.invert_yaxis()
    seen.xaxis.set_major_locator(MaxNLocator(integer=True))
    seen.spines[["top", "right"]].set_visible(False)
    for place, (text, allowed) in enumerate(lines):
        played.text(0.05, place, text, color=_SHOWN if allowed else _HIDDEN, va="center", size=9)
    played.set(title="what may be played (grey is forbidden)", ylim=(len(lines) - 0.5, -0.5))
    played.set_axis_off()
    figure.suptitle(title)
    return figure
