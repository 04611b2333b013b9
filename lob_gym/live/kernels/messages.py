"""Turning books and trades into a tape's events, in the way in which a recorded feed's would be."""

import math

import numpy as np

from lob_gym.data.indexing import stamp_event
from lob_gym.data.layout import ADD, DELETE, EXECUTE, HIDDEN, MAX_SIZE, PRICE, RESET, SIZE, TOP, WIDE_EVENT
from lob_gym.jit import Array, Record, array_view, inline, routine, step_kernel
from lob_gym.live.kernels.layout import (
    BAD_NUMBER,
    MOST_NEW_EVENTS,
    NEARLY_FULL,
    OFF_TICK,
    OUT_OF_ORDER,
    TOO_HIGH,
    WAITING_TRADES,
)
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.tape_access import event_at, half_of, level_of, side_at, size_at
from lob_gym.tick_grid import tick_above


@array_view
def events_of(feed: Record) -> Array:
    """Give the room for the tape's events."""
    return array_at(feed.tape.events, (feed.capacity,), WIDE_EVENT)


@array_view
def books_of(feed: Record) -> Array:
    """Give the room for the book after each event. Two more rows hold the book as it stands, and a new one."""
    return array_at(feed.tape.book, (feed.capacity + 2, 2, feed.depth, 2), np.int64)


@array_view
def _standing_book(feed: Record) -> Array:
    return books_of(feed)[feed.capacity]


@inline
def _copy_book(source: Array, target: Array) -> None:
    numbers = array_at(source.ctypes.data, (source.size,), np.int64)
    copies = array_at(target.ctypes.data, (source.size,), np.int64)
    for k in range(len(numbers)):
        copies[k] = numbers[k]


@routine
def _append(feed: Record, time_ns: int, kind: int, side: int, price: int, size: int) -> None:
    """Add an event to the tape, with the book as it stands."""
    i = feed.tape.count
    event = events_of(feed)[i]
    event.time = time_ns
    event.kind = kind
    event.side = side
    event.price = price
    event.size = size
    event.born = -1
    feed.tape.count += 1
    feed.has_news = 1
    _restate_last(feed)


@inline
def _restate_last(feed: Record) -> None:
    """Give the last event the book as it stands."""
    events = events_of(feed)
    i = feed.tape.count - 1
    _copy_book(_standing_book(feed), books_of(feed)[i])
    bid = events[i - 1].bid if i else 0
    ask = events[i - 1].ask if i else 0
    stamp_event(events[i], books_of(feed)[i], bid, ask)


@inline
def _size_at(levels: Array, price: int) -> int:
    for level in range(len(levels)):
        if levels[level, PRICE] == price:
            return int(levels[level, SIZE])
    return 0


@routine
def _set_level(levels: Array, sign: int, price: int, size: int) -> None:
    """Set the size at a price on one side. A new level pushes the deepest out."""
    last = len(levels) - 1
    place = 0
    while place <= last and levels[place, SIZE] and sign * levels[place, PRICE] > sign * price:
        place += 1
    if place > last:
        return
    if levels[place, PRICE] != price:
        for level in range(last, place, -1):
            levels[level, PRICE] = levels[level - 1, PRICE]
            levels[level, SIZE] = levels[level - 1, SIZE]
    levels[place, PRICE] = price
    levels[place, SIZE] = size
    if not size:
        for level in range(place, last):
            levels[level, PRICE] = levels[level + 1, PRICE]
            levels[level, SIZE] = levels[level + 1, SIZE]
        levels[last, PRICE] = 0
        levels[last, SIZE] = 0


@inline
def _floor(feed: Record, levels: Array, sign: int) -> int:
    """Give the signed price below which a side is out of view."""
    deepest = feed.tape.levels - 1
    return int(sign * levels[deepest, PRICE]) if levels[deepest, SIZE] else -UNBOUNDED


@inline
def _explain_fall(feed: Record, trade: Record) -> bool:
    """Take a trade for the cause of a fall in the book that came before it in this time stamp, if there is one."""
    events = events_of(feed)
    for i in range(feed.tape.count - 1, feed.advanced - 1, -1):
        event = events[i]
        fits = event.price == trade.price and event.size >= trade.size and event.side != -trade.side
        if event.kind == DELETE and fits:
            if event.size == trade.size:
                event.kind = EXECUTE
            else:
                event.size -= trade.size
                _append(feed, feed.trade_ns, EXECUTE, event.side, trade.price, trade.size)
            return True
    return False


@routine
def book_trades(feed: Record, has_new_book: bool) -> None:
    """Put the waiting trades on the tape.

    A trade is visible if the book that follows shows less at its price. With no such book, it is visible if its
    resting side is known and shows that price. Any other met an order that is hidden, or on another venue.
    """
    standing = _standing_book(feed)
    new_book = books_of(feed)[feed.capacity + 1]
    for k in range(feed.trade_count):
        trade = feed.trades[k]
        side = trade.side
        if not side:
            side = 1 if _size_at(standing[0], trade.price) else -1
        levels = standing[half_of(side)]
        shown = _size_at(levels, trade.price)
        left = max(0, shown - trade.size) if trade.side else shown
        if has_new_book:
            left = max(shown - trade.size, _size_at(new_book[half_of(side)], trade.price))
            if side * trade.price < _floor(feed, new_book[half_of(side)], side):
                left = shown
        if (not has_new_book or (trade.side and left >= shown)) and _explain_fall(feed, trade):
            continue
        if left < shown:
            _set_level(levels, side, trade.price, left)
            _append(feed, feed.trade_ns, EXECUTE, side, trade.price, trade.size)
        else:
            _append(feed, feed.trade_ns, HIDDEN, 0, trade.price, trade.size)
    feed.trade_count = 0


@inline
def _follow_levels(feed: Record, levels: Array, new_levels: Array, sign: int, floor: int, kind: int) -> None:
    """Add an event for each price, in view both before and after, at which a side has fallen or else has risen."""
    listed = levels if kind == DELETE else new_levels
    level = 0
    while level < len(listed) and listed[level, SIZE] and sign * listed[level, PRICE] >= floor:
        price = listed[level, PRICE]
        is_same = levels[level, PRICE] == new_levels[level, PRICE]
        old_size = levels[level, SIZE] if is_same else _size_at(levels, price)
        new_size = new_levels[level, SIZE] if is_same else _size_at(new_levels, price)
        if (new_size < old_size) if kind == DELETE else (new_size > old_size):
            _set_level(levels, sign, price, new_size)
            _append(feed, feed.inbox.time_ns, kind, sign, price, abs(new_size - old_size))
        level += new_size > 0  # or else the next level has moved into this one's place


@inline
def _read_side(feed: Record, first: int, count: int, sign: int, levels: Array) -> int:
    """Convert one side of the inbox into the tape's integers. Return its number of levels, or what is wrong."""
    tape = feed.tape
    numbers = feed.inbox.numbers
    level = 0
    for k in range(first, first + count):
        price = numbers[2 * k] * tape.price_scale
        size = numbers[2 * k + 1] / tape.size_step
        if not 0 <= size <= MAX_SIZE:
            return BAD_NUMBER
        if not size:
            continue
        if not 0.5 < price < TOP:
            return TOO_HIGH if TOP <= price < math.inf else BAD_NUMBER
        units = int(price + 0.5)
        ticks = price / tick_above(tape, units)
        if abs(ticks - math.floor(ticks + 0.5)) > 0.05:
            return OFF_TICK
        units = int(ticks + 0.5) * tick_above(tape, units)
        if level and sign * units >= sign * levels[level - 1, PRICE]:
            return OUT_OF_ORDER
        levels[level, PRICE] = units
        levels[level, SIZE] = max(1, int(size + 0.5))
        level += 1
    for empty in range(level, len(levels)):
        levels[empty, PRICE] = 0
        levels[empty, SIZE] = 0
    return level


@step_kernel
def read_inbox(feeds: Array) -> int:
    """Convert the inbox into the new book, which nothing reads until it is taken. Return what is wrong, or 0."""
    feed = feeds[0]
    inbox = feed.inbox
    new_book = books_of(feed)[feed.capacity + 1]
    bid_count = _read_side(feed, 0, inbox.bid_count, 1, new_book[0])
    ask_count = _read_side(feed, inbox.bid_count, inbox.ask_count, -1, new_book[1])
    inbox.level_count = max(bid_count, ask_count)
    return min(0, bid_count, ask_count)


@inline
def _ends_in_trade(feed: Record) -> bool:
    return bool(feed.tape.count and events_of(feed)[feed.tape.count - 1].kind == EXECUTE)


@inline
def _is_same_book(book: Array, other: Array) -> bool:
    numbers = array_at(book.ctypes.data, (book.size,), np.int64)
    others = array_at(other.ctypes.data, (book.size,), np.int64)
    is_same = True
    for k in range(len(numbers)):
        is_same &= numbers[k] == others[k]
    return is_same


@inline
def room_status(feed: Record) -> int:
    """Tell Python whether it must make room on the tape before the next message."""
    return NEARLY_FULL if feed.tape.count + 2 * MOST_NEW_EVENTS > feed.capacity else 0


@step_kernel
def take_book(feeds: Array, time_ns: int, is_fresh: bool) -> int:
    """Add the events that lead to the new book. One that ``is_fresh`` follows from no earlier book."""
    feed = feeds[0]
    inbox = feed.inbox
    inbox.time_ns = time_ns
    standing = _standing_book(feed)
    new_book = books_of(feed)[feed.capacity + 1]
    count_before = feed.tape.count
    bid_floor = max(_floor(feed, standing[0], 1), _floor(feed, new_book[0], 1))
    ask_floor = max(_floor(feed, standing[1], -1), _floor(feed, new_book[1], -1))
    if feed.trade_count:
        book_trades(feed, not is_fresh)
    if not is_fresh:
        for kind in (DELETE, ADD):  # in this order, no book on the way is crossed
            _follow_levels(feed, standing[0], new_book[0], 1, bid_floor, kind)
            _follow_levels(feed, standing[1], new_book[1], -1, ask_floor, kind)
    feed.tape.levels = max(feed.tape.levels, inbox.level_count)
    if not _is_same_book(standing, new_book):  # levels have come into view
        _copy_book(new_book, standing)
        if feed.tape.count == count_before or is_fresh:
            _append(feed, time_ns, RESET, 0, 0, 0)
        else:
            _restate_last(feed)
    elif feed.is_sampled and feed.tape.count == count_before and _ends_in_trade(feed):
        # As on a tape, a sample that confirms a trade is an event.
        _append(feed, time_ns, RESET, 0, 0, 0)
    return room_status(feed)


@step_kernel
def take_event(feeds: Array, time_ns: int, kind: int, side: int, price: float, size: float) -> int:
    """Add an event that the feed names, with the new book as the one after it."""
    feed = feeds[0]
    units = price * feed.tape.price_scale
    shares = size / feed.tape.size_step
    if feed.trade_count:
        book_trades(feed, False)
    feed.tape.levels = max(feed.tape.levels, feed.inbox.level_count)
    _copy_book(books_of(feed)[feed.capacity + 1], _standing_book(feed))
    _append(feed, time_ns, kind, side, int(units + 0.5), int(shares + 0.5))
    return room_status(feed)


@step_kernel
def take_trade(feeds: Array, time_ns: int, price: float, size: float, side: int) -> int:
    """Let a trade wait for the book that follows it. ``side`` is the resting order's."""
    feed = feeds[0]
    units = price * feed.tape.price_scale
    shares = size / feed.tape.size_step
    if feed.trade_count == WAITING_TRADES:
        book_trades(feed, False)
    trade = feed.trades[feed.trade_count]
    trade.price = int(units + 0.5)
    trade.size = max(1, int(shares + 0.5))
    trade.side = side
    feed.trade_ns = time_ns
    feed.trade_count += 1
    return room_status(feed)


@routine
def copy_book(feed: Record, tape: Record, i: int, sign: int, price: int, added_size: int) -> None:
    """Make the book after another tape's event ``i`` the one that stands, with more shares at one price."""
    standing = _standing_book(feed)
    feed.tape.levels = min(tape.levels, feed.depth)
    for side in (1, -1):
        levels = standing[half_of(side)]
        address = side_at(tape, i, side)
        for level in range(feed.tape.levels):
            levels[level, PRICE], levels[level, SIZE] = level_of(tape.wide, address, level)
    if added_size:
        levels = standing[half_of(sign)]
        _set_level(levels, sign, price, _size_at(levels, price) + added_size)


@inline
def copy_event(feed: Record, tape: Record, i: int, time_ns: int) -> None:
    """Add another tape's event ``i``, with the book as it stands."""
    event = event_at(tape, i)
    _append(feed, time_ns, event.kind, event.side, event.price, size_at(tape, i))


@inline
def note_change(feed: Record, time_ns: int) -> None:
    """Add an event that says only that the book has changed."""
    _append(feed, time_ns, RESET, 0, 0, 0)
