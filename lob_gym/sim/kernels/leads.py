"""Following leads, which are new best prices inside the spread, real or simulated. Comments speak of a buy."""

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.kernels.consumed import forget
from lob_gym.sim.kernels.episode import replay
from lob_gym.sim.kernels.fills import join_queue
from lob_gym.sim.kernels.layout import LONGEST_STAY_NS, MOST_TICKS, RECENT_NS, UNBOUNDED
from lob_gym.sim.kernels.reaction import dismiss, pace_at, provoke, state_of
from lob_gym.sim.kernels.reading import displayed, event_at, index_at, touch_at
from lob_gym.tick_grid import tick_above


@inline
def _next_turn(tape: Record, lead: Record, i: int, above: bool, until_ns: int) -> int:
    """The first time stamp's last event after ``i`` at which the best bid is, or is not, above the lead; or -1."""
    for j in range(i + 1, tape.count):
        time_ns = event_at(tape, j).time
        if time_ns > until_ns:
            break
        last = j + 1 == tape.count or event_at(tape, j + 1).time > time_ns
        if last and (touch_at(tape, j, lead.sign)[0] > lead.price) == above:
            return j
    return -1


@kernel
def read_answers(tapes: Array, leads: Array, states: Array, answers: Array) -> None:
    """Write each lead's state, and the tape's first better bid within ``RECENT_NS``, if it has one."""
    tape = tapes[0]
    for k in range(len(leads)):
        lead, answer = leads[k], answers[k]
        near, far = touch_at(tape, lead.after, lead.sign)
        states[k] = state_of(tape, lead.price, near, far, pace_at(tape, lead.after, lead.sign, lead.time_ns))
        i = _next_turn(tape, lead, lead.after, True, lead.time_ns + RECENT_NS)
        answer.delay_ns = UNBOUNDED
        if i >= 0:
            time_ns, price = event_at(tape, i).time, touch_at(tape, i, lead.sign)[0]
            answer.delay_ns = time_ns - lead.time_ns
            answer.ticks = max(1, min(MOST_TICKS, (price - lead.price) // tick_above(tape, lead.price)))
            shown = displayed(tape, i, lead.sign, price)
            answer.lots = 1.0 if shown == UNBOUNDED else shown / tape.lot
            end = _next_turn(tape, lead, i, False, time_ns + LONGEST_STAY_NS)
            answer.life_ns = event_at(tape, end).time - time_ns if end >= 0 else LONGEST_STAY_NS


@kernel
def follow(tapes: Array, lanes: Array, leads: Array, wait_ns: int, delays_ns: Array, filled: Array) -> None:
    """Rest one share at each lead: how soon a rival comes, and whether it fills in ``wait_ns``."""
    tape, lane = tapes[0], lanes[0]
    for k in range(len(leads)):
        lead = leads[k]
        lane.sign, lane.cursor, lane.start_ns, lane.unfilled = lead.sign, lead.after, lead.time_ns, 1
        forget(lane)
        dismiss(lane)
        join_queue(tape, lane, lead.price)
        if tape.reaction:
            provoke(tape, lane, lane, touch_at(tape, lead.after, lead.sign)[0], lead.time_ns)
        delays_ns[k] = lane.coming_ns - lead.time_ns
        replay(tape, lane, index_at(tape, lead.time_ns + wait_ns))
        filled[k] = not lane.resting
