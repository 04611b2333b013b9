"""The market's volume, against which a parent order is worked: what has traded, and what usually does."""

import math
import statistics
import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Segment, Tape, spans
from lob_gym.data.clock import TradingClock
from lob_gym.data.layout import EXECUTE, HIDDEN
from lob_gym.errors import DataError
from lob_gym.sim.kernels.layout import CURVE_NS
from lob_gym.sim.market import Market

DEFAULT_PARTICIPATION = 0.05
_MINUTES = 24 * 60
_SMOOTHING = np.ones(5)
_traded: weakref.WeakKeyDictionary[Tape, NDArray[np.float64]] = weakref.WeakKeyDictionary()


class Volumes(NamedTuple):
    """Of one tape, in its integer units."""

    traded: NDArray[np.float64]
    """[event, shares | value]: running totals of visible and hidden trades."""
    usual: float
    """Over a horizon, in the instrument's train split."""
    curve: NDArray[np.float64]
    """The running total of a usual day, at each minute, in any unit."""


def traded_on(tape: Tape) -> NDArray[np.float64]:
    if tape not in _traded:
        events, totals = tape.events, np.empty((len(tape), 2))
        totals[:, 0] = events["size"] * ((events["kind"] == EXECUTE) | (events["kind"] == HIDDEN))
        totals[:, 1] = totals[:, 0] * events["price"]
        _traded[tape] = np.cumsum(totals, axis=0, out=totals)
    return _traded[tape]


def volume_by(tape: Tape, times_ns: Sequence[int]) -> NDArray[np.float64]:
    """The quantity, in the instrument's units, that has traded by each time."""
    counts = np.array([tape.count_until(time_ns) for time_ns in times_ns])
    return np.asarray(traded_on(tape)[counts - 1, 0] * (counts > 0) * tape.info.size_step)


def _traded_between(segment: Segment, edges_ns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Measure the quantity that traded from each of some rising times to the next, outside halts and breaks."""
    # A volume counts the trades at its own time, so a pause's edges are taken a nanosecond early.
    pauses_ns = np.maximum(segment.hours.pauses_ns() - 1, segment.from_ns)
    times_ns = np.union1d(edges_ns, pauses_ns)
    totals = volume_by(segment.tape, times_ns.tolist())
    paused = spans.holds(pauses_ns, times_ns[:-1])
    totals[1:] -= np.cumsum(np.diff(totals) * paused)
    return np.diff(totals[np.searchsorted(times_ns, edges_ns)])


def usual_volume(market: Market, tape: Tape, horizon_ns: int) -> float:
    """The mean quantity of a tape's instrument that traded over a horizon of trading time, in the train split."""
    segments = market.train_segments_of(tape)
    volume = sum(
        _traded_between(segment, np.array([segment.from_ns, segment.until_ns])).item() for segment in segments
    )
    if not volume:
        raise DataError(
            f"a parent order is worked against the market's volume, and the train split has no trades of "
            f"{tape.info.ticker}"
        )
    return float(volume * horizon_ns / sum(segment.hours.trading_ns() for segment in segments))


def default_sizes(market: Market, horizon_ns: int) -> dict[str, float]:
    """For each ticker of the train split: a twentieth of its usual volume, to two digits."""
    sizes = {}
    for tape in {one.tape.info.ticker: one.tape for one in market.train_segments}.values():
        units = max(1, DEFAULT_PARTICIPATION * usual_volume(market, tape, horizon_ns) / tape.info.size_step)
        sizes[tape.info.ticker] = tape.info.quantity(round(round(units, 1 - math.floor(math.log10(units)))))
    return sizes


def _by_minute(segment: Segment) -> NDArray[np.float64]:
    """[volume | trading time covered, minute of the day]."""
    edges_ns = np.clip(np.arange(_MINUTES + 1) * CURVE_NS, segment.from_ns, segment.until_ns)
    elapsed_ns = TradingClock([segment.hours]).elapsed_ns([segment.tape.info.date], 0, edges_ns)
    return np.array([_traded_between(segment, edges_ns), np.diff(elapsed_ns)])


def _curve(days: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """The mean rate over five minutes round each. Where no day has any, or with no days, it is the same all day."""
    rates = np.ones(_MINUTES)
    if days and (totals := np.sum(days, axis=0))[0].any():
        mean = statistics.fmean(totals[0]) / statistics.fmean(totals[1])
        volumes, covered = (np.convolve(one, _SMOOTHING, "same") for one in totals)
        rates = np.maximum(np.divide(volumes / mean, covered, out=rates, where=covered > 0), 0.01)
    return np.append(0, np.cumsum(rates))


def volumes_of(market: Market, horizon_ns: int) -> list[Volumes]:
    """For each tape. Its curve is of the train split's earlier dates alone."""
    minutes = {id(one.tape): _by_minute(one) for one in market.train_segments}
    usual: dict[str, float] = {}
    found = []
    for tape in market.tapes:
        if tape.info.ticker not in usual:
            usual[tape.info.ticker] = usual_volume(market, tape, horizon_ns)
        earlier = (one for one in market.train_segments_of(tape) if one.tape.info.date < tape.info.date)
        curve = _curve([minutes[id(one.tape)] for one in earlier])
        found.append(Volumes(traded_on(tape), usual[tape.info.ticker] / tape.info.size_step, curve))
    return found
