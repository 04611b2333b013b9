"""The latest events of a live feed and their features, laid out as a tape is, so that the same kernels read them."""

import struct
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import WIDE_EVENT
from lob_gym.data.tape import number_text
from lob_gym.errors import DataError
from lob_gym.features import forecast
from lob_gym.features.cache import Column
from lob_gym.features.expressions import Term
from lob_gym.features.feature import Feature
from lob_gym.features.formulas import lag_of
from lob_gym.features.states import Series, Signal, Units, new_state
from lob_gym.live.instrument import Instrument
from lob_gym.live.kernels import layout, messages
from lob_gym.live.kernels.layout import FEED, MOST_NEW_EVENTS, SOURCE
from lob_gym.live.playbook import Playbook
from lob_gym.sim.kernels.layout import CONFIG, CURVE_NS, IMPACTS, UNBOUNDED
from lob_gym.sim.units import contract_fields, record, size_units, tape_record
from lob_gym.tasks.slots import BOOK_LEVELS, RAW_EVENTS
from lob_gym.tasks.task import Task

Levels: TypeAlias = Sequence[Sequence[float]]
"""One side of a book: a price and a size for each level, best first."""

BOOK_FORM = "bids and asks must each be a list of (price, size), best first"

_LEAST_CAPACITY = 4104
"""Not a power of two, at which all the columns would compete for the same places in the processor's cache."""
_EVEN_CURVE = np.arange(24 * 3600 * 10**9 // CURVE_NS + 1, dtype=np.float64)
_PACK_BOOK = [struct.Struct(f"=2q{2 * count}d").pack_into for count in range(2 * BOOK_LEVELS + 1)]
_READ_NUMBER = struct.Struct("=q").unpack_from
_FIELDS: Any = FEED.fields
_DUE_OFFSET = _FIELDS["due_ns"][1]
_QUOTED_OFFSET = _FIELDS["is_quoted"][1]
_BY_EVENT = ("events", "books", "traded")


class RollingTape:
    """Keeps no more events than the policy looks back over, or ``least_kept_ns``, so its memory stays flat.

    Attributes:
        feeds: The one ``FEED`` record, which every kernel takes.
        feed: That record itself.
        configs: Its ``config``, as an array of one.
        arrays: All else that changes with events, by name.
        dropped: How many events have been forgotten.
        version: It changes whenever the columns move in memory.
    """

    def __init__(self, playbook: Playbook, instrument: Instrument, least_kept_ns: int = 0) -> None:
        self.depth = instrument.levels
        self.dropped = 0
        self.version = 0
        self.feeds = np.zeros(1, FEED)
        self.feed = self.feeds[0]
        self._inbox = self.feeds.view(np.uint8).data
        self.configs = np.frombuffer(self._inbox, CONFIG, 1, _FIELDS["config"][1])
        self._playbook = playbook
        self._instrument = instrument
        self._longest_lag_ns = max([least_kept_ns, *map(lag_of, playbook.terms)])
        self._forecast_model: tuple[NDArray[np.float64], ...] = ()
        self._curve = np.array(instrument.volume_curve) if instrument.volume_curve else _EVEN_CURVE
        self._clock = np.array([0, 2**31 - 1], np.int32)  # one bucket, so a time is found by bisection
        self._numbers: dict[Hashable, int] = {}
        self.arrays: dict[str, NDArray[Any]] = {}
        self._list_sources()
        self._make_room(_LEAST_CAPACITY, 0)
        self.feed["due_ns"] = UNBOUNDED
        self.feed["tape"]["levels"] = 1
        self.bind()

    def _list_sources(self) -> None:
        """Give each column a source. The forecast's own come first, in the order in which it reads them."""
        playbook = self._playbook
        instrument = self._instrument
        signals = playbook.signals
        first_count = len(forecast.SIGNALS) if playbook.has_forecast else 0
        keys: list[Hashable] = [_signal_key(*signal) for signal in signals[:first_count]]
        keys += [Series.of(term) for term in playbook.terms]
        keys += [_signal_key(*signal) for signal in signals[first_count:]]
        keys += [(feature, 0) for feature, _ in playbook.features if feature.fitted]
        keys += [(feature, 0) for feature in playbook.own_features]
        self._numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}

        sources = np.zeros(len(self._numbers), SOURCE)
        sources["state"] = new_state(
            Units(instrument.ticks, max(1, instrument.info.lot), instrument.info.size_step)
        )
        self.arrays["sources"] = sources
        for key, number in self._numbers.items():
            source = sources[number]
            if isinstance(key, Series):
                source["kind"] = layout.SERIES
                source["number"] = key.number
                source["decay_seconds"] = key.decay_seconds
            else:
                self._describe_feature(number, *key)  # type: ignore[misc]

    def _describe_feature(self, number: int, feature: Feature, lookback: int) -> None:
        source = self.arrays["sources"][number]
        signal = feature.compute
        if not isinstance(signal, Signal):
            source["kind"] = layout.FORECAST if feature.fitted else layout.GIVEN
            return
        source["kind"] = layout.SIGNAL
        source["number"] = signal.number
        self.arrays[f"window {number}"] = np.zeros((max(1, lookback), signal.sums), np.int64)
        if signal.keeps_trades:
            self.arrays[f"trades {number}"] = np.zeros((0, 2), np.int64)

    def column(self, feature: Feature, lookback: int) -> Column:
        """Give a feature's column. It is valid until :attr:`version` changes."""
        key = _signal_key(feature, lookback) if isinstance(feature.compute, Signal) else (feature, 0)
        return np.asarray(self.arrays["columns"][self._numbers[key]])

    def series_column(self, term: Term) -> Column:
        """Give the column of a term's series. It is valid until :attr:`version` changes."""
        return np.asarray(self.arrays["columns"][self._numbers[Series.of(term)]])

    @property
    def count(self) -> int:
        """How many events it holds."""
        return int(self.feed["tape"]["count"])

    @property
    def is_quoted(self) -> bool:
        """Whether the book was two-sided and not crossed when a time stamp last closed."""
        return bool(_READ_NUMBER(self._inbox, _QUOTED_OFFSET)[0])

    @property
    def due_ns(self) -> int:
        """When, by the kernels' time, some order's guards must next be checked."""
        return int(_READ_NUMBER(self._inbox, _DUE_OFFSET)[0])

    @property
    def touch(self) -> tuple[int, int]:
        """The last valid bid and ask, in integer price units. Both are 0 until there has been one."""
        event = self.arrays["events"][max(0, self.count - 1)]
        return int(event["bid"]), int(event["ask"])

    def post(self, bids: Levels, asks: Levels) -> None:
        """Check a book, and leave it for a kernel to take. One that is refused changes nothing."""
        depth = self.depth
        try:
            if len(bids) > depth or len(asks) > depth:
                bids = bids[:depth]
                asks = asks[:depth]
            bid_count = len(bids)
            ask_count = len(asks)
            _PACK_BOOK[bid_count + ask_count](self._inbox, 0, bid_count, ask_count, *chain(*bids, *asks))
        except (struct.error, TypeError):
            raise DataError(BOOK_FORM) from None
        status = messages.read_inbox(self.feeds)
        if status:
            raise DataError(self._cause_of(status))

    def _cause_of(self, status: int) -> str:
        tick = number_text(self._instrument.ticks.tick / self._instrument.info.price_scale)
        causes = {
            layout.BAD_NUMBER: "a price must be above 0, and a size must be a number that is not negative",
            layout.OFF_TICK: f"a price in the book is no multiple of the tick, {tick}; give the right one as tick=",
            layout.OUT_OF_ORDER: "each side of a book must have its best price first, and no price twice",
            layout.TOO_HIGH: f"a price is too high for a tick of {tick}; give the right one as tick=",
        }
        return causes[status]

    def give(self, feature: Feature, value: float) -> None:
        """Set one of the user's features, from the latest event on. The tape must have been advanced."""
        number = self._numbers[feature, 0]
        self.arrays["sources"][number]["given"] = value
        self.arrays["columns"][number, max(0, self.count - 1), 0] = value

    def use_forecast(self, model: Any) -> None:
        """Forecast by this model from the next event on. With ``None``, the forecast is 0."""
        self.feed["forecast_weights"] = 0
        if model is not None:
            self._forecast_model = model.arrays_for(self._instrument.info)
            for name, array in zip(("units", "weights", "limits"), self._forecast_model, strict=True):
                self.feed[f"forecast_{name}"] = array.ctypes.data

    def forget(self) -> int:
        """Drop the events that nothing will read again, and return their number."""
        times_ns = self.arrays["events"]["time"][: self.count]
        first = min(int(self.feed["advanced"]), self.count) - RAW_EVENTS
        if self._longest_lag_ns and first > 0:
            first = min(first, int(np.searchsorted(times_ns, times_ns[first] - self._longest_lag_ns)) - 1)
        first = max(0, first)
        kept = self.count - first
        capacity = int(self.feed["capacity"])
        has_room = 2 * (kept + 2 * MOST_NEW_EVENTS) <= capacity
        self._make_room(capacity if has_room else 2 * capacity + 8, first)
        self.feed["tape"]["count"] = kept
        self.feed["advanced"] -= first
        self.dropped += first
        if not has_room:
            self.bind()
        return first

    def snapshot(self) -> dict[str, NDArray[Any]]:
        """Give every array that events change, without its empty room."""
        count = self.count
        arrays = self.arrays | {name: self.arrays[name][:count] for name in _BY_EVENT}
        arrays["columns"] = self.arrays["columns"][:, :count]
        for number, source in enumerate(self.arrays["sources"]):
            if f"trades {number}" in arrays:
                arrays[f"trades {number}"] = arrays[f"trades {number}"][: source["state"]["trades_end"]]
        return arrays | {"standing book": self.arrays["books"][-2:], "feeds": self.feeds}

    def restore(self, arrays: dict[str, NDArray[Any]]) -> None:
        """Go on from another tape's :meth:`snapshot`."""
        self.feeds[:] = arrays.pop("feeds")
        arrays["books"] = np.concatenate([arrays["books"], arrays.pop("standing book")])
        self.arrays = arrays
        capacity = int(self.feed["capacity"])
        self.feed["capacity"] = 0
        self.feed["forecast_weights"] = 0
        self._make_room(capacity, 0)
        self.bind()

    def _make_room(self, capacity: int, first: int) -> None:
        """Move the events from ``first`` on to the start of arrays that hold ``capacity``."""
        old = dict(self.arrays)
        count = self.count
        if capacity != self.feed["capacity"]:
            self.arrays["events"] = np.zeros(capacity, WIDE_EVENT)
            self.arrays["books"] = np.zeros((capacity + 2, 2, self.depth, 2), np.int64)
            self.arrays["traded"] = np.zeros((capacity, 2))
            self.arrays["columns"] = np.zeros((len(self._numbers), capacity, 2), np.float32)
            self.feed["capacity"] = capacity
        if count:
            for name in _BY_EVENT:
                self.arrays[name][: count - first] = old[name][first:count]
            self.arrays["books"][-2:] = old["books"][-2:]
            self.arrays["columns"][:, : count - first] = old["columns"][:, first:count]
        for number, source in enumerate(self.arrays["sources"]):
            if f"trades {number}" in self.arrays:
                self._renew_trades(number, source, capacity)

    def _renew_trades(self, number: int, source: Any, capacity: int) -> None:
        """Make room in a queue of trades for a whole tape's more, as a kernel cannot allocate."""
        state = source["state"]
        kept = self.arrays[f"trades {number}"][state["trades_start"] : state["trades_end"]]
        trades = np.concatenate([kept, np.zeros((capacity, 2), np.int64)])
        self.arrays[f"trades {number}"] = trades
        state["trades_start"] = 0
        state["trades_end"] = len(kept)
        source["trades"] = trades.ctypes.data
        source["trade_rows"] = len(trades)

    def bind(self) -> None:
        """Tell the kernels where every array is. Nothing that events have changed is touched."""
        self.version += 1
        feed = self.feed
        arrays = self.arrays
        feed["depth"] = self.depth
        feed["is_sampled"] = self._instrument.info.sample_ns > 0
        feed["sources"] = arrays["sources"].ctypes.data
        feed["source_count"] = len(arrays["sources"])
        feed["columns"] = arrays["columns"].ctypes.data
        for number, source in enumerate(arrays["sources"]):
            if f"window {number}" in arrays:
                window = arrays[f"window {number}"]
                source["window"] = window.ctypes.data
                source["window_rows"], source["window_sums"] = window.shape
            if f"trades {number}" in arrays:
                source["trades"] = arrays[f"trades {number}"].ctypes.data
        self._bind_tape()
        feed["config"] = record(
            CONFIG,
            tapes=self.feeds["tape"].ctypes.data,
            tape_count=1,
            amends=True,
            **contract_fields(self._playbook.task),
        )[0]

    def _bind_tape(self) -> None:
        instrument = self._instrument
        arrays = self.arrays
        task = self._playbook.task
        fees = {
            name: getattr(task, name) for name in ("maker_fee", "taker_fee", "maker_fee_bps", "taker_fee_bps")
        }
        plain_task = Task(size=instrument.info.size_step, multiplier=task.multiplier, **fees)
        tapes = tape_record(
            instrument.quoted_at(instrument.ticks.tick, 2 * instrument.ticks.tick), plain_task
        )
        # The queue estimate finds every size in the book, as no event has price bounds.
        self._no_bounds = np.zeros(len(arrays["events"]), np.int32)
        impacts = np.zeros((2, IMPACTS))
        impacts[:, : len(instrument.impacts)] = instrument.impacts, instrument.impact_rates
        fields = {
            **{name: self.feed["tape"][name] for name in ("count", "levels", "midnight_ns", "shows_impact")},
            **instrument.ticks._asdict(),
            "events": arrays["events"].ctypes.data,
            "max_inventory": size_units(task.inventory_limit, instrument.info) if task.quoting else 0,
            "event_bytes": WIDE_EVENT.itemsize,
            "wide": True,
            "book": arrays["books"].ctypes.data,
            "side_bytes": arrays["books"][0, 0].nbytes,
            "bounds": self._no_bounds.ctypes.data,
            "bound_bytes": 0,
            "clock": self._clock.ctypes.data,
            "buckets": len(self._clock),
            "until_ns": 4 * UNBOUNDED,
            "sample_ns": 0,
            "traded": arrays["traded"].ctypes.data,
            "curve": self._curve.ctypes.data,
            "curve_points": len(self._curve),
            "usual_volume": instrument.usual_volume,
            "never_inside": instrument.never_inside,
            "impacts": impacts[0],
            "impact_rates": impacts[1],
            "impact": impacts[0].sum(),
        }
        for name, value in fields.items():
            tapes[name] = value
        self.feed["tape"] = tapes[0]


def _signal_key(feature: Feature, lookback: int) -> Hashable:
    return feature, lookback if feature.windowed else 0
