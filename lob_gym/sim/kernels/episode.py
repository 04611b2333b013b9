"""The course of an episode: decisions become messages, messages become orders, and time passes."""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.children import child_of, listed, traded_by
from lob_gym.sim.kernels.consumed import forget
from lob_gym.sim.kernels.fills import join_queue, meet_event, resize, working
from lob_gym.sim.kernels.footprint import erase, lift_bar
from lob_gym.sim.kernels.layout import (
    BEHIND_4,
    CROSS,
    HOLD,
    IMPROVE,
    IN_FLIGHT,
    MARKOUT_NS,
    MID,
    STRETCH,
    TARIFFS,
    UNBOUNDED,
    WITHDRAW,
    WITHDRAWN,
)
from lob_gym.sim.kernels.randomness import random_below, scrambled
from lob_gym.sim.kernels.reaction import aimed_inside, dismiss, note_aim, provoke, seen_touch
from lob_gym.sim.kernels.reading import (
    array_at,
    event_at,
    index_at,
    index_from,
    mid2_at,
    tape_of,
    touch_at,
)
from lob_gym.sim.kernels.samples import next_sample_ns
from lob_gym.sim.kernels.scanning import lowest, relevant_to
from lob_gym.sim.kernels.taking import take
from lob_gym.sim.kernels.vectors import BLOCK
from lob_gym.tick_grid import tick_above


@routine
def draw(config: Record, lane: Record) -> None:
    """Choose the lane's next tape, start and side.

    A lane that plays forward starts after its last outcome is known, and wraps round at the split's end.
    """
    if lane.forward and lane.position >= 0:
        gap_ns = config.horizon_ns + MARKOUT_NS + random_below(lane, config.horizon_ns)
        lane.position = (lane.position + gap_ns) % config.positions
    else:
        lane.position = random_below(lane, config.positions)
    stretches = array_at(config.stretches, (config.stretch_count,), STRETCH)
    low, high = 0, len(stretches) - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if stretches[middle].position <= lane.position:
            low = middle
        else:
            high = middle - 1
    stretch = stretches[low]
    lane.tape, lane.start_ns = stretch.tape, stretch.from_ns + lane.position - stretch.position
    lane.sign = 1 - 2 * random_below(lane, 2)


@inline
def begin(config: Record, lane: Record) -> None:
    """Start the episode that the lane's tape, start and side name."""
    tape = tape_of(config, lane.tape)
    lane.now_ns = lane.start_ns
    lane.cursor = index_at(tape, lane.start_ns)
    lane.arrival_mid2 = lane.sign * mid2_at(tape, lane.cursor)
    lane.size = tape.size
    if tape.least_size < tape.size:  # it follows from the episode, so that runs repeat and pair
        lane.size -= (scrambled(lane.start_ns ^ tape.key) & (UNBOUNDED - 1)) % (
            tape.size - tape.least_size + 1
        )
    lane.unfilled = lane.size
    lane.decision = lane.done = lane.resting = lane.held = lane.passive = lane.fills = 0
    lane.at_deadline = lane.beyond_book = lane.first_fill_ns = lane.last_fill_ns = 0
    lane.sent = lane.delivered = lane.delay_ns = 0
    lane.paid = lane.mids = lane.pushed = lane.guessed = lane.value = lane.markout_sum = 0.0
    for tariff in range(TARIFFS):
        lane.tariff_shares[tariff] = lane.tariff_value[tariff] = 0.0
    forget(lane)
    if tape.reaction:
        dismiss(lane)
    if tape.impact or tape.refill_rate:
        erase(lane, lane.start_ns)
    if config.parent:
        lane.arrival_volume, lane.arrival_value = (
            traded_by(tape, lane.cursor)[0],
            traded_by(tape, lane.cursor)[1],
        )
    _schedule(config, lane)


@inline
def _schedule(config: Record, lane: Record) -> None:
    """Note when the step that follows the lane's next decision ends; after the last one, the deadline."""
    lane.step_end_ns = lane.start_ns + config.horizon_ns * (lane.decision + 1) // config.decisions


@routine
def _at_mid(tape: Record, near: int, far: int) -> int:
    mid, tick = (near + far) >> 1, tick_above(tape, near)
    if tick_above(tape, mid) != tick:  # the spread straddles the price from which the other tick counts
        near, tick = tape.boundary if near > 0 else -tape.boundary, tick_above(tape, mid)
    return near + (mid - near) // tick * tick


@inline
def limit_of(tape: Record, action: int, near: int, far: int) -> int:
    """The signed limit price that an action means, given the signed touch. ``HOLD`` has none."""
    if action == CROSS:
        return UNBOUNDED
    if action == WITHDRAW:
        return WITHDRAWN
    if tape.never_inside and action >= IMPROVE:
        return near
    if action == IMPROVE:
        better = near + tick_above(tape, near)
        return better if better < far else near
    if action == MID:
        return _at_mid(tape, near, far)
    for _ in range(4 if action == BEHIND_4 else action):
        near -= tick_above(tape, near - 1)
    return near


@inline
def count_decision(config: Record, lane: Record, action: int) -> int:
    """Note that the agent has decided, and return when it will have finished thinking."""
    if lane.decision == 0:
        lane.first_action = listed(action)
    lane.decision += 1
    _schedule(config, lane)
    ready_ns = lane.now_ns + lane.delay_ns
    lane.delay_ns = 0
    return int(ready_ns)


@inline
def arrival_ns(config: Record, lane: Record, sent_ns: int) -> int:
    """When a message takes effect."""
    tape = tape_of(config, lane.tape)
    time_ns = sent_ns + config.latency_ns
    return next_sample_ns(tape, time_ns) if tape.sample_ns else int(time_ns)


@inline
def post(lane: Record, arrives_ns: int, limit: int, held: int, inside: bool) -> None:
    """Put a message on the wire, priced ``inside`` the spread or not. Messages arrive in the order sent.

    It names the shares to be ``held`` back, so what fills meanwhile counts towards its child.
    """
    if lane.sent > lane.delivered:
        arrives_ns = max(arrives_ns, lane.arrives_ns[(lane.sent - 1) % IN_FLIGHT])
    if lane.sent - lane.delivered == IN_FLIGHT:
        lane.sent -= 1  # only added delays or guards can fill the ring; the newest message gives way
    k = lane.sent % IN_FLIGHT
    lane.arrives_ns[k], lane.limit[k], lane.holds[k] = arrives_ns, limit, held
    note_aim(lane, inside)
    lane.sent += 1


@inline
def send(config: Record, lane: Record, action: int, near: int, far: int) -> None:
    """Make a decision, priced from the touch that the agent saw."""
    price, held = child_of(config, lane, action)
    ready_ns = count_decision(config, lane, action)
    if price != HOLD:
        limit = limit_of(tape_of(config, lane.tape), price, near, far)
        post(lane, arrival_ns(config, lane, ready_ns), limit, held, limit > near)


@inline
def decide(config: Record, lane: Record, action: int) -> None:
    near, far = seen_touch(tape_of(config, lane.tape), lane, lane, lane.now_ns)
    send(config, lane, action, near, far)


@inline
def next_arrival_ns(lane: Record) -> int:
    return int(lane.arrives_ns[lane.delivered % IN_FLIGHT]) if lane.delivered < lane.sent else UNBOUNDED


@inline
def receive(tape: Record, lane: Record) -> tuple[bool, int]:
    """Take the next message off the wire: whether it calls for a new order, and that order's limit."""
    limit, held = lane.limit[lane.delivered % IN_FLIGHT], lane.holds[lane.delivered % IN_FLIGHT]
    lane.delivered += 1
    if lane.delivered == lane.sent:
        lane.sent = lane.delivered = 0  # so that the ring's first entry, which is in the cache, serves again
    if lane.resting and lane.price == limit and held < lane.unfilled:
        if held != lane.held:
            resize(tape, lane, held)
        return False, limit
    lane.resting, lane.held = 0, min(held, lane.unfilled)
    return limit != WITHDRAWN and working(lane) > 0, limit


@inline
def _deliver(tape: Record, lane: Record, time_ns: int) -> None:
    provokes = aimed_inside(tape, lane)
    is_new, limit = receive(tape, lane)
    lift_bar(tape, lane, lane, time_ns)
    if not is_new:
        return
    if limit >= touch_at(tape, lane.cursor, lane.sign)[1] or not event_at(tape, lane.cursor).quoted:
        take(tape, lane, lane, limit, UNBOUNDED, time_ns)
    if working(lane) > 0:
        join_queue(tape, lane, limit)
        if provokes:
            provoke(tape, lane, lane, seen_touch(tape, lane, lane, time_ns)[0], time_ns)


@routine
def replay(tape: Record, lane: Record, last: int) -> int:
    """Apply the events from the cursor to ``last`` to a resting order. Returns the one that completes it, or -1."""
    for first in range(lane.cursor + 1, last + 1, BLOCK):
        events = relevant_to(tape, lane, first, last)
        while events:
            i = first + lowest(events)
            meet_event(tape, lane, i)
            if not lane.resting:
                return i
            events &= events - 1
    return -1


@inline
def move_to(tape: Record, lane: Record, i: int) -> None:
    if lane.resting and i > lane.cursor:
        replay(tape, lane, i)
    lane.cursor = i


@routine
def run_until(config: Record, lane: Record, until_ns: int) -> None:
    """Let time pass for a lane that is alone in the market."""
    tape = tape_of(config, lane.tape)
    while True:
        arrives_ns = next_arrival_ns(lane)
        move_to(tape, lane, index_from(tape, lane.cursor, min(arrives_ns, until_ns)))
        if arrives_ns > until_ns:
            break
        _deliver(tape, lane, arrives_ns)
    lane.now_ns = until_ns
