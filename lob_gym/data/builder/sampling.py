"""How often a book was sampled, given the distinct times of its updates in rising order."""

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import pairing
from lob_gym.data.builder.pairing import Amounts

_SHORTEST_INTERVAL_NS = 2_000_000
"""A feed that stamps whole milliseconds is not a sampled one."""
_BURST_NS = 500_000
"""A feed of every change has many updates that come closer together than this."""
_ENOUGH = 20


def regular_interval_ns(steps_ns: NDArray[np.int64]) -> int | None:
    """The interval of a book that is sampled by the clock, for all of the day or a third of it; or ``None``."""
    whole_ns = _steady_interval_ns(steps_ns)
    if whole_ns:
        return whole_ns
    edges = np.searchsorted(steps_ns, np.linspace(steps_ns[0], steps_ns[-1], 13)[1:-1])
    found = [_steady_interval_ns(part) for part in np.split(steps_ns, edges)]
    intervals_ns = [interval_ns for interval_ns in found if interval_ns]
    return max(intervals_ns) if len(intervals_ns) >= len(found) / 3 else None


def _steady_interval_ns(steps_ns: NDArray[np.int64]) -> int | None:
    """A sampled book has a least time between updates, and many come at just that time, or all at multiples."""
    gaps_ns = np.diff(steps_ns)
    if len(gaps_ns) < _ENOUGH:
        return None
    least_ns = np.quantile(gaps_ns, 0.01, method="higher")
    is_busy = np.mean(gaps_ns <= 1.5 * least_ns) >= 0.15
    is_on_grid = len(gaps_ns) >= 10 * _ENOUGH and np.mean(gaps_ns % least_ns == 0) >= 0.9
    if least_ns < _SHORTEST_INTERVAL_NS or not (is_busy or is_on_grid):
        return None
    return int(np.median(gaps_ns[gaps_ns < 1.9 * least_ns]))


def irregular_interval_ns(
    steps_ns: NDArray[np.int64], volumes: Amounts, falls: Amounts, reach_ns: int | None
) -> int:
    """How long a book that is sampled at no fixed pace takes to show nine trades in ten, or else 0.

    ``reach_ns`` is how far the trades stray from a steady lag, or ``None`` if they show none.
    """
    gaps_ns = np.diff(steps_ns)
    volumes = volumes.take(volumes.time_ns <= steps_ns[-1])
    if min(len(gaps_ns), len(volumes.size)) < _ENOUGH:
        return 0
    next_steps_ns = steps_ns[np.searchsorted(steps_ns, volumes.time_ns)]
    waits_ns = next_steps_ns - volumes.time_ns
    is_shown = pairing.lost_at(volumes._replace(time_ns=next_steps_ns), falls) > 0
    if is_shown.sum() >= _ENOUGH:  # a trade with a hidden order waits for nothing
        waits_ns = waits_ns[is_shown]
    shortest_ns, short_ns = np.quantile(gaps_ns, [0.05, 0.25])
    has_bursts = shortest_ns < _BURST_NS
    shows_trades_at_once = np.mean(waits_ns == 0) > 0.15
    shows_trades_at_a_lag = reach_ns is not None and reach_ns < short_ns
    if has_bursts or shows_trades_at_once or shows_trades_at_a_lag:
        return 0
    # The book's own gaps bound it, as the waits are long while a stream has stopped.
    interval_ns = int(min(np.quantile(waits_ns, 0.9), np.quantile(gaps_ns, 0.9)))
    return interval_ns if interval_ns >= _SHORTEST_INTERVAL_NS else 0
