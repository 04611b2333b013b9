"""The one builder: a day's records in, its tape out. What the source does not state is inferred here."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import contracts, venues
from lob_gym.data.builder import checks, levels, orders, repeats, streams, ticks, units
from lob_gym.data.builder import conventions as usual
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import DAY_NS, midnight_ns
from lob_gym.data.builder.ladder import Output
from lob_gym.data.layout import AUCTION, EXECUTE, HALT, NS
from lob_gym.data.tape import Tape, TapeInfo, Ticks
from lob_gym.errors import DataError

BREAK_NS = 1800 * NS
"""A market with hours is taken to be closed after this long with no trade, unless it always trades so slowly."""
_OPENING = 2000
"""How many records show whether a book of levels starts whole."""
_CARRY_NS = 3600 * NS
_NEAR_MIDNIGHT_NS = 600 * NS
_CRYPTO = re.compile(
    "binance|bybit|okex|okx|deribit|bitmex|coinbase|kraken|hyperliquid|huobi|htx|kucoin|gate|bitfinex|bitget|bitstamp"
)
_BY_CONTRACT = re.compile("deribit|bitmex|delivery|-dm|swap|option|cryptofacilities|(okex|io|kucoin)-futures")


class Day(NamedTuple):
    """One instrument on one day at one venue. Days sort in time order for each instrument."""

    venue: str
    ticker: str
    date: str


class EmptyDayError(DataError):
    """A day that is sound, but has nothing to replay."""


@dataclass(frozen=True)
class Instrument:
    """What a source states of its records. ``None`` is inferred."""

    timezone: str = "UTC"
    depth: int | None = None
    """How many levels its snapshots or quotes show; ``None`` for a whole book."""
    continuous: bool | None = None
    consolidated: bool = False
    own_trades: bool = False
    """Whether, on consolidated quotes, each ``TRADE`` is known to be of the venue that made the quote."""
    tick: float | None = None
    size_step: float | None = None
    multiplier: float | None = None
    by_contract: bool = False
    """Whether sizes count contracts, so that without a ``multiplier`` their value is unknown."""
    inverse: bool = False
    """Whether a contract is worth ``multiplier`` in currency at any price."""
    hours_ns: tuple[int, int] | None = None
    sample_ns: int | None = None
    """The time between the book's samples, or 0 if it shows every change."""
    unknown_orders: float = 0.25
    """The share of records that may name an order which was never added, in a feed with no snapshot."""


def by_date(utc_ns: NDArray[np.int64], timezone: str) -> Iterator[tuple[str, Any, int]]:
    """Each local date among times since 1970, with an index of its rows, and its midnight."""
    time_ns, last_ns = (int(utc_ns.min()), int(utc_ns.max())) if len(utc_ns) else (1, 0)
    whole = True
    while time_ns <= last_ns:
        date = datetime.datetime.fromtimestamp(time_ns // NS, ZoneInfo(timezone)).date()
        start_ns, end_ns = (midnight_ns(str(date + datetime.timedelta(days)), timezone) for days in (0, 1))
        if whole and last_ns < end_ns:
            yield str(date), slice(None), start_ns
            return
        yield str(date), np.flatnonzero((utc_ns >= start_ns) & (utc_ns < end_ns)), start_ns
        time_ns, whole = int(utc_ns[utc_ns >= end_ns].min(initial=last_ns + 1)), False


class Builder:
    """Builds days in time order, and hands each one's book on to the next."""

    def __init__(self) -> None:
        self._left: dict[tuple[str, str], tuple[int, NDArray[Any]]] = {}

    def build(self, day: Day, records: NDArray[Any], instrument: Instrument) -> Tape:
        """The tape of a day's ``RECORD`` rows, which it uses up."""
        action = records["action"].copy()
        by_order = not (action >= feed.LEVEL).any()
        by_order &= bool(
            ((action >= feed.NEW) & (action <= feed.FILL)).any() or (action == feed.RESTORE).any()
        )
        midnight = midnight_ns(day.date, instrument.timezone)
        start = self._carried(day, midnight, records)
        # A book from the day before would be a frozen one.
        if not by_order and not (action >= feed.CLEAR).any():
            raise EmptyDayError("has trades but no book")
        if not (by_order or len(start) or instrument.depth) and _starts_midway(records[:_OPENING]):
            start = feed.records(np.zeros(1), feed.GAP)
        ended_ns = midnight + int(records["time"][-_OPENING:].max())
        unsure_ns = records["time"][records["flags"] & feed.UNSURE != 0][:1].tolist()
        us_stock, crypto = (
            venues.is_us_stock(day.venue),
            instrument.continuous or _CRYPTO.match(day.venue.lower()),
        )
        scale, step = units.to_exact([records, start], us_stock, instrument.tick, instrument.size_step)
        records, start = records.view(feed.EXACT), start.view(feed.EXACT)
        if by_order:
            fills = us_stock or bool((action == feed.FILL).any() or not (action == feed.TRADE).any())
            records = (
                np.concatenate([start, records]) if len(start) else _from_whole_book(records, instrument)
            )
            _refuse_doubled_executions(records)
            output, left = orders.replay(records, fills)
            found = streams.Findings()
        else:
            changes = levels.changes(records, start, instrument.depth)
            records, found = streams.reconciled(records, changes, _stated(day, instrument))
            del changes
            output, left = levels.replay(records, start, instrument.depth, not crypto, found.sample_ns > 0)
        del records  # before the tape is indexed, which takes the most memory
        left["price"] /= scale
        left["size"] *= step
        self._left[day.venue, day.ticker] = ended_ns, left
        if not len(output.events):
            lost = (action == feed.GAP).any() or (start["action"] == feed.GAP).any()
            raise EmptyDayError(
                "has no snapshot for its book to start from" if lost else "has trades but no book"
            )
        kinds = output.events["kind"]
        trades = np.flatnonzero((kinds >= EXECUTE) & (kinds <= AUCTION))
        if not len(trades) and not by_order:
            early = (action == feed.TRADE).any()
            raise EmptyDayError(
                "has a book but no trades" + " after its start; check the time zone" * bool(early)
            )
        checks.check_not_crossed(output, trades)
        output, open_ns, close_ns, continuous = _with_hours(
            day, instrument, output, trades, us_stock, bool(crypto)
        )
        grid = _ticks(instrument.tick, scale, output, us_stock)
        face_value = contracts.face_value(day.venue, day.ticker)
        by_contract = (
            instrument.by_contract or venues.is_futures(day.venue) or _BY_CONTRACT.search(day.venue.lower())
        )
        info = TapeInfo(
            ticker=day.ticker,
            date=day.date,
            venue=day.venue,
            price_scale=scale,
            tick=grid.low_tick,
            lot=0,
            timezone=instrument.timezone,
            open_ns=open_ns,
            close_ns=min([close_ns, *unsure_ns]),
            size_step=step,
            multiplier=instrument.multiplier or face_value or (None if by_contract else 1.0),
            order_ids=by_order,
            consolidated=instrument.consolidated,
            continuous=continuous,
            inverse=instrument.inverse or face_value is not None,
            coarse_tick=grid.tick if grid.boundary else 0,
            tick_boundary=grid.boundary,
            sample_ns=found.sample_ns,
            trade_lag_ns=found.trade_lag_ns,
            repeated_trades=found.repeated_trades,
        )
        return Tape(info, *output, found.outages_ns)

    def _carried(self, day: Day, midnight: int, records: NDArray[Any]) -> NDArray[Any]:
        """What the day before left, unless this day has a book of its own to start from."""
        ended_ns, left = self._left.pop((day.venue, day.ticker), (0, records[:0].copy()))
        opening = records[: np.argmax(records["time"][:100_000] != records["time"][0]) or 100_000]
        fresh = np.isin(opening["action"], (feed.CLEAR, feed.RESTORE, feed.GAP)).any()
        if midnight + int(records["time"][0]) - ended_ns > _CARRY_NS:
            fresh |= not venues.is_futures(day.venue)
        if len(left) and not fresh:
            left["time"] = records["time"].min()
        return left[:0] if fresh else left


def _from_whole_book(records: NDArray[Any], instrument: Instrument) -> NDArray[Any]:
    """All the records, or only those from the first snapshot on if earlier ones name orders that were never added."""
    restart = int(np.argmax(np.append(np.isin(records["action"], (feed.CLEAR, feed.RESTORE)), True)))
    action, ids = records["action"][:restart], records["id"][:restart]
    removed = ids[(action == feed.REDUCE) | ((action == feed.TAKE) & (ids > 0))]
    unknown = np.count_nonzero(~np.isin(removed, ids[(action == feed.NEW) | (action == feed.MODIFY)]))
    if unknown <= instrument.unknown_orders * restart:
        return records
    if restart == len(records):
        raise DataError(
            f"it starts with no snapshot, so its book is incomplete: {unknown:,} records name an order that was "
            "never added. Begin at a snapshot or an empty book, such as Databento's at 00:00 UTC"
        )
    return records[restart:]


def _starts_midway(records: NDArray[Any]) -> bool:
    """Updates to a book that was never sent whole remove levels which they have not set."""
    records = records[: np.argmax(np.append(records["action"] == feed.CLEAR, True))]
    rows = records[records["action"] == feed.LEVEL]
    two_sided = (
        len(set(rows["side"][rows["time"] == rows["time"][:1]].tolist())) == 2
    )  # as a snapshot would be
    _, first = np.unique(rows["price"] * rows["side"], return_index=True)
    return bool(np.count_nonzero(rows["size"][first] == 0) > two_sided * max(2, 0.05 * len(first)))


def _stated(day: Day, instrument: Instrument) -> streams.Stated:
    hours_ns = (-DAY_NS, 2 * DAY_NS)
    if venues.is_us_stock(day.venue):
        hours_ns = (usual.US_OPEN_NS, usual.us_close_ns(day.date))
    return streams.Stated(
        hours_ns=instrument.hours_ns or hours_ns,
        sample_ns=instrument.sample_ns,
        consolidated=instrument.consolidated,
        mixed_trades=instrument.consolidated and not instrument.own_trades,
        whole_book=instrument.depth is None,
    )


def _refuse_doubled_executions(records: NDArray[Any]) -> None:
    executions = records.compress(records["action"] == feed.TAKE)
    if repeats.times_over(executions) > 1:
        raise DataError("nearly all of its executions stand twice or more; remove the repeated rows")


def _ticks(given: float | None, scale: int, output: Output, us_stock: bool) -> Ticks:
    if us_stock:
        tick = ticks.infer_tick(output.events, output.book, None if given else max(1, scale // 100))
        found = Ticks(tick, tick, 0)
    else:
        found = ticks.infer_ticks(output.events, output.book)
    if not given:
        return found
    tick = max(1, round(given * scale))
    if found.tick % tick:
        raise DataError(f"tick is {given:g}, but prices move in steps of {found.tick / scale:g}")
    return found if found.boundary else Ticks(tick, tick, 0)


def _too_long(gaps_ns: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which times between trades are breaks. Leaving out the quiet hours of a thin market would flatter fills."""
    others_ns = (gaps_ns.sum() - gaps_ns) / max(len(gaps_ns) - 1, 1)
    short = gaps_ns[gaps_ns <= BREAK_NS].astype(float)
    typical_ns = short @ short / max(short.sum(), 1)  # the mean by time, which bursts of trades do not lower
    return np.asarray(
        (gaps_ns > np.maximum(max(BREAK_NS, 20 * typical_ns), 20 * others_ns)) & (len(gaps_ns) > 1)
    )


def _with_hours(
    day: Day, instrument: Instrument, output: Output, trades: NDArray[np.intp], us_stock: bool, crypto: bool
) -> tuple[Output, int, int, bool]:
    """The events with the breaks that no record states, the trading hours, and whether the market never closes."""
    times = output.events["time"][trades]
    hours_ns, us_hours = instrument.hours_ns, (usual.US_OPEN_NS, usual.us_close_ns(day.date))
    whole_day = (
        0,
        midnight_ns(str(np.datetime64(day.date) + 1), instrument.timezone)
        - midnight_ns(day.date, instrument.timezone),
    )
    if crypto:
        return output, *(hours_ns or whole_day), not hours_ns
    gaps_ns = np.diff(times)
    breaks = (output.events["kind"][trades[1:]] == AUCTION) & (gaps_ns > 0)
    in_us_hours = np.count_nonzero((times >= us_hours[0]) & (times <= us_hours[1]))
    if us_stock or (
        instrument.timezone == usual.NEW_YORK and in_us_hours > 0.8 * len(times) and not day.venue
    ):
        if len(times) and not in_us_hours and not hours_ns:
            raise EmptyDayError("has no trade from 09:30 to 16:00 in New York; check the time zone")
        if not hours_ns:
            checks.check_zone(times, *us_hours)
        hours_ns = hours_ns or us_hours
        within = (times[:-1] >= hours_ns[0]) & (times[1:] < hours_ns[1])
        breaks &= times[1:] < hours_ns[1]
        breaks[within] |= _too_long(gaps_ns[within])
    elif len(times):
        breaks |= _too_long(gaps_ns)
        around_the_clock = times[0] < _NEAR_MIDNIGHT_NS and times[-1] > DAY_NS - _NEAR_MIDNIGHT_NS
        if around_the_clock and not (hours_ns or breaks.any() or venues.is_futures(day.venue)):
            return output, *whole_day, True
        edges_ns = output.events["time"][[0, -1]]
        closed = _too_long(np.diff(times, prepend=edges_ns[0], append=edges_ns[1]))[[0, -1]]
        opens, closes = np.where(
            closed | instrument.by_contract | venues.is_futures(day.venue), times[[0, -1]], edges_ns
        ).tolist()
        hours_ns = hours_ns or (opens, closes)
    if breaks.any():
        # Each marker repeats the time and book of a trade: the last before the break, or the first after it.
        marked = np.column_stack([trades[:-1][breaks], trades[1:][breaks]]).ravel()
        events, order_ids, _ = output = output.take(
            np.insert(np.arange(len(output.events)), marked + 1, marked)
        )
        at = marked + 1 + np.arange(len(marked))
        events["kind"][at], events["side"][at], events["size"][at], order_ids[at] = HALT, -1, 0, 0
        events["price"][at] = np.resize([-1, 1], len(at))
    return output, *(hours_ns or (0, 0)), False
