"""Replays a feed with order ids: it turns the records of orders into a tape's events, and the book after each."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.conventions import MAX_INT32
from lob_gym.data.builder.ladder import (
    END,
    TAPE_LEVELS,
    Ladder,
    RebuiltBook,
    clear_side,
    count_levels,
    find_size,
    get_best_price,
    make_ladder,
    make_tape_arrays,
    set_level,
)
from lob_gym.data.builder.receipts import RECEIPT_FIELDS, note_receipt, stamp_receipt
from lob_gym.data.builder.records import ENDS_STEP, WHOLE_ORDER, make_records
from lob_gym.data.layout import (
    ADD,
    ASKS,
    AUCTION,
    BIDS,
    BUY,
    CANCEL,
    DELETE,
    EXECUTE,
    HALT,
    HIDDEN,
    PRICE,
    RESET,
    SIZE,
)
from lob_gym.jit import Array, Record, inline, kernel, routine

# For how many records, and how long, after a trade with no fills its effect on the book is looked for.
_FILL_SEARCH_RECORDS = 1000
_FILL_SEARCH_NS = 1_000_000

_int64 = cast(Callable[[Any], int], np.int64)  # one width, so that numba compiles each routine once

_ORDER = np.dtype(
    [
        ("id", np.int64),
        ("price", np.int64),
        ("size", np.int64),
        ("unconfirmed", np.int64),  # what has traded, but the feed has yet to take off
        ("side", np.int64),  # 0 if the order is not in the book
        ("placed_row", np.int64),  # the record that gave the order its place in the queue
    ]
)
_STATE = np.dtype(
    [
        ("row", np.int64),  # the record being applied
        ("time_ns", np.int64),
        ("event_count", np.int64),
        ("cleared_row", np.int64),  # orders that were placed before this record are gone
        ("waiting_row", np.int64),  # a record whose order would cross the book, or -1
        ("aggressor", np.int64),  # the side of the trade whose fills are being read
        ("in_auction", np.int64),  # whether that trade is an auction's
        ("removed_side", np.int64),  # the side of the order that was last reduced, for a replacement
        ("largest_size", np.int64),
        *RECEIPT_FIELDS,
    ]
)


class _OrderMarket(NamedTuple):
    """Everything that the kernels read and write.

    Attributes:
        state: One ``_STATE`` row.
        orders: One ``_ORDER`` row for each order id.
        ladder: The total size at each price.
        events: The tape's events.
        order_ids: The order id of each event.
        book: The tape's book after each event.
        received_ns: When each event was received.
    """

    state: Array
    orders: Array
    ladder: Ladder
    events: Array
    order_ids: Array
    book: Array
    received_ns: Array


def replay(records: NDArray[Any], reports_fills: bool = True) -> RebuiltBook:
    """Rebuild the book from ``EXACT`` records.

    Args:
        records: The day's records. Each one's id is overwritten with its rank among the ids.
        reports_fills: Whether the feed reports which orders a trade has met.
    """
    if not reports_fills:
        records = _move_trades_first(records)
    ids, records["id"] = np.unique(records["id"], return_inverse=True)
    for is_wide in (False, True):  # a second pass is needed only if the sizes do not fit 31 bits
        arrays = make_tape_arrays(2 * len(records), TAPE_LEVELS, is_wide)
        orders = np.zeros(len(ids), _ORDER)
        orders["id"] = ids
        market = _OrderMarket(np.zeros(1, _STATE), orders, make_ladder(len(records)), *arrays)
        state = market.state[0]
        state["waiting_row"] = -1
        # Inferring fills uses up the sizes of the trades, which a second pass would need.
        _apply_records(market, records if reports_fills else records.copy(), reports_fills)
        if state["largest_size"] <= MAX_INT32:
            break
    return RebuiltBook(arrays.take(slice(state["event_count"])), _export_closing_book(market))


def _move_trades_first(records: NDArray[Any]) -> NDArray[Any]:
    """Move each trade ahead of the cancels and modifies of its own time, which may be what it caused."""
    is_trade = records["action"] == actions.TRADE
    is_movable = is_trade | (records["action"] == actions.REDUCE) | (records["action"] == actions.MODIFY)
    starts_run = (np.diff(records["time"]) != 0) | ~is_movable[1:] | ~is_movable[:-1]
    runs = np.cumsum(np.append(True, starts_run))
    return records[np.lexsort((~is_trade, runs))]


def _export_closing_book(market: _OrderMarket) -> NDArray[Any]:
    """Write the resting orders as the records of a snapshot, in queue order."""
    orders = market.orders
    is_resting = (orders["size"] > 0) & (orders["placed_row"] >= market.state[0]["cleared_row"])
    resting = np.sort(orders[is_resting], order="placed_row")
    times_ns = np.zeros(len(resting))
    snapshot = make_records(times_ns, actions.RESTORE, resting["side"], resting["price"], resting["size"])
    snapshot["id"] = resting["id"]
    return snapshot


@inline
def _forget(order: Record) -> None:
    order.side = 0
    order.size = 0


@inline
def _look_up_order(market: _OrderMarket, record: Record) -> Record:
    """Return the order that a record names. It is emptied first if the book has been cleared since it was placed."""
    order = market.orders[record.id]
    if order.placed_row < market.state[0].cleared_row:
        _forget(order)
    return order


@inline
def _has_price(record: Record) -> bool:
    """Say whether a record has a price that a tape can hold."""
    return bool(0 < record.price <= MAX_INT32)


@routine
def _resize_level(market: _OrderMarket, side: int, price: int, change: int) -> None:
    half = (1 - side) // 2
    signed_price = side * price
    size = find_size(market.ladder, half, signed_price) + change
    set_level(market.ladder, half, signed_price, size)
    market.state[0].largest_size = max(market.state[0].largest_size, size)


@inline
def _would_cross(market: _OrderMarket, side: int, price: int) -> bool:
    """Say whether an order at this price would meet the other side."""
    other_half = (1 + side) // 2
    return get_best_price(market.ladder, other_half) >= -side * price


@inline
def _is_crossed(market: _OrderMarket) -> bool:
    """Say whether the book is crossed or locked."""
    return _would_cross(market, BUY, get_best_price(market.ladder, BIDS))


@routine
def _emit(market: _OrderMarket, kind: int, order_id: int, side: int, price: int, size: int) -> None:
    """Write an event, with the ladder's best levels as the book after it."""
    state = market.state[0]
    row = state.event_count
    event = market.events[row]
    event.time = state.time_ns
    event.kind = kind
    event.side = side
    event.price = price
    event.size = size
    market.order_ids[row] = order_id
    stamp_receipt(state, market.received_ns, row)
    state.largest_size = max(state.largest_size, size)
    for half in (BIDS, ASKS):
        for level in range(min(market.book.shape[2], count_levels(market.ladder, half))):
            place = market.ladder.used[half, END] - 1 - level
            market.book[row, half, level, PRICE] = abs(market.ladder.levels[half, place, PRICE])
            market.book[row, half, level, SIZE] = market.ladder.levels[half, place, SIZE]
    state.event_count += 1


@routine
def _shrink_order(market: _OrderMarket, order: Record, size: int, trade_price: int) -> None:
    """Take a size off an order: as an execution at ``trade_price``, or as a cancel if that is 0."""
    if size <= 0:
        return
    order.size -= size
    _resize_level(market, order.side, order.price, -size)
    if trade_price:
        _emit(market, EXECUTE, order.id, order.side, trade_price, size)
    else:
        _emit(market, CANCEL if order.size else DELETE, order.id, order.side, order.price, size)


@routine
def _add_order(market: _OrderMarket, record: Record, side: int) -> None:
    """Put a record's order at the back of its queue. An order of a snapshot makes no event."""
    if side == 0 or record.size <= 0 or not _has_price(record):
        return
    order = market.orders[record.id]
    order.price = record.price
    order.size = record.size
    order.unconfirmed = 0
    order.side = side
    order.placed_row = market.state[0].row
    _resize_level(market, side, record.price, record.size)
    if record.action != actions.RESTORE:
        _emit(market, ADD, order.id, side, record.price, record.size)


@routine
def _apply_placement(market: _OrderMarket, record: Record) -> None:
    """Apply a new order, or a change to one. Only a smaller size at the same price keeps its place in the queue."""
    state = market.state[0]
    order = _look_up_order(market, record)
    side = _int64(record.side) or order.side
    if record.action == actions.REPLACEMENT:
        side = state.removed_side
    if order.side != 0:
        order.unconfirmed = 0
        keeps_place = order.side == side and order.price == record.price and 0 < record.size <= order.size
        if record.action == actions.MODIFY and keeps_place:
            _shrink_order(market, order, order.size - record.size, 0)
            return
        if record.action == actions.RESTORE:
            _resize_level(market, order.side, order.price, -order.size)
        else:
            _shrink_order(market, order, order.size, 0)
        _forget(order)
    # CME can report an order before the cancellations that make room for it, as when it would meet its
    # owner's own. It waits for the end of that step, or the book would look crossed.
    may_wait = record.action != actions.RESTORE and not record.flags & ENDS_STEP and state.waiting_row < 0
    if may_wait and side != 0 and _would_cross(market, side, record.price):
        state.waiting_row = state.row
    else:
        _add_order(market, record, side)


@inline
def _apply_fill(market: _OrderMarket, record: Record, order: Record, size: int) -> None:
    """Execute a resting order at once, although the feed takes the size off only with a later record."""
    state = market.state[0]
    if state.in_auction or state.aggressor * (order.side or _int64(record.side)) > 0:
        return  # not a resting order that was hit: a later record takes it off the book
    displayed = min(size, order.size) if order.side != 0 else 0
    # An iceberg's reserve goes first, while the book still shows which side of the mid it was on.
    if size > displayed and _has_price(record):
        _emit(market, HIDDEN, 0, 0, record.price, size - displayed)
    order.unconfirmed += displayed
    _shrink_order(market, order, displayed, order.price)


@routine
def _apply_removal(market: _OrderMarket, record: Record) -> None:
    """Apply a cancellation or an execution."""
    order = _look_up_order(market, record)
    size = order.size + order.unconfirmed if record.size == WHOLE_ORDER else record.size
    market.state[0].removed_side = order.side
    if record.action == actions.FILL:
        _apply_fill(market, record, order, size)
    elif order.side == 0:
        if record.action == actions.EXECUTION and size > 0 and _has_price(record):
            _emit(market, HIDDEN, 0, 0, record.price, size)
    else:
        confirmed = min(size, order.unconfirmed)
        order.unconfirmed -= confirmed
        trade_price = 0
        if record.action == actions.EXECUTION:  # which may state another price than its order's
            trade_price = record.price if _has_price(record) else order.price
        _shrink_order(market, order, min(size - confirmed, order.size), trade_price)
        if order.size == 0 and order.unconfirmed == 0:
            _forget(order)


@routine
def _apply_trade(market: _OrderMarket, record: Record, has_fills: bool) -> None:
    """Show a trade, unless its fills will. One with no aggressor, on a book that is crossed, is an auction's."""
    state = market.state[0]
    looks_like_auction = record.action == actions.TRADE and not record.side and _is_crossed(market)
    state.aggressor = record.side
    state.in_auction = record.action == actions.CROSS or looks_like_auction
    if (state.in_auction or not has_fills) and record.size > 0 and _has_price(record):
        _emit(market, AUCTION if state.in_auction else HIDDEN, 0, 0, record.price, record.size)


@routine
def _infer_fills(market: _OrderMarket, records: Array, trade_row: int) -> None:
    """Execute what the next records take off at a trade's price, on a venue such as ICE that reports no fills."""
    trade = records[trade_row]
    for row in range(trade_row, min(len(records), trade_row + _FILL_SEARCH_RECORDS)):
        record = records[row]
        if trade.size <= 0 or record.time > trade.time + _FILL_SEARCH_NS:
            return
        order = _look_up_order(market, record)
        if order.side != 0 and order.side != trade.side and order.price == trade.price:
            taken = 0
            if row == trade_row or (record.action == actions.REDUCE and record.size == WHOLE_ORDER):
                taken = order.size
            elif record.action == actions.REDUCE:
                taken = min(order.size, record.size - order.unconfirmed)
            elif record.action == actions.MODIFY and record.price == order.price:
                taken = order.size - record.size
            taken = max(0, min(taken, trade.size))
            order.unconfirmed += taken
            trade.size -= taken
            if taken:
                market.state[0].received_ns = max(market.state[0].received_ns, record.received)
            _shrink_order(market, order, taken, order.price)


@routine
def _sort_fills(market: _OrderMarket, records: Array, first_row: int) -> None:
    """Put the fills of one trade in queue order, by insertion.

    CME lists an iceberg's fill last, with its reserve, although its displayed part traded in turn.
    """
    for new_row in range(first_row + 1, len(records)):
        if records[new_row].action != actions.FILL or records[first_row].action != actions.FILL:
            return
        for row in range(new_row, first_row, -1):
            above = records[row - 1]
            below = records[row]
            order_above = _look_up_order(market, above)
            order_below = _look_up_order(market, below)
            share_queue = (
                order_above.side == order_below.side != 0
                and order_above.price == order_below.price
                and above.price == below.price
            )
            if not share_queue or order_above.placed_row <= order_below.placed_row:
                break
            above.id, below.id = below.id, above.id
            above.size, below.size = below.size, above.size
            above.received = max(above.received, below.received)
            below.received = above.received


@kernel
def _apply_records(market: _OrderMarket, records: Array, reports_fills: bool) -> None:
    state = market.state[0]
    while state.row < len(records):
        row = state.row
        record = records[row]
        action = record.action
        following = records[min(row + 1, len(records) - 1)]
        next_action = following.action if row + 1 < len(records) else actions.CLEAR
        state.time_ns = record.time
        note_receipt(state, record.received)

        starts_snapshot = action == actions.RESTORE and (row == 0 or records[row - 1].action != action)
        if action == actions.CLEAR or starts_snapshot:
            state.cleared_row = row
            clear_side(market.ladder, BIDS)
            clear_side(market.ladder, ASKS)
        if action in (actions.NEW, actions.MODIFY, actions.REPLACEMENT, actions.RESTORE):
            _apply_placement(market, record)
        elif action in (actions.REDUCE, actions.EXECUTION, actions.FILL):
            _apply_removal(market, record)
        elif action in (actions.TRADE, actions.PRINT, actions.CROSS):
            if action == actions.TRADE and not reports_fills and not _is_crossed(market):
                _infer_fills(market, records, row)
            _apply_trade(market, record, action == actions.TRADE and next_action == actions.FILL)
            _sort_fills(market, records, row + 1)
        elif action == actions.STATUS:
            _emit(market, HALT, 0, -1, record.price, 0)

        if action in (actions.CLEAR, actions.RESTORE) and next_action != actions.RESTORE:  # a snapshot ends
            _emit(market, RESET, 0, 0, 0, 0)
        if next_action != actions.FILL:
            state.aggressor = 0
            state.in_auction = 0
        if state.waiting_row >= 0:
            waiting = records[state.waiting_row]
            ends_step = (
                record.flags & ENDS_STEP or following.time != record.time or next_action >= actions.CLEAR
            )
            if ends_step or following.id == waiting.id:
                state.waiting_row = -1
                state.received_ns = max(state.received_ns, waiting.received)
                _add_order(market, waiting, _int64(waiting.side))
        state.row += 1
