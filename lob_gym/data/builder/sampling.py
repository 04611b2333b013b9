"""Finds how often a book was sampled, given its *steps*: the distinct times of its updates, in rising order."""

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder.level_falls import Amounts, find_simultaneous_falls

_SHORTEST_INTERVAL_NS = 2_000_000
"""A feed that stamps whole milliseconds is not a sampled one."""
_BURST_NS = 500_000
"""A feed of every change has many updates that come closer together than this."""
_ENOUGH = 20
_PARTS_OF_DAY = 12


def find_regular_interval_ns(steps_ns: NDArray[np.int64]) -> int | None:
    """Find the interval of a book that is sampled by the clock for at least a third of the day, or return ``None``."""
    whole_day_ns = _find_steady_interval_ns(steps_ns)
    if whole_day_ns:
        return whole_day_ns
    edges_ns = np.linspace(steps_ns[0], steps_ns[-1], _PARTS_OF_DAY + 1)[1:-1]
    found = [
        _find_steady_interval_ns(part) for part in np.split(steps_ns, np.searchsorted(steps_ns, edges_ns))
    ]
    intervals_ns = [interval_ns for interval_ns in found if interval_ns]
    return max(intervals_ns) if len(intervals_ns) >= _PARTS_OF_DAY / 3 else None


def _find_steady_interval_ns(steps_ns: NDArray[np.int64]) -> int | None:
    """Find the least time between updates, if many come at just that time or nearly all at multiples of it."""
    gaps_ns = np.diff(steps_ns)
    if len(gaps_ns) < _ENOUGH:
        return None
    least_ns = np.quantile(gaps_ns, 0.01, method="higher")
    is_busy = np.mean(gaps_ns <= 1.5 * least_ns) >= 0.15
    is_on_grid = len(gaps_ns) >= 10 * _ENOUGH and np.mean(gaps_ns % least_ns == 0) >= 0.9
    if least_ns < _SHORTEST_INTERVAL_NS or not (is_busy or is_on_grid):
        return None
    return int(np.median(gaps_ns[gaps_ns < 1.9 * least_ns]))


def find_irregular_interval_ns(
    steps_ns: NDArray[np.int64], volumes: Amounts, falls: Amounts, tolerance_ns: int | None
) -> int:
    """Find how long a book that is sampled at no fixed pace takes to show nine trades in ten.

    Args:
        steps_ns: The distinct times of the book's updates.
        volumes: What traded at each time and price.
        falls: What each level lost.
        tolerance_ns: How far the trades stray from a steady lag, or ``None`` if they show none.

    Returns:
        That time, or 0 if the book seems to show every change.
    """
    gaps_ns = np.diff(steps_ns)
    volumes = volumes.take(volumes.time_ns <= steps_ns[-1])
    if min(len(gaps_ns), len(volumes.size)) < _ENOUGH:
        return 0
    next_steps_ns = steps_ns[np.searchsorted(steps_ns, volumes.time_ns)]
    waits_ns = next_steps_ns - volumes.time_ns
    is_shown = find_simultaneous_falls(volumes._replace(time_ns=next_steps_ns), falls) > 0
    if is_shown.sum() >= _ENOUGH:  # a trade with a hidden order waits for nothing
        waits_ns = waits_ns[is_shown]
    shortest_gap_ns, short_gap_ns = np.quantile(gaps_ns, [0.05, 0.25])
    has_bursts = shortest_gap_ns < _BURST_NS
    shows_trades_at_once = np.mean(waits_ns == 0) > 0.15
    shows_trades_at_a_lag = tolerance_ns is not None and tolerance_ns < short_gap_ns
    if has_bursts or shows_trades_at_once or shows_trades_at_a_lag:
        return 0
    # The book's own gaps bound it, as the waits are long while a stream has stopped.
    interval_ns = int(min(np.quantile(waits_ns, 0.9), np.quantile(gaps_ns, 0.9)))
    return interval_ns if interval_ns >= _SHORTEST_INTERVAL_NS else 0
