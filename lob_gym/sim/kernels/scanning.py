"""Finding the few events that can affect a resting order, a block of them at a time."""

from lob_gym.data.layout import BOTTOM, FLOOR, HIGH, LEFT, LOW, TOP
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import CONSERVATIVE
from lob_gym.sim.kernels.simd import BLOCK, compare_block
from lob_gym.sim.kernels.tape_access import bound_of, bounds_at


@inline
def _combine(reached: int, unseen: int) -> int:
    """Keep the events that reach a price, and the last of each run during which it was out of view."""
    return reached | (unseen & ~(unseen >> 1))


@routine
def _compare_last_events(tape: Record, sign: int, price: int, ahead: int, first: int) -> int:
    """Do what ``compare_block`` does, for the events at the tape's end, which fill no block."""
    reached = 0
    unseen = 0
    for i in range(first, tape.count):
        is_within = bound_of(tape, sign, LOW, i) <= price <= bound_of(tape, sign, HIGH, i)
        reached |= int(is_within and bound_of(tape, sign, LEFT, i) < ahead) << (i - first)
        unseen |= int(bound_of(tape, sign, FLOOR, i) > price) << (i - first)
    return _combine(reached, unseen)


@inline
def relevant_to(tape: Record, order: Record, first: int, last: int) -> int:
    """Set bit j for each event ``first + j``, up to ``last`` and within a block, that can affect a resting order.

    Those are the events that reach its price, and those that may bring that back into view. To the conservative queue,
    a change in the size shown there matters only if it leaves less than is ahead.
    """
    price = max(BOTTOM, min(order.price, TOP - 1))
    is_plain = tape.queue == CONSERVATIVE and not order.addition_count
    ahead = min(order.place.ahead, TOP) if is_plain else TOP
    if first + BLOCK <= tape.count:
        reached, unseen = compare_block(
            bounds_at(tape, order.sign, LOW, first), tape.bound_bytes, price, ahead
        )
        events = _combine(reached, unseen)
    else:
        events = _compare_last_events(tape, order.sign, price, ahead, first)
    return events & ((1 << min(BLOCK, last - first + 1)) - 1)
