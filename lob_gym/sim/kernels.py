"""The kernels that Python calls to play episodes."""

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.episode import begin, decide, draw, replay_block, run_until, step_end_ns
from lob_gym.sim.fills import join_queue
from lob_gym.sim.observing import look, write_bare
from lob_gym.sim.reading import event_at, tape_of
from lob_gym.sim.reward import settle
from lob_gym.sim.scanning import BLOCK
from lob_gym.sim.warming import TOGETHER, warm_book, warm_replay, warm_starts, warm_steps, warm_watch


@inline
def _step(world: Record, lanes: Array, k: int, action: int, outcome: Record) -> None:
    lane = lanes[k]
    until_ns = step_end_ns(world, lane)
    decide(world, lane, action)
    run_until(world, lanes[k : k + 1], until_ns)
    settle(world, lane, lane, outcome)


@inline
def _show(world: Record, lane: Record, sight: Record, row: Array) -> None:
    look(world, lane, sight)
    write_bare(world, lane, sight, row)


@kernel
def start(worlds: Array, lanes: Array, sights: Array, observations: Array, drawn: bool) -> None:
    """Begin an episode in each lane: a drawn one, or the one it names. ``observations`` may have no rows."""
    world = worlds[0]
    for k in range(len(lanes)):
        lane = lanes[k]
        if drawn:
            draw(world, lane)
        begin(world, lane)
        look(world, lane, sights[k])
        if len(observations):
            write_bare(world, lane, sights[k], observations[k])


@kernel
def step_one(worlds: Array, lanes: Array, action: int, outcomes: Array, sights: Array, row: Array) -> None:
    """Step the first lane, and write its bare observation."""
    _step(worlds[0], lanes, 0, action, outcomes[0])
    _show(worlds[0], lanes[0], sights[0], row)


@kernel
def step_batch(worlds: Array, lanes: Array, actions: Array, outcomes: Array, sights: Array) -> None:
    """Step each lane whose episode has not ended."""
    world = worlds[0]
    for k in range(len(lanes)):
        if lanes[k].done:
            outcomes[k].reward = 0.0
        else:
            _step(world, lanes, k, actions[k], outcomes[k])
            look(world, lanes[k], sights[k])


@kernel
def step_and_reset(
    worlds: Array,
    lanes: Array,
    actions: Array,
    outcomes: Array,
    sights: Array,
    observations: Array,
    part: tuple[int, int],
) -> None:
    """Step the lanes in ``part``, and give each that ends a new episode.

    ``sights`` and ``observations`` hold the current state at [0] and, where an episode ended, its last at [1].
    """
    world = worlds[0]
    for first in range(part[0], part[1], TOGETHER):
        end = min(first + TOGETHER, part[1])
        # Memory is asked for up to two lanes ahead of its use.
        warm_steps(world, lanes[first + 2 : min(end + 2, part[1])])
        for k in range(first, end):
            if k + 1 < part[1]:
                warm_replay(world, lanes[k + 1], actions[k + 1])
            _step(world, lanes, k, actions[k], outcomes[k])
            if k + 2 < part[1]:
                warm_watch(world, lanes[k + 2], actions[k + 2])
            if lanes[k].done:
                _show(world, lanes[k], sights[1, k], observations[1, k])
                draw(world, lanes[k])
            else:
                observations[1, k] = 0.0
        warm_starts(world, lanes[first:end])
        for k in range(first, end):
            if lanes[k].done:
                begin(world, lanes[k])
                warm_book(tape_of(world, lanes[k].tape), lanes[k].cursor)
        for k in range(first, end):
            _show(world, lanes[k], sights[0, k], observations[0, k])


@kernel
def step_traced(worlds: Array, lanes: Array, action: int, outcomes: Array, moments: Array) -> None:
    """Step the first lane, and note its state at the times of ``moments``, which lie within the step."""
    world, lane = worlds[0], lanes[0]
    until_ns = step_end_ns(world, lane)
    decide(world, lane, action)
    for moment in moments:
        run_until(world, lanes, moment.time_ns)
        moment.resting, moment.price = lane.resting, lane.price
        moment.ahead = lane.fifo_ahead if world.fifo else lane.ahead
        moment.unfilled, moment.paid, moment.passive = lane.unfilled, lane.paid, lane.passive
    run_until(world, lanes, until_ns)
    settle(world, lane, lane, outcomes[0])


@kernel
def follow_twins(tapes: Array, lanes: Array, adds: Array, ends: Array, fifo: int, fills: Array) -> None:
    """Rest one share just before each event of ``adds``, at its price, until the matching event of ``ends``.

    ``fills`` gets the event that fills it, or -1.
    """
    tape, lane = tapes[0], lanes[0]
    for k in range(len(adds)):
        add = event_at(tape, adds[k])
        lane.sign, lane.cursor, lane.unfilled, lane.spent_count = add.side, adds[k] - 1, 1, 0
        join_queue(tape, lane, add.side * add.price)
        for first in range(adds[k], ends[k] + 1, BLOCK):
            fills[k] = replay_block(tape, lane, first, ends[k], fifo)
            if not lane.resting:
                break


@kernel
def play_every_action(worlds: Array, episodes: Array, group: Array, outcomes: Array) -> None:
    """Play each episode with each action repeated throughout, all eight in one pass over the events."""
    world = worlds[0]
    for k in range(len(episodes)):
        episode = episodes[k]
        for lane in group:
            lane.tape, lane.sign, lane.start_ns = episode.tape, episode.sign, episode.start_ns
            begin(world, lane)
        until_ns = episode.start_ns
        for _ in range(world.decisions):
            for action in range(len(group)):
                if not group[action].done:
                    until_ns = step_end_ns(world, group[action])
                    decide(world, group[action], action)
            run_until(world, group, until_ns)
            for action in range(len(group)):
                if not group[action].done:
                    settle(world, group[action], group[action], outcomes[k, action])
