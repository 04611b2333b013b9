"""How an event of the tape fills a resting order. The rules' numbers are those of the reference on fills."""

from lob_gym.data.layout import ADD, EXECUTE, LEFT
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.accounts import book_fill
from lob_gym.sim.kernels.impact import add_impact, jump_of, shift_at
from lob_gym.sim.kernels.layout import CONSERVATIVE, MORE_MARKOUTS_NS
from lob_gym.sim.kernels.orders import is_post_only, open_shares, side_of
from lob_gym.sim.kernels.queues import cap_queue, move_queue, note_first_in_line
from lob_gym.sim.kernels.reaction import intercept
from lob_gym.sim.kernels.tape_access import bound_of, event_at, index_at, mid2_at, size_at
from lob_gym.sim.kernels.used_shares import bar_refill, count_reposted, lift_bar, release, use_up
from lob_gym.tasks.task import MARKOUT_NS

SMALL_ORDER_LOTS = 5
"""Up to about this size, a real order that begins to fill nearly always fills whole."""


@inline
def meet_event(tape: Record, book: Record, trader: Record, order: Record, i: int, spent: int) -> int:
    """Apply event ``i`` to a resting order, and return how many more of its shares are spent for those behind.

    ``spent`` is what orders with priority over this one have taken of the event.
    """
    is_plain = tape.queue == CONSERVATIVE and not order.addition_count and not tape.refill_rate
    if (
        is_plain and bound_of(tape, order.sign, LEFT, i) >= 0
    ):  # only rule 4 can apply, so the event is not read
        cap_queue(tape, order, order.place, i)
        return 0
    return _apply_event(tape, book, trader, order, i, size_at(tape, i) - spent)


@routine
def _apply_event(tape: Record, book: Record, trader: Record, order: Record, i: int, size: int) -> int:
    """Apply ``size`` shares of event ``i`` by all the rules, and return how many are spent."""
    event = event_at(tape, i)
    side = side_of(book, order.sign)
    place = order.place
    price = order.sign * event.price
    spent = 0
    reposted = 0
    if price <= order.price and event.kind <= EXECUTE:
        is_bid = event.side == order.sign
        is_ask = event.side == -order.sign
        if tape.refill_rate and not is_bid and event.kind in (ADD, EXECUTE):
            bar_refill(tape, side.used, order.price, event.time)
        if is_bid and event.kind == EXECUTE and side.met_until < i:
            side.met += size_at(tape, i)
            side.met_until = i
        # For a market maker, a fill by an ask that crosses its bid is a loss. So every such ask counts as new.
        if is_ask and event.kind == ADD and not is_post_only(trader, order):
            reposted = count_reposted(tape, side.used, order, i, size)
            spent = reposted
        elif is_ask and event.kind == EXECUTE:  # An ask that has traded cannot come back.
            release(side.used, price, size)
            spent = size
    reaching = move_queue(tape, order, i, size - reposted)

    if reaching > 0 and tape.reaction:
        lost = intercept(tape, side.rival, order, i, reaching)
        if lost > 0 and event.kind == ADD:
            use_up(side.used, price, lost)
        reaching -= lost
        spent += lost

    # Rule 7: past its first few lots, our order fills no more than trades while it rests, as a real one does.
    # That must not spare a quote the orders that cross it.
    if not (is_post_only(trader, order) and event.kind == ADD):
        reaching = min(reaching, max(SMALL_ORDER_LOTS * tape.lot, side.met) - side.rested)
    if reaching > 0:
        shares = min(reaching, open_shares(order))
        _fill_from_event(tape, book, trader, order, i, shares)
        spent += shares
    if place.ahead > 0 or place.model_ahead > 0:
        cap_queue(tape, order, place, i)
    return int(spent)


@inline
def _fill_from_event(tape: Record, book: Record, trader: Record, order: Record, i: int, shares: int) -> None:
    """Fill an order with some of an event's shares, and note what that does to the market."""
    event = event_at(tape, i)
    side = side_of(book, order.sign)
    if event.kind == ADD:
        use_up(side.used, order.sign * event.price, shares)
    impact = 0.0
    if tape.impact:
        impact = shift_at(tape, side.impact, event.time) + jump_of(tape, trader, shares / 2)
        add_impact(tape, book, trader, order.sign, shares)
    fill_passively(tape, trader, order, shares, i, event.time, impact)
    lift_bar(tape, side.used, order, event.time)
    side.rested += shares


@routine
def fill_passively(
    tape: Record, trader: Record, order: Record, shares: int, i: int, time_ns: int, impact: float
) -> None:
    """Book a fill at the order's own price, at or after event ``i``, and the mid's move over the next five seconds."""
    account = trader.account
    if account.passive == 0:
        account.first_fill_ns = time_ns
    account.last_fill_ns = time_ns
    account.passive += shares
    # From before the trade: one that sweeps our level moves the mid at once, and that is part of the harm.
    while i > 0 and event_at(tape, i).time > max(time_ns - 1, trader.start_ns):
        i -= 1
    mid2_before = mid2_at(tape, i)
    mid2_later = mid2_at(tape, index_at(tape, time_ns + MARKOUT_NS))
    account.markout_sum += float(shares) * order.sign * (mid2_later - mid2_before) / mid2_before
    if is_post_only(trader, order):
        for k, later_ns in enumerate(MORE_MARKOUTS_NS):
            move2 = mid2_at(tape, index_at(tape, time_ns + later_ns)) - mid2_before
            trader.markout_sums[k] += float(shares) * order.sign * move2 / mid2_before
    book_fill(tape, account, order, shares, float(order.price), impact, mid2_before, time_ns, False)
    note_first_in_line(order)
