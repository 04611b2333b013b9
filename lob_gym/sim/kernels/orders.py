"""Orders, and the list in which a book keeps those that rest.

``traders`` is all who share the book: an array, or a tuple of one. numba compiles a version for each, so a lone trader
pays nothing for the loops over them.
"""

import numpy as np

from lob_gym.jit import Array, Record, inline
from lob_gym.sim.kernels.state import NO_ORDER
from lob_gym.sim.kernels.tape_access import half_of


@inline
def open_order(order: Record, sign: int, quantity: int) -> None:
    """Make one of a trader's slots an order that has not been sent."""
    order.sign = sign
    order.quantity = quantity
    order.filled = 0
    order.resting = 0


@inline
def open_shares(order: Record) -> int:
    """Count the shares of an order that are still to fill."""
    return int(order.quantity - order.filled)


@inline
def is_post_only(trader: Record, order: Record) -> bool:
    """Tell whether an order is a market maker's quote. For a trader with one order, the compiler knows the answer."""
    return bool(len(trader.orders) > 1 and order.post_only)


@inline
def side_of(book: Record, sign: int) -> Record:
    """Give what the orders of this sign have changed in the market."""
    return book.sides[np.uint64(half_of(sign) if len(book.sides) > 1 else 0)]


@inline
def order_number(trader: Record, slot: int) -> int:
    """Give the number by which the book's list knows one of a trader's orders."""
    return int(trader.number * len(trader.orders) + slot)


@inline
def owner_of(traders: Array, number: int) -> Record:
    """Give the trader whose order has this number."""
    return traders[number // len(traders[0].orders) if len(traders) > 1 else 0]


@inline
def order_at(traders: Array, number: int) -> Record:
    """Give the order that has this number."""
    orders = owner_of(traders, number).orders
    return orders[np.uint64(number % len(orders))]


@inline
def _has_one_order(traders: Array) -> bool:
    """Tell whether the book can never hold a second order. For a lone trader, the compiler knows the answer."""
    return len(traders) == 1 and len(traders[0].orders) == 1


@inline
def number_after(traders: Array, order: Record) -> int:
    """Give the number of the order that follows this one in the book's list, or ``NO_ORDER``."""
    return NO_ORDER if _has_one_order(traders) else int(order.next)


@inline
def _link(book: Record, traders: Array, before: int, number: int) -> None:
    """Make an order the next after ``before``, or the first if that is ``NO_ORDER``."""
    if before == NO_ORDER:
        book.first_order = number
    else:
        order_at(traders, before).next = number


@inline
def list_order(book: Record, traders: Array, number: int) -> None:
    """Put an order that has begun to rest behind every listed one with an equal or a higher signed price."""
    order = order_at(traders, number)
    before = NO_ORDER
    after = NO_ORDER if _has_one_order(traders) else book.first_order
    while after != NO_ORDER and order_at(traders, after).price >= order.price:
        before = after
        after = order_at(traders, after).next
    order.next = after
    _link(book, traders, before, number)


@inline
def unlist_finished(book: Record, traders: Array) -> None:
    """Take out of the list each order that has been filled or withdrawn."""
    before = NO_ORDER
    number = book.first_order
    while number != NO_ORDER:
        order = order_at(traders, number)
        if order.resting:
            before = number
        else:
            _link(book, traders, before, number_after(traders, order))
        number = number_after(traders, order)


@inline
def listed_shares_ahead(book: Record, traders: Array, number: int) -> int:
    """Count the shares of the traders' own orders that stand before a resting one at its price."""
    order = order_at(traders, number)
    shares = 0
    other_number = book.first_order
    while other_number not in (number, NO_ORDER) and not _has_one_order(traders):  # a live trader lists none
        other = order_at(traders, other_number)
        if other.sign == order.sign and other.price == order.price:
            shares += open_shares(other)
        other_number = other.next
    return shares
