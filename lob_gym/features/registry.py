"""Features, and immutable sets of them. Each is computed once for every event, then read in constant time."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, TypeAlias, get_args

import cloudpickle
import numpy as np
from cachetools import LRUCache
from numpy.typing import ArrayLike, NDArray

from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.features import signals
from lob_gym.features.expressions import MAX_EXPRESSIONS, STREAMS, Expression, bank
from lob_gym.tasks import KINDS
from lob_gym.tasks.actions import Action
from lob_gym.tasks.slots import FIXED_NAMES, SLOT_BOUND, Slot

Compute: TypeAlias = Callable[[Tape, int], ArrayLike]
Need: TypeAlias = Literal["order ids", "trades"]

_CACHE_BYTES = 512 * 2**20
_columns: LRUCache[Any, NDArray[np.float32]] = LRUCache(_CACHE_BYTES, lambda array: array.nbytes)
_fitted_columns: LRUCache[Any, NDArray[np.float32]] = LRUCache(_CACHE_BYTES // 2, lambda array: array.nbytes)
"""Apart, or the many columns that one of these is made from would push it out."""
_columns_lock = threading.Lock()


def cached_column(
    tape: Tape, key: Hashable, compute: Callable[[], NDArray[np.float32]], fitted: bool = False
) -> NDArray[np.float32]:
    """Values for each event of a tape, from a bounded cache."""
    cache = _fitted_columns if fitted else _columns
    with _columns_lock:
        values = cache.get((weakref.ref(tape), key))
    if values is None:
        values = compute()
        with _columns_lock, contextlib.suppress(ValueError):  # one that is too large is not kept
            cache[weakref.ref(tape), key] = values
    return values


def inputs_of(tape: Tape) -> signals.Inputs:
    return signals.Inputs(tape.events, tape.book, tape.info.lot, *tape.ticks, float(tape.info.size_step))


@dataclass(frozen=True, eq=False)
class Feature:
    name: str
    slots: tuple[Slot, ...]
    compute: Compute | None
    """From a tape and a lookback to one value per event and slot. Row i may use events up to i alone."""
    windowed: bool = True
    """Whether the lookback matters."""
    outside: bool = False
    """Whether it reads the clock or other data instead of the events, so that no audit can vouch for it."""
    needs: Need | None = None
    """What the data must hold for it to mean anything."""
    expressions: tuple[Expression, ...] = ()
    """In place of ``compute``, one for each slot. A feature with neither is fitted: a view holds its calculator."""

    @property
    def fitted(self) -> bool:
        return self.compute is None and not self.expressions

    @property
    def by_event(self) -> bool:
        """Whether it follows from the tape alone, so that a guard can read it. The others need an agent's state."""
        return not self.fitted or self.name == FORECAST

    def works_on(self, tapes: Sequence[Tape]) -> bool:
        """Whether these tapes hold the events that it needs."""
        if self.needs == "trades":  # a tape of orders would show them, had there been any
            return any(tape.info.order_ids or tape.has_trades for tape in tapes)
        return self.needs is None or all(tape.info.order_ids for tape in tapes)

    def require(self, tapes: Sequence[Tape]) -> None:
        """Refuse tapes that lack the events that it needs."""
        if not self.works_on(tapes):
            label = next(tape.info.label for tape in tapes if not self.works_on([tape]))
            raise SettingError(f"the feature {self.name} needs {self.needs}, and {label} has none")

    def __reduce__(self) -> tuple[Any, ...]:
        if self.compute is None or BUILT_IN.menu.get(self.name) is self:
            return _built_in_named, (self.name,)
        content = cloudpickle.dumps([getattr(self, one.name) for one in fields(self)])
        return _unpickled, (content,)  # a plugin cannot be imported by name

    def column(self, tape: Tape, lookback: int) -> NDArray[np.float32]:
        """The values as [event, slot], from a bounded cache."""
        return cached_column(tape, (self, lookback * self.windowed), lambda: self.values(tape, lookback))

    @functools.cached_property
    def _unused(self) -> bytes | None:
        """The function with all that it refers to, as it was before its first call."""
        module = sys.modules.get(getattr(self.compute, "__module__", ""))
        try:
            with contextlib.ExitStack() as stack:
                if module:
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
                return bytes(cloudpickle.dumps(self.compute))
        except Exception:  # whatever the objects that it refers to raise
            return None

    def unused_copy(self) -> Feature:
        """A copy that has kept nothing from any call; the feature itself, if it cannot be copied."""
        if self._unused is None:
            return self
        copy = replace(self, compute=cloudpickle.loads(self._unused))
        vars(copy)["_unused"] = self._unused
        return copy

    def values(self, tape: Tape, lookback: int) -> NDArray[np.float32]:
        """The values as [event, slot], computed afresh."""
        if BUILT_IN.menu.get(self.name) is not self:
            _ = self._unused  # now, before it can keep anything
        if not isinstance(lookback, int | np.integer) or not 1 <= lookback < 2**62:
            raise SettingError(f"lookback is {lookback!r}; it must be a whole number from 1")
        assert self.compute
        values = np.array(self.compute(tape, lookback), np.float32, order="C")
        shape = len(tape), len(self.slots)
        if values.shape not in (shape, shape[:1] if len(self.slots) == 1 else shape):
            raise SettingError(f"feature {self.name} gave shape {values.shape}; [event, slot] is {shape}")
        if np.isnan(values).any():
            raise SettingError(
                f"feature {self.name} gave NaN on {tape.info.label}; give 0 where it is unknown"
            )
        return np.clip(values, -SLOT_BOUND, SLOT_BOUND, out=values).reshape(shape)


class Features(Mapping[str, Feature]):
    """An immutable set of features, by name: the built-in ones, and then ``own`` in alphabetical order.

    Of two of your own with one name, the later counts.
    """

    def __init__(self, own: Iterable[Feature] = ()) -> None:
        self.own = tuple(feature for _, feature in sorted({one.name: one for one in own}.items()))
        self._by_name = {feature.name: feature for feature in _BUILT_IN}
        self.slots = FIXED_NAMES + tuple(slot.name for feature in _BUILT_IN for slot in feature.slots)
        """The name of every slot that a view of these features can show."""
        for feature in self.own:
            if not re.fullmatch(r"[A-Z][A-Z0-9_]{1,39}", feature.name) or feature.name in (*self, *_KEYWORDS):
                raise SettingError(
                    f"{feature.name!r} cannot name a feature: use 2 to 40 capitals, digits and underscores, and no "
                    "built-in feature's name or keyword"
                )
            # A parent order's first slot marks its rows. Its others are free until a view has them.
            if clash := [slot.name for slot in feature.slots if slot.name in (*self.slots, *_RESERVED_SLOTS)]:
                raise SettingError(f"feature {feature.name}: there is already a slot named {clash[0]}")
            self._by_name[feature.name] = feature
            self.slots += tuple(slot.name for slot in feature.slots)
        further = _FURTHER | {_VOLUME.name: _VOLUME}
        self.menu = self._by_name | {name: one for name, one in further.items() if name not in self._by_name}
        """All that a view can name but expressions: also the banks, the fitted features and ``VOLUME``."""
        self.operands = tuple(dict.fromkeys([self.menu[FORECAST], *self._by_name.values()]))
        """Those whose slots a guard can name."""
        later = (*(slot.name for one in _FURTHER.values() for slot in one.slots), *EXPRESSION_SLOTS)
        self.slots = tuple(dict.fromkeys((*self.slots, *later, *(slot.name for slot in _VOLUME.slots))))

    def __getitem__(self, name: str) -> Feature:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def named(self, names: Iterable[str]) -> list[Feature]:
        """These features. An unknown name is an error."""
        try:
            return [self.menu[name] if "." not in name else _of_expression(name) for name in names]
        except KeyError as error:
            raise SettingError(
                f"no feature {error.args[0]} is registered; there are {', '.join(self)}"
            ) from None

    def offered(self, tapes: Sequence[Tape]) -> tuple[str, ...]:
        """The names of the features that work on these tapes."""
        return tuple(name for name, feature in self.menu.items() if feature.works_on(tapes))

    def only(self, names: Collection[str]) -> Features:
        """The built-in features, and the named ones of your own."""
        return Features(feature for feature in self.named(names) if feature in self.own)


def registered_features() -> Features:
    """Get the default set of features.

    Returns:
        The built-in features and those registered so far. Later registrations do not change it.
    """
    return _registered[-1]


@contextlib.contextmanager
def collecting() -> Iterator[list[Feature]]:
    """Gather the features that a block of code registers, and keep them out of the default set."""
    found: list[Feature] = []
    _registered.append(BUILT_IN)
    try:
        yield found
    finally:
        found += _registered.pop().own


def feature(
    name: str, meaning: str, *, directional: bool = False, outside: bool = False, needs: Need | None = None
) -> Callable[[Compute], Compute]:
    """Register the decorated ``function(tape, lookback)`` as a feature with one slot.

    Args:
        name: in capitals. The slot has the same name in lower case.
        meaning: for prompts and the reference.
        directional: whether it is positive when prices tend to rise; a seller then sees it negated.
        outside: whether it reads the clock or other data in place of the events.
        needs: ``order ids`` or ``trades``, if it must not be used on data without them.

    Returns:
        The decorator. The function must return one number for each event, from no later event.
    """
    if needs not in (None, *get_args(Need)):
        raise SettingError(f"needs is {needs!r}; it must be 'order ids', 'trades' or None")

    def decorate(compute: Compute) -> Compute:
        new = Feature(
            name, (Slot(name.lower(), meaning, directional),), compute, outside=outside, needs=needs
        )
        _registered[-1] = Features([*_registered[-1].own, new])
        return compute

    return decorate


def _needs(expressions: Sequence[Expression]) -> Need | None:
    return "trades" if any(term.about.of_trades for one in expressions for term in one.terms) else None


@functools.lru_cache(maxsize=1024)
def _of_expression(text: str) -> Feature:
    expression = Expression.parse(text)
    slots = (Slot(str(expression).lower(), expression.meaning),)
    return Feature(str(expression), slots, None, False, needs=_needs([expression]), expressions=(expression,))


def _bank(stream: str) -> Feature:
    terms = [expression.terms[0] for expression in bank(stream)]
    slots = (Slot(f"{term.side}_{stream}_{term.seconds:g}s".lower(), term.meaning) for term in terms)
    return Feature(
        f"SCALES({stream})", tuple(slots), None, False, needs=_needs(bank(stream)), expressions=bank(stream)
    )


def _built_in_named(name: str) -> Feature:
    return BUILT_IN.named([name])[0]


@functools.lru_cache(maxsize=64)
def _unpickled(content: bytes) -> Feature:
    """The same object for each job that a worker is sent, so that its values are computed once."""
    return Feature(*cloudpickle.loads(content))


def _built_in(
    kernel: Callable[..., None], *slots: Slot, windowed: bool = True, needs: Need | None = None
) -> Feature:
    def compute(tape: Tape, lookback: int) -> ArrayLike:
        out = np.zeros((len(tape), len(slots)), np.float32)
        kernel(inputs_of(tape), lookback, out)
        return out

    return Feature(kernel.__name__.upper(), slots, compute, windowed, needs=needs)


_RESERVED_SLOTS = [name for kind in KINDS for name in kind.slot_names[:1]]
_KEYWORDS = ("OBSERVE", "AUGMENT", "DECIDE", "CONSTRAIN", "FEEDBACK", "NONE")
_BUILT_IN = (
    _built_in(
        signals.spread,
        Slot("spread", "the spread in ticks"),
        Slot("spread_excess", "the spread less its mean over the window"),
    ),
    _built_in(
        signals.imbalance,
        Slot("imbalance", "(our side - other side) / total, of the shares at the best prices", True),
        Slot("deep_imbalance", "the same over the best five levels", True),
        windowed=False,
    ),
    _built_in(
        signals.microprice,
        Slot("microprice", "the size-weighted mid less the mid, in ticks; positive is against us", True),
        windowed=False,
    ),
    _built_in(
        signals.order_flow,
        Slot(
            "order_flow",
            "asinh of the net shares joining our touch less the other, over the mean depth",
            True,
        ),
    ),
    _built_in(
        signals.cancel_rate,
        Slot("cancel_rate", "cancelled shares as a fraction of those added, cancelled and traded"),
        Slot("cancel_skew", "(other side - our side) / total, of the cancelled shares", True),
        needs="order ids",  # a level's net change hides the orders that came and went
    ),
    _built_in(
        signals.volatility,
        Slot("volatility", "root of the summed squared moves of the mid, in ticks"),
        Slot("window_length", "ln(1 + seconds that the window spans)"),
    ),
    _built_in(
        signals.trade_flow,
        Slot("trade_flow", "net fraction of traded volume that was taken in our direction", True),
        Slot("trade_signs", "the same by number of market orders", True),
        needs="trades",
    ),
    _built_in(
        signals.momentum, Slot("momentum", "ticks that the mid moved against us over the window", True)
    ),
)
_VOLUME = _built_in(
    signals.volume,
    Slot("window_volume", "ln(1 + shares traded in the window)"),
    Slot("minute_volume", "ln(1 + shares traded in the minute up to the latest event)"),
    needs="trades",
)
MICRO, ADVICE, FORECAST = "STOIKOV_MICROPRICE", "ADVICE", "MID_FORECAST"
_FORECAST_SLOT = Slot(
    "mid_forecast",
    "the mid's expected move against us over the next seconds, as a fraction of the spread plus a tick",
    True,
)
_MICRO_SLOT = Slot(
    "stoikov_microprice", "Stoikov's micro-price less the mid, in ticks; positive is against us"
)
_ADVICE_SLOTS = (
    Slot(
        f"advice_{action.name.lower()}",
        f"what {action.name} should cost above the best allowed action, in bps",
    )
    for action in Action
)
_FURTHER = {
    feature.name: feature
    for feature in (
        Feature(MICRO, (_MICRO_SLOT,), None, windowed=False),
        *map(_bank, STREAMS),
        Feature(ADVICE, tuple(_ADVICE_SLOTS), None, windowed=False),
        Feature(FORECAST, (_FORECAST_SLOT,), None, windowed=False),
    )
}
EXPRESSION_SLOTS = tuple(f"expression_{number + 1}" for number in range(MAX_EXPRESSIONS))
"""A wrapper's columns for whichever expressions its harness has."""
BUILT_IN = Features()
_registered = [BUILT_IN]
