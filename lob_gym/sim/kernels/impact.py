"""How our fills move later prices: by a shift of the whole book that decays (Obizhaeva and Wang, 2013)."""

import math

from lob_gym.data.layout import NS
from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.layout import IMPACTS
from lob_gym.sim.kernels.orders import side_of
from lob_gym.sim.kernels.tape_access import index_at, traded_by

_SLICE_NS = 5 * NS
"""Within this time, the tape's trades are taken to be evenly spread under our impact as it decays."""


@inline
def clear_impact(side: Record, time_ns: int) -> None:
    """Forget one side's impact, for an episode that starts at this time."""
    side.impact.time_ns = time_ns
    side.moved.impact.time_ns = time_ns
    side.moved.value = 0.0
    for k in range(IMPACTS):
        side.impact.shifts[k] = 0.0
        side.moved.impact.shifts[k] = 0.0


@inline
def _copy_impact(source: Record, target: Record, sign: int) -> None:
    target.time_ns = source.time_ns
    for k in range(IMPACTS):
        target.shifts[k] = sign * source.shifts[k]


@inline
def _copy_moved(source: Record, target: Record, sign: int) -> None:
    _copy_impact(source.impact, target.impact, sign)
    target.value = sign * source.value


@routine
def shift_at(tape: Record, impact: Record, time_ns: int) -> float:
    """Decay an ``IMPACT`` to a time, and give how far it then raises every signed price."""
    elapsed_ns = max(0, time_ns - impact.time_ns)
    impact.time_ns += elapsed_ns
    shift = 0.0
    for k in range(IMPACTS):
        if elapsed_ns and impact.shifts[k] and tape.impact_rates[k]:
            impact.shifts[k] *= math.exp(-tape.impact_rates[k] * elapsed_ns)
        shift += impact.shifts[k]
    return shift


@inline
def jump_of(tape: Record, trader: Record, shares: float) -> float:
    """Give how far this many of a trader's shares move the price at once."""
    return float(tape.impact * shares * abs(trader.arrival_mid2) / 2)


@routine
def _add_moved_value(tape: Record, moved: Record, until_ns: int) -> None:
    """Bring a ``MOVED_VALUE`` up to a time, by adding our impact on each of the tape's trades until then."""
    impact = moved.impact
    volume = traded_by(tape, index_at(tape, impact.time_ns))[0]
    while impact.time_ns < until_ns:
        length_ns = min(_SLICE_NS, until_ns - impact.time_ns)
        impact.time_ns += length_ns
        shares = traded_by(tape, index_at(tape, impact.time_ns))[0] - volume
        volume += shares
        for k in range(IMPACTS):
            mean_shift = impact.shifts[k]
            decay = tape.impact_rates[k] * length_ns
            if mean_shift and decay:
                impact.shifts[k] *= math.exp(-decay)
                mean_shift = (mean_shift - impact.shifts[k]) / decay
            moved.value += shares * mean_shift


@inline
def moved_value_by(tape: Record, book: Record, sign: int, until_ns: int) -> float:
    """Give how far the fills so far raise the signed value of the tape's trades, from the start to ``until_ns``."""
    _copy_moved(side_of(book, sign).moved, book.projected, 1)  # other traders may still fill before then
    _add_moved_value(tape, book.projected, until_ns)
    return float(book.projected.value)


@routine
def add_impact(tape: Record, book: Record, trader: Record, sign: int, shares: int) -> None:
    """Add the impact of shares that filled at the time last passed to :func:`shift_at` for their side."""
    side = side_of(book, sign)
    value = float(shares) * abs(trader.arrival_mid2) / 2
    for k in range(IMPACTS):
        side.impact.shifts[k] += tape.impacts[k] * value
    tracks_vwap = tape.traded != 0 and shares > 0
    if tracks_vwap:
        _add_moved_value(tape, side.moved, side.impact.time_ns)
        _copy_impact(side.impact, side.moved.impact, 1)
    if len(book.sides) > 1:  # what raises a buyer's prices lowers a seller's signed ones
        other_side = side_of(book, -sign)
        _copy_impact(side.impact, other_side.impact, -1)
        if tracks_vwap:
            _copy_moved(side.moved, other_side.moved, -1)
