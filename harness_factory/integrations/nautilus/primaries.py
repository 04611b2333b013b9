"""A primary order, which stays with the algorithm while its children go to the venue.

Its quantity stays the whole order. Nautilus can take each child off its primary, but gives nothing back when one is
cancelled, and allows no child to take all that is left.
"""

from typing import Any

from nautilus_trader.core.uuid import UUID4
from nautilus_trader.execution.algorithm import ExecAlgorithm
from nautilus_trader.model.enums import ContingencyType, OrderType, TimeInForce
from nautilus_trader.model.events import OrderCanceled, OrderDenied
from nautilus_trader.model.objects import Quantity
from nautilus_trader.model.orders import Order

_EXECUTION_ENGINE = "ExecEngine.process"
"""Where an order event is sent, to be applied and then published to the order's strategy."""


def why_unworkable(primary: Order) -> str:
    """Say why no policy can work an order, or give an empty string."""
    if primary.order_type != OrderType.MARKET:
        return "a policy completes its order by the deadline, so it takes market orders; collar_bps bounds the price"
    if primary.time_in_force not in (TimeInForce.GTC, TimeInForce.DAY):
        return "a policy takes its whole horizon, so the time in force must be GTC or DAY"
    if primary.is_quote_quantity:
        return "the quantity must be in the instrument's own units, and not in the quote currency"
    if primary.contingency_type != ContingencyType.NO_CONTINGENCY:
        return "a policy works single orders, and none that is linked to another"
    return ""


def children_of(algorithm: ExecAlgorithm, primary: Order) -> list[Order]:
    """List the orders that have been spawned from a primary order."""
    family = algorithm.cache.orders_for_exec_spawn(primary.client_order_id)
    return [order for order in family if order.is_spawned]


def unsent_quantity(algorithm: ExecAlgorithm, primary: Order) -> Quantity:
    """Work out how much of a primary order has neither filled nor is open in a child."""
    whole = primary.quantity
    children = children_of(algorithm, primary)
    sent = sum(child.filled_qty.raw if child.is_closed else child.quantity.raw for child in children)
    return Quantity.from_raw(max(0, whole.raw - sent), whole.precision)


def close(algorithm: ExecAlgorithm, primary: Order) -> None:
    """Tell a primary order's strategy that no more of it will be sent."""
    if not primary.is_closed:
        fields = _common_fields(algorithm, primary)
        event = OrderCanceled(**fields, venue_order_id=None, account_id=None, ts_event=fields["ts_init"])
        algorithm.msgbus.send(_EXECUTION_ENGINE, event)


def deny(algorithm: ExecAlgorithm, primary: Order, reason: str) -> None:
    """Tell a primary order's strategy why none of it will be sent."""
    algorithm.log.error(f"Cannot work {primary.client_order_id}: {reason}")
    algorithm.msgbus.send(_EXECUTION_ENGINE, OrderDenied(**_common_fields(algorithm, primary), reason=reason))


def _common_fields(algorithm: ExecAlgorithm, primary: Order) -> dict[str, Any]:
    return {
        "trader_id": primary.trader_id,
        "strategy_id": primary.strategy_id,
        "instrument_id": primary.instrument_id,
        "client_order_id": primary.client_order_id,
        "event_id": UUID4(),
        "ts_init": algorithm.clock.timestamp_ns(),
    }
