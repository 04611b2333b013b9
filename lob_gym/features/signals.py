"""The updates of the built-in features. Each is a loop whose body advances a small state by one event.

No update looks at any event but the one in hand, so a whole tape and one event at a time give the same values.
All are given the same arguments:

- ``states``: one ``STATE`` record.
- ``window``: a ring of [event, sum], with what each of the last ``lookback`` events added to each of the state's
  ``sums``. Those are integers, so a value depends on its window alone, with no rounding left over from before.
- ``trades``: a queue of [trade, time | shares], for a feature that looks back by time.
- ``events`` and ``books``: the new events, and the book after each.
- ``rows``: where to write the slots' values after each event, as a buyer sees them.
"""

import numpy as np

from lob_gym.data.layout import ASKS, BIDS, CANCEL, DELETE, EXECUTE, NS, SIZE
from lob_gym.features.changes import is_trade, note_market_order, note_quotes, note_time, note_touch
from lob_gym.jit import Array, Record, inline, kernel, routine
from lob_gym.tick_grid import tick_above

SPREAD, IMBALANCE, MICROPRICE, ORDER_FLOW, CANCEL_RATE, VOLATILITY, TRADE_FLOW, MOMENTUM, VOLUME = range(9)
"""The numbers by which :func:`update_signal` knows the updates."""
TRADE_TIME, TRADE_SHARES = range(2)
_MINUTE_NS = 60 * NS
_DEEP_LEVELS = 5
_LARGEST_MOVE = 10**8
"""In integer price units. The squares of larger moves could overflow their sum."""


@inline
def _slide(state: Record, window: Array, values: tuple[int, ...]) -> None:
    """Move the window on by one event, which adds one of these values to each sum. The oldest event's drop out."""
    place = np.uint64(state.oldest_place)  # unsigned, so that indexing needs no test for a negative number
    next_place = state.oldest_place + 1
    for number in range(len(values)):
        change = values[number] - window[place, number]
        window[place, number] = values[number]
        state.sums[number] += change
    state.oldest_place = next_place
    if next_place == len(window):
        state.oldest_place = 0
        state.is_full = 1


@inline
def _window_events(state: Record, window: Array) -> int:
    """Count the events in the window, which are fewer than the lookback at first."""
    return int(len(window) if state.is_full else state.oldest_place)


@inline
def _imbalance(book: Array, levels: int) -> float:
    bid_shares = 0
    ask_shares = 0
    for level in range(min(levels, book.shape[1])):
        bid_shares += book[BIDS, level, SIZE]
        ask_shares += book[ASKS, level, SIZE]
    return (bid_shares - ask_shares) / max(bid_shares + ask_shares, 1)


@routine
def update_spread(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the spread in ticks, and its excess over the window's mean."""
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        spread = event.ask - event.bid
        _slide(state, window, (spread,))
        mean_spread = state.sums[0] / _window_events(state, window)
        tick = tick_above(state, event.bid)
        rows[i, 0] = spread / tick
        rows[i, 1] = (spread - mean_spread) / tick


@routine
def update_imbalance(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the queue imbalance, at the touch and over five levels.

    See Gould and Bonart, "Queue imbalance as a one-tick-ahead price predictor" (2016).
    """
    for i in range(len(events)):
        book = books[i]
        rows[i, 0] = _imbalance(book, 1)
        rows[i, 1] = _imbalance(book, _DEEP_LEVELS)


@routine
def update_microprice(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the weighted mid, which Stoikov's "The micro-price" (2018) takes as its starting point."""
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        spread = event.ask - event.bid
        rows[i, 0] = _imbalance(books[i], 1) * spread / (2 * tick_above(state, event.bid))


@routine
def update_order_flow(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the order flow imbalance over the mean depth.

    See Cont, Kukanov and Stoikov, "The price impact of order book events" (2014).
    """
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        book = books[i]
        bid_flow, ask_flow, is_known = note_touch(state, event, book)
        depth = book[BIDS, 0, SIZE] + book[ASKS, 0, SIZE] if is_known else 0
        _slide(state, window, (bid_flow - ask_flow, depth))
        net_flow = state.sums[0]
        summed_depth = state.sums[1]
        rows[i, 0] = np.arcsinh(
            np.float32(net_flow * 2.0 * _window_events(state, window) / max(summed_depth, 1))
        )


@routine
def update_cancel_rate(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the fraction of visible orders' shares that were cancelled, and how far that leans to the asks."""
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        # Products, because the kinds of event come in an order that no branch predictor can learn.
        visible = event.size * (event.kind <= EXECUTE)
        cancelled = event.size * ((event.kind == CANCEL) | (event.kind == DELETE))
        _slide(state, window, (visible, cancelled, -event.side * cancelled))
        all_shares = state.sums[0]
        cancelled_shares = state.sums[1]
        asks_less_bids = state.sums[2]
        rows[i, 0] = cancelled_shares / max(all_shares, 1)
        rows[i, 1] = asks_less_bids / max(cancelled_shares, 1)


@routine
def update_volatility(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the realised volatility (Andersen and Bollerslev, 1998) in event time, and the window's length."""
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        bid_rise, ask_rise = note_quotes(state, event)
        twice_move = min(abs(bid_rise + ask_rise), _LARGEST_MOVE)
        _slide(state, window, (twice_move * twice_move, note_time(state, event)))
        squares = state.sums[0]
        length_ns = state.sums[1]
        rows[i, 0] = np.sqrt(squares) / (2 * tick_above(state, event.bid))
        rows[i, 1] = np.log1p(np.float32(length_ns / NS))


@routine
def update_trade_flow(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the trade imbalance by volume and by count (Chordia and Subrahmanyam, 2004), damped when trades are few."""
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        # The event's side is that of the resting order, so the taker's is the opposite.
        bought = -event.side * event.size if is_trade(event) else 0
        taker_sign = -event.side if note_market_order(state, event) else 0
        _slide(state, window, (bought, abs(bought), taker_sign, abs(taker_sign)))
        net_shares = state.sums[0]
        all_shares = state.sums[1]
        net_orders = state.sums[2]
        all_orders = state.sums[3]
        rows[i, 0] = net_shares / (all_shares + state.lot)
        rows[i, 1] = net_orders / (all_orders + 1)


@routine
def update_momentum(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the mid's move over the window, in ticks."""
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        bid_rise, ask_rise = note_quotes(state, event)
        _slide(state, window, (bid_rise + ask_rise,))
        rows[i, 0] = state.sums[0] / (2 * tick_above(state, event.bid))


@inline
def _slide_minute(state: Record, trades: Array, time_ns: int, shares: int) -> None:
    """Add any shares that traded at this time to the queue, and drop those that traded a minute or more before."""
    if shares:
        trades[state.trades_end, TRADE_TIME] = time_ns
        trades[state.trades_end, TRADE_SHARES] = shares
        state.trades_end += 1
        state.minute_shares += shares
    while state.trades_start < state.trades_end:
        if trades[state.trades_start, TRADE_TIME] > time_ns - _MINUTE_NS:
            break
        state.minute_shares -= trades[state.trades_start, TRADE_SHARES]
        state.trades_start += 1


@routine
def update_volume(
    states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Give the logarithm of the quantity traded in the window, and in the last minute."""
    state = states[0]
    for i in range(len(events)):
        event = events[i]
        shares = abs(event.side * event.size) if is_trade(event) else 0
        _slide(state, window, (shares,))
        _slide_minute(state, trades, event.time, shares)
        rows[i, 0] = np.log1p(state.sums[0] * state.size_step)
        rows[i, 1] = np.log1p(state.minute_shares * state.size_step)


@inline
def update_signal(
    number: int, states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Run the update that has this number."""
    if number == SPREAD:
        update_spread(states, window, trades, events, books, rows)
    elif number == IMBALANCE:
        update_imbalance(states, window, trades, events, books, rows)
    elif number == MICROPRICE:
        update_microprice(states, window, trades, events, books, rows)
    elif number == ORDER_FLOW:
        update_order_flow(states, window, trades, events, books, rows)
    elif number == CANCEL_RATE:
        update_cancel_rate(states, window, trades, events, books, rows)
    elif number == VOLATILITY:
        update_volatility(states, window, trades, events, books, rows)
    elif number == TRADE_FLOW:
        update_trade_flow(states, window, trades, events, books, rows)
    elif number == MOMENTUM:
        update_momentum(states, window, trades, events, books, rows)
    elif number == VOLUME:
        update_volume(states, window, trades, events, books, rows)


@kernel
def advance_signal(
    number: int, states: Array, window: Array, trades: Array, events: Array, books: Array, rows: Array
) -> None:
    """Do as :func:`update_signal` does, for a caller in Python."""
    update_signal(number, states, window, trades, events, books, rows)
