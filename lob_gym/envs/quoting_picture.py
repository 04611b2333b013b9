"""Draws what only a market maker's picture has: its purchases and sales, its profit and its inventory."""

from typing import Any

import numpy as np

from lob_gym.data.layout import NS
from lob_gym.sim.trace import Trace
from lob_gym.sim.units import multiplier_of

_BOUGHT_COLOUR = "#009e73"
_SOLD_COLOUR = "#cc79a7"
_LINE_COLOUR = "#444444"
_INVENTORY_COLOUR = "#c4c4c4"


def draw_quoting(trace: Trace, prices: Any, profit: Any, inventory: Any) -> None:
    """Draw into the panels of the prices, the profit and the inventory, which are matplotlib ``Axes``."""
    seconds = (np.append(trace.moments["time_ns"], trace.now_ns) - trace.start_ns) / NS
    _draw_fills(trace, prices, seconds)
    _draw_profit(trace, profit)

    held = np.append(trace.moments["bought"], trace.last["bought"])
    held = (held - np.append(trace.moments["sold"], trace.last["sold"])) * trace.tape.info.size_step
    limit = trace.task.inventory_limit
    inventory.fill_between(seconds, held, step="post", color=_INVENTORY_COLOUR, lw=0, label="held")
    inventory.hlines([-limit, limit], 0, trace.task.horizon, _LINE_COLOUR, "dotted", lw=0.8, label="limit")
    inventory.set_ylim(-1.1 * limit, 1.6 * limit)  # room for the legend


def _draw_fills(trace: Trace, panel: Any, seconds: np.ndarray[Any, Any]) -> None:
    """Mark each quote's fills at its price, and the last crossing at its mean price."""
    moments = trace.moments
    scale = trace.tape.info.price_scale
    style = {"edgecolors": "black", "linewidths": 0.5, "zorder": 4}
    for name, quotes, marker, colour in (
        ("bought", moments["price"], "^", _BOUGHT_COLOUR),
        ("sold", -moments["other_prices"][:, 0], "v", _SOLD_COLOUR),
    ):
        rows = np.flatnonzero(np.diff(moments[name]))
        panel.scatter(
            seconds[rows + 1], quotes[rows] / scale, 36, colour, marker=marker, label=f"we {name}", **style
        )
    before = moments[-1]
    crossed = before["unfilled"] - trace.last["unfilled"]
    if crossed:
        price = abs(trace.last["paid"] - before["paid"]) / crossed / scale
        panel.scatter(seconds[-1], price, 50, _LINE_COLOUR, marker="X", label="we cross", **style)


def _draw_profit(trace: Trace, panel: Any) -> None:
    """Draw the profit after fees with the inventory at the mid, which then drops by the cost of the last crossing."""
    moments = trace.moments
    info = trace.tape.info
    events = trace.tape.events
    quotes = events[np.maximum(np.searchsorted(events["time"], moments["time_ns"], "right") - 1, 0)]
    marked = (moments["bought"] - moments["sold"]) * (quotes["bid"] / 2 + quotes["ask"] / 2)
    to_currency = info.size_step * multiplier_of(trace.task, info) / info.price_scale
    profits = np.append((marked - moments["paid"] - moments["fees"]) * to_currency, trace.outcome["pnl"])
    seconds = (np.append(moments["time_ns"], trace.now_ns) - trace.start_ns) / NS
    panel.axhline(0, color=_INVENTORY_COLOUR, lw=0.8)
    panel.step(seconds, profits, where="post", color=_LINE_COLOUR, lw=1.2)
    panel.set_ylabel("profit")
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(labelsize=8)


def profit_text(trace: Trace) -> str:
    """Word the profit so far, and its parts."""
    pnl, spread, inventory, fees = (
        f"{trace.outcome[name]:z,.4g}" for name in ("pnl", "spread_pnl", "inventory_pnl", "fees")
    )
    return f"profit {pnl} (spread {spread}, inventory {inventory}, fees {fees})"
