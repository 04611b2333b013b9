"""Checking what a live trader is told, before any of it is acted on."""

import math
import operator
from itertools import pairwise
from typing import Any, TypeAlias

from lob_gym.data.layout import MAX_SIZE, TOP
from lob_gym.data.tape import number_text
from lob_gym.errors import DataError
from lob_gym.live.instrument import Instrument

Level: TypeAlias = tuple[float, float]

_SIGNS = {"buy": 1, "sell": -1, "bid": 1, "ask": -1}
_SECONDS_OF_THESE_YEARS = range(1_200_000_000, 1_999_000_000)
_COARSER_UNITS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6}


class Numbers:
    """Checks prices and sizes against an instrument's units, and raises :class:`DataError` for one that is wrong."""

    def __init__(self, instrument: Instrument) -> None:
        self._scale = instrument.info.price_scale
        self._size_step = instrument.info.size_step
        self._ticks = instrument.ticks

    def event(self, price: float, size: float) -> Level:
        """Give an event's price and size as floats. Either may be 0."""
        if not (is_number(price) and is_number(size)):
            raise DataError(f"{size!r} at {price!r} is impossible: a price and a size must be numbers")
        price = float(price)
        size = float(size)
        if not (0 <= price < math.inf and 0 <= size / self._size_step <= MAX_SIZE):
            raise DataError(f"{size!r} at {price!r} is impossible: neither may be negative or without bound")
        if price * self._scale >= TOP:
            tick = number_text(self._ticks.tick / self._scale)
            raise DataError(
                f"the price {price} is too high for a tick of {tick}; give the right one as tick="
            )
        return price, size

    def trade(self, price: float, size: float) -> Level:
        """Give the price and size of a trade or a fill as floats."""
        price, size = self.event(price, size)
        if price * self._scale <= 0.5 or not size:
            raise DataError(f"a trade of {size!r} at {price!r} is impossible: both must be above 0")
        return price, size

    def level(self, price: float, size: float) -> Level:
        """Give a level's price, without any error of rounding, and its size."""
        price, size = self.event(price, size)
        units = price * self._scale
        tick = self._ticks.tick if units > self._ticks.boundary - 0.5 else self._ticks.low_tick
        count = round(units / tick)
        if not count:
            raise DataError(f"a level at {price!r} is impossible: a price must be above 0")
        if abs(units / tick - count) > 0.05:
            raise DataError(f"the price {price} is no multiple of the tick, {tick / self._scale:g}")
        return count * tick / self._scale, size

    def sound_levels(self, levels: list[Any], sign: int) -> list[Level]:
        """Give one side's levels, as far as the first that is impossible or out of order.

        A book is refused only for the levels that the policy reads. A deeper fault ends what is known of that side.
        """
        sound = []
        for level in levels:
            try:
                price, size = level
                if size:
                    sound.append(self.level(price, size))
            except (DataError, ValueError):
                break
        for count, (better, worse) in enumerate(pairwise(sound), 1):
            if sign * worse[0] >= sign * better[0]:
                return sound[:count]
        return sound

    def shares(self, size: float) -> int:
        """Give a size in integer units."""
        if not is_number(size) or not 0 <= float(size) / self._size_step <= MAX_SIZE:
            raise DataError(f"the size is {size!r}; it must be a number that is not negative")
        return round(float(size) / self._size_step)


def is_number(value: Any) -> bool:
    """Tell whether a value is a number of any type, other than a truth value."""
    return hasattr(value, "__float__") and not isinstance(value, bool)


def whole_number(value: Any, name: str, unit: str = "") -> int:
    """Give an integer of any type as Python's own."""
    try:
        return operator.index(value)
    except TypeError:
        raise DataError(f"{name} is {value!r}; it must be a whole number{unit}") from None


def sign_of(side: str) -> int:
    """Give 1 for the side of the bids, and -1 for that of the asks."""
    if side not in _SIGNS:
        raise DataError(f"side is {side!r}; it must be 'buy' or 'sell'")
    return _SIGNS[side]


def refuse_coarser_unit(time_ns: int) -> None:
    """Refuse a first time that reads as one of these years in a coarser unit than nanoseconds."""
    for unit, per_second in _COARSER_UNITS.items():
        if time_ns // per_second in _SECONDS_OF_THESE_YEARS:
            raise DataError(
                f"time_ns is {time_ns}, which looks like {unit}; give nanoseconds since the epoch"
            )
