"""From the price that an agent or a guard asks for to a limit."""

from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.layout import BEHIND_4, CROSS, IMPROVE, MID, UNBOUNDED, WITHDRAW, WITHDRAWN
from lob_gym.sim.kernels.orders import number_after, order_at, owner_of, side_of
from lob_gym.sim.kernels.reaction import rival_shares
from lob_gym.sim.kernels.state import NO_ORDER
from lob_gym.sim.kernels.tape_access import touch_at
from lob_gym.tick_grid import tick_above


@inline
def seen_touch(
    tape: Record, book: Record, traders: Array, trader: Record, sign: int, time_ns: int
) -> tuple[int, int]:
    """Give the near and the far touch as a trader sees them, which is without its own orders.

    They include the rival's bid, and the other traders' orders unless those would cross the touch.
    """
    near, far = touch_at(tape, book.cursor, sign)
    rival = side_of(book, sign).rival
    if tape.reaction and rival_shares(rival, far, time_ns):
        near = max(near, rival.standing.price)
    if len(traders) == 1:
        return near, far
    shared_near = near
    shared_far = far
    number = book.first_order
    while number != NO_ORDER:
        order = order_at(traders, number)
        if owner_of(traders, number).number != trader.number:
            if order.sign == sign:
                shared_near = max(shared_near, order.price)
            else:
                shared_far = min(shared_far, -order.price)
        number = number_after(traders, order)
    return (shared_near, shared_far) if shared_near < shared_far else (near, far)


@routine
def price_at_most(tape: Record, near: int, target: int) -> int:
    """Give the highest legal price that is no higher than ``target``. ``near`` is any legal price."""
    tick = tick_above(tape, target)
    if tick != tick_above(tape, near):  # they straddle the price from which the other tick counts
        near = tape.boundary if near > 0 else -tape.boundary
    return near + (target - near) // tick * tick


@inline
def limit_of(tape: Record, action: int, near: int, far: int) -> int:
    """Give the signed limit price that an action means at this touch. ``HOLD`` has none."""
    if action == CROSS:
        return UNBOUNDED
    if action == WITHDRAW:
        return WITHDRAWN
    if tape.never_inside and action >= IMPROVE:
        return near
    if action == IMPROVE:
        better = near + tick_above(tape, near)
        return better if better < far else near
    if action == MID:
        return price_at_most(tape, near, (near + far) >> 1)
    ticks_behind = 4 if action == BEHIND_4 else action
    for _ in range(ticks_behind):
        near -= tick_above(tape, near - 1)
    return near
