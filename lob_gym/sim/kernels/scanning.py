"""Finding the few events that can affect a resting order, a block of them at a time."""

from typing import Any

from numba.cpython.unsafe.numbers import trailing_zeros

from lob_gym.data.layout import BOTTOM, FLOOR, HIGH, LEFT, LOW, TOP
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import CONSERVATIVE
from lob_gym.sim.kernels.reading import bound_of, bounds_at
from lob_gym.sim.kernels.vectors import BLOCK, compare_block

_trailing_zeros: Any = trailing_zeros


@inline
def _bits(reached: int, unseen: int) -> int:
    return reached | (unseen & ~(unseen >> 1))


@routine
def _compare_rest(tape: Record, sign: int, price: int, ahead: int, first: int) -> int:
    """:func:`compare_block`, for the events that are left at the tape's end, which fill no block."""
    reached = unseen = 0
    for i in range(first, tape.count):
        within = bound_of(tape, sign, LOW, i) <= price <= bound_of(tape, sign, HIGH, i)
        reached |= int(within and bound_of(tape, sign, LEFT, i) < ahead) << (i - first)
        unseen |= int(bound_of(tape, sign, FLOOR, i) > price) << (i - first)
    return _bits(reached, unseen)


@inline
def relevant_to(tape: Record, lane: Record, first: int, last: int) -> int:
    """Bit j is set if event ``first + j``, up to ``last`` and within a block, can affect a lane's resting order.

    Those are the events that reach its price, and those that may bring that back into view. To the conservative queue,
    a change in the size shown there matters only if it leaves less than is ahead.
    """
    price = max(BOTTOM, min(lane.price, TOP - 1))
    ahead = min(lane.ahead, TOP) if tape.queue == CONSERVATIVE and not lane.added else TOP
    if first + BLOCK <= tape.count:
        reached, unseen = compare_block(
            bounds_at(tape, lane.sign, LOW, first), tape.bound_bytes, price, ahead
        )
        events = _bits(reached, unseen)
    else:
        events = _compare_rest(tape, lane.sign, price, ahead, first)
    return events & ((1 << min(BLOCK, last - first + 1)) - 1)


@inline
def lowest(bits: int) -> int:
    """The number of the lowest set bit."""
    return int(_trailing_zeros(bits))
