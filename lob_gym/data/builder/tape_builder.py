"""Builds a day's tape from its records, and infers whatever the source does not state."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import contracts, venues
from lob_gym.data.builder import (
    actions,
    checks,
    level_book,
    order_book,
    receipts,
    repeated_trades,
    ticks,
    units,
)
from lob_gym.data.builder.conventions import DAY_NS, HOUR_NS, find_us_hours_ns, midnight_ns
from lob_gym.data.builder.days import Day, EmptyDayError, Instrument
from lob_gym.data.builder.hours import infer_hours, insert_halts
from lob_gym.data.builder.ladder import RebuiltBook, TapeArrays
from lob_gym.data.builder.reconciling import Findings, StreamFacts, reconcile
from lob_gym.data.builder.records import EXACT, UNSURE, make_records
from lob_gym.data.layout import AUCTION, EXECUTE
from lob_gym.data.tape import Tape, TapeInfo, Ticks
from lob_gym.errors import DataError

_EDGE_RECORDS = 2000
"""So many of a day's first records show whether its book starts whole, and so many of its last when it ended."""
_LARGEST_SNAPSHOT = 100_000
_LONGEST_CARRY_NS = HOUR_NS
"""A book is not carried over a longer pause than this, except on a futures exchange."""
_CRYPTO_VENUE = re.compile(
    "binance|bybit|okex|okx|deribit|bitmex|coinbase|kraken|hyperliquid|huobi|htx|kucoin|gate|bitfinex|bitget|bitstamp"
)
_CONTRACT_VENUE = re.compile(
    "deribit|bitmex|delivery|-dm|swap|option|cryptofacilities|(okex|io|kucoin)-futures"
)


class TapeBuilder:
    """Builds days in time order, and hands each one's closing book on to the next."""

    def __init__(self) -> None:
        self._closing_books: dict[tuple[str, str], tuple[int, NDArray[Any]]] = {}
        """By venue and ticker: when the last day ended, and its book as ``RECORD`` rows."""

    def build(self, day: Day, records: NDArray[Any], instrument: Instrument) -> Tape:
        """Make the tape of a day's ``RECORD`` rows, which are overwritten on the way.

        Raises:
            EmptyDayError: If the day has nothing to replay.
            DataError: If its records do not make a sound market.
        """
        action = records["action"].copy()
        has_orders = _is_order_feed(action)
        day_start_ns = midnight_ns(day.date, instrument.timezone)
        opening_book = self._take_carried_book(day, day_start_ns, records)
        if not has_orders:
            if not (action >= actions.CLEAR).any():  # a book from the day before would be a frozen one
                raise EmptyDayError("has trades but no book")
            if not len(opening_book) and not instrument.depth and _starts_midway(records[:_EDGE_RECORDS]):
                opening_book = make_records(np.zeros(1), actions.GAP)
        ended_ns = day_start_ns + int(records["time"][-_EDGE_RECORDS:].max())
        first_unsure_ns = records["time"][records["flags"] & UNSURE != 0][:1].tolist()
        has_receive_times = receipts.are_all_received(records)
        is_us_stock = venues.is_us_stock(day.venue)
        is_crypto = bool(instrument.continuous or _CRYPTO_VENUE.match(day.venue.lower()))

        price_scale, size_step = units.convert_to_exact(
            [records, opening_book], is_us_stock, instrument.tick, instrument.size_step
        )
        records = records.view(EXACT)
        opening_book = opening_book.view(EXACT)
        if has_orders:
            records = _start_from_whole_book(records, opening_book, instrument)
            arrays, closing_book = _replay_orders(records, action, is_us_stock)
            findings = Findings()
        else:
            changes = level_book.replay_without_trades(records, opening_book, instrument.depth)
            records, findings = reconcile(records, changes, _collect_stream_facts(day, instrument))
            del changes
            arrays, closing_book = level_book.replay(
                records, opening_book, instrument.depth, not is_crypto, findings.sample_ns > 0
            )
        del records  # before the tape is indexed, which takes the most memory
        closing_book["price"] /= price_scale
        closing_book["size"] *= size_step
        self._closing_books[day.venue, day.ticker] = ended_ns, closing_book

        _refuse_no_events(arrays, action, opening_book)
        trade_rows = np.flatnonzero((arrays.events["kind"] >= EXECUTE) & (arrays.events["kind"] <= AUCTION))
        if not has_orders:
            _refuse_no_trades(trade_rows, action)
        checks.check_not_crossed(arrays, trade_rows)
        hours = infer_hours(day, instrument, arrays, trade_rows, is_crypto)
        arrays = insert_halts(arrays, trade_rows, hours.closures)
        grid = _choose_ticks(instrument.tick, price_scale, arrays, is_us_stock)
        multiplier, is_inverse = _choose_multiplier(day, instrument)
        info = TapeInfo(
            ticker=day.ticker,
            date=day.date,
            venue=day.venue,
            price_scale=price_scale,
            tick=grid.low_tick,
            lot=0,
            timezone=instrument.timezone,
            open_ns=hours.open_ns,
            close_ns=min([hours.close_ns, *first_unsure_ns]),
            size_step=size_step,
            multiplier=multiplier,
            order_ids=has_orders,
            consolidated=instrument.consolidated,
            continuous=hours.continuous,
            inverse=is_inverse,
            coarse_tick=grid.tick if grid.boundary else 0,
            tick_boundary=grid.boundary,
            sample_ns=findings.sample_ns,
            trade_lag_ns=findings.trade_lag_ns,
            repeated_trades=findings.repeated_trades,
        )
        received_ns = (
            receipts.convert_receipts(arrays, day_start_ns) if has_receive_times else np.zeros(0, np.int64)
        )
        return Tape(info, arrays.events, arrays.order_ids, arrays.book, findings.outages_ns, received_ns)

    def _take_carried_book(self, day: Day, day_start_ns: int, records: NDArray[Any]) -> NDArray[Any]:
        """Return the book that the day before left, unless it is stale or this day starts with one of its own."""
        ended_ns, book = self._closing_books.pop((day.venue, day.ticker), (0, records[:0].copy()))
        first_ns = int(records["time"][0])
        first_step_length = np.argmax(records["time"][:_LARGEST_SNAPSHOT] != first_ns) or _LARGEST_SNAPSHOT
        first_actions = records["action"][:first_step_length]
        starts_afresh = np.isin(first_actions, (actions.CLEAR, actions.RESTORE, actions.GAP)).any()
        pause_ns = day_start_ns + first_ns - ended_ns
        if starts_afresh or (pause_ns > _LONGEST_CARRY_NS and not venues.is_futures(day.venue)):
            return book[:0]
        if len(book):
            book["time"] = records["time"].min()
        return book


def _is_order_feed(action: NDArray[np.int8]) -> bool:
    """Say whether a day's actions are on orders, with none on price levels."""
    if (action >= actions.LEVEL).any():
        return False
    return bool(
        ((action >= actions.NEW) & (action <= actions.FILL)).any() or (action == actions.RESTORE).any()
    )


def _starts_midway(records: NDArray[Any]) -> bool:
    """Say whether these are updates to a book that was never sent whole, as they remove levels that they never set."""
    first_clear = np.argmax(np.append(records["action"] == actions.CLEAR, True))
    records = records[:first_clear]
    levels = records[records["action"] == actions.LEVEL]
    _, first_mentions = np.unique(levels["price"] * levels["side"], return_index=True)
    unknown_removals = np.count_nonzero(levels["size"][first_mentions] == 0)
    opening_sides = levels["side"][levels["time"] == levels["time"][:1]]
    opens_like_snapshot = len(set(opening_sides.tolist())) == 2
    tolerated = max(2, 0.05 * len(first_mentions)) if opens_like_snapshot else 0
    return bool(unknown_removals > tolerated)


def _start_from_whole_book(
    records: NDArray[Any], opening_book: NDArray[Any], instrument: Instrument
) -> NDArray[Any]:
    """Put the opening book before a feed of orders.

    Without one, skip to the feed's first snapshot if too many records before it name orders that were never added.
    """
    if len(opening_book):
        return np.concatenate([opening_book, records])
    is_snapshot = np.isin(records["action"], (actions.CLEAR, actions.RESTORE))
    first_snapshot = int(np.argmax(np.append(is_snapshot, True)))
    action = records["action"][:first_snapshot]
    ids = records["id"][:first_snapshot]
    added_ids = ids[(action == actions.NEW) | (action == actions.MODIFY)]
    removed_ids = ids[(action == actions.REDUCE) | ((action == actions.EXECUTION) & (ids > 0))]
    unknown = np.count_nonzero(~np.isin(removed_ids, added_ids))
    if unknown <= instrument.max_unknown_share * first_snapshot:
        return records
    if first_snapshot == len(records):
        raise DataError(
            f"it starts with no snapshot, so its book is incomplete: {unknown:,} records name an order that was "
            "never added. Begin at a snapshot or an empty book, such as Databento's at 00:00 UTC"
        )
    return records[first_snapshot:]


def _replay_orders(records: NDArray[Any], action: NDArray[np.int8], is_us_stock: bool) -> RebuiltBook:
    """Replay a feed of orders. ``action`` is of the day's own records, including any that were skipped."""
    executions = records.compress(records["action"] == actions.EXECUTION)
    if repeated_trades.count_usual_copies(executions) > 1:
        raise DataError("nearly all of its executions stand twice or more; remove the repeated rows")
    del executions
    reports_fills = is_us_stock or bool((action == actions.FILL).any() or not (action == actions.TRADE).any())
    return order_book.replay(records, reports_fills)


def _collect_stream_facts(day: Day, instrument: Instrument) -> StreamFacts:
    usual_hours_ns = find_us_hours_ns(day.date) if venues.is_us_stock(day.venue) else (-DAY_NS, 2 * DAY_NS)
    return StreamFacts(
        hours_ns=instrument.hours_ns or usual_hours_ns,
        sample_ns=instrument.sample_ns,
        consolidated=instrument.consolidated,
        mixed_trades=instrument.consolidated and not instrument.own_trades,
        whole_book=instrument.depth is None,
        day_start_ns=midnight_ns(day.date, instrument.timezone),
    )


def _refuse_no_events(arrays: TapeArrays, action: NDArray[np.int8], opening_book: NDArray[Any]) -> None:
    if len(arrays.events):
        return
    if (action == actions.GAP).any() or (opening_book["action"] == actions.GAP).any():
        raise EmptyDayError("has no snapshot for its book to start from")
    raise EmptyDayError("has trades but no book")


def _refuse_no_trades(trade_rows: NDArray[np.intp], action: NDArray[np.int8]) -> None:
    if len(trade_rows):
        return
    if (action == actions.TRADE).any():
        raise EmptyDayError("has a book but no trades after its start; check the time zone")
    raise EmptyDayError("has a book but no trades")


def _choose_ticks(
    stated_tick: float | None, price_scale: int, arrays: TapeArrays, is_us_stock: bool
) -> Ticks:
    """Infer the price grid, and check it against the tick that the user stated, if any."""
    if is_us_stock:
        cent = max(1, price_scale // 100)
        tick = ticks.infer_tick(arrays.events, arrays.book, usual_tick=None if stated_tick else cent)
        inferred = Ticks(tick, tick, 0)
    else:
        inferred = ticks.infer_price_grid(arrays.events, arrays.book)
    if not stated_tick:
        return inferred
    tick = max(1, round(stated_tick * price_scale))
    if inferred.tick % tick:
        raise DataError(
            f"tick is {stated_tick:g}, but prices move in steps of {inferred.tick / price_scale:g}"
        )
    return inferred if inferred.boundary else Ticks(tick, tick, 0)


def _choose_multiplier(day: Day, instrument: Instrument) -> tuple[float | None, bool]:
    """Return the multiplier, or ``None`` if it is unknown, and whether the contract is an inverse one."""
    face_value = contracts.find_face_value(day.venue, day.ticker)
    counts_contracts = (
        instrument.by_contract or venues.is_futures(day.venue) or _CONTRACT_VENUE.search(day.venue.lower())
    )
    default = None if counts_contracts else 1.0
    return instrument.multiplier or face_value or default, instrument.inverse or face_value is not None
