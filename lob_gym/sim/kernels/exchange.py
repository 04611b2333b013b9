"""The exchange: what a message does when it arrives, and how the tape's events meet the orders that rest.

``traders`` is all who share the ``book``, as in ``orders.py``.
"""

from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.accounts import book_fill
from lob_gym.sim.kernels.fills import fill_passively, meet_event
from lob_gym.sim.kernels.impact import clear_impact, shift_at
from lob_gym.sim.kernels.layout import UNBOUNDED, WITHDRAWN
from lob_gym.sim.kernels.orders import (
    is_post_only,
    list_order,
    number_after,
    open_shares,
    order_at,
    order_number,
    owner_of,
    side_of,
    unlist_finished,
)
from lob_gym.sim.kernels.pricing import seen_touch
from lob_gym.sim.kernels.queues import join_queue, queue_ahead, resize
from lob_gym.sim.kernels.reaction import clear_rival, draw_reaction
from lob_gym.sim.kernels.scanning import relevant_to
from lob_gym.sim.kernels.simd import BLOCK, lowest_bit
from lob_gym.sim.kernels.state import NO_ORDER
from lob_gym.sim.kernels.taking import take
from lob_gym.sim.kernels.tape_access import event_at, mid2_at, touch_at
from lob_gym.sim.kernels.used_shares import clear_used, forget_departed, lift_bar, used_at


@inline
def open_book(tape: Record, book: Record, i: int, time_ns: int) -> None:
    """Set a book to the tape's own at a time, whose last event is ``i``."""
    book.cursor = i
    book.first_order = NO_ORDER
    for half in range(len(book.sides)):
        side = book.sides[half]
        side.met = 0
        side.met_until = 0
        side.rested = 0
        clear_used(side.used, time_ns)
        if tape.reaction:
            clear_rival(side.rival)
        if tape.impact:
            clear_impact(side, time_ns)


@inline
def rest_order(tape: Record, book: Record, traders: Array, number: int, price: int) -> None:
    """Put an order at the back of the queue at a price, behind the tape's orders and the traders' own."""
    join_queue(tape, order_at(traders, number), price, book.cursor)
    list_order(book, traders, number)


@inline
def amend_in_place(tape: Record, order: Record, limit: int, quantity: int, i: int) -> bool:
    """Resize a resting order that keeps its price, and so its place. Withdraw any other, and return false."""
    if order.resting and order.price == limit and quantity > order.filled:
        if quantity != order.quantity:
            resize(tape, order, quantity, i)
        return True
    order.resting = 0
    order.quantity = max(quantity, order.filled)
    return False


@inline
def deliver(
    tape: Record, book: Record, traders: Array, trader: Record, message: Record, time_ns: int
) -> None:
    """Carry out a trader's message."""
    number = order_number(trader, message.slot)
    order = order_at(traders, number)
    limit = message.limit
    if amend_in_place(tape, order, limit, message.quantity, book.cursor):
        return

    side = side_of(book, order.sign)
    unlist_finished(book, traders)
    lift_bar(tape, side.used, order, time_ns)
    if limit == WITHDRAWN or not open_shares(order):
        return

    if is_post_only(trader, order):
        if not _admit_quote(tape, book, traders, order, limit):
            return
    elif len(traders) > 1:
        _take_with_others(tape, book, traders, trader, order, limit, time_ns)
    elif limit >= touch_at(tape, book.cursor, order.sign)[1] or not event_at(tape, book.cursor).quoted:
        take(tape, book, trader, order, book.cursor, limit, UNBOUNDED, time_ns)
    if open_shares(order):
        rest_order(tape, book, traders, number, limit)
        if tape.reaction and message.inside:  # an order that only joined the touch draws no rival
            near = seen_touch(tape, book, traders, trader, order.sign, time_ns)[0]
            draw_reaction(tape, side.rival, order, book.cursor, near, trader.start_ns, time_ns)


@routine
def _admit_quote(tape: Record, book: Record, traders: Array, order: Record, limit: int) -> bool:
    """Reject a post-only order that would meet any order of the other side. Let any other count as a new order."""
    would_take = limit >= touch_at(tape, book.cursor, order.sign)[1] or not event_at(tape, book.cursor).quoted
    is_alone = True
    number = book.first_order
    while number != NO_ORDER:
        other = order_at(traders, number)
        would_take |= other.sign != order.sign and -other.price <= limit
        is_alone &= other.sign != order.sign
        number = other.next
    if would_take:
        order.rejections += 1
        if not order.cancelling:
            order.wanted.limit = WITHDRAWN
        return False
    if is_alone:
        side = side_of(book, order.sign)
        side.met = 0
        side.rested = 0
        forget_departed(tape, side.used, book.cursor, order.sign)
    return True


@routine
def _take_with_others(
    tape: Record, book: Record, traders: Array, trader: Record, order: Record, limit: int, time_ns: int
) -> None:
    """Let an arriving order take the tape's asks and the other traders', in price and then time priority."""
    side = side_of(book, order.sign)
    i = book.cursor
    number = book.first_order
    while number != NO_ORDER:
        maker = owner_of(traders, number)
        ask = order_at(traders, number)
        number = number_after(traders, ask)
        price = -ask.price
        if ask.sign == order.sign or price > limit or maker.number == trader.number:
            continue
        take(tape, book, trader, order, i, price - 1, UNBOUNDED, time_ns)
        shares_ahead = queue_ahead(tape, ask) - used_at(side.used, price)
        take(tape, book, trader, order, i, price, shares_ahead, time_ns)
        shares = min(open_shares(order), open_shares(ask))
        if shares == 0:
            unlist_finished(book, traders)
            return
        shift = (
            shift_at(tape, side.impact, time_ns) if tape.impact else 0.0
        )  # a trade between two of us adds none
        book_fill(tape, trader.account, order, shares, float(price), shift, mid2_at(tape, i), time_ns, True)
        fill_passively(tape, maker, ask, shares, i, time_ns, -shift)
        lift_bar(tape, side_of(book, ask.sign).used, ask, time_ns)
    unlist_finished(book, traders)
    take(tape, book, trader, order, i, limit, UNBOUNDED, time_ns)


@inline
def _meet_orders(tape: Record, book: Record, traders: Array, i: int) -> None:
    """Apply an event to each resting order. Each meets only the shares that those before it on its side have left."""
    spent_on_buys = 0
    spent_on_sells = 0
    any_finished = False
    number = book.first_order
    while number != NO_ORDER:
        order = order_at(traders, number)
        is_buy = order.sign > 0
        spent = meet_event(
            tape, book, owner_of(traders, number), order, i, spent_on_buys if is_buy else spent_on_sells
        )
        spent_on_buys += spent if is_buy else 0
        spent_on_sells += 0 if is_buy else spent
        any_finished |= not order.resting
        number = number_after(traders, order)
    if any_finished:
        unlist_finished(book, traders)


@routine
def replay(tape: Record, book: Record, traders: Array, last: int) -> int:
    """Apply the events after the cursor, up to ``last``, to the resting orders. The cursor itself does not move.

    Returns:
        The event after which no order rests, or -1.
    """
    for first in range(book.cursor + 1, last + 1, BLOCK):
        events = 0
        number = book.first_order
        while number != NO_ORDER:
            order = order_at(traders, number)
            events |= relevant_to(tape, order, first, last)
            number = number_after(traders, order)
        while events:
            i = first + lowest_bit(events)
            _meet_orders(tape, book, traders, i)
            if book.first_order == NO_ORDER:
                return int(i)
            events &= events - 1
    return -1


@inline
def move_to(tape: Record, book: Record, traders: Array, i: int) -> None:
    """Bring the book up to event ``i``."""
    if book.first_order != NO_ORDER and i > book.cursor:
        replay(tape, book, traders, i)
    book.cursor = i
