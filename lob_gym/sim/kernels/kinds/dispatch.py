"""The hooks by which the other kernels reach a task kind's rules. A new kind adds its branch to each."""

from lob_gym.jit import Array, Record, inline
from lob_gym.sim.kernels.kinds import market_making, parent_order, placement, rungs
from lob_gym.sim.kernels.pricing import limit_of
from lob_gym.sim.kernels.sending import has_rungs, room_for
from lob_gym.sim.kernels.tape_access import tape_of
from lob_gym.tasks.market_making import MARKET_MAKING
from lob_gym.tasks.parent_order import PARENT_ORDER

_PARENT_ORDER = PARENT_ORDER.number
_MARKET_MAKING = MARKET_MAKING.number


@inline
def is_quoting(config: Record, trader: Record) -> bool:
    """Tell whether a trader makes a market. For one with a single order, the compiler knows the answer."""
    return bool(len(trader.orders) > 1 and config.kind == _MARKET_MAKING)


@inline
def steered_orders(config: Record, trader: Record) -> int:
    """Count the orders, from the first on, that a trader's decisions and guards steer."""
    return 2 if is_quoting(config, trader) else 1


@inline
def slots_follow_clock(config: Record) -> bool:
    """Tell whether the kind's own slots can change while no fill comes and the touch stands."""
    return bool(config.kind == _PARENT_ORDER)


@inline
def begin_task(config: Record, tape: Record, trader: Record, i: int) -> None:
    """Open a trader's orders, at the start of its episode. ``i`` is the last event that it has heard of."""
    if is_quoting(config, trader):
        market_making.begin(trader)
    elif config.kind == _PARENT_ORDER:
        parent_order.begin(tape, trader, i)
        if has_rungs(config, trader):
            rungs.open_rungs(trader)
    else:
        placement.begin(trader)


@inline
def instruction_of(config: Record, book: Record, trader: Record, action: int, slot: int) -> tuple[int, int]:
    """Give the price that an action asks for one order, and its quantity, which includes what has filled."""
    if is_quoting(config, trader):
        return market_making.price_asked(action, slot), trader.size
    if config.kind == _PARENT_ORDER:
        return parent_order.instruction_of(config, book, trader, action)
    return action, trader.size


@inline
def terms_of(
    config: Record, tape: Record, trader: Record, slot: int, price: int, quantity: int, near: int, far: int
) -> tuple[int, int]:
    """Give the limit and the quantity to send for an instruction, at this touch. A quote is sized only now."""
    if is_quoting(config, trader):
        limit = market_making.limit_of_quote(config, tape, price, near, far)
        return limit, market_making.quantity_of_quote(tape, trader, slot, limit)
    if has_rungs(config, trader):
        quantity = min(quantity, room_for(config, trader, slot))
    return limit_of(tape, price, near, far), quantity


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
    if is_quoting(config, trader):
        market_making.close_step(config, book, trader, outcome)
        return
    if has_rungs(config, trader) and placement.is_over(config, trader):
        rungs.withdraw_rungs(trader)
    placement.close_step(config, book, trader, outcome)
    if config.kind == _PARENT_ORDER:
        parent_order.write_figures(config, book, trader, outcome)


@inline
def pass_unread_step(config: Record, book: Record, trader: Record) -> bool:
    """Close a step without its outcome, and return true, if neither that nor the last step's reward depends on it."""
    if trader.decision + 1 >= config.decisions:
        return False
    if is_quoting(config, trader):
        market_making.note_step(tape_of(config, book.tape), book, trader)
        return True
    if placement.is_over(config, trader):
        return False
    placement.let_time_pass(tape_of(config, book.tape), book, trader)
    return True
