"""What our own trading does to the market: the shares that we take come back slowly, and our fills move prices.

``consumed`` is the lane that holds the footprint: the order's own, unless several share a book.
"""

import math

from lob_gym.data.layout import NS
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.children import traded_by
from lob_gym.sim.kernels.consumed import release
from lob_gym.sim.kernels.layout import IMPACTS, LANE, UNBOUNDED
from lob_gym.sim.kernels.reading import array_at, index_at

_SLICE_NS = 5 * NS
"""Within this time, the tape's trades are taken to be evenly spread under our impact as it decays."""


@inline
def erase(consumed: Record, time_ns: int) -> None:
    consumed.shifted_ns = consumed.refilled_ns = consumed.weighed_ns = time_ns
    consumed.owed = consumed.shifted_value = 0.0
    consumed.barred_price = -UNBOUNDED
    for k in range(IMPACTS):
        consumed.shifts[k] = consumed.weighed_shifts[k] = 0.0


@routine
def refill(tape: Record, consumed: Record, time_ns: int) -> None:
    """Give back the shares that are due by now, from the furthest price first, so the best price is the last."""
    missing = elsewhere = consumed.consumed_elsewhere * (consumed.barred_price == -UNBOUNDED)
    for k in range(consumed.consumed_count):
        missing += consumed.consumed_size[k] * (consumed.consumed_price[k] > consumed.barred_price)
    elapsed_ns, consumed.refilled_ns = time_ns - consumed.refilled_ns, time_ns
    consumed.owed -= (missing - consumed.owed) * math.expm1(-tape.refill_rate * elapsed_ns)
    due = min(missing, math.floor(consumed.owed + 0.5))
    consumed.owed = consumed.owed - due if due < missing else 0.0
    unplaced = min(due, elsewhere)
    consumed.consumed_elsewhere -= unplaced
    due -= unplaced
    while due > 0:
        price, shares = -UNBOUNDED, 0
        for k in range(consumed.consumed_count):
            if consumed.consumed_price[k] > price:
                price, shares = consumed.consumed_price[k], min(due, consumed.consumed_size[k])
        release(consumed, price, shares)
        due -= shares


@inline
def bar_refill(tape: Record, consumed: Record, price: int, time_ns: int) -> None:
    """The other side has reached our order at ``price``. While that rests, nothing comes back at or below it.

    Otherwise a quote that is cancelled and posted again would fill it each time.
    """
    refill(tape, consumed, time_ns)
    consumed.barred_price = max(consumed.barred_price, price)


@inline
def lift_bar(tape: Record, lane: Record, consumed: Record, time_ns: int) -> None:
    """If it was set for the lane's order, and that has left the book."""
    if tape.refill_rate and not lane.resting and consumed.barred_price == lane.price:
        refill(tape, consumed, time_ns)
        consumed.barred_price = -UNBOUNDED


@routine
def shift_at(tape: Record, consumed: Record, time_ns: int) -> float:
    """How far our fills have raised every signed price (Obizhaeva and Wang, 2013). Times must not run backwards."""
    elapsed_ns, consumed.shifted_ns, shift = time_ns - consumed.shifted_ns, time_ns, 0.0
    for k in range(IMPACTS):
        if elapsed_ns and consumed.shifts[k] and tape.impact_rates[k]:
            consumed.shifts[k] *= math.exp(-tape.impact_rates[k] * elapsed_ns)
        shift += consumed.shifts[k]
    return shift


@inline
def jump_of(tape: Record, lane: Record, shares: float) -> float:
    """How far this many shares move the price at once."""
    return float(tape.impact * shares * abs(lane.arrival_mid2) / 2)


@routine
def weigh_shift(tape: Record, consumed: Record, until_ns: int) -> None:
    """Add to ``shifted_value`` how far our impact has moved the tape's trades, from its last call up to a time."""
    volume = traded_by(tape, index_at(tape, consumed.weighed_ns))[0]
    while consumed.weighed_ns < until_ns:
        length_ns = min(_SLICE_NS, until_ns - consumed.weighed_ns)
        consumed.weighed_ns += length_ns
        shares = traded_by(tape, index_at(tape, consumed.weighed_ns))[0] - volume
        volume += shares
        for k in range(IMPACTS):
            shift = consumed.weighed_shifts[k]
            decay = tape.impact_rates[k] * length_ns
            if shift and decay:
                consumed.weighed_shifts[k] *= math.exp(-decay)
                shift = (shift - consumed.weighed_shifts[k]) / decay
            consumed.shifted_value += shares * shift


@routine
def push(tape: Record, lane: Record, consumed: Record, shares: int) -> None:
    """Add the impact of shares filled at the time last passed to :func:`shift_at`."""
    value = float(shares) * abs(lane.arrival_mid2) / 2
    for k in range(IMPACTS):
        consumed.shifts[k] += tape.impacts[k] * value
    if tape.traded and shares:
        weigh_shift(tape, consumed, consumed.shifted_ns)
        for k in range(IMPACTS):
            consumed.weighed_shifts[k] = consumed.shifts[k]
    if consumed.opposite:
        other = array_at(consumed.opposite, (1,), LANE)[0]
        other.shifted_ns = consumed.shifted_ns
        for k in range(IMPACTS):
            other.shifts[k] = -consumed.shifts[k]
