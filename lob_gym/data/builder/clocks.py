"""How a book and its trades keep time: how often the book was sampled, and how late the trades are stamped.

The evidence is the *delay* of each trade after a fall of just its size at its price. On a book that shows every change,
the true delays lie at the lag. On a sampled book they fill the one interval that ends at the lag.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import pairing
from lob_gym.data.builder.pairing import Amounts
from lob_gym.data.builder.records import TRADE
from lob_gym.data.layout import NS
from lob_gym.data.tape import clock_time, duration_text
from lob_gym.errors import DataError
from lob_gym.jit import Array, kernel

LONGEST_LAG_NS = NS
"""Up to this lag, trades are moved to the book's clock. A longer one is refused."""
_SHORTEST_INTERVAL_NS = 2_000_000
"""A feed that stamps whole milliseconds is not a sampled one."""
_MILLISECOND_NS = 1_000_000
_BURST_NS = 500_000
_PEAK_NS = 10_000_000
_ZONE_STEP_NS = 900 * NS
_ENOUGH = 20
_CANDIDATES = 16
_UNMATCHED = -(2**62)
_WINDOW_VOLUMES = 150
_MOST_WINDOWS = 40
_WINDOW_MARGIN_NS = 20 * NS
_SPARSEST_NS = 5 * NS
"""Samples further apart than this say too little of any one trade to show a lag."""


class Clocks(NamedTuple):
    sample_ns: int = 0
    """The time between the book's samples, or 0 if it shows every change."""
    lag_ns: int = 0
    """How much later than the book the trades are stamped."""
    reach_ns: int = 0
    """How far from that lag a trade may lie from its fall. It is 0 where the lag is constant."""

    @property
    def is_far_apart(self) -> bool:
        return abs(self.lag_ns) > max(LONGEST_LAG_NS, self.sample_ns)


class Drift(NamedTuple):
    """What is left of the lag through the day, at the middle of each window that shows it."""

    times_ns: NDArray[np.int64]
    lags_ns: NDArray[np.int64]
    reach_ns: int

    def lag_at(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.rint(np.interp(times_ns, self.times_ns, self.lags_ns)).astype(np.int64)

    def reach_at(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        """The usual reach, or as far as the lags of the two windows around a time differ."""
        after = np.searchsorted(self.times_ns, times_ns).clip(max=len(self.times_ns) - 1)
        before = np.maximum(after - 1, 0)
        jumps_ns = np.abs(self.lags_ns[after] - self.lags_ns[before])
        return np.asarray(np.maximum(self.reach_ns, jumps_ns))


class _Delays:
    """Every candidate delay, in rising order, with its weight and the volume that it belongs to."""

    def __init__(self, volumes: Amounts, falls: Amounts) -> None:
        pairs = pairing.by_price_and_size(volumes, falls, _CANDIDATES)
        delays_ns = volumes.time_ns[pairs.volume] - falls.time_ns[pairs.fall]
        order = np.argsort(delays_ns)
        self.ns = delays_ns[order]
        self.weights = pairs.weight[order]
        self.owners = pairs.volume[order]
        self._totals = np.append(0, np.cumsum(self.weights))

    def rows(self, after_ns: int, until_ns: int) -> slice:
        return slice(*np.searchsorted(self.ns, [after_ns, until_ns], "right"))

    def weight(self, after_ns: Any, until_ns: Any) -> Any:
        """Of the delays above one time and up to another. Both may be arrays."""
        until = self._totals[np.searchsorted(self.ns, until_ns, "right")]
        return until - self._totals[np.searchsorted(self.ns, after_ns, "right")]

    def peak_end_ns(self, width_ns: int) -> int:
        """Where the heaviest window of this width ends. Among equals, the one nearest to zero wins."""
        weights = self.weight(self.ns - width_ns, self.ns)
        heaviest = self.ns[weights >= weights.max() - 1e-9]
        return int(heaviest[np.abs(heaviest).argmin()])

    def stands_out(self, after_ns: int, until_ns: int, share: float) -> bool:
        """Whether a window holds this ``share`` of the volumes that have a delay, and far more than its neighbours."""
        width_ns = until_ns - after_ns
        beside = max(self.weight(after_ns - width_ns, after_ns), self.weight(until_ns, until_ns + width_ns))
        count = len(np.unique(self.owners[self.rows(after_ns, until_ns)]))
        enough = 1 if max(-after_ns, until_ns) <= _PEAK_NS else _ENOUGH
        many = count >= max(enough, share * len(np.unique(self.owners)))
        return bool(many and self.weight(after_ns, until_ns) > 2 * beside)


def read_clocks(
    steps_ns: NDArray[np.int64], volumes: Amounts, falls: Amounts, sample_ns: int | None
) -> Clocks:
    """Work out how the two streams keep time.

    Args:
        steps_ns: the distinct times of the book's updates, rising.
        volumes: what traded at each time and price.
        falls: what each level lost.
        sample_ns: the sampling interval if it is known, or ``None`` to look for an irregular one.

    Raises:
        DataError: if the trades lag or lead the book by more than ``LONGEST_LAG_NS``.
    """
    delays = _Delays(volumes.sample(), falls)
    clocks = _lag_in(delays, sample_ns or 0) or Clocks(sample_ns or 0)
    if sample_ns is None:
        clocks = clocks._replace(sample_ns=_irregular_interval_ns(steps_ns, volumes.sample(), falls, clocks))
    if clocks.is_far_apart:
        raise _far_apart(clocks)
    return clocks


def drift(volumes: Amounts, falls: Amounts, whole: Clocks) -> Drift:
    """Follow a clock that drifts or jumps, through windows of the day.

    Args:
        volumes: what traded, less the lag of the ``whole`` day.
        falls: what each level lost.
        whole: what :func:`read_clocks` found.

    Raises:
        DataError: if the lag is more than ``LONGEST_LAG_NS`` in two windows in a row. One alone may be chance.
    """
    sample_ns = 0 if whole.reach_ns else whole.sample_ns
    count = min(len(volumes.size) // (_WINDOW_VOLUMES * (2 if sample_ns else 1)), _MOST_WINDOWS)
    edges = np.linspace(0, len(volumes.size), count + 1).astype(np.intp).tolist() if count > 1 else []
    windows = []
    last_lag_ns = 0
    for first, end in itertools.pairwise(edges):
        some = volumes.take(slice(first, end)).sample()
        span_ns = some.time_ns[0] - _WINDOW_MARGIN_NS, some.time_ns[-1] + _WINDOW_MARGIN_NS
        nearby = falls.take(slice(*np.searchsorted(falls.time_ns, span_ns)))
        found = _lag_in(_Delays(some, nearby), sample_ns)
        if not found:
            continue
        total = found._replace(lag_ns=whole.lag_ns + found.lag_ns)
        if not total.is_far_apart:
            windows.append((some.time_ns[len(some.size) // 2], found.lag_ns, found.reach_ns))
        elif abs(total.lag_ns - last_lag_ns) < LONGEST_LAG_NS:
            raise _far_apart(total, f" near {clock_time(some.time_ns[0])}")
        last_lag_ns = total.lag_ns
    times_ns, lags_ns, reaches_ns = np.array(windows or [(0, 0, whole.reach_ns)], np.int64).T
    return Drift(times_ns, _without_outliers(lags_ns), int(np.median(reaches_ns)))


def _without_outliers(lags_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    """The median of each lag and its two neighbours, which keeps a drift and a jump as they are."""
    if len(lags_ns) < 3:
        return lags_ns
    inner_ns = np.median([lags_ns[:-2], lags_ns[1:-1], lags_ns[2:]], axis=0).astype(np.int64)
    # At either end, the neighbour's trend stands in for the missing one.
    trends_ns = 2 * inner_ns[[0, -1]] - inner_ns.take([1, -2], mode="wrap")
    first_ns, last_ns = np.median([lags_ns[[0, -1]], inner_ns[[0, -1]], trends_ns], axis=0).astype(np.int64)
    return np.concatenate([[first_ns], inner_ns, [last_ns]])


def _lag_in(delays: _Delays, sample_ns: int) -> Clocks | None:
    """What these delays show, or ``None`` if they show no lag, not even one of zero."""
    if not len(delays.ns) or sample_ns > _SPARSEST_NS:
        return None
    return _of_samples(delays, sample_ns) if sample_ns else _of_every_change(delays)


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


def _irregular_interval_ns(
    steps_ns: NDArray[np.int64], volumes: Amounts, falls: Amounts, clocks: Clocks
) -> int:
    """How long a book that is sampled at no fixed pace takes to show nine trades in ten, or else 0."""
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
    is_a_wait = 0 < -clocks.lag_ns < clocks.reach_ns  # the book follows a trade after any time from none up
    shows_trades_at_a_lag = clocks != Clocks() and clocks.reach_ns < short_ns and not is_a_wait
    if has_bursts or shows_trades_at_once or shows_trades_at_a_lag:
        return 0
    # The book's own gaps bound it, as the waits are long while a stream has stopped.
    interval_ns = int(min(np.quantile(waits_ns, 0.9), np.quantile(gaps_ns, 0.9)))
    return interval_ns if interval_ns >= _SHORTEST_INTERVAL_NS else 0


def _of_every_change(delays: _Delays) -> Clocks | None:
    """The lag and its jitter, from each volume's delay that is nearest to the peak of all delays."""
    end_ns = delays.peak_end_ns(_PEAK_NS)
    peak = delays.rows(end_ns - _PEAK_NS, end_ns)
    centre_ns = _quantile(delays.ns[peak], delays.weights[peak], 0.5)
    distances_ns = np.abs(delays.ns - centre_ns)
    near = np.argsort(distances_ns)[: np.count_nonzero(distances_ns <= LONGEST_LAG_NS)]
    nearest = near[np.unique(delays.owners[near], return_index=True)[1]]
    weights = delays.weights[nearest]
    lag_ns = _quantile(delays.ns[nearest], weights, 0.5)
    errors_ns = np.abs(delays.ns[nearest] - lag_ns)
    # Chance matches fill the tail of the errors, so their median bounds the reach.
    bound_ns = 8 * max(_quantile(errors_ns, weights, 0.5), _MILLISECOND_NS)
    reach_ns = min(5 * _quantile(errors_ns, weights, 0.75), bound_ns, LONGEST_LAG_NS)
    if not delays.stands_out(lag_ns - reach_ns - 1, lag_ns + reach_ns, share=0.35):
        return None
    return Clocks(0, lag_ns, reach_ns)


def _of_samples(delays: _Delays, sample_ns: int) -> Clocks | None:
    """The lag that puts the most trades in the interval before their fall, if it does so beyond chance."""
    lag_ns = delays.peak_end_ns(sample_ns)
    gains = np.zeros(len(delays.ns))
    gains[delays.rows(lag_ns - sample_ns, lag_ns)] += 1
    gains[delays.rows(-sample_ns, 0)] -= 1
    gains *= np.sqrt(delays.weights)  # so that a few rare matches do not decide alone
    is_better = gains.sum() > 3 * np.linalg.norm(gains)
    # A few trades at the edge of each interval matter little, unless it is there that all of them lie.
    matters = delays.weight(-sample_ns, 0) < 0.95 * delays.weight(lag_ns - sample_ns, lag_ns)
    if not (is_better and matters):
        lag_ns = 0
    return Clocks(sample_ns, lag_ns) if delays.stands_out(lag_ns - sample_ns, lag_ns, share=0.05) else None


def _quantile(values: NDArray[np.int64], weights: NDArray[np.float64], share: float) -> int:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return int(values[order[np.searchsorted(totals, share * totals[-1])]])


def _far_apart(clocks: Clocks, when: str = "") -> DataError:
    way = "later" if clocks.lag_ns > 0 else "earlier"
    lag_ns = abs(clocks.lag_ns)
    zone_ns = round(lag_ns / _ZONE_STEP_NS) * _ZONE_STEP_NS
    if zone_ns and abs(lag_ns - zone_ns) <= LONGEST_LAG_NS + clocks.sample_ns:
        return DataError(
            f"its trades{when} are stamped {duration_text(zone_ns)} {way} than the changes that they made in the book, "
            "so one of the two is in the wrong time zone; give both their right zone"
        )
    return DataError(
        f"its trades{when} are stamped {duration_text(lag_ns)} {way} than the changes that they made in the book, so "
        f"the two clocks differ. A lag of up to {duration_text(LONGEST_LAG_NS)} is mended; shift the times of one"
    )


def matched_times_ns(
    trades: NDArray[Any], falls: Amounts, reaches_ns: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Move each trade to the time of the fall that it caused, where one lies within its own reach.

    Any other goes with those of its time stamp, as the rest of a sweep does. Failing that it goes to the late end of
    its reach, since a trade that is shown before it happened gives away the future.
    """
    trades = trades.copy()
    trades["price"][trades["action"] != TRADE] = -1  # no other kind can have met the book
    volumes, rows = pairing.volumes_of(trades)
    order = np.argsort(trades["time"], kind="stable")
    ordered = Amounts(trades["time"][order], trades["price"][order], trades["size"][order])
    moved_ns = np.full(len(order), _UNMATCHED)
    _match(ordered, volumes.size[rows[order]], falls, falls.size.copy(), reaches_ns[order], moved_ns)
    _, firsts, stamps = np.unique(ordered.time_ns, return_index=True, return_inverse=True)
    for fallback_ns in (np.maximum.reduceat(moved_ns, firsts)[stamps], ordered.time_ns + reaches_ns[order]):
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
