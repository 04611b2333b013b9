"""The inputs of ``MID_FORECAST`` at one event, and their weighted sum. ``baselines`` fits the weights.

``sources`` is the float32 values that they are made from, as [source, event, 2]: the feature ``SPREAD``, the feature
``IMBALANCE``, and then each of ``READ_TERMS`` for the bids and the asks. ``units`` makes each term's divisor, as
[term, a constant | a multiple of the usual size at the touch | a multiple of the usual spread plus a tick].
"""

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.features.expressions import BOOK_VALUES, SCALES, STREAMS, Term
from lob_gym.features.sets import BUILT_IN
from lob_gym.features.states import series_column
from lob_gym.jit import Array, inline, kernel, routine
from lob_gym.tasks.slots import SLOT_BOUND

SIGNALS = ((BUILT_IN["SPREAD"], 100), (BUILT_IN["IMBALANCE"], 1))
"""The first sources, each with its lookback."""
TERMS = (
    *(Term("SAME", stream, seconds) for stream in STREAMS for seconds in SCALES),
    *(Term("SAME", value) for value in BOOK_VALUES),
)
READ_TERMS = (*TERMS, Term("SAME", "USUAL_SIZE"), Term("SAME", "USUAL_SPREAD"))
_SPREAD, _IMBALANCE, _FIRST_TERM = range(3)
_USUAL_SIZE = _FIRST_TERM + len(TERMS)
_USUAL_SPREAD = _USUAL_SIZE + 1
UNIT_PARTS = 3
_SIGNAL_COUNT = len(TERMS) + 2
INPUT_COUNT = 2 * _SIGNAL_COUNT
"""Each signal comes again, times how unusually wide the spread is, as a narrow spread is news itself."""


def units_in_lots(lot: int) -> NDArray[np.float64]:
    """Give the units in which a quantity is a number of lots, and a move a number of ticks."""
    return np.array([(lot if term.about.unit == "orders" else 1, 0, 0) for term in TERMS], np.float64)


def relative_units() -> NDArray[np.float64]:
    """Give the units in which quantities and moves are relative to the instrument's own recent scales."""
    by_unit = {"trades": (1, 0, 0), "orders": (0, 1, 0), "ticks": (0, 0, 1)}
    return np.array([by_unit[term.about.unit] for term in TERMS], np.float64)


def list_sources(tape: Tape) -> list[NDArray[np.float32]]:
    """Give each source's column on a tape."""
    columns = [feature.column(tape, lookback) for feature, lookback in SIGNALS]
    return columns + [series_column(tape, term) for term in READ_TERMS]


@inline
def _widths(sources: Array, i: int) -> tuple[float, float]:
    """Give the *width*, which is the spread plus a tick, and its recent mean. Both are in ticks."""
    spread = np.float64(sources[_SPREAD, i, 0])
    excess = np.float64(sources[_SPREAD, i, 1])
    return float(max(spread, 0.0) + 1), float(max(spread - excess, 0.0) + 1)


@inline
def _exp_asinh(value: float) -> float:
    growth = abs(value) + np.sqrt(value * value + 1)
    return float(growth if value >= 0 else 1 / growth)


@inline
def _signal(sources: Array, units: Array, number: int, i: int) -> float:
    """Give the asinh of a term for the bids less the same for the asks or, after the terms, an imbalance."""
    if number >= len(units):
        return float(np.float64(sources[_IMBALANCE, i, number - len(units)]))
    usual_size = max(1.0, (np.float64(sources[_USUAL_SIZE, i, 0]) + sources[_USUAL_SIZE, i, 1]) / 2)
    usual_width = np.float64(sources[_USUAL_SPREAD, i, 0]) + 1
    unit = units[number, 0] + units[number, 1] * usual_size + units[number, 2] * usual_width
    bids = sources[_FIRST_TERM + number, i, 0] / unit
    asks = sources[_FIRST_TERM + number, i, 1] / unit
    if bids == asks:
        return 0.0
    return float(np.log(_exp_asinh(bids) / _exp_asinh(asks)))


@kernel
def write_inputs(sources: Array, units: Array, inputs: Array, usual_widths: Array) -> None:
    """Write the inputs as [event, input], and the usual width at each event."""
    for i in range(len(inputs)):
        width, usual_widths[i] = _widths(sources, i)
        log_width_ratio = np.log(width / usual_widths[i])
        for number in range(_SIGNAL_COUNT):
            inputs[i, 2 * number] = _signal(sources, units, number, i)
            inputs[i, 2 * number + 1] = inputs[i, 2 * number] * log_width_ratio


@routine
def forecast_at(sources: Array, units: Array, weights: Array, limits: Array, i: int) -> float:
    """Give the expected rise of the mid after event ``i``, over the spread plus a tick."""
    width, usual_width = _widths(sources, i)
    log_width_ratio = np.log(width / usual_width)
    move = 0.0
    for number in range(_SIGNAL_COUNT):
        signal = _signal(sources, units, number, i)
        for k, value in ((2 * number, signal), (2 * number + 1, signal * log_width_ratio)):
            move += weights[k] * max(-limits[k], min(limits[k], value))
    return float(max(-SLOT_BOUND, min(SLOT_BOUND, move * usual_width / width)))


@kernel
def write_forecasts(sources: Array, units: Array, weights: Array, limits: Array, forecasts: Array) -> None:
    """Write the forecast at each event."""
    for i in range(len(forecasts)):
        forecasts[i] = forecast_at(sources, units, weights, limits, i)
