"""Paper trading on messages that come one at a time."""

import datetime
import functools
from collections import deque
from collections.abc import Callable
from zoneinfo import ZoneInfo

from lob_gym.data.builder.conventions import day_start_ns
from lob_gym.data.layout import NS
from lob_gym.errors import DataError, SettingError
from lob_gym.live.commands import Sides
from lob_gym.live.paper.session import PaperOrder, Session
from lob_gym.live.paper.stream_tape import StreamTape
from lob_gym.live.paper.venue import PaperVenue
from lob_gym.live.stream import Book, FeatureValue, Level, Start, StreamMessage, Time
from lob_gym.live.trader import LiveTrader
from lob_gym.sim import Simulator
from lob_gym.sim.units import size_units

MOST_WAITING = 1000
"""The most orders of the stream's own that may wait for their turn."""


class StreamSession:
    """Drives a trader from a stream. All of a time stamp is played once a later message has come.

    Args:
        trader: It has had no message.
        fitted: As for :class:`StreamTape`.
        first_ns: The time of the stream's first message.
        next_side: Gives the side of each order, for one after another. With ``None``, the stream starts them.
        orders: As for :class:`Session`.
        on_order: As for :class:`Session`.
    """

    def __init__(
        self,
        trader: LiveTrader,
        fitted: Simulator | None,
        first_ns: int,
        next_side: Callable[[], Sides] | None,
        orders: list[PaperOrder],
        on_order: Callable[[PaperOrder], None],
    ) -> None:
        instrument = trader.instrument
        offset_ns = day_start_ns(first_ns, instrument.info.timezone)
        grace_ns = round(trader.settings.grace * NS)
        self.tape = StreamTape(trader.playbook, instrument, fitted, grace_ns, offset_ns)
        self._trader = trader
        self._venue = PaperVenue(trader, self.tape.configs, 0, instrument.levels, offset_ns)
        self._session = Session(self._venue, orders, on_order)
        self._next_side = next_side
        self._waiting: deque[tuple[int, Start]] = deque()
        self._latest_ns = first_ns
        self._next_start_ns = 0
        self._needs_confirming = False

    @property
    def unfinished_count(self) -> int:
        """How many orders are being worked, or wait for their turn."""
        return len(self._waiting) + bool(self._session.working)

    def take(self, message: StreamMessage) -> None:
        """Take the next message. One with an earlier time than the last counts as of the last time."""
        if message.time_ns > self._latest_ns:
            self._close_stamp()
            self._play(message.time_ns - 1 - self.tape.lag_ns)
            self._latest_ns = message.time_ns
        if isinstance(message, Start):
            self._queue(message)
        elif isinstance(message, FeatureValue):
            self._give(message)
        elif not isinstance(message, Time):
            self._forget(self.tape.take(self._latest_ns, message))
        self._needs_confirming |= isinstance(message, Book | Level | Time)

    def finish(self) -> None:
        """Play what is left, once the stream has ended."""
        self._close_stamp()
        self._play(self._latest_ns - self.tape.lag_ns)

    def close_books(self) -> None:
        """Complete the figures of every order that has ended. One whose deadline has not come gets the last mid."""
        self._session.review_until(self._latest_ns, is_last=True)

    def _forget(self, event_count: int) -> None:
        if event_count:
            self._venue.forget(event_count)

    def _close_stamp(self) -> None:
        self._forget(self.tape.close())
        self._venue.has_trades = self.tape.has_trades
        self._venue.has_order_events = self.tape.has_order_events
        if self._needs_confirming and self.tape.touch[0]:  # a book that is unchanged makes no event
            self._venue.post(self._latest_ns, self._venue.confirm_book)
        self._needs_confirming = False

    def _queue(self, message: Start) -> None:
        if self._next_side:
            raise SettingError("the stream starts an order, which needs --given-orders")
        if not self.tape.touch[0]:
            raise DataError("an order needs a book with a bid and an ask before it")
        if len(self._waiting) >= MOST_WAITING:
            raise DataError(f"{MOST_WAITING:,} orders are waiting already, as one is worked at a time")
        if message.size is not None:
            size_units(message.size, self._trader.instrument.info)  # so that a refusal names this line
        self._waiting.append((self._latest_ns, message))

    def _give(self, message: FeatureValue) -> None:
        names = self._trader.playbook.needs.own_features
        if message.name.upper() not in names:
            raise SettingError(
                f"the policy reads no feature {message.name[:60]!r} of yours; it reads {', '.join(names) or 'none'}"
            )
        give = functools.partial(self._trader.on_feature, name=message.name, value=message.value)
        self._venue.post(self._latest_ns, give)

    def _play(self, limit_ns: int) -> None:
        session = self._session
        while self._waiting and self._waiting[0][0] <= limit_ns:
            session.run_order(limit_ns)
            if session.working:
                break
            time_ns, message = self._waiting[0]
            session.run_until(max(time_ns, session.now_ns))
            if not self._venue.has_shown_quote:  # under a feed latency, the first is still on its way
                break
            self._waiting.popleft()
            self._start(message.side, message.size)
        session.run_until(limit_ns)
        if self._next_side and not session.working and limit_ns >= self._next_start_ns and self._is_ready():
            self._next_start_ns = limit_ns + self._trader.playbook.task.span_ns
            self._start(self._next_side(), None)

    def _is_ready(self) -> bool:
        """Tell whether the feed is sound, and the features are warm."""
        trader = self._trader
        trader.on_time(self._session.now_ns)
        return not trader.fault and trader.is_warm

    def _start(self, side: Sides, size: float | None) -> None:
        now_ns = self._session.now_ns
        timezone = self._trader.instrument.info.timezone
        midnight_ns = day_start_ns(now_ns, timezone)
        self.tape.set_midnight(midnight_ns)
        self._session.start(side, size, date_of(now_ns, timezone), midnight_ns)


def date_of(time_ns: int, timezone: str) -> str:
    """Give the ISO date, in a time zone, of a time since the epoch."""
    return datetime.datetime.fromtimestamp(time_ns // NS, ZoneInfo(timezone)).date().isoformat()
