"""Taking from the other side of the book. Comments speak of a buy."""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.consumed import consume, consumed_at
from lob_gym.sim.kernels.fills import fill, working
from lob_gym.sim.kernels.footprint import jump_of, push, refill, shift_at
from lob_gym.sim.kernels.layout import CONSUMED_PRICES, UNBOUNDED
from lob_gym.sim.kernels.reading import event_at, level_of, mid2_at, side_at, tick_at, touch_at
from lob_gym.sim.kernels.samples import least_price


@inline
def _book_to_take(tape: Record, lane: Record) -> tuple[int, int]:
    """The event whose asks we take, and the lowest signed price that is still to be had there.

    A crossed or locked book shows prices that nobody can have. The last valid one stands in for it, less the
    asks that lie below the best one now.
    """
    i = lane.cursor
    if event_at(tape, i).quoted:
        return i, -UNBOUNDED
    best, offered = level_of(tape.wide, side_at(tape, i, -lane.sign), 0)
    if not offered or not level_of(tape.wide, side_at(tape, i, lane.sign), 0)[1]:
        return i, -UNBOUNDED
    while i > 0 and not event_at(tape, i).quoted:
        i -= 1
    return i, lane.sign * best


@inline
def _alike(tape: Record, consumed: Record, price: int, gap: int, last: int, shares: int) -> int:
    """How many assumed levels, from ``price`` up to ``last``, can be taken whole in one go, within ``shares``.

    They stop short of any price in the table, and of $1, where a US stock's fee changes.
    """
    if consumed.consumed_count < CONSUMED_PRICES:
        return 1  # the table notes each price while it has room
    for used in consumed.consumed_price:
        if used >= price:
            last = min(last, used - 1)
    for edge in (-tape.dollar, tape.dollar - 1):
        if edge >= price:
            last = min(last, edge)
    return int(max(1, min(shares // tape.unseen_size, (last - price) // gap + 1)))


@routine
def take(tape: Record, lane: Record, consumed: Record, limit: int, most: int, time_ns: int) -> None:
    """Walk the other side of the book as far as the signed ``limit``, for at most ``most`` shares.

    Past the levels shown, those usual on the tape are assumed. Used shares that the table could not place are
    taken off the best levels, which can only raise the cost.

    Under impact, a share pays for its walk of the book or for the order's own jump, whichever is more. In
    the same way it pays for the hole that earlier orders left in the book, or for their impact.
    """
    if tape.refill_rate:
        refill(tape, consumed, time_ns)
    shift, unfilled = shift_at(tape, consumed, time_ns) if tape.impact else 0.0, lane.unfilled
    i, lowest = _book_to_take(tape, lane)
    side, tick = side_at(tape, i, -lane.sign), tick_at(tape, i)
    far = touch_at(tape, i, lane.sign)[1]
    least = min(least_price(tape, lane.cursor, lane.sign, time_ns), limit) if tape.sample_ns else -UNBOUNDED
    price = first = last_shown = far
    gap = 0
    end = -tick if lane.sign < 0 else UNBOUNDED // 2  # no bid is lower than one tick
    unplaced = consumed.consumed_elsewhere
    level, wanted = 0, min(most, working(lane))
    while wanted > 0:
        shown, size = level_of(tape.wide, side, level) if level < tape.levels else (0, 0)
        in_view, count = size > 0, 1
        if in_view:
            price = last_shown = lane.sign * shown
            level += 1
            if price < lowest:
                continue
        else:
            gap = tape.unseen_ticks * tick
            price = min(max(price + gap, lowest), end)
            if price >= least:
                count = _alike(tape, consumed, price, gap, min(limit, end - 1), unplaced or wanted)
            taken = unfilled - lane.unfilled
            while tape.impact and count > 1 and not unplaced:  # each must pay for the same of the two
                walked = price - first if taken else 0
                nearest = jump_of(tape, lane, taken + tape.unseen_size / 2) - walked
                if nearest * (nearest + (count - 1) * (jump_of(tape, lane, tape.unseen_size) - gap)) >= 0:
                    break
                count //= 2
            size = count * tape.unseen_size if price < end else UNBOUNDED
        if price > limit:
            break
        size = max(0, size - consumed_at(consumed, price))
        skipped = min(size, unplaced)
        unplaced -= skipped
        shares = min(size - skipped, wanted)
        if shares > 0:
            wanted -= shares
            consume(consumed, price, shares)
            if lane.unfilled == unfilled:
                first = max(price, far)
                shift -= max(0.0, min(shift, first - far))
            mean = price + gap * (count - 1) / 2
            jump = jump_of(tape, lane, unfilled - lane.unfilled + shares / 2) - max(0.0, mean - first)
            paid = max(mean, float(least))
            fill(tape, lane, shares, paid, shift + max(0.0, jump), mid2_at(tape, i), time_ns, True)
            if not in_view:
                lane.beyond_book += shares
                lane.guessed += shares * (mean - last_shown)
        price += gap * (count - 1)
    if tape.impact:
        push(tape, lane, consumed, unfilled - lane.unfilled)
