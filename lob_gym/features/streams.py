"""The columns behind expressions: a value for each event and half of the book, from the events up to it."""

import numpy as np

from lob_gym.data.layout import ADD, DELETE, EXECUTE, HIDDEN, NS, PRICE, SIZE
from lob_gym.features.signals import Inputs, side_flow, starts_trade
from lob_gym.jit import Array, inline, kernel
from lob_gym.tick_grid import tick_above

SOURCES = ("MOVE", "ORDER_FLOW", "TRADED", "HIDDEN", "TRADES", "NET_ADDS", "SIZE", "DEPTH", "GAP")
_MOVE, _ORDER_FLOW, _TRADED, _HIDDEN, _TRADES, _NET_ADDS, _SIZE, _DEPTH, _GAP = range(len(SOURCES))


@inline
def _increment(tape: Inputs, stream: int, i: int, half: int) -> float:
    event, before, sign = tape.events[i], tape.events[max(i - 1, 0)], 1 - 2 * half
    if stream == _MOVE:
        move = event.bid - before.bid if half == 0 else before.ask - event.ask
        return move / tick_above(tape, event.bid) if before.bid else 0.0
    if stream == _ORDER_FLOW:
        return float(side_flow(tape, i, half))
    if event.side != sign:
        return 0.0
    if stream == _TRADES:
        return 1.0 if starts_trade(tape.events, i) else 0.0
    if stream == _NET_ADDS:
        return float(event.size * (1 if event.kind == ADD else -1 if event.kind <= DELETE else 0))
    return float(event.size * (event.kind == (EXECUTE if stream == _TRADED else HIDDEN)))


@kernel
def decayed(tape: Inputs, stream: int, seconds: float, out: Array) -> None:
    """A stream's sum, with exponential decay in time, as it stands at each event."""
    bids = asks = 0.0
    for i in range(len(out)):
        gap_ns = tape.events[i].time - tape.events[max(i - 1, 0)].time
        if gap_ns:
            kept = np.exp(-gap_ns / (seconds * NS))
            bids, asks = bids * kept, asks * kept
        bids, asks = bids + _increment(tape, stream, i, 0), asks + _increment(tape, stream, i, 1)
        # Numbers that have decayed to next to nothing are slow to work with.
        bids, asks = bids * (abs(bids) > 1e-9), asks * (abs(asks) > 1e-9)
        out[i, 0], out[i, 1] = bids, asks


@kernel
def book_value(tape: Inputs, value: int, out: Array) -> None:
    depth = min(5 if value == _DEPTH else 1, tape.book.shape[2])
    for i in range(len(out)):
        for half in range(2):
            levels = tape.book[i, half]
            if value != _GAP:
                for level in range(depth):
                    out[i, half] += levels[level, SIZE]
            elif len(levels) > 1 and levels[1, SIZE]:
                out[i, half] = abs(levels[1, PRICE] - levels[0, PRICE]) / tick_above(tape, tape.events[i].bid)
