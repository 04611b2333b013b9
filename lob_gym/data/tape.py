"""A tape: one instrument on one day, as read-only arrays of events and of the book after each."""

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
from lob_gym.data import drawing, index, spans, usual, venues
from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.layout import ADD, BOUNDS, EVENT, EXECUTE, HIDDEN, NS, WIDE_EVENT
from lob_gym.data.packing import Messages, check_shape, packed
from lob_gym.data.venues import SYNTHETIC
from lob_gym.errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["SYNTHETIC", "Messages", "Tape", "TapeInfo", "Ticks", "clock_time", "duration_text", "number_text"]

MAX_EVENTS = 2**31 - 2
_SAMPLED = 1000


@dataclass(frozen=True)
class TapeInfo:
    """What a tape's numbers mean. Nothing else in the package assumes a tick size or trading hours."""

    ticker: str
    date: str
    """ISO date whose local midnight is time zero; empty if the source does not say."""
    venue: str
    """``NASDAQ``, ``synthetic``, another venue's name, or empty."""
    price_scale: int
    """Integer price units in one unit of currency."""
    tick: int
    """In integer price units."""
    lot: int
    """In integer size units: the round lot of a US stock, and a typical trade elsewhere. Give 0 to have it inferred."""
    timezone: str
    open_ns: int
    close_ns: int
    size_step: float = 1.0
    """The instrument's quantity that one integer size unit stands for."""
    multiplier: float | None = 1.0
    """Currency for one point of price on one unit; ``None`` where the data does not show it."""
    order_ids: bool = True
    """False on a tape of price levels or quotes."""
    consolidated: bool = False
    """Whether the quotes are of several exchanges, so that queues are approximate."""
    continuous: bool = False
    """Whether the market never closes."""
    inverse: bool = False
    """Whether it is an inverse contract, which is worth ``multiplier`` in currency at any price."""
    coarse_tick: int = 0
    tick_boundary: int = 0
    """The price from which ``coarse_tick`` holds in place of ``tick``; 0 if the data shows one tick."""
    sample_ns: int = 0
    """The time between the book's samples; 0 if it shows every change."""
    trade_lag_ns: int = 0
    """How much later than the book the source stamped its trades. The tape has them on the book's clock."""
    repeated_trades: int = 0
    """How many of the source's trades were repeats, which the tape leaves out."""
    unseen_size: int = 0
    unseen_ticks: int = 0
    """The size and the spacing of the levels that are assumed past those shown. Give 0 to have them inferred."""

    @property
    def label(self) -> str:
        name = f"{self.ticker} {self.date}".strip()
        return f"{name} (synthetic)" if self.venue == SYNTHETIC else name

    def quantity(self, units: int) -> float:
        """Integer size units as the instrument's quantity, such as 50 as 0.05."""
        return float(Decimal(int(units)) * Decimal(str(self.size_step)))


class Ticks(NamedTuple):
    """A tape's price grid, in integer price units. It may be finer below some price, as a US stock's is below $1."""

    tick: int
    """From ``boundary`` up."""
    low_tick: int
    boundary: int
    """0 where one tick holds at every price."""

    def at(self, prices: ArrayLike) -> NDArray[np.int64]:
        """The tick at each of these prices."""
        return np.where(np.asarray(prices) >= self.boundary, self.tick, self.low_tick)


@dataclass(frozen=True, eq=False)
class Tape:
    """Events, and the book after each, in integer nanoseconds, prices and sizes. :meth:`build` makes one.

    ``events``, ``order_ids``, ``book`` and ``outages_ns`` are the data. The rest is derived, also by
    ``dataclasses.replace``.
    """

    info: TapeInfo
    events: NDArray[Any]
    order_ids: NDArray[np.int64]
    book: NDArray[Any]
    outages_ns: NDArray[np.int64] = field(default_factory=spans.NONE.copy)
    """Rows of [from, until) in which the source's book, or its trades, stopped while the other went on."""
    bounds: NDArray[np.int32] = field(init=False)
    clock: NDArray[np.int32] = field(init=False)
    clock_shift: int = field(init=False)
    quoted_ns: NDArray[np.int64] = field(init=False)
    """Rows of [from, until) during which the book is two-sided and not crossed, outside halts and breaks."""
    halts_ns: NDArray[np.int64] = field(init=False)
    """Rows of [from, until) that the data marks as halted."""
    breaks_ns: NDArray[np.int64] = field(init=False)
    """Rows of [from, until) of each other outage, and each silence that the tape's own pace cannot explain."""

    def __post_init__(self) -> None:
        try:
            events, order_ids, book = _checked(self.info, self.events, self.order_ids, self.book)
        except DataError as error:
            raise DataError(f"{self.info.label}: {error}") from None
        count, times = len(events), np.ascontiguousarray(events["time"])
        index.carry_touch(events, book)
        if self.info.order_ids:
            adds = int(np.count_nonzero(events["kind"] == ADD))
            index.link_births(events, order_ids, np.full(1 << (2 * adds).bit_length(), -1, np.int32))
        else:
            events["born"] = -1
        bounds = np.empty((2, BOUNDS, count), np.int32)
        index.fill_bounds(events, book, bounds)

        span_ns = int(times[-1] - times[0])
        shift = (span_ns // count // 2).bit_length()  # one or two buckets an event, so that most hold none
        clock = np.zeros((span_ns >> shift) + 2, np.int32)  # the events before each bucket
        np.cumsum(np.bincount((times - times[0]) >> shift), out=clock[1:], dtype=np.int32)

        halted = index.halted_at(events)
        halts_ns = spans.runs(times, halted)
        silences_ns = index.find_breaks(times, self.info.open_ns, self.info.close_ns)
        outages_ns = np.array(self.outages_ns, np.int64)
        breaks_ns = spans.without(spans.union(silences_ns, outages_ns), halts_ns)
        quoted_ns = spans.runs(times, (events["quoted"] == 1) & ~halted)
        early = _first_half(self.info, times, halts_ns, breaks_ns)
        self._set(
            info=_with_usual_sizes(self.info, events[early], book[early]),
            events=events,
            order_ids=order_ids,
            book=book,
            bounds=bounds,
            clock=clock,
            clock_shift=shift,
            outages_ns=outages_ns,
            quoted_ns=spans.without(quoted_ns, breaks_ns),
            halts_ns=halts_ns,
            breaks_ns=breaks_ns,
        )

    def _set(self, **fields: Any) -> None:
        vars(self).update(fields)
        for array in self.arrays().values():
            array.flags.writeable = False

    @classmethod
    def build(cls, info: TapeInfo, messages: Messages, book: ArrayLike) -> Tape:
        """Index a reader's output. Every value must be a whole number, and is kept exactly.

        Args:
            info: what the numbers mean.
            messages: in time order. The side of a hidden execution is inferred from the mid.
            book: [event, bids | asks, level, price | size]; ``book[i]`` is the state after message ``i``.
        """
        try:
            grid = math.gcd(*_grid(info), info.coarse_tick, info.tick_boundary)
            events, order_ids, levels, factor = packed(messages, book, grid)
        except DataError as error:
            raise DataError(f"{info.label}: {error}") from None
        prices = ("price_scale", "tick", "coarse_tick", "tick_boundary")
        info = dataclasses.replace(info, **{name: getattr(info, name) // factor for name in prices})
        return cls(info, events, order_ids, levels)

    @classmethod
    def adopt(
        cls, info: TapeInfo, events: NDArray[Any], order_ids: NDArray[np.int64], book: NDArray[Any]
    ) -> Tape:
        """As :meth:`build`, from messages already in ``EVENT`` rows, which are completed in place."""
        return cls(info, events, order_ids, book)

    @classmethod
    def _restored(cls, **fields: Any) -> Tape:
        """A tape from all the fields of one that was indexed before. Nothing is checked."""
        tape = cls.__new__(cls)
        tape._set(**fields)
        return tape

    def __len__(self) -> int:
        return len(self.events)

    def __repr__(self) -> str:
        return f"Tape({self.info.label}, {len(self):,} events, {self.levels} levels)"

    def _repr_html_(self) -> str:
        info = self.info
        facts = {
            "venue": info.venue or "unknown",
            "span": f"{' to '.join(map(clock_time, self.span_ns))}, {info.timezone}",
            "events": f"{len(self):,}, {'with' if info.order_ids else 'without'} order ids",
            "levels": self.levels,
            "tick": number_text(info.tick / info.price_scale),
            "size step": number_text(info.size_step),
            "book": f"sampled every {duration_text(info.sample_ns)}" if info.sample_ns else "every change",
            "halts, breaks": f"{len(self.halts_ns)}, {len(self.breaks_ns)}",
        }
        return display.card(f"Tape {info.label}", display.facts(facts))

    def plot(self) -> Figure:
        """A matplotlib figure of the quotes, the spread and the traded volume through the day."""
        return drawing.figure_of([self])

    @property
    def levels(self) -> int:
        return int(self.book.shape[2])

    @property
    def span_ns(self) -> tuple[int, int]:
        """The part of trading hours that the events cover."""
        first, last = int(self.events[0]["time"]), int(self.events[-1]["time"])
        return max(first, self.info.open_ns), min(last, self.info.close_ns)

    @functools.cached_property
    def sampled_quotes(self) -> NDArray[np.int64]:
        """Rows of [bid, ask], from the first valid quote on, evenly spaced among the events."""
        first = max(self.count_until(int(self.quoted_ns[0, 0])) - 1, 0) if len(self.quoted_ns) else 0
        sample = self.events[first :: len(self) // _SAMPLED + 1]
        return np.column_stack([sample["bid"], sample["ask"]])[sample["bid"] > 0].astype(np.int64)

    @property
    def dollar(self) -> int:
        """$1 in integer price units on a US stock, whose fees and tick change there; otherwise 0."""
        scale = self.info.price_scale
        return scale if scale % 100 == 0 and venues.is_us_stock(self.info.venue) else 0

    @functools.cached_property
    def ticks(self) -> Ticks:
        """The tick at each price. A US stock's is a cent from $1 up and $0.0001 below, whichever ``info`` has."""
        tick, dollar = self.info.tick, self.dollar
        if not dollar:
            return _stated_ticks(self.info)
        low_tick = math.gcd(tick, dollar // math.gcd(dollar, 10_000))
        if 200 * tick < dollar:  # finer than the half cent that some stocks have
            tick = math.gcd(dollar // 100, *self.sampled_quotes[self.sampled_quotes >= dollar].tolist())
        return Ticks(tick, low_tick, dollar)

    def tick_at(self, price: float) -> int:
        """The tick at a price, both in integer price units."""
        return int(self.ticks.at(price))

    @functools.cached_property
    def has_trades(self) -> bool:
        kinds = self.events["kind"]
        return any(np.isin(part, (EXECUTE, HIDDEN)).any() for part in (kinds[: 10 * _SAMPLED], kinds))

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the market data: the same whichever way the files were packed or named."""
        digest = xxhash.xxh3_128()
        for array in (self.events, self.order_ids, self.book):
            digest.update(array.view(np.uint8).data)
        return digest.hexdigest()

    def arrays(self) -> dict[str, NDArray[Any]]:
        values = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def messages(self) -> Messages:
        """Copies of the event columns, as :meth:`build` takes them."""
        return Messages._make(
            np.array(self.order_ids if name == "order_id" else self.events[name]) for name in Messages._fields
        )

    def count_until(self, time_ns: int) -> int:
        """The number of events stamped at or before ``time_ns``."""
        bucket = (time_ns - int(self.events[0]["time"])) >> self.clock_shift
        if bucket < 0:
            return 0
        if bucket + 1 >= len(self.clock):
            return len(self)
        low, high = (int(edge) for edge in self.clock[bucket : bucket + 2])
        return min(low + int(np.searchsorted(self.events["time"][low:high], time_ns, "right")), len(self))

    def until(self, time_ns: int) -> Tape:
        """The tape as far as ``time_ns``, without a copy. Nothing later can be read through it."""
        count = max(self.count_until(time_ns), 1)
        if count == len(self):
            return self
        whole = {name: getattr(self, name) for name in ("outages_ns", "quoted_ns", "halts_ns", "breaks_ns")}
        return Tape._restored(
            info=self.info,
            events=self.events[:count],
            order_ids=self.order_ids[:count],
            book=self.book[:count],
            bounds=self.bounds[..., :count],
            clock=self.clock,
            clock_shift=self.clock_shift,
            **{name: np.minimum(rows[rows[:, 0] <= time_ns], time_ns + 1) for name, rows in whole.items()},
        )


def _grid(info: TapeInfo) -> tuple[int, int]:
    """The price scale and the tick, once all of ``info``'s units are found to make sense."""
    optional = ("lot", "coarse_tick", "tick_boundary", "sample_ns", "unseen_size", "unseen_ticks")
    for name, least in ({"price_scale": 1, "tick": 1} | dict.fromkeys(optional, 0)).items():
        if not isinstance(value := getattr(info, name), int | np.integer) or not least <= value < 2**63:
            raise DataError(f"{name} is {value!r}; it must be a whole number from {least}, in integer units")
    for name, value in (("size_step", info.size_step), ("multiplier", info.multiplier)):
        if value is not None and not 0 < value < math.inf:
            raise DataError(f"{name} is {value!r}; it must be above 0")
    return info.price_scale, info.tick


def _checked(
    info: TapeInfo, events: NDArray[Any], order_ids: NDArray[np.int64], book: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[Any]]:
    """The arrays as kernels read them by address: contiguous, of known types, and of one length."""
    _grid(info)
    count = len(events)
    if not 0 < count <= MAX_EVENTS:
        raise DataError(f"there are {count:,} events; a tape holds 1 to {MAX_EVENTS:,}")
    if events.dtype not in (EVENT, WIDE_EVENT) or not events.shape == order_ids.shape == (count,):
        raise DataError("events must be EVENT rows, with an order id each; Tape.build takes plain columns")
    if book.dtype != events.dtype["size"] or order_ids.dtype != np.int64:
        columns = (order_ids if name == "order_id" else events[name] for name in Messages._fields)
        events, order_ids, book, _ = packed(Messages._make(columns), book, 1)
    check_shape(book, count)
    if (backwards := np.flatnonzero(events["time"][1:] < events["time"][:-1])).size:
        raise DataError(f"time runs backwards at event {backwards[0] + 2}")
    return (
        np.require(events, requirements=["C", "W"]),
        np.ascontiguousarray(order_ids),
        np.ascontiguousarray(book),
    )


def _stated_ticks(info: TapeInfo) -> Ticks:
    return Ticks(info.coarse_tick or info.tick, info.tick, info.tick_boundary)


def _first_half(
    info: TapeInfo, times: NDArray[np.int64], halts_ns: NDArray[np.int64], breaks_ns: NDArray[np.int64]
) -> slice:
    """The events of the first half of the trading time, where a test split never lies. There is at least one."""
    from_ns = max(int(times[0]), info.open_ns)
    until_ns = min(int(times[-1]), info.close_ns)
    clock = TradingClock([Hours(info.date, from_ns, until_ns, halts_ns, breaks_ns)])
    end = max(1, int(np.searchsorted(times, clock.time_ns(info.date, clock.total_ns // 2))))
    return slice(min(int(np.searchsorted(times, from_ns)), end - 1), end)


def _with_usual_sizes(info: TapeInfo, events: NDArray[Any], book: NDArray[Any]) -> TapeInfo:
    """Fill in those that ``info`` leaves at 0, from these events and their books."""
    lot = info.lot
    if not lot and venues.is_us_stock(info.venue):
        lot = max(1, round(usual.us_round_lot(events, info.price_scale, info.date) / info.size_step))
    lot = lot or usual.typical_trade(events)
    unseen = usual.unseen_levels(events, book, _stated_ticks(info).at, lot)
    return dataclasses.replace(
        info,
        lot=lot,
        unseen_size=info.unseen_size or unseen.size,
        unseen_ticks=info.unseen_ticks or unseen.ticks,
    )


def clock_time(time_ns: int) -> str:
    """``HH:MM:SS`` of a time on a tape."""
    seconds = time_ns // NS
    return f"{seconds // 3600 % 24:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"


def duration_text(duration_ns: int) -> str:
    """A length of time in the largest unit that suits it, to three digits: ``100 ms`` or ``5.5 h``."""
    units_ns = {"h": 3600 * NS, "min": 60 * NS, "s": NS, "ms": 1_000_000, "µs": 1000}
    unit = next((name for name, size_ns in units_ns.items() if abs(duration_ns) >= size_ns), "ns")
    return f"{number_text(float(f'{duration_ns / units_ns.get(unit, 1):.3g}'))} {unit}"


def number_text(value: float) -> str:
    """A quantity or a price as people write it: ``1,500`` or ``0.00005``."""
    return f"{Decimal(f'{value:.15g}'):,f}"
