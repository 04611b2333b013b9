"""The book builder for feeds without order ids: price levels and trades in, a tape's events out.

All the records of one time are one step. The feed's own book, the ladder, takes them at once. The view, which is
what the tape has shown so far, then follows it one event at a time: first the step's trades, and then whatever they
leave unexplained. Prices are signed, so that higher is better on either side.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import layout
from lob_gym.data.builder import ladder as book
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import MAX_INT32
from lob_gym.data.builder.ladder import HIGH, LOW, NONE, Ladder, Output
from lob_gym.data.layout import ADD, ASKS, BIDS, CANCEL, DELETE, EXECUTE, HALT, HIDDEN, NS, PRICE, RESET, SIZE
from lob_gym.jit import Array, Record, inline, kernel, routine

_LOOKAHEAD = 1000
"""How many trades of one time are searched for levels that they show to have been there."""
_LIVE, _NEW, _LOST = 0, 1, 2
_STATE = np.dtype(
    [
        *((name, np.int64) for name in ("next", "trade", "time", "events", "steps", "deepest", "largest")),
        ("cut", np.int64),  # the feed shows its best levels only
        ("sampled", np.int64),  # the feed shows its book at intervals
        ("hidden", np.int64),  # the venue has orders that it does not display
        ("book", np.int64),  # _LIVE, _NEW to the tape, or _LOST
        ("stepped_ns", np.int64),  # the time of the last step, unless it was a snapshot
        ("step_trades", np.int64),  # where the trades of this step end
        ("count", np.int64, 2),  # levels in the view
        ("floor", np.int64, 2),  # the deepest price in the view, if there may be more behind it
        ("touch", np.int64, 2),  # after the last step
        ("newest", np.int64, 2),  # the best price that this step has set
        ("locking", np.int64, 2),  # a quote that met the other side, and has not been announced
        ("stale", np.int64, 2),  # the view may differ from the ladder
    ]
)


class _Market(NamedTuple):
    state: Array
    ladder: Ladder
    shown: Array
    """The view: [half, level, PRICE | SIZE], best first."""
    trades: Array
    events: Array
    book: Array


class Replay(NamedTuple):
    output: Output
    left: NDArray[Any]
    """The book at the end, as records."""


def replay(
    records: NDArray[Any], start: NDArray[Any], depth: int | None, hidden: bool, sampled: bool
) -> Replay:
    """Turn ``EXACT`` records into events.

    Args:
        records: levels in the feed's order, and trades anywhere among them.
        start: the book that an earlier day left, if any.
        depth: how many levels the feed's snapshots show; ``None`` for updates to a whole book.
        hidden: whether a trade larger than the level that it meets took hidden orders, or ones too new to be shown.
        sampled: whether the book is. A sample that only confirms a trade then leaves a ``RESET``.
    """
    action = records["action"].copy()
    trades = records.compress((action >= feed.TRADE) & (action <= feed.CROSS))
    if (np.diff(trades["time"]) < 0).any():
        trades = trades[np.argsort(trades["time"], kind="stable")]
    levels, wide = depth or book.LEVELS, False
    while True:
        output = book.new_output(len(records) + len(trades) + 1000, levels, wide)
        market, output = _played(
            records, start, trades, output, cut=depth is not None, hidden=hidden, sampled=sampled
        )
        state = market.state[0]
        if not wide and state["largest"] > MAX_INT32:
            wide = True
        elif depth is None and 0 < state["deepest"] < levels:  # the updates are to the best few levels only
            levels = int(state["deepest"])
        else:
            return Replay(output.take(slice(state["events"])), _left(market.ladder, state["book"] == _LOST))


def changes(records: NDArray[Any], start: NDArray[Any], depth: int | None) -> NDArray[Any]:
    """The events of the book alone, as if nothing had traded. The arguments are as for :func:`replay`."""
    wide = max(records["size"].max(), start["size"].max(initial=0)) > MAX_INT32
    output = book.new_output(len(records) + 1000, depth or book.LEVELS, wide)
    output = output._replace(book=output.book[:0])
    market, output = _played(records, start, records[:0], output, cut=depth is not None)
    return output.events[: market.state[0]["events"]]


def _played(
    records: NDArray[Any], start: NDArray[Any], trades: NDArray[Any], output: Output, **feed_flags: bool
) -> tuple[_Market, Output]:
    """Apply all the records. The output grows as needed, and no book is written if it has no rows for one."""
    ladder = book.new_ladder(len(records) + len(start))
    view = np.zeros((2, 2 * output.book.shape[2] + 1, 2), np.int64)
    market = _Market(np.zeros(1, _STATE), ladder, view, trades, output.events, output.book)
    state = market.state[0]
    for name, value in feed_flags.items():
        state[name] = value
    state["book"] = _NEW
    state["locking"] = NONE
    for part in (start, records):
        state["next"] = 0
        while not _run(market, part, part is records):
            output = Output(*(np.concatenate([array, np.zeros_like(array)]) for array in output))
            market = market._replace(events=output.events, book=output.book)
    return market, output


def _left(ladder: Ladder, lost: bool) -> NDArray[Any]:
    if lost:
        return feed.records(np.zeros(1), feed.GAP)
    halves = [ladder.levels[half, slice(*ladder.ends[half])] for half in (BIDS, ASKS)]
    prices, sizes = np.concatenate(halves).T
    return feed.records(np.zeros(len(prices)), feed.LEVEL, np.sign(prices), np.abs(prices), sizes)


@inline
def _emit(market: _Market, kind: int, side: int, price: int, size: int) -> None:
    state, view = market.state[0], market.shown
    row = state.events
    event = market.events[row]
    event.time, event.kind, event.side, event.price, event.size = state.time, kind, side, price, size
    event.bid = view[BIDS, 0, PRICE] if state.count[BIDS] else 0
    event.ask = -view[ASKS, 0, PRICE] if state.count[ASKS] else MAX_INT32
    for half in range(2 if len(market.book) else 0):
        for level in range(
            np.uint64(min(market.book.shape[2], state.count[half]))
        ):  # unsigned indexes are quicker
            market.book[np.uint64(row), half, level, PRICE] = abs(view[half, level, PRICE])
            market.book[np.uint64(row), half, level, SIZE] = max(view[half, level, SIZE], 1)  # see _trade
    state.events += 1


@inline
def _level_of(market: _Market, half: int, signed: int) -> tuple[int, bool]:
    """Where a price is in the view or would go, and whether it is there."""
    level, count = 0, market.state[0].count[half]
    while level < count and market.shown[half, level, PRICE] > signed:
        level += 1
    return level, level < count and market.shown[half, level, PRICE] == signed


@routine
def _reveal(market: _Market, half: int) -> bool:
    """Bring the next level into view, as it was before the trades of this step that are still to come."""
    state, ladder, sign = market.state[0], market.ladder, 1 - 2 * half
    at = book.place_of(ladder, half, state.floor[half]) - 1
    price, size = NONE, 0
    if at >= ladder.ends[half, LOW]:
        price, size = ladder.levels[half, at, PRICE], ladder.levels[half, at, SIZE]
    for number in range(state.trade, min(state.step_trades, state.trade + _LOOKAHEAD)):
        trade = market.trades[number]
        signed = sign * trade.price
        if trade.action == feed.TRADE and trade.side != sign and price <= signed < state.floor[half]:
            price, size = signed, trade.size + size * (signed == price)
    if size > 0:
        market.shown[half, state.count[half], PRICE], market.shown[half, state.count[half], SIZE] = (
            price,
            size,
        )
        state.count[half] += 1
        state.floor[half], state.largest = price, max(state.largest, size)
    return size > 0


@inline
def _drop(market: _Market, half: int, level: int) -> None:
    book.slide(market.shown, half, level + 1, market.state[0].count[half], -1)
    market.state[0].count[half] -= 1


@routine
def _trade(market: _Market) -> None:
    state = market.state[0]
    trade = market.trades[state.trade]
    state.trade += 1
    state.time, state.largest = max(state.time, trade.time), max(state.largest, trade.size)
    if not state.events or trade.size <= 0 or not 0 < trade.price <= MAX_INT32:
        return
    if trade.action != feed.TRADE or state.book != _LIVE:
        auction = trade.action == feed.CROSS and state.book == _LIVE
        _emit(market, layout.AUCTION if auction else HIDDEN, 0, trade.price, trade.size)
        return
    at_bid, at_ask = trade.price <= state.touch[BIDS], -trade.price <= state.touch[ASKS]
    sign = -trade.side if trade.side else int(at_bid) - int(at_ask)
    half, signed = (1 - sign) // 2, sign * trade.price
    level, found = _level_of(market, half, signed)
    shown = market.shown[half, level, SIZE] if found else 0
    reaching = 0
    if sign != 0 and signed <= state.touch[half]:
        reaching = min(trade.size, shown) if state.hidden and signed >= state.floor[half] else trade.size
    if reaching < trade.size:  # first, while the book still shows which side of the mid it was on
        _emit(market, HIDDEN, 0, trade.price, trade.size - reaching)
    if reaching and shown:
        market.shown[half, level, SIZE], state.stale[half] = max(0, shown - reaching), 1
        # With nothing known behind it, an emptied level stays as one unit: a gap would say that no queue is there.
        unknown = state.cut and book.depth_of(market.ladder, half) >= market.book.shape[2]
        if shown <= reaching and (_reveal(market, half) or not unknown):
            _drop(market, half, level)
    if reaching:
        _emit(market, EXECUTE, sign, trade.price, reaching)


@inline
def _rise(market: _Market, half: int) -> None:
    """Add to one side of the view what the ladder has more. This goes first, so that a full view stays full."""
    state, ladder, view, sign = market.state[0], market.ladder, market.shown, 1 - 2 * half
    top, level = ladder.ends[half, HIGH] - 1, 0
    for at in range(top, top - min(market.book.shape[2], book.depth_of(ladder, half)), -1):
        price, size = ladder.levels[half, at, PRICE], ladder.levels[half, at, SIZE]
        if price < state.floor[half]:
            break  # it comes into view, which is no event
        while level < state.count[half] and view[half, level, PRICE] > price:
            level += 1
        if level == state.count[half] or view[half, level, PRICE] != price:
            book.slide(view, half, level, state.count[half], 1)
            view[half, level, PRICE], view[half, level, SIZE] = price, 0
            state.count[half] += 1
        rise = size - view[half, level, SIZE]
        if rise > 0:
            view[half, level, SIZE], state.largest = size, max(state.largest, size)
            if price >= -book.best(ladder, 1 - half):  # it met the other side and did not trade
                state.locking[half] = (
                    price if state.locking[half] == NONE else min(price, state.locking[half])
                )
                _emit(market, RESET, 0, 0, 0)
            else:
                _emit(market, ADD, sign, sign * price, rise)


@inline
def _fall(market: _Market, half: int) -> None:
    state, ladder, view, sign = market.state[0], market.ladder, market.shown, 1 - 2 * half
    depth, top, level = market.book.shape[2], ladder.ends[half, HIGH] - 1, 0
    while level < min(depth, state.count[half]):
        price, shown = view[half, level, PRICE], view[half, level, SIZE]
        if level < book.depth_of(ladder, half) and ladder.levels[half, top - level, PRICE] == price:
            size = ladder.levels[half, top - level, SIZE]
            if size < shown:
                view[half, level, SIZE] = size
                _emit(market, CANCEL, sign, sign * price, shown - size)
            level += 1
        else:
            _drop(market, half, level)
            if state.count[half] < depth:
                _reveal(market, half)
            _emit(market, DELETE, sign, sign * price, shown)


@routine
def _reset(market: _Market) -> None:
    state, ladder = market.state[0], market.ladder
    for half in range(2):
        state.count[half] = min(market.book.shape[2], book.depth_of(ladder, half))
        for level in range(state.count[half]):
            at = ladder.ends[half, HIGH] - 1 - level
            market.shown[half, level, PRICE] = ladder.levels[half, at, PRICE]
            market.shown[half, level, SIZE] = ladder.levels[half, at, SIZE]
            state.largest = max(state.largest, ladder.levels[half, at, SIZE])
    halted = state.events > 0
    _emit(market, RESET, 0, 0, 0)
    if halted:
        _emit(market, HALT, -1, 1, 0)


@inline
def _show(market: _Market) -> None:
    """End a step: its trades, and then the changes that they do not explain."""
    state, ladder, depth = market.state[0], market.ladder, market.book.shape[2]
    while state.trade < state.step_trades:
        _trade(market)
    if state.book == _LOST:
        return
    if state.book == _NEW:
        _reset(market)
    else:
        # The side that gives way goes first, or the book would look crossed in between.
        first = int(state.count[ASKS] > 0 and book.best(ladder, BIDS) >= -market.shown[ASKS, 0, PRICE])
        for half in (first, 1 - first):
            if state.stale[half]:
                _rise(market, half)
                _fall(market, half)
    state.book = _LIVE
    for half in range(2):
        state.count[half], state.stale[half] = min(state.count[half], depth), 0
        state.floor[half] = market.shown[half, depth - 1, PRICE] if state.count[half] == depth else NONE
        state.touch[half] = book.best(ladder, half)
        state.deepest = max(state.deepest, state.count[half])
    for half in range(2):
        if state.locking[half] != NONE and state.touch[BIDS] < -state.touch[ASKS]:
            if state.touch[half] >= state.locking[half]:  # the other side gave way
                _emit(market, ADD, 1 - 2 * half, abs(state.touch[half]), market.shown[half, 0, SIZE])
            state.locking[half] = NONE


@inline
def _lose(market: _Market) -> None:
    if market.state[0].book == _LIVE:
        _emit(market, HALT, -1, -1, 0)
    market.state[0].book = _LOST


@inline
def _apply(state: Record, ladder: Ladder, record: Record) -> None:
    half, signed = (1 - record.side) // 2, record.side * record.price
    if record.action == feed.CLEAR and record.side != 0 and record.price > 0 and state.book != _LOST:
        ladder.ends[half, HIGH], state.stale[half] = book.place_of(ladder, half, signed), 1
    elif record.action == feed.CLEAR or record.action == feed.QUOTE:
        for each in range(2):
            if record.side == 0 or each == half or state.book == _LOST:
                book.clear(ladder, each)
                state.stale[each] = 1
        state.book = min(state.book, _NEW)
    if record.action >= feed.LEVEL and 0 < record.price <= MAX_INT32:
        book.set_level(ladder, half, signed, record.size)
        state.stale[half] |= signed >= state.floor[half]
        if record.size > 0:
            state.newest[half] = max(state.newest[half], signed)


@inline
def _uncross(state: Record, ladder: Ladder) -> None:
    """A level that a newer one has crossed is gone, although the feed left out its deletion."""
    while book.best(ladder, BIDS) >= -book.best(ladder, ASKS):
        new_bid, new_ask = (
            state.newest[BIDS] >= book.best(ladder, BIDS),
            state.newest[ASKS] >= book.best(ladder, ASKS),
        )
        if new_bid == new_ask:
            return
        ladder.ends[int(new_bid), HIGH] -= 1
        state.stale[int(new_bid)] = 1


@inline
def _is_trade(record: Record) -> bool:
    return bool(record.action < feed.CLEAR)


@kernel
def _run(market: _Market, records: Array, last: bool) -> bool:
    """Apply records until they end (true) or the output may be too short for the next step (false)."""
    state, trades, ladder = market.state[0], market.trades, market.ladder
    while state.next < len(records):
        first = records[state.next]
        if _is_trade(first):
            state.next += 1
            continue
        end, time, snapshot = state.next + 1, max(state.time, first.time), first.action == feed.CLEAR
        while end < len(records) and first.action != feed.GAP and records[end].action != feed.GAP:
            if not _is_trade(records[end]):
                if records[end].time > time and not records[end].flags & feed.JOINED:
                    break
                time, snapshot = max(time, records[end].time), snapshot or records[end].action == feed.CLEAR
            end += 1
        until = state.trade
        while until < len(trades) and trades[until].time <= time:
            until += 1
        if state.events + 3 * (until - state.trade) + 6 * market.book.shape[2] + 8 > len(market.events):
            return False
        if snapshot and state.stepped_ns and not state.cut and state.book == _LIVE:
            pace_ns = (state.stepped_ns - market.events[0].time) // state.steps
            if time - state.stepped_ns > max(NS, 20 * pace_ns):  # the recorder had to connect again
                _lose(market)
        while state.trade < until and trades[state.trade].time < time:
            _trade(market)
        state.time, state.step_trades, state.newest[BIDS], state.newest[ASKS] = time, until, NONE, NONE
        if first.action == feed.GAP:
            while state.trade < until:
                _trade(market)
            _lose(market)
        else:
            for at in range(state.next, end):
                _apply(state, ladder, records[at])
            if not state.cut:
                _uncross(state, ladder)
            if state.stale[BIDS] or state.stale[ASKS] or state.trade < until or state.book != _LIVE:
                _show(market)
            if (
                state.sampled
                and state.book == _LIVE
                and EXECUTE <= market.events[state.events - 1].kind <= HIDDEN
            ):
                _emit(market, RESET, 0, 0, 0)
        state.next, state.steps, state.stepped_ns = end, state.steps + 1, 0 if snapshot else time
    while last and state.trade < len(trades):
        if state.events + 2 > len(market.events):
            return False
        _trade(market)
    return True
