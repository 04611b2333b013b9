"""The market's volume, by which a large order is sized and paced: what has traded, and what usually does."""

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

_MINUTES_A_DAY = 24 * 60
_SMOOTHING_MINUTES = 5
_LOWEST_RATE = 0.01
"""As a fraction of the mean rate. It keeps a curve rising through minutes in which nothing has traded."""
_SHARES, _VALUE = range(2)
_totals_by_tape: weakref.WeakKeyDictionary[Tape, NDArray[np.float64]] = weakref.WeakKeyDictionary()


class Volumes(NamedTuple):
    """What the kernels need to know of one tape's volume.

    Attributes:
        traded: Running totals of visible and hidden trades, as [event, shares | value], in the tape's integer units.
        usual: The instrument's mean volume over a horizon in the train split, in the same units.
        curve: The running total of a usual day at each minute, in any unit.
    """

    traded: NDArray[np.float64]
    usual: float
    curve: NDArray[np.float64]


def volumes_of(market: Market, horizon_ns: int) -> list[Volumes]:
    """Give each tape's volumes. Its curve comes only from dates of the train split that are before its own."""
    minutes_by_tape = {segment.tape: _by_minute(segment) for segment in market.train_segments}
    usual_by_ticker: dict[str, float] = {}
    volumes = []
    for tape in market.tapes:
        info = tape.info
        if info.ticker not in usual_by_ticker:
            usual_by_ticker[info.ticker] = usual_volume(market, tape, horizon_ns)
        train_tapes = [segment.tape for segment in market.train_segments_of(tape)]
        earlier_days = [minutes_by_tape[other] for other in train_tapes if other.info.date < info.date]
        usual_units = usual_by_ticker[info.ticker] / info.size_step
        volumes.append(Volumes(_running_totals(tape), usual_units, _usual_curve(earlier_days)))
    return volumes


def usual_volume(market: Market, tape: Tape, horizon_ns: int) -> float:
    """Give the mean quantity of a tape's instrument that traded over a horizon of trading time, in the train split."""
    segments = market.train_segments_of(tape)
    volume = sum(
        _traded_between(segment, np.array([segment.from_ns, segment.until_ns])).item() for segment in segments
    )
    if not volume:
        raise DataError(
            f"the order is sized or paced by the market's volume, and the train split has no trades of "
            f"{tape.info.ticker}"
        )
    trading_ns = sum(segment.hours.trading_ns() for segment in segments)
    return float(volume * horizon_ns / trading_ns)


def _running_totals(tape: Tape) -> NDArray[np.float64]:
    if tape not in _totals_by_tape:
        events = tape.events
        is_trade = (events["kind"] == EXECUTE) | (events["kind"] == HIDDEN)
        totals = np.empty((len(tape), 2))
        totals[:, _SHARES] = events["size"] * is_trade
        totals[:, _VALUE] = totals[:, _SHARES] * events["price"]
        _totals_by_tape[tape] = np.cumsum(totals, axis=0, out=totals)
    return _totals_by_tape[tape]


def _traded_by(tape: Tape, times_ns: Sequence[int]) -> NDArray[np.float64]:
    """Measure the quantity, in the instrument's units, that has traded by each time."""
    counts = np.array([tape.count_until(time_ns) for time_ns in times_ns])
    units = np.where(counts > 0, _running_totals(tape)[counts - 1, _SHARES], 0.0)
    return np.asarray(units * tape.info.size_step)


def _traded_between(segment: Segment, edges_ns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Measure the quantity that traded from each of some rising times to the next, outside halts and breaks."""
    # A total counts the trades at its own time, so a pause's edges are taken a nanosecond early.
    pauses_ns = np.maximum(segment.hours.pauses_ns() - 1, segment.from_ns)
    times_ns = np.union1d(edges_ns, pauses_ns)
    totals = _traded_by(segment.tape, times_ns.tolist())
    is_paused = spans.holds(pauses_ns, times_ns[:-1])
    totals[1:] -= np.cumsum(np.diff(totals) * is_paused)
    return np.diff(totals[np.searchsorted(times_ns, edges_ns)])


def _by_minute(segment: Segment) -> NDArray[np.float64]:
    """Measure a segment minute by minute, as [volume | nanoseconds of trading time, minute of the day]."""
    edges_ns = np.clip(np.arange(_MINUTES_A_DAY + 1) * CURVE_NS, segment.from_ns, segment.until_ns)
    elapsed_ns = TradingClock([segment.hours]).elapsed_ns([segment.tape.info.date], 0, edges_ns)
    return np.array([_traded_between(segment, edges_ns), np.diff(elapsed_ns)])


def _usual_curve(days: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Accumulate the rate of trading in the five minutes around each minute, over days that :func:`_by_minute` gave.

    A minute that no day covers has the mean rate. With no days, or no trades, the rate is the same all day.
    """
    rates = np.ones(_MINUTES_A_DAY)
    volumes, covered_ns = np.sum(days, axis=0) if days else np.zeros((2, _MINUTES_A_DAY))
    if volumes.any():
        mean_rate = statistics.fmean(volumes) / statistics.fmean(covered_ns)
        window = np.ones(_SMOOTHING_MINUTES)
        nearby_volumes = np.convolve(volumes, window, "same")
        nearby_ns = np.convolve(covered_ns, window, "same")
        np.divide(nearby_volumes / mean_rate, nearby_ns, out=rates, where=nearby_ns > 0)
        rates = np.maximum(rates, _LOWEST_RATE)
    return np.append(0, np.cumsum(rates))
