"""Which guard holds, and how far ahead that cannot change. ``guards`` is a trader's ``GUARD_STATE``."""

import numpy as np

from lob_gym.jit import Record, inline
from lob_gym.sim.kernels.columns import COLUMN, PLAIN, expression_at, slot_at
from lob_gym.sim.kernels.kinds.dispatch import is_quoting, slots_follow_clock
from lob_gym.sim.kernels.latency import received_ns, stall_ns
from lob_gym.sim.kernels.layout import (
    CROSS,
    FIRST_RUNG,
    GUARDS,
    IMPROVE,
    REPEG,
    RULE,
    TAPE,
    TIME_LEFT_OPERAND,
)
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.scanning import relevant_to
from lob_gym.sim.kernels.simd import BLOCK, lowest_bit
from lob_gym.sim.kernels.tape_access import event_at, half_of, index_at, touch_at

_MOST_SKIPPED = 128
"""The most events passed over at once. It bounds the work that one condition repeats while another flickers."""


@inline
def rule_of(guards: Record, number: int) -> Record:
    """Give one guard's ``RULE``, counted from 0."""
    return array_at(guards.rules, (GUARDS,), RULE)[np.uint64(number)]


@inline
def slot_of(trader: Record, guards: Record) -> int:
    """Give the slot of the order that these guards steer. For a trader with one, the compiler knows it."""
    return int(guards.slot) if len(trader.orders) > 1 else 0


@inline
def order_of(trader: Record, guards: Record) -> Record:
    """Give the order that these guards steer."""
    return trader.orders[np.uint64(slot_of(trader, guards))]


@inline
def action_asked(guards: Record) -> int:
    """Give the price that the guard which holds asks for or, if none holds, the agent's latest."""
    action = rule_of(guards, guards.holding - 1).action if guards.holding else REPEG
    return int(guards.latest_action if action == REPEG else action)


@inline
def _column_of(config: Record, book: Record, guards: Record, operand: int) -> Record:
    columns = array_at(guards.columns, (config.tape_count, guards.column_count), COLUMN)
    return columns[np.uint64(book.tape), np.uint64(operand)]


@inline
def _time_left(config: Record, trader: Record, time_ns: int) -> float:
    return float(1 - (time_ns - trader.start_ns) / config.horizon_ns)


@inline
def _read_operand(
    config: Record, tape: Record, book: Record, trader: Record, guards: Record, operand: int
) -> float:
    """Give the value now of an own slot, or of a column in its own unit."""
    if operand == TIME_LEFT_OPERAND:
        return _time_left(config, trader, trader.clock_ns)
    if operand < 0:
        return float(guards.seen.own[-1 - operand])
    column = _column_of(config, book, guards, operand)
    sign = order_of(trader, guards).sign
    i = book.cursor
    now_ns = trader.now_ns + stall_ns(tape, trader, i)
    if guards.placebo:
        tape = array_at(guards.placebo, (config.tape_count,), TAPE)[book.tape]
        i = index_at(tape, trader.now_ns)
    if column.operator == PLAIN:
        return slot_at(column, tape, i, now_ns, sign)
    return expression_at(column, tape, i, now_ns, sign)


@inline
def _passes(rule: Record, k: int, value: float) -> bool:
    """Test condition ``k`` in float32, as slots are, so that a guard and an agent agree at the threshold."""
    if rule.above[k]:
        return bool(np.float32(value) > rule.threshold[k])
    return bool(np.float32(value) < rule.threshold[k])


@inline
def first_holding(config: Record, tape: Record, book: Record, trader: Record, guards: Record) -> int:
    """Find the first guard whose conditions hold, counted from 1, or give 0. Own slots come from ``guards.seen``."""
    for number in range(guards.rule_count):
        rule = rule_of(guards, number)
        for k in range(rule.conditions):
            if not _passes(rule, k, _read_operand(config, tape, book, trader, guards, rule.operand[k])):
                break
        else:
            return number + 1
    return 0


@inline
def _next_flip(rule: Record, k: int, column: Record, sign: int, i: int, end: int) -> int:
    """Find the first event after ``i`` at which a condition on one stored column turns, or give ``end``."""
    if column.operator == PLAIN:
        address = column.address[0]
        scale = float(sign if column.directional else 1)
    else:
        address = column.address[half_of(sign)]
        scale = column.scale[0]
    passes_now = _passes(rule, k, array_at(address + i * column.stride, (1,), np.float32)[0] * scale)
    for j in range(i + 1, end):
        if _passes(rule, k, array_at(address + j * column.stride, (1,), np.float32)[0] * scale) != passes_now:
            return j
    return end


@inline
def _next_touch_move(tape: Record, sign: int, either_side: bool, i: int, end: int) -> int:
    """Find the first event after ``i`` that moves the near touch, or either touch, or give ``end``."""
    near, far = touch_at(tape, i, sign)
    for j in range(i + 1, end):
        near_then, far_then = touch_at(tape, j, sign)
        if (near_then != near) | (either_side & (far_then != far)):
            return j
    return end


@inline
def _next_rival_move(tape: Record, book: Record, now_ns: int, end: int) -> int:
    """Find the first event by which a rival has come or gone, or give ``end``."""
    for side in book.sides:
        for time_ns in (side.rival.coming.from_ns, side.rival.standing.until_ns):
            if now_ns < time_ns <= event_at(tape, end).time:
                end = index_at(tape, time_ns - 1) + 1
    return end


@inline
def next_change(config: Record, tape: Record, book: Record, trader: Record, guards: Record) -> int:
    """Just after a time stamp's check, find an event before which no other check could come out differently.

    It only spares checks, and so changes no result. It serves a lone trader whose guards ``skips`` vouches for.
    """
    i = book.cursor
    end = min(i + _MOST_SKIPPED, tape.count - 1)
    sign = order_of(trader, guards).sign
    action = action_asked(guards)
    if guards.reads_own or (guards.overridden and (action < CROSS or action >= FIRST_RUNG)):
        if guards.reads_drifting and (slots_follow_clock(config) or tape.impact):
            return int(i + 1)
        reads_far = guards.reads_own or action >= IMPROVE or is_quoting(config, trader) or tape.reaction
        end = _next_touch_move(tape, sign, bool(reads_far), i, end)
        for order in trader.orders:
            if (guards.reads_own or tape.reaction) and order.resting:
                end = min(end, i + 1 + lowest_bit(relevant_to(tape, order, i + 1, end) | 1 << BLOCK))
        if tape.reaction:
            end = _next_rival_move(tape, book, trader.now_ns, end)
    for number in range(guards.holding or guards.rule_count):
        rule = rule_of(guards, number)
        for k in range(rule.conditions):
            operand = rule.operand[k]
            if operand >= 0:
                end = _next_flip(rule, k, _column_of(config, book, guards, operand), sign, i, end)
            elif operand == TIME_LEFT_OPERAND:
                passes_now = _passes(rule, k, _time_left(config, trader, trader.clock_ns))
                end_ns = received_ns(config, tape, trader, event_at(tape, end).time)
                if _passes(rule, k, _time_left(config, trader, end_ns)) != passes_now:
                    return int(i + 1)
    return int(end)
