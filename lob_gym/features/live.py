"""Features of a market whose events come one at a time, with the values that a tape of those events would give."""

from __future__ import annotations

import bisect
import copy
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import ASKS, BIDS, BUY, EVENT, SELL, WIDE_EVENT
from lob_gym.errors import DataError, SettingError, whole_number
from lob_gym.features.expressions import Expression, Term
from lob_gym.features.feature import Feature
from lob_gym.features.formulas import (
    OPERATOR_NUMBERS,
    TERM,
    TermSettings,
    combine,
    compress,
    lag_of,
    term_value,
)
from lob_gym.features.states import Series, SeriesState, Signal, SignalState, Units
from lob_gym.jit import Array, kernel
from lob_gym.tasks.slots import SLOT_BOUND

_LONGEST_LOOKBACK = 10**7
_TERM_READING = np.dtype(
    [
        ("latest", np.float32),
        ("lagged", np.float32),
        ("decay_per_ns", np.float64),
        ("scale", np.float64),
    ],
    align=True,
)


class LiveFeatures:
    """The current values of some features and expressions, kept up to date one event at a time.

    Its memory does not grow with the number of events. It holds a window of ``lookback`` events, and for ``VOLUME``
    and ``CHANGE``, which look back by time, what happened in at most the last minute.

    Args:
        features: Built-in features, banks and expressions, as ``Features.named`` gives them.
        units: What the events' integer prices and sizes mean.
        lookback: The number of events in a feature's window.

    Attributes:
        slots: The names of the features' slots, in the order of the values.

    Raises:
        SettingError: If a feature is fitted, or is a user's function of a whole tape.

    Example:
        >>> from lob_gym import Synthetic, registered_features
        >>> from lob_gym.features.live import LiveFeatures
        >>> from lob_gym.features.states import Units
        >>> tape = Synthetic(seconds=60).generate()
        >>> features = registered_features().named(["SPREAD", "DECAY(SAME.TRADED, 2.5s)"])
        >>> live = LiveFeatures(features, Units.of(tape), lookback=10)
        >>> for event, book in zip(tape.events, tape.book):
        ...     live.update(event, book)
        >>> live.slots
        ('spread', 'spread_excess', 'decay(same.traded, 2.5s)')
        >>> live.slot_values(int(event["time"]), sign=1, order_size=100).shape
        (3,)
    """

    def __init__(self, features: Sequence[Feature], units: Units, lookback: int = 10) -> None:
        lookback = whole_number(lookback, "lookback", 1, _LONGEST_LOOKBACK)
        self.slots = tuple(slot.name for feature in features for slot in feature.slots)
        self._features = tuple(features)
        self._signals: dict[str, _LiveSignal] = {}
        self._series: dict[Series, _LiveSeries] = {}
        self._latest_ns: int | None = None
        for feature in features:
            if feature.expressions:
                self._add_series(feature.expressions, units)
            else:
                self._signals[feature.name] = _LiveSignal(feature, units, lookback)

    def _add_series(self, expressions: Sequence[Expression], units: Units) -> None:
        for expression in expressions:
            for term in expression.terms:
                series = Series.of(term)
                if series not in self._series:
                    self._series[series] = _LiveSeries(series, units)
                self._series[series].look_back(lag_of(term))

    def update(self, event: np.void, book: NDArray[Any]) -> None:
        """Take in the next event.

        Args:
            event: A record like one of ``Tape.events``, with its ``bid``, ``ask`` and ``quoted`` filled in.
            book: The book after it, like one of ``Tape.book``: [bids | asks, level, price | size].

        Raises:
            DataError: If either has another form, or the event is earlier than the last. Nothing has then changed.
        """
        events, books = _as_tape_arrays(event, book)
        time_ns = int(event["time"])
        if self._latest_ns is not None and time_ns < self._latest_ns:
            raise DataError(
                f"time runs backwards: an event at {time_ns} ns follows one at {self._latest_ns} ns"
            )
        self._latest_ns = time_ns
        for signal in self._signals.values():
            signal.update(events, books)
        for series in self._series.values():
            series.update(time_ns, events, books)

    def slot_values(self, now_ns: int, sign: int, order_size: int) -> NDArray[np.float32]:
        """Give what an observation shows in each of :attr:`slots`.

        Args:
            now_ns: The time, which must not be before the latest event. Expressions change between events.
            sign: 1 for a buyer, and -1 for a seller.
            order_size: In integer size units. An expression's quantities are multiples of it.
        """
        return self._read(now_ns, sign, order_size, compressed=True)

    def guard_values(self, now_ns: int, sign: int, order_size: int) -> NDArray[np.float32]:
        """Give what a guard compares with its threshold: the same, but each expression in its own unit."""
        return self._read(now_ns, sign, order_size, compressed=False)

    def copy(self) -> LiveFeatures:
        """Make a copy that goes on by itself from the events so far."""
        return copy.deepcopy(self)

    def _read(self, now_ns: int, sign: int, order_size: int, compressed: bool) -> NDArray[np.float32]:
        if self._latest_ns is None:
            raise SettingError("features have no values before the first event")
        if now_ns < self._latest_ns:
            raise SettingError(
                f"now_ns is {now_ns}, which is before the latest event, at {self._latest_ns} ns"
            )
        if sign not in (BUY, SELL) or order_size <= 0:
            raise SettingError("sign must be 1 (buy) or -1 (sell), and order_size must be above 0")
        age_ns = int(now_ns - self._latest_ns)
        values: list[float] = []
        for feature in self._features:
            if not feature.expressions:
                values.extend(self._signals[feature.name].values_for(sign))
            for expression in feature.expressions:
                readings = [self._read_term(term, now_ns, sign, order_size) for term in expression.terms]
                operator_number = OPERATOR_NUMBERS[expression.operator]
                values.append(
                    _evaluate(operator_number, np.array(readings, _TERM_READING), age_ns, compressed)
                )
        return np.array(values, np.float32)

    def _read_term(self, term: Term, now_ns: int, sign: int, order_size: int) -> tuple[float, ...]:
        """Give the fields of a term's ``_TERM_READING``."""
        series = self._series[Series.of(term)]
        settings = TermSettings.of(term, order_size)
        reads_bids = (term.side == "SAME") == (sign == BUY)
        half = BIDS if reads_bids else ASKS
        lagged = series.values_at(now_ns - settings.lag_ns)[half] if settings.lag_ns else 0.0
        return series.latest[half], lagged, settings.decay_per_ns, settings.scale


class _LiveSignal:
    """A built-in feature's state, and its values after the latest event."""

    def __init__(self, feature: Feature, units: Units, lookback: int) -> None:
        if feature.fitted:
            raise SettingError(
                f"{feature.name} cannot be updated one event at a time: it needs a fitted model"
            )
        if not isinstance(feature.compute, Signal):
            raise SettingError(
                f"{feature.name} cannot be updated one event at a time: it is a function of a whole tape"
            )
        self._state = SignalState(feature.compute, units, lookback)
        self._directional = np.array([slot.directional for slot in feature.slots])
        self._latest = np.zeros(len(feature.slots), np.float32)

    def update(self, events: NDArray[Any], books: NDArray[Any]) -> None:
        self._latest = self._state.advance(events, books)[-1]

    def values_for(self, sign: int) -> NDArray[np.float32]:
        values = np.clip(self._latest, -SLOT_BOUND, SLOT_BOUND)
        return np.where(self._directional, sign * values, values)


class _LiveSeries:
    """A series' state, its values after the latest event, and as much of its past as a ``CHANGE`` may ask for."""

    def __init__(self, series: Series, units: Units) -> None:
        self.latest = [0.0, 0.0]
        self._state = SeriesState(series, units)
        self._longest_lag_ns = 0
        self._past: list[
            tuple[int, list[float]]
        ] = []  # each time at which the values changed, and the new ones

    def look_back(self, lag_ns: int) -> None:
        """Keep enough of the past for this lag."""
        self._longest_lag_ns = max(self._longest_lag_ns, lag_ns)

    def update(self, time_ns: int, events: NDArray[Any], books: NDArray[Any]) -> None:
        self.latest = self._state.advance(events, books)[-1].tolist()
        if not self._longest_lag_ns:
            return
        if len(self._past) > 1 and self._past[-1][0] == time_ns:
            self._past.pop()  # only the end of a time stamp is ever asked for
        if not self._past or self._past[-1][1] != self.latest:
            self._past.append((time_ns, self.latest))
        del self._past[: self._place_of(time_ns - self._longest_lag_ns)]

    def values_at(self, time_ns: int) -> list[float]:
        """Give the values as they stood at a time. Before the first event, they count as that event's."""
        return self._past[self._place_of(time_ns)][1]

    def _place_of(self, time_ns: int) -> int:
        return max(bisect.bisect_right(self._past, time_ns, key=operator.itemgetter(0)) - 1, 0)


def _as_tape_arrays(event: np.void, book: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Check an event and its book, as kernels check no bounds, and give them as the arrays of a one-event tape."""
    if not isinstance(event, np.void) or event.dtype not in (EVENT, WIDE_EVENT):
        raise DataError("an event must be one record like those of Tape.events")
    size_type = event.dtype["size"]
    has_levels = isinstance(book, np.ndarray) and book.ndim == 3 and book.shape[1] > 0
    if not has_levels or book.shape[::2] != (2, 2) or book.dtype != size_type:
        raise DataError(f"a book must be an array of {size_type}, as [bids | asks, level, price | size]")
    events = np.array(event).reshape(1)
    books = np.array(book, order="C")[np.newaxis]
    # A tape's arrays are read-only, and numba would compile each kernel again for writable ones.
    events.flags.writeable = False
    books.flags.writeable = False
    return events, books


@kernel
def _evaluate(operator_number: int, readings: Array, age_ns: int, compressed: bool) -> float:
    """Give an expression's value from a ``_TERM_READING`` of each of its terms."""
    first = readings[0]
    value = term_value(first.latest, first.lagged, age_ns, first.decay_per_ns, first.scale)
    if operator_number != TERM:
        second = readings[1]
        other = term_value(second.latest, second.lagged, age_ns, second.decay_per_ns, second.scale)
        value = combine(operator_number, value, other)
    return compress(value) if compressed else value
