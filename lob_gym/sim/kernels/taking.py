"""Taking from the other side of the tape's book."""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.accounts import book_fill
from lob_gym.sim.kernels.impact import add_impact, jump_of, shift_at
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.orders import open_shares, side_of
from lob_gym.sim.kernels.samples import least_price
from lob_gym.sim.kernels.state import USED_PRICES
from lob_gym.sim.kernels.tape_access import event_at, level_of, mid2_at, side_at, tick_at, touch_at
from lob_gym.sim.kernels.used_shares import refill, use_up, used_at


@inline
def _book_to_take(tape: Record, i: int, sign: int) -> tuple[int, int]:
    """Find the event whose asks we take, and the lowest signed price that is still to be had there.

    A crossed or locked book shows prices that nobody can have. The last valid one stands in for it, less the
    asks that lie below the best one now.
    """
    if event_at(tape, i).quoted:
        return i, -UNBOUNDED
    best_ask, ask_size = level_of(tape.wide, side_at(tape, i, -sign), 0)
    bid_size = level_of(tape.wide, side_at(tape, i, sign), 0)[1]
    if not ask_size or not bid_size:
        return i, -UNBOUNDED
    while i > 0 and not event_at(tape, i).quoted:
        i -= 1
    return i, sign * best_ask


@inline
def _count_like_levels(tape: Record, used: Record, price: int, gap: int, last_price: int, shares: int) -> int:
    """Count the assumed levels, from ``price`` up to ``last_price``, that can be taken whole within ``shares``.

    They stop short of any price in the table of used shares, and of $1, where a US stock's fee changes.
    """
    if used.count < USED_PRICES:
        return 1  # the table notes each price while it has room
    for k in range(USED_PRICES):
        if used.levels[k].price >= price:
            last_price = min(last_price, used.levels[k].price - 1)
    for edge in (-tape.dollar, tape.dollar - 1):
        if edge >= price:
            last_price = min(last_price, edge)
    return int(max(1, min(shares // tape.unseen_size, (last_price - price) // gap + 1)))


@inline
def _limit_to_one_charge(tape: Record, trader: Record, count: int, gap: int, taken: int, walked: int) -> int:
    """Cut a run of assumed levels until all of them pay for their walk, or all of them for the order's jump."""
    while count > 1:
        excess_at_first = jump_of(tape, trader, taken + tape.unseen_size / 2) - walked
        excess_at_last = excess_at_first + (count - 1) * (jump_of(tape, trader, tape.unseen_size) - gap)
        if excess_at_first * excess_at_last >= 0:
            break
        count //= 2
    return count


@routine
def take(
    tape: Record,
    book: Record,
    trader: Record,
    order: Record,
    cursor: int,
    limit: int,
    most: int,
    time_ns: int,
) -> None:
    """Walk the asks after event ``cursor`` as far as the signed ``limit``, for at most ``most`` of an order's shares.

    Past the levels shown, those usual on the tape are assumed, and a run of them is taken in one fill. Used shares that
    the table could not place are taken off the best levels, which can only raise the cost.

    Under impact, a share pays for its walk of the book or for the order's own jump, whichever is more. In
    the same way it pays for the hole that earlier orders left in the book, or for their impact.
    """
    sign = order.sign
    account = trader.account
    used = side_of(book, sign).used
    if tape.refill_rate:
        refill(tape, used, time_ns)
    shift = shift_at(tape, side_of(book, sign).impact, time_ns) if tape.impact else 0.0

    i, lowest_price = _book_to_take(tape, cursor, sign)
    asks = side_at(tape, i, -sign)
    tick = tick_at(tape, i)
    far = touch_at(tape, i, sign)[1]
    least_paid = min(least_price(tape, cursor, sign, time_ns), limit) if tape.sample_ns else -UNBOUNDED
    end_price = -tick if sign < 0 else UNBOUNDED // 2  # no bid is lower than one tick

    price = far
    first_price = far
    last_shown_price = far
    gap = 0
    level = 0
    taken = 0
    unplaced = used.elsewhere
    wanted = min(most, open_shares(order))
    while taken < wanted:
        shown_price, size = level_of(tape.wide, asks, level) if level < tape.levels else (0, 0)
        in_view = size > 0
        level_count = 1
        if in_view:
            price = sign * shown_price
            last_shown_price = price
            level += 1
            if price < lowest_price:
                continue
        else:
            gap = tape.unseen_ticks * tick
            price = min(max(price + gap, lowest_price), end_price)
            if price >= least_paid:
                last_price = min(limit, end_price - 1)
                level_count = _count_like_levels(
                    tape, used, price, gap, last_price, unplaced or wanted - taken
                )
            if tape.impact and not unplaced:
                walked = price - first_price if taken else 0
                level_count = _limit_to_one_charge(tape, trader, level_count, gap, taken, walked)
            size = level_count * tape.unseen_size if price < end_price else UNBOUNDED
        if price > limit:
            break

        size = max(0, size - used_at(used, price))
        skipped = min(size, unplaced)
        unplaced -= skipped
        shares = min(size - skipped, wanted - taken)
        if shares > 0:
            use_up(used, price, shares)
            if not taken:
                first_price = max(price, far)
                shift -= max(0.0, min(shift, first_price - far))
            mean_price = price + gap * (level_count - 1) / 2
            jump = jump_of(tape, trader, taken + shares / 2) - max(0.0, mean_price - first_price)
            paid = max(mean_price, float(least_paid))
            book_fill(
                tape, account, order, shares, paid, shift + max(0.0, jump), mid2_at(tape, i), time_ns, True
            )
            taken += shares
            if not in_view:
                account.beyond_book += shares
                account.paid_beyond_book += shares * (mean_price - last_shown_price)
        price += gap * (level_count - 1)
    if tape.impact:
        add_impact(tape, book, trader, sign, taken)
