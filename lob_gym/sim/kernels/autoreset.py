"""The vector environment's step: one call steps every lane, resets those that end, and writes their observations."""

from typing import NamedTuple

import numpy as np

from lob_gym.jit import Array, Record, inline, lane_kernel, routine
from lob_gym.sim.kernels.episode import begin_episode, draw_episode
from lob_gym.sim.kernels.feedback import add_to_history
from lob_gym.sim.kernels.guards import attach_guards
from lob_gym.sim.kernels.layout import LEVEL_SLOTS, OUTCOME, OWN_SLOTS
from lob_gym.sim.kernels.memory import LINE_BYTES, address_of, array_at, stream_zeros
from lob_gym.sim.kernels.observing import write_bare_row, write_selected_row
from lob_gym.sim.kernels.play import step_lane, write_lane_state
from lob_gym.sim.kernels.prefetch import (
    GROUP,
    prefetch_book,
    prefetch_bounds,
    prefetch_end,
    prefetch_starts,
    prefetch_steps,
)
from lob_gym.sim.kernels.slot_values import blank
from lob_gym.sim.kernels.tape_access import tape_of

_OUTCOME_BYTES = OUTCOME.itemsize
_MOST_CACHED_SLOTS = 2**21
"""The most slots of one step's observations that are written through the cache. More would push the tape out."""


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
def _observe(config: Record, lane: Record, state: Record, viewer: Viewer, k: int, row: Array) -> None:
    write_lane_state(config, lane, state)
    if len(viewer.selections):
        write_selected_row(viewer.selections[0], viewer.columns, state, viewer.histories, k, row)
    else:
        write_bare_row(config, state, row)


@inline
def _blank_between(start: int, end: int) -> None:
    blank(array_at(start, ((end - start) // 4,), np.float32))


@routine
def _blank_rows(rows: Array, cached_slots: int) -> None:
    """Zero rows in as few pieces as can be. Past each row's first ``cached_slots``, the zeros evict nothing."""
    start = int(np.int64(rows.ctypes.data))
    row_bytes = 4 * rows.shape[1]
    blanked = start
    for row in range(start, start + 4 * rows.size, row_bytes):
        lines_start = (row + 4 * cached_slots + LINE_BYTES - 1) & -LINE_BYTES
        lines_end = (row + row_bytes) & -LINE_BYTES
        if lines_start < lines_end:
            _blank_between(blanked, lines_start)
            for line in range(lines_start, lines_end, LINE_BYTES):
                stream_zeros(line)
            blanked = lines_end
    _blank_between(blanked, start + 4 * rows.size)


@lane_kernel
def step_and_reset(
    configs: Array,
    lanes: Array,
    guard_states: Array,
    actions: Array,
    outcomes: Array,
    states: Array,
    last_states: Array,
    rows: Array,
    viewer: Viewer,
    same_step: bool,
    part: tuple[int, int],
) -> None:
    """Step the range of lanes in ``part``. One that had ended gets a new episode instead, and a blank outcome.

    With ``same_step``, one that ends now gets its new episode at once. ``rows`` holds the current observations at [0]
    and, where that happened, the last of the old episode at [1].

    Lanes go in groups, through one stage after another, so that memory can be asked for ahead of its use.
    """
    config = configs[0]
    part_start, part_end = part
    cached_slots = viewer.slots
    if len(viewer.selections) and rows.size > _MOST_CACHED_SLOTS:
        # The own state and the book are written next, which would wait for zeros that had gone to main memory.
        cached_slots = OWN_SLOTS + LEVEL_SLOTS * viewer.selections[0].levels
    for first in range(part_start, part_end, GROUP):
        end = min(first + GROUP, part_end)
        drawn = 0  # a bit for each of the group's lanes that gets a new episode
        prefetch_steps(config, lanes[first + 2 : min(end + 2, part_end)])
        _blank_rows(rows[1, first:end], cached_slots)
        for k in range(first, end):
            lane = lanes[k]
            if k + 1 < part_end:
                prefetch_end(config, lanes[k + 1])
                prefetch_bounds(config, lanes[k + 1], actions[k + 1], 1)
            had_ended = lane.trader.done != 0
            if had_ended:
                blank(array_at(address_of(outcomes[k]), (_OUTCOME_BYTES,), np.uint8))
            else:
                attach_guards(lane.trader, guard_states, k)
                step_lane(config, lane, actions[k], outcomes[k], True)
            if k + 2 < part_end:
                prefetch_bounds(config, lanes[k + 2], actions[k + 2], 0)
            turns_over = same_step and lane.trader.done != 0 and not had_ended
            if turns_over:
                _observe(config, lane, last_states[k], viewer, k, rows[1, k])
                if len(viewer.histories):
                    add_to_history(viewer.histories[k], outcomes[k])
                if len(viewer.episodes):
                    viewer.episodes[k] = viewer.begun + k
            if had_ended or turns_over:
                draw_episode(config, lane)
                drawn |= 1 << (k - first)

        prefetch_starts(config, lanes[first:end])
        for k in range(first, end):
            if drawn >> (k - first) & 1:
                begin_episode(config, lanes[k])
                prefetch_book(tape_of(config, lanes[k].book.tape), lanes[k].book.cursor)

        if len(viewer.selections):
            _blank_rows(rows[0, first:end], cached_slots)
        for k in range(first, end):
            _observe(config, lanes[k], states[k], viewer, k, rows[0, k])
