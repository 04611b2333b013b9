"""The live trader: market messages and order events go in one at a time, and commands come out."""

from __future__ import annotations

import dataclasses
import math
import warnings
from concurrent.futures import Executor
from typing import Any, Literal

from lob_gym.data.builder.conventions import check_timezone, day_start_ns
from lob_gym.errors import DataError, DataWarning, SettingError
from lob_gym.features.built_in import FORECAST
from lob_gym.live import readiness
from lob_gym.live.commands import EVENT_KINDS, NEVER_NS, Command, EventKind, Side, Sides
from lob_gym.live.desk import Desk
from lob_gym.live.inputs import Numbers, is_number, refuse_coarser_unit, sign_of, whole_number
from lob_gym.live.instrument import Instrument
from lob_gym.live.kernels import advancing, messages
from lob_gym.live.kernels.layout import NEARLY_FULL, NEEDS_ATTENTION
from lob_gym.live.local_book import LocalBook
from lob_gym.live.orders import Fill, ParentOrder
from lob_gym.live.own_shares import OwnShares
from lob_gym.live.playbook import Playbook
from lob_gym.live.relay import Relay
from lob_gym.live.rolling_tape import BOOK_FORM, Levels
from lob_gym.live.saving import Memory, fingerprint, restore_trader, save_trader
from lob_gym.live.settings import LiveSettings
from lob_gym.tasks.slots import SLOT_BOUND

_RESTING_SIGNS = {"buy": -1, "sell": 1, None: 0}
"""The side of the order that a trade's aggressor met."""
_BEFORE_ALL_NS = 10**15
"""How long before the first message the kernels' time begins."""
_LATEST_NS = 2**62


class LiveTrader:
    """Runs a whole policy outside the simulator. ``Policy.trader`` makes one.

    Each call takes a time in nanoseconds since the epoch, and returns a list of :class:`Command`. The trader does no
    I/O and reads no clock. A time that is earlier than the last counts as the last. Call it from one thread at a time.

    Guards are checked when a time stamp closes: at :meth:`on_time`, or at any call with a later time.

    Args:
        playbook: The policy.
        instrument: What it trades.
        settings: How it treats the venue and the feed.
        executor: Where the agent thinks while the guards go on. Without one, it answers within the call.
        state: What :meth:`save` gave, to go on from.

    Raises:
        SettingError: If the policy needs what the feed lacks, or what is not known of the instrument.
    """

    def __init__(
        self,
        playbook: Playbook,
        instrument: Instrument,
        settings: LiveSettings | None = None,
        executor: Executor | None = None,
        state: str | bytes | None = None,
    ) -> None:
        self.playbook = playbook
        self.instrument = instrument
        self.settings = settings or LiveSettings()
        check_timezone(instrument.info.timezone)
        readiness.require_feed(playbook, instrument, self.settings)
        self._desk = Desk(playbook, instrument, self.settings, executor)
        self._engine = self._desk.engine
        self._tape = self._engine.tape
        self._feeds = self._engine.feeds
        self._stale_ns = self.settings.stale_ns(instrument)
        self._crossed_ns = self.settings.crossed_ns(instrument)
        self._patience_ns = self._desk.books.wire.patience_ns
        self._made_for = fingerprint(playbook, instrument)
        self._memory = Memory() if state is None else restore_trader(self._desk, state, self._made_for)
        self._clocks = self._memory.clocks
        self._record = self._memory.feed
        self._numbers = Numbers(instrument)
        self._last_book: tuple[list[Any], list[Any]] = ([], [])
        self._hides_own_shares = self._desk.hides_own_shares

    @property
    def orders(self) -> dict[int, ParentOrder]:
        """Every order that is being worked, and the last 200 that have ended, by id and oldest first."""
        return self._desk.books.orders

    @property
    def is_working(self) -> bool:
        """Whether any order has yet to end."""
        return any(self.orders[order_id].status == "working" for order_id in self._desk.books.active)

    @property
    def wake_ns(self) -> int:
        """When :meth:`on_time` must next be called, unless a message comes first. If never, it is 2**63 - 1."""
        clocks = self._clocks
        return min(clocks.open_ns, clocks.next_ns) if self._desk.books.active else NEVER_NS

    @property
    def fault(self) -> str:
        """Why the feed cannot be trusted, so that no order may rest. It is empty if the feed is sound."""
        return self._record.fault

    @property
    def agent_error(self) -> Exception | None:
        """The last exception that the agent raised. Its fallback was played instead."""
        return self._desk.decider.error

    @property
    def why_cold(self) -> str:
        """Why the features do not yet have their usual values. It is empty once they do."""
        return readiness.why_cold(self.playbook, self._record, self._clocks.now_ns, self._event_count)

    @property
    def is_warm(self) -> bool:
        """Whether the feed has run for long enough that the features have their usual values."""
        return not self.why_cold

    @property
    def _event_count(self) -> int:
        return self._tape.dropped + self._tape.count

    def on_book(self, time_ns: int, bids: Levels, asks: Levels) -> list[Command]:
        """Take the book as it now stands.

        Args:
            time_ns: When it was received.
            bids: A price and a size for each level, best first.
            asks: The same for the asks.

        Returns:
            The commands to send.

        Raises:
            DataError: If a price is off the tick, or the levels are out of order. The trader ignores that book.
        """
        bids = _copy_of(bids)
        asks = _copy_of(asks)
        self._tape.post(bids, asks)
        self._take_book(self._begin_message(time_ns), bids, asks)
        self._last_book = bids, asks
        self._memory.book = None
        return self._hand_over()

    def on_trade(
        self, time_ns: int, price: float, size: float, aggressor: Side | None = None
    ) -> list[Command]:
        """Take a trade. Where one message has a trade and the book after it, give the trade first.

        Args:
            time_ns: When it was received.
            price: Its price.
            size: Its size.
            aggressor: The side that took, ``buy`` or ``sell``, or ``None`` if the feed does not say.

        Returns:
            The commands to send.
        """
        if aggressor not in _RESTING_SIGNS:
            raise DataError(f"aggressor is {aggressor!r}; it must be 'buy', 'sell' or None")
        price, size = self._numbers.trade(price, size)
        self._take_trade(self._begin_message(time_ns), price, size, _RESTING_SIGNS[aggressor])
        return self._hand_over()

    def on_level(
        self, time_ns: int, side: Side, price: float, size: float, sequence: int | None = None
    ) -> list[Command]:
        """Take a change to one level of the last book.

        Args:
            time_ns: When it was received.
            side: ``buy`` for a bid, and ``sell`` for an ask.
            price: The level's price.
            size: Its new size, or 0 if it has gone.
            sequence: The change's number, if the feed counts them one by one. A repeat is ignored, and a jump is a gap.

        Returns:
            The commands to send.
        """
        sign = sign_of(side)
        price, size = self._numbers.level(price, size)
        time_ns, book = self._begin_change(time_ns, sequence)
        if book:
            book.side(sign).set(price, size)
            self._take_local_book(time_ns, book)
        return self._hand_over()

    def on_order(
        self,
        time_ns: int,
        action: Literal["add", "modify", "cancel", "execute"],
        order_id: int | str,
        side: Side,
        price: float,
        size: float,
        sequence: int | None = None,
    ) -> list[Command]:
        """Take an event of one order in the book, from a feed that shows each.

        Args:
            time_ns: When it was received.
            action: ``add`` and ``modify`` give the order this price and size. ``cancel`` and ``execute`` take this size
                off it. An execution counts as a trade, so do not give that to :meth:`on_trade` too.
            order_id: The feed's name for the order.
            side: That of the resting order.
            price: Its price.
            size: As ``action`` says.
            sequence: As for :meth:`on_level`.

        Returns:
            The commands to send.
        """
        if action not in ("add", "modify", "cancel", "execute"):
            raise DataError(f"action is {action!r}; it must be 'add', 'modify', 'cancel' or 'execute'")
        sign = sign_of(side)
        price, size = self._numbers.level(price, size)
        if action == "execute":
            self._numbers.trade(price, size)
        time_ns, book = self._begin_change(time_ns, sequence)
        if book:
            self._record.has_order_events = True
            if action == "execute":
                self._take_trade(time_ns, price, size, sign)
            change = book.set_order if action in ("add", "modify") else book.reduce_order
            change(str(order_id), sign, price, size)
            self._take_local_book(time_ns, book)
        return self._hand_over()

    def on_event(
        self,
        time_ns: int,
        kind: EventKind,
        side: Side | None,
        price: float,
        size: float,
        bids: Levels,
        asks: Levels,
    ) -> list[Command]:
        """Take an event together with the book after it, as LOBSTER and Databento's MBP-10 give them.

        Args:
            time_ns: When it was received.
            kind: ``add``, ``cancel``, ``execute``, ``hidden`` for a trade that the book did not show, or ``other``.
            side: That of the resting order, if it is known.
            price: The event's price.
            size: Its size.
            bids: As for :meth:`on_book`.
            asks: As for :meth:`on_book`.

        Returns:
            The commands to send.
        """
        if kind not in EVENT_KINDS:
            raise DataError(f"kind is {kind!r}; it must be one of {', '.join(EVENT_KINDS)}")
        sign = 0 if side is None else sign_of(side)
        price, size = self._numbers.event(price, size)
        bids = _copy_of(bids)
        asks = _copy_of(asks)
        self._tape.post(bids, asks)
        time_ns = self._begin_message(time_ns)
        record = self._record
        is_trade = kind in ("execute", "hidden")
        if self._hides_own_shares:
            # The event may be our own, so it is worked out again from the book without us.
            if is_trade and price and size:
                self._take_trade(time_ns, price, size, sign if kind == "execute" else 0)
            self._take_book(time_ns, bids, asks)
        else:
            tape_ns = time_ns - self._engine.origin_ns
            status = messages.take_event(self._feeds, tape_ns, EVENT_KINDS[kind], sign, price, size)
            self._note_book(time_ns, status)
        record.has_trades |= is_trade
        record.has_order_events = True
        self._last_book = bids, asks
        self._memory.book = None
        return self._hand_over()

    def on_relay(self, time_ns: int, relay: Relay) -> list[Command]:
        """Take a run of events that a kernel writes straight to the tape, as a paper venue does.

        Args:
            time_ns: When the first was received.
            relay: What writes them. It stops as soon as the trader has anything to do.

        Returns:
            The commands to send.
        """
        time_ns = self._begin_message(time_ns)
        self._note_book(time_ns, 0)
        clocks = self._clocks
        record = self._record
        until_ns = min(clocks.next_ns, clocks.forecast_ns)
        status, last_ns = relay.write(self._feeds, self._engine.origin_ns, time_ns, until_ns)
        record.has_trades |= relay.has_trades
        record.has_order_events |= relay.has_order_events
        record.heard_ns = last_ns
        clocks.now_ns = last_ns
        clocks.open_ns = last_ns
        if status & NEARLY_FULL:
            self._engine.make_room()
        if status & NEEDS_ATTENTION:  # the relay has closed that time stamp
            clocks.open_ns = NEVER_NS
            self._attend(last_ns)
        return self._hand_over()

    def follow(self, earlier: LiveTrader) -> None:
        """Before any order, take over the numbering of orders and the feedback from a trader of the same policy.

        Args:
            earlier: The trader of the day before, say, whose instrument may have had other units.
        """
        self._desk.books.last_id = earlier._desk.books.last_id
        self._engine.histories[:] = earlier._engine.histories

    def on_gap(self, time_ns: int) -> list[Command]:
        """Note that market messages were lost. Orders are withdrawn until the next :meth:`on_book`.

        Args:
            time_ns: When the loss was noticed.

        Returns:
            The commands to send.
        """
        self._note_gap(self._begin_report(time_ns))
        return self._hand_over()

    def on_feature(self, time_ns: int, name: str, value: float) -> list[Command]:
        """Take the value of a feature of your own. It holds until the next, and guards see it from the next check.

        Args:
            time_ns: When it became known.
            name: The feature's.
            value: As its function would give it, which is for a buyer.

        Returns:
            The commands to send.
        """
        features = {feature.name: feature for feature in self.playbook.own_features}
        if str(name).upper() not in features:
            raise SettingError(
                f"the policy reads no feature {name!r} of yours; it reads {list(features) or 'none'}"
            )
        if not is_number(value) or math.isnan(value):
            raise DataError(f"{name} is {value!r}; give a number, and 0 where it is unknown")
        self._begin_report(time_ns)
        self._tape.give(features[name.upper()], max(-SLOT_BOUND, min(SLOT_BOUND, value)))
        self._record.given.add(name.upper())
        return self._hand_over()

    def on_time(self, time_ns: int) -> list[Command]:
        """Close this time stamp, and do all that is due by then.

        Args:
            time_ns: The time now. Call it after each batch of messages, and at :attr:`wake_ns`.

        Returns:
            The commands to send.
        """
        self._run_until(self._checked_time(time_ns))
        return self._hand_over()

    def start(self, time_ns: int, side: Sides, size: float | None = None) -> list[Command]:
        """Begin to work an order. It is the last of :attr:`orders`.

        Args:
            time_ns: The time now. The policy's horizon runs from it.
            side: ``buy`` or ``sell``; or ``both``, for a market maker to quote until its horizon ends.
            size: In the instrument's units. By default, the size that the policy was made for.

        Returns:
            The commands to send.

        Raises:
            SettingError: If there has been no book, or the feed has shown that it lacks what the policy needs.
        """
        self._desk.goal.signs(side)  # this refuses a side that the policy cannot trade
        size = self.playbook.task.quantity if size is None else size
        if not is_number(size) or not 0 < size < math.inf:
            raise SettingError(f"size is {size!r}; it must be a number above 0")
        size = size if isinstance(size, int) else float(size)
        time_ns = self._checked_time(time_ns)
        self._run_until(time_ns)
        if not self._tape.touch[0]:
            raise SettingError("an order needs a book with a bid and an ask: call on_book first")
        levels = self.settings.levels or int(self._tape.feed["tape"]["levels"])
        readiness.require_shown(self.playbook, self.instrument, self._record, levels, self._event_count)
        if self.instrument.volume_curve:
            midnight_ns = day_start_ns(time_ns, self.instrument.info.timezone)
            self._tape.feed["tape"]["midnight_ns"] = midnight_ns - self._engine.origin_ns
        if not self._hides_own_shares:  # in case this order turns out to be the first that the feed shows
            book = self._whole_book()
            self._desk.books.own_bids.others = book.bids.levels[: self.instrument.levels]
            self._desk.books.own_asks.others = book.asks.levels[: self.instrument.levels]
        order = self._desk.start(time_ns, side, size)
        self._attend(time_ns)
        if self.why_cold:
            order.note(f"It began before the features were warm: {self.why_cold}.")
            warnings.warn("an order began before the features were warm; see trader.why_cold", DataWarning, 2)
        return self._hand_over()

    def stop(self, time_ns: int, parent_id: int | None = None) -> list[Command]:
        """Withdraw an order for good. It is ``working`` until the venue has confirmed that.

        A market maker's inventory is left as it is, and is the order's ``position``.

        Args:
            time_ns: The time now.
            parent_id: Its key in :attr:`orders`. By default, every order is stopped.

        Returns:
            The commands to send.
        """
        if parent_id is not None and parent_id not in self.orders:
            raise SettingError(f"there is no order {parent_id!r} in trader.orders")
        time_ns = self._begin_report(time_ns)
        for order in self.orders.values():
            if parent_id in (None, order.id):
                self._desk.stop(order, time_ns)
        self._attend(time_ns, is_closed=False)
        return self._hand_over()

    def on_fill(
        self,
        time_ns: int,
        order_id: int,
        price: float,
        size: float,
        fill_id: int | str | None = None,
        passive: bool | None = None,
    ) -> list[Command]:
        """Take a fill of one of our orders.

        Args:
            time_ns: When it was reported.
            order_id: That of the command which placed the order.
            price: The fill's price.
            size: The size of this fill alone.
            fill_id: The venue's name for the fill. With it, a fill that is reported twice counts once.
            passive: Whether our order rested. By default it did if the fill is at its limit.

        Returns:
            The commands to send.
        """
        price, size = self._numbers.trade(price, size)
        shares = self._numbers.shares(size)
        if not shares:
            raise DataError(f"a fill of {size!r} is less than the instrument's step of sizes")
        order = self._desk.order_of(order_id, is_place=True)
        time_ns = self._begin_report(time_ns)
        if order:
            self._desk.assume_answers(time_ns)
            is_passive = (
                self._desk.seems_passive(order, order_id, price) if passive is None else bool(passive)
            )
            side = order.progress.leg_of(order_id).side
            fill = Fill(time_ns, price, self.instrument.quantity(shares), is_passive, side)
            self._desk.fill(order, order_id, fill, shares, None if fill_id is None else str(fill_id))
        self._attend(time_ns, is_closed=False)
        return self._hand_over()

    def on_ack(self, time_ns: int, request_id: int) -> list[Command]:
        """Take the venue's word that it has placed or amended an order.

        From the first of these on, the trader waits for them. Until then, it takes each order and amendment, but no
        cancel, to be carried out after the latency of the policy's task.

        Args:
            time_ns: When it was reported.
            request_id: That of the command.

        Returns:
            The commands to send.
        """
        order = self._desk.order_of(request_id, is_place=False)
        time_ns = self._begin_answer(time_ns, is_acknowledgement=True)
        if order:
            self._desk.accept(order, request_id)
        self._attend(time_ns, is_closed=False)
        return self._hand_over()

    def on_reject(self, time_ns: int, request_id: int, reason: str = "") -> list[Command]:
        """Take the venue's word that it has not carried out a command.

        If it rejects a cancel because it no longer has the order, or never had it, call :meth:`on_cancel` instead.

        Args:
            time_ns: When it was reported.
            request_id: That of the command.
            reason: For the order's notes.

        Returns:
            The commands to send.
        """
        order = self._desk.order_of(request_id, is_place=False)
        time_ns = self._begin_answer(time_ns)
        if order:
            self._desk.reject(order, request_id, time_ns, str(reason))
        self._attend(time_ns, is_closed=False)
        return self._hand_over()

    def on_cancel(self, time_ns: int, order_id: int, filled: float) -> list[Command]:
        """Take the venue's word that it no longer has an order, whether or not we asked for that.

        Args:
            time_ns: When it was reported.
            order_id: That of the command which placed the order.
            filled: All that the venue says has filled of it. Reports of those fills may still be on their way.

        Returns:
            The commands to send.
        """
        shares = self._numbers.shares(filled)
        order = self._desk.order_of(order_id, is_place=True)
        time_ns = self._begin_answer(time_ns)
        if order:
            self._desk.close(order, order_id, shares, time_ns)
        self._attend(time_ns, is_closed=False)
        return self._hand_over()

    def save(self) -> str:
        """Write down all that the trader remembers. ``policy.trader(state=...)`` goes on from there.

        Save after a call that gave commands, and before you send them. A trader that is restored cancels any order
        whose commands go unanswered, so it does not matter whether they were sent.

        Returns:
            JSON, which only this release and this policy can restore.
        """
        memory = dataclasses.replace(self._memory, book=self._whole_book())
        return save_trader(self._desk, memory, self._made_for)

    def _hand_over(self) -> list[Command]:
        commands = self._desk.commands
        if not commands:
            return []
        self._desk.commands = []
        return commands

    def _checked_time(self, time_ns: int) -> int:
        """Check a call's time, and move the clock on to it."""
        clocks = self._clocks
        if type(time_ns) is not int:
            time_ns = whole_number(time_ns, "time_ns", " of nanoseconds")
        if time_ns <= clocks.now_ns >= 0:
            return clocks.now_ns
        if clocks.now_ns < 0:
            refuse_coarser_unit(time_ns)
            self._engine.origin_ns = time_ns - _BEFORE_ALL_NS
        if not (0 <= time_ns < _LATEST_NS and time_ns - self._engine.origin_ns < _LATEST_NS // 8):
            raise DataError(
                f"time_ns is {time_ns}, which is no time of this feed in nanoseconds since the epoch"
            )
        clocks.now_ns = time_ns
        return time_ns

    def _begin_message(self, time_ns: int) -> int:
        """Do all that was due before a market message, and give its time."""
        time_ns = self._checked_time(time_ns)
        clocks = self._clocks
        if time_ns > clocks.open_ns or time_ns > clocks.next_ns:
            self._run_until(time_ns - 1)
        if time_ns > clocks.forecast_ns:
            self._renew_forecast(time_ns)
        return time_ns

    def _begin_report(self, time_ns: int) -> int:
        """Do all that was due before a report, and let it follow the market messages so far."""
        time_ns = self._begin_message(time_ns)
        self._engine.advance()
        return time_ns

    def _begin_answer(self, time_ns: int, is_acknowledgement: bool = False) -> int:
        time_ns = self._checked_time(time_ns)
        self._desk.note_answer(is_acknowledgement)
        self._hides_own_shares = self._desk.hides_own_shares
        return self._begin_report(time_ns)

    def _renew_forecast(self, time_ns: int) -> None:
        self._tape.use_forecast(self.playbook.model_at(FORECAST, time_ns))
        ends_ns = [end_ns for end_ns, _ in self.playbook.models.get(FORECAST, ()) if end_ns >= time_ns]
        self._clocks.forecast_ns = min(ends_ns, default=NEVER_NS)

    def _take_book(self, time_ns: int, bids: list[Any], asks: list[Any]) -> None:
        """Put the book that has just been posted on the tape, without any of our own shares that it shows."""
        if self._hides_own_shares:
            books = self._desk.books
            self._tape.post(
                self._without(books.own_bids, bids, 1, time_ns),
                self._without(books.own_asks, asks, -1, time_ns),
            )
        status = messages.take_book(self._feeds, time_ns - self._engine.origin_ns, self._record.lacks_book)
        self._note_book(time_ns, status)

    def _without(self, own: OwnShares, levels: list[Any], sign: int, time_ns: int) -> Levels:
        """Take our shares out of a side. Each level of ours may bring a deeper one, as yet unchecked, into view."""
        depth = self._tape.depth
        if len(levels) > depth and own.levels:
            return own.take_out(self._numbers.sound_levels(levels[: depth + len(own.levels)], sign), time_ns)
        return own.take_out(levels[:depth], time_ns)

    def _take_local_book(self, time_ns: int, book: LocalBook) -> None:
        self._tape.post(book.bids.levels, book.asks.levels)
        self._take_book(time_ns, book.bids.levels, book.asks.levels)

    def _note_book(self, time_ns: int, status: int) -> None:
        """Note that a kernel has been given a book, and has answered with this status."""
        if status & NEARLY_FULL:
            self._engine.make_room()
        record = self._record
        if record.lacks_book or time_ns - record.heard_ns > self._stale_ns:
            record.begin_anew(time_ns, self._event_count)
            self._clocks.next_ns = time_ns
        record.heard_ns = time_ns
        self._clocks.open_ns = time_ns

    def _take_trade(self, time_ns: int, price: float, size: float, resting_sign: int) -> None:
        record = self._record
        if record.lacks_book:
            return
        status = messages.take_trade(self._feeds, time_ns - self._engine.origin_ns, price, size, resting_sign)
        if status & NEARLY_FULL:
            self._engine.make_room()
        record.has_trades = True
        self._clocks.open_ns = time_ns

    def _begin_change(self, time_ns: int, sequence: int | None) -> tuple[int, LocalBook | None]:
        """Give a change's time, and the book to which it applies, or ``None`` if it is a repeat or follows a gap."""
        if sequence is not None:
            sequence = whole_number(sequence, "sequence")
        time_ns = self._begin_message(time_ns)
        book = self._whole_book()
        self._memory.book = book
        if sequence is not None:
            if book.sequence is not None and sequence <= book.sequence:
                return time_ns, None
            if book.sequence is not None and sequence > book.sequence + 1:
                self._note_gap(self._begin_report(time_ns))
            book.sequence = sequence
        return time_ns, None if self._record.has_gap else book

    def _whole_book(self) -> LocalBook:
        """Give every level that the feed has shown, and not only those that the policy reads."""
        if self._memory.book:
            return self._memory.book
        book = LocalBook()
        for side, levels in zip((book.bids, book.asks), self._last_book, strict=True):
            side.replace(self._numbers.sound_levels(levels, side.sign))
        return book

    def _note_gap(self, time_ns: int) -> None:
        self._record.has_gap = True
        self._record.lacks_book = True
        self._attend(time_ns, is_closed=False)

    def _run_until(self, until_ns: int) -> None:
        """Close the open time stamp, and do all that is due, in the order of time."""
        clocks = self._clocks
        while True:
            time_ns = clocks.open_ns if clocks.open_ns < clocks.next_ns else clocks.next_ns
            if time_ns > until_ns:
                return
            if clocks.now_ns - time_ns >= self._patience_ns:
                self._desk.resume_ns = clocks.now_ns
            is_due = time_ns == clocks.next_ns
            if is_due:  # as in the simulator: events, then arriving messages, then guards, then decisions
                self._engine.advance()
                self._desk.assume_answers(time_ns)
            clocks.open_ns = NEVER_NS
            status = advancing.close_stamp(self._feeds, time_ns - self._engine.origin_ns)
            if status & NEARLY_FULL:
                self._engine.make_room()
            if is_due or status & NEEDS_ATTENTION:
                self._attend(time_ns)

    def _attend(self, time_ns: int, is_closed: bool = True) -> None:
        """Judge the feed, let the desk do what is due, and note when more will be."""
        record = self._record
        was_faulty = bool(record.fault)
        judge_ns = record.judge(time_ns, self._tape.is_quoted, self._stale_ns, self._crossed_ns)
        if was_faulty and not record.fault:
            self._desk.reprice(time_ns)
        self._clocks.next_ns = min(judge_ns, self._desk.attend(time_ns, record.fault, is_closed))


def _copy_of(levels: Levels) -> list[Any]:
    """Copy one side of a book, as the caller may go on to change its own."""
    try:
        return [*map(tuple, levels)]
    except TypeError:
        raise DataError(BOOK_FORM) from None
