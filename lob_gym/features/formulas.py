"""How an expression's value at any moment follows from its terms' series, which have values only at events."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lob_gym.data.layout import NS
from lob_gym.features.expressions import STREAMS, Term
from lob_gym.jit import inline

PLAIN, TERM, DIFFERENCE, RATIO = range(4)
"""How a slot is read: as a feature's stored value, as one term, or as two terms combined."""
OPERATOR_NUMBERS = {"": TERM, "DIFFERENCE": DIFFERENCE, "RATIO": RATIO}
"""By an expression's ``operator``."""


class TermSettings(NamedTuple):
    """The numbers that the formulas need of a term.

    Attributes:
        lag_ns: How far back a ``CHANGE`` looks; otherwise 0.
        decay_per_ns: The rate at which a ``DECAY`` fades; otherwise 0.
        scale: What turns the series into the term's unit.
    """

    lag_ns: int
    decay_per_ns: float
    scale: float

    @classmethod
    def of(cls, term: Term, order_size: int) -> TermSettings:
        """Give a term's settings for an order of this size, in integer size units."""
        scale = 1 / order_size if term.about.unit == "orders" else 1.0
        if term.source in STREAMS:
            return cls(0, 1 / (term.seconds * NS), scale)
        return cls(lag_of(term), 0.0, scale)


def lag_of(term: Term) -> int:
    """Give the nanoseconds that a term looks back for an earlier value of its series, or 0 if it does not."""
    return 0 if term.source in STREAMS else round(term.seconds * NS)


@inline
def term_value(latest: float, lagged: float, age_ns: int, decay_per_ns: float, scale: float) -> float:
    """Give a term in its own unit.

    Args:
        latest: The series after the latest event, as a float32.
        lagged: For a ``CHANGE``, the series as it stood one lag ago; otherwise 0. It is a float32 too.
        age_ns: The time since the latest event, through which a stream has gone on fading.
        decay_per_ns: As in ``TermSettings``.
        scale: As in ``TermSettings``.
    """
    value = latest - lagged
    if value and decay_per_ns:
        value *= np.exp(np.float32(-max(age_ns, 0) * decay_per_ns))
    return float(value * scale)


@inline
def combine(operator: int, first: float, second: float) -> float:
    """Give the ``DIFFERENCE`` or the ``RATIO`` of two terms."""
    if operator == DIFFERENCE:
        return first - second
    return first / (1 + abs(second))


@inline
def compress(value: float) -> float:
    """Give the asinh of an expression's value, which is what its slot holds."""
    return float(np.sign(value) * np.log(np.float32(abs(value) + np.sqrt(value * value + 1))))
