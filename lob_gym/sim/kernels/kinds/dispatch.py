"""The hooks by which the other kernels reach a task kind's rules. A new kind adds its branch to each."""

from lob_gym.jit import Array, Record, inline
from lob_gym.sim.kernels.kinds import parent_order, placement
from lob_gym.sim.kernels.tape_access import tape_of
from lob_gym.tasks.parent_order import PARENT_ORDER

_PARENT_ORDER = PARENT_ORDER.number


@inline
def begin_task(config: Record, tape: Record, trader: Record, i: int) -> None:
    """Open a trader's orders, at the start of its episode. ``i`` is the last event that it has heard of."""
    if config.kind == _PARENT_ORDER:
        parent_order.begin(tape, trader, i)
    else:
        placement.begin(trader)


@inline
def instruction_of(config: Record, book: Record, trader: Record, action: int) -> tuple[int, int]:
    """Give the price that an action asks for, and the order's quantity, which includes what has filled."""
    if config.kind == _PARENT_ORDER:
        return parent_order.instruction_of(config, book, trader, action)
    return action, trader.size


@inline
def write_kind_slots(
    config: Record, tape: Record, book: Record, trader: Record, shift_ticks: float, slots: Array
) -> None:
    """Write the slots that the kind adds to the own state. ``shift_ticks`` is the traders' impact on the mid."""
    if config.kind == _PARENT_ORDER:
        parent_order.write_slots(config, tape, book, trader, shift_ticks, slots)


@inline
def close_step(config: Record, book: Record, trader: Record, outcome: Record) -> None:
    """End the episode if it is over, and write the step's reward and the figures so far."""
    placement.close_step(config, book, trader, outcome)
    if config.kind == _PARENT_ORDER:
        parent_order.write_figures(config, book, trader, outcome)


@inline
def pass_unread_step(config: Record, book: Record, trader: Record) -> bool:
    """Close a step without its outcome, and return true, if neither that nor the last step's reward depends on it."""
    if placement.is_over(config, trader) or trader.decision + 1 == config.decisions:
        return False
    placement.let_time_pass(tape_of(config, book.tape), book, trader)
    return True
