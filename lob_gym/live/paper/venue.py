"""A venue that takes a live trader's commands, and gives it the market's events and the reports of its orders."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lob_gym.live.commands import NEVER_NS, SIGNS, Command, Sides
from lob_gym.live.kernels import paper
from lob_gym.live.trader import LiveTrader
from lob_gym.sim import Records
from lob_gym.sim.kernels.layout import FILL, MOST_ORDERS, UNBOUNDED, WITHDRAWN
from lob_gym.sim.units import size_units
from lob_gym.tasks.task import IN_FLIGHT

Message = Callable[[int], list[Command]]
"""A call to the trader, which lacks only its time."""

_FILLS_PAST_THE_BOOK = 200
"""More than one crossing can have, as it takes the assumed levels in runs."""


@dataclass
class _LegBooks:
    """What the venue knows of one leg.

    Attributes:
        filled: The shares that each of its venue orders has filled, by id.
        filled_before: Those of all but the latest.
        open_id: The venue order that the exchange has.
        rejected_id: The latest that the exchange would not place.
        rejections: How many of its messages the exchange has rejected.
    """

    filled: dict[int, int] = field(default_factory=dict)
    filled_before: int = 0
    open_id: int = 0
    rejected_id: int = 0
    rejections: int = 0


class PaperVenue:
    """Plays one order at a time. Its times are since the epoch, and its tape's clock reads 0 at ``offset_ns``.

    Args:
        trader: Whom it serves.
        configs: The ``CONFIG`` of a task on some tapes. The caller keeps all that it points to alive.
        tape_number: Which of those it plays.
        levels: How many levels that tape can have.
        offset_ns: As above.

    Attributes:
        has_trades: Whether the trader may take the feed to have trades.
        has_order_events: Whether it may take it to have single orders' events.
    """

    def __init__(
        self, trader: LiveTrader, configs: Records, tape_number: int, levels: int, offset_ns: int
    ) -> None:
        self.trader = trader
        self.offset_ns = offset_ns
        self.has_trades = True
        self.has_order_events = True
        self._instrument = trader.instrument
        self._venues = np.zeros(1, paper.VENUE)
        self._venues["config"] = configs
        self._venues["config"]["amends"] = True  # where the task has no amendment, the trader sends none
        self._book = self._venues[0]["lane"]["book"]
        self._book["tape"] = tape_number
        self._book["cursor"] = -1
        self._book["first_order"] = -1
        self._log = np.zeros(paper.MOST_UNREPORTED + IN_FLIGHT * (levels + _FILLS_PAST_THE_BOOK), FILL)
        self._account = self._venues[0]["lane"]["trader"]["account"]
        self._account["log"] = self._log.ctypes.data
        self._posted: deque[tuple[int, Message]] = deque()
        self._in_flight: deque[Command] = deque()
        self._orders = self._venues[0]["lane"]["trader"]["orders"]
        self._legs: list[_LegBooks] = []
        self._limit_ns = 0
        self._shows_rival = False

    @property
    def has_shown_quote(self) -> bool:
        """Whether the trader has been given a book with a bid and an ask."""
        return bool(paper.has_shown_quote(self._venues))

    def post(self, time_ns: int, message: Message) -> None:
        """Have a call made to the trader after the events up to a time, and as late as it hears of those."""
        self._posted.append((time_ns - self.offset_ns, message))

    def forget(self, event_count: int) -> None:
        """Note that the tape has dropped so many of its oldest events."""
        self._book["cursor"] -= event_count
        self._book["sides"]["met_until"] -= event_count

    def step(self, limit_ns: int) -> int:
        """Do the next thing that is due by a time, and give the time of that. If nothing is, give ``NEVER_NS``."""
        heard_ns, is_event, is_news = paper.look_ahead(self._venues, self._posted_ns)
        heard_ns = NEVER_NS if heard_ns >= UNBOUNDED else heard_ns + self.offset_ns
        wake_ns = self.trader.wake_ns
        if min(heard_ns, wake_ns) > limit_ns:
            return NEVER_NS
        if wake_ns < heard_ns:
            self._send(self.trader.on_time(wake_ns))
            return wake_ns
        if is_event:
            self._limit_ns = limit_ns
            self._send(self.trader.on_relay(heard_ns, self))
        elif is_news:
            self._report(heard_ns)
        else:
            self._send(self._posted.popleft()[1](heard_ns))
        return heard_ns

    @property
    def _posted_ns(self) -> int:
        return self._posted[0][0] if self._posted else UNBOUNDED

    def write(self, feeds: Records, origin_ns: int, time_ns: int, until_ns: int) -> tuple[int, int]:
        """Hand the trader a run of events, as a :class:`~lob_gym.live.relay.Relay` does."""
        if self._shows_rival:
            self._shows_rival = False
            return paper.relay_rival(self._venues, feeds, time_ns - origin_ns), time_ns
        offset_ns = self.offset_ns
        until_ns = min(until_ns, self._limit_ns)
        status, last_ns = paper.relay_events(
            self._venues,
            feeds,
            offset_ns - origin_ns,
            time_ns - offset_ns,
            until_ns - offset_ns,
            self._posted_ns,
        )
        return status, last_ns + offset_ns

    def confirm_book(self, time_ns: int) -> list[Command]:
        """Tell the trader that the book is as it was, so that it does not take the feed for stale."""
        self._limit_ns = time_ns
        return self.trader.on_relay(time_ns, self)

    def _show_rival(self, time_ns: int) -> None:
        self._shows_rival = True
        self._send(self.trader.on_relay(time_ns, self))

    def start(self, time_ns: int, side: Sides, size: float | None) -> None:
        """Give the trader an order, by default of the task's size. All that was due by then must have been done."""
        self._legs = [_LegBooks() for _ in range(MOST_ORDERS)]
        shares = 0 if size is None else size_units(size, self._instrument.info)
        shares = paper.begin_order(self._venues, SIGNS.get(side, 1), shares, time_ns - self.offset_ns)
        self._send(self.trader.start(time_ns, side, self._instrument.quantity(shares)))

    def end(self, time_ns: int) -> Records:
        """Close the books on an order that the trader has ended. Give a copy of them, for :func:`review`."""
        self._in_flight.clear()
        if paper.end_order(self._venues):
            self._show_rival(time_ns)
        return self._venues.copy()

    def _send(self, commands: list[Command]) -> None:
        info = self._instrument.info
        for command in commands:
            leg = self._legs[command.leg]
            if (
                command.kind == "place"
            ):  # the trader has heard of every fill of the leg's earlier venue orders
                leg.filled_before = sum(leg.filled.values())
                leg.filled[command.order_id] = 0
            limit = UNBOUNDED
            if command.kind == "cancel":
                limit = WITHDRAWN
            elif command.price is not None:
                limit = SIGNS[command.side] * round(command.price * info.price_scale)
            quantity = leg.filled_before + round(command.size / info.size_step)
            sent_ns = command.time_ns - self.offset_ns
            paper.send_command(self._venues, sent_ns, command.leg, limit, quantity, command.post_only)
            self._in_flight.append(command)

    def _report(self, time_ns: int) -> None:
        """Let messages arrive, and report in the order in which things happened."""
        trader = self.trader
        arrived_count, has_rival_changed = paper.play_news(self._venues)
        arrived = [self._in_flight.popleft() for _ in range(arrived_count)]
        fills = self._log[: self._account["fill_count"]][["shares", "price", "passive", "tag"]].tolist()
        self._account["fill_count"] = 0
        rejected = self._find_rejected(arrived) if trader.playbook.task.quoting else []
        self._report_fills(time_ns, [fill for fill in fills if fill[2]])
        for command in arrived:
            leg = self._legs[command.leg]
            if command in rejected and command.kind == "place":
                self._send(trader.on_reject(time_ns, command.request_id, "it would have taken"))
            elif command not in rejected and command.kind != "cancel" and command.order_id != leg.rejected_id:
                leg.open_id = command.order_id
                self._send(trader.on_ack(time_ns, command.request_id))
        self._report_fills(time_ns, [fill for fill in fills if not fill[2]])
        for command in arrived:
            if command.kind == "cancel" or (command in rejected and command.kind == "amend"):
                filled = self._instrument.quantity(self._legs[command.leg].filled[command.order_id])
                self._send(trader.on_cancel(time_ns, command.order_id, filled))
        if has_rival_changed:
            self._show_rival(time_ns)

    def _find_rejected(self, arrived: list[Command]) -> list[Command]:
        """Find the commands that have just left a leg with no order, as its quote would have taken."""
        rejected = []
        for slot, leg in enumerate(self._legs):
            count = int(self._orders[slot]["rejections"])
            if count > leg.rejections and not self._orders[slot]["resting"]:
                command = [each for each in arrived if each.leg == slot and each.kind != "cancel"][-1]
                rejected.append(command)
                leg.rejected_id = command.order_id
                paper.void_messages(self._venues, slot)
            leg.rejections = count
        return rejected

    def _report_fills(self, time_ns: int, fills: list[tuple[int, float, int, int]]) -> None:
        instrument = self._instrument
        for shares, signed_price, passive, slot in fills:
            leg = self._legs[slot]
            leg.filled[leg.open_id] += shares
            price = max(1.0, abs(signed_price)) / instrument.info.price_scale  # impact can take a sale to 0
            size = instrument.quantity(shares)
            self._send(self.trader.on_fill(time_ns, leg.open_id, price, size, passive=bool(passive)))


def review(books: Records, decisions: int) -> tuple[Any, int]:
    """Give an ended order's ``OUTCOME`` as of its deadline, and twice the mid then. The tape must have reached it."""
    mid2 = paper.review_order(books, decisions)
    return books[0]["outcome"], mid2
