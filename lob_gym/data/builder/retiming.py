"""Puts each trade at the time of the fall in the book that it caused, where the lag between the two varies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder.level_falls import Amounts, sum_volumes
from lob_gym.jit import Array, kernel

TOLERANCE_IN_ERRORS = 5
"""A trade may lie from its fall by this many times the error that three trades in four stay within."""
_UNMATCHED = -(2**62)


def retime_trades(
    trades: NDArray[Any], falls: Amounts, tolerances_ns: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return for each trade the time of the fall that it caused, where one lies within its tolerance.

    Any other trade goes with those of its time stamp, as the rest of a sweep does. Failing that it comes later by the
    usual error, since a trade that is shown before it happened gives away the future.
    """
    volumes, volume_rows = sum_volumes(trades)
    order = np.argsort(trades["time"], kind="stable")
    ordered = Amounts(trades["time"][order], trades["price"][order], trades["size"][order])
    tolerances_ns = tolerances_ns[order]
    matched_ns = np.full(len(order), _UNMATCHED)
    _match_trades(
        ordered, volumes.size[volume_rows[order]], falls, falls.size.copy(), tolerances_ns, matched_ns
    )

    _, stamp_starts, stamp_numbers = np.unique(ordered.time_ns, return_index=True, return_inverse=True)
    latest_of_stamp_ns = np.maximum.reduceat(matched_ns, stamp_starts)[stamp_numbers]
    delayed_ns = ordered.time_ns + tolerances_ns // TOLERANCE_IN_ERRORS
    for fallback_ns in (latest_of_stamp_ns, delayed_ns):
        matched_ns = np.where(matched_ns == _UNMATCHED, fallback_ns, matched_ns)
    times_ns = np.empty_like(matched_ns)
    times_ns[order] = matched_ns
    return times_ns


@kernel
def _match_trades(
    trades: Amounts, volumes: Array, falls: Amounts, unclaimed: Array, tolerances_ns: Array, matched_ns: Array
) -> None:
    """Write into ``matched_ns`` the time of each trade's best fall: one at its price with enough ``unclaimed`` size.

    The best is one at the time to which the trade before it in a sweep went. Next come the nearest of exactly its whole
    volume, one at its own time, and then the latest.
    """
    first_fall = 0
    for trade in range(len(matched_ns)):
        time_ns = trades.time_ns[trade]
        tolerance_ns = tolerances_ns[trade]
        continues_sweep = trade > 0 and trades.time_ns[trade - 1] == time_ns
        sweep_ns = matched_ns[trade - 1] if continues_sweep else _UNMATCHED
        while first_fall < len(unclaimed) and falls.time_ns[first_fall] < time_ns - tolerance_ns:
            first_fall += 1
        best_fall = -1
        best_rank = 0
        for fall in range(first_fall, len(unclaimed)):
            fall_ns = falls.time_ns[fall]
            if fall_ns > time_ns + tolerance_ns:
                break
            if falls.price[fall] != trades.price[trade] or unclaimed[fall] < trades.size[trade]:
                continue
            if fall_ns == sweep_ns:
                rank = -1
            elif falls.size[fall] == volumes[trade]:
                rank = abs(fall_ns - time_ns)
            elif fall_ns == time_ns:
                rank = tolerance_ns + 1
            else:
                rank = 3 * tolerance_ns + time_ns - fall_ns
            if best_fall < 0 or rank < best_rank:
                best_fall = fall
                best_rank = rank
        if best_fall >= 0:
            unclaimed[best_fall] -= trades.size[trade]
            matched_ns[trade] = falls.time_ns[best_fall]
