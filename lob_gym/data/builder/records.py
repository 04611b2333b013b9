"""The records that readers write and the book builders read."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# What a record asks of a book of orders.
SKIP = 0
NEW = 1
REDUCE = 2  # by ``size``; to nothing if that is all of the order or more
MODIFY = 3  # to this price and size
SUCCEED = 4  # a new order on the side of the one just removed: the second half of a replace
TAKE = 5  # an execution, which the feed does not mention again
FILL = 6  # an execution, which a later REDUCE or MODIFY repeats
# Of either kind of book.
TRADE = 7  # an aggressor, whose FILLs may follow; ``side`` is the aggressor's, or 0
PRINT = 8  # a trade that cannot have met a displayed order
CROSS = 9  # an auction's print
STATUS = 10  # ``price`` as for a tape's HALT
CLEAR = 11  # with a side, only that side's levels, and with a price too, only from the best to that one
RESTORE = 12  # an order in a snapshot
# Of a book of price levels.
LEVEL = 13  # ``size`` is the level's new total
QUOTE = 14  # the same, where the level is the only one known on its side
GAP = 15  # messages were lost from this time, and the book is unknown until the next CLEAR

ALL = -1
"""The size that removes a whole order."""

# Flags.
LAST = 1  # ends what the exchange did in one step
UNSURE = 2  # the feed has lost messages
JOINED = 4  # a level that came in one message with the one before it

RECORD = np.dtype(
    [
        ("time", "i8"),
        ("id", "i8"),
        ("price", "f8"),
        ("size", "f8"),
        ("action", "i1"),
        ("side", "i1"),
        ("flags", "i2"),
    ]
)
"""Nanoseconds after midnight, and a price and size in the instrument's own units."""
EXACT = np.dtype([(name, RECORD[name].str.replace("f", "i")) for name in RECORD.names or ()])
"""The same, in a tape's integer units."""


def records(
    time: NDArray[Any], action: ArrayLike, side: ArrayLike = 0, price: ArrayLike = 0, size: ArrayLike = 0
) -> NDArray[Any]:
    """``RECORD`` rows from columns, of which all but the first may be single values."""
    rows = np.zeros(len(time), RECORD)
    rows["time"], rows["action"], rows["side"], rows["price"], rows["size"] = time, action, side, price, size
    return rows


def with_clears(levels: NDArray[Any], starts: NDArray[np.bool_]) -> NDArray[Any]:
    """The levels, with a clear before each that starts a snapshot."""
    at = np.flatnonzero(starts)
    if not len(at):
        return levels
    levels["flags"][at] = JOINED
    return np.insert(levels, at, records(levels["time"][at], CLEAR))


def from_snapshots(times: NDArray[np.int64], books: NDArray[np.float64]) -> NDArray[Any]:
    """A clear and the first of ``books[row, half, level, price | size]``, and then what each row changes.

    An empty level has the price and the size 0.
    """
    depth, cells = books.shape[2], books.reshape(-1, 2)
    prices, sizes, width = cells[:, 0], cells[:, 1], 2 * depth
    differ = (prices[width:] != prices[:-width]) | (sizes[width:] != sizes[:-width])
    changed = np.flatnonzero(differ) + width
    before = changed - width
    gone = before[(prices[changed] != prices[before]) & (sizes[before] > 0)]
    come = np.append(np.flatnonzero(sizes[:width] > 0), changed[sizes[changed] > 0])
    rows = np.append(gone // width + 1, come // width)
    order = np.argsort(rows, kind="stable")  # in each row, the levels that go and then those that come
    at, comes = np.append(gone, come)[order], order >= len(gone)
    levels = records(times[rows[order]], LEVEL, 1 - 2 * (at // depth % 2), prices[at], sizes[at] * comes)
    return np.concatenate([records(times[:1], CLEAR), levels])
