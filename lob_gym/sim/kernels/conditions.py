"""Which guard holds, and how far ahead that cannot change. ``guarded`` is a lane's ``GUARDED`` record."""

import numpy as np

from lob_gym.jit import Record, inline
from lob_gym.sim.kernels.columns import COLUMN, PLAIN, expression_at, slot_at
from lob_gym.sim.kernels.layout import CROSS, GUARDS, IMPROVE, REPEG, RULE, TAPE, TIME_LEFT
from lob_gym.sim.kernels.reading import array_at, event_at, half_of, index_at, touch_at
from lob_gym.sim.kernels.scanning import lowest, relevant_to
from lob_gym.sim.kernels.vectors import BLOCK

_MOST_SKIPPED = 128
"""Events passed over at once. It bounds the work that one condition repeats while another flickers."""


@inline
def rule_of(guarded: Record, number: int) -> Record:
    return array_at(guarded.rules, (GUARDS,), RULE)[np.uint64(number)]


@inline
def action_asked(guarded: Record, holding: int) -> int:
    """The price that guard ``holding`` asks for; with none, the agent's latest."""
    action = rule_of(guarded, holding - 1).action if holding else REPEG
    return int(guarded.latest if action == REPEG else action)


@inline
def _column(config: Record, lane: Record, guarded: Record, operand: int) -> Record:
    columns = array_at(guarded.columns, (config.tape_count, guarded.column_count), COLUMN)
    return columns[np.uint64(lane.tape), np.uint64(operand)]


@inline
def _time_left(config: Record, lane: Record, time_ns: int) -> float:
    return float(1 - (time_ns - lane.start_ns) / config.horizon_ns)


@inline
def _operand(
    config: Record, tape: Record, lane: Record, guarded: Record, state: Record, operand: int
) -> float:
    """A column's value now, in its own unit, or an own slot's."""
    if operand == TIME_LEFT:
        return _time_left(config, lane, lane.now_ns)
    if operand < 0:
        return float(state.own[-1 - operand])
    column, i = _column(config, lane, guarded, operand), lane.cursor
    if guarded.placebo:
        tape = array_at(guarded.placebo, (config.tape_count,), TAPE)[lane.tape]
        i = index_at(tape, lane.now_ns)
    if column.operator == PLAIN:
        return slot_at(column, tape, i, lane.now_ns, lane.sign)
    return expression_at(column, tape, i, lane.now_ns, lane.sign)


@inline
def _passes(rule: Record, k: int, value: float) -> bool:
    """As float32, which slots are, so that a guard and an agent agree about a value at the threshold."""
    return bool(
        np.float32(value) > rule.threshold[k] if rule.above[k] else np.float32(value) < rule.threshold[k]
    )


@inline
def first_holding(config: Record, tape: Record, lane: Record, guarded: Record, state: Record) -> int:
    """The first guard whose conditions hold, counted from 1; or 0. ``state`` has the own slots."""
    for number in range(guarded.rule_count):
        rule = rule_of(guarded, number)
        for k in range(rule.conditions):
            if not _passes(rule, k, _operand(config, tape, lane, guarded, state, rule.operand[k])):
                break
        else:
            return number + 1
    return 0


@inline
def _next_flip(rule: Record, k: int, column: Record, sign: int, i: int, end: int) -> int:
    """The first event after ``i`` at which a condition on one stored column turns; or ``end``."""
    address, scale = column.address[half_of(sign)], column.scale[0]
    if column.operator == PLAIN:
        address, scale = column.address[0], float(sign if column.directional else 1)
    passed = _passes(rule, k, array_at(address + i * column.stride, (1,), np.float32)[0] * scale)
    for j in range(i + 1, end):
        if _passes(rule, k, array_at(address + j * column.stride, (1,), np.float32)[0] * scale) != passed:
            return j
    return end


@inline
def _next_touch(tape: Record, sign: int, either_side: bool, i: int, end: int) -> int:
    """The first event after ``i`` that moves the best price on our side, or on either; or ``end``."""
    near, far = touch_at(tape, i, sign)
    for j in range(i + 1, end):
        near_then, far_then = touch_at(tape, j, sign)
        if (near_then != near) | (either_side & (far_then != far)):
            return j
    return end


@inline
def next_change(config: Record, tape: Record, lane: Record, guarded: Record, holding: int) -> int:
    """Just after a time stamp's check: an event before which no other check could come out differently.

    It only spares checks, and so changes no result. It serves guards that ``skips`` vouches for.
    """
    i, end = lane.cursor, min(lane.cursor + _MOST_SKIPPED, tape.count - 1)
    action = action_asked(guarded, holding)
    if guarded.reads_own or (guarded.overridden and action < CROSS):
        # A rival comes and goes between events, and impact and a schedule move with the clock.
        if tape.reaction or (guarded.reads_own and (config.parent or tape.impact)):
            return int(i + 1)
        end = _next_touch(tape, lane.sign, bool(guarded.reads_own or action >= IMPROVE), i, end)
    if guarded.reads_own and lane.resting:
        end = min(end, i + 1 + lowest(relevant_to(tape, lane, i + 1, end) | 1 << BLOCK))
    for number in range(holding or guarded.rule_count):
        rule = rule_of(guarded, number)
        for k in range(rule.conditions):
            if rule.operand[k] >= 0:
                end = _next_flip(rule, k, _column(config, lane, guarded, rule.operand[k]), lane.sign, i, end)
            elif rule.operand[k] == TIME_LEFT:
                then = _time_left(config, lane, event_at(tape, end).time)
                if _passes(rule, k, then) != _passes(rule, k, _time_left(config, lane, lane.now_ns)):
                    return int(i + 1)
    return int(end)
