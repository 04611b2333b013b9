"""Kernels that write observations. They read an ``AGENT_STATE`` and the tape up to its time, and nothing else."""

import numpy as np

from lob_gym.data.layout import DELETE, HIDDEN
from lob_gym.jit import Array, Record, direct, inline, kernel, routine
from lob_gym.sim.kernels.children import market_volume, volume_due
from lob_gym.sim.kernels.columns import slot_at
from lob_gym.sim.kernels.consumed import consumed_at
from lob_gym.sim.kernels.fills import working
from lob_gym.sim.kernels.footprint import shift_at
from lob_gym.sim.kernels.layout import (
    BARE_SLOTS,
    BOOK_LEVELS,
    EVENT_SLOTS,
    HISTORY,
    HISTORY_SLOTS,
    LEVEL_SLOTS,
    LOGS,
    OWN_SLOTS,
    PARENT_SLOTS,
    SLOT_BOUND,
    TAPE,
    UNBOUNDED,
)
from lob_gym.sim.kernels.reaction import seen_touch, standing
from lob_gym.sim.kernels.reading import (
    array_at,
    event_at,
    index_at,
    level_of,
    mid2_at,
    prefetch,
    side_at,
    size_at,
    tape_of,
    tick_at,
    touch_at,
)
from lob_gym.sim.kernels.vectors import write_prices


@inline
def _log1p(logs: int, count: int) -> float:
    if np.uint64(count) < np.uint64(LOGS):
        return array_at(logs + 4 * count, (1,), np.float32)[0]  # type: ignore[no-any-return]
    return np.log(np.float32(count + 1))  # type: ignore[no-any-return]


@inline
def log_size(tape: Record, shares: int) -> float:
    """ln(1 + the size in the instrument's units)."""
    if tape.size_step == 1:
        return _log1p(tape.logs, shares)
    return np.log1p(np.float32(shares * tape.size_step))  # type: ignore[no-any-return]


@inline
def blank(slots: Array) -> None:
    """Several times as fast as assigning to a slice."""
    for slot in range(len(slots)):
        slots[slot] = 0


@inline
def clip(value: float) -> float:
    return max(-SLOT_BOUND, min(SLOT_BOUND, value))


@inline
def note_place(tape: Record, lane: Record, state: Record, near: int, ahead: int) -> None:
    """Where the lane's order stands, given the best price on its side and the shares ahead of it."""
    state.own[3] = state.own[4] = 0.0
    if lane.resting:
        state.own[3] = clip((near - lane.price) / tick_at(tape, lane.cursor))
        state.own[4] = log_size(tape, ahead) if ahead < UNBOUNDED // 2 else tape.deepest_queue


@routine
def note_rival(tape: Record, lane: Record, rival: Record, state: Record) -> int:
    """Write down the rival's order, and return the shares of it that queue at the lane's own price."""
    near, far = touch_at(tape, lane.cursor, lane.sign)
    state.rival_size = standing(rival, far, lane.now_ns)
    state.rival_lead = rival.rival_price - near if state.rival_size else 0
    return int(state.rival_size) if rival.rival_price == lane.price else 0


@routine
def note_footprint(tape: Record, lane: Record, consumed: Record, state: Record) -> None:
    """Add our impact to the mid's move, and write down the shares that the other side's levels still lack."""
    ticks = shift_at(tape, consumed, lane.now_ns) / tick_at(tape, lane.cursor) if tape.impact else 0.0
    state.own[5], state.own[OWN_SLOTS + 5] = clip(state.own[5] + ticks), clip(ticks)
    state.depleted = tape.refill_rate > 0 and consumed.consumed_count > 0
    side, unplaced = side_at(tape, lane.cursor, -lane.sign), consumed.consumed_elsewhere
    for level in range(min(tape.levels, BOOK_LEVELS) * state.depleted):
        price, size = level_of(tape.wide, side, level)
        placed = min(size, consumed_at(consumed, lane.sign * price))
        state.missing[level] = min(size, placed + unplaced)
        unplaced -= state.missing[level] - placed


@routine
def _note_parent(config: Record, tape: Record, lane: Record, own: Array) -> None:
    own[0] = lane.unfilled / lane.size - 1 + (lane.now_ns - lane.start_ns) / config.horizon_ns
    own[1] = working(lane) * lane.resting / lane.size
    own[2] = clip(market_volume(tape, lane) / lane.size)
    own[3] = volume_due(config, tape, lane)
    own[4] = clip(lane.size / tape.usual_volume)


@routine
def note_state(config: Record, lane: Record, state: Record) -> None:
    """Write down what the lane's trader knows of their own order."""
    tape = tape_of(config, lane.tape)
    near, far = touch_at(tape, lane.cursor, lane.sign)
    state.tape, state.sign, state.start_ns, state.now_ns = lane.tape, lane.sign, lane.start_ns, lane.now_ns
    state.key, state.cursor, own = tape.key, lane.cursor, state.own
    own[0] = 1 - lane.decision / config.decisions
    own[1] = lane.unfilled / lane.size
    own[2] = lane.resting
    ahead = lane.ahead + (note_rival(tape, lane, lane, state) if tape.reaction else 0)
    note_place(tape, lane, state, seen_touch(tape, lane, lane, lane.now_ns)[0], ahead)
    own[5] = clip((near + far - lane.arrival_mid2) / (2 * tick_at(tape, lane.cursor)))
    if config.parent:
        _note_parent(config, tape, lane, own[OWN_SLOTS:])
    if tape.impact or tape.refill_rate:
        note_footprint(tape, lane, lane, state)


@inline
def write_level(tape: Record, ticks: float, size: int, slots: Array, level: int) -> None:
    """A level's price from the mid in ticks, and its log size. ``slots`` starts at its side's best level."""
    at = np.uint64(LEVEL_SLOTS * level)
    slots[at] = clip(ticks) if size else 0.0
    slots[at + np.uint64(1)] = log_size(tape, size)


@inline
def _write_ten_levels(
    tape: Record, same: int, opposite: int, mid: float, per_tick: float, row: Array
) -> None:
    """The usual case, of whole shares on a narrow tape."""
    logs = tape.logs
    write_prices(same, opposite, mid, per_tick, np.int64(row.ctypes.data))
    for level in range(BOOK_LEVELS):
        row[LEVEL_SLOTS * level + 1] = _log1p(logs, level_of(0, same, level)[1])
        row[LEVEL_SLOTS * level + 3] = _log1p(logs, level_of(0, opposite, level)[1])


@routine
def _write_rival(tape: Record, i: int, state: Record, depth: int, slots: Array) -> None:
    """Put the rival's order among the levels that are written for our side. The deepest may drop out."""
    rival, side = touch_at(tape, i, state.sign)[0] + state.rival_lead, side_at(tape, i, state.sign)
    for level in range(depth):
        price, size = level_of(tape.wide, side, level) if level < tape.levels else (0, 0)
        if size and state.sign * price > rival:
            continue
        if not size or state.sign * price < rival:
            size = 0
            for at in range(LEVEL_SLOTS * (depth - 1), LEVEL_SLOTS * level, -LEVEL_SLOTS):
                slots[at], slots[at + 1] = slots[at - LEVEL_SLOTS], slots[at + 1 - LEVEL_SLOTS]
        ticks = (rival - state.sign * mid2_at(tape, i) / 2) / tick_at(tape, i)
        write_level(tape, ticks, size + state.rival_size, slots, level)
        return


@routine
def _write_depleted(tape: Record, i: int, state: Record, depth: int, slots: Array) -> None:
    """Write the other side's levels again, less what we took. Those that are empty drop out."""
    side, mid, written = side_at(tape, i, -state.sign), mid2_at(tape, i) / 2, 0
    for level in range(min(tape.levels, BOOK_LEVELS)):
        price, size = level_of(tape.wide, side, level)
        if size > state.missing[level] and written < depth:
            ticks = (price - mid) * state.sign / tick_at(tape, i)
            write_level(tape, ticks, size - state.missing[level], slots, written)
            written += 1
    for level in range(written, depth):
        write_level(tape, 0.0, 0, slots, level)


@inline
def _write_parent(state: Record, slots: Array) -> None:
    for slot in range(PARENT_SLOTS):
        slots[slot] = state.own[OWN_SLOTS + slot]


@inline
def write_book(tape: Record, i: int, state: Record, depth: int, row: Array) -> None:
    """The own state, then ``depth`` levels a side."""
    for slot in range(OWN_SLOTS):
        row[slot] = state.own[slot]
    mid, per_tick = mid2_at(tape, i) / 2, state.sign / tick_at(tape, i)
    shown = min(depth, tape.levels)
    same, opposite = side_at(tape, i, state.sign), side_at(tape, i, -state.sign)
    if shown == BOOK_LEVELS and tape.size_step == 1 and not tape.wide:
        _write_ten_levels(tape, same, opposite, mid, per_tick, row[OWN_SLOTS:])
    else:
        for level in range(shown):
            for at, side in ((OWN_SLOTS, same), (OWN_SLOTS + 2, opposite)):
                price, size = level_of(tape.wide, side, level)
                write_level(tape, (price - mid) * per_tick, size, row[at:], level)
    blank(row[OWN_SLOTS + LEVEL_SLOTS * shown : OWN_SLOTS + LEVEL_SLOTS * depth])
    if state.rival_size > 0:
        _write_rival(tape, i, state, depth, row[OWN_SLOTS:])
    if state.depleted:
        _write_depleted(tape, i, state, depth, row[OWN_SLOTS + 2 :])


@routine
def write_bare(config: Record, lane: Record, state: Record, row: Array) -> None:
    write_book(tape_of(config, lane.tape), lane.cursor, state, BOOK_LEVELS, row)
    if config.parent:
        _write_parent(state, row[BARE_SLOTS:])


@routine
def _write_events(tape: Record, i: int, state: Record, count: int, row: Array) -> None:
    mid, per_tick = mid2_at(tape, i) / 2, state.sign / tick_at(tape, i)
    for back in range(min(count, i + 1)):
        event = event_at(tape, i - back)
        slots = row[EVENT_SLOTS * back :]
        slots[0] = _log1p(tape.logs, max(0, state.now_ns - event.time) // 1_000_000)
        if event.kind <= HIDDEN:
            slots[1] = event.kind - (event.kind >= DELETE)
            slots[2] = event.side * state.sign
            slots[3] = clip((event.price - mid) * per_tick)
            slots[4] = log_size(tape, size_at(tape, i - back))


@inline
def _continues(history: Record, tape: int, start_ns: int) -> bool:
    return bool(history.tape == tape and history.start_ns < start_ns)


@inline
def _copy(source: Array, target: Array, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@routine
def _write_history(history: Record, state: Record, selection: Record, row: Array) -> None:
    """The lane's latest episodes whose outcome was known by now, newest first."""
    if not _continues(history, state.tape, state.start_ns):
        return
    values, places = history.values, selection.history_at
    newest, count, shown = -history.count % HISTORY, min(history.count, HISTORY), 0
    whole = selection.history_stride == HISTORY_SLOTS
    for place in places:
        whole &= place >= 0
    if whole and history.all_known_ns <= state.now_ns:  # nothing to leave out, so the ring is copied as it is
        length = min(count, selection.history) * HISTORY_SLOTS
        before_wrap = min(length, (HISTORY - newest) * HISTORY_SLOTS)
        _copy(values[newest * HISTORY_SLOTS :], row[places[0] :], before_wrap)
        _copy(values, row[places[0] + before_wrap :], length - before_wrap)
        return
    for age in range(count):
        entry = newest + age - (HISTORY if newest + age >= HISTORY else 0)
        if history.known_ns[entry] > state.now_ns:
            continue
        for field in range(HISTORY_SLOTS):
            if places[field] >= 0:
                slot = np.uint64(places[field] + shown * selection.history_stride)
                row[slot] = values[np.uint64(entry * HISTORY_SLOTS + field)]
        shown += 1
        if shown == selection.history:
            return


@inline
def add_to_history(history: Record, outcome: Record) -> None:
    """A lane that has jumped back starts a new history."""
    if not _continues(history, outcome.tape, outcome.start_ns):
        history.count = 0
    history.all_known_ns = max(history.all_known_ns, outcome.known_ns) if history.count else outcome.known_ns
    history.count, history.tape, history.start_ns = history.count + 1, outcome.tape, outcome.start_ns
    entry = -history.count % HISTORY
    history.known_ns[entry] = outcome.known_ns
    values = history.values[entry * HISTORY_SLOTS :]
    values[0] = outcome.first_action + 1
    values[1] = clip(outcome.episode_return)
    values[2] = outcome.fill_ratio
    values[3] = clip(outcome.time_to_fill) if outcome.passive_filled else 0.0
    values[4] = clip(outcome.signed_markout) if outcome.passive_filled else 0.0


@inline
def _belongs(config: Record, state: Record) -> bool:
    """Whether a state is of an episode in this split."""
    if not (0 <= state.tape < config.tape_count and abs(state.sign) == 1):
        return False
    tape = tape_of(config, state.tape)
    return bool(state.key == tape.key and tape.from_ns <= state.start_ns <= state.now_ns <= tape.until_ns)


@inline
def _index_of(tape: Record, state: Record) -> int:
    """The state's own cursor, if that is right on this tape."""
    i = state.cursor
    if 0 <= i < tape.count - 1 and event_at(tape, i).time <= state.now_ns < event_at(tape, i + 1).time:
        return int(i)
    return index_at(tape, state.now_ns)


@routine
def write_row(selection: Record, columns: Array, state: Record, histories: Array, k: int, row: Array) -> None:
    tape = array_at(selection.tapes, (len(columns),), TAPE)[state.tape]
    i = _index_of(tape, state)
    for column in columns[state.tape]:
        prefetch(column.address[0] + i * column.stride)
    if selection.history:
        _write_history(histories[k], state, selection, row)
    if selection.events:
        _write_events(tape, i, state, selection.events, row[selection.events_at :])
    write_book(tape, i, state, selection.levels, row)
    if selection.parent_at:
        _write_parent(state, row[selection.parent_at :])
    for column in columns[state.tape]:
        row[column.slot] = slot_at(column, tape, i, state.now_ns, state.sign)


@direct
@kernel
def remember(histories: Array, outcomes: Array, lanes: Array) -> None:
    """Add each finished episode to its lane's history."""
    for k in lanes:
        if outcomes[k].done:
            add_to_history(histories[k], outcomes[k])


@direct
@kernel
def observe(
    configs: Array,
    selections: Array,
    columns: Array,
    states: Array,
    histories: Array,
    lanes: Array,
    out: Array,
) -> int:
    """Write the selected slots, and zeros elsewhere, into the rows of ``out`` that ``lanes`` names.

    A lane with no episode yet gets zeros. Returns the first whose state is of another split, or -1.
    """
    for k in lanes:
        blank(out[k])
        if _belongs(configs[0], states[k]):
            write_row(selections[0], columns, states[k], histories, k, out[k])
        elif states[k].sign:
            return int(k)
    return -1
