"""How a book and its trades keep time: how often the book was sampled, and how late the trades are stamped.

The evidence is the *delay* of each trade after a fall of just its size at its price. On a book that shows every change,
the true delays lie at the lag. On a sampled book they fill the one interval that ends at the lag.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import pairing
from lob_gym.data.builder.pairing import Amounts
from lob_gym.data.layout import NS
from lob_gym.data.tape import duration_text
from lob_gym.errors import DataError
from lob_gym.jit import Array, kernel

LONGEST_LAG_NS = NS
"""Up to this lag, trades are moved to the book's clock. A longer one is refused."""
_SHORTEST_INTERVAL_NS = 2_000_000
"""A feed that stamps whole milliseconds is not a sampled one."""
_BURST_NS = 500_000
_PEAK_NS = 10_000_000
_ZONE_STEP_NS = 900 * NS
_ENOUGH = 20
_CANDIDATES = 16


class Clocks(NamedTuple):
    sample_ns: int = 0
    """The time between the book's samples, or 0 if it shows every change."""
    lag_ns: int = 0
    """How much later than the book the trades are stamped."""
    reach_ns: int = 0
    """How far from that lag a trade may lie from its fall. It is 0 where the lag is constant."""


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

    def stands_out(self, after_ns: int, until_ns: int) -> bool:
        """Whether a window holds far more than its neighbours do, and than chance would put there."""
        width_ns = until_ns - after_ns
        beside = max(self.weight(after_ns - width_ns, after_ns), self.weight(until_ns, until_ns + width_ns))
        count = len(np.unique(self.owners[self.rows(after_ns, until_ns)]))
        enough = 1 if max(-after_ns, until_ns) <= _PEAK_NS else _ENOUGH
        many = count >= max(enough, 0.05 * len(np.unique(self.owners)))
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
    clocks = Clocks()
    if not sample_ns:
        clocks = _of_every_change(delays)
    if sample_ns is None:
        sample_ns = _irregular_interval_ns(steps_ns, volumes.sample(), falls, clocks)
    if sample_ns:
        clocks = Clocks(sample_ns, _lag_of_samples_ns(delays, sample_ns))
    if abs(clocks.lag_ns) > max(LONGEST_LAG_NS, clocks.sample_ns):
        raise _far_apart(clocks)
    return clocks


def regular_interval_ns(steps_ns: NDArray[np.int64]) -> int | None:
    """The interval of a book that is sampled by the clock, or ``None``.

    Such a book has a least time between updates, and many come at just that time. A quiet sample may be left out.
    """
    gaps_ns = np.diff(steps_ns)
    if len(gaps_ns) < _ENOUGH:
        return None
    least_ns = np.quantile(gaps_ns, 0.01, method="higher")
    if least_ns < _SHORTEST_INTERVAL_NS or np.mean(gaps_ns <= 1.5 * least_ns) < 0.15:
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


def _of_every_change(delays: _Delays) -> Clocks:
    """The lag and its jitter, from each volume's delay that is nearest to the peak of all delays."""
    if not len(delays.ns):
        return Clocks()
    end_ns = delays.peak_end_ns(_PEAK_NS)
    peak = delays.rows(end_ns - _PEAK_NS, end_ns)
    centre_ns = _quantile(delays.ns[peak], delays.weights[peak], 0.5)
    distances_ns = np.abs(delays.ns - centre_ns)
    near = np.argsort(distances_ns)[: np.count_nonzero(distances_ns <= LONGEST_LAG_NS)]
    nearest = near[np.unique(delays.owners[near], return_index=True)[1]]
    weights = delays.weights[nearest]
    lag_ns = _quantile(delays.ns[nearest], weights, 0.5)
    reach_ns = min(3 * _quantile(np.abs(delays.ns[nearest] - lag_ns), weights, 0.85), LONGEST_LAG_NS)
    if not delays.stands_out(lag_ns - reach_ns - 1, lag_ns + reach_ns):
        return Clocks()
    return Clocks(0, lag_ns, reach_ns)


def _lag_of_samples_ns(delays: _Delays, sample_ns: int) -> int:
    """The lag that puts the most trades in the interval before their fall, if it does so beyond chance."""
    if not len(delays.ns):
        return 0
    lag_ns = delays.peak_end_ns(sample_ns)
    gains = np.zeros(len(delays.ns))
    gains[delays.rows(lag_ns - sample_ns, lag_ns)] += 1
    gains[delays.rows(-sample_ns, 0)] -= 1
    gains *= delays.weights
    is_better = gains.sum() > 3 * np.linalg.norm(gains)
    # A few trades at the edge of each interval matter little, unless it is there that all of them lie.
    matters = gains.sum() > 0.05 * delays.weight(lag_ns - sample_ns, lag_ns)
    return lag_ns if is_better and matters and delays.stands_out(lag_ns - sample_ns, lag_ns) else 0


def _quantile(values: NDArray[np.int64], weights: NDArray[np.float64], share: float) -> int:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return int(values[order[np.searchsorted(totals, share * totals[-1])]])


def _far_apart(clocks: Clocks) -> DataError:
    way = "later" if clocks.lag_ns > 0 else "earlier"
    lag_ns = abs(clocks.lag_ns)
    zone_ns = round(lag_ns / _ZONE_STEP_NS) * _ZONE_STEP_NS
    if zone_ns and abs(lag_ns - zone_ns) <= LONGEST_LAG_NS + clocks.sample_ns:
        return DataError(
            f"its trades are stamped {duration_text(zone_ns)} {way} than the changes that they made in the book, so "
            "one of the two is in the wrong time zone; give both their right zone"
        )
    return DataError(
        f"its trades are stamped {duration_text(lag_ns)} {way} than the changes that they made in the book, so the two "
        f"clocks differ. A lag of up to {duration_text(LONGEST_LAG_NS)} is mended; shift the times of one of them"
    )


def matched_times_ns(trades: NDArray[Any], falls: Amounts, reach_ns: int) -> NDArray[np.int64]:
    """Move each trade to the time of the fall that it caused, where one lies within ``reach_ns``."""
    volumes, rows = pairing.volumes_of(trades)
    order = np.argsort(trades["time"], kind="stable")
    ordered = Amounts(trades["time"][order], trades["price"][order], trades["size"][order])
    moved_ns = ordered.time_ns.copy()
    _match(ordered, volumes.size[rows[order]], falls, falls.size.copy(), reach_ns, moved_ns)
    times_ns = np.empty_like(moved_ns)
    times_ns[order] = moved_ns
    return times_ns


@kernel
def _match(
    trades: Amounts, volumes: Array, falls: Amounts, room: Array, reach_ns: int, moved_ns: Array
) -> None:
    """A fall of exactly the trade's whole volume goes first, and then the nearest that has ``room`` left."""
    first = 0
    for k in range(len(moved_ns)):
        time_ns = trades.time_ns[k]
        while first < len(room) and falls.time_ns[first] < time_ns - reach_ns:
            first += 1
        best = -1
        least = 0
        for at in range(first, len(room)):
            if falls.time_ns[at] > time_ns + reach_ns:
                break
            if falls.price[at] == trades.price[k] and room[at] >= trades.size[k]:
                distance = abs(falls.time_ns[at] - time_ns)
                if falls.size[at] != volumes[k]:
                    distance += reach_ns + 1
                if best < 0 or distance < least:
                    best = at
                    least = distance
        if best >= 0:
            room[best] -= trades.size[k]
            moved_ns[k] = falls.time_ns[best]
        elif k > 0 and trades.time_ns[k - 1] == time_ns:  # a sweep that went on past the levels shown
            moved_ns[k] = moved_ns[k - 1]
