"""A trader's clock: the start of its episode, and its decisions."""

from lob_gym.jit import Record, inline
from lob_gym.sim.kernels.accounts import clear_account
from lob_gym.sim.kernels.latency import known_ns, received_ns
from lob_gym.sim.kernels.layout import UNBOUNDED, WITHDRAWN
from lob_gym.sim.kernels.messages import clear_messages
from lob_gym.sim.kernels.randomness import scrambled
from lob_gym.sim.kernels.tape_access import index_at, index_from, mid2_at


@inline
def begin_trader(config: Record, tape: Record, trader: Record) -> int:
    """Start the episode that a trader's side and start time name, and return the last event that it has heard of."""
    trader.now_ns = known_ns(config, tape, trader, trader.start_ns)
    trader.clock_ns = trader.start_ns
    i = index_at(tape, trader.now_ns)
    trader.seen_mid2 = trader.sign * mid2_at(tape, i)
    trader.arrival_mid2 = trader.seen_mid2
    if config.hears_late:
        trader.clock_ns = max(trader.start_ns, received_ns(config, tape, trader, tape.first_quote_ns))
        trader.arrival_mid2 = trader.sign * mid2_at(tape, index_from(tape, i, trader.start_ns))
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
    if not config.amends:
        for order in trader.orders:
            order.wanted.limit = WITHDRAWN
            order.cancelling = 0
    _set_step_end(config, tape, trader)
    return i


@inline
def next_step_end_ns(config: Record, trader: Record) -> int:
    """Give the time at which the step that follows the next decision ends. The last one ends at the deadline."""
    steps = trader.decision + 1
    # This is the horizon times `steps` over the decisions, with a division that is small and so many times as quick.
    return int(trader.start_ns + config.step_ns * steps + config.spare_ns * steps // config.decisions)


@inline
def _set_step_end(config: Record, tape: Record, trader: Record) -> None:
    """Plan the step that follows the next decision. The last one runs to the deadline, heard of or not."""
    trader.step_end_ns = next_step_end_ns(config, trader)
    trader.step_known_ns = trader.step_end_ns
    if trader.decision + 1 < config.decisions:
        trader.step_known_ns = known_ns(config, tape, trader, trader.step_end_ns)


@inline
def ready_ns_of(trader: Record) -> int:
    """Give the time at which the agent will have finished thinking about its next decision."""
    return int(trader.clock_ns + trader.delay_ns)


@inline
def count_decision(config: Record, trader: Record, action: int) -> None:
    """Note that the agent has decided. Its thinking time has then been charged."""
    if trader.decision == 0:
        trader.first_action = listed_action(action, config.named_actions, config.graded_prices)
    trader.decision += 1
    trader.delay_ns = 0


@inline
def end_step(config: Record, tape: Record, trader: Record) -> None:
    """Move a trader's times to the end of its step, and plan the next."""
    trader.now_ns = trader.step_known_ns
    trader.clock_ns = max(trader.clock_ns, trader.step_end_ns)
    if trader.decision < config.decisions:
        _set_step_end(config, tape, trader)


@inline
def listed_action(action: int, named_actions: int, graded_prices: int) -> int:
    """Give an action as feedback lists it, in which a graded one goes by its price alone, after the named ones."""
    return action if action < named_actions else named_actions + action % graded_prices
