"""The rungs of a ladder: children of a parent order that rest at the best few prices, beside its usual child.

They are the trader's orders from the second on. ``wanted.limit`` is the price that each was last sent to.
"""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import WITHDRAWN
from lob_gym.sim.kernels.orders import open_order
from lob_gym.sim.kernels.pricing import limit_of
from lob_gym.sim.kernels.sending import room_for, send
from lob_gym.tasks.actions import LADDER_RUNGS


@routine
def open_rungs(trader: Record) -> None:
    """Make each rung an order that has not been sent."""
    for order in trader.orders[1:]:
        open_order(order, trader.sign, 0)
        order.wanted.limit = WITHDRAWN


@inline
def withdraw_rungs(trader: Record) -> None:
    """Take every rung out of the book at once, as at the deadline."""
    for order in trader.orders[1:]:
        order.resting = 0


@inline
def best_resting_slot(trader: Record) -> int:
    """Give the slot of the usual child if that rests, or else of the rung with the best price, if any rests."""
    best = 0
    for slot in range(1, len(trader.orders)):
        order = trader.orders[slot]
        is_better = not trader.orders[best].resting or (best > 0 and order.price > trader.orders[best].price)
        if order.resting and is_better:
            best = slot
    return best


@inline
def _slot_for(trader: Record, limit: int, lowest: int, highest: int) -> int:
    """Find the rung that has a price already, and so keeps its place; or else one that is off the ladder."""
    spare = 0
    for slot in range(len(trader.orders) - 1, 0, -1):
        sent_limit = trader.orders[slot].wanted.limit
        if sent_limit == limit:
            return slot
        if not lowest <= sent_limit <= highest:
            spare = slot
    return spare


@inline
def _move(
    config: Record, tape: Record, trader: Record, sent_ns: int, slot: int, limit: int, shares: int
) -> None:
    """Send a rung to a price, with as many of these shares as are free. With none, withdraw it."""
    order = trader.orders[slot]
    quantity = min(order.filled + shares, room_for(config, trader, slot))
    if quantity <= order.filled:
        limit = WITHDRAWN
    if limit != WITHDRAWN or order.wanted.limit != WITHDRAWN:
        send(config, tape, trader, sent_ns, slot, limit, quantity, False)
        order.wanted.limit = limit


@routine
def lay_rungs(config: Record, tape: Record, trader: Record, sent_ns: int, near: int, shares: int) -> None:
    """Ask for so many shares at each of the best prices, from the ``near`` touch down."""
    lowest = limit_of(tape, LADDER_RUNGS - 1, near, near)
    for ticks_behind in range(LADDER_RUNGS):
        limit = limit_of(tape, ticks_behind, near, near)
        _move(config, tape, trader, sent_ns, _slot_for(trader, limit, lowest, near), limit, shares)
    for slot in range(1, len(trader.orders)):
        if not lowest <= trader.orders[slot].wanted.limit <= near:
            _move(config, tape, trader, sent_ns, slot, WITHDRAWN, 0)
