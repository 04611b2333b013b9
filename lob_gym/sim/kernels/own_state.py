"""Writing down what a trader knows of its own order, as an ``AGENT_STATE``."""

from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.accounts import unfilled
from lob_gym.sim.kernels.impact import shift_at
from lob_gym.sim.kernels.kinds.dispatch import is_quoting, write_kind_slots
from lob_gym.sim.kernels.kinds.market_making import inventory_of
from lob_gym.sim.kernels.kinds.rungs import best_resting_slot
from lob_gym.sim.kernels.latency import stall_ns
from lob_gym.sim.kernels.layout import (
    MID_MOVE,
    OWN_SLOTS,
    QUANTITY_LEFT,
    RESTING,
    TIME_LEFT,
    UNBOUNDED,
)
from lob_gym.sim.kernels.orders import listed_shares_ahead, order_number, side_of
from lob_gym.sim.kernels.pricing import seen_touch
from lob_gym.sim.kernels.reaction import rival_shares
from lob_gym.sim.kernels.sending import has_rungs
from lob_gym.sim.kernels.slot_values import clip, log_size
from lob_gym.sim.kernels.tape_access import level_of, side_at, tape_of, tick_at, touch_at
from lob_gym.sim.kernels.used_shares import used_at
from lob_gym.tasks.market_making import MARKET_MAKING
from lob_gym.tasks.slots import BOOK_LEVELS

_INVENTORY = MARKET_MAKING.own_state_names.index("inventory")
_OPPOSITE_RESTING = MARKET_MAKING.own_state_names.index("opposite_resting")
_HALF_SPREAD = MARKET_MAKING.own_state_names.index("half_spread")


@routine
def write_state(
    config: Record, book: Record, traders: Array, trader: Record, slot: int, state: Record
) -> None:
    """Write a trader's agent state, from the side of one of its orders.

    It holds neither a FIFO queue position nor any outcome that is not yet known.
    """
    tape = tape_of(config, book.tape)
    sign = trader.orders[slot].sign if is_quoting(config, trader) else trader.sign
    side = side_of(book, sign)
    near, far = touch_at(tape, book.cursor, sign)
    tick = tick_at(tape, book.cursor)
    state.tape = book.tape
    state.sign = sign
    state.start_ns = trader.start_ns
    state.now_ns = trader.now_ns
    state.stall_ns = stall_ns(tape, trader, book.cursor)
    state.key = tape.key
    state.cursor = book.cursor
    rival = state.rival[0]
    rival.size = 0
    state.depleted = 0
    if tape.reaction:
        rival.size = rival_shares(side.rival, far, trader.now_ns)
        rival.lead = side.rival.standing.price - near if rival.size else 0
    if tape.refill_rate:
        _write_missing_shares(tape, side.used, state)

    own = state.own
    own[TIME_LEFT] = 1 - trader.decision / config.decisions
    own[QUANTITY_LEFT] = unfilled(trader) / trader.size
    own[MID_MOVE] = clip((near + far - sign * trader.sign * trader.seen_mid2) / (2 * tick))
    shown_slot = slot if len(trader.orders) > 1 else 0
    if has_rungs(config, trader):
        shown_slot = best_resting_slot(trader)
    _write_order_slots(tape, book, traders, trader, shown_slot, own[RESTING:])
    if is_quoting(config, trader):
        _write_quoting_slots(tape, book, traders, trader, slot, own)
    shift_ticks = 0.0
    if tape.impact:
        shift_ticks = shift_at(tape, side.impact, trader.now_ns) / tick
        if not tape.shows_impact:
            own[MID_MOVE] = clip(own[MID_MOVE] + shift_ticks)
    write_kind_slots(config, tape, book, trader, shift_ticks, own[OWN_SLOTS:])


@inline
def _write_order_slots(
    tape: Record, book: Record, traders: Array, trader: Record, slot: int, values: Array
) -> None:
    """Write three values: whether one of the trader's orders rests, how far behind the touch, and behind how much."""
    order = trader.orders[slot]
    values[0] = order.resting
    values[1] = 0.0
    values[2] = 0.0
    if not order.resting:
        return
    near = seen_touch(tape, book, traders, trader, order.sign, trader.now_ns)[0]
    ahead = order.place.ahead + listed_shares_ahead(book, traders, order_number(trader, slot))
    rival = side_of(book, order.sign).rival
    if tape.reaction and rival.standing.price == order.price:
        ahead += rival_shares(rival, touch_at(tape, book.cursor, order.sign)[1], trader.now_ns)
    values[1] = clip((near - order.price) / tick_at(tape, book.cursor))
    values[2] = log_size(tape.logs, tape.size_step, ahead) if ahead < UNBOUNDED // 2 else tape.deepest_queue


@inline
def _write_quoting_slots(
    tape: Record, book: Record, traders: Array, trader: Record, slot: int, own: Array
) -> None:
    """Write a market maker's own slots, and as the quantity left the part of a quote that its limit has room for."""
    sign = trader.orders[slot].sign
    inventory = sign * inventory_of(trader)
    near, far = touch_at(tape, book.cursor, sign)
    own[QUANTITY_LEFT] = min(1.0, (tape.max_inventory - inventory) / trader.size)
    own[_INVENTORY] = inventory / tape.max_inventory
    _write_order_slots(tape, book, traders, trader, 1 - slot, own[_OPPOSITE_RESTING:])
    own[_HALF_SPREAD] = clip((far - near) / (2 * tick_at(tape, book.cursor)))


@routine
def _write_missing_shares(tape: Record, used: Record, state: Record) -> None:
    """Write the shares that each of the other side's levels still lacks. Those of no known price come off the best."""
    state.depleted = used.count > 0
    if not state.depleted:
        return
    asks = side_at(tape, state.cursor, -state.sign)
    unplaced = used.elsewhere
    for level in range(min(tape.levels, BOOK_LEVELS)):
        price, size = level_of(tape.wide, asks, level)
        placed = min(size, used_at(used, state.sign * price))
        state.missing[level] = min(size, placed + unplaced)
        unplaced -= state.missing[level] - placed
