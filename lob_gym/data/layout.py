"""Defines the memory layout of a tape, which ``indexing`` completes and the simulator's kernels read."""

import numpy as np

NS = 1_000_000_000
"""Nanoseconds in a second."""

# Kinds of event. 1 to 7 are LOBSTER's numbers.
ADD = 1
CANCEL = 2  # part of an order
DELETE = 3  # all that is left of it
EXECUTE = 4
HIDDEN = 5
AUCTION = 6
HALT = 7  # its price is -1 (halted), 0 (quoting) or 1 (resumed)
RESET = 8  # the book changed with no order event to explain it: a clear or a snapshot

BUY = 1
SELL = -1

# A book is an int32 array [event, BIDS | ASKS, level, PRICE | SIZE]. An empty level is (0, 0).
# The code calls the second index a *half*. Its sign, as for ``BUY`` and ``SELL``, is ``1 - 2 * half``.
BIDS = 0
ASKS = 1
PRICE = 0
SIZE = 1

EVENT = np.dtype(
    [
        ("time", np.int64),  # nanoseconds after midnight
        ("price", np.int32),
        ("size", np.int32),
        ("born", np.int32),  # index of the event that added this order; -1 if the file has none
        ("bid", np.int32),  # the best prices when the book was last two-sided and not crossed; 0 until then
        ("ask", np.int32),
        ("kind", np.int8),
        ("side", np.int8),  # of the resting order; 0 where it is unknown
        ("quoted", np.int16),  # 1 if the book after this very event is two-sided and not crossed
    ],
    align=True,
)

# A wide tape has sizes that 31 bits do not hold. Its book is int64, and its events keep the size at their end.
_SHARED_FIELDS = [("unused" if name == "size" else name, EVENT[name]) for name in EVENT.names or ()]
WIDE_EVENT = np.dtype([*_SHARED_FIELDS, ("size", np.int64)], align=True)
MAX_SIZE = 2**53

# The price bounds are an int32 array [side, LOW | HIGH | FLOOR | LEFT, event] of prices times the side's sign, so that
# higher is always better. An event can matter to an order resting at P only if LOW <= P <= HIGH, or if
# P < FLOOR, the deepest price in view before the event. The simulator skips all others.
# LEFT is the size shown at LOW after the event, or TOP - 1 if that is more or out of view. It is positive only if it is
# exact, and that change of size is all that the event does. Otherwise its bits are inverted.
LOW = 0
HIGH = 1
FLOOR = 2
LEFT = 3
BOUNDS = 4

# The highest and the lowest value that a bound can take.
TOP = 2**31 - 1
BOTTOM = -TOP
