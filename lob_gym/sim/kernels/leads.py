"""Following leads, which are new best prices inside the spread, real or simulated. Reaction is fitted on them."""

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.kernels.exchange import replay
from lob_gym.sim.kernels.layout import LONGEST_STAY_NS, MOST_TICKS, RECENT_NS, UNBOUNDED
from lob_gym.sim.kernels.orders import side_of
from lob_gym.sim.kernels.reaction import clear_rival, draw_reaction, pace_at, state_of
from lob_gym.sim.kernels.tape_access import displayed, event_at, index_at, touch_at
from lob_gym.sim.kernels.tracing import rest_probe
from lob_gym.tick_grid import tick_above


@inline
def _next_turn(tape: Record, lead: Record, i: int, above: bool, until_ns: int) -> int:
    """Find the first time stamp after event ``i`` that ends with the best bid ``above`` the lead, or not above it.

    Returns:
        That stamp's last event, or -1 if there is none by ``until_ns``.
    """
    for j in range(i + 1, tape.count):
        time_ns = event_at(tape, j).time
        if time_ns > until_ns:
            break
        ends_stamp = j + 1 == tape.count or event_at(tape, j + 1).time > time_ns
        if ends_stamp and (touch_at(tape, j, lead.sign)[0] > lead.price) == above:
            return j
    return -1


@kernel
def read_answers(tapes: Array, leads: Array, states: Array, answers: Array) -> None:
    """Write each lead's state, and the tape's first better bid within ``RECENT_NS``, if it has one."""
    tape = tapes[0]
    for k in range(len(leads)):
        lead = leads[k]
        answer = answers[k]
        near, far = touch_at(tape, lead.after, lead.sign)
        states[k] = state_of(tape, lead.price, near, far, pace_at(tape, lead.after, lead.sign, lead.time_ns))
        i = _next_turn(tape, lead, lead.after, True, lead.time_ns + RECENT_NS)
        answer.delay_ns = UNBOUNDED
        if i < 0:
            continue
        time_ns = event_at(tape, i).time
        price = touch_at(tape, i, lead.sign)[0]
        answer.delay_ns = time_ns - lead.time_ns
        answer.ticks = max(1, min(MOST_TICKS, (price - lead.price) // tick_above(tape, lead.price)))
        shown = displayed(tape, i, lead.sign, price)
        answer.lots = 1.0 if shown == UNBOUNDED else shown / tape.lot
        end = _next_turn(tape, lead, i, False, time_ns + LONGEST_STAY_NS)
        answer.life_ns = event_at(tape, end).time - time_ns if end >= 0 else LONGEST_STAY_NS


@kernel
def follow(tapes: Array, lanes: Array, leads: Array, wait_ns: int, delays_ns: Array, filled: Array) -> None:
    """Rest one share at each lead, and write how soon a rival comes and whether the share fills in ``wait_ns``."""
    tape = tapes[0]
    lane = lanes[0]
    order = lane.trader.orders[0]
    for k in range(len(leads)):
        lead = leads[k]
        lane.trader.start_ns = lead.time_ns
        rest_probe(tape, lane, lead.after, lead.sign, lead.price, lead.time_ns)
        rival = side_of(lane.book, lead.sign).rival
        clear_rival(rival)
        if tape.reaction:
            near = touch_at(tape, lead.after, lead.sign)[0]
            draw_reaction(tape, rival, order, lead.after, near, lead.time_ns, lead.time_ns)
        delays_ns[k] = rival.coming.from_ns - lead.time_ns
        replay(tape, lane.book, (lane.trader,), index_at(tape, lead.time_ns + wait_ns))
        filled[k] = not order.resting
