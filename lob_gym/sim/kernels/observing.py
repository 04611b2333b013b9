"""Kernels that write observations. They read an ``AGENT_STATE`` and the tape up to its time, and nothing else."""

import numpy as np

from lob_gym.data.layout import DELETE, HIDDEN
from lob_gym.jit import Array, Record, inline, routine, step_kernel
from lob_gym.sim.kernels.columns import slot_at
from lob_gym.sim.kernels.feedback import write_history
from lob_gym.sim.kernels.layout import EVENT_SLOTS, LEVEL_SLOTS, OWN_SLOTS, TAPE, UNBOUNDED
from lob_gym.sim.kernels.memory import array_at, prefetch
from lob_gym.sim.kernels.slot_values import blank, clip, log1p_of, log_size
from lob_gym.sim.kernels.tape_access import (
    event_at,
    index_at,
    level_of,
    mid2_at,
    side_at,
    size_at,
    tape_of,
    tick_at,
    touch_at,
)
from lob_gym.tasks.slots import BOOK_LEVELS

_SAME_SIDE = OWN_SLOTS
_OTHER_SIDE = OWN_SLOTS + 2
"""Where a row has the best price of each side. Its size follows it."""


@inline
def write_own_slots(state: Record, kind_slots: int, row: Array) -> None:
    """Write the own state, which begins a row, and the task kind's slots, which end it."""
    for slot in range(OWN_SLOTS):
        row[slot] = state.own[slot]
    for slot in range(kind_slots):
        row[len(row) - kind_slots + slot] = state.own[OWN_SLOTS + slot]


@routine
def write_side(tape: Record, i: int, state: Record, sign: int, added: Array, depth: int, row: Array) -> None:
    """Write ``depth`` levels of the side of ``sign``, as the trader sees it after event ``i``.

    Those are the tape's levels, less the shares that we took, merged with the ``added`` ones, which stand best first.
    """
    side = side_at(tape, i, sign)
    level_count = min(tape.levels, BOOK_LEVELS)
    is_depleted = state.depleted and sign != state.sign
    best_price = touch_at(tape, i, sign)[0]
    mid = mid2_at(tape, i) / 2
    per_tick = state.sign / tick_at(tape, i)
    first_slot = _SAME_SIDE if sign == state.sign else _OTHER_SIDE

    level = 0
    next_added = 0
    for slot in range(first_slot, first_slot + LEVEL_SLOTS * depth, LEVEL_SLOTS):
        price = -UNBOUNDED
        size = 0
        while size <= 0 and level < level_count:
            shown_price, size = level_of(tape.wide, side, level)
            if is_depleted:
                size -= state.missing[level]
            if size > 0:
                price = sign * shown_price
            level += 1
        if (
            next_added < len(added)
            and added[next_added].size
            and best_price + added[next_added].lead >= price
        ):
            added_price = best_price + added[next_added].lead
            if added_price > price and size > 0:  # the tape's level comes next instead
                level -= 1
                size = 0
            price = added_price
            size += added[next_added].size
            next_added += 1
        _write_level(tape.logs, tape.size_step, (sign * price - mid) * per_tick, size, slot, row)


@inline
def _write_level(logs: int, size_step: float, ticks: float, size: int, slot: int, row: Array) -> None:
    """Write one level's distance from the mid and its log size. An empty level is two zeros."""
    row[np.uint64(slot)] = clip(ticks) if size else 0.0
    row[np.uint64(slot + 1)] = log_size(logs, size_step, size)


@inline
def _write_tape_levels(
    tape: Record, i: int, sign: int, count: int, wide: int, size_step: float, row: Array
) -> None:
    """Write the tape's own best ``count`` levels of each side, given its ``wide`` and its ``size_step``."""
    same_side = side_at(tape, i, sign)
    other_side = side_at(tape, i, -sign)
    mid = mid2_at(tape, i) / 2
    per_tick = sign / tick_at(tape, i)
    logs = tape.logs
    for level in range(count):
        price, size = level_of(wide, same_side, level)
        _write_level(logs, size_step, (price - mid) * per_tick, size, _SAME_SIDE + LEVEL_SLOTS * level, row)
        price, size = level_of(wide, other_side, level)
        _write_level(logs, size_step, (price - mid) * per_tick, size, _OTHER_SIDE + LEVEL_SLOTS * level, row)


@inline
def _write_book(tape: Record, i: int, state: Record, depth: int, row: Array) -> None:
    """Write ``depth`` levels of each side, for a trader who is alone in the book."""
    shown = min(depth, tape.levels)
    if (
        shown == BOOK_LEVELS and not tape.wide and tape.size_step == 1
    ):  # constants let the compiler unroll this case
        _write_tape_levels(tape, i, state.sign, BOOK_LEVELS, 0, 1.0, row)
    else:
        _write_tape_levels(tape, i, state.sign, shown, tape.wide, tape.size_step, row)
    blank(row[OWN_SLOTS + LEVEL_SLOTS * shown : OWN_SLOTS + LEVEL_SLOTS * depth])
    # Merging is slower, so it writes only a side that differs from the tape's.
    if state.rival[0].size:
        write_side(tape, i, state, state.sign, state.rival[:], depth, row)
    if state.depleted:
        write_side(tape, i, state, -state.sign, state.rival[:0], depth, row)


@routine
def write_bare_row(config: Record, state: Record, row: Array) -> None:
    """Write the observation of an environment without a harness."""
    write_own_slots(state, config.kind_slots, row)
    _write_book(tape_of(config, state.tape), state.cursor, state, BOOK_LEVELS, row)


@routine
def _write_events(tape: Record, i: int, state: Record, count: int, row: Array) -> None:
    """Write the latest ``count`` events, newest first."""
    mid = mid2_at(tape, i) / 2
    per_tick = state.sign / tick_at(tape, i)
    for age in range(min(count, i + 1)):
        event = event_at(tape, i - age)
        slots = row[EVENT_SLOTS * age :]
        slots[0] = log1p_of(tape.logs, max(0, state.now_ns + state.stall_ns - event.time) // 1_000_000)
        if event.kind <= HIDDEN:
            slots[1] = event.kind - (
                event.kind >= DELETE
            )  # a partial and a whole cancellation count as one kind
            slots[2] = event.side * state.sign
            slots[3] = clip((event.price - mid) * per_tick)
            slots[4] = log_size(tape.logs, tape.size_step, size_at(tape, i - age))


@inline
def _last_event_seen(tape: Record, state: Record) -> int:
    """Find the last event by the state's time. That is its own cursor, unless the tape is a placebo's."""
    i = state.cursor
    if 0 <= i < tape.count - 1 and event_at(tape, i).time <= state.now_ns < event_at(tape, i + 1).time:
        return int(i)
    return index_at(tape, state.now_ns)


@routine
def write_selected_row(
    selection: Record, columns: Array, state: Record, histories: Array, k: int, row: Array
) -> None:
    """Write the slots that a view shows into lane ``k``'s row, which must hold zeros."""
    tape = array_at(selection.tapes, (len(columns),), TAPE)[state.tape]
    i = _last_event_seen(tape, state)
    for column in columns[state.tape]:
        prefetch(column.address[0] + i * column.stride)
    if selection.history:
        write_history(histories[k], state, selection, row)
    if selection.events:
        _write_events(tape, i, state, selection.events, row[selection.events_at :])
    write_own_slots(state, selection.kind_slots, row)
    _write_book(tape, i, state, selection.levels, row)
    for column in columns[state.tape]:
        row[column.slot] = slot_at(column, tape, i, state.now_ns + state.stall_ns, state.sign)


@inline
def _is_in_split(config: Record, state: Record) -> bool:
    if not (0 <= state.tape < config.tape_count and abs(state.sign) == 1):
        return False
    tape = tape_of(config, state.tape)
    starts_in_split = tape.from_ns <= state.start_ns <= tape.until_ns
    return bool(state.key == tape.key and starts_in_split and tape.origin_ns <= state.now_ns <= tape.until_ns)


@step_kernel
def observe(
    configs: Array,
    selections: Array,
    columns: Array,
    states: Array,
    histories: Array,
    lanes: Array,
    rows: Array,
) -> int:
    """Write the selected slots, and zeros elsewhere, into the rows of these lanes.

    A lane with no episode yet gets zeros.

    Returns:
        The first lane whose state is of another split, or -1.
    """
    for k in lanes:
        blank(rows[k])
        if _is_in_split(configs[0], states[k]):
            write_selected_row(selections[0], columns, states[k], histories, k, rows[k])
        elif states[k].sign:
            return int(k)
    return -1
