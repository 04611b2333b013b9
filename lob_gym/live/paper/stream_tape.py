"""The latest part of a stream, as a tape on which the simulator's exchange can play."""

import numpy as np

from lob_gym.data.indexing import compute_price_bounds
from lob_gym.data.layout import BOUNDS, NS
from lob_gym.errors import DataError, SettingError
from lob_gym.live.commands import EVENT_KINDS
from lob_gym.live.inputs import Numbers
from lob_gym.live.instrument import Instrument
from lob_gym.live.kernels import advancing, messages
from lob_gym.live.kernels.layout import NEARLY_FULL
from lob_gym.live.local_book import LocalBook
from lob_gym.live.playbook import Playbook
from lob_gym.live.rolling_tape import Levels, RollingTape
from lob_gym.live.stream import Book, Event, Level, Trade
from lob_gym.sim import Simulator, View
from lob_gym.sim.delays import CompiledDelays
from lob_gym.sim.kernels.layout import CONFIG, TAPE
from lob_gym.sim.units import contract_fields, record, tape_record
from lob_gym.tasks.latency import RECORDED
from lob_gym.tasks.task import Task

_SIGNS = {"buy": 1, "sell": -1, None: 0}
_LOOK_BACK_NS = 5 * NS
"""More than any of the exchange's rules reads of the time before an order."""
_SAMPLE_WAIT_NS = 2 * NS
"""On a sampled book, an order may wait this long for its sample, or an interval and a half if that is longer."""


def require_streamable(task: Task) -> None:
    """Refuse a task that needs what no stream has."""
    if task.queue == "fifo":
        raise SettingError(
            "queue is 'fifo', but a stream has no order ids; use 'conservative' or 'proportional'"
        )
    if task.feed_latency == RECORDED:
        raise SettingError("a stream has no recorded receive times; give feed_latency in seconds")


class StreamTape:
    """Takes market messages, and keeps no more of their events than one order can need.

    Args:
        playbook: The policy, of which only the task counts.
        instrument: What the stream is of.
        fitted: A simulator of the task on earlier data, whose last tape gives the reaction and the refill.
        grace_ns: How long past its deadline an order may last.
        offset_ns: The time since the epoch at which the tape's clock reads 0.

    Attributes:
        configs: The ``CONFIG`` of the task on this tape.
        lag_ns: How far the exchange must stay behind the stream, to know the sample at which a message acts.
        has_trades: Whether the stream has had a trade.
        has_order_events: Whether it has had an ``event``.
    """

    def __init__(
        self,
        playbook: Playbook,
        instrument: Instrument,
        fitted: Simulator | None,
        grace_ns: int,
        offset_ns: int,
    ) -> None:
        task = playbook.task
        info = instrument.info
        self.has_trades = False
        self.has_order_events = False
        self.lag_ns = 0
        if info.sample_ns:
            self.lag_ns = round(task.order_delays.most * NS) + max(_SAMPLE_WAIT_NS, 2 * info.sample_ns)
        kept_ns = task.span_ns + grace_ns + self.lag_ns + _LOOK_BACK_NS
        self._rolling = RollingTape(Playbook(playbook.agent, View(1).on(task), task), instrument, kept_ns)
        self._offset_ns = offset_ns
        self._numbers = Numbers(instrument)
        self._fitted = fitted
        self._last_book: tuple[Levels, Levels] | None = None
        self._local_book: LocalBook | None = None
        self._bounds = np.zeros((2, BOUNDS, 0), np.int32)
        self._version = 0
        self._closed = 0

        tick = instrument.ticks.tick
        quote = instrument.quoted_at(tick, 2 * tick)
        given = fitted.tape_records[-1] if fitted else tape_record(quote, task)[0]
        self._own_fields = {
            name: given[name] for name in ("size", "least_size", "queue", "reaction", "refill_rate")
        }
        self._own_fields["sample_ns"] = info.sample_ns
        self._own_fields["unseen_size"] = info.unseen_size or max(1, info.lot)
        self._own_fields["unseen_ticks"] = info.unseen_ticks or 1
        self._tapes = np.zeros(1, TAPE)
        self._record = self._tapes[0]
        self._delays = CompiledDelays(task, [quote])
        self.configs = record(
            CONFIG,
            tapes=self._tapes.ctypes.data,
            tape_count=1,
            **contract_fields(task),
            **self._delays.config_fields,
        )
        self._bind()

    @property
    def touch(self) -> tuple[int, int]:
        """The last valid bid and ask, in integer price units. Both are 0 until there has been one."""
        return self._rolling.touch

    def take(self, time_ns: int, message: Book | Trade | Level | Event) -> int:
        """Take a message, and return how many old events were dropped to make room."""
        time_ns -= self._offset_ns
        feeds = self._rolling.feeds
        if isinstance(message, Trade):
            if self._last_book is None:
                return 0
            price, size = self._numbers.trade(message.price, message.size)
            self.has_trades = True
            status = messages.take_trade(feeds, time_ns, price, size, -_SIGNS[message.aggressor])
            return self._make_room_if(status)
        book = self._book_after(message)
        self._rolling.post(*book)
        if isinstance(message, Event):
            price, size = self._numbers.event(message.price, message.size)
            self.has_order_events = True
            self.has_trades |= message.kind in ("execute", "hidden")
            kind = EVENT_KINDS[message.kind]
            status = messages.take_event(feeds, time_ns, kind, _SIGNS[message.side], price, size)
        else:
            status = messages.take_book(feeds, time_ns, self._last_book is None)
        self._last_book = book
        return self._make_room_if(status)

    def _book_after(self, message: Book | Level | Event) -> tuple[Levels, Levels]:
        if not isinstance(message, Level):
            self._local_book = None
            return message.bids, message.asks
        if self._last_book is None:
            raise DataError("a level needs a book before it")
        book = self._local_book
        if book is None:
            book = self._local_book = LocalBook()
            for side, levels in zip((book.bids, book.asks), self._last_book, strict=True):
                side.replace(self._numbers.sound_levels(list(levels), side.sign))
        book.side(_SIGNS[message.side]).set(*self._numbers.level(message.price, message.size))
        return book.bids.levels, book.asks.levels

    def _make_room_if(self, status: int) -> int:
        return self.close() if status & NEARLY_FULL else 0

    def close(self) -> int:
        """Let the exchange see every event so far, and return how many old ones were dropped to make room."""
        rolling = self._rolling
        status = advancing.advance_only(rolling.feeds)
        count = rolling.count
        if count > self._closed:
            before = max(0, self._closed - 1)  # an event's bounds depend on the book before it
            bounds = compute_price_bounds(
                rolling.arrays["events"][before:count], rolling.arrays["books"][before:count]
            )
            self._bounds[..., self._closed : count] = bounds[..., self._closed - before :]
        dropped = rolling.forget() if status & NEARLY_FULL else 0
        if dropped:
            self._bounds[..., : count - dropped] = self._bounds[..., dropped:count]
        if rolling.version != self._version:
            self._bind()
        self._closed = count - dropped
        self._record["count"] = self._closed
        self._record["levels"] = rolling.feed["tape"]["levels"]
        return dropped

    def set_midnight(self, midnight_ns: int) -> None:
        """Say when the day began, from which the usual volume counts."""
        self._own_fields["midnight_ns"] = midnight_ns - self._offset_ns
        self._record["midnight_ns"] = midnight_ns - self._offset_ns

    def _bind(self) -> None:
        """Point the exchange's record at the rolling tape's arrays, which have been made or have grown."""
        self._version = self._rolling.version
        bounds = np.zeros((2, BOUNDS, len(self._rolling.arrays["events"])), np.int32)
        bounds[..., : self._bounds.shape[2]] = self._bounds
        self._bounds = bounds
        self._tapes[0] = self._rolling.feed["tape"]
        for name, value in self._own_fields.items():
            self._record[name] = value
        self._record["bounds"] = bounds.ctypes.data
        self._record["bound_bytes"] = bounds.strides[1]
