"""Fits refill and impact, from how the book answered real market orders in the train split."""

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Dataset, Segment, Tape
from lob_gym.data.layout import EXECUTE, NS
from lob_gym.errors import DataError, SettingError
from lob_gym.sim.kernels import responses
from lob_gym.sim.kernels.layout import IMPACTS, MARKET_ORDER
from lob_gym.sim.market import Instrument, Market, Records, can_start, instrument_of
from lob_gym.sim.units import bare_record

HALF_LIVES = (5.0, 30.0, 180.0, math.inf)
"""Those of the parts of a fitted impact, in seconds."""
LAG_SECONDS = (1, 5, 30, 120)
"""The times over which the mid's moves are fitted."""
FEWEST_ORDERS = 200
SHORTEST_SECONDS = 600
LONGEST_REFILL_NS = 120 * NS
_MOST_TIMED_ORDERS = 4_000
_FEWEST_TIMED_ORDERS = 50
_LONG_AGO_NS = -(2**61)


@dataclass(frozen=True)
class Footprint:
    """What trading does to one instrument's book. Pass one to a ``Simulator`` in place of the fitted figures.

    Args:
        refill: The seconds in which half of the shares that an order takes are on offer again.
        impacts: Up to four parts of the move, in bps, that one filled unit makes at once.
        half_lives: The seconds in which each of those parts halves; ``math.inf`` for one that lasts.

    Raises:
        SettingError: If an impact is negative or lacks a half-life, or a half-life is not positive.

    Example:
        >>> import math
        >>> from lob_gym import Footprint
        >>> print(Footprint(refill=2.0, impacts=(0.002, 0.001), half_lives=(30.0, math.inf)))
        refill half-life 2 s; impact in bps a unit: 0.002 with a half-life of 30 s, 0.001 lasting
    """

    refill: float
    impacts: tuple[float, ...]
    half_lives: tuple[float, ...] = HALF_LIVES

    def __post_init__(self) -> None:
        if not len(self.impacts) == len(self.half_lives) <= IMPACTS:
            raise SettingError(f"a footprint has up to {IMPACTS} impacts, each with a half-life")
        has_legal_impacts = all(0 <= impact < math.inf for impact in self.impacts)
        has_legal_times = all(seconds > 0 for seconds in (self.refill, *self.half_lives))
        if not (has_legal_impacts and has_legal_times):
            raise SettingError(
                "no impact of a footprint may be negative, and each half-life must be positive"
            )

    def __str__(self) -> str:
        parts = []
        for impact, half_life in zip(self.impacts, self.half_lives, strict=True):
            if impact:
                duration = "lasting" if half_life == math.inf else f"with a half-life of {half_life:g} s"
                parts.append(f"{impact:.3g} {duration}")
        return f"refill half-life {self.refill:.3g} s; impact in bps a unit: {', '.join(parts) or 'none'}"

    def write(self, record: Records, refill: bool, multiple: float) -> None:
        """Write the figures where the kernels read them.

        Args:
            record: An array of one tape's record.
            refill: Whether the book refills, as the task says.
            multiple: The task's ``impact``, by which the impacts are multiplied.
        """
        count = len(self.impacts)
        refill_rate, *impact_rates = _decay_rates_per_ns((self.refill, *self.half_lives))
        record["refill_rate"] = refill_rate if refill else 0.0
        record["impact_rates"][0, :count] = impact_rates
        record["impacts"][0, :count] = np.multiply(self.impacts, multiple * record["size_step"] / 1e4)
        record["impact"] = record["impacts"].sum()


def _decay_rates_per_ns(half_lives: Sequence[float]) -> NDArray[np.float64]:
    return np.asarray(math.log(2) / NS / np.array(half_lives))


_FITS: weakref.WeakKeyDictionary[Dataset, dict[Instrument, Footprint]] = weakref.WeakKeyDictionary()


def footprint_of(market: Market, tape: Tape) -> Footprint:
    """Give the footprint of a tape's instrument. It is fitted on the market's train split, once.

    Raises:
        DataError: If the train split has too little to fit on.
    """
    fits = _FITS.setdefault(market.dataset, {})
    instrument = instrument_of(tape)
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
    """Fit a footprint on segments of one instrument."""
    orders_by_segment = [find_market_orders(segment) for segment in segments]
    count = sum(len(orders) for orders in orders_by_segment)
    seconds = sum(segment.hours.trading_ns() for segment in segments) / NS
    if count < FEWEST_ORDERS or seconds < SHORTEST_SECONDS:
        raise DataError(
            f"it takes {FEWEST_ORDERS} market orders and {SHORTEST_SECONDS} s, and there are {count} in {seconds:.0f} s"
        )
    return Footprint(refill_half_life(segments, orders_by_segment), _fit_impacts(segments, orders_by_segment))


def find_market_orders(segment: Segment) -> Records:
    """Join a segment's visible trades by time stamp and direction, and keep those that met a two-sided book."""
    events = segment.tape.events
    trades = events[np.flatnonzero((events["kind"] == EXECUTE) & (events["side"] != 0))]
    trades = trades[np.lexsort((trades["side"], trades["time"]))]
    has_new_time = np.diff(trades["time"], prepend=_LONG_AGO_NS) != 0
    has_new_side = np.diff(trades["side"], prepend=0) != 0
    firsts = np.flatnonzero(has_new_time | has_new_side)
    taker_signs = -trades["side"]
    event_times_ns = np.ascontiguousarray(events["time"])

    orders = np.zeros(len(firsts), MARKET_ORDER)
    orders["time_ns"] = trades["time"][firsts]
    orders["sign"] = taker_signs[firsts]
    orders["shares"] = np.add.reduceat(trades["size"].astype(np.int64), firsts)
    orders["price"] = np.maximum.reduceat(taker_signs * trades["price"].astype(np.int64), firsts)
    orders["before"] = np.searchsorted(event_times_ns, orders["time_ns"]) - 1
    orders["after"] = np.searchsorted(event_times_ns, orders["time_ns"], "right") - 1
    return orders[can_start(segment, orders["time_ns"] - 1, 1)]


def refill_half_life(segments: Sequence[Segment], orders_by_segment: Sequence[Records]) -> float:
    """Give the median seconds until half of what a market order took is on offer again, weighting orders by size."""
    seconds_by_segment = []
    sizes_by_segment = []
    for segment, orders in zip(segments, orders_by_segment, strict=True):
        eligible = orders[can_start(segment, orders["time_ns"] - 1, LONGEST_REFILL_NS)]
        timed = np.ascontiguousarray(eligible[:: len(eligible) // _MOST_TIMED_ORDERS + 1])
        refills_ns = np.empty(len(timed), np.int64)
        responses.time_refills(bare_record(segment.tape), timed, LONGEST_REFILL_NS, refills_ns)
        left_a_hole = refills_ns >= 0
        seconds_by_segment.append(refills_ns[left_a_hole] / NS)
        sizes_by_segment.append(timed["shares"][left_a_hole] * segment.tape.info.size_step)
    seconds = np.concatenate(seconds_by_segment)
    sizes = np.concatenate(sizes_by_segment)
    if len(seconds) < _FEWEST_TIMED_ORDERS:
        raise DataError(f"only {len(seconds)} market orders left a hole in the book that could be timed")
    order = np.argsort(seconds, kind="stable")
    middle = np.searchsorted(np.cumsum(sizes[order]), sizes.sum() / 2)
    return float(seconds[order][middle])


def log_mids_bps(tape: Tape, times_ns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Give the logarithm of the mid at each time, scaled so that a difference is a move in bps."""
    latest = np.maximum(np.searchsorted(tape.events["time"], times_ns, "right") - 1, 0)
    events = tape.events[latest]
    twice_mids = events["bid"].astype(np.float64) + events["ask"]
    return np.asarray(1e4 * np.log(np.maximum(twice_mids, 1)))


def decayed_flows(tape: Tape, orders: Records, times_ns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Give the signed quantity of the market orders so far, decayed by each of ``HALF_LIVES``, as [time, half-life]."""
    # An empty order long ago stands for the times before the first.
    orders = np.concatenate([np.zeros(1, MARKET_ORDER), orders], dtype=MARKET_ORDER)
    orders["time_ns"][0] = _LONG_AGO_NS
    rates = _decay_rates_per_ns(HALF_LIVES)
    flows_at_orders = np.empty((len(rates), len(orders)))
    for rate, flows in zip(rates, flows_at_orders, strict=True):
        responses.decay_flow(orders, rate, flows)
    latest = np.searchsorted(orders["time_ns"], times_ns, "right") - 1
    ages_ns = times_ns - orders["time_ns"][latest]
    return np.asarray(flows_at_orders.T[latest] * np.exp(-np.outer(ages_ns, rates)) * tape.info.size_step)


def _fit_impacts(segments: Sequence[Segment], orders_by_segment: Sequence[Records]) -> tuple[float, ...]:
    """Regress the mid's moves on those of the decayed flows, with no negative slope (Bouchaud et al., 2004)."""
    from scipy.optimize import nnls  # it imports slowly

    blocks: list[NDArray[np.float64]] = []
    for segment, orders in zip(segments, orders_by_segment, strict=True):
        blocks.extend(_regression_blocks(segment, orders))
    rows = np.concatenate(blocks) if blocks else np.zeros((1, IMPACTS + 1))
    flow_moves = rows[:, :-1]
    mid_moves = rows[:, -1]
    scale = np.abs(flow_moves).max() or 1.0
    impacts = nnls(flow_moves / scale, mid_moves)[0] / scale
    if not impacts.any():
        raise DataError("its prices did not follow its trades")
    return tuple(impacts.tolist())


def _regression_blocks(segment: Segment, orders: Records) -> Iterator[NDArray[np.float64]]:
    """For each lag, yield weighted rows that hold the moves of each decayed flow, and then the move of the mid.

    Real impact is concave, so a stretch weighs less the more was traded in it. Otherwise a few large trades
    would set the slope.
    """
    tape = segment.tape
    times_ns = np.arange(segment.from_ns, segment.until_ns, NS)
    series = np.column_stack([decayed_flows(tape, orders, times_ns), log_mids_bps(tape, times_ns)])
    for lag in LAG_SECONDS:
        moves = (series[lag:] - series[:-lag])[can_start(segment, times_ns[:-lag], lag * NS)]
        net_volumes = np.abs(moves[:, -2])  # the flow that does not decay
        if net_volumes.any():
            weights = net_volumes.mean() / (net_volumes + net_volumes.mean()) / lag
            # The triangular factor gives the same least squares in five rows.
            yield np.asarray(np.linalg.qr(moves * np.sqrt(weights)[:, None], "r"))
