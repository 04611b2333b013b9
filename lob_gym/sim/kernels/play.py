"""The kernels that Python calls to play episodes.

``guards`` has a ``GUARDED`` record for each lane. Where no lane has guards, it may be empty.
"""

from typing import NamedTuple

import numpy as np

from lob_gym.jit import Array, Record, direct, inline, kernel, routine
from lob_gym.sim.kernels.consumed import forget
from lob_gym.sim.kernels.episode import begin, decide, draw, next_arrival_ns, replay, run_until
from lob_gym.sim.kernels.fills import join_queue, queue_ahead
from lob_gym.sim.kernels.guards import decide_guarded, report, run_guarded
from lob_gym.sim.kernels.layout import OUTCOME
from lob_gym.sim.kernels.observing import add_to_history, blank, note_state, write_bare, write_row
from lob_gym.sim.kernels.prefetch import (
    TOGETHER,
    prefetch_book,
    prefetch_bounds,
    prefetch_end,
    prefetch_starts,
    prefetch_steps,
)
from lob_gym.sim.kernels.reading import array_at, event_at, index_at, mid2_at, tape_of
from lob_gym.sim.kernels.reward import settle
from lob_gym.sim.kernels.vectors import LINE_BYTES, stream_zeros

_OUTCOME_BYTES = OUTCOME.itemsize
_MOST_CACHED_SLOTS = 2**21
"""Of one step's observations. More would push the tape out of the processor's cache."""


class Viewer(NamedTuple):
    """How a step writes observations through a view. With no ``selections``, it writes bare ones."""

    selections: Array
    columns: Array
    histories: Array
    episodes: Array
    """The number of each lane's episode. A new one in lane ``k`` gets ``begun + k``."""
    begun: int
    slots: int


@inline
def _decide(config: Record, lane: Record, guards: Array, states: Array, k: int, action: int) -> None:
    if len(guards) and guards[k].rules:
        decide_guarded(config, lane, guards[k], states[k], action)
    else:
        decide(config, lane, action)


@inline
def _run(config: Record, lanes: Array, guards: Array, states: Array, k: int, until_ns: int) -> None:
    if len(guards) and guards[k].rules:
        run_guarded(config, lanes[k], guards[k], states[k], until_ns)
    else:
        run_until(config, lanes[k], until_ns)


@inline
def _settle(config: Record, lane: Record, guards: Array, k: int, outcome: Record) -> None:
    settle(config, lane, lane, outcome)
    if len(guards):
        report(guards[k], outcome)


@inline
def _step(
    config: Record, lanes: Array, guards: Array, states: Array, k: int, action: int, outcome: Record
) -> None:
    until_ns = lanes[k].step_end_ns
    _decide(config, lanes[k], guards, states, k, action)
    _run(config, lanes, guards, states, k, until_ns)
    _settle(config, lanes[k], guards, k, outcome)


@inline
def _write(config: Record, lane: Record, state: Record, viewer: Viewer, k: int, row: Array) -> None:
    if len(viewer.selections):
        write_row(viewer.selections[0], viewer.columns, state, viewer.histories, k, row)
    else:
        write_bare(config, lane, state, row)


@routine
def _blank_rows(rows: Array, streamed: bool) -> None:
    """In one piece, which is over twice as fast as row by row. Zeros that are ``streamed`` evict nothing."""
    first = np.int64(rows.ctypes.data)
    end = first + 4 * rows.size
    low, high = (first + LINE_BYTES - 1) & -LINE_BYTES, end & -LINE_BYTES
    if streamed and low < high:
        for line in range(low, high, LINE_BYTES):
            stream_zeros(line)
        blank(array_at(high, ((end - high) // 4,), np.float32))
        end = low
    blank(array_at(first, ((end - first) // 4,), np.float32))


@direct
@kernel
def start(
    configs: Array, lanes: Array, chosen: Array, states: Array, observations: Array, drawn: bool
) -> None:
    """Begin an episode in each chosen lane: a drawn one, or the one it names. ``observations`` may have no rows."""
    config = configs[0]
    for k in chosen:
        lane = lanes[k]
        if drawn:
            draw(config, lane)
        begin(config, lane)
        note_state(config, lane, states[k])
        if len(observations):
            write_bare(config, lane, states[k], observations[k])


@direct
@kernel
def step_one(
    configs: Array, lanes: Array, guards: Array, action: int, outcomes: Array, states: Array, row: Array
) -> bool:
    """Step the first lane, and write its bare observation. Returns whether it had an episode under way."""
    if len(lanes) == 0 or lanes[0].done:
        return False
    _step(configs[0], lanes, guards, states, 0, action, outcomes[0])
    note_state(configs[0], lanes[0], states[0])
    write_bare(configs[0], lanes[0], states[0], row)
    return True


@kernel
def show(configs: Array, lanes: Array, states: Array, observations: Array) -> None:
    """Write the bare observation of each lane that has had an episode, and zeros for the others."""
    for k in range(len(lanes)):
        if lanes[k].sign:
            write_bare(configs[0], lanes[k], states[k], observations[k])
        else:
            blank(observations[k])


@kernel
def step_batch(
    configs: Array, lanes: Array, guards: Array, chosen: Array, actions: Array, outcomes: Array, states: Array
) -> None:
    """Step each chosen lane whose episode has not ended. ``actions`` has one for each of ``chosen``."""
    config = configs[0]
    for number, k in enumerate(chosen):
        if lanes[k].done:
            outcomes[k].reward = 0.0
        else:
            _step(config, lanes, guards, states, k, actions[number], outcomes[k])
            note_state(config, lanes[k], states[k])


@direct
@kernel
def step_and_reset(
    configs: Array,
    lanes: Array,
    guards: Array,
    actions: Array,
    outcomes: Array,
    states: Array,
    last_states: Array,
    observations: Array,
    viewer: Viewer,
    same_step: bool,
    part: tuple[int, int],
) -> None:
    """Step the lanes in ``part``. One that had ended gets a new episode instead, and a blank outcome.

    With ``same_step``, one that ends now gets its new episode at once. ``observations`` holds the current one
    at [0] and, where that happened, the last of the old episode at [1].
    """
    config, streamed = configs[0], len(viewer.selections) > 0 and observations.size > _MOST_CACHED_SLOTS
    for first in range(part[0], part[1], TOGETHER):
        end, drawn = min(first + TOGETHER, part[1]), 0
        # Memory is asked for up to two lanes ahead of its use.
        prefetch_steps(config, lanes[first + 2 : min(end + 2, part[1])])
        _blank_rows(observations[1, first:end], streamed)
        for k in range(first, end):
            if k + 1 < part[1]:
                prefetch_end(config, lanes[k + 1])
                prefetch_bounds(config, lanes[k + 1], actions[k + 1], 1)
            idle = lanes[k].done
            if idle:
                blank(array_at(np.int64(outcomes[k:].ctypes.data), (_OUTCOME_BYTES,), np.uint8))
            else:
                _step(config, lanes, guards, states, k, actions[k], outcomes[k])
            if k + 2 < part[1]:
                prefetch_bounds(config, lanes[k + 2], actions[k + 2], 0)
            if same_step and lanes[k].done and not idle:
                note_state(config, lanes[k], last_states[k])
                _write(config, lanes[k], last_states[k], viewer, k, observations[1, k])
                if len(viewer.histories):
                    add_to_history(viewer.histories[k], outcomes[k])
                if len(viewer.episodes):
                    viewer.episodes[k] = viewer.begun + k
            if idle or (same_step and lanes[k].done):
                draw(config, lanes[k])
                drawn |= 1 << (k - first)
        prefetch_starts(config, lanes[first:end])
        for k in range(first, end):
            if drawn >> (k - first) & 1:
                begin(config, lanes[k])
                prefetch_book(tape_of(config, lanes[k].tape), lanes[k].cursor)
        if len(viewer.selections):
            _blank_rows(observations[0, first:end], streamed)
        for k in range(first, end):
            note_state(config, lanes[k], states[k])
            _write(config, lanes[k], states[k], viewer, k, observations[0, k])


@kernel
def step_traced(
    configs: Array, lanes: Array, guards: Array, action: int, outcomes: Array, states: Array, moments: Array
) -> int:
    """Step the first lane, and note its state whenever that may change. Returns the number of ``moments``."""
    config, lane, count = configs[0], lanes[0], 0
    tape, until_ns, time_ns = tape_of(config, lane.tape), lane.step_end_ns, lane.now_ns
    _decide(config, lane, guards, states, 0, action)
    while True:
        _run(config, lanes, guards, states, 0, time_ns)
        moment, count = moments[count], count + 1
        moment.time_ns, moment.resting, moment.price = time_ns, lane.resting, lane.price
        moment.ahead = queue_ahead(tape, lane)
        moment.unfilled, moment.paid, moment.passive = lane.unfilled, lane.paid, lane.passive
        moment.held = lane.held
        time_ns = min(until_ns, next_arrival_ns(lane))
        if lane.cursor + 1 < tape.count:
            time_ns = min(time_ns, event_at(tape, lane.cursor + 1).time)
        if len(guards):
            moment.guard, time_ns = guards[0].holding, min(time_ns, guards[0].due_ns)
        if lane.now_ns == until_ns:
            break
        if count + 1 == len(moments):
            time_ns = until_ns
    _settle(config, lane, guards, 0, outcomes[0])
    return count


@kernel
def follow_twins(tapes: Array, lanes: Array, adds: Array, ends: Array, fills: Array) -> None:
    """Rest one share just before each event of ``adds``, at its price, until the matching event of ``ends``.

    ``fills`` gets the event that fills it, or -1.
    """
    tape, lane = tapes[0], lanes[0]
    for k in range(len(adds)):
        add = event_at(tape, adds[k])
        lane.sign, lane.cursor, lane.unfilled = add.side, adds[k] - 1, 1
        forget(lane)
        join_queue(tape, lane, add.side * add.price)
        fills[k] = replay(tape, lane, ends[k])


@kernel
def play_every_action(configs: Array, episodes: Array, lanes: Array, outcomes: Array) -> None:
    """Play each episode with each action repeated throughout. ``lanes`` has one, as scratch space."""
    config, lane = configs[0], lanes[0]
    for k in range(len(episodes)):
        lane.tape, lane.sign, lane.start_ns = episodes[k].tape, episodes[k].sign, episodes[k].start_ns
        for action in range(outcomes.shape[1]):
            begin(config, lane)
            while not lane.done:
                until_ns = lane.step_end_ns
                decide(config, lane, action)
                run_until(config, lane, until_ns)
                settle(config, lane, lane, outcomes[k, action])


@kernel
def coming_moves(configs: Array, lanes: Array, moves_bps: Array) -> None:
    """How far the mid will move against each lane by its next decision."""
    config = configs[0]
    for k, lane in enumerate(lanes):
        tape = tape_of(config, lane.tape)
        move2 = mid2_at(tape, index_at(tape, lane.step_end_ns)) - mid2_at(tape, lane.cursor)
        moves_bps[k] = lane.sign * move2 / abs(lane.arrival_mid2) * 1e4


@kernel
def add_drifts(
    configs: Array,
    lanes: Array,
    chosen: Array,
    unfilled: Array,
    passive: Array,
    taken_ns: Array,
    from_ns: Array,
    lags_ns: Array,
    drifts_bps: Array,
) -> None:
    """For what the last step traded, the mid's move in our favour from ``from_ns`` to the trade, each a lag later.

    Neither time goes past the deadline, as no later move is in any reward. ``unfilled`` and ``passive`` are as they
    were before the step, and ``taken_ns`` is when it crossed, if it did.
    """
    for k, number in enumerate(chosen):
        lane = lanes[number]
        tape, end_ns = tape_of(configs[0], lane.tape), lane.start_ns + configs[0].horizon_ns
        rested = lane.passive - passive[k]
        taken = unfilled[k] - lane.unfilled - rested - lane.at_deadline
        for size, time_ns in (
            (rested, lane.last_fill_ns),
            (taken, taken_ns[k]),
            (lane.at_deadline, lane.now_ns),
        ):
            for lag_ns in lags_ns[: len(lags_ns) * (size > 0)]:
                then = index_at(tape, min(from_ns[number] + lag_ns, end_ns))
                now = index_at(tape, min(time_ns + lag_ns, end_ns))
                move = lane.sign * (mid2_at(tape, now) - mid2_at(tape, then)) / abs(lane.arrival_mid2)
                drifts_bps[number] -= 1e4 * move * size / lane.size / len(lags_ns)
