"""The book builder: order records in, a tape's events and the book after each out."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import (
    ADD,
    ASKS,
    AUCTION,
    BIDS,
    CANCEL,
    DELETE,
    EVENT,
    EXECUTE,
    HALT,
    HIDDEN,
    PRICE,
    RESET,
    SIZE,
)
from lob_gym.data.readers import layout as feed
from lob_gym.jit import Array, Record, inline, kernel, routine

LEVELS = 10

_int64 = cast(Callable[[Any], int], np.int64)  # one width, so that numba compiles each routine once

# ``owed`` is what has traded but the feed has yet to take off. ``since`` is the record that gave the order its
# place in the queue. A slot is free if its side is 0.
_RESTING = np.dtype([(name, np.int64) for name in ("id", "price", "size", "owed", "side", "since")])
_STATE = np.dtype(
    [
        ("next", np.int64),
        ("time", np.int64),
        ("events", np.int64),
        ("orders", np.int64),
        ("unknown", np.int64),
        ("held", np.int64),  # a record whose order would cross the book, or -1
        ("aggressor", np.int64),  # its side
        ("auction", np.int64),
        ("removed_side", np.int64),
        ("depth", np.int64, 2),
    ]
)


class _Market(NamedTuple):
    state: Array
    resting: Array
    """A hash table with linear probing, whose length is a power of two."""
    ladder: Array
    """[half, level, PRICE | SIZE], with prices times the side's sign, rising: the best level is last."""
    events: Array
    order_ids: Array
    book: Array


class Replay(NamedTuple):
    events: NDArray[Any]
    order_ids: NDArray[np.int64]
    book: NDArray[np.int32]
    resting: NDArray[Any]
    """The orders left at the end, as the records of a snapshot."""
    unknown: int
    """How many records named an order that was not in the book."""


def replay(records: NDArray[Any]) -> Replay:
    """Rebuild the book. Working memory follows the orders that rest at once, not the number of records."""
    # Pages that are never written cost nothing, so the output can be sized for two events a record.
    most = 2 * len(records)
    output = np.zeros(most, EVENT), np.zeros(most, np.int64), np.zeros((most, 2, LEVELS, 2), np.int32)
    market = _Market(np.zeros(1, _STATE), np.zeros(1024, _RESTING), np.zeros((2, 1024, 2), np.int64), *output)
    state = market.state[0]
    state["held"] = -1
    while not _run(market, records):
        slots = len(market.resting)
        larger = market._replace(
            resting=np.zeros(2 * slots, _RESTING), ladder=np.pad(market.ladder, ((0, 0), (0, slots), (0, 0)))
        )
        _rehash(market.resting, larger.resting)
        market = larger
    left = np.sort(market.resting[market.resting["size"] > 0], order="since")
    resting = np.zeros(len(left), feed.ORDER)
    resting["action"] = feed.RESTORE
    for name in ("id", "price", "size", "side"):
        resting[name] = left[name]
    count = int(state["events"])
    return Replay(output[0][:count], output[1][:count], output[2][:count], resting, int(state["unknown"]))


@inline
def _home(resting: Array, order_id: int) -> int:
    mixed = np.uint64(order_id) * np.uint64(0x9E3779B97F4A7C15)
    return _int64(mixed >> np.uint64(32)) & (len(resting) - 1)


@routine
def _slot(resting: Array, order_id: int) -> int:
    """Where an order is, or else the free slot where it would go."""
    slot = _home(resting, order_id)
    while resting[slot].side != 0 and resting[slot].id != order_id:
        slot = (slot + 1) & (len(resting) - 1)
    return slot


@kernel
def _rehash(old: Array, new: Array) -> None:
    for slot in range(len(old)):
        if old[slot].side != 0:
            new[_slot(new, old[slot].id)] = old[slot]


@routine
def _forget(market: _Market, slot: int) -> None:
    """Free a slot, and move up the orders that had probed past it."""
    resting, mask = market.resting, len(market.resting) - 1
    probe = (slot + 1) & mask
    while resting[probe].side != 0:
        if (probe - _home(resting, resting[probe].id)) & mask >= (probe - slot) & mask:
            resting[slot] = resting[probe]
            slot = probe
        probe = (probe + 1) & mask
    resting[slot].side = resting[slot].size = 0
    market.state[0].orders -= 1


@routine
def _resize_level(market: _Market, side: int, price: int, change: int) -> None:
    half, signed = (1 - side) // 2, side * price
    ladder, depth = market.ladder[half], market.state[0].depth
    low, high = 0, depth[half]
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ladder[middle, PRICE] < signed else (low, middle)
    if low == depth[half] or ladder[low, PRICE] != signed:
        for at in range(depth[half], low, -1):
            ladder[at, PRICE], ladder[at, SIZE] = ladder[at - 1, PRICE], ladder[at - 1, SIZE]
        ladder[low, PRICE], ladder[low, SIZE] = signed, 0
        depth[half] += 1
    ladder[low, SIZE] += change
    if ladder[low, SIZE] == 0:
        depth[half] -= 1
        for at in range(low, depth[half]):
            ladder[at, PRICE], ladder[at, SIZE] = ladder[at + 1, PRICE], ladder[at + 1, SIZE]


@inline
def _crosses(market: _Market, side: int, price: int) -> bool:
    other = (1 + side) // 2
    depth = market.state[0].depth[other]
    return depth > 0 and market.ladder[other, depth - 1, PRICE] >= -side * price  # type: ignore[no-any-return]


@routine
def _emit(market: _Market, kind: int, order_id: int, side: int, price: int, size: int) -> None:
    state = market.state[0]
    row = state.events
    event = market.events[row]
    event.time, event.kind, event.side, event.price, event.size = state.time, kind, side, price, size
    market.order_ids[row] = order_id
    for half in (BIDS, ASKS):
        for level in range(min(market.book.shape[2], state.depth[half])):
            at = state.depth[half] - 1 - level
            market.book[row, half, level, PRICE] = abs(market.ladder[half, at, PRICE])
            market.book[row, half, level, SIZE] = min(market.ladder[half, at, SIZE], feed.ALL)
    state.events += 1


@routine
def _shrink(market: _Market, order: Record, size: int, traded: bool) -> None:
    if size > 0:
        order.size -= size
        _resize_level(market, order.side, order.price, -size)
        kind = EXECUTE if traded else CANCEL if order.size else DELETE
        _emit(market, kind, order.id, order.side, order.price, size)


@routine
def _add(market: _Market, record: Record, side: int) -> None:
    if side == 0 or record.size <= 0 or not 0 < record.price <= feed.ALL:
        return
    order = market.resting[_slot(market.resting, record.id)]
    order.id, order.price, order.size, order.owed, order.side = record.id, record.price, record.size, 0, side
    order.since = market.state[0].next
    market.state[0].orders += 1
    _resize_level(market, side, record.price, _int64(record.size))
    if record.action != feed.RESTORE:
        _emit(market, ADD, record.id, side, record.price, _int64(record.size))


@routine
def _place(market: _Market, record: Record) -> None:
    """A new order, or a change to one. Only a smaller size at the same price keeps its place in the queue."""
    state = market.state[0]
    side = state.removed_side if record.action == feed.SUCCEED else _int64(record.side)
    slot = _slot(market.resting, record.id)
    order = market.resting[slot]
    if order.side != 0:
        order.owed = 0
        in_place = order.side == side and order.price == record.price and 0 < record.size <= order.size
        if record.action == feed.MODIFY and in_place:
            _shrink(market, order, order.size - record.size, False)
            return
        if record.action == feed.RESTORE:
            _resize_level(market, order.side, order.price, -order.size)
        else:
            _shrink(market, order, order.size, False)
        _forget(market, slot)
    # CME can report an order before the cancellations that make room for it, as when it would meet its
    # owner's own. It waits for the end of that step, or the book would look crossed.
    waits = record.action != feed.RESTORE and not record.flags & feed.LAST and state.held < 0
    if waits and side != 0 and _crosses(market, side, record.price):
        state.held = state.next
    else:
        _add(market, record, side)


@routine
def _take_off(market: _Market, record: Record) -> None:
    """A cancellation or an execution."""
    state = market.state[0]
    slot = _slot(market.resting, record.id)
    order = market.resting[slot]
    size = _int64(record.size)
    state.removed_side = order.side
    if record.action == feed.FILL:
        if state.auction or state.aggressor * (order.side or _int64(record.side)) > 0:
            return  # not a resting order that was hit: a later record takes it off the book
        shown = min(size, order.size) if order.side != 0 else 0
        # An iceberg's reserve goes first, while the book still shows which side of the mid it was on.
        if size > shown and 0 < record.price <= feed.ALL:
            _emit(market, HIDDEN, 0, 0, record.price, size - shown)
        order.owed += shown
        _shrink(market, order, shown, True)
    elif order.side == 0:
        state.unknown += 1
    else:
        repeated = min(size, order.owed)
        order.owed -= repeated
        _shrink(market, order, min(size - repeated, order.size), record.action == feed.TAKE)
        if order.size == 0 and order.owed == 0:
            _forget(market, slot)


@routine
def _trade(market: _Market, record: Record, filled: bool) -> None:
    """A print. One with no aggressor, on a book that is crossed, is an auction's."""
    state = market.state[0]
    bids = state.depth[BIDS]
    crossed = bids > 0 and _crosses(market, 1, market.ladder[BIDS, bids - 1, PRICE])
    state.aggressor = record.side
    state.auction = record.action == feed.CROSS or (
        record.action == feed.TRADE and not record.side and crossed
    )
    if (state.auction or not filled) and record.size > 0 and 0 < record.price <= feed.ALL:
        _emit(market, AUCTION if state.auction else HIDDEN, 0, 0, record.price, _int64(record.size))


@routine
def _sort_fills(market: _Market, records: Array, first: int) -> None:
    """Put the fills of one trade in queue order.

    CME lists an iceberg's fill last, with its reserve, although its displayed part traded in turn.
    """
    for newest in range(first + 1, len(records)):
        if records[newest].action != feed.FILL or records[first].action != feed.FILL:
            return
        for at in range(newest, first, -1):
            above, below = records[at - 1], records[at]
            one, other = (
                market.resting[_slot(market.resting, above.id)],
                market.resting[_slot(market.resting, below.id)],
            )
            same_queue = (
                one.side == other.side != 0 and one.price == other.price and above.price == below.price
            )
            if not same_queue or one.since <= other.since:
                break
            above.id, below.id, above.size, below.size = below.id, above.id, below.size, above.size


@routine
def _clear(market: _Market) -> None:
    state = market.state[0]
    if state.orders:
        for slot in range(len(market.resting)):
            market.resting[slot].side = market.resting[slot].size = 0
    state.orders = state.depth[BIDS] = state.depth[ASKS] = 0


@kernel
def _run(market: _Market, records: Array) -> bool:
    """Apply records until they end (true) or the table of orders is half full (false)."""
    state = market.state[0]
    while state.next < len(records):
        if 2 * state.orders > len(market.resting):
            return False
        at = state.next
        record, action = records[at], records[at].action
        following = records[min(at + 1, len(records) - 1)]
        next_action = following.action if at + 1 < len(records) else feed.CLEAR
        state.time = record.time
        if action == feed.CLEAR or (action == feed.RESTORE and (at == 0 or records[at - 1].action != action)):
            _clear(market)
        if action in (feed.NEW, feed.MODIFY, feed.SUCCEED, feed.RESTORE):
            _place(market, record)
        elif action in (feed.REDUCE, feed.TAKE, feed.FILL):
            _take_off(market, record)
        elif action in (feed.TRADE, feed.PRINT, feed.CROSS):
            _trade(market, record, action == feed.TRADE and next_action == feed.FILL)
            _sort_fills(market, records, at + 1)
        elif action == feed.STATUS:
            _emit(market, HALT, 0, -1, record.price, 0)
        if action in (feed.CLEAR, feed.RESTORE) and (next_action != feed.RESTORE):
            _emit(market, RESET, 0, 0, 0, 0)
        if next_action != feed.FILL:
            state.aggressor = state.auction = 0
        if state.held >= 0:
            held = records[state.held]
            ends = record.flags & feed.LAST or following.time != record.time or next_action >= feed.CLEAR
            if ends or following.id == held.id:
                state.held = -1
                _add(market, held, _int64(held.side))
        state.next += 1
    return True
