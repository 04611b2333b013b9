"""Reads one slot of a feature or an expression, in constant time, from columns that hold a value for each event.

In every function, ``i`` is the last event by ``now_ns``, and ``sign`` is the side from which the market is seen.
"""

import numpy as np

from lob_gym.features.formulas import PLAIN, TERM, combine, compress, term_value
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.tape_access import event_at, half_of, index_at

__all__ = ["COLUMN", "PLAIN", "expression_at", "slot_at"]

COLUMN = np.dtype(
    [
        ("slot", np.int64),  # where in an observation the value goes
        ("operator", np.int64),  # PLAIN for a feature's slot; otherwise how an expression's terms combine
        ("directional", np.int64),  # whether a seller sees a PLAIN value negated
        ("stride", np.int64),  # bytes from one event's value to the next
        ("address", np.int64, 4),  # one if PLAIN; otherwise two for each term: a buyer's, then a seller's
        # Each term's TermSettings.
        ("lag_ns", np.int64, 2),
        ("decay_per_ns", np.float64, 2),
        ("scale", np.float64, 2),
    ],
    align=True,
)


@inline
def _stored_value(column: Record, which: int, i: int) -> float:
    """Read event ``i``'s float32 from one of the column's addresses."""
    return float(array_at(column.address[which] + i * column.stride, (1,), np.float32)[0])


@inline
def _term_at(column: Record, term: int, tape: Record, i: int, now_ns: int, sign: int) -> float:
    which = 2 * term + half_of(sign)
    latest = _stored_value(column, which, i)
    lagged = float(np.float32(0))  # in a kernel, float() leaves a float32 as it is
    age_ns = 0
    if column.lag_ns[term]:
        lagged = _stored_value(column, which, min(i, index_at(tape, now_ns - column.lag_ns[term])))
    elif latest and column.decay_per_ns[term]:
        age_ns = now_ns - event_at(tape, i).time
    return term_value(latest, lagged, age_ns, column.decay_per_ns[term], column.scale[term])


@routine
def expression_at(column: Record, tape: Record, i: int, now_ns: int, sign: int) -> float:
    """Give an expression's value in its own unit, as a guard reads it."""
    first = _term_at(column, 0, tape, i, now_ns, sign)
    if column.operator == TERM:
        return first
    return combine(column.operator, first, _term_at(column, 1, tape, i, now_ns, sign))


@inline
def slot_at(column: Record, tape: Record, i: int, now_ns: int, sign: int) -> float:
    """Give what an observation's slot holds."""
    if column.operator == PLAIN:
        return _stored_value(column, 0, i) * (sign if column.directional else 1)
    return compress(expression_at(column, tape, i, now_ns, sign))
