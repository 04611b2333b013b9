"""The catalogue of built-in features: each one's name, its slots, and where its values come from."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from lob_gym.features import signals
from lob_gym.features.expressions import MAX_EXPRESSIONS, STREAMS, Expression, bank
from lob_gym.features.feature import Feature, Need
from lob_gym.features.states import Signal
from lob_gym.tasks.actions import Action
from lob_gym.tasks.slots import Slot

MICRO = "STOIKOV_MICROPRICE"
ADVICE = "ADVICE"
FORECAST = "MID_FORECAST"
EXPRESSION_SLOTS = tuple(f"expression_{number + 1}" for number in range(MAX_EXPRESSIONS))
"""A wrapper's columns for whichever expressions its harness has."""


class BuiltInFeature(Feature):
    """A feature that every process has, so that its name is all that a pickle needs."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self.name,)


def _look_up(name: str) -> Feature:
    return feature_of_expression(name) if "." in name else _BY_NAME[name]


@functools.lru_cache(maxsize=1024)
def feature_of_expression(text: str) -> Feature:
    """Make the feature whose one slot shows an expression."""
    expression = Expression.parse(text)
    name = str(expression)
    slot = Slot(name.lower(), expression.meaning)
    return BuiltInFeature(name, (slot,), expressions=(expression,), needs=_need_of([expression]))


def _feature_of_bank(stream: str) -> Feature:
    """Make the feature that shows a stream at every time scale, for both sides."""
    expressions = bank(stream)
    slots = []
    for expression in expressions:
        (term,) = expression.terms
        slots.append(Slot(f"{term.side}_{stream}_{term.seconds:g}s".lower(), term.meaning))
    return BuiltInFeature(
        f"SCALES({stream})", tuple(slots), expressions=expressions, needs=_need_of(expressions)
    )


def _need_of(expressions: Sequence[Expression]) -> Need | None:
    reads_trades = any(term.about.of_trades for expression in expressions for term in expression.terms)
    return "trades" if reads_trades else None


def _feature_of_signal(
    name: str,
    number: int,
    *slots: Slot,
    sums: int = 0,
    keeps_trades: bool = False,
    needs: Need | None = None,
) -> Feature:
    """Make the feature that an update of ``signals`` computes. ``sums`` and ``keeps_trades`` are as for ``Signal``."""
    signal = Signal(number, len(slots), sums, keeps_trades)
    return BuiltInFeature(name, slots, signal, windowed=sums > 0, needs=needs)


BASIC = (
    _feature_of_signal(
        "SPREAD",
        signals.SPREAD,
        Slot("spread", "the spread in ticks"),
        Slot("spread_excess", "the spread less its mean over the window"),
        sums=1,
    ),
    _feature_of_signal(
        "IMBALANCE",
        signals.IMBALANCE,
        Slot(
            "imbalance", "(our side - other side) / total, of the shares at the best prices", directional=True
        ),
        Slot("deep_imbalance", "the same over the best five levels", directional=True),
    ),
    _feature_of_signal(
        "MICROPRICE",
        signals.MICROPRICE,
        Slot(
            "microprice",
            "the size-weighted mid less the mid, in ticks; positive is against us",
            directional=True,
        ),
    ),
    _feature_of_signal(
        "ORDER_FLOW",
        signals.ORDER_FLOW,
        Slot(
            "order_flow",
            "asinh of the net shares joining our touch less the other, over the mean depth",
            directional=True,
        ),
        sums=2,
    ),
    _feature_of_signal(
        "CANCEL_RATE",
        signals.CANCEL_RATE,
        Slot("cancel_rate", "cancelled shares as a fraction of those added, cancelled and traded"),
        Slot("cancel_skew", "(other side - our side) / total, of the cancelled shares", directional=True),
        sums=3,
        needs="order ids",  # a level's net change hides the orders that came and went
    ),
    _feature_of_signal(
        "VOLATILITY",
        signals.VOLATILITY,
        Slot("volatility", "root of the summed squared moves of the mid, in ticks"),
        Slot("window_length", "ln(1 + seconds that the window spans)"),
        sums=2,
    ),
    _feature_of_signal(
        "TRADE_FLOW",
        signals.TRADE_FLOW,
        Slot("trade_flow", "net fraction of traded volume that was taken in our direction", directional=True),
        Slot("trade_signs", "the same by number of market orders", directional=True),
        sums=4,
        needs="trades",
    ),
    _feature_of_signal(
        "MOMENTUM",
        signals.MOMENTUM,
        Slot("momentum", "ticks that the mid moved against us over the window", directional=True),
        sums=1,
    ),
)
"""The features that every set holds. In a wrapper, their slots come before those of a user's features."""

VOLUME = _feature_of_signal(
    "VOLUME",
    signals.VOLUME,
    Slot("window_volume", "ln(1 + shares traded in the window)"),
    Slot("minute_volume", "ln(1 + shares traded in the minute up to the latest event)"),
    sums=1,
    keeps_trades=True,
    needs="trades",
)

_MICRO_SLOT = Slot(
    "stoikov_microprice", "Stoikov's micro-price less the mid, in ticks; positive is against us"
)
_ADVICE_SLOTS = tuple(
    Slot(
        f"advice_{action.name.lower()}",
        f"what {action.name} should cost above the best allowed action, in bps",
    )
    for action in Action
)
_FORECAST_SLOT = Slot(
    "mid_forecast",
    "the mid's expected move against us over the next seconds, as a fraction of the spread plus a tick",
    directional=True,
)
BANKS_AND_FITTED = (
    BuiltInFeature(MICRO, (_MICRO_SLOT,), by_event=False),
    *map(_feature_of_bank, STREAMS),
    BuiltInFeature(ADVICE, _ADVICE_SLOTS, by_event=False),
    BuiltInFeature(FORECAST, (_FORECAST_SLOT,)),
)
"""In the order of their slots in a wrapper."""

_BY_NAME = {feature.name: feature for feature in (*BASIC, *BANKS_AND_FITTED, VOLUME)}
