"""The registry of features. A feature is computed once for every event of a tape, then read in constant time."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray

from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.sim import signals
from lob_gym.sim.layout import SLOT_BOUND
from lob_gym.sim.slots import FIXED_NAMES, Slot

Compute: TypeAlias = Callable[[Tape, int], ArrayLike]

_CACHE_BYTES = 128 * 2**20
_columns: LRUCache[Any, NDArray[np.float32]] = LRUCache(_CACHE_BYTES, lambda array: array.nbytes)
_columns_lock = threading.Lock()


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    slots: tuple[Slot, ...]
    compute: Compute
    """From a tape and a lookback to one value per event and slot. Row i may use events up to i alone."""
    windowed: bool = True
    """Whether the lookback matters."""
    outside: bool = False
    """Whether it reads the clock or other data instead of the events, so that no audit can vouch for it."""

    def column(self, tape: Tape, lookback: int) -> NDArray[np.float32]:
        """The values as [event, slot], from a bounded cache."""
        key = weakref.ref(tape), self, lookback if self.windowed else 0
        with _columns_lock:
            values = _columns.get(key)
        if values is None:
            values = self.values(tape, lookback)
            if values.nbytes <= _CACHE_BYTES:
                with _columns_lock:
                    _columns[key] = values
        return values

    def values(self, tape: Tape, lookback: int) -> NDArray[np.float32]:
        """The values as [event, slot], computed afresh."""
        values = np.array(self.compute(tape, lookback), np.float32, order="C")
        shape = len(tape), len(self.slots)
        if values.shape not in (shape, shape[:1] if len(self.slots) == 1 else shape):
            raise SettingError(f"feature {self.name} gave shape {values.shape}; [event, slot] is {shape}")
        if np.isnan(values).any():
            raise SettingError(
                f"feature {self.name} gave NaN on {tape.info.label}; give 0 where it is unknown"
            )
        return np.clip(values, -SLOT_BOUND, SLOT_BOUND, out=values).reshape(shape)


FEATURES: dict[str, Feature] = {}
"""By name, in the order of their slots."""


def register(feature: Feature) -> None:
    """Add a feature to the language. Registering one of your own again replaces it."""
    if not re.fullmatch(r"[A-Z][A-Z0-9_]{1,39}", feature.name) or feature.name in _RESERVED:
        raise SettingError(
            f"{feature.name!r} cannot name a feature: use 2 to 40 capitals, digits and underscores, and no "
            "built-in feature's name or keyword"
        )
    others = (other for other in FEATURES.values() if other.name != feature.name)
    taken = {*FIXED_NAMES, *(slot.name for other in others for slot in other.slots)}
    if clash := [slot.name for slot in feature.slots if slot.name in taken]:
        raise SettingError(f"feature {feature.name}: there is already a slot named {clash[0]}")
    FEATURES[feature.name] = feature


def feature(
    name: str, meaning: str, *, directional: bool = False, outside: bool = False
) -> Callable[[Compute], Compute]:
    """Register the decorated ``function(tape, lookback)`` as a feature with one slot.

    Set ``directional`` if it is positive when prices tend to rise: a seller then sees it negated.
    """

    def decorate(compute: Compute) -> Compute:
        register(Feature(name, (Slot(name.lower(), meaning, directional),), compute, outside=outside))
        return compute

    return decorate


def _built_in(name: str, kernel: Callable[..., None], slots: Sequence[Slot], windowed: bool = True) -> None:
    def compute(tape: Tape, lookback: int) -> ArrayLike:
        out = np.zeros((len(tape), len(slots)), np.float32)
        kernel(signals.Inputs(tape.events, tape.book, tape.info.tick, tape.info.lot), lookback, out)
        return out

    register(Feature(name, tuple(slots), compute, windowed))
    _RESERVED.add(name)


_RESERVED = {"OBSERVE", "AUGMENT", "DECIDE", "CONSTRAIN", "FEEDBACK", "NONE"}

_built_in(
    "SPREAD",
    signals.spread,
    [
        Slot("spread", "the spread in ticks"),
        Slot("spread_excess", "the spread less its mean over the window"),
    ],
)
_built_in(
    "IMBALANCE",
    signals.imbalance,
    [
        Slot("imbalance", "(our side - other side) / total, of the shares at the best prices", True),
        Slot("deep_imbalance", "the same over the best five levels", True),
    ],
    windowed=False,
)
_built_in(
    "MICROPRICE",
    signals.microprice,
    [Slot("microprice", "the size-weighted mid less the mid, in ticks; positive is against us", True)],
    windowed=False,
)
_built_in(
    "ORDER_FLOW",
    signals.order_flow,
    [Slot("order_flow", "asinh of the net shares joining our side's touch, over its mean depth", True)],
)
_built_in(
    "CANCEL_RATE",
    signals.cancel_rate,
    [
        Slot("cancel_rate", "cancelled shares as a share of those added, cancelled and traded"),
        Slot("cancel_skew", "(other side - our side) / total, of the cancelled shares", True),
    ],
)
_built_in(
    "VOLATILITY",
    signals.volatility,
    [
        Slot("volatility", "root of the summed squared moves of the mid, in ticks"),
        Slot("window_length", "ln(1 + seconds that the window spans)"),
    ],
)
_built_in(
    "TRADE_FLOW",
    signals.trade_flow,
    [
        Slot("trade_flow", "net share of traded volume that was taken in our direction", True),
        Slot("trade_signs", "the same by number of market orders", True),
    ],
)
_built_in(
    "MOMENTUM",
    signals.momentum,
    [Slot("momentum", "ticks that the mid moved against us over the window", True)],
)

BUILT_IN = tuple(FEATURES)
