"""Defines the tape: one instrument on one day, as read-only arrays of events and of the book after each."""

from __future__ import annotations

import dataclasses
import functools
import math
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray

from lob_gym import display
from lob_gym.data import indexing, plotting, spans, typical_sizes, venues
from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.layout import EVENT, EXECUTE, HIDDEN, NS, WIDE_EVENT
from lob_gym.data.packing import Messages, check_book_shape, pack_messages, pack_receive_times, unpack_events
from lob_gym.data.venues import SYNTHETIC
from lob_gym.errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["SYNTHETIC", "Messages", "Tape", "TapeInfo", "Ticks", "clock_time", "duration_text", "number_text"]

MAX_EVENTS = 2**31 - 2
_SAMPLED_EVENTS = 1000
_UNITS_NS = {"h": 3600 * NS, "min": 60 * NS, "s": NS, "ms": 1_000_000, "µs": 1000}
_LEAST_VALUES = {
    "price_scale": 1,
    "tick": 1,
    "lot": 0,
    "coarse_tick": 0,
    "tick_boundary": 0,
    "sample_ns": 0,
    "unseen_size": 0,
    "unseen_ticks": 0,
}
"""The least that each integer field of a ``TapeInfo`` may be."""


@dataclass(frozen=True)
class TapeInfo:
    """Says what a tape's numbers mean. Nothing else in the package assumes a tick size or trading hours.

    Attributes:
        ticker: The instrument's name.
        date: The ISO date whose local midnight is time zero, or an empty string if the source does not say.
        venue: ``NASDAQ``, ``synthetic``, another venue's name, or an empty string.
        price_scale: The number of integer price units in one unit of currency.
        tick: The step of prices, in integer price units.
        lot: The round lot of a US stock, or a typical trade elsewhere, in integer size units. Give 0 to infer it.
        timezone: The name of the time zone in which ``date`` has its midnight.
        open_ns: The start of trading hours, in nanoseconds after midnight.
        close_ns: The end of trading hours, in nanoseconds after midnight.
        size_step: The quantity of the instrument that one integer size unit stands for.
        multiplier: The currency value of one point of price on one unit, or ``None`` if the data does not show it.
        order_ids: Whether the events name their orders. It is false on a tape of price levels or quotes.
        consolidated: Whether the quotes are of several exchanges, so that queues are approximate.
        continuous: Whether the market never closes.
        inverse: Whether it is an inverse contract, which is worth ``multiplier`` in currency at any price.
        coarse_tick: The tick from ``tick_boundary`` up, or 0 if the data shows one tick.
        tick_boundary: The price from which ``coarse_tick`` holds in place of ``tick``, or 0.
        sample_ns: The time between the book's samples, or 0 if the book shows every change.
        trade_lag_ns: How much later than the book the source stamped its trades. The tape has them on the book's clock.
        repeated_trades: How many of the source's trades were repeats, which the tape leaves out.
        unseen_size: The size of each level that is assumed to lie past the visible book. Give 0 to infer it.
        unseen_ticks: The number of ticks between those assumed levels. Give 0 to infer it.
    """

    ticker: str
    date: str
    venue: str
    price_scale: int
    tick: int
    lot: int
    timezone: str
    open_ns: int
    close_ns: int
    size_step: float = 1.0
    multiplier: float | None = 1.0
    order_ids: bool = True
    consolidated: bool = False
    continuous: bool = False
    inverse: bool = False
    coarse_tick: int = 0
    tick_boundary: int = 0
    sample_ns: int = 0
    trade_lag_ns: int = 0
    repeated_trades: int = 0
    unseen_size: int = 0
    unseen_ticks: int = 0

    @property
    def label(self) -> str:
        """The ticker and date by which messages name the tape."""
        name = f"{self.ticker} {self.date}".strip()
        return f"{name} (synthetic)" if self.venue == SYNTHETIC else name

    def quantity(self, units: int) -> float:
        """Convert integer size units to the instrument's quantity, such as 50 to 0.05."""
        return float(Decimal(int(units)) * Decimal(str(self.size_step)))


class Ticks(NamedTuple):
    """A tape's price grid, in integer price units. It may be finer below some price, as a US stock's is below $1.

    Attributes:
        tick: The tick from ``boundary`` up.
        low_tick: The tick below ``boundary``.
        boundary: The price at which the tick changes, or 0 if one tick holds at every price.
    """

    tick: int
    low_tick: int
    boundary: int

    def at(self, prices: ArrayLike) -> NDArray[np.int64]:
        """Return the tick at each of these prices."""
        return np.where(np.asarray(prices) >= self.boundary, self.tick, self.low_tick)


@dataclass(frozen=True, eq=False)
class Tape:
    """One instrument on one day: its events, and the order book after each.

    Times are nanoseconds after local midnight. Prices and sizes are integers, in the units that ``info`` states. All
    arrays are read-only. :func:`load_tape` reads a tape from files, and :meth:`build` makes one from columns.

    The first six attributes are the data. The others are derived from them, also by ``dataclasses.replace``.

    Attributes:
        info: The tape's name, units and trading hours.
        events: A structured array with the fields ``time``, ``kind``, ``side``, ``price`` and ``size``, and the latest
            valid ``bid`` and ``ask``. :mod:`lob_gym.data.layout` lists every field and code.
        order_ids: The id of each event's order.
        book: The book after each event, indexed by [event, bids | asks, level, price | size].
        outages_ns: Rows of [from, until) in which the source's book, or its trades, stopped while the other went on.
        received_ns: When the recorder received each event, by its own clock, or nothing if the source does not say.
            These need not rise. An event that was made from several records has the time of the last to come.
        bounds: The range of resting prices that each event can affect, by which the simulator skips most events.
        clock: The number of events before each bucket of time, by which a time is looked up quickly.
        clock_shift: The base-2 logarithm of a bucket's length in nanoseconds.
        quoted_ns: Rows of [from, until) in which the book is two-sided and not crossed, outside halts and breaks.
        halts_ns: Rows of [from, until) that the data marks as halted.
        breaks_ns: Rows of [from, until) for the outages outside halts, and for each silence that the tape's own pace
            cannot explain.

    Example:
        >>> from lob_gym import Synthetic, load_tape
        >>> tape = load_tape(Synthetic(seconds=60))
        >>> tape.info.label, tape.levels
        ('SYNTH 2000-01-03 (synthetic)', 10)
        >>> (bid, bid_size), (ask, ask_size) = tape.book[-1, :, 0].tolist()
        >>> (ask - bid) / tape.info.price_scale
        0.02
    """

    info: TapeInfo
    events: NDArray[Any]
    order_ids: NDArray[np.int64]
    book: NDArray[Any]
    outages_ns: NDArray[np.int64] = field(default_factory=spans.NONE.copy)
    received_ns: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    bounds: NDArray[np.int32] = field(init=False)
    clock: NDArray[np.int32] = field(init=False)
    clock_shift: int = field(init=False)
    quoted_ns: NDArray[np.int64] = field(init=False)
    halts_ns: NDArray[np.int64] = field(init=False)
    breaks_ns: NDArray[np.int64] = field(init=False)

    def __post_init__(self) -> None:
        try:
            _check_units(self.info)
            events, order_ids, book = _prepare_arrays(self.events, self.order_ids, self.book)
            received_ns = pack_receive_times(self.received_ns, len(events))
        except DataError as error:
            raise DataError(f"{self.info.label}: {error}") from None
        times_ns = np.ascontiguousarray(events["time"])
        indexing.stamp_best_prices(events, book)
        if self.info.order_ids:
            indexing.link_events_to_adds(events, order_ids)
        else:
            events["born"] = -1
        bounds = indexing.compute_price_bounds(events, book)
        clock, clock_shift = indexing.bucket_times(times_ns)

        is_halted = indexing.mark_halted(events)
        halts_ns = spans.runs(times_ns, is_halted)
        silences_ns = indexing.find_silences(times_ns, self.info.open_ns, self.info.close_ns)
        outages_ns = np.array(self.outages_ns, np.int64)
        breaks_ns = spans.without(spans.union(silences_ns, outages_ns), halts_ns)
        quoted_ns = spans.runs(times_ns, (events["quoted"] == 1) & ~is_halted)
        first_half = _find_first_half(self.info, times_ns, halts_ns, breaks_ns)
        self._freeze(
            info=_infer_missing_sizes(self.info, events[first_half], book[first_half]),
            events=events,
            order_ids=order_ids,
            book=book,
            bounds=bounds,
            clock=clock,
            clock_shift=clock_shift,
            outages_ns=outages_ns,
            received_ns=received_ns,
            quoted_ns=spans.without(quoted_ns, breaks_ns),
            halts_ns=halts_ns,
            breaks_ns=breaks_ns,
        )

    def _freeze(self, **fields: Any) -> None:
        """Set these fields, and make every array read-only."""
        vars(self).update(fields)
        for array in self.arrays().values():
            array.flags.writeable = False

    @classmethod
    def build(cls, info: TapeInfo, messages: Messages, book: ArrayLike, received_ns: ArrayLike = ()) -> Tape:
        """Make a tape from plain columns. Every value must be a whole number, and is kept exactly.

        Args:
            info: What the numbers mean.
            messages: The events, in time order. The side of a hidden execution is inferred from the mid.
            book: The book after each message, indexed by [event, bids | asks, level, price | size].
            received_ns: When each message was received, in nanoseconds after midnight, if that is known.

        Returns:
            The tape. If the prices do not fit 31 bits, it has a smaller ``price_scale`` than ``info``.

        Raises:
            DataError: If a value is a fraction or out of range, the shapes disagree, or time runs backwards.
        """
        try:
            _check_units(info)
            price_grid = math.gcd(info.price_scale, info.tick, info.coarse_tick, info.tick_boundary)
            packed = pack_messages(messages, book, price_grid)
        except DataError as error:
            raise DataError(f"{info.label}: {error}") from None
        info = dataclasses.replace(
            info,
            price_scale=info.price_scale // packed.price_divisor,
            tick=info.tick // packed.price_divisor,
            coarse_tick=info.coarse_tick // packed.price_divisor,
            tick_boundary=info.tick_boundary // packed.price_divisor,
        )
        return cls(info, packed.events, packed.order_ids, packed.book, received_ns=np.asarray(received_ns))

    @classmethod
    def _restored(cls, **fields: Any) -> Tape:
        """Make a tape from all the fields of one that was indexed before. Nothing is checked."""
        tape = cls.__new__(cls)
        tape._freeze(**fields)
        return tape

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        return f"Tape({self.info.label}, {len(self):,} events, {self.levels} levels)"

    def _repr_html_(self) -> str:
        info = self.info
        start_ns, end_ns = self.span_ns
        facts = {
            "venue": info.venue or "unknown",
            "span": f"{clock_time(start_ns)} to {clock_time(end_ns)}, {info.timezone}",
            "events": f"{len(self):,}, {'with' if info.order_ids else 'without'} order ids",
            "levels": self.levels,
            "tick": number_text(info.tick / info.price_scale),
            "size step": number_text(info.size_step),
            "book": f"sampled every {duration_text(info.sample_ns)}" if info.sample_ns else "every change",
            "halts, breaks": f"{len(self.halts_ns)}, {len(self.breaks_ns)}",
        }
        return display.card(f"Tape {info.label}", display.facts(facts))

    def plot(self) -> Figure:
        """Draw the quotes, the spread and the traded volume through the day.

        Returns:
            A matplotlib figure.
        """
        return plotting.plot_tapes([self])

    @property
    def levels(self) -> int:
        """The number of price levels that the book shows on each side."""
        return int(self.book.shape[2])

    @property
    def span_ns(self) -> tuple[int, int]:
        """The start and the end of the part of trading hours that the events cover."""
        first_ns = int(self.events[0]["time"])
        last_ns = int(self.events[-1]["time"])
        return max(first_ns, self.info.open_ns), min(last_ns, self.info.close_ns)

    @functools.cached_property
    def sampled_quotes(self) -> NDArray[np.int64]:
        """Up to a thousand rows of [bid, ask], evenly spaced among the events from the first valid quote on."""
        first = 0
        if len(self.quoted_ns):
            first = max(self.count_until(int(self.quoted_ns[0, 0])) - 1, 0)
        stride = len(self) // _SAMPLED_EVENTS + 1
        sample = self.events[first::stride]
        quotes = np.column_stack([sample["bid"], sample["ask"]])
        return quotes[sample["bid"] > 0].astype(np.int64)

    @property
    def dollar(self) -> int:
        """$1 in integer price units on a US stock, whose fees and tick change at that price, and 0 on any other."""
        scale = self.info.price_scale
        return scale if scale % 100 == 0 and venues.is_us_stock(self.info.venue) else 0

    @functools.cached_property
    def ticks(self) -> Ticks:
        """The price grid. A US stock's is a cent from $1 up and $0.0001 below, whichever of them ``info`` has."""
        dollar = self.dollar
        if not dollar:
            return _read_stated_ticks(self.info)
        tick = self.info.tick
        low_tick = math.gcd(tick, dollar // math.gcd(dollar, 10_000))
        if 200 * tick < dollar:  # finer than the half cent that some stocks have
            quotes_from_a_dollar = self.sampled_quotes[self.sampled_quotes >= dollar]
            tick = math.gcd(dollar // 100, *quotes_from_a_dollar.tolist())
        return Ticks(tick, low_tick, dollar)

    def tick_at(self, price: float) -> int:
        """Look up the tick at a price.

        Args:
            price: A price in integer price units.

        Returns:
            The tick, in the same units.
        """
        return int(self.ticks.at(price))

    @functools.cached_property
    def has_trades(self) -> bool:
        """Whether the tape has any execution, visible or hidden."""
        kinds = self.events["kind"]
        opening_kinds = kinds[: 10 * _SAMPLED_EVENTS]  # which nearly always spares a scan of the whole day
        return any(np.isin(part, (EXECUTE, HIDDEN)).any() for part in (opening_kinds, kinds))

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the market data, which is the same whichever way the files were packed or named."""
        digest = xxhash.xxh3_128()
        for array in (self.events, self.order_ids, self.book):
            digest.update(array.view(np.uint8).data)
        return digest.hexdigest()

    def arrays(self) -> dict[str, NDArray[Any]]:
        """List the tape's arrays.

        Returns:
            Every attribute that is an array, by its name.
        """
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def messages(self) -> Messages:
        """Copy the events into plain columns.

        Returns:
            Columns that can be changed, and passed to :meth:`build`.
        """
        return Messages._make(np.array(column) for column in unpack_events(self.events, self.order_ids))

    def count_until(self, time_ns: int) -> int:
        """Count the events up to a time.

        Args:
            time_ns: A time in nanoseconds after midnight.

        Returns:
            The number of events stamped at or before it.
        """
        bucket = (time_ns - int(self.events[0]["time"])) >> self.clock_shift
        if bucket < 0:
            return 0
        if bucket + 1 >= len(self.clock):
            return len(self)
        first = int(self.clock[bucket])
        end = int(self.clock[bucket + 1])
        within_bucket = int(np.searchsorted(self.events["time"][first:end], time_ns, "right"))
        return min(first + within_bucket, len(self))

    def until(self, time_ns: int) -> Tape:
        """Cut the tape short, without a copy, so that nothing later can be read through it.

        Args:
            time_ns: The last time to keep, in nanoseconds after midnight.

        Returns:
            A tape of the events up to that time. It has at least the first event.
        """
        count = max(self.count_until(time_ns), 1)
        if count == len(self):
            return self

        def cut(spans_ns: NDArray[np.int64]) -> NDArray[np.int64]:
            return np.minimum(spans_ns[spans_ns[:, 0] <= time_ns], time_ns + 1)

        return Tape._restored(
            info=self.info,
            events=self.events[:count],
            order_ids=self.order_ids[:count],
            book=self.book[:count],
            bounds=self.bounds[..., :count],
            clock=self.clock,
            clock_shift=self.clock_shift,
            outages_ns=cut(self.outages_ns),
            received_ns=self.received_ns[:count],
            quoted_ns=cut(self.quoted_ns),
            halts_ns=cut(self.halts_ns),
            breaks_ns=cut(self.breaks_ns),
        )


def _check_units(info: TapeInfo) -> None:
    """Refuse units that are of the wrong type or out of range."""
    for name, least in _LEAST_VALUES.items():
        value = getattr(info, name)
        if not isinstance(value, int | np.integer) or not least <= value < 2**63:
            raise DataError(f"{name} is {value!r}; it must be a whole number from {least}, in integer units")
    for name in ("size_step", "multiplier"):
        value = getattr(info, name)
        if value is not None and not 0 < value < math.inf:
            raise DataError(f"{name} is {value!r}; it must be above 0")


def _prepare_arrays(
    events: NDArray[Any], order_ids: NDArray[np.int64], book: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[Any]]:
    """Make the arrays safe for kernels, which read them by address: contiguous, of known types and of one length."""
    count = len(events)
    if not 0 < count <= MAX_EVENTS:
        raise DataError(f"there are {count:,} events; a tape holds 1 to {MAX_EVENTS:,}")
    if events.dtype not in (EVENT, WIDE_EVENT) or not events.shape == order_ids.shape == (count,):
        raise DataError("events must be EVENT rows, with an order id each; Tape.build takes plain columns")
    if book.dtype != events.dtype["size"] or order_ids.dtype != np.int64:
        events, order_ids, book, _ = pack_messages(unpack_events(events, order_ids), book, price_grid=1)
    check_book_shape(book, count)
    backwards = np.flatnonzero(events["time"][1:] < events["time"][:-1])
    if backwards.size:
        raise DataError(f"time runs backwards at event {backwards[0] + 2}")
    return (
        np.require(events, requirements=["C", "W"]),
        np.ascontiguousarray(order_ids),
        np.ascontiguousarray(book),
    )


def _read_stated_ticks(info: TapeInfo) -> Ticks:
    return Ticks(info.coarse_tick or info.tick, info.tick, info.tick_boundary)


def _find_first_half(
    info: TapeInfo, times_ns: NDArray[np.int64], halts_ns: NDArray[np.int64], breaks_ns: NDArray[np.int64]
) -> slice:
    """Find the events of the first half of the trading time, where a test split never lies. There is at least one."""
    from_ns = max(int(times_ns[0]), info.open_ns)
    until_ns = min(int(times_ns[-1]), info.close_ns)
    clock = TradingClock([Hours(info.date, from_ns, until_ns, halts_ns, breaks_ns)])
    midway_ns = clock.time_ns(info.date, clock.total_ns // 2)
    end = max(1, int(np.searchsorted(times_ns, midway_ns)))
    first = min(int(np.searchsorted(times_ns, from_ns)), end - 1)
    return slice(first, end)


def _infer_missing_sizes(info: TapeInfo, events: NDArray[Any], book: NDArray[Any]) -> TapeInfo:
    """Fill in the lot and the unseen levels, where ``info`` leaves them at 0, from these events and their books."""
    lot = info.lot
    if not lot and venues.is_us_stock(info.venue):
        shares = typical_sizes.infer_us_round_lot(events, info.price_scale, info.date)
        lot = max(1, round(shares / info.size_step))
    if not lot:
        lot = typical_sizes.infer_trade_size(events)
    unseen = typical_sizes.infer_unseen_levels(events, book, _read_stated_ticks(info).at, lot)
    return dataclasses.replace(
        info,
        lot=lot,
        unseen_size=info.unseen_size or unseen.size,
        unseen_ticks=info.unseen_ticks or unseen.ticks,
    )


def clock_time(time_ns: int) -> str:
    """Write a time on a tape as ``HH:MM:SS``."""
    seconds = time_ns // NS
    return f"{seconds // 3600 % 24:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"


def duration_text(duration_ns: int) -> str:
    """Write a length of time in the largest unit that suits it, to three digits: ``100 ms`` or ``5.5 h``."""
    unit = next((name for name, size_ns in _UNITS_NS.items() if abs(duration_ns) >= size_ns), "ns")
    amount = duration_ns / _UNITS_NS.get(unit, 1)
    rounded = float(f"{amount:.3g}")
    return f"{number_text(rounded)} {unit}"


def number_text(value: float) -> str:
    """Write a quantity or a price as people do: ``1,500`` or ``0.00005``."""
    digits = Decimal(f"{value:.15g}")
    return f"{digits:,f}"
