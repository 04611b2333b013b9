"""Sums up a tape in the figures that ``lob-gym data inspect`` prints."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import find_time_step_ns
from lob_gym.data.layout import ADD, SIZE
from lob_gym.data.plotting import measure_spread_ticks, sample_span
from lob_gym.data.tape import Tape

_KIND_NAMES = ("add", "cancel", "delete", "execute", "hidden", "auction", "status", "reset")
"""The name of each kind of event, from ``ADD`` on."""


@dataclass(frozen=True)
class Summary:
    """A tape's main figures. Medians are over the time in which the book is quoted, and are NaN if it never is.

    Attributes:
        counts: The number of events of each kind that occurs.
        quoted_share: The share of the span in which the book is two-sided, not crossed, and in no halt or break.
        mid: The median mid price, in the instrument's own units.
        spread_ticks: The median spread.
        touch_size: The median size at the best prices, in the instrument's own units.
        time_step_ns: The resolution of the time stamps.
        halts_ns: The start and end of each halt that reaches into the span.
        breaks_ns: The start and end of each break that reaches into the span.
    """

    counts: dict[str, int]
    quoted_share: float
    mid: float
    spread_ticks: float
    touch_size: float
    time_step_ns: int
    halts_ns: list[tuple[int, int]]
    breaks_ns: list[tuple[int, int]]


def summarise(tape: Tape) -> Summary:
    """Work out a tape's main figures."""
    start_ns, end_ns = tape.span_ns
    _, rows, is_quoted = sample_span(tape)
    quoted_rows = rows[is_quoted]
    events = tape.events[quoted_rows]
    counts = np.bincount(tape.events["kind"], minlength=ADD + len(_KIND_NAMES))
    quoted_spans_ns = np.clip(tape.quoted_ns, start_ns, max(start_ns, end_ns))
    quoted_ns = int(np.diff(quoted_spans_ns).sum())

    def keep_within_span(spans_ns: NDArray[np.int64]) -> list[tuple[int, int]]:
        return [(low, high) for low, high in spans_ns.tolist() if low < end_ns and high > start_ns]

    return Summary(
        counts={name: int(counts[kind]) for kind, name in enumerate(_KIND_NAMES, ADD) if counts[kind]},
        quoted_share=quoted_ns / max(end_ns - start_ns, 1),
        mid=_median(events["bid"] / 2 + events["ask"] / 2) / tape.info.price_scale,
        spread_ticks=_median(measure_spread_ticks(tape, events["bid"], events["ask"])),
        touch_size=_median(tape.book[quoted_rows, :, 0, SIZE]) * tape.info.size_step,
        time_step_ns=find_time_step_ns(tape.events["time"]),
        halts_ns=keep_within_span(tape.halts_ns),
        breaks_ns=keep_within_span(tape.breaks_ns),
    )


def _median(values: NDArray[np.number]) -> float:
    return float(np.median(values)) if values.size else float("nan")
