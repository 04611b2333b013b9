"""A share fills us once. ``used`` is the table of the other side's shares that we have used up, by signed price.

The tape goes on showing those shares, and may withdraw them and post them again. Under refill they come back slowly.
"""

import math

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.state import USED_PRICES
from lob_gym.sim.kernels.tape_access import displayed, event_at, level_of, side_at


@inline
def clear_used(used: Record, time_ns: int) -> None:
    """Empty the table, for an episode that starts at this time."""
    used.count = 0
    used.elsewhere = 0
    used.crossed_price = -UNBOUNDED
    used.barred_price = -UNBOUNDED
    used.refilled_ns = time_ns
    used.owed = 0.0


@inline
def used_at(used: Record, price: int) -> int:
    """Count the shares that the table has at a price."""
    for k in range(used.count):
        if used.levels[k].price == price:
            return int(used.levels[k].shares)
    return 0


@inline
def use_up(used: Record, price: int, shares: int) -> None:
    """Add shares to the table. If it has no room for their price, only their number is kept."""
    for k in range(used.count):
        if used.levels[k].price == price:
            used.levels[k].shares += shares
            return
    if used.count == USED_PRICES:
        used.elsewhere += shares
        return
    used.levels[used.count].price = price
    used.levels[used.count].shares = shares
    used.count += 1


@routine
def release(used: Record, price: int, shares: int) -> None:
    """Take shares out of the table, as far as it has them at this price."""
    kept = 0
    for k in range(used.count):
        level_price = used.levels[k].price
        left = used.levels[k].shares
        if level_price == price:
            left -= shares
        if left > 0:
            used.levels[kept].price = level_price
            used.levels[kept].shares = left
            kept += 1
    used.count = kept


@routine
def forget_departed(tape: Record, used: Record, i: int, sign: int) -> None:
    """Keep only the shares that the book still shows after event ``i``. A market maker would soon fill the table."""
    kept = 0
    for k in range(used.count):
        price = used.levels[k].price
        shown = displayed(tape, i, -sign, -price)
        if 0 < shown < UNBOUNDED:
            used.levels[kept].shares = min(used.levels[k].shares, shown)
            used.levels[kept].price = price
            kept += 1
    used.count = kept
    used.elsewhere = 0


@inline
def _still_shown(tape: Record, i: int, sign: int, price: int, added_shares: int) -> int:
    """Count the asks in view at a price, apart from the shares that event ``i`` adds."""
    if price == sign * event_at(tape, i).price:
        shown = displayed(tape, i, -sign, -price)
        return 0 if shown == UNBOUNDED else max(0, shown - added_shares)
    shown = displayed(tape, i - 1, -sign, -price)
    return 0 if shown == UNBOUNDED else shown


@inline
def _still_shown_elsewhere(tape: Record, used: Record, i: int, sign: int) -> int:
    """Count the asks that had crossed our price before event ``i``, at prices that the table has no room for."""
    side = side_at(tape, i - 1, -sign)
    shares = 0
    for level in range(tape.levels):
        price, size = level_of(tape.wide, side, level)
        if sign * price <= used.crossed_price and not used_at(used, sign * price):
            shares += size
    return shares


@routine
def count_reposted(tape: Record, used: Record, order: Record, i: int, size: int) -> int:
    """Count how many of a new ask's ``size`` shares we have had before, and move them to their new price.

    Shares that crossed our price, and have since left the book without trading, are taken to be these.
    """
    used.crossed_price = max(used.crossed_price, order.price)
    found = 0
    k = 0
    while k < used.count and found < size:
        price = used.levels[k].price
        gone = used.levels[k].shares - _still_shown(tape, i, order.sign, price, size)
        shares = min(gone, size - found)
        if shares > 0 and price <= used.crossed_price:
            found += shares
            release(used, price, shares)
        if used_at(used, price):  # or else the next entry has moved into this one's place
            k += 1
    if used.elsewhere:
        gone = used.elsewhere - _still_shown_elsewhere(tape, used, i, order.sign)
        shares = max(0, min(gone, size - found))
        used.elsewhere -= shares
        found += shares
    if found:
        use_up(used, order.sign * event_at(tape, i).price, found)
    return found


@routine
def refill(tape: Record, used: Record, time_ns: int) -> None:
    """Give back the shares that are due by now, from the furthest price first, so the best price is the last."""
    elsewhere = used.elsewhere if used.barred_price == -UNBOUNDED else 0
    missing = elsewhere
    for k in range(used.count):
        if used.levels[k].price > used.barred_price:
            missing += used.levels[k].shares

    elapsed_ns = time_ns - used.refilled_ns
    used.refilled_ns = time_ns
    used.owed -= (missing - used.owed) * math.expm1(-tape.refill_rate * elapsed_ns)
    due = min(missing, math.floor(used.owed + 0.5))
    used.owed = used.owed - due if due < missing else 0.0

    due_elsewhere = min(due, elsewhere)
    used.elsewhere -= due_elsewhere
    due -= due_elsewhere
    while due > 0:
        furthest_price = -UNBOUNDED
        shares = 0
        for k in range(used.count):
            if used.levels[k].price > furthest_price:
                furthest_price = used.levels[k].price
                shares = min(due, used.levels[k].shares)
        release(used, furthest_price, shares)
        due -= shares


@inline
def bar_refill(tape: Record, used: Record, price: int, time_ns: int) -> None:
    """Note that the other side has reached our order at ``price``. While that rests, nothing refills up to it.

    Otherwise a quote that is cancelled and posted again would fill it each time.
    """
    refill(tape, used, time_ns)
    used.barred_price = max(used.barred_price, price)


@inline
def lift_bar(tape: Record, used: Record, order: Record, time_ns: int) -> None:
    """Lift the bar on refill, if it was set for this order and the order has left the book."""
    if tape.refill_rate and not order.resting and used.barred_price == order.price:
        refill(tape, used, time_ns)
        used.barred_price = -UNBOUNDED
