"""Working a trader's orders: their decisions and deadlines, their messages to the venue, and its reports."""

from __future__ import annotations

from concurrent.futures import Executor
from dataclasses import dataclass, field

from lob_gym.data.layout import NS, PRICE, SIZE
from lob_gym.errors import DataError, SettingError
from lob_gym.live.commands import NEVER_NS, Command, Sides
from lob_gym.live.deciding import Decider
from lob_gym.live.engine import Engine
from lob_gym.live.goals import goal_of, room_for
from lob_gym.live.instrument import Instrument
from lob_gym.live.kernels import working
from lob_gym.live.orders import NO_LANE, Fill, Leg, Markout, ParentOrder, Progress
from lob_gym.live.own_shares import OwnShares
from lob_gym.live.playbook import Playbook
from lob_gym.live.settings import LiveSettings
from lob_gym.live.venue_orders import NO_TERMS, Request, Terms, Wire
from lob_gym.sim.kernels.layout import UNBOUNDED, WITHDRAWN
from lob_gym.sim.units import size_units
from lob_gym.tasks.task import MARKOUT_NS

MOST_WORKING = 1000
MOST_REMEMBERED = 200
"""So many ended orders are kept, for reports that come late."""
_STOPPED = "It was stopped."
_LEAST_COLLAR_TICKS = 5
_POLL_NS = 10_000_000
"""How often the trader asks to be called while the agent thinks on another thread."""


@dataclass(slots=True)
class Books:
    """All that a desk remembers, apart from its engine.

    Attributes:
        wire: The link to the venue.
        own_bids: Our shares among the feed's bids.
        own_asks: Our shares among its asks.
        orders: Every order that is being worked, and the latest that have ended, by id.
        active: The ids of those that still have a lane.
        parents: The order that each request was for, by the request's id.
        last_id: That of the latest order.
    """

    wire: Wire
    own_bids: OwnShares
    own_asks: OwnShares
    orders: dict[int, ParentOrder] = field(default_factory=dict)
    active: list[int] = field(default_factory=list)
    parents: dict[int, int] = field(default_factory=dict)
    last_id: int = 0


class Desk:
    """Works orders by a policy. It is told the time, and whether the feed can be trusted.

    Attributes:
        goal: What each order must have done by its end.
        commands: Those that have been decided, and not yet handed to the user.
        resume_ns: Before which nothing is sent. A trader that is called late plays the policy up to the present, and
            then sends only what that still wants.
    """

    def __init__(
        self, playbook: Playbook, instrument: Instrument, settings: LiveSettings, executor: Executor | None
    ) -> None:
        task = playbook.task
        info = instrument.info
        self.engine = Engine(playbook, instrument)
        self.decider = Decider(playbook, instrument, self.engine, executor)
        self.commands: list[Command] = []
        self.resume_ns = 0
        wire = Wire(
            amends=task.amend,
            patience_ns=round(settings.patience * NS),
            usual_round_trip_ns=round(task.total_latency * NS),
            confirms_cancels=settings.confirms_cancels,
        )
        tolerance = instrument.ticks.low_tick / info.price_scale / 2
        self.books = Books(
            wire, OwnShares(tolerance, info.size_step / 2), OwnShares(tolerance, info.size_step / 2)
        )
        self.goal = goal_of(task)
        self._is_quoting = task.quoting
        self._playbook = playbook
        self._instrument = instrument
        self._settings = settings
        self._scale = info.price_scale

    @property
    def hides_own_shares(self) -> bool:
        """Whether our orders are being taken out of the feed."""
        return self._settings.feed_shows_orders and self.books.wire.acknowledges

    def adopt(self, books: Books) -> None:
        """Go on from a saved desk's books, under this desk's own settings."""
        books.wire.amends = self.books.wire.amends
        books.wire.patience_ns = self.books.wire.patience_ns
        books.wire.confirms_cancels = self.books.wire.confirms_cancels
        self.books = books

    def start(self, time_ns: int, side: Sides, size: float) -> ParentOrder:
        """Begin an order on the book as it stands. Its first decision is due at once."""
        books = self.books
        task = self._playbook.task
        if len(books.active) >= MOST_WORKING:
            raise SettingError(f"a trader works at most {MOST_WORKING:,} orders at once")
        if self._is_quoting and any(books.orders[number].status == "working" for number in books.active):
            raise SettingError(
                "the trader is making a market already, and a second would pass its inventory's limit"
            )
        shares = size_units(size, self._instrument.info)
        least, most = task.sizes
        unit_size = max(1, round(most / self._instrument.info.size_step)) if least <= size <= most else shares
        signs = self.goal.signs(side)
        bid, ask = self.engine.tape.touch
        progress = Progress(
            size=shares,
            most=self.goal.most_traded(shares),
            legs=[
                Leg(slot, sign, self._collar(sign, ask if sign > 0 else bid))
                for slot, sign in enumerate(signs)
            ],
            lane=self.engine.begin(signs[0], shares, unit_size, time_ns),
            decision_ns=time_ns,
            give_up_ns=time_ns + task.horizon_ns + round(self._settings.grace * NS),
        )
        if self._playbook.view.history and task.reward == "markout":
            progress.marking_ns = time_ns + task.horizon_ns
        books.last_id += 1
        order = ParentOrder(books.last_id, side, size, time_ns, (bid + ask) / 2 / self._scale, progress)
        books.orders[order.id] = order
        books.active.append(order.id)
        return order

    def _collar(self, sign: int, far: int) -> int:
        ticks = self._instrument.ticks
        tick = int(ticks.at(far))
        room = max(_LEAST_COLLAR_TICKS * tick, int(far * self._settings.collar_bps / 1e4))
        price = max(ticks.low_tick, far + sign * room)
        limit = sign * price
        return limit - limit % int(ticks.at(price))

    def stop(self, order: ParentOrder, time_ns: int) -> None:
        """Withdraw an order for good."""
        if order.status == "working":
            order.progress.give_up_ns = min(order.progress.give_up_ns, time_ns)
            order.note(_STOPPED)

    def assume_answers(self, time_ns: int) -> None:
        """Count the requests that are due, and whose answers are not awaited, as carried out."""
        wire = self.books.wire
        if wire.acknowledges and wire.confirms_cancels:
            return
        for order_id in self.books.active:
            progress = self.books.orders[order_id].progress
            for leg in progress.legs:
                while leg.venue.assume_next(wire, time_ns):
                    self._show_terms(progress, leg)

    def reprice(self, time_ns: int) -> None:
        """Price every order anew, once the feed can be trusted again."""
        engine = self.engine
        for order_id in self.books.active:
            progress = self.books.orders[order_id].progress
            if progress.decisions and engine.lanes["is_working"][progress.lane]:
                working.reprice(engine.feeds, progress.lane, time_ns - engine.origin_ns)

    def attend(self, time_ns: int, fault: str, is_closed: bool) -> int:
        """Do all that is due for each order, and return when more will be.

        Args:
            time_ns: The time.
            fault: Why the feed cannot be trusted, if it cannot. No order then rests.
            is_closed: Whether this time's stamp has been closed. Until then, its decisions wait.
        """
        if self.decider.is_thinking and is_closed:
            self.decider.collect(time_ns)
        next_ns = NEVER_NS
        for order_id in list(self.books.active):
            order = self.books.orders[order_id]
            if time_ns >= order.progress.marking_ns:
                order.progress.marking_ns = NEVER_NS
                order.progress.markout_reward = working.read_markout_reward(
                    self.engine.feeds, order.progress.lane
                )
            next_ns = min(next_ns, order.progress.marking_ns)
            if order.status == "working":
                next_ns = min(next_ns, self._work(order, time_ns, fault, is_closed))
            if order.status != "working" or order.progress.markouts:
                next_ns = min(next_ns, self._settle(order, time_ns))
        if self.decider.is_thinking:
            next_ns = min(next_ns, time_ns + _POLL_NS)
        return min(next_ns, self.engine.due_ns)

    def _work(self, order: ParentOrder, time_ns: int, fault: str, is_closed: bool) -> int:
        progress = order.progress
        is_over = self._send(order, time_ns, fault)
        if is_closed and time_ns >= progress.decision_ns:
            if progress.decisions < self._playbook.task.decisions:
                self.decider.decide(order, time_ns)
            else:
                self._end_policy(progress)
                progress.is_closing = True
            is_over = self._send(order, time_ns, fault)
        if is_over and not progress.is_at_venue:
            self._end(order, time_ns)
        next_ns = min(progress.decision_ns, NEVER_NS if is_over else progress.give_up_ns)
        if time_ns < self.resume_ns:
            return min(next_ns, self.resume_ns)
        for leg in progress.legs:
            next_ns = min(next_ns, leg.venue.next_timer_ns(self.books.wire, time_ns))
        return next_ns

    def _end_policy(self, progress: Progress) -> None:
        progress.decision_ns = NEVER_NS
        working.stop_guards(self.engine.feeds, progress.lane)

    def _want(self, leg: Leg, terms: Terms) -> None:
        if terms != leg.wanted:
            leg.wanted = terms
            leg.is_collared = terms.limit == UNBOUNDED and self._passes_collar(leg, terms.size)

    def _passes_collar(self, leg: Leg, size: int) -> bool:
        """Tell whether the book shows a price beyond the collar before it shows enough to fill a crossing."""
        tape = self.engine.tape
        left = size - leg.venue.filled
        for level in tape.arrays["books"][-2, (1 + leg.sign) // 2].tolist():
            if left <= 0 or not level[SIZE]:
                return False
            if leg.sign * level[PRICE] > leg.collar:
                return True
            left -= level[SIZE]
        return False

    def _send(self, order: ParentOrder, time_ns: int, fault: str) -> bool:
        """Send what brings the venue closer to what the policy wants. Tell whether the order is to trade no more."""
        progress = order.progress
        if progress.is_closing:
            wishes = list(enumerate(self.goal.closing_terms(progress)))
        else:
            wishes = self.engine.take_wishes(progress.lane)
        is_over = time_ns >= progress.give_up_ns or self.goal.is_met(progress)
        if is_over and progress.decision_ns < NEVER_NS:
            self._end_policy(progress)
        for slot, terms in wishes:
            self._want(progress.legs[slot], terms)
        for leg in progress.legs:
            self._send_leg(order, leg, time_ns, fault, is_over)
            self._show_awaited(progress, leg)
        return is_over

    def _send_leg(self, order: ParentOrder, leg: Leg, time_ns: int, fault: str, is_over: bool) -> None:
        """Send one leg's next request, if it has one, within the collar and the room that the others leave."""
        if time_ns < self.resume_ns:
            if is_over or leg.wanted.limit != leg.venue.asked_for.limit:
                order.note("The trader was called late, so it sent only what was still wanted by then.")
            return
        terms = leg.wanted
        if is_over or fault:
            terms = NO_TERMS
            if fault:
                order.note(f"It was withdrawn for a while, as {fault}.")
        elif leg.is_collared or leg.collar < terms.limit < UNBOUNDED:
            terms = Terms(leg.collar, terms.size)
            order.note("The collar held its price back.")
        if len(order.progress.legs) > 1:
            terms = Terms(terms.limit, min(terms.size, room_for(order.progress, leg)))
        was_cancelling = leg.venue.is_cancelling
        request = leg.venue.next_request(self.books.wire, terms, time_ns)
        if request:
            if was_cancelling:
                order.note("A cancel was sent again, as on_cancel had not confirmed it in time.")
            self.books.parents[request.id] = order.id
            self.commands.append(self._command(order, leg, request))
        if self._settings.feed_shows_orders:
            self._claim(leg, time_ns)

    def _command(self, order: ParentOrder, leg: Leg, request: Request) -> Command:
        limit, size = request.terms
        return Command(
            request.kind,
            request.order_id,
            leg.side,
            None if limit == UNBOUNDED else leg.sign * limit / self._scale,
            self._instrument.quantity(size),
            request.sent_ns,
            request.id,
            order.id,
            leg.sign * leg.collar / self._scale,
            self._is_quoting and not order.progress.is_unquoted,
            leg.slot,
        )

    def _claim(self, leg: Leg, time_ns: int) -> None:
        """Tell the feed's filter of any change in the shares that a leg has asked to rest."""
        old = leg.claimed
        new = leg.venue.asked_for
        if new == old:
            return
        leg.claimed = new
        own = self.books.own_bids if leg.sign > 0 else self.books.own_asks
        changes = (
            [(new.limit, new.size - old.size)] if new.limit == old.limit else [(old.limit, -old.size), new]
        )
        for limit, shares in changes:
            if WITHDRAWN < limit < UNBOUNDED:
                size = shares * self._instrument.info.size_step
                own.claim(leg.sign * limit / self._scale, size, time_ns, self.books.wire.patience_ns)

    def _show_terms(self, progress: Progress, leg: Leg) -> None:
        """Let the policy see any change in the terms that the venue is known to have."""
        terms = leg.venue.in_force
        if terms != leg.shown and progress.lane != NO_LANE:
            leg.shown = terms
            working.note_terms(self.engine.feeds, progress.lane, leg.slot, terms.limit, terms.size)
        self._show_awaited(progress, leg)

    def _show_awaited(self, progress: Progress, leg: Leg) -> None:
        """A market maker's guards send a quote again if it is not in force, so they must know what is on its way."""
        if self._is_quoting and progress.lane != NO_LANE:
            self.engine.note_awaited(progress.lane, leg.slot, not leg.is_settled)

    def _end(self, order: ParentOrder, time_ns: int) -> None:
        progress = order.progress
        order.status = "stopped" if _STOPPED in order.notes else "incomplete"
        if self.goal.is_met(progress):
            order.status = "filled"
        progress.settle_ns = time_ns + round(self._settings.grace * NS)
        self._write_figures(order)

    def _write_figures(self, order: ParentOrder) -> None:
        """Write an ended order's cost and fees, if every fill that the venue has told of has been reported."""
        if order.progress.lacks_fills:
            order.cost_bps = None
            order.fees = None
            order.pnl = None
            return
        outcome = self.engine.outcome(order.progress.lane, order.progress.markout_sum)
        order.cost_bps = float(outcome["shortfall_bps"][0])
        order.fees = float(outcome["fees"][0])
        if self._is_quoting:
            order.pnl = float(outcome["pnl"][0])

    def _settle(self, order: ParentOrder, time_ns: int) -> int:
        """Read the markouts that are due. Free the lane of an order whose figures are final. Return the next time."""
        progress = order.progress
        while progress.markouts and progress.markouts[0].due_ns <= time_ns:
            markout = progress.markouts.pop(0)
            move = sum(self.engine.tape.touch) / markout.mid2 - 1
            progress.markout_sum += markout.shares * move
        if progress.markouts:
            return progress.markouts[0].due_ns
        if order.status == "working" or progress.marking_ns < NEVER_NS:
            return NEVER_NS
        if progress.lacks_fills:
            if time_ns < progress.settle_ns:
                return progress.settle_ns
            order.note("Its cost is unknown, as some of its fills were not reported in time.")
        elif self._playbook.view.history:
            outcome = self.engine.outcome(progress.lane, progress.markout_sum)
            if progress.markout_reward is not None:
                outcome["episode_return"] = progress.markout_reward
            self.engine.remember(outcome)
        self.engine.free(progress.lane)
        progress.lane = NO_LANE
        self.books.active.remove(order.id)
        self._forget_old_orders()
        return NEVER_NS

    def _forget_old_orders(self) -> None:
        books = self.books
        if len(books.orders) > len(books.active) + MOST_REMEMBERED:
            oldest = next(order for order in books.orders.values() if order.progress.lane == NO_LANE)
            del books.orders[oldest.id]
            for leg in oldest.progress.legs:
                for request_id in leg.venue.requests:
                    del books.parents[request_id]

    def order_of(self, request_id: int, is_place: bool) -> ParentOrder | None:
        """Find the order that a request was for, or give ``None`` if that has been forgotten."""
        books = self.books
        order = books.orders[books.parents[request_id]] if request_id in books.parents else None
        was_sent = request_id in range(1, books.wire.last_id + 1)
        if not was_sent or (
            is_place and order and request_id not in order.progress.leg_of(request_id).venue.orders
        ):
            name = "order_id" if is_place else "request_id"
            raise DataError(f"this trader has sent no command with the {name} {request_id!r}")
        return order

    def note_answer(self, is_acknowledgement: bool) -> None:
        """Note that the venue answers requests."""
        wire = self.books.wire
        wire.answers = True
        if is_acknowledgement and not wire.acknowledges:
            wire.acknowledges = True
            self.engine.tape.feed["tape"]["shows_impact"] = self._settings.feed_shows_orders

    def accept(self, order: ParentOrder, request_id: int) -> None:
        """Take an acknowledgement."""
        leg = order.progress.leg_of(request_id)
        leg.venue.accept(request_id)
        if self._is_quoting:  # a quote may stand for long without a fill, and rejections are usual
            leg.venue.failures = 0
        self._show_terms(order.progress, leg)

    def reject(self, order: ParentOrder, request_id: int, time_ns: int, reason: str) -> None:
        """Take a rejection."""
        leg = order.progress.leg_of(request_id)
        for request in leg.venue.orders[leg.venue.requests[request_id]].unanswered:
            if request.id == request_id and request.kind != "cancel":
                self._drop_refused_quote(leg, request.terms)
        leg.venue.reject(self.books.wire, request_id, time_ns)
        order.note(f"The venue rejected a request{': ' + reason[:200] if reason else ''}.")
        self._show_terms(order.progress, leg)

    def close(self, order: ParentOrder, order_id: int, filled: int, time_ns: int) -> None:
        """Take the venue's word that it no longer has an order."""
        leg = order.progress.leg_of(order_id)
        closed = leg.venue.orders[order_id]
        if order_id == leg.venue.open_id and closed.cancel_ns == NEVER_NS:
            # Some venues cancel a quote that would take, with an acknowledgement first or without.
            self._drop_refused_quote(
                leg, closed.unanswered[0].terms if closed.unanswered else closed.accepted
            )
        leg.venue.close(self.books.wire, order_id, filled, time_ns)
        self._count_fills(order)
        self._show_terms(order.progress, leg)
        if order.status != "working" and order.progress.lacks_fills:
            self._write_figures(order)

    def _drop_refused_quote(self, leg: Leg, refused: Terms) -> None:
        """As in the simulator, do not send a quote again at a price at which it was refused, until the policy does."""
        if self._is_quoting and refused.limit == leg.wanted.limit:
            leg.wanted = NO_TERMS

    def _count_fills(self, order: ParentOrder) -> None:
        order.filled = self._instrument.quantity(order.progress.filled)
        order.position = self._instrument.quantity(order.progress.position)

    def fill(self, order: ParentOrder, order_id: int, fill: Fill, shares: int, fill_id: str | None) -> None:
        """Take a fill of ``shares`` integer size units."""
        progress = order.progress
        engine = self.engine
        leg = progress.leg_of(order_id)
        if not leg.venue.fill(order_id, shares, fill_id):
            return
        order.fills.append(fill)
        self._count_fills(order)
        if progress.filled > progress.most:
            hint = " Give each a fill_id, so that a repeat counts once." if fill_id is None else ""
            order.note(f"Its fills add up to more than its size.{hint}")
        shares = min(shares, progress.most - progress.booked)
        if progress.lane == NO_LANE or not shares:
            return
        progress.booked += shares
        price = float(leg.sign * fill.price * self._scale)
        now_ns = fill.time_ns - engine.origin_ns
        mid2 = working.note_fill(engine.feeds, progress.lane, leg.slot, price, shares, fill.passive, now_ns)
        if fill.passive and self._playbook.view.history:
            progress.markouts.append(Markout(fill.time_ns + MARKOUT_NS, leg.sign * shares, mid2))
        self._show_terms(progress, leg)
        if order.status != "working":
            self._write_figures(order)

    def seems_passive(self, order: ParentOrder, order_id: int, price: float) -> bool:
        """Tell whether a fill is at a limit that its venue order has had, and so most likely one that rested."""
        leg = order.progress.leg_of(order_id)
        venue_order = leg.venue.orders[order_id]
        limits = [venue_order.accepted.limit, *(request.terms.limit for request in venue_order.unanswered)]
        return round(leg.sign * price * self._scale) in limits
