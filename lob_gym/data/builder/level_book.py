"""Replays a feed without order ids: it turns price levels and trades into a tape's events.

All the records of one time are one *step*. The feed's own book, the *ladder*, takes them at once. The *view*, which is
what the tape has shown so far, then follows it one event at a time: first the step's trades, and then whatever they
leave unexplained. Prices are signed, so that higher is better on either side.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.conventions import MAX_INT32
from lob_gym.data.builder.ladder import (
    END,
    NO_PRICE,
    START,
    TAPE_LEVELS,
    Ladder,
    RebuiltBook,
    TapeArrays,
    clear_side,
    count_levels,
    find_place,
    get_best_price,
    make_ladder,
    make_tape_arrays,
    set_level,
    shift_levels,
)
from lob_gym.data.builder.receipts import RECEIPT_FIELDS, note_receipt, stamp_receipt
from lob_gym.data.builder.records import SAME_MESSAGE, make_records
from lob_gym.data.layout import (
    ADD,
    ASKS,
    AUCTION,
    BIDS,
    CANCEL,
    DELETE,
    EXECUTE,
    HALT,
    HIDDEN,
    NS,
    PRICE,
    RESET,
    SIZE,
)
from lob_gym.jit import Array, Record, inline, kernel, routine

_SEARCHED_TRADES = 1000
"""How many trades of one time are searched for levels that they show to have been there."""
_SPARE_ROWS = 1000

# The status of the book.
_LIVE = 0  # the view follows the ladder
_UNSHOWN = 1  # the ladder is known, but the tape has yet to show it
_LOST = 2  # messages were lost, and the ladder is unknown

_STATE = np.dtype(
    [
        # What is known of the feed.
        ("is_shallow", np.int64),  # it shows its best levels only
        ("is_sampled", np.int64),  # it shows its book at intervals
        ("has_hidden_orders", np.int64),  # the venue has orders that it does not display
        # How far the replay has come.
        ("status", np.int64),
        ("time_ns", np.int64),
        ("next_record", np.int64),
        ("next_trade", np.int64),
        ("step_trades_end", np.int64),  # where the trades of this step end
        ("event_count", np.int64),
        ("step_count", np.int64),
        ("last_step_ns", np.int64),  # the time of the last step, or 0 if it was a snapshot
        ("most_levels", np.int64),  # that the view has had on one side
        ("largest_size", np.int64),
        *RECEIPT_FIELDS,
        # For each side.
        ("view_levels", np.int64, 2),
        ("view_floor", np.int64, 2),  # the deepest price in the view, if there may be more behind it
        ("last_best", np.int64, 2),  # the best price after the last step
        ("newest_price", np.int64, 2),  # the best price that this step has set
        ("locking_price", np.int64, 2),  # a quote that met the other side, and has not been announced
        ("is_stale", np.int64, 2),  # the view may differ from the ladder
    ]
)


class _LevelMarket(NamedTuple):
    """Everything that the kernels read and write.

    Attributes:
        state: One ``_STATE`` row.
        ladder: The feed's book.
        view_book: The book that the tape has shown, as [half, level, PRICE | SIZE], best first.
        trades: The records of all trades, in time order.
        events: The tape's events.
        book: The tape's book after each event. If it has no rows, no book is written.
        received_ns: When each event was received. It is written only with the book.
    """

    state: Array
    ladder: Ladder
    view_book: Array
    trades: Array
    events: Array
    book: Array
    received_ns: Array


def replay(
    records: NDArray[Any],
    opening_book: NDArray[Any],
    depth: int | None,
    has_hidden_orders: bool,
    is_sampled: bool,
) -> RebuiltBook:
    """Turn ``EXACT`` records into events.

    Args:
        records: Levels in the feed's order, with trades anywhere among them.
        opening_book: The records of the book that an earlier day left, if any.
        depth: How many levels the feed's snapshots show, or ``None`` for updates to a whole book.
        has_hidden_orders: Whether a trade that is larger than the level that it meets took hidden orders. Otherwise
            it took orders that were too new to be shown.
        is_sampled: Whether the book is sampled. A sample that only confirms a trade then leaves a ``RESET``.
    """
    action = records["action"].copy()
    trades = records.compress((action >= actions.TRADE) & (action <= actions.CROSS))
    if (np.diff(trades["time"]) < 0).any():
        trades = trades[np.argsort(trades["time"], kind="stable")]
    levels = depth or TAPE_LEVELS
    is_wide = False
    while True:  # a pass may show that the arrays need another shape
        arrays = make_tape_arrays(len(records) + len(trades) + _SPARE_ROWS, levels, is_wide)
        market = _make_market(len(records) + len(opening_book), trades, arrays, is_shallow=depth is not None)
        state = market.state[0]
        state["has_hidden_orders"] = has_hidden_orders
        state["is_sampled"] = is_sampled
        arrays = _apply_all(market, opening_book, records, arrays)
        if not is_wide and state["largest_size"] > MAX_INT32:
            is_wide = True
        elif (
            depth is None and 0 < state["most_levels"] < levels
        ):  # the updates are to the best few levels only
            levels = int(state["most_levels"])
        else:
            return RebuiltBook(arrays.take(slice(state["event_count"])), _export_closing_book(market))


def replay_without_trades(
    records: NDArray[Any], opening_book: NDArray[Any], depth: int | None
) -> NDArray[Any]:
    """Return the events of the book alone, as if nothing had traded. The arguments are as for :func:`replay`."""
    is_wide = max(records["size"].max(), opening_book["size"].max(initial=0)) > MAX_INT32
    arrays = make_tape_arrays(len(records) + _SPARE_ROWS, depth or TAPE_LEVELS, is_wide)
    arrays = arrays._replace(book=arrays.book[:0])
    market = _make_market(len(records) + len(opening_book), records[:0], arrays, is_shallow=depth is not None)
    arrays = _apply_all(market, opening_book, records, arrays)
    return arrays.events[: market.state[0]["event_count"]]


def _make_market(
    record_count: int, trades: NDArray[Any], arrays: TapeArrays, is_shallow: bool
) -> _LevelMarket:
    state = np.zeros(1, _STATE)
    state["is_shallow"] = is_shallow
    state["status"] = _UNSHOWN
    state["locking_price"] = NO_PRICE
    # Within a step, the view can hold both the old levels and the new.
    view = np.zeros((2, 2 * arrays.book.shape[2] + 1, 2), np.int64)
    return _LevelMarket(
        state, make_ladder(record_count), view, trades, arrays.events, arrays.book, arrays.received_ns
    )


def _apply_all(
    market: _LevelMarket, opening_book: NDArray[Any], records: NDArray[Any], arrays: TapeArrays
) -> TapeArrays:
    """Apply the opening book and then the records. Return the arrays, which are doubled whenever they run short."""
    for part, is_last in ((opening_book, False), (records, True)):
        market.state["next_record"] = 0
        while not _apply_records(market, part, is_last):
            arrays = TapeArrays(*(np.concatenate([array, np.zeros_like(array)]) for array in arrays))
            market = market._replace(events=arrays.events, book=arrays.book, received_ns=arrays.received_ns)
    return arrays


def _export_closing_book(market: _LevelMarket) -> NDArray[Any]:
    """Write the ladder as records, or as a ``GAP`` if it is lost."""
    if market.state[0]["status"] == _LOST:
        return make_records(np.zeros(1), actions.GAP)
    ladder = market.ladder
    halves = [ladder.levels[half, ladder.used[half, START] : ladder.used[half, END]] for half in (BIDS, ASKS)]
    prices, sizes = np.concatenate(halves).T
    return make_records(np.zeros(len(prices)), actions.LEVEL, np.sign(prices), np.abs(prices), sizes)


@inline
def _emit(market: _LevelMarket, kind: int, side: int, price: int, size: int) -> None:
    """Write an event, with the view as the book after it."""
    state = market.state[0]
    view = market.view_book
    row = state.event_count
    event = market.events[row]
    event.time = state.time_ns
    event.kind = kind
    event.side = side
    event.price = price
    event.size = size
    event.bid = view[BIDS, 0, PRICE] if state.view_levels[BIDS] else 0
    event.ask = -view[ASKS, 0, PRICE] if state.view_levels[ASKS] else MAX_INT32
    if len(market.book):
        stamp_receipt(state, market.received_ns, row)
        for half in range(2):
            levels = min(market.book.shape[2], state.view_levels[half])
            for level in range(np.uint64(levels)):  # unsigned indexes are quicker
                market.book[np.uint64(row), half, level, PRICE] = abs(view[half, level, PRICE])
                # A level that ``_show_trade`` has emptied but kept is shown as one unit.
                market.book[np.uint64(row), half, level, SIZE] = max(view[half, level, SIZE], 1)
    state.event_count += 1


@inline
def _find_in_view(market: _LevelMarket, half: int, signed_price: int) -> tuple[int, bool]:
    """Find the level at which a price is in the view or would go, and whether it is there."""
    level = 0
    count = market.state[0].view_levels[half]
    while level < count and market.view_book[half, level, PRICE] > signed_price:
        level += 1
    return level, level < count and market.view_book[half, level, PRICE] == signed_price


@routine
def _reveal_next_level(market: _LevelMarket, half: int) -> bool:
    """Bring the next level into view, as it was before the step's remaining trades. Say whether there is one."""
    state = market.state[0]
    ladder = market.ladder
    sign = 1 - 2 * half
    place = find_place(ladder, half, state.view_floor[half]) - 1
    price = NO_PRICE
    size = 0
    if place >= ladder.used[half, START]:
        price = ladder.levels[half, place, PRICE]
        size = ladder.levels[half, place, SIZE]
    for number in range(state.next_trade, min(state.step_trades_end, state.next_trade + _SEARCHED_TRADES)):
        trade = market.trades[number]
        trade_price = sign * trade.price
        if (
            trade.action == actions.TRADE
            and trade.side != sign
            and price <= trade_price < state.view_floor[half]
        ):
            size = size + trade.size if trade_price == price else trade.size
            price = trade_price
    if size > 0:
        level = state.view_levels[half]
        market.view_book[half, level, PRICE] = price
        market.view_book[half, level, SIZE] = size
        state.view_levels[half] += 1
        state.view_floor[half] = price
        state.largest_size = max(state.largest_size, size)
    return size > 0


@inline
def _drop_from_view(market: _LevelMarket, half: int, level: int) -> None:
    shift_levels(market.view_book, half, level + 1, market.state[0].view_levels[half], -1)
    market.state[0].view_levels[half] -= 1


@inline
def _find_resting_sign(state: Record, trade: Record) -> int:
    """Find the sign of the side that a trade met: from its aggressor, or else from its price. It is 0 if unknown."""
    if trade.side:
        return int(-trade.side)
    is_at_bid = trade.price <= state.last_best[BIDS]
    is_at_ask = -trade.price <= state.last_best[ASKS]
    return int(is_at_bid) - int(is_at_ask)


@routine
def _show_trade(market: _LevelMarket) -> None:
    """Show the next trade: as an execution as far as it met the displayed book, and as a hidden one for the rest."""
    state = market.state[0]
    trade = market.trades[state.next_trade]
    state.next_trade += 1
    if state.next_trade > state.step_trades_end:  # a step's own trades were noted with it
        note_receipt(state, trade.received)
    state.time_ns = max(state.time_ns, trade.time)
    state.largest_size = max(state.largest_size, trade.size)
    if not state.event_count or trade.size <= 0 or not 0 < trade.price <= MAX_INT32:
        return
    if trade.action != actions.TRADE or state.status != _LIVE:
        is_auction = trade.action == actions.CROSS and state.status == _LIVE
        _emit(market, AUCTION if is_auction else HIDDEN, 0, trade.price, trade.size)
        return

    sign = _find_resting_sign(state, trade)
    half = (1 - sign) // 2
    signed_price = sign * trade.price
    level, is_in_view = _find_in_view(market, half, signed_price)
    shown_size = market.view_book[half, level, SIZE] if is_in_view else 0
    executed = 0
    if sign != 0 and signed_price <= state.last_best[half]:
        executed = trade.size
        if state.has_hidden_orders and signed_price >= state.view_floor[half]:
            executed = min(trade.size, shown_size)
    if executed < trade.size:  # first, while the book still shows which side of the mid it was on
        _emit(market, HIDDEN, 0, trade.price, trade.size - executed)
    if executed and shown_size:
        market.view_book[half, level, SIZE] = max(0, shown_size - executed)
        state.is_stale[half] = 1
        # With nothing known behind it, an emptied level stays as one unit: a gap would say that no queue is there.
        may_have_more = state.is_shallow and count_levels(market.ladder, half) >= market.book.shape[2]
        if shown_size <= executed and (_reveal_next_level(market, half) or not may_have_more):
            _drop_from_view(market, half, level)
    if executed:
        _emit(market, EXECUTE, sign, trade.price, executed)


@inline
def _show_rises(market: _LevelMarket, half: int) -> None:
    """Add to one side of the view whatever the ladder has more. This goes first, so that a full view stays full."""
    state = market.state[0]
    ladder = market.ladder
    view = market.view_book
    sign = 1 - 2 * half
    best_place = ladder.used[half, END] - 1
    depth = min(market.book.shape[2], count_levels(ladder, half))
    level = 0
    for place in range(best_place, best_place - depth, -1):
        price = ladder.levels[half, place, PRICE]
        size = ladder.levels[half, place, SIZE]
        if price < state.view_floor[half]:
            break  # it comes into view, which is no event
        while level < state.view_levels[half] and view[half, level, PRICE] > price:
            level += 1
        if level == state.view_levels[half] or view[half, level, PRICE] != price:
            shift_levels(view, half, level, state.view_levels[half], 1)
            view[half, level, PRICE] = price
            view[half, level, SIZE] = 0
            state.view_levels[half] += 1
        rise = size - view[half, level, SIZE]
        if rise > 0:
            view[half, level, SIZE] = size
            state.largest_size = max(state.largest_size, size)
            if price >= -get_best_price(ladder, 1 - half):  # it met the other side and did not trade
                if state.locking_price[half] == NO_PRICE or price < state.locking_price[half]:
                    state.locking_price[half] = price
                _emit(market, RESET, 0, 0, 0)
            else:
                _emit(market, ADD, sign, sign * price, rise)


@inline
def _show_falls(market: _LevelMarket, half: int) -> None:
    """Cancel from one side of the view whatever the ladder has less."""
    state = market.state[0]
    ladder = market.ladder
    view = market.view_book
    sign = 1 - 2 * half
    depth = market.book.shape[2]
    best_place = ladder.used[half, END] - 1
    level = 0
    while level < min(depth, state.view_levels[half]):
        price = view[half, level, PRICE]
        shown_size = view[half, level, SIZE]
        if level < count_levels(ladder, half) and ladder.levels[half, best_place - level, PRICE] == price:
            size = ladder.levels[half, best_place - level, SIZE]
            if size < shown_size:
                view[half, level, SIZE] = size
                _emit(market, CANCEL, sign, sign * price, shown_size - size)
            level += 1
        else:
            _drop_from_view(market, half, level)
            if state.view_levels[half] < depth:
                _reveal_next_level(market, half)
            _emit(market, DELETE, sign, sign * price, shown_size)


@routine
def _show_snapshot(market: _LevelMarket) -> None:
    """Copy the ladder into the view as one ``RESET``. If the book had been lost, trading resumes."""
    state = market.state[0]
    ladder = market.ladder
    for half in range(2):
        state.view_levels[half] = min(market.book.shape[2], count_levels(ladder, half))
        for level in range(state.view_levels[half]):
            place = ladder.used[half, END] - 1 - level
            market.view_book[half, level, PRICE] = ladder.levels[half, place, PRICE]
            market.view_book[half, level, SIZE] = ladder.levels[half, place, SIZE]
            state.largest_size = max(state.largest_size, ladder.levels[half, place, SIZE])
    was_halted = state.event_count > 0
    _emit(market, RESET, 0, 0, 0)
    if was_halted:
        _emit(market, HALT, -1, 1, 0)


@inline
def _announce_unlocked_quotes(market: _LevelMarket) -> None:
    """Once the book is no longer locked, show a quote that locked it as an ``ADD``, if the other side gave way."""
    state = market.state[0]
    for half in range(2):
        if state.locking_price[half] != NO_PRICE and state.last_best[BIDS] < -state.last_best[ASKS]:
            if state.last_best[half] >= state.locking_price[half]:
                _emit(market, ADD, 1 - 2 * half, abs(state.last_best[half]), market.view_book[half, 0, SIZE])
            state.locking_price[half] = NO_PRICE


@inline
def _show_step(market: _LevelMarket) -> None:
    """Show a step's trades, and then the changes that they do not explain."""
    state = market.state[0]
    ladder = market.ladder
    depth = market.book.shape[2]
    while state.next_trade < state.step_trades_end:
        _show_trade(market)
    if state.status == _LOST:
        return
    if state.status == _UNSHOWN:
        _show_snapshot(market)
    else:
        # The side that gives way goes first, or the book would look crossed in between.
        asks_give_way = (
            state.view_levels[ASKS] > 0 and get_best_price(ladder, BIDS) >= -market.view_book[ASKS, 0, PRICE]
        )
        first_half = ASKS if asks_give_way else BIDS
        for half in (first_half, 1 - first_half):
            if state.is_stale[half]:
                _show_rises(market, half)
                _show_falls(market, half)
    state.status = _LIVE
    for half in range(2):
        state.view_levels[half] = min(state.view_levels[half], depth)
        state.is_stale[half] = 0
        is_full = state.view_levels[half] == depth
        state.view_floor[half] = market.view_book[half, depth - 1, PRICE] if is_full else NO_PRICE
        state.last_best[half] = get_best_price(ladder, half)
        state.most_levels = max(state.most_levels, state.view_levels[half])
    _announce_unlocked_quotes(market)


@inline
def _lose_book(market: _LevelMarket) -> None:
    """Halt the tape until the next snapshot."""
    if market.state[0].status == _LIVE:
        _emit(market, HALT, -1, -1, 0)
    market.state[0].status = _LOST


@inline
def _update_ladder(state: Record, ladder: Ladder, record: Record) -> None:
    """Apply one record to the ladder. A trade changes nothing."""
    half = (1 - record.side) // 2
    signed_price = record.side * record.price
    if record.action == actions.CLEAR and record.side != 0 and record.price > 0 and state.status != _LOST:
        ladder.used[half, END] = find_place(ladder, half, signed_price)
        state.is_stale[half] = 1
    elif record.action == actions.CLEAR or record.action == actions.QUOTE:
        for cleared_half in range(2):
            if record.side == 0 or cleared_half == half or state.status == _LOST:
                clear_side(ladder, cleared_half)
                state.is_stale[cleared_half] = 1
        if state.status == _LOST:
            state.status = _UNSHOWN
    if record.action >= actions.LEVEL and 0 < record.price <= MAX_INT32:
        set_level(ladder, half, signed_price, record.size)
        state.is_stale[half] |= signed_price >= state.view_floor[half]
        if record.size > 0:
            state.newest_price[half] = max(state.newest_price[half], signed_price)


@inline
def _uncross(state: Record, ladder: Ladder) -> None:
    """Remove each level that a newer one has crossed. It is gone, although the feed left out its deletion."""
    while get_best_price(ladder, BIDS) >= -get_best_price(ladder, ASKS):
        is_bid_new = state.newest_price[BIDS] >= get_best_price(ladder, BIDS)
        is_ask_new = state.newest_price[ASKS] >= get_best_price(ladder, ASKS)
        if is_bid_new == is_ask_new:
            return
        older_half = ASKS if is_bid_new else BIDS
        ladder.used[older_half, END] -= 1
        state.is_stale[older_half] = 1


@inline
def _is_book_record(record: Record) -> bool:
    return bool(record.action >= actions.CLEAR)


@inline
def _measure_step(state: Record, records: Array) -> tuple[int, int, bool]:
    """Find where the step that starts at the next record ends, its time, and whether it holds a snapshot."""
    first = records[state.next_record]
    end = state.next_record + 1
    time_ns = max(state.time_ns, first.time)
    is_snapshot = first.action == actions.CLEAR
    while end < len(records) and first.action != actions.GAP and records[end].action != actions.GAP:
        record = records[end]
        if _is_book_record(record):
            if record.time > time_ns and not record.flags & SAME_MESSAGE:
                break
            time_ns = max(time_ns, record.time)
            is_snapshot = is_snapshot or record.action == actions.CLEAR
        end += 1
    return end, time_ns, is_snapshot


@inline
def _follows_reconnection(market: _LevelMarket, time_ns: int) -> bool:
    """Say whether a snapshot ends so long a silence in a feed of updates that the recorder must have reconnected."""
    state = market.state[0]
    if not state.last_step_ns or state.is_shallow or state.status != _LIVE:
        return False
    mean_gap_ns = (state.last_step_ns - market.events[0].time) // state.step_count
    return bool(time_ns - state.last_step_ns > max(NS, 20 * mean_gap_ns))


@inline
def _apply_step(market: _LevelMarket, records: Array, end: int) -> None:
    """Apply the records from the next until ``end`` to the ladder, and bring the view up to date."""
    state = market.state[0]
    # The step's levels and trades explain each other, so none of its events is known before all of them are.
    received_ns = 0
    for row in range(state.next_record, end):
        _update_ladder(state, market.ladder, records[row])
        if _is_book_record(records[row]):
            received_ns = max(received_ns, records[row].received)
    for number in range(state.next_trade, state.step_trades_end):
        received_ns = max(received_ns, market.trades[number].received)
    note_receipt(state, received_ns)
    if not state.is_shallow:
        _uncross(state, market.ladder)
    has_trades = state.next_trade < state.step_trades_end
    if state.is_stale[BIDS] or state.is_stale[ASKS] or has_trades or state.status != _LIVE:
        _show_step(market)
    if state.is_sampled and state.status == _LIVE:
        last_kind = market.events[state.event_count - 1].kind
        if (
            EXECUTE <= last_kind <= HIDDEN
        ):  # the sample only confirms a trade, but the tape must show its time
            _emit(market, RESET, 0, 0, 0)


@kernel
def _apply_records(market: _LevelMarket, records: Array, is_last: bool) -> bool:
    """Apply records until they end (true) or the arrays may be too short for the next step (false).

    If these are the last records of the day, the trades that come after them are shown too.
    """
    state = market.state[0]
    trades = market.trades
    while state.next_record < len(records):
        if not _is_book_record(records[state.next_record]):
            state.next_record += 1
            continue
        end, time_ns, is_snapshot = _measure_step(state, records)
        trades_end = state.next_trade
        while trades_end < len(trades) and trades[trades_end].time <= time_ns:
            trades_end += 1
        most_new_events = 3 * (trades_end - state.next_trade) + 6 * market.book.shape[2] + 8
        if state.event_count + most_new_events > len(market.events):
            return False

        if is_snapshot and _follows_reconnection(market, time_ns):
            _lose_book(market)
        while state.next_trade < trades_end and trades[state.next_trade].time < time_ns:
            _show_trade(market)
        state.time_ns = time_ns
        state.step_trades_end = trades_end
        state.newest_price[BIDS] = NO_PRICE
        state.newest_price[ASKS] = NO_PRICE
        if records[state.next_record].action == actions.GAP:
            note_receipt(state, records[state.next_record].received)
            while state.next_trade < trades_end:
                state.received_ns = max(state.received_ns, trades[state.next_trade].received)
                _show_trade(market)
            _lose_book(market)
        else:
            _apply_step(market, records, end)
        state.next_record = end
        state.step_count += 1
        state.last_step_ns = 0 if is_snapshot else time_ns
    while is_last and state.next_trade < len(trades):
        if state.event_count + 2 > len(market.events):
            return False
        _show_trade(market)
    return True
