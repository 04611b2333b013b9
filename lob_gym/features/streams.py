"""The updates behind expressions: a decayed stream or a book value, for the bids and for the asks.

Like those of ``signals``, each is a loop whose body advances one ``STATE`` record by one event. ``rows`` is
[event, bids | asks].
"""

import numpy as np

from lob_gym.data.layout import ADD, ASKS, BIDS, BUY, DELETE, EXECUTE, HIDDEN, NS, PRICE, SELL, SIZE
from lob_gym.features.changes import note_market_order, note_quotes, note_time, note_touch
from lob_gym.features.expressions import USUAL_SECONDS, USUAL_VALUES
from lob_gym.jit import Array, Record, inline, kernel, routine
from lob_gym.tick_grid import tick_above

SOURCES = (
    "MOVE",
    "ORDER_FLOW",
    "TRADED",
    "HIDDEN",
    "TRADES",
    "NET_ADDS",
    "SIZE",
    "DEPTH",
    "GAP",
    *USUAL_VALUES,
)
"""The streams, book values and usual values, in the order of the numbers by which the kernels know them."""
_MOVE, _ORDER_FLOW, _TRADED, _HIDDEN, _TRADES, _NET_ADDS, _SIZE, _DEPTH, _GAP, _USUAL_SIZE, _USUAL_SPREAD = (
    range(len(SOURCES))
)
_DEEP_LEVELS = 5
_NEGLIGIBLE = 1e-9


@inline
def _order_amount(state: Record, source: int, event: Record) -> int:
    """Give what an event adds to a stream that counts it on the side of its own order."""
    if source == _TRADES:
        return 1 if note_market_order(state, event) else 0
    if source == _NET_ADDS:
        if event.kind == ADD:
            return int(event.size)
        return -event.size if event.kind <= DELETE else 0
    counted_kind = EXECUTE if source == _TRADED else HIDDEN
    return event.size if event.kind == counted_kind else 0


@inline
def _increments(state: Record, source: int, event: Record, book: Array) -> tuple[float, float]:
    """Give what an event adds to a stream, for the bids and for the asks."""
    if source == _MOVE:
        bid_rise, ask_rise = note_quotes(state, event)
        tick = tick_above(state, event.bid)
        return bid_rise / tick, -ask_rise / tick
    if source == _ORDER_FLOW:
        bid_flow, ask_flow, _ = note_touch(state, event, book)
        return float(bid_flow), float(ask_flow)
    amount = _order_amount(state, source, event)
    return float(amount if event.side == BUY else 0), float(amount if event.side == SELL else 0)


@inline
def _flush(value: float) -> float:
    """Round a sum that has decayed to next to nothing to zero, because denormal numbers are slow."""
    return value * (abs(value) > _NEGLIGIBLE)


@routine
def update_stream(
    states: Array, source: int, seconds: float, events: Array, books: Array, rows: Array
) -> None:
    """Give a stream's sum, in which an event fades by 1/e every so many seconds."""
    state = states[0]
    bids = state.decayed[BIDS]
    asks = state.decayed[ASKS]
    for i in range(len(events)):
        event = events[i]
        gap_ns = note_time(state, event)
        if gap_ns:
            kept = np.exp(-gap_ns / (seconds * NS))
            bids *= kept
            asks *= kept
        bid_increment, ask_increment = _increments(state, source, event, books[i])
        bids = _flush(bids + bid_increment)
        asks = _flush(asks + ask_increment)
        rows[i, BIDS] = bids
        rows[i, ASKS] = asks
    state.decayed[BIDS] = bids
    state.decayed[ASKS] = asks


@inline
def _shares_shown(levels: Array, count: int) -> float:
    """Sum the sizes at one side's best levels, in float32."""
    shares = np.float32(levels[0, SIZE])
    for level in range(1, min(count, len(levels))):
        shares = np.float32(shares + levels[level, SIZE])
    return float(shares)


@inline
def _gap_ticks(state: Record, event: Record, levels: Array) -> float:
    """Give the distance from one side's best price to its next, or 0 if it shows no next."""
    if len(levels) < 2 or not levels[1, SIZE]:
        return 0.0
    return float(abs(levels[1, PRICE] - levels[0, PRICE]) / tick_above(state, event.bid))


@routine
def update_book_value(states: Array, source: int, events: Array, books: Array, rows: Array) -> None:
    """Give a value of the book, which owes nothing to earlier events."""
    if source == _GAP:
        for i in range(len(events)):
            rows[i, BIDS] = _gap_ticks(states[0], events[i], books[i, BIDS])
            rows[i, ASKS] = _gap_ticks(states[0], events[i], books[i, ASKS])
        return
    count = _DEEP_LEVELS if source == _DEPTH else 1
    for i in range(len(events)):
        rows[i, BIDS] = _shares_shown(books[i, BIDS], count)
        rows[i, ASKS] = _shares_shown(books[i, ASKS], count)


@routine
def update_usual_value(states: Array, source: int, events: Array, books: Array, rows: Array) -> None:
    """Give a mean over the events that left a valid book, in which an event's weight fades as in a stream."""
    state = states[0]
    means = state.decayed
    for i in range(len(events)):
        event = events[i]
        gap_ns = note_time(state, event)
        if gap_ns:
            state.weight = _flush(state.weight * np.exp(-gap_ns / (USUAL_SECONDS * NS)))
        if event.quoted:
            state.weight += 1
            spread_ticks = (event.ask - event.bid) / tick_above(state, event.bid)
            for half in (BIDS, ASKS):
                value = float(books[i, half, 0, SIZE]) if source == _USUAL_SIZE else spread_ticks
                means[half] += (value - means[half]) / state.weight
        rows[i, BIDS] = means[BIDS]
        rows[i, ASKS] = means[ASKS]


@inline
def update_series(
    states: Array, source: int, decay_seconds: float, events: Array, books: Array, rows: Array
) -> None:
    """Give a stream's sum or, if there is no decay, a book value or a usual value."""
    if decay_seconds:
        update_stream(states, source, decay_seconds, events, books, rows)
    elif source >= _USUAL_SIZE:
        update_usual_value(states, source, events, books, rows)
    else:
        update_book_value(states, source, events, books, rows)


@kernel
def advance_series(
    states: Array, source: int, decay_seconds: float, events: Array, books: Array, rows: Array
) -> None:
    """Do as :func:`update_series` does, for a caller in Python."""
    update_series(states, source, decay_seconds, events, books, rows)
