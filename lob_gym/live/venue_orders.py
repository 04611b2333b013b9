"""From what a policy wants to what the venue is sent, on a wire on which reports race, repeat and come late.

Two rules keep an order from trading more than its size. At most one venue order is open at a time. And an order counts
as closed only once its last fill is known: from the venue's word, or because it has filled as far as it ever could.

The venue is taken to carry out requests in the order sent. Prices are signed and sizes are integers, as in the kernels.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from lob_gym.live.commands import NEVER_NS, Kind
from lob_gym.sim.kernels.layout import UNBOUNDED, WITHDRAWN
from lob_gym.tasks.task import IN_FLIGHT

_FIRST_RETRY_NS = 10_000_000
_MOST_UNANSWERED = IN_FLIGHT // 2


class Terms(NamedTuple):
    """An order's limit, which may be ``UNBOUNDED`` or ``WITHDRAWN``, and its size with what has filled."""

    limit: int
    size: int


NO_TERMS = Terms(WITHDRAWN, 0)


class Request(NamedTuple):
    """A message to the venue."""

    id: int
    kind: Kind
    order_id: int
    terms: Terms
    sent_ns: int


@dataclass(slots=True)
class Wire:
    """What is known of the link to the venue, which all of a trader's orders share.

    Attributes:
        amends: Whether the venue can change an order.
        patience_ns: How long a request may go without an answer.
        usual_round_trip_ns: After which a request counts as carried out, while the venue is not known to answer.
        confirms_cancels: Whether a cancel counts only once the venue has confirmed it.
        answers: Whether the venue has answered any request. Silence is then a fault.
        acknowledges: Whether it has acknowledged one. No order or amendment is then assumed.
        last_id: That of the latest request.
    """

    amends: bool
    patience_ns: int
    usual_round_trip_ns: int
    confirms_cancels: bool
    answers: bool = False
    acknowledges: bool = False
    last_id: int = 0

    def assumed_ns(self, request: Request) -> int:
        """Give the time at which a request counts as carried out without an answer."""
        is_awaited = self.confirms_cancels if request.kind == "cancel" else self.acknowledges
        return NEVER_NS if is_awaited else request.sent_ns + self.usual_round_trip_ns


@dataclass(slots=True)
class VenueOrder:
    """One order at the venue, through all its amendments.

    Attributes:
        id: That of the request which placed it.
        accepted: The latest terms that the venue is known to have taken.
        largest: The largest size that it may have had, apart from those of ``unanswered``.
        unanswered: Its requests that have had no answer, oldest first. Of its cancels, only the latest is kept.
        reported: The sum of its fills.
        final: What the venue said had filled when it closed the order.
        fill_ids: Those of its fills that had one.
        is_acknowledged: Whether the venue has said that it has it.
        is_in_doubt: Whether its terms are unknown, so that it must be cancelled.
        refuses_amendment: Whether the venue has rejected an amendment of it.
        changed_ns: When its last request was sent.
        cancel_ns: When a cancel was last sent.
    """

    id: int
    accepted: Terms = NO_TERMS
    largest: int = 0
    unanswered: list[Request] = field(default_factory=list)
    reported: int = 0
    final: int = 0
    fill_ids: set[str] = field(default_factory=set)
    is_acknowledged: bool = False
    is_in_doubt: bool = False
    refuses_amendment: bool = False
    changed_ns: int = 0
    cancel_ns: int = NEVER_NS

    @property
    def filled(self) -> int:
        """The most that is known to have filled."""
        return max(self.reported, self.final)

    @property
    def terms(self) -> Terms:
        """The terms that it has once the venue has carried out all that was sent, bar a cancel."""
        for request in reversed(self.unanswered):
            if request.kind != "cancel":
                return request.terms
        return self.accepted

    @property
    def most(self) -> int:
        """The most that it could fill."""
        return max([self.largest, *(request.terms.size for request in self.unanswered)])


@dataclass(slots=True)
class VenueOrders:
    """The venue orders that work one order of the user's.

    Attributes:
        orders: All of them, by id.
        open_id: That of the one which may be live, or 0.
        closed_filled: What the others have filled.
        requests: The order of each request, by the request's id.
        failures: How many rejections, and closings that we did not ask for, have come in a row.
        retry_ns: Before which nothing but a cancel is sent, because of those.
    """

    orders: dict[int, VenueOrder] = field(default_factory=dict)
    open_id: int = 0
    closed_filled: int = 0
    requests: dict[int, int] = field(default_factory=dict)
    failures: int = 0
    retry_ns: int = 0

    @property
    def filled(self) -> int:
        """All that is known to have filled."""
        return self.closed_filled + (self.orders[self.open_id].filled if self.open_id else 0)

    @property
    def most(self) -> int:
        """The most that they could come to have filled, without a further request."""
        if not self.open_id:
            return self.closed_filled
        order = self.orders[self.open_id]
        return self.closed_filled + max(order.most, order.filled)

    @property
    def is_cancelling(self) -> bool:
        """Whether a cancel has been sent, and not yet confirmed."""
        return bool(self.open_id) and self.orders[self.open_id].cancel_ns < NEVER_NS

    @property
    def in_force(self) -> Terms:
        """The terms that the venue is known to have, with a size that counts the fills of earlier orders."""
        if not self.open_id:
            return NO_TERMS
        accepted = self.orders[self.open_id].accepted
        return Terms(accepted.limit, self.closed_filled + accepted.size)

    @property
    def asked_for(self) -> Terms:
        """The limit and the open size that the venue will have, once it has carried out all that was sent."""
        order = self.orders.get(self.open_id)
        if order is None or order.cancel_ns < NEVER_NS:
            return NO_TERMS
        terms = order.terms
        return Terms(terms.limit, max(0, terms.size - order.filled))

    def next_request(self, wire: Wire, wanted: Terms, now_ns: int) -> Request | None:
        """Give the request, if any, that brings the venue closer to what is wanted, and count it as sent.

        Args:
            wire: The link to the venue.
            wanted: Its size counts the fills of all the venue orders.
            now_ns: The time.
        """
        terms = Terms(wanted.limit, wanted.size - self.closed_filled)
        order = self.orders.get(self.open_id)
        if order is None:
            if terms.limit == WITHDRAWN or terms.size <= 0 or now_ns < self.retry_ns:
                return None
            self.open_id = wire.last_id + 1
            self.orders[self.open_id] = VenueOrder(self.open_id)
            return self._send(wire, "place", terms, now_ns)

        current = order.terms
        if now_ns >= self._impatient_ns(wire, order):
            return self._send(wire, "cancel", current, now_ns)
        if order.cancel_ns < NEVER_NS:
            return None
        # An order that has shrunk and then filled may have filled further, before it shrank. A cancel finds out.
        if terms.limit == WITHDRAWN or order.is_in_doubt or order.filled >= min(terms.size, current.size):
            return self._send(wire, "cancel", current, now_ns)
        if terms == current or len(order.unanswered) >= _MOST_UNANSWERED:
            return None
        if wire.amends and not order.refuses_amendment and current.limit != UNBOUNDED:
            return self._send(wire, "amend", terms, now_ns)
        return self._send(wire, "cancel", current, now_ns)

    def _send(self, wire: Wire, kind: Kind, terms: Terms, now_ns: int) -> Request:
        order = self.orders[self.open_id]
        wire.last_id += 1
        request = Request(wire.last_id, kind, order.id, terms, now_ns)
        if kind == "cancel":
            order.cancel_ns = now_ns
            order.unanswered = [earlier for earlier in order.unanswered if earlier.kind != "cancel"]
        order.changed_ns = now_ns
        order.unanswered.append(request)
        self.requests[request.id] = order.id
        return request

    @staticmethod
    def _impatient_ns(wire: Wire, order: VenueOrder) -> int:
        """Give the time at which silence, or a crossing that has not ended, calls for a cancel or for another."""
        if order.cancel_ns < NEVER_NS:
            return order.cancel_ns + wire.patience_ns if wire.confirms_cancels else NEVER_NS
        if not wire.answers:
            return NEVER_NS
        if order.unanswered:
            return order.unanswered[0].sent_ns + wire.patience_ns
        return order.changed_ns + wire.patience_ns if order.accepted.limit == UNBOUNDED else NEVER_NS

    def next_timer_ns(self, wire: Wire, now_ns: int) -> int:
        """Give the next time at which something happens without a report."""
        order = self.orders.get(self.open_id)
        if order is None:
            return self.retry_ns if self.retry_ns > now_ns else NEVER_NS
        assumed_ns = wire.assumed_ns(order.unanswered[0]) if order.unanswered else NEVER_NS
        return min(assumed_ns, self._impatient_ns(wire, order))

    def assume_next(self, wire: Wire, now_ns: int) -> bool:
        """Count the oldest request as carried out, if it is due and no answer to it is awaited."""
        order = self.orders.get(self.open_id)
        if order is None or not order.unanswered or wire.assumed_ns(order.unanswered[0]) > now_ns:
            return False
        if order.unanswered[0].kind == "cancel":
            self._close(order)
        else:
            self._carry_out(order, order.unanswered[0].id)
        return True

    def accept(self, request_id: int) -> None:
        """Note that the venue has carried out a request, and so has dealt with all the earlier ones too."""
        order = self.orders[self.requests[request_id]]
        order.is_acknowledged = True
        self._carry_out(order, request_id)

    def _carry_out(self, order: VenueOrder, request_id: int) -> None:
        request = next((request for request in order.unanswered if request.id == request_id), None)
        if request is None or request.kind == "cancel":
            return
        answered = [earlier.terms.size for earlier in order.unanswered if earlier.id <= request_id]
        order.largest = max(order.largest, *answered)
        order.unanswered = [later for later in order.unanswered if later.id > request_id]
        order.accepted = request.terms
        self._close_if_complete(order)

    def reject(self, wire: Wire, request_id: int, now_ns: int) -> None:
        """Note that the venue has not carried out a request."""
        order = self.orders[self.requests[request_id]]
        if order.id != self.open_id:
            return
        request = next((request for request in order.unanswered if request.id == request_id), None)
        if request:
            order.unanswered.remove(request)
        if request_id == order.id:
            if not (order.is_acknowledged or order.filled):
                self._close(order)
                self._back_off(wire, now_ns)
        elif request is None:  # it had been taken as carried out, so the order's terms are no longer known
            order.is_in_doubt = True
        elif request.kind == "amend":
            order.refuses_amendment = True
            self._close_if_complete(order)

    def close(self, wire: Wire, order_id: int, filled: int, now_ns: int) -> None:
        """Note that the venue no longer has an order, of which ``filled`` had filled."""
        order = self.orders[order_id]
        self._update(order, order.reported, max(order.final, filled))
        if order.id == self.open_id:
            self._close(order)
            if order.cancel_ns == NEVER_NS and not order.filled:
                self._back_off(wire, now_ns)

    def fill(self, order_id: int, size: int, fill_id: str | None) -> bool:
        """Count a fill, and return false if it is a repeat."""
        order = self.orders[order_id]
        if fill_id is not None:
            if fill_id in order.fill_ids:
                return False
            order.fill_ids.add(fill_id)
        self.failures = 0
        self._update(order, order.reported + size, order.final)
        self._close_if_complete(order)
        return True

    def _update(self, order: VenueOrder, reported: int, final: int) -> None:
        before = order.filled
        order.reported = reported
        order.final = final
        if order.id != self.open_id:
            self.closed_filled += order.filled - before

    def _close_if_complete(self, order: VenueOrder) -> None:
        if order.id == self.open_id and order.filled >= order.most:
            self._close(order)

    def _close(self, order: VenueOrder) -> None:
        order.unanswered = []
        self.closed_filled += order.filled
        self.open_id = 0

    def _back_off(self, wire: Wire, now_ns: int) -> None:
        self.retry_ns = now_ns + min(wire.patience_ns, _FIRST_RETRY_NS << min(self.failures, 30))
        self.failures += 1
