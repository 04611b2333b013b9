"""Defines the records that readers write and the book builders read. Each has one of the ``actions``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.data.builder import actions

WHOLE_ORDER = -1
"""The size that removes all of an order."""

# The bits of a record's flags.
ENDS_STEP = 1  # the record is the last of what the exchange did in one step
UNSURE = 2  # the feed has lost messages
SAME_MESSAGE = 4  # the level came in one message with the one before it

RECORD = np.dtype(
    [
        ("time", "i8"),
        ("received", "i8"),
        ("id", "i8"),
        ("price", "f8"),
        ("size", "f8"),
        ("action", "i1"),
        ("side", "i1"),
        ("flags", "i2"),
    ]
)
"""A record with its time in nanoseconds after midnight, and its price and size in the instrument's own units.

``received`` is when the recorder got it, in nanoseconds since 1970, or 0 if that is unknown.
"""
EXACT = np.dtype([(name, RECORD[name].str.replace("f", "i")) for name in RECORD.names or ()])
"""A record with its price and size in a tape's integer units. It takes the same bytes as a ``RECORD``."""


def make_records(
    times_ns: NDArray[Any],
    action: ArrayLike,
    side: ArrayLike = 0,
    price: ArrayLike = 0,
    size: ArrayLike = 0,
    received_ns: ArrayLike = 0,
) -> NDArray[Any]:
    """Make ``RECORD`` rows from columns, of which all but the first may be single values."""
    records = np.zeros(len(times_ns), RECORD)
    records["time"] = times_ns
    records["received"] = received_ns
    records["action"] = action
    records["side"] = side
    records["price"] = price
    records["size"] = size
    return records


def insert_clears(levels: NDArray[Any], starts_snapshot: NDArray[np.bool_]) -> NDArray[Any]:
    """Put a ``CLEAR`` before each level that starts a snapshot."""
    rows = np.flatnonzero(starts_snapshot)
    if not len(rows):
        return levels
    levels["flags"][rows] = SAME_MESSAGE
    return np.insert(levels, rows, make_records(levels["time"][rows], actions.CLEAR))


def diff_snapshots(
    times_ns: NDArray[np.int64], books: NDArray[np.float64], received_ns: ArrayLike = 0
) -> NDArray[Any]:
    """Turn snapshots into records: a ``CLEAR``, the levels of the first, and then what each of the others changes.

    Args:
        times_ns: The time of each snapshot.
        books: The snapshots, indexed by [row, half, level, price | size]. An empty level is (0, 0).
        received_ns: When each was received, as a record has it.
    """
    depth = books.shape[2]
    cells = books.reshape(-1, 2)  # a cell is one level of one snapshot
    prices = cells[:, 0]
    sizes = cells[:, 1]
    width = 2 * depth
    differs = (prices[width:] != prices[:-width]) | (sizes[width:] != sizes[:-width])
    new_cells = np.flatnonzero(differs) + width
    old_cells = new_cells - width
    removed_cells = old_cells[(prices[new_cells] != prices[old_cells]) & (sizes[old_cells] > 0)]
    set_cells = np.append(np.flatnonzero(sizes[:width] > 0), new_cells[sizes[new_cells] > 0])

    rows = np.append(removed_cells // width + 1, set_cells // width)
    order = np.argsort(rows, kind="stable")  # in each row, the removals come first
    changed = np.append(removed_cells, set_cells)[order]
    is_set = order >= len(removed_cells)
    sides = 1 - 2 * (changed // depth % 2)
    rows = rows[order]
    received_ns = np.broadcast_to(received_ns, len(times_ns))
    levels = make_records(
        times_ns[rows], actions.LEVEL, sides, prices[changed], sizes[changed] * is_set, received_ns[rows]
    )
    return np.concatenate([make_records(times_ns[:1], actions.CLEAR), levels])
