"""Bringing the features and the orders' queues up to the tape's last event, and then checking the guards."""

import numpy as np

from lob_gym.data.layout import EXECUTE, HIDDEN
from lob_gym.features.forecast import INPUT_COUNT, TERMS, UNIT_PARTS, forecast_at
from lob_gym.features.signals import update_signal
from lob_gym.features.states import STATE
from lob_gym.features.streams import update_series
from lob_gym.jit import Array, Record, array_view, inline, routine, step_kernel
from lob_gym.live.kernels.layout import FORECAST, LIVE_LANE, NEEDS_ATTENTION, SERIES, SIGNAL, SOURCE
from lob_gym.live.kernels.messages import book_trades, books_of, events_of, room_status
from lob_gym.sim.kernels.guards import watch_market
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.memory import address_of, array_at
from lob_gym.sim.kernels.messages import message_count, pop_message
from lob_gym.sim.kernels.queues import cap_queue, move_queue
from lob_gym.sim.kernels.slot_values import clip
from lob_gym.sim.kernels.tape_access import event_at, size_at

_TERM_COUNT = len(TERMS)


@array_view
def lanes_of(feed: Record) -> Array:
    """Give the lanes that may be in use."""
    return array_at(feed.lanes, (feed.lane_count,), LIVE_LANE)


@inline
def _write_forecasts(feed: Record, columns: Array, first: int, rows: Array) -> None:
    units = array_at(feed.forecast_units, (_TERM_COUNT, UNIT_PARTS), np.float64)
    weights = array_at(feed.forecast_weights, (INPUT_COUNT,), np.float64)
    limits = array_at(feed.forecast_limits, (INPUT_COUNT,), np.float64)
    for k in range(len(rows)):
        rows[k, 0] = forecast_at(columns, units, weights, limits, first + k) if feed.forecast_weights else 0.0


@inline
def _advance_columns(feed: Record, first: int, end: int) -> None:
    events = events_of(feed)[first:end]
    books = books_of(feed)[first:end]
    columns = array_at(feed.columns, (feed.source_count, feed.capacity, 2), np.float32)
    for number, source in enumerate(array_at(feed.sources, (feed.source_count,), SOURCE)):
        rows = array_at(feed.columns + 8 * (number * feed.capacity + first), (end - first, 2), np.float32)
        states = array_at(address_of(source.state), (1,), STATE)
        if source.kind == SERIES:
            update_series(states, source.number, source.decay_seconds, events, books, rows)
        elif source.kind == SIGNAL:
            window = array_at(source.window, (source.window_rows, source.window_sums), np.int64)
            trades = array_at(source.trades, (source.trade_rows, 2), np.int64)
            update_signal(source.number, states, window, trades, events, books, rows)
            for k in range(len(rows)):
                rows[k, 0] = clip(rows[k, 0])
                rows[k, 1] = clip(rows[k, 1])
        elif source.kind == FORECAST:
            _write_forecasts(feed, columns, first, rows)
        else:
            for k in range(len(rows)):
                rows[k, 0] = source.given


@inline
def _total_trades(feed: Record, first: int, end: int) -> None:
    """Keep the running totals of the shares traded, and of their value."""
    totals = array_at(feed.tape.traded, (end, 2), np.float64)
    for i in range(first, end):
        event = event_at(feed.tape, i)
        shares = float(size_at(feed.tape, i)) if EXECUTE <= event.kind <= HIDDEN else 0.0
        totals[i, 0] = shares + (totals[i - 1, 0] if i else 0.0)
        totals[i, 1] = shares * event.price + (totals[i - 1, 1] if i else 0.0)


@routine
def advance(feed: Record) -> None:
    """Apply the events that have come to the columns, and to the queue estimate of each order that rests."""
    if feed.trade_count:
        book_trades(feed, False)
    tape = feed.tape
    first = feed.advanced
    if first == tape.count:
        return
    _advance_columns(feed, first, tape.count)
    _total_trades(feed, first, tape.count)
    feed.advanced = tape.count
    for lane in lanes_of(feed):
        lane.book.cursor = tape.count - 1
        for order in lane.trader.orders:
            if lane.is_working and order.resting:
                for i in range(first, tape.count):
                    move_queue(tape, order, i, size_at(tape, i))
                    cap_queue(tape, order, order.place, i)


@inline
def collect_wish(lane: Record) -> None:
    """Take what the policy has just sent off its wire. Each leg's last message is what it wants."""
    while message_count(lane.trader.wire):
        message = pop_message(lane.trader.wire)
        lane.has_wish |= 1 << message.slot
        lane.wishes[message.slot].limit = message.limit
        lane.wishes[message.slot].quantity = message.quantity


@inline
def plan_checks(feed: Record) -> bool:
    """Note when some order's guards are next due, and tell whether that has changed."""
    due_ns = UNBOUNDED
    for lane in lanes_of(feed):
        if lane.is_working:
            due_ns = min(due_ns, lane.trader.check_ns)
    has_changed = due_ns != feed.due_ns
    feed.due_ns = due_ns
    return bool(has_changed)


@step_kernel
def advance_only(feeds: Array) -> int:
    """Do as :func:`advance` does, for a caller in Python."""
    advance(feeds[0])
    return room_status(feeds[0])


@step_kernel
def close_stamp(feeds: Array, time_ns: int) -> int:
    """Do as :func:`end_stamp` does, for a caller in Python."""
    return end_stamp(feeds[0], time_ns)


@routine
def end_stamp(feed: Record, time_ns: int) -> int:
    """End a time stamp: advance, and check each order's guards if there has been an event or something is due."""
    advance(feed)
    needs_attention = False
    for lane in lanes_of(feed):
        if lane.is_working:
            watch_market(feed.config, lane.book, (lane.trader,), lane.trader, time_ns, feed.has_news != 0)
            collect_wish(lane)
            needs_attention |= lane.has_wish != 0
    needs_attention |= plan_checks(feed)
    if feed.has_news:
        is_quoted = event_at(feed.tape, feed.tape.count - 1).quoted
        needs_attention |= is_quoted != feed.is_quoted
        feed.is_quoted = is_quoted
        feed.has_news = 0
    return NEEDS_ATTENTION * needs_attention | room_status(feed)
