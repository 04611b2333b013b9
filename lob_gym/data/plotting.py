"""Draws tapes: their quotes, spread and traded volume through the day."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import spans
from lob_gym.data.layout import EXECUTE, HIDDEN, NS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_Tape: TypeAlias = Any
"""A ``Tape``, which cannot be named here as it imports this module."""
MOST_TAPES = 6
_SAMPLES = 4000
_VOLUME_BARS = 80
_DAY_NS = 86_400 * NS
"""matplotlib counts time in days."""


def measure_spread_ticks(tape: _Tape, bid: NDArray[Any], ask: NDArray[Any]) -> NDArray[np.float64]:
    """Measure each spread in the tick that holds at its bid."""
    return np.asarray((ask - bid) / tape.ticks.at(bid))


def sample_span(tape: _Tape) -> tuple[NDArray[np.int64], NDArray[np.intp], NDArray[np.bool_]]:
    """Return evenly spaced times in a tape's span, the last event at each, and whether the book was then quoted."""
    start_ns, end_ns = tape.span_ns
    count = _SAMPLES if start_ns <= end_ns else 0
    times_ns = np.linspace(start_ns, end_ns, count).astype(np.int64)
    rows = np.maximum(np.searchsorted(tape.events["time"], times_ns, "right") - 1, 0)
    return times_ns, rows, spans.holds(tape.quoted_ns, times_ns)


def plot_tapes(tapes: Sequence[_Tape]) -> Figure:
    """Draw each tape's quotes, spread and traded volume through its trading hours, in one row a tape."""
    from lob_gym.figures import Chart  # matplotlib imports slowly

    figure = Chart(figsize=(14, 3.2 * len(tapes)), layout="constrained")
    grid = figure.subplots(len(tapes), 3, squeeze=False)
    for tape, (quote_axes, spread_axes, volume_axes) in zip(tapes, grid, strict=True):
        _draw_quotes_and_spread(tape, quote_axes, spread_axes)
        _draw_volume(tape, volume_axes)
        _label_axes(tape, quote_axes, "quotes")
        _label_axes(tape, spread_axes, "spread in ticks")
        _label_axes(tape, volume_axes, "traded volume")
    return figure


def _find_drawn_span_ns(tape: _Tape) -> tuple[int, int]:
    """Return the tape's span, stretched to a second if it is shorter."""
    start_ns, end_ns = tape.span_ns
    return start_ns, max(end_ns, start_ns + NS)


def _draw_quotes_and_spread(tape: _Tape, quote_axes: Axes, spread_axes: Axes) -> None:
    times_ns, rows, is_quoted = sample_span(tape)
    bid = np.where(is_quoted, tape.events["bid"][rows], np.nan)
    ask = np.where(is_quoted, tape.events["ask"][rows], np.nan)
    days = times_ns / _DAY_NS
    quote_axes.plot(days, ask / tape.info.price_scale, linewidth=0.7, color="tab:red", label="ask")
    quote_axes.plot(days, bid / tape.info.price_scale, linewidth=0.7, color="tab:blue", label="bid")
    quote_axes.legend(fontsize="small")
    spread_axes.plot(days, measure_spread_ticks(tape, bid, ask), linewidth=0.5, color="tab:gray")
    spread_axes.set_ylim(bottom=0)


def _draw_volume(tape: _Tape, axes: Axes) -> None:
    start_ns, end_ns = _find_drawn_span_ns(tape)
    edges = np.linspace(start_ns, end_ns, _VOLUME_BARS + 1) / _DAY_NS
    trades_by_kind = [tape.events[tape.events["kind"] == kind] for kind in (EXECUTE, HIDDEN)]
    axes.hist(
        [trades["time"] / _DAY_NS for trades in trades_by_kind],
        edges.tolist(),
        weights=[trades["size"] * tape.info.size_step for trades in trades_by_kind],
        stacked=True,
        color=["tab:green", "tab:olive"],
        label=["visible", "hidden"],
    )
    axes.legend(fontsize="small")


def _label_axes(tape: _Tape, axes: Axes, title: str) -> None:
    """Give a panel its title and its time axis, and shade the halts and breaks."""
    from matplotlib.dates import AutoDateLocator, DateFormatter

    start_ns, end_ns = _find_drawn_span_ns(tape)
    is_long = end_ns - start_ns > 600 * NS
    locator = AutoDateLocator(minticks=2, maxticks=7 if is_long else 4)  # type: ignore[no-untyped-call]
    formatter = DateFormatter("%H:%M" if is_long else "%H:%M:%S")  # type: ignore[no-untyped-call]
    axes.set_title(f"{tape.info.label}: {title}", fontsize="medium", parse_math=False)
    axes.set(xlim=(start_ns / _DAY_NS, end_ns / _DAY_NS), xlabel=tape.info.timezone)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(formatter)
    for from_ns, until_ns in (*tape.halts_ns, *tape.breaks_ns):
        axes.axvspan(from_ns / _DAY_NS, until_ns / _DAY_NS, color="tab:orange", alpha=0.2)
