"""How much later than their book the trades are stamped.

The evidence is the *delay* of each trade after a fall of just its size at its price. On a book that shows every change,
the true delays lie at the lag. On a sampled book they fill the one interval that ends at the lag.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import pairing, sampling
from lob_gym.data.builder.matching import REACH_IN_ERRORS
from lob_gym.data.builder.pairing import Amounts
from lob_gym.data.layout import NS
from lob_gym.data.tape import clock_time, duration_text
from lob_gym.errors import DataError

LONGEST_LAG_NS = NS
"""Up to this lag, trades are moved to the book's clock. A longer one is refused."""
_MILLISECOND_NS = 1_000_000
_PEAK_NS = 10_000_000
_ZONE_STEP_NS = 900 * NS
_ENOUGH = 20
_CANDIDATES = 16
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
    volumes = volumes.sample()
    delays = _Delays(volumes, falls)
    clocks = _lag_in(delays, sample_ns or 0) or Clocks(sample_ns or 0)
    if sample_ns is None:
        # A sampled book follows a trade after any time from none up, which also looks like a lag that varies.
        is_steady = clocks != Clocks() and not 0 < -clocks.lag_ns < clocks.reach_ns
        reach_ns = clocks.reach_ns if is_steady else None
        interval_ns = sampling.irregular_interval_ns(steps_ns, volumes, falls, reach_ns)
        clocks = clocks._replace(sample_ns=interval_ns)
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
    reach_ns = min(REACH_IN_ERRORS * _quantile(errors_ns, weights, 0.75), bound_ns, LONGEST_LAG_NS)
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
