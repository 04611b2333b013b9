"""Drawing a ``LANE``'s next episode, and starting it."""

from lob_gym.jit import Record, inline, routine
from lob_gym.sim.kernels.exchange import open_book
from lob_gym.sim.kernels.kinds.dispatch import begin_task, is_quoting
from lob_gym.sim.kernels.layout import STRETCH
from lob_gym.sim.kernels.memory import array_at
from lob_gym.sim.kernels.randomness import random_below
from lob_gym.sim.kernels.tape_access import tape_of
from lob_gym.sim.kernels.traders import begin_trader
from lob_gym.tasks.task import MARKOUT_NS


@inline
def _stretch_at(config: Record, position: int) -> Record:
    """Find the stretch of start times that holds a position, by bisection."""
    stretches = array_at(config.stretches, (config.stretch_count,), STRETCH)
    low = 0
    high = len(stretches) - 1
    while low < high:
        middle = (low + high + 1) >> 1
        if stretches[middle].position <= position:
            low = middle
        else:
            high = middle - 1
    return stretches[low]


@routine
def draw_episode(config: Record, lane: Record) -> None:
    """Choose a lane's next tape, start and side.

    A lane that plays forward starts after its last outcome is known, and wraps round at the split's end.
    """
    draws = lane.draws
    if draws.forward and draws.position >= 0:
        gap_ns = config.horizon_ns + MARKOUT_NS + random_below(draws, config.horizon_ns)
        draws.position = (draws.position + gap_ns) % config.positions
    else:
        draws.position = random_below(draws, config.positions)
    stretch = _stretch_at(config, draws.position)
    lane.book.tape = stretch.tape
    lane.trader.start_ns = stretch.from_ns + draws.position - stretch.position
    lane.trader.sign = 1 - 2 * random_below(draws, 2)


@routine
def begin_episode(config: Record, lane: Record) -> None:
    """Start the episode that a lane's tape, start and side name."""
    tape = tape_of(config, lane.book.tape)
    trader = lane.trader
    if is_quoting(config, trader):
        trader.sign = 1  # a market maker sees the book from its bid's side
    i = begin_trader(config, tape, trader)
    open_book(tape, lane.book, i, trader.now_ns)
    begin_task(config, tape, trader, i)
