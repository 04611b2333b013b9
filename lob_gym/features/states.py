"""The small states that events advance: one for each built-in feature, and one for each source of an expression.

A tape's column is a new state that is advanced by all of the tape's events. A live feed advances one by each event
as it comes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.tape import Ticks
from lob_gym.features import signals, streams
from lob_gym.features.cache import Column, cached_column
from lob_gym.features.expressions import STREAMS, Term

_MOST_SUMS = 4
STATE = np.dtype(
    [
        # The instrument's units.
        ("tick", np.int64),
        ("low_tick", np.int64),
        ("boundary", np.int64),
        ("lot", np.int64),
        ("size_step", np.float64),
        # What the functions of `changes` remember of the event before.
        ("has_time", np.int64),
        ("time_ns", np.int64),
        ("bid", np.int64),
        ("ask", np.int64),
        ("in_trade", np.int64),
        ("trade_ns", np.int64),
        ("trade_side", np.int64),
        ("quoted", np.int64),
        ("best_prices", np.int64, 2),
        ("best_sizes", np.int64, 2),
        # The window: its sums, the ring's row that the next event overwrites, and whether every row is in use.
        ("sums", np.int64, _MOST_SUMS),
        ("oldest_place", np.int64),
        ("is_full", np.int64),
        # The last minute's trades: their sum, and the rows of the queue that hold them.
        ("minute_shares", np.int64),
        ("trades_start", np.int64),
        ("trades_end", np.int64),
        # A stream's sums or a usual value's means, for the bids and the asks, and the total weight behind a mean.
        ("decayed", np.float64, 2),
        ("weight", np.float64),
    ],
    align=True,
)


class Units(NamedTuple):
    """What an instrument's integer prices and sizes mean.

    Attributes:
        ticks: The grid of prices.
        lot: A round lot or a typical trade, in integer size units.
        size_step: The quantity that one integer size unit stands for.
    """

    ticks: Ticks
    lot: int
    size_step: float = 1.0

    @classmethod
    def of(cls, tape: Tape) -> Units:
        """Give a tape's units."""
        return cls(tape.ticks, tape.info.lot, tape.info.size_step)


def new_state(units: Units) -> NDArray[Any]:
    """Make an array of one ``STATE`` record that has seen no event."""
    states = np.zeros(1, STATE)
    for name, value in units.ticks._asdict().items():
        states[name] = value
    states["lot"] = units.lot
    states["size_step"] = units.size_step
    return states


@dataclass(frozen=True)
class Signal:
    """How a built-in feature is computed. It serves as that feature's ``compute``.

    Attributes:
        number: That of its update in ``signals``.
        slots: How many values the kernel writes for each event.
        sums: How many sums the kernel keeps over the window.
        keeps_trades: Whether the kernel needs the queue of trades.
    """

    number: int
    slots: int
    sums: int
    keeps_trades: bool

    def __call__(self, tape: Tape, lookback: int) -> Column:
        """Compute the values on a tape, as [event, slot]."""
        # A window that is longer than the tape never fills, so the tape's length will do for its ring.
        window = np.zeros((min(lookback, len(tape)), self.sums), np.int64)
        trades = np.empty((len(tape) if self.keeps_trades else 0, 2), np.int64)
        rows = np.empty((len(tape), self.slots), np.float32)
        signals.advance_signal(
            self.number, new_state(Units.of(tape)), window, trades, tape.events, tape.book, rows
        )
        return rows


class Series(NamedTuple):
    """What the term of an expression is read from: a stream that decays over some seconds, or a book value.

    Attributes:
        source: The name of the stream or the book value.
        decay_seconds: 0 for a book value.
    """

    source: str
    decay_seconds: float

    @classmethod
    def of(cls, term: Term) -> Series:
        """Give a term's series. Terms that differ only in their side or their lag share one."""
        return cls(term.source, term.seconds if term.source in STREAMS else 0.0)

    @property
    def number(self) -> int:
        """The number by which the kernels know its source."""
        return streams.SOURCES.index(self.source)

    def compute(self, tape: Tape) -> Column:
        """Compute the values on a tape, as [event, bids | asks]."""
        rows = np.empty((len(tape), 2), np.float32)
        state = new_state(Units.of(tape))
        streams.advance_series(state, self.number, float(self.decay_seconds), tape.events, tape.book, rows)
        return rows


def series_column(tape: Tape, term: Term) -> Column:
    """Give a term's series on a tape as [event, bids | asks], from the cache if it is there."""
    series = Series.of(term)
    return cached_column(tape, series, lambda: series.compute(tape))
