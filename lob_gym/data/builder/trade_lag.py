"""Measures how much later than their book the trades are stamped.

The evidence is the *delay* of each trade after a fall of just its size at its price. On a book that shows every change,
the true delays lie at the lag. On a sampled book they fill the one interval that ends at the lag.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import sampling
from lob_gym.data.builder.level_falls import Amounts, pair_by_price_and_size
from lob_gym.data.builder.retiming import TOLERANCE_IN_ERRORS
from lob_gym.data.layout import NS
from lob_gym.data.tape import clock_time, duration_text
from lob_gym.errors import DataError

LONGEST_LAG_NS = NS
"""Up to this lag, trades are moved to the book's clock. A longer one is refused."""
_MILLISECOND_NS = 1_000_000
_PEAK_WIDTH_NS = 10_000_000
_ZONE_STEP_NS = 900 * NS
"""Time zones differ by multiples of this."""
_ENOUGH_VOLUMES = 20
_CANDIDATES_EACH_WAY = 16
_VOLUMES_PER_WINDOW = 150
_MOST_WINDOWS = 40
_WINDOW_MARGIN_NS = 20 * NS
_SPARSEST_SAMPLES_NS = 5 * NS
"""Samples further apart than this say too little of any one trade to show a lag."""


class Timing(NamedTuple):
    """How a book and its trades keep time.

    Attributes:
        sample_ns: The time between the book's samples, or 0 if it shows every change.
        lag_ns: How much later than the book the trades are stamped.
        tolerance_ns: How far from that lag a trade may lie from its fall. It is 0 where the lag is constant.
    """

    sample_ns: int = 0
    lag_ns: int = 0
    tolerance_ns: int = 0

    @property
    def is_lag_too_long(self) -> bool:
        """Whether the lag is too long to be mended."""
        return abs(self.lag_ns) > max(LONGEST_LAG_NS, self.sample_ns)


class Drift(NamedTuple):
    """How the lag varies through the day, once the lag of the whole day has been taken off.

    Attributes:
        times_ns: The middle of each window of the day that shows a lag.
        lags_ns: The lag that remains in each of those windows.
        tolerance_ns: The usual tolerance within a window.
    """

    times_ns: NDArray[np.int64]
    lags_ns: NDArray[np.int64]
    tolerance_ns: int

    def lag_at(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        """Interpolate the remaining lag at each time."""
        return np.rint(np.interp(times_ns, self.times_ns, self.lags_ns)).astype(np.int64)

    def tolerance_at(self, times_ns: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the usual tolerance at each time, or more if the lags of the two windows around it differ by more."""
        after = np.searchsorted(self.times_ns, times_ns).clip(max=len(self.times_ns) - 1)
        before = np.maximum(after - 1, 0)
        jumps_ns = np.abs(self.lags_ns[after] - self.lags_ns[before])
        return np.asarray(np.maximum(self.tolerance_ns, jumps_ns))


class _Delays:
    """Every candidate delay, in rising order, with its weight and the row of the volume that it belongs to.

    A window of delays holds those above ``after_ns`` and up to ``until_ns``.
    """

    def __init__(self, volumes: Amounts, falls: Amounts) -> None:
        pairs = pair_by_price_and_size(volumes, falls, _CANDIDATES_EACH_WAY)
        delays_ns = volumes.time_ns[pairs.volume_row] - falls.time_ns[pairs.fall_row]
        order = np.argsort(delays_ns)
        self.values_ns = delays_ns[order]
        self.weights = pairs.weight[order]
        self.volume_rows = pairs.volume_row[order]
        self._total_weights = np.append(0, np.cumsum(self.weights))

    def find_rows(self, after_ns: int, until_ns: int) -> slice:
        """Find the delays in a window."""
        return slice(*np.searchsorted(self.values_ns, [after_ns, until_ns], "right"))

    def weigh(self, after_ns: Any, until_ns: Any) -> Any:
        """Add up the weights in a window, or in each of an array of windows."""
        until_end = self._total_weights[np.searchsorted(self.values_ns, until_ns, "right")]
        until_start = self._total_weights[np.searchsorted(self.values_ns, after_ns, "right")]
        return until_end - until_start

    def find_peak_end_ns(self, width_ns: int) -> int:
        """Find where the heaviest window of this width ends. Among equals, the one nearest to zero wins."""
        weights = self.weigh(self.values_ns - width_ns, self.values_ns)
        heaviest_ns = self.values_ns[weights >= weights.max() - 1e-9]
        return int(heaviest_ns[np.abs(heaviest_ns).argmin()])

    def stands_out(self, after_ns: int, until_ns: int, share: float) -> bool:
        """Say whether a window holds this ``share`` of the volumes with a delay, and far outweighs its neighbours."""
        width_ns = until_ns - after_ns
        weight_before = self.weigh(after_ns - width_ns, after_ns)
        weight_after = self.weigh(until_ns, until_ns + width_ns)
        is_heavy = self.weigh(after_ns, until_ns) > 2 * max(weight_before, weight_after)
        volume_count = len(np.unique(self.volume_rows[self.find_rows(after_ns, until_ns)]))
        is_near_zero = max(-after_ns, until_ns) <= _PEAK_WIDTH_NS
        needed = max(1 if is_near_zero else _ENOUGH_VOLUMES, share * len(np.unique(self.volume_rows)))
        return bool(volume_count >= needed and is_heavy)


def measure_timing(
    steps_ns: NDArray[np.int64], volumes: Amounts, falls: Amounts, sample_ns: int | None
) -> Timing:
    """Work out how the two streams keep time, over the whole day.

    Args:
        steps_ns: The distinct times of the book's updates, rising.
        volumes: What traded at each time and price.
        falls: What each level lost.
        sample_ns: The sampling interval if it is known, or ``None`` to look for an irregular one.

    Raises:
        DataError: If the trades lag or lead the book by more than ``LONGEST_LAG_NS``.
    """
    volumes = volumes.sample()
    timing = _find_lag(_Delays(volumes, falls), sample_ns or 0) or Timing(sample_ns or 0)
    if sample_ns is None:
        # A sampled book follows a trade after any time from none up, which also looks like a lag that varies.
        may_be_sampling = 0 < -timing.lag_ns < timing.tolerance_ns
        has_steady_lag = timing != Timing() and not may_be_sampling
        tolerance_ns = timing.tolerance_ns if has_steady_lag else None
        interval_ns = sampling.find_irregular_interval_ns(steps_ns, volumes, falls, tolerance_ns)
        timing = timing._replace(sample_ns=interval_ns)
    if timing.is_lag_too_long:
        raise _long_lag_error(timing)
    return timing


def measure_drift(volumes: Amounts, falls: Amounts, whole_day: Timing) -> Drift:
    """Follow a clock that drifts or jumps, through windows of the day.

    Args:
        volumes: What traded, with the lag of the whole day taken off its times.
        falls: What each level lost.
        whole_day: What :func:`measure_timing` found.

    Raises:
        DataError: If the lag is more than ``LONGEST_LAG_NS`` in two windows in a row. One alone may be chance.
    """
    sample_ns = 0 if whole_day.tolerance_ns else whole_day.sample_ns
    measured = []
    previous_lag_ns = 0
    for window in _split_into_windows(volumes, is_sampled=bool(sample_ns)):
        span_ns = window.time_ns[0] - _WINDOW_MARGIN_NS, window.time_ns[-1] + _WINDOW_MARGIN_NS
        nearby_falls = falls.take(slice(*np.searchsorted(falls.time_ns, span_ns)))
        local = _find_lag(_Delays(window, nearby_falls), sample_ns)
        if local is None:
            continue
        total = local._replace(lag_ns=whole_day.lag_ns + local.lag_ns)
        if not total.is_lag_too_long:
            middle_ns = window.time_ns[len(window.size) // 2]
            measured.append((middle_ns, local.lag_ns, local.tolerance_ns))
        elif abs(total.lag_ns - previous_lag_ns) < LONGEST_LAG_NS:
            raise _long_lag_error(total, f" near {clock_time(window.time_ns[0])}")
        previous_lag_ns = total.lag_ns
    times_ns, lags_ns, tolerances_ns = np.array(measured or [(0, 0, whole_day.tolerance_ns)], np.int64).T
    return Drift(times_ns, _smooth_outliers(lags_ns), int(np.median(tolerances_ns)))


def _split_into_windows(volumes: Amounts, is_sampled: bool) -> list[Amounts]:
    """Split the volumes into windows of equal count. There are none if they are too few for two."""
    per_window = 2 * _VOLUMES_PER_WINDOW if is_sampled else _VOLUMES_PER_WINDOW
    count = min(len(volumes.size) // per_window, _MOST_WINDOWS)
    if count < 2:
        return []
    edges = np.linspace(0, len(volumes.size), count + 1).astype(np.intp).tolist()
    return [volumes.take(slice(first, end)).sample() for first, end in itertools.pairwise(edges)]


def _smooth_outliers(lags_ns: NDArray[np.int64]) -> NDArray[np.int64]:
    """Take the median of each lag and its two neighbours, which keeps a drift and a jump as they are."""
    if len(lags_ns) < 3:
        return lags_ns
    inner_ns = np.median([lags_ns[:-2], lags_ns[1:-1], lags_ns[2:]], axis=0).astype(np.int64)
    # At either end, the neighbour's trend stands in for the missing one.
    trends_ns = 2 * inner_ns[[0, -1]] - inner_ns.take([1, -2], mode="wrap")
    first_ns, last_ns = np.median([lags_ns[[0, -1]], inner_ns[[0, -1]], trends_ns], axis=0).astype(np.int64)
    return np.concatenate([[first_ns], inner_ns, [last_ns]])


def _find_lag(delays: _Delays, sample_ns: int) -> Timing | None:
    """Find the lag that these delays show, or return ``None`` if they show none, not even one of zero."""
    if not len(delays.values_ns) or sample_ns > _SPARSEST_SAMPLES_NS:
        return None
    return _find_lag_of_sampled_book(delays, sample_ns) if sample_ns else _find_lag_of_full_book(delays)


def _find_lag_of_full_book(delays: _Delays) -> Timing | None:
    """Find the lag and its jitter, from each volume's delay that is nearest to the peak of all delays."""
    peak_end_ns = delays.find_peak_end_ns(_PEAK_WIDTH_NS)
    peak = delays.find_rows(peak_end_ns - _PEAK_WIDTH_NS, peak_end_ns)
    centre_ns = _weighted_quantile(delays.values_ns[peak], delays.weights[peak], 0.5)
    distances_ns = np.abs(delays.values_ns - centre_ns)
    near = np.argsort(distances_ns)[: np.count_nonzero(distances_ns <= LONGEST_LAG_NS)]
    _, first_of_each_volume = np.unique(delays.volume_rows[near], return_index=True)
    nearest = near[first_of_each_volume]

    weights = delays.weights[nearest]
    lag_ns = _weighted_quantile(delays.values_ns[nearest], weights, 0.5)
    errors_ns = np.abs(delays.values_ns[nearest] - lag_ns)
    usual_error_ns = _weighted_quantile(errors_ns, weights, 0.75)
    # Chance matches fill the tail of the errors, so their median bounds the tolerance.
    bound_ns = 8 * max(_weighted_quantile(errors_ns, weights, 0.5), _MILLISECOND_NS)
    tolerance_ns = min(TOLERANCE_IN_ERRORS * usual_error_ns, bound_ns, LONGEST_LAG_NS)
    if not delays.stands_out(lag_ns - tolerance_ns - 1, lag_ns + tolerance_ns, share=0.35):
        return None
    return Timing(0, lag_ns, tolerance_ns)


def _find_lag_of_sampled_book(delays: _Delays, sample_ns: int) -> Timing | None:
    """Find the lag that puts the most trades in the interval before their fall, if it beats zero beyond chance."""
    lag_ns = delays.find_peak_end_ns(sample_ns)
    gains = np.zeros(len(delays.values_ns))
    gains[delays.find_rows(lag_ns - sample_ns, lag_ns)] += 1
    gains[delays.find_rows(-sample_ns, 0)] -= 1
    gains *= np.sqrt(delays.weights)  # so that a few rare matches do not decide alone
    is_significant = gains.sum() > 3 * np.linalg.norm(gains)
    # A few trades at the edge of each interval matter little, unless it is there that all of them lie.
    is_material = delays.weigh(-sample_ns, 0) < 0.95 * delays.weigh(lag_ns - sample_ns, lag_ns)
    if not (is_significant and is_material):
        lag_ns = 0
    return Timing(sample_ns, lag_ns) if delays.stands_out(lag_ns - sample_ns, lag_ns, share=0.05) else None


def _weighted_quantile(values: NDArray[np.int64], weights: NDArray[np.float64], share: float) -> int:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return int(values[order[np.searchsorted(totals, share * totals[-1])]])


def _long_lag_error(timing: Timing, when: str = "") -> DataError:
    direction = "later" if timing.lag_ns > 0 else "earlier"
    lag_ns = abs(timing.lag_ns)
    zone_ns = round(lag_ns / _ZONE_STEP_NS) * _ZONE_STEP_NS
    if zone_ns and abs(lag_ns - zone_ns) <= LONGEST_LAG_NS + timing.sample_ns:
        return DataError(
            f"its trades{when} are stamped {duration_text(zone_ns)} {direction} than the changes that they made in "
            "the book, so one of the two is in the wrong time zone; give both their right zone"
        )
    return DataError(
        f"its trades{when} are stamped {duration_text(lag_ns)} {direction} than the changes that they made in the "
        f"book, so the two clocks differ. A lag of up to {duration_text(LONGEST_LAG_NS)} is mended; shift the times "
        "of one"
    )
