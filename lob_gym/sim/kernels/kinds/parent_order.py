"""The rules of a parent order: how large a child is, and how far the order and the market's volume have come.

Its reward and its end are those of placement. Its first order is the child that is out, whose quantity counts the
fills of all earlier children. A ladder's other orders are in ``rungs.py``.
"""

import numpy as np

from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.accounts import fees_paid, unfilled
from lob_gym.sim.kernels.impact import moved_value_by
from lob_gym.sim.kernels.kinds import placement
from lob_gym.sim.kernels.layout import CURVE_NS, WITHDRAW
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.orders import open_shares
from lob_gym.sim.kernels.slot_values import clip
from lob_gym.sim.kernels.tape_access import index_at, index_from, tape_of, traded_by
from lob_gym.sim.kernels.traders import next_step_end_ns
from lob_gym.tasks.actions import FIRST_GRADE, GRADE_STEPS, LAST_GRADE, PRICE_COUNT, QUANTITY_COUNT, Quantity

_CHILD_ACTIONS = PRICE_COUNT * QUANTITY_COUNT
_FIRST_GRADED = PRICE_COUNT * FIRST_GRADE
_ALL = int(Quantity.ALL)
_NONE = int(Quantity.NONE)
_SLICE = int(Quantity.SLICE)
_BEHIND_SCHEDULE, _CHILD_LEFT, _MARKET_VOLUME, _VOLUME_DUE, _ORDER_SIZE, _OWN_IMPACT = range(6)


@inline
def begin(tape: Record, trader: Record, i: int) -> None:
    """Open the trader's order, and note what the tape has traded so far."""
    placement.begin(trader)
    trader.seen_volume = traded_by(tape, i)[0]
    trader.arrival_volume, trader.arrival_value = traded_by(tape, index_from(tape, i, trader.start_ns))


@inline
def instruction_of(config: Record, book: Record, trader: Record, action: int) -> tuple[int, int]:
    """Give the price that an action asks for, and the order's quantity. A child of no shares withdraws the order."""
    child = action % _CHILD_ACTIONS if action < _FIRST_GRADED else action
    shares = _child_shares(config, book, trader, child // PRICE_COUNT)
    price = child % PRICE_COUNT if shares else WITHDRAW
    return price, trader.orders[0].filled + shares


@inline
def rung_shares(config: Record, book: Record, trader: Record, action: int) -> int:
    """Give the shares that an action asks for at each rung of a ladder."""
    quantity = _NONE + action // _CHILD_ACTIONS if action < _FIRST_GRADED else _NONE
    return _child_shares(config, book, trader, quantity)


@routine
def _child_shares(config: Record, book: Record, trader: Record, quantity: int) -> int:
    """Size a child of a named or a graded quantity, within any participation cap."""
    left = unfilled(trader)
    decisions_left = config.decisions - trader.decision
    if quantity in (_ALL, LAST_GRADE):
        shares = left
    elif quantity == _NONE:
        shares = 0
    elif quantity < QUANTITY_COUNT:
        shares = max(1, int(left / decisions_left * 2.0 ** (quantity - _SLICE) + 0.5))
    else:
        grade = (quantity - FIRST_GRADE) / GRADE_STEPS
        slices = grade if grade <= 1 else decisions_left ** (grade - 1)
        shares = int(left / decisions_left * slices + 0.5)
    if config.cap:
        allowed = config.cap * _market_volume(tape_of(config, book.tape), book, trader)
        shares = min(shares, int(min(allowed + 1e-6, trader.size)) - trader.account.filled)
    return int(max(0, min(shares, left)))


@inline
def _market_volume(tape: Record, book: Record, trader: Record) -> float:
    """Count the shares of the trades that the trader has heard of since the episode began."""
    return float(traded_by(tape, book.cursor)[0] - trader.seen_volume)


@inline
def _usual_volume_by(tape: Record, time_ns: int) -> float:
    """Interpolate the shares that usually trade up to a time of day."""
    curve = array_at(tape.curve, (tape.curve_points,), np.float64)
    time_ns -= tape.midnight_ns
    k = max(0, min(time_ns // CURVE_NS, len(curve) - 2))
    return float(curve[k] + (curve[k + 1] - curve[k]) * (time_ns / CURVE_NS - k))


@inline
def _volume_due(config: Record, tape: Record, trader: Record) -> float:
    """Give the fraction of the horizon's usual volume that comes before the end of the next step."""
    end_ns = trader.start_ns + config.horizon_ns
    by_start = _usual_volume_by(tape, trader.start_ns)
    by_step_end = _usual_volume_by(tape, min(next_step_end_ns(config, trader), end_ns))
    return (by_step_end - by_start) / (_usual_volume_by(tape, end_ns) - by_start)


@routine
def write_slots(
    config: Record, tape: Record, book: Record, trader: Record, shift_ticks: float, slots: Array
) -> None:
    """Write a parent order's own slots."""
    resting_shares = 0
    for child in trader.orders:
        resting_shares += open_shares(child) if child.resting else 0
    time_passed = (trader.clock_ns - trader.start_ns) / config.horizon_ns
    slots[_BEHIND_SCHEDULE] = unfilled(trader) / trader.size - 1 + time_passed
    slots[_CHILD_LEFT] = resting_shares / trader.size
    slots[_MARKET_VOLUME] = clip(_market_volume(tape, book, trader) / trader.size)
    slots[_VOLUME_DUE] = _volume_due(config, tape, trader)
    slots[_ORDER_SIZE] = clip(trader.size / tape.usual_volume)
    slots[_OWN_IMPACT] = clip(shift_ticks)


@routine
def write_figures(config: Record, book: Record, trader: Record, outcome: Record) -> None:
    """Write the order's part in the volume so far and, once it is done, its cost against the whole horizon's VWAP.

    Our impact moves the market's trades as it does our own.
    """
    tape = tape_of(config, book.tape)
    account = trader.account
    filled = account.filled
    volume = max(0.0, traded_by(tape, book.cursor)[0] - trader.arrival_volume)
    outcome.participation = filled / (filled + volume) if filled else 0.0
    if not trader.done:
        return
    end_ns = trader.start_ns + config.horizon_ns
    end_volume, end_value = traded_by(tape, index_at(tape, end_ns))
    if end_volume > trader.arrival_volume:
        value = end_value - trader.arrival_value
        if tape.impact:
            value += trader.sign * moved_value_by(tape, book, trader.sign, end_ns)
        vwap = value / (end_volume - trader.arrival_volume)
        mean_paid = (account.paid + fees_paid(tape, account)) / filled
        outcome.vwap_slippage_bps = (mean_paid / vwap - trader.sign) * 1e4
