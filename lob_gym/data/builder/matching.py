"""Puts each trade at the time of the fall that it caused, where the lag between them varies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import pairing
from lob_gym.data.builder.pairing import Amounts
from lob_gym.jit import Array, kernel

REACH_IN_ERRORS = 5
"""A trade's reach is this many times the error that three trades in four stay within."""
_UNMATCHED = -(2**62)


def matched_times_ns(
    trades: NDArray[Any], falls: Amounts, reaches_ns: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Move each trade to the time of the fall that it caused, where one lies within its own reach.

    Any other goes with those of its time stamp, as the rest of a sweep does. Failing that it comes later by the
    usual error, since a trade that is shown before it happened gives away the future.
    """
    volumes, rows = pairing.volumes_of(trades)
    order = np.argsort(trades["time"], kind="stable")
    ordered = Amounts(trades["time"][order], trades["price"][order], trades["size"][order])
    moved_ns = np.full(len(order), _UNMATCHED)
    _match(ordered, volumes.size[rows[order]], falls, falls.size.copy(), reaches_ns[order], moved_ns)
    _, firsts, stamps = np.unique(ordered.time_ns, return_index=True, return_inverse=True)
    late_ns = ordered.time_ns + reaches_ns[order] // REACH_IN_ERRORS
    for fallback_ns in (np.maximum.reduceat(moved_ns, firsts)[stamps], late_ns):
        moved_ns = np.where(moved_ns == _UNMATCHED, fallback_ns, moved_ns)
    times_ns = np.empty_like(moved_ns)
    times_ns[order] = moved_ns
    return times_ns


@kernel
def _match(
    trades: Amounts, volumes: Array, falls: Amounts, room: Array, reaches_ns: Array, moved_ns: Array
) -> None:
    """Give each trade the best fall at its price that has ``room`` left.

    That is one at the time to which the trade before it in a sweep went, or else the nearest of exactly its whole
    volume, one at its own time, or the latest.
    """
    first = 0
    for k in range(len(moved_ns)):
        time_ns = trades.time_ns[k]
        reach_ns = reaches_ns[k]
        swept_ns = moved_ns[k - 1] if k > 0 and trades.time_ns[k - 1] == time_ns else _UNMATCHED
        while first < len(room) and falls.time_ns[first] < time_ns - reach_ns:
            first += 1
        best = -1
        least = 0
        for at in range(first, len(room)):
            fall_ns = falls.time_ns[at]
            if fall_ns > time_ns + reach_ns:
                break
            if falls.price[at] != trades.price[k] or room[at] < trades.size[k]:
                continue
            if fall_ns == swept_ns:
                rank = -1
            elif falls.size[at] == volumes[k]:
                rank = abs(fall_ns - time_ns)
            elif fall_ns == time_ns:
                rank = reach_ns + 1
            else:
                rank = 3 * reach_ns + time_ns - fall_ns
            if best < 0 or rank < least:
                best = at
                least = rank
        if best >= 0:
            room[best] -= trades.size[k]
            moved_ns[k] = falls.time_ns[best]
