"""Packs columns of any numeric type into a tape's arrays, with no value changed on the way."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.data.layout import ADD, EVENT, HALT, MAX_SIZE, PRICE, RESET, SIZE, TOP, WIDE_EVENT
from lob_gym.errors import DataError

_MAX_INT64 = 2**63 - 1
_COLUMN_LIMITS = {
    "time": (-(2**61), 2**61),
    "kind": (ADD, RESET),
    "order_id": (-_MAX_INT64 - 1, 2**64 - 1),
    "size": (0, MAX_SIZE),
    "price": (-1, _MAX_INT64),
    "side": (-1, 1),
}


class Messages(NamedTuple):
    """A tape's events as plain columns, which :meth:`Tape.build` takes.

    Attributes:
        time: Nanoseconds after midnight.
        kind: One of the kinds of event in :mod:`lob_gym.data.layout`.
        order_id: The id of the order that the event concerns.
        size: The size, in integer size units.
        price: The price, in integer price units.
        side: The resting order's side: 1 for a buy, -1 for a sell, and 0 where it is unknown.
    """

    time: NDArray[np.integer]
    kind: NDArray[np.integer]
    order_id: NDArray[np.integer]
    size: NDArray[np.integer]
    price: NDArray[np.integer]
    side: NDArray[np.integer]


class PackedArrays(NamedTuple):
    """A tape's arrays, and the number by which their prices were divided to fit."""

    events: NDArray[Any]
    order_ids: NDArray[np.int64]
    book: NDArray[Any]
    price_divisor: int


def pack_receive_times(received_ns: ArrayLike, count: int) -> NDArray[np.int64]:
    """Check that there is a receive time for each of ``count`` events or for none, and pack them."""
    if not np.size(received_ns):
        return np.zeros(0, np.int64)
    if np.shape(received_ns) != (count,):
        raise DataError(f"received_ns has shape {np.shape(received_ns)}, but there are {count:,} events")
    return np.ascontiguousarray(_as_integers("received_ns", received_ns, *_COLUMN_LIMITS["time"]), np.int64)


def pack_messages(messages: Messages, book: ArrayLike, price_grid: int) -> PackedArrays:
    """Check the columns and the book, and pack them. Sizes take 64 bits if 32 do not hold them.

    Args:
        messages: The events.
        book: The book after each event.
        price_grid: Prices that do not fit 31 bits are divided by the greatest factor that they share with this.
    """
    columns = {
        name: _as_integers(name, getattr(messages, name), *limits) for name, limits in _COLUMN_LIMITS.items()
    }
    count = columns["time"].size
    for name, column in columns.items():
        if column.shape != (count,):
            raise DataError(f"{name} has shape {column.shape}, but there are {count:,} times")
    levels = _as_integers("book", book, 0, _MAX_INT64)
    check_book_shape(levels, count)

    price_divisor = 1
    is_wide = columns["size"].max(initial=0) > TOP
    if max(levels.max(initial=0), columns["price"].max(initial=0)) > TOP:
        is_wide |= _as_integers("the book's size", levels[..., SIZE], 0, MAX_SIZE).max() > TOP
        is_price = columns["kind"] != HALT  # a halt keeps a status code there
        columns["price"], levels, price_divisor = _shrink_prices(
            columns["price"], is_price, levels, price_grid
        )
    events = np.zeros(count, WIDE_EVENT if is_wide else EVENT)
    for name in ("time", "kind", "size", "price", "side"):
        events[name] = columns[name]
    levels = np.ascontiguousarray(levels, events.dtype["size"])
    return PackedArrays(events, columns["order_id"].astype(np.int64), levels, price_divisor)


def unpack_events(events: NDArray[Any], order_ids: NDArray[np.int64]) -> Messages:
    """View a tape's events as columns, without a copy."""
    return Messages(
        events["time"], events["kind"], order_ids, events["size"], events["price"], events["side"]
    )


def check_book_shape(book: NDArray[Any], count: int) -> None:
    """Refuse a book that is not an array of [``count`` events, 2 sides, levels, price | size]."""
    if book.ndim != 4 or book.shape[:2] != (count, 2) or book.shape[2] < 1 or book.shape[3] != 2:
        raise DataError(f"a book of shape {book.shape} does not fit {count:,} events")


def _as_integers(name: str, values: ArrayLike, low: int, high: int) -> NDArray[np.integer]:
    """Convert values to integers. A fraction, or a value outside ``low`` to ``high``, is an error."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf":
        raise DataError(f"{name} holds {array.dtype}; it must hold whole numbers")
    is_float = array.dtype.kind == "f"
    if is_float:
        is_fraction = array != np.floor(array)
        if is_fraction.any():
            raise DataError(
                f"{name} holds {array[is_fraction][0]}; it must hold whole numbers: times in nanoseconds, prices "
                "times price_scale, and sizes over size_step"
            )
        largest_exact = 2 ** (np.finfo(array.dtype).nmant + 1)  # larger floats have already been rounded
        low = max(low, -largest_exact)
        high = min(high, largest_exact)
    if array.size:
        for value in (array.min().item(), array.max().item()):
            if not low <= value <= high:
                raise DataError(
                    f"{name} holds {value:,} as {array.dtype}; it must be from {low:,} to {high:,}"
                )
    return array.astype(np.int64) if is_float else array


def _shrink_prices(
    prices: NDArray[Any], is_price: NDArray[np.bool_], book: NDArray[Any], price_grid: int
) -> tuple[NDArray[Any], NDArray[Any], int]:
    """Divide all prices by their common factor, if 31 bits do not hold them. Return them, the book and the factor."""
    highest = int(max(prices.max(), book[..., PRICE].max()))
    if highest <= TOP:
        return prices, book, 1
    event_factor = int(np.gcd.reduce(prices[is_price]))
    book_factor = int(np.gcd.reduce(book[..., PRICE], None))
    factor = math.gcd(price_grid, event_factor, book_factor)
    if highest // factor > TOP:
        raise DataError(f"a price of {highest:,} has too many digits: at most {TOP:,} steps are held")
    book = book.astype(np.int64)
    book[..., PRICE] //= factor
    return np.where(is_price, prices.astype(np.int64) // factor, prices), book, factor
