"""How the tape answers its own market orders, from which our footprint is fitted."""

import math

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.kernels.tape_access import event_at, level_of, side_at, touch_at


@inline
def _offered(tape: Record, i: int, sign: int, reach: int) -> int:
    """Count the shares that are asked for within ``reach`` of the best bid."""
    side = side_at(tape, i, -sign)
    limit = touch_at(tape, i, sign)[0] + reach
    shares = 0
    for level in range(tape.levels):
        price, size = level_of(tape.wide, side, level)
        if sign * price > limit:
            break
        shares += size
    return shares


@kernel
def time_refills(tapes: Array, orders: Array, longest_ns: int, times_ns: Array) -> None:
    """Write how long it took, up to ``longest_ns``, until half of what each market order took was on offer again.

    Prices count from the best bid, as a lasting move of the whole book is impact. -1 is for an order that left no hole.
    """
    tape = tapes[0]
    for k in range(len(orders)):
        order = orders[k]
        reach = order.price - touch_at(tape, order.before, order.sign)[0]
        left = _offered(tape, order.after, order.sign, reach)
        taken = min(order.shares, _offered(tape, order.before, order.sign, reach) - left)
        if taken <= 0:
            times_ns[k] = -1
            continue
        times_ns[k] = longest_ns
        for i in range(order.after + 1, tape.count):
            elapsed_ns = event_at(tape, i).time - order.time_ns
            if elapsed_ns >= longest_ns:
                break
            ends_stamp = i + 1 == tape.count or event_at(tape, i + 1).time > event_at(tape, i).time
            if ends_stamp and 2 * (_offered(tape, i, order.sign, reach) - left) >= taken:
                times_ns[k] = elapsed_ns
                break


@kernel
def decay_flow(orders: Array, rate: float, out: Array) -> None:
    """Write the signed shares of the market orders up to each, decayed at ``rate`` a nanosecond."""
    for k in range(len(orders)):
        kept = out[k - 1] * math.exp(-rate * (orders[k].time_ns - orders[k - 1].time_ns)) if k else 0.0
        out[k] = kept + orders[k].sign * orders[k].shares
