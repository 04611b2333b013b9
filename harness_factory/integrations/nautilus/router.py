"""Between one instrument's live trader and Nautilus: commands become child orders, and their events become reports.

Nautilus's events do not name the request that they answer. So a child has at most one placement or amendment on its
way, and the newest amendment waits for that answer. A cancel does not wait.
"""

import collections
from collections.abc import Iterable
from dataclasses import dataclass, field

from nautilus_trader.execution.algorithm import ExecAlgorithm
from nautilus_trader.model import events
from nautilus_trader.model.enums import LiquiditySide, OrderSide
from nautilus_trader.model.identifiers import ClientOrderId
from nautilus_trader.model.instruments import Instrument
from nautilus_trader.model.objects import Price, Quantity
from nautilus_trader.model.orders import Order

from harness_factory.integrations.nautilus import primaries
from lob_gym.live import Command, LiveTrader
from lob_gym.live.commands import Side

_PASSIVE = {LiquiditySide.MAKER: True, LiquiditySide.TAKER: False}


@dataclass
class Child:
    """A child order, and the trader's commands for it.

    Attributes:
        name: Its client order id.
        terms: The last placement or amendment that the venue took, or the placement until it has.
        sent: The placement or amendment that has had no answer.
        waiting: The command that is sent next.
        cancel_id: The request id of the last cancel that was sent, or 0.
    """

    name: str
    terms: Command
    sent: Command | None
    waiting: Command | None = None
    cancel_id: int = 0


@dataclass
class Ledger:
    """Which of Nautilus's orders are which of the trader's.

    Attributes:
        primaries: The client order id of each order in ``trader.orders``, by its key there.
        working: The keys of those whose strategy has yet to be told that they have ended.
        children: By the ``order_id`` of their commands.
    """

    primaries: dict[int, str] = field(default_factory=dict)
    working: set[int] = field(default_factory=set)
    children: dict[int, Child] = field(default_factory=dict)


class Router:
    """Carries out one trader's commands, and reports to it what becomes of them."""

    def __init__(
        self, algorithm: ExecAlgorithm, instrument: Instrument, trader: LiveTrader, ledger: Ledger
    ) -> None:
        self.trader = trader
        self.ledger = ledger
        self._algorithm = algorithm
        self._instrument = instrument
        self._children = {child.name: child for child in ledger.children.values()}
        self._parent_ids = {name: parent_id for parent_id, name in ledger.primaries.items()}
        self._outbox: collections.deque[Command] = collections.deque()
        self._is_sending = False

    @property
    def _now_ns(self) -> int:
        return int(self._algorithm.clock.timestamp_ns())

    def _order(self, name: str) -> Order | None:
        return self._algorithm.cache.order(ClientOrderId(name))

    def parent_id(self, client_order_id: ClientOrderId) -> int | None:
        """Give a primary order's key in ``trader.orders``, if it has one."""
        parent_id = self._parent_ids.get(client_order_id.value)
        return parent_id if parent_id in self.trader.orders else None

    def start(self, primary: Order) -> None:
        """Begin to work a primary order.

        Raises:
            SettingError: If the trader refuses it.
        """
        side: Side = "buy" if primary.side == OrderSide.BUY else "sell"
        commands = self.trader.start(self._now_ns, side, primary.quantity.as_double())
        parent_id = next(reversed(self.trader.orders))
        self.ledger.primaries[parent_id] = primary.client_order_id.value
        self.ledger.working.add(parent_id)
        self._parent_ids[primary.client_order_id.value] = parent_id
        self._forget_old_orders()
        self.send(commands)

    def _forget_old_orders(self) -> None:
        ledger = self.ledger
        forgotten = ledger.primaries.keys() - self.trader.orders.keys() - ledger.working
        if not forgotten:
            return
        for parent_id in forgotten:
            del self._parent_ids[ledger.primaries.pop(parent_id)]
        for order_id, child in list(ledger.children.items()):
            if child.terms.parent_id in forgotten:
                del ledger.children[order_id]
                del self._children[child.name]

    def send(self, commands: Iterable[Command] = ()) -> None:
        """Carry out commands in their order, and close each primary order that has ended."""
        self._outbox.extend(commands)
        if (
            self._is_sending
        ):  # Nautilus may answer within the call that sends, and an answer may bring commands
            return
        self._is_sending = True
        try:
            while self._outbox:
                self._carry_out(self._outbox.popleft())
        finally:
            self._is_sending = False
        self._close_ended()

    def _carry_out(self, command: Command) -> None:
        child = self.ledger.children.get(command.order_id)
        if command.kind == "place":
            self._place(command)
        elif child:
            child.waiting = command
            self._send_waiting(child)

    def _terms(self, command: Command) -> tuple[Quantity, Price]:
        price = command.worst_price if command.price is None else command.price
        instrument = self._instrument
        return Quantity(command.size, instrument.size_precision), Price(price, instrument.price_precision)

    def _place(self, command: Command) -> None:
        algorithm = self._algorithm
        quantity, price = self._terms(command)
        primary = self._order(self.ledger.primaries[command.parent_id])
        if primary is None or primary.is_closed or quantity > primaries.unsent_quantity(algorithm, primary):
            reason = "the primary order does not have that much left"
            self._outbox += self.trader.on_reject(self._now_ns, command.request_id, reason)
            self._outbox += self.trader.on_cancel(self._now_ns, command.order_id, 0)
            return
        order = None
        # Nautilus numbers the children from 1 again after a restart.
        while order is None or algorithm.cache.order_exists(order.client_order_id):
            order = algorithm.spawn_limit(
                primary,
                quantity,
                price,
                time_in_force=primary.time_in_force,
                reduce_only=primary.is_reduce_only,
                tags=primary.tags,
                reduce_primary=False,
            )
        child = Child(order.client_order_id.value, terms=command, sent=command)
        self.ledger.children[command.order_id] = child
        self._children[child.name] = child
        algorithm.submit_order(order)

    def _send_waiting(self, child: Child) -> None:
        command = child.waiting
        order = self._order(child.name)
        if command is None or order is None or order.is_closed or order.is_active_local:
            return
        if command.kind == "cancel":
            child.waiting = None
            child.cancel_id = command.request_id
            self._cancel(order)
        elif child.sent is None and not order.is_pending_cancel:
            child.waiting = None
            child.sent = command
            quantity, price = self._terms(command)
            if (quantity, price) == (order.quantity, order.price):  # Nautilus would drop it without an answer
                self._acknowledge(child)
            elif quantity < order.quantity:  # Nautilus aborts if a fill that races this exceeds the new size
                self._refuse_amendment(child, "in Nautilus an order shrinks by a cancel and a new order")
            else:
                self._algorithm.modify_order(order, quantity, price)

    def _cancel(self, order: Order) -> None:
        if not (order.is_closed or order.is_pending_cancel):
            self._algorithm.cancel_order(order)

    def _close_ended(self) -> None:
        working = self.ledger.working
        for parent_id in [key for key in working if self.trader.orders[key].status != "working"]:
            if parent_id not in working:  # a strategy that heard of an earlier one has called back
                continue
            working.remove(parent_id)
            name = self.ledger.primaries[parent_id]
            for note in self.trader.orders[parent_id].notes:
                self._algorithm.log.warning(f"{name}: {note}")
            primary = self._order(name)
            if primary is not None:
                self.abandon(primary)

    def abandon(self, primary: Order) -> None:
        """Close a primary order that the trader is not working, and cancel any child that is still open."""
        for order in primaries.children_of(self._algorithm, primary):
            self._cancel(order)
        primaries.close(self._algorithm, primary)

    def report(self, event: events.OrderEvent, order: Order) -> None:
        """Tell the trader of an event of a primary order or of a child."""
        child = self._children.get(order.client_order_id.value)
        parent_id = self.parent_id(order.client_order_id)
        if child:
            self._report_answer(event, child, order)
            if isinstance(event, events.OrderFilled):
                self._report_fill(event, child)
            self._report_if_closed(child, order)
            self._send_waiting(child)
        elif parent_id in self.ledger.working and order.is_closed:
            self._outbox += self.trader.stop(self._now_ns, parent_id)
        self.send()

    def _report_answer(self, event: events.OrderEvent, child: Child, order: Order) -> None:
        sent = child.sent
        is_placing = sent is not None and sent.kind == "place"
        if isinstance(event, events.OrderAccepted | events.OrderFilled) and is_placing:
            self._acknowledge(child)
        elif isinstance(event, events.OrderUpdated):
            terms = (order.quantity, order.price)
            if sent and terms == self._terms(sent):
                self._acknowledge(child)
            elif terms != self._terms(child.terms):  # the venue or a strategy has changed it
                self._cancel(order)
        elif isinstance(event, events.OrderModifyRejected) and sent and not is_placing:
            self._refuse_amendment(child, event.reason)
        elif isinstance(event, events.OrderRejected | events.OrderDenied):
            self._outbox += self.trader.on_reject(self._now_ns, child.terms.order_id, event.reason)
        elif isinstance(event, events.OrderCancelRejected) and child.cancel_id and not order.is_closed:
            self._outbox += self.trader.on_reject(self._now_ns, child.cancel_id, event.reason)

    def _acknowledge(self, child: Child) -> None:
        assert child.sent
        child.terms = child.sent
        child.sent = None
        self._outbox += self.trader.on_ack(self._now_ns, child.terms.request_id)

    def _refuse_amendment(self, child: Child, reason: str) -> None:
        assert child.sent
        self._outbox += self.trader.on_reject(self._now_ns, child.sent.request_id, reason)
        child.sent = None
        if child.waiting and child.waiting.kind == "amend":  # with none left, the trader replaces the order
            self._outbox += self.trader.on_reject(self._now_ns, child.waiting.request_id, reason)
            child.waiting = None

    def _report_fill(self, fill: events.OrderFilled, child: Child) -> None:
        self._outbox += self.trader.on_fill(
            self._now_ns,
            child.terms.order_id,
            fill.last_px.as_double(),
            fill.last_qty.as_double(),
            fill.trade_id.value,
            _PASSIVE.get(fill.liquidity_side),
        )

    def _report_if_closed(self, child: Child, order: Order) -> None:
        if order.is_closed:
            filled = order.filled_qty.as_double()
            self._outbox += self.trader.on_cancel(self._now_ns, child.terms.order_id, filled)

    def catch_up(self, saved_ns: int) -> None:
        """Tell a restored trader what has happened since it was saved. Its orders are withdrawn until the next book."""
        trader = self.trader
        self._outbox += trader.on_gap(saved_ns)
        for parent_id in sorted(self.ledger.working):
            if not self._can_go_on(parent_id):
                self._outbox += trader.stop(self._now_ns, parent_id)
        for child in self.ledger.children.values():
            order = self._order(child.name)
            if order is None:
                self._outbox += trader.on_cancel(self._now_ns, child.terms.order_id, 0)
                continue
            for event in order.events:
                if isinstance(event, events.OrderFilled):
                    self._report_fill(event, child)
            self._report_if_closed(child, order)
        self.send()

    def _can_go_on(self, parent_id: int) -> bool:
        """Tell whether a primary order is still wanted, and has the very children that the saved state knows of."""
        primary = self._order(self.ledger.primaries[parent_id])
        if primary is None or primary.is_closed:
            return False
        known = {child.name for child in self._children.values() if child.terms.parent_id == parent_id}
        return known == {
            order.client_order_id.value for order in primaries.children_of(self._algorithm, primary)
        }
