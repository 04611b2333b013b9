"""The kernels that Python calls to play episodes."""

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.episode import begin, decide, draw, next_decision_ns, run_until
from lob_gym.sim.observing import look, write_bare
from lob_gym.sim.reward import settle


@inline
def _step(world: Record, lanes: Array, k: int, action: int, outcome: Record) -> None:
    lane = lanes[k]
    decide(world, lane, action)
    run_until(world, lanes[k : k + 1], next_decision_ns(world, lane))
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
    for k in range(*part):
        lane = lanes[k]
        _step(world, lanes, k, actions[k], outcomes[k])
        if lane.done:
            _show(world, lane, sights[1, k], observations[1, k])
            draw(world, lane)
            begin(world, lane)
        else:
            observations[1, k] = 0.0
        _show(world, lane, sights[0, k], observations[0, k])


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
                    decide(world, group[action], action)
                    until_ns = next_decision_ns(world, group[action])
            run_until(world, group, until_ns)
            for action in range(len(group)):
                if not group[action].done:
                    settle(world, group[action], group[action], outcomes[k, action])
