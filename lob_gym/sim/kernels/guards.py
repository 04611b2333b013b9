"""Guards: rules that override the agent at the pace of the book. ``guarded`` is a lane's ``GUARDED`` record.

A decision of a guarded lane waits here until the agent has finished thinking, so that guards can overtake it.
"""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.children import child_of, held_by
from lob_gym.sim.kernels.conditions import action_asked, first_holding, next_change, rule_of
from lob_gym.sim.kernels.episode import (
    arrival_ns,
    count_decision,
    limit_of,
    move_to,
    next_arrival_ns,
    post,
    run_until,
)
from lob_gym.sim.kernels.layout import (
    GUARDS,
    HOLD,
    IN_FLIGHT,
    UNBOUNDED,
    WITHDRAW,
    WITHDRAWN,
)
from lob_gym.sim.kernels.observing import note_state
from lob_gym.sim.kernels.reaction import seen_touch
from lob_gym.sim.kernels.reading import event_at, tape_of


@inline
def is_open(lane: Record, guarded: Record) -> bool:
    """Whether a message could still matter: something is unfilled, and no market order for it is on its way."""
    return bool(lane.unfilled > 0 and (guarded.target != UNBOUNDED or guarded.target_held))


@inline
def _post(config: Record, lane: Record, guarded: Record, limit: int, held: int, inside: bool) -> None:
    post(lane, arrival_ns(config, lane, lane.now_ns), limit, held, inside)
    guarded.target, guarded.target_held = limit, held


@inline
def _wanted(config: Record, lane: Record, guarded: Record, near: int, far: int) -> tuple[int, int]:
    """The limit that the guard which holds, or else the agent's latest action, asks for, and the shares held back."""
    action, held = action_asked(guarded, guarded.holding), guarded.latest_held
    if guarded.holding and rule_of(guarded, guarded.holding - 1).quantity >= 0:
        held = guarded.guard_held[guarded.holding - 1]
    if action == HOLD:
        return guarded.target, guarded.target_held
    if action == WITHDRAW:
        return WITHDRAWN, 0
    return limit_of(tape_of(config, lane.tape), action, near, far), held


@routine
def enforce(config: Record, lane: Record, guarded: Record, holding: int, near: int, far: int) -> None:
    """Send what is wanted now that guard ``holding`` holds, or none. What must wait sets ``due_ns``."""
    guarded.due_ns, now_ns = UNBOUNDED, lane.now_ns
    if not is_open(lane, guarded):
        return
    if holding and holding != guarded.holding:
        guarded.fires[holding - 1] += 1
        guarded.overridden = 1
    guarded.holding = holding
    while guarded.heard < guarded.decided:
        k = guarded.heard % IN_FLIGHT
        if guarded.ready_ns[k] > now_ns:
            guarded.due_ns = guarded.ready_ns[k]
            break
        guarded.heard, guarded.latest = guarded.heard + 1, guarded.action[k]
        guarded.latest_held = held = guarded.holds[k]
        if not holding and is_open(lane, guarded):
            _post(
                config,
                lane,
                guarded,
                guarded.limit[k],
                held * (guarded.latest != WITHDRAW),
                guarded.inside[k],
            )
            guarded.overridden = 0
    if not guarded.overridden:
        return
    limit, held = _wanted(config, lane, guarded, near, far)
    if limit != guarded.target or held != guarded.target_held:
        crowded = lane.sent - lane.delivered >= IN_FLIGHT // 2  # the other half is kept for the agent
        last = limit == UNBOUNDED and held == 0
        if not last and (crowded or now_ns < guarded.free_ns):
            guarded.due_ns = min(guarded.due_ns, next_arrival_ns(lane) if crowded else guarded.free_ns)
            return
        _post(config, lane, guarded, limit, held, limit > near)
        guarded.free_ns = now_ns + guarded.gap_ns
        guarded.messages += 1
    guarded.overridden = holding > 0


@routine
def hear(config: Record, lane: Record, guarded: Record, action: int, near: int, far: int) -> None:
    """Take a decision, priced from the touch that the agent saw. :func:`enforce` must follow."""
    price, held = child_of(config, lane, action)
    if lane.decision == 0 or not guarded.begun:
        guarded.holding = guarded.overridden = guarded.messages = guarded.heard = guarded.decided = 0
        guarded.begun, guarded.latest, guarded.free_ns = 1, HOLD, lane.now_ns
        guarded.target, guarded.target_held = (lane.price, lane.held) if lane.resting else (WITHDRAWN, 0)
        guarded.latest_held = lane.unfilled if held else 0
        for number in range(GUARDS):
            guarded.fires[number] = 0
    for number in range(guarded.rule_count * config.parent):
        guarded.guard_held[number] = held_by(config, lane, max(0, rule_of(guarded, number).quantity))
    ready_ns = count_decision(config, lane, action)
    if price == HOLD:
        return
    if guarded.decided - guarded.heard == IN_FLIGHT:
        guarded.decided -= 1  # the newest gives way, as on the wire
    k = guarded.decided % IN_FLIGHT
    guarded.limit[k] = limit = limit_of(tape_of(config, lane.tape), price, near, far)
    guarded.ready_ns[k], guarded.action[k], guarded.inside[k] = ready_ns, price, limit > near
    guarded.holds[k] = held
    guarded.decided += 1


@inline
def report(guarded: Record, outcome: Record) -> None:
    outcome.guard_messages, fires = guarded.messages, guarded.fires
    outcome.fires_1, outcome.fires_2, outcome.fires_3 = fires[0], fires[1], fires[2]
    outcome.fires_4, outcome.fires_5, outcome.fires_6 = fires[3], fires[4], fires[5]


@inline
def _look(config: Record, tape: Record, lane: Record, guarded: Record, state: Record) -> tuple[int, int, int]:
    """For a lane that is alone in the book: the guard that holds, and the touch."""
    if guarded.reads_own:
        note_state(config, lane, state)
    near, far = seen_touch(tape, lane, lane, lane.now_ns)
    return first_holding(config, tape, lane, guarded, state), near, far


@routine
def _check(config: Record, lane: Record, guarded: Record, state: Record) -> None:
    holding, near, far = _look(config, tape_of(config, lane.tape), lane, guarded, state)
    enforce(config, lane, guarded, holding, near, far)


@routine
def decide_guarded(config: Record, lane: Record, guarded: Record, state: Record, action: int) -> None:
    near, far = seen_touch(tape_of(config, lane.tape), lane, lane, lane.now_ns)
    hear(config, lane, guarded, action, near, far)
    _check(config, lane, guarded, state)


@inline
def next_stop_ns(lane: Record, guarded: Record, until_ns: int) -> int:
    return int(min(next_arrival_ns(lane), guarded.due_ns, until_ns))


@inline
def _watch(config: Record, lane: Record, guarded: Record, state: Record, until_ns: int) -> int:
    """Play time stamps before the next stop, checking after each. Returns that stop, which a check may move."""
    tape, stop_ns = tape_of(config, lane.tape), next_stop_ns(lane, guarded, until_ns)
    i, seen = lane.cursor + 1, (-1, 0, 0)
    while i < tape.count and event_at(tape, i).time < stop_ns and is_open(lane, guarded):
        lane.now_ns = event_at(tape, i).time
        while i + 1 < tape.count and event_at(tape, i + 1).time == lane.now_ns:
            i += 1
        move_to(tape, lane, i)
        holding, near, far = _look(config, tape, lane, guarded, state)
        if (holding or guarded.overridden) and (holding, near, far) != seen:  # else nothing new is wanted
            enforce(config, lane, guarded, holding, near, far)
            seen, stop_ns = (holding, near, far), next_stop_ns(lane, guarded, until_ns)
        i += 1
        if guarded.skips and i < tape.count and event_at(tape, i).time < stop_ns:
            i = next_change(config, tape, lane, guarded, holding)
    return stop_ns


@routine
def run_guarded(config: Record, lane: Record, guarded: Record, state: Record, until_ns: int) -> None:
    """Let time pass for a guarded lane. At any one time: events, then arrivals, then the check.

    ``state`` is scratch space.
    """
    while True:
        stop_ns = _watch(config, lane, guarded, state, until_ns)
        before = lane.cursor
        run_until(config, lane, stop_ns)
        stamped = lane.cursor > before and event_at(tape_of(config, lane.tape), lane.cursor).time == stop_ns
        if stamped or guarded.due_ns <= stop_ns:
            _check(config, lane, guarded, state)
        if stop_ns == until_ns and next_stop_ns(lane, guarded, UNBOUNDED) > until_ns:
            return
