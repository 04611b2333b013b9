"""A share fills us once. A lane's table holds the other side's shares that we have used up, by signed price.

The tape goes on showing them, and may withdraw them and post them again. Comments speak of a buy resting at P.
"""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import CONSUMED_PRICES, UNBOUNDED
from lob_gym.sim.kernels.reading import displayed, event_at, level_of, side_at


@inline
def forget(consumed: Record) -> None:
    consumed.consumed_count = consumed.consumed_elsewhere = 0
    consumed.met = consumed.met_until = consumed.rested = 0
    consumed.crossed_price = -UNBOUNDED


@inline
def consumed_at(consumed: Record, price: int) -> int:
    for k in range(consumed.consumed_count):
        if consumed.consumed_price[k] == price:
            return int(consumed.consumed_size[k])
    return 0


@inline
def consume(consumed: Record, price: int, shares: int) -> None:
    for k in range(consumed.consumed_count):
        if consumed.consumed_price[k] == price:
            consumed.consumed_size[k] += shares
            return
    if consumed.consumed_count == CONSUMED_PRICES:
        consumed.consumed_elsewhere += shares
        return
    consumed.consumed_price[consumed.consumed_count] = price
    consumed.consumed_size[consumed.consumed_count] = shares
    consumed.consumed_count += 1


@routine
def release(consumed: Record, price: int, shares: int) -> None:
    """Take shares out of the table, as far as it has them at this price."""
    kept = 0
    for k in range(consumed.consumed_count):
        at, size = consumed.consumed_price[k], consumed.consumed_size[k]
        if at == price:
            size -= shares
        if size > 0:
            consumed.consumed_price[kept], consumed.consumed_size[kept] = at, size
            kept += 1
    consumed.consumed_count = kept


@inline
def _standing(tape: Record, i: int, sign: int, price: int, size: int) -> int:
    """The asks in view at a price, apart from the last ``size`` shares that event ``i`` adds."""
    added = price == sign * event_at(tape, i).price
    shown = displayed(tape, i if added else i - 1, -sign, -price)
    return 0 if shown == UNBOUNDED else max(0, shown - size * added)


@inline
def _standing_elsewhere(tape: Record, consumed: Record, i: int, sign: int) -> int:
    """The asks that had crossed our price before event ``i``, at prices that the table has no room for."""
    side, shares = side_at(tape, i - 1, -sign), 0
    for level in range(tape.levels):
        price, size = level_of(tape.wide, side, level)
        if sign * price <= consumed.crossed_price and not consumed_at(consumed, sign * price):
            shares += size
    return shares


@routine
def reposted(tape: Record, lane: Record, consumed: Record, i: int, size: int) -> int:
    """How many of a new ask's ``size`` shares we have had before. The table follows them to their new price.

    Shares that crossed our price, and have since left the book without trading, are taken to be these.
    """
    consumed.crossed_price = max(consumed.crossed_price, lane.price)
    found = k = 0
    while k < consumed.consumed_count and found < size:
        price, used = consumed.consumed_price[k], consumed.consumed_size[k]
        shares = min(used - _standing(tape, i, lane.sign, price, size), size - found)
        if shares > 0 and price <= consumed.crossed_price:
            found += shares
            release(consumed, price, shares)
        k += consumed_at(consumed, price) > 0
    if consumed.consumed_elsewhere:
        gone = consumed.consumed_elsewhere - _standing_elsewhere(tape, consumed, i, lane.sign)
        shares = max(0, min(gone, size - found))
        consumed.consumed_elsewhere -= shares
        found += shares
    if found:
        consume(consumed, lane.sign * event_at(tape, i).price, found)
    return found
