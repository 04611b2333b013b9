"""A trader's clock: the start of its episode, and its decisions."""

from lob_gym.jit import Record, inline
from lob_gym.sim.kernels.accounts import clear_account
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.messages import clear_messages
from lob_gym.sim.kernels.randomness import scrambled
from lob_gym.sim.kernels.tape_access import mid2_at
from lob_gym.tasks.actions import PRICE_COUNT, QUANTITY_COUNT


@inline
def begin_trader(config: Record, tape: Record, trader: Record, i: int) -> None:
    """Start the episode that a trader's side and start time name. ``i`` is the last event by then."""
    trader.now_ns = trader.start_ns
    trader.arrival_mid2 = trader.sign * mid2_at(tape, i)
    trader.size = tape.size
    if tape.least_size < tape.size:  # the draw follows from the episode, so that runs repeat and pair
        luck = scrambled(trader.start_ns ^ tape.key) & (UNBOUNDED - 1)
        trader.size -= luck % (tape.size - tape.least_size + 1)
    trader.decision = 0
    trader.done = 0
    trader.delay_ns = 0
    trader.episode_return = 0.0
    trader.guard_state = 0
    trader.check_ns = UNBOUNDED
    clear_account(trader.account)
    clear_messages(trader.wire)
    _set_step_end(config, trader)


@inline
def _set_step_end(config: Record, trader: Record) -> None:
    """Note when the step that follows the next decision ends. The last one ends at the deadline."""
    steps = trader.decision + 1
    # This is the horizon times `steps` over the decisions, with a division that is small and so many times as quick.
    trader.step_end_ns = (
        trader.start_ns + config.step_ns * steps + config.spare_ns * steps // config.decisions
    )


@inline
def count_decision(config: Record, trader: Record, action: int) -> int:
    """Note that the agent has decided, and return when it will have finished thinking."""
    if trader.decision == 0:
        trader.first_action = listed_action(action)
    trader.decision += 1
    _set_step_end(config, trader)
    ready_ns = trader.now_ns + trader.delay_ns
    trader.delay_ns = 0
    return int(ready_ns)


@inline
def listed_action(action: int) -> int:
    """Give an action as feedback lists it, in which all graded quantities count as one more after the named ones."""
    return min(action, PRICE_COUNT * QUANTITY_COUNT + action % PRICE_COUNT)
