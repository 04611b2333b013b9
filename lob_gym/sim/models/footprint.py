"""Refill and impact, fitted on how the book answered real market orders in the train split."""

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Dataset, Segment, Tape
from lob_gym.data.layout import EXECUTE, NS
from lob_gym.errors import DataError, SettingError
from lob_gym.sim.kernels import responses
from lob_gym.sim.kernels.layout import IMPACTS, MARKET_ORDER
from lob_gym.sim.market import Market, Records, start_times
from lob_gym.sim.units import bare_record

HALF_LIVES = (5.0, 30.0, 180.0, math.inf)
FEWEST_ORDERS = 200
SHORTEST_SECONDS = 600
LONGEST_REFILL_NS = 120 * NS
LAGS = (1, 5, 30, 120)
"""Seconds over which the mid's moves are fitted."""
_MOST_TIMED = 4_000


@dataclass(frozen=True)
class Footprint:
    """What trading does to one instrument's book.

    Args:
        refill: the half-life of shares taken, in seconds.
        impacts: up to four parts of the move in bps that one unit filled makes at once.
        half_lives: of each of those parts, in seconds; ``math.inf`` for one that lasts.
    """

    refill: float
    impacts: tuple[float, ...]
    half_lives: tuple[float, ...] = HALF_LIVES

    def __post_init__(self) -> None:
        if not len(self.impacts) == len(self.half_lives) <= IMPACTS:
            raise SettingError(f"a footprint has up to {IMPACTS} impacts, each with a half-life")
        if not (all(0 <= one < math.inf for one in self.impacts) and all(one > 0 for one in self._times)):
            raise SettingError(
                "no impact of a footprint may be negative, and each half-life must be positive"
            )

    @property
    def _times(self) -> tuple[float, ...]:
        return self.refill, *self.half_lives

    def __str__(self) -> str:
        parts = (
            f"{impact:.3g} " + ("lasting" if life == math.inf else f"with a half-life of {life:g} s")
            for impact, life in zip(self.impacts, self.half_lives, strict=True)
            if impact
        )
        return f"refill half-life {self.refill:.3g} s; impact in bps a unit: {', '.join(parts) or 'none'}"

    def write(self, record: Records, refill: bool, multiple: float) -> None:
        """Into a tape's record for the kernels."""
        rates, count = math.log(2) / NS / np.array(self._times), len(self.impacts)
        record["refill_rate"], record["impact_rates"][0, :count] = rates[0] * refill, rates[1:]
        record["impacts"][0, :count] = np.multiply(self.impacts, multiple * record["size_step"] / 1e4)
        record["impact"] = record["impacts"].sum()


_FITS: weakref.WeakKeyDictionary[Dataset, dict[tuple[str, str], Footprint]] = weakref.WeakKeyDictionary()


def footprint_of(market: Market, tape: Tape) -> Footprint:
    """That of a tape's instrument, from the train split. The fit is kept.

    Raises:
        DataError: if the train split has too little to fit on.
    """
    fits, instrument = _FITS.setdefault(market.dataset, {}), (tape.info.venue, tape.info.ticker)
    if instrument not in fits:
        try:
            fits[instrument] = fit_footprint(market.train_segments_of(tape))
        except DataError as error:
            raise DataError(
                f"refill and impact cannot be fitted on the train split of {tape.info.ticker}: {error}. Give more "
                "data, or state that there are none with refill=False and impact=0"
            ) from None
    return fits[instrument]


def fit_footprint(segments: Sequence[Segment]) -> Footprint:
    """Fit on segments of one instrument."""
    orders = [market_orders(segment) for segment in segments]
    count = sum(map(len, orders))
    seconds = sum(segment.hours.trading_ns() for segment in segments) / NS
    if count < FEWEST_ORDERS or seconds < SHORTEST_SECONDS:
        raise DataError(
            f"it takes {FEWEST_ORDERS} market orders and {SHORTEST_SECONDS} s, and there are {count} in {seconds:.0f} s"
        )
    return Footprint(refill_half_life(segments, orders), _impacts(segments, orders))


def market_orders(segment: Segment) -> Records:
    """A segment's visible trades, joined by time stamp and direction, that met a two-sided book."""
    events = segment.tape.events
    trades = events[np.flatnonzero((events["kind"] == EXECUTE) & (events["side"] != 0))]
    trades = trades[np.lexsort((trades["side"], trades["time"]))]
    firsts = np.flatnonzero(np.diff(trades["time"], prepend=-(2**62)) | np.diff(trades["side"], prepend=0))
    orders, times = np.zeros(len(firsts), MARKET_ORDER), np.ascontiguousarray(events["time"])
    orders["time_ns"], orders["sign"] = trades["time"][firsts], -trades["side"][firsts]
    orders["shares"] = np.add.reduceat(trades["size"].astype(np.int64), firsts)
    orders["price"] = np.maximum.reduceat(-trades["side"] * trades["price"].astype(np.int64), firsts)
    orders["before"] = np.searchsorted(times, orders["time_ns"]) - 1
    orders["after"] = np.searchsorted(times, orders["time_ns"], "right") - 1
    return orders[legal(segment, orders["time_ns"] - 1, 1)]


def legal(segment: Segment, times_ns: NDArray[np.int64], span_ns: int) -> NDArray[np.bool_]:
    """Which of these times have a valid book, and ``span_ns`` to go before any halt, break or the segment's end."""
    return np.asarray(np.searchsorted(start_times(segment, span_ns).ravel(), times_ns, "right") % 2 == 1)


def refill_half_life(segments: Sequence[Segment], orders: Sequence[Records]) -> float:
    """The seconds by which half of all shares taken were of orders that had half of theirs on offer again."""
    times, shares = [], []
    for segment, every in zip(segments, orders, strict=True):
        every = every[legal(segment, every["time_ns"] - 1, LONGEST_REFILL_NS)]
        some = np.ascontiguousarray(every[:: len(every) // _MOST_TIMED + 1])
        times_ns = np.empty(len(some), np.int64)
        responses.time_refills(bare_record(segment.tape), some, LONGEST_REFILL_NS, times_ns)
        times.append(times_ns[times_ns >= 0] / NS)
        shares.append(some["shares"][times_ns >= 0] * segment.tape.info.size_step)
    seconds, weights = np.concatenate(times), np.concatenate(shares)
    if len(seconds) < FEWEST_ORDERS // 4:
        raise DataError(f"only {len(seconds)} market orders left a hole in the book that could be timed")
    order = np.argsort(seconds, kind="stable")
    return float(seconds[order][np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)])


def log_mids_bps(tape: Tape, times_ns: NDArray[np.int64]) -> NDArray[np.float64]:
    events = tape.events[np.maximum(np.searchsorted(tape.events["time"], times_ns, "right") - 1, 0)]
    return np.asarray(1e4 * np.log(np.maximum(events["bid"].astype(np.float64) + events["ask"], 1)))


def flows(tape: Tape, orders: Records, times_ns: NDArray[np.int64]) -> NDArray[np.float64]:
    """[time, half-life]: the signed quantity of the market orders so far, decayed by each of ``HALF_LIVES``."""
    orders = np.concatenate([np.zeros(1, MARKET_ORDER), orders], dtype=MARKET_ORDER)
    orders["time_ns"][0] = -(2**61)
    latest, rates = (
        np.searchsorted(orders["time_ns"], times_ns, "right") - 1,
        math.log(2) / NS / np.array(HALF_LIVES),
    )
    sums = np.empty((len(rates), len(orders)))
    for rate, out in zip(rates, sums, strict=True):
        responses.decay_flow(orders, rate, out)
    ages_ns = times_ns - orders["time_ns"][latest]
    return np.asarray(sums.T[latest] * np.exp(-np.outer(ages_ns, rates)) * tape.info.size_step)


def _impacts(segments: Sequence[Segment], orders: Sequence[Records]) -> tuple[float, ...]:
    """Regress the mid's moves on those of the decayed flows, with no negative slope (Bouchaud et al., 2004).

    Real impact is concave, so a stretch weighs less the more was traded in it: a few blocks must not set the slope.
    """
    from scipy.optimize import nnls  # it imports slowly

    rows = []
    for segment, own in zip(segments, orders, strict=True):
        times_ns = np.arange(segment.from_ns, segment.until_ns, NS)
        levels = np.column_stack([flows(segment.tape, own, times_ns), log_mids_bps(segment.tape, times_ns)])
        for lag in LAGS:
            moves = (levels[lag:] - levels[:-lag])[legal(segment, times_ns[:-lag], lag * NS)]
            if (net := np.abs(moves[:, -2])).any():
                weights = net.mean() / (net + net.mean()) / lag
                rows.append(
                    np.linalg.qr(moves * np.sqrt(weights)[:, None], "r")
                )  # the same fit, in five rows
    stacked = np.concatenate(rows) if rows else np.zeros((1, IMPACTS + 1))
    scale = np.abs(stacked[:, :-1]).max() or 1.0
    impacts = nnls(stacked[:, :-1] / scale, stacked[:, -1])[0] / scale
    if not impacts.any():
        raise DataError("its prices did not follow its trades")
    return tuple(impacts.tolist())
