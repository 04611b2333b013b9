"""Tapes as a picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import spans
from lob_gym.data.layout import EXECUTE, HIDDEN, NS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Tape: TypeAlias = Any
"""A ``Tape``, which cannot be named here as it draws itself with this."""
MOST_DRAWN = 6
_SAMPLES, _BARS, _DAY_NS = 4000, 80, 86_400 * NS


def spread_ticks(tape: _Tape, bid: NDArray[Any], ask: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray((ask - bid) / tape.ticks.at(bid))


def sample(tape: _Tape) -> tuple[NDArray[np.int64], NDArray[np.intp], NDArray[np.bool_]]:
    """Evenly spaced times in the span, the last event at each, and whether the book was then quoted."""
    start_ns, end_ns = tape.span_ns
    times = np.linspace(start_ns, end_ns, _SAMPLES if start_ns <= end_ns else 0).astype(np.int64)
    rows = np.maximum(np.searchsorted(tape.events["time"], times, "right") - 1, 0)
    return times, rows, spans.holds(tape.quoted_ns, times)


def figure_of(tapes: Sequence[_Tape]) -> Figure:
    """Draw each tape's quotes, spread and traded volume through its trading hours, one row a tape."""
    from matplotlib.dates import AutoDateLocator, DateFormatter

    from lob_gym.figures import Chart

    figure = Chart(figsize=(14, 3.2 * len(tapes)), layout="constrained")
    for tape, (prices, spreads, volumes) in zip(
        tapes, figure.subplots(len(tapes), 3, squeeze=False), strict=True
    ):
        info, (times, rows, quoted) = tape.info, sample(tape)
        bid, ask = (np.where(quoted, tape.events[side][rows], np.nan) for side in ("bid", "ask"))
        days = times / _DAY_NS  # as matplotlib counts dates
        prices.plot(days, ask / info.price_scale, linewidth=0.7, color="tab:red", label="ask")
        prices.plot(days, bid / info.price_scale, linewidth=0.7, color="tab:blue", label="bid")
        spreads.plot(days, spread_ticks(tape, bid, ask), linewidth=0.5, color="tab:gray")
        spreads.set_ylim(bottom=0)
        start_ns, end_ns = tape.span_ns[0], max(tape.span_ns[1], tape.span_ns[0] + NS)
        trades = [tape.events[tape.events["kind"] == kind] for kind in (EXECUTE, HIDDEN)]
        volumes.hist(
            [part["time"] / _DAY_NS for part in trades],
            np.linspace(start_ns, end_ns, _BARS + 1) / _DAY_NS,
            weights=[part["size"] * info.size_step for part in trades],
            stacked=True,
            color=["tab:green", "tab:olive"],
            label=["visible", "hidden"],
        )
        prices.legend(fontsize="small")
        volumes.legend(fontsize="small")
        clock, most = ("%H:%M", 7) if end_ns - start_ns > 600 * NS else ("%H:%M:%S", 4)
        for axes, title in ((prices, "quotes"), (spreads, "spread in ticks"), (volumes, "traded volume")):
            axes.set_title(f"{info.label}: {title}", fontsize="medium", parse_math=False)
            axes.set(xlim=(start_ns / _DAY_NS, end_ns / _DAY_NS), xlabel=info.timezone)
            axes.xaxis.set_major_locator(AutoDateLocator(minticks=2, maxticks=most))  # type: ignore[no-untyped-call]
            axes.xaxis.set_major_formatter(DateFormatter(clock))  # type: ignore[no-untyped-call]
            for low, high in (*tape.halts_ns, *tape.breaks_ns):
                axes.axvspan(low / _DAY_NS, high / _DAY_NS, color="tab:orange", alpha=0.2)
    return figure
