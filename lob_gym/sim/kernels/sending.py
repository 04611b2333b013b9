"""Putting what a trader wants on the wire: as an amendment or, where there is none, as a cancel and a new order."""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.latency import arrival_ns, received_ns
from lob_gym.sim.kernels.layout import SENT, UNBOUNDED, WITHDRAWN
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.messages import last_due_ns, message_at, message_count, push_message

_SENT_BYTES = SENT.itemsize


@inline
def has_rungs(config: Record, trader: Record) -> bool:
    """Tell whether a trader works a ladder. For one with fewer slots, the compiler knows the answer."""
    return bool(len(trader.orders) > 2 and config.has_rungs)


@inline
def is_final(trader: Record, limit: int, quantity: int) -> bool:
    """Tell whether these terms cross for all that is left, after which no message can matter."""
    return bool(limit == UNBOUNDED and quantity == trader.size)


@inline
def _most_filled(config: Record, trader: Record, slot: int) -> int:
    """Give the most that an order can come to have filled, by its terms now and by those on their way."""
    order = trader.orders[slot]
    most = order.quantity if order.resting else order.filled
    if not config.amends and order.cancelling and order.wanted.limit != WITHDRAWN:
        most = max(most, order.wanted.quantity)
    for place in range(message_count(trader.wire)):
        message = message_at(trader.wire, place)
        if message.slot == slot and message.limit != WITHDRAWN:
            most = max(most, message.quantity)
    return int(most)


@routine
def room_for(config: Record, trader: Record, slot: int) -> int:
    """Give the largest quantity that one child of a ladder may have, so that no race can overfill the parent."""
    room = trader.size
    for other in range(len(trader.orders)):
        if other != slot:
            room -= _most_filled(config, trader, other)
    return int(room)


@inline
def send(
    config: Record,
    tape: Record,
    trader: Record,
    sent_ns: int,
    slot: int,
    limit: int,
    quantity: int,
    inside: bool,
) -> None:
    """Ask for one of a trader's orders to have a limit and a quantity, which includes what has filled."""
    if has_rungs(config, trader):
        quantity = min(quantity, room_for(config, trader, slot))
    if config.amends:
        transmit(config, tape, trader, sent_ns, slot, limit, quantity, inside)
    else:
        _replace(config, tape, trader, sent_ns, slot, limit, quantity, inside)


@inline
def transmit(
    config: Record,
    tape: Record,
    trader: Record,
    sent_ns: int,
    slot: int,
    limit: int,
    quantity: int,
    inside: bool,
) -> None:
    """Put a message on the wire. It never overtakes an earlier one."""
    due_ns = max(arrival_ns(config, tape, trader, sent_ns), last_due_ns(trader.wire))
    push_message(trader.wire, due_ns, slot, limit, quantity, inside)
    if trader.sent_log:
        entry = array_at(trader.sent_log, (1,), SENT)[0]
        entry.sent_ns = sent_ns
        entry.due_ns = due_ns
        entry.limit = limit
        entry.quantity = quantity
        entry.slot = slot
        trader.sent_log += _SENT_BYTES


@routine
def _replace(
    config: Record,
    tape: Record,
    trader: Record,
    sent_ns: int,
    slot: int,
    limit: int,
    quantity: int,
    inside: bool,
) -> None:
    """Cancel an order that may be live, and note what is to take its place. With no such order, send that now."""
    order = trader.orders[slot]
    wanted = order.wanted
    if limit == wanted.limit and (quantity == wanted.quantity or limit == WITHDRAWN):
        return
    if is_final(trader, wanted.limit, wanted.quantity):
        return
    may_be_live = wanted.limit != WITHDRAWN and order.filled < wanted.quantity
    wanted.due_ns = sent_ns
    wanted.limit = limit
    wanted.quantity = quantity
    wanted.inside = inside
    if order.cancelling:
        return
    if may_be_live:
        order.cancelling = 1
        transmit(config, tape, trader, sent_ns, slot, WITHDRAWN, quantity, False)
    elif limit != WITHDRAWN:
        transmit(config, tape, trader, sent_ns, slot, limit, quantity, inside)


@routine
def follow_cancel(config: Record, tape: Record, trader: Record, message: Record, time_ns: int) -> None:
    """If a message that has just arrived was the cancel that a replacement waits for, send that once it is heard of."""
    slot = message.slot
    order = trader.orders[slot]
    if message.limit != WITHDRAWN:
        return
    order.cancelling = 0
    wanted = order.wanted
    if wanted.limit != WITHDRAWN and wanted.quantity > order.filled:
        sent_ns = max(wanted.due_ns, received_ns(config, tape, trader, time_ns))
        transmit(config, tape, trader, sent_ns, slot, wanted.limit, wanted.quantity, wanted.inside != 0)
