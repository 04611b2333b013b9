"""The kernels that Python calls to play lanes, each of which is one trader in a book of its own.

``guard_states`` has a ``GUARD_STATE`` for each lane. Where no lane has guards, it may be empty.
"""

from lob_gym.jit import Array, Record, inline, kernel, lane_kernel, routine
from lob_gym.sim.kernels import event_loop
from lob_gym.sim.kernels.episode import begin_episode, draw_episode
from lob_gym.sim.kernels.guards import attach_guards
from lob_gym.sim.kernels.layout import FILL
from lob_gym.sim.kernels.observing import write_bare_row
from lob_gym.sim.kernels.own_state import write_state
from lob_gym.sim.kernels.prefetch import prefetch_lane
from lob_gym.sim.kernels.slot_values import blank

_FILL_BYTES = FILL.itemsize


@routine
def step_lane(config: Record, lane: Record, action: int, outcome: Record, is_read: bool) -> None:
    """Play one decision in a lane, under any guards that have been attached to its trader."""
    event_loop.step(config, lane.book, (lane.trader,), (0,), (action,), (outcome,), is_read)


@inline
def write_lane_state(config: Record, lane: Record, state: Record) -> None:
    """Write the agent state of a lane's trader."""
    write_state(config, lane.book, (lane.trader,), lane.trader, 0, state)


@lane_kernel
def start(configs: Array, lanes: Array, chosen: Array, states: Array, rows: Array, drawn: bool) -> None:
    """Begin an episode in each chosen lane: a ``drawn`` one, or the one that it names. ``rows`` may be empty."""
    config = configs[0]
    for k in chosen:
        if drawn:
            draw_episode(config, lanes[k])
        begin_episode(config, lanes[k])
        write_lane_state(config, lanes[k], states[k])
        if len(rows):
            write_bare_row(config, states[k], rows[k])


@kernel
def show(configs: Array, states: Array, rows: Array) -> None:
    """Write the bare observation of each lane that has had an episode, and zeros for the others."""
    for k in range(len(states)):
        if states[k].sign:
            write_bare_row(configs[0], states[k], rows[k])
        else:
            blank(rows[k])


@lane_kernel
def step_one(
    configs: Array, lanes: Array, guard_states: Array, action: int, outcomes: Array, states: Array, row: Array
) -> bool:
    """Step the first lane and write its bare observation. Return whether it had an episode under way."""
    if len(lanes) == 0 or lanes[0].trader.done:
        return False
    attach_guards(lanes[0].trader, guard_states, 0)
    step_lane(configs[0], lanes[0], action, outcomes[0], True)
    write_lane_state(configs[0], lanes[0], states[0])
    write_bare_row(configs[0], states[0], row)
    return True


@kernel
def step_batch(
    configs: Array,
    lanes: Array,
    guard_states: Array,
    chosen: Array,
    actions: Array,
    outcomes: Array,
    states: Array,
) -> None:
    """Step each chosen lane whose episode has not ended. ``actions`` has one for each of ``chosen``."""
    config = configs[0]
    for number, k in enumerate(chosen):
        if number + 1 < len(chosen):
            prefetch_lane(lanes[chosen[number + 1]])
        lane = lanes[k]
        if lane.trader.done:
            outcomes[k].reward = 0.0
        else:
            attach_guards(lane.trader, guard_states, k)
            step_lane(config, lane, actions[number], outcomes[k], True)
            write_lane_state(config, lane, states[k])


@kernel
def play_plans(
    configs: Array, episodes: Array, plans: Array, lanes: Array, guard_states: Array, outcomes: Array
) -> bool:
    """Play each episode to its end under each of its plans, which hold actions as [episode, plan, decision].

    ``lanes`` has one, which plays them all in turn and so stays in the processor's cache. ``outcomes`` is
    [episode, plan]. It returns false, at once, if a plan has no action for a decision that its episode reaches.
    """
    config = configs[0]
    lane = lanes[0]
    trader = lane.trader
    for k in range(len(episodes)):
        lane.book.tape = episodes[k].tape
        trader.sign = episodes[k].sign
        trader.start_ns = episodes[k].start_ns
        for plan in range(plans.shape[1]):
            begin_episode(config, lane)
            attach_guards(trader, guard_states, 0)
            while not trader.done:
                action = plans[k, plan, trader.decision]
                if action < 0:
                    return False
                step_lane(config, lane, action, outcomes[k, plan], False)
            if trader.decision < config.decisions:
                outcomes[k, plan].reward = 0.0  # as in a batch, where this is the last decision's reward
            if trader.account.log:
                trader.account.log += trader.account.fill_count * _FILL_BYTES
    return True
