"""Several agents in one book. They meet the tape through the same fill rules as a lone agent does."""

from typing import NamedTuple

import numpy as np

from lob_gym.data.layout import PRICE, SIZE
from lob_gym.jit import Array, Record, inline, kernel, routine
from lob_gym.sim.kernels.conditions import first_holding
from lob_gym.sim.kernels.consumed import consumed_at, forget
from lob_gym.sim.kernels.episode import next_arrival_ns, receive, send
from lob_gym.sim.kernels.fills import apply_event, fill, fill_passively, join_queue, queue_ahead, working
from lob_gym.sim.kernels.footprint import erase, lift_bar, shift_at
from lob_gym.sim.kernels.guards import enforce, hear, is_open, report
from lob_gym.sim.kernels.layout import BOOK_LEVELS, OWN_SLOTS, UNBOUNDED
from lob_gym.sim.kernels.observing import note_footprint, note_place, note_rival, note_state, write_level
from lob_gym.sim.kernels.reaction import aimed_inside, dismiss, provoke, seen_touch
from lob_gym.sim.kernels.reading import (
    event_at,
    half_of,
    index_from,
    level_of,
    mid2_at,
    side_at,
    size_at,
    tape_of,
    tick_at,
)
from lob_gym.sim.kernels.reward import settle
from lob_gym.sim.kernels.scanning import lowest, relevant_to
from lob_gym.sim.kernels.taking import take
from lob_gym.sim.kernels.vectors import BLOCK


class SharedBook(NamedTuple):
    lanes: Array
    """One for each agent, all on the same tape and from the same start."""
    consumed: Array
    """Two more lanes, whose tables hold the displayed shares that buyers, and sellers, have used up, and
    each side's rival and footprint."""
    queue: Array
    """Every agent's number. Those that rest on one side stand in price, then time, priority."""


@inline
def _seen_touch(tape: Record, book: SharedBook, k: int, time_ns: int) -> tuple[int, int]:
    """The signed touch with the other agents' orders in it; without them, if they would cross it."""
    lanes, sign = book.lanes, book.lanes[k].sign
    near, far = seen_touch(tape, lanes[k], book.consumed[half_of(sign)], time_ns)
    best, opposite = near, far
    for other in range(len(lanes)):
        if other != k and lanes[other].resting:
            if lanes[other].sign == sign:
                best = max(best, lanes[other].price)
            else:
                opposite = min(opposite, -lanes[other].price)
    return (best, opposite) if best < opposite else (near, far)


@inline
def _line_up(book: SharedBook, k: int) -> None:
    """Move agent ``k`` to just behind every resting order of an equal or higher signed price."""
    lanes, queue = book.lanes, book.queue
    place = kept = 0
    for number in range(len(queue)):
        other = queue[number]
        if other != k:
            queue[kept] = other
            kept += 1
            if lanes[other].resting and lanes[other].price >= lanes[k].price:
                place = kept
    for number in range(kept, place, -1):
        queue[number] = queue[number - 1]
    queue[place] = k


@routine
def _deliver(tape: Record, book: SharedBook, k: int, time_ns: int) -> None:
    """An arriving order meets the tape's orders and the other agents' in price, then time, priority."""
    lane = book.lanes[k]
    consumed, provokes = book.consumed[half_of(lane.sign)], aimed_inside(tape, lane)
    is_new, limit = receive(tape, lane)
    lift_bar(tape, lane, consumed, time_ns)
    if not is_new:
        return
    for other in book.queue:
        maker = book.lanes[other]
        price = -maker.price
        if not maker.resting or maker.sign == lane.sign or price > limit:
            continue
        take(tape, lane, consumed, price - 1, UNBOUNDED, time_ns)
        take(tape, lane, consumed, price, queue_ahead(tape, maker) - consumed_at(consumed, price), time_ns)
        shares = min(working(lane), working(maker))
        if shares == 0:
            return
        shift = shift_at(tape, consumed, time_ns)  # a trade between two of us adds none
        fill(tape, lane, shares, float(price), shift, mid2_at(tape, lane.cursor), time_ns, True)
        fill_passively(tape, maker, shares, lane.cursor, time_ns, -shift)
        lift_bar(tape, maker, book.consumed[half_of(maker.sign)], time_ns)
    take(tape, lane, consumed, limit, UNBOUNDED, time_ns)
    if working(lane) > 0:
        join_queue(tape, lane, limit)
        _line_up(book, k)
        if provokes:
            provoke(tape, lane, consumed, _seen_touch(tape, book, k, time_ns)[0], time_ns)


@routine
def _replay(tape: Record, book: SharedBook, last: int) -> None:
    """Apply the events up to ``last``. Each order meets only the shares that those before it have left."""
    lanes = book.lanes
    for first in range(lanes[0].cursor + 1, last + 1, BLOCK):
        events = 0
        for lane in lanes:
            if lane.resting:
                events |= relevant_to(tape, lane, first, last)
        while events:
            i = first + lowest(events)
            for half in range(2):
                left = size_at(tape, i)
                for k in book.queue:
                    if lanes[k].resting and half_of(lanes[k].sign) == half:
                        left -= apply_event(tape, lanes[k], book.consumed[half], i, left)
            events &= events - 1
    for lane in lanes:
        lane.cursor = last


@kernel
def clear(book: SharedBook) -> None:
    """Forget the shares that were used up, the rivals and the footprint, for a new episode."""
    for consumed in book.consumed:
        forget(consumed)
        dismiss(consumed)
        erase(consumed, book.lanes[0].start_ns)


@routine
def _note_state(config: Record, book: SharedBook, k: int, state: Record) -> None:
    """Agent ``k``'s own state, with the other agents' orders counted."""
    lanes, lane = book.lanes, book.lanes[k]
    tape, ahead = tape_of(config, lane.tape), lane.ahead
    for other in book.queue:
        if other == k:
            break
        if lanes[other].resting and lanes[other].sign == lane.sign and lanes[other].price == lane.price:
            ahead += working(lanes[other])
    note_state(config, lane, state)
    if tape.reaction:
        ahead += note_rival(tape, lane, book.consumed[half_of(lane.sign)], state)
    if tape.impact or tape.refill_rate:
        note_footprint(tape, lane, book.consumed[half_of(lane.sign)], state)
    note_place(tape, lane, state, _seen_touch(tape, book, k, lane.now_ns)[0], ahead)


@routine
def _check(config: Record, book: SharedBook, k: int, guarded: Record, state: Record) -> None:
    lane = book.lanes[k]
    tape = tape_of(config, lane.tape)
    if guarded.reads_own:
        _note_state(config, book, k, state)
    near, far = _seen_touch(tape, book, k, lane.now_ns)
    enforce(config, lane, guarded, first_holding(config, tape, lane, guarded, state), near, far)


@inline
def _first_arrival_ns(lanes: Array) -> int:
    time_ns = UNBOUNDED
    for lane in lanes:
        time_ns = min(time_ns, next_arrival_ns(lane))
    return time_ns


@inline
def _next_check_ns(tape: Record, lanes: Array, guards: Array) -> int:
    time_ns, i = UNBOUNDED, lanes[0].cursor + 1
    for k, lane in enumerate(lanes):
        if guards[k].rules and is_open(lane, guards[k]):
            time_ns = min(time_ns, guards[k].due_ns, event_at(tape, i).time if i < tape.count else UNBOUNDED)
    return time_ns


@kernel
def step(
    configs: Array,
    book: SharedBook,
    guards: Array,
    actions: Array,
    turns: Array,
    outcomes: Array,
    states: Array,
) -> None:
    """One decision of every live agent. ``turns`` orders the messages that arrive, and cross, at one time.

    ``guards`` has a record for each agent, or none. ``states`` is scratch space for them.
    """
    config, lanes = configs[0], book.lanes
    tape, until_ns = tape_of(config, lanes[0].tape), 0
    for half in range(2):
        book.consumed[half].opposite = np.int64(book.consumed[1 - half :].ctypes.data)
    for k in range(len(lanes)):
        if not lanes[k].done:
            until_ns = lanes[k].step_end_ns
            near, far = _seen_touch(tape, book, k, lanes[k].now_ns)
            if len(guards) and guards[k].rules:
                hear(config, lanes[k], guards[k], actions[k], near, far)
                _check(config, book, k, guards[k], states[k])
            else:
                send(config, lanes[k], actions[k], near, far)
    while True:
        stop_ns, before = _first_arrival_ns(lanes), lanes[0].cursor
        if len(guards):
            stop_ns = min(stop_ns, _next_check_ns(tape, lanes, guards))
        _replay(tape, book, index_from(tape, before, min(stop_ns, until_ns)))
        if stop_ns > until_ns:
            break
        while _first_arrival_ns(lanes) == stop_ns:  # several messages of one agent may wait for one sample
            for k in turns:
                if next_arrival_ns(lanes[k]) == stop_ns:
                    _deliver(tape, book, k, stop_ns)
        if len(guards):
            for k in turns:
                due = lanes[k].cursor > before or guards[k].due_ns <= stop_ns
                if due and guards[k].rules and is_open(lanes[k], guards[k]):
                    lanes[k].now_ns = stop_ns
                    _check(config, book, k, guards[k], states[k])
    for k in turns:
        if not lanes[k].done:
            lanes[k].now_ns = until_ns
            settle(config, lanes[k], book.consumed[half_of(lanes[k].sign)], outcomes[k])
            if len(guards):
                report(guards[k], outcomes[k])


@inline
def _insert(levels: Array, sign: int, price: int, shares: int) -> None:
    """Add shares at a signed price to one side of a book. Its deepest level may drop out."""
    for level in range(len(levels)):
        if levels[level, SIZE] > 0 and sign * levels[level, PRICE] == price:
            levels[level, SIZE] += shares
            return
        if levels[level, SIZE] == 0 or sign * levels[level, PRICE] < price:
            for deeper in range(len(levels) - 1, level, -1):
                levels[deeper, PRICE], levels[deeper, SIZE] = (
                    levels[deeper - 1, PRICE],
                    levels[deeper - 1, SIZE],
                )
            levels[level, PRICE], levels[level, SIZE] = sign * price, shares
            return


@inline
def _seen_levels(tape: Record, lanes: Array, k: int, sign: int, state: Record, levels: Array) -> None:
    """Fill ``levels`` with one side of the book as agent ``k`` sees it: the tape's orders and the others'."""
    side, depleted = side_at(tape, lanes[k].cursor, sign), state.depleted and sign != state.sign
    for level in range(len(levels)):
        levels[level, PRICE] = levels[level, SIZE] = 0
    written = 0
    for level in range(min(len(levels), tape.levels)):
        price, size = level_of(tape.wide, side, level)
        levels[written, PRICE], levels[written, SIZE] = price, size - state.missing[level] * depleted
        written += levels[written, SIZE] > 0
    for other in range(len(lanes)):
        if other != k and lanes[other].resting and lanes[other].sign == sign:
            _insert(levels, sign, lanes[other].price, working(lanes[other]))


@kernel
def show(configs: Array, book: SharedBook, states: Array, rows: Array, levels: Array) -> None:
    """Write each agent's state and bare observation. ``levels`` is scratch space for one side of a book."""
    config, lanes = configs[0], book.lanes
    tape = tape_of(config, lanes[0].tape)
    mid, tick = mid2_at(tape, lanes[0].cursor) / 2, tick_at(tape, lanes[0].cursor)
    for k, lane in enumerate(lanes):
        _note_state(config, book, k, states[k])
        for slot in range(OWN_SLOTS):
            rows[k, slot] = states[k].own[slot]
        for opposite in range(2):
            _seen_levels(tape, lanes, k, lane.sign * (1 - 2 * opposite), states[k], levels)
            if states[k].rival_size and not opposite:
                _insert(
                    levels, lane.sign, book.consumed[half_of(lane.sign)].rival_price, states[k].rival_size
                )
            for level in range(BOOK_LEVELS):
                ticks = (levels[level, PRICE] - mid) * (lane.sign / tick)
                write_level(
                    tape,
                    ticks,
                    levels[level, SIZE],
                    rows[k, OWN_SLOTS + 2 * opposite :],
                    level,
                )
