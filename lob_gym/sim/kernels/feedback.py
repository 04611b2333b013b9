"""Feedback: a lane's finished episodes, in a ``HISTORY_RING``, and their slots in an observation."""

import numpy as np

from lob_gym.jit import Array, Record, inline, routine, step_kernel
from lob_gym.sim.kernels.layout import HISTORY_SLOTS
from lob_gym.sim.kernels.slot_values import clip
from lob_gym.tasks.slots import HISTORY


@inline
def _continues(history: Record, tape: int, start_ns: int) -> bool:
    """Tell whether an episode comes later on the same tape than those that are remembered."""
    return bool(history.tape == tape and history.start_ns < start_ns)


@inline
def add_to_history(history: Record, outcome: Record) -> None:
    """Remember a finished episode. A lane that has jumped back, or to another tape, starts a new history."""
    if not _continues(history, outcome.tape, outcome.start_ns):
        history.count = 0
    history.all_known_ns = max(history.all_known_ns, outcome.known_ns) if history.count else outcome.known_ns
    history.count += 1
    history.tape = outcome.tape
    history.start_ns = outcome.start_ns
    entry = -history.count % HISTORY
    history.known_ns[entry] = outcome.known_ns
    values = history.values[entry * HISTORY_SLOTS :]
    values[0] = outcome.first_action + 1
    values[1] = clip(outcome.episode_return)
    values[2] = outcome.fill_ratio
    values[3] = clip(outcome.time_to_fill) if outcome.passive_filled else 0.0
    values[4] = clip(outcome.signed_markout) if outcome.passive_filled else 0.0


@step_kernel
def remember(histories: Array, outcomes: Array, lanes: Array) -> None:
    """Add each finished episode to its lane's history."""
    for k in lanes:
        if outcomes[k].done:
            add_to_history(histories[k], outcomes[k])


@inline
def _copy(source: Array, target: Array, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@routine
def write_history(history: Record, state: Record, selection: Record, row: Array) -> None:
    """Write the lane's latest episodes whose outcome was known by now, newest first."""
    if not _continues(history, state.tape, state.start_ns):
        return
    values = history.values
    places = selection.history_at
    newest = -history.count % HISTORY
    count = min(history.count, HISTORY)

    shows_every_field = selection.history_stride == HISTORY_SLOTS
    for place in places:
        shows_every_field &= place >= 0
    if shows_every_field and history.all_known_ns <= state.now_ns:  # so the ring can be copied as it is
        length = min(count, selection.history) * HISTORY_SLOTS
        before_wrap = min(length, (HISTORY - newest) * HISTORY_SLOTS)
        _copy(values[newest * HISTORY_SLOTS :], row[places[0] :], before_wrap)
        _copy(values, row[places[0] + before_wrap :], length - before_wrap)
        return

    shown = 0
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
