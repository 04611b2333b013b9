"""Writing down what a trader knows of its own order, as an ``AGENT_STATE``."""

from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.accounts import unfilled
from lob_gym.sim.kernels.impact import shift_at
from lob_gym.sim.kernels.kinds.dispatch import write_kind_slots
from lob_gym.sim.kernels.latency import stall_ns
from lob_gym.sim.kernels.layout import (
    MID_MOVE,
    ORDER_OFFSET,
    OWN_SLOTS,
    QUANTITY_LEFT,
    QUEUE_AHEAD,
    RESTING,
    TIME_LEFT,
    UNBOUNDED,
)
from lob_gym.sim.kernels.orders import listed_shares_ahead, order_number, side_of
from lob_gym.sim.kernels.pricing import seen_touch
from lob_gym.sim.kernels.reaction import rival_shares
from lob_gym.sim.kernels.slot_values import clip, log_size
from lob_gym.sim.kernels.tape_access import level_of, side_at, tape_of, tick_at, touch_at
from lob_gym.sim.kernels.used_shares import used_at
from lob_gym.tasks.slots import BOOK_LEVELS


@routine
def write_state(config: Record, book: Record, traders: Array, trader: Record, state: Record) -> None:
    """Write a trader's agent state. It holds neither a FIFO queue position nor any outcome that is not yet known."""
    tape = tape_of(config, book.tape)
    side = side_of(book, trader.sign)
    near, far = touch_at(tape, book.cursor, trader.sign)
    tick = tick_at(tape, book.cursor)
    state.tape = book.tape
    state.sign = trader.sign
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
    own[MID_MOVE] = clip((near + far - trader.seen_mid2) / (2 * tick))
    _write_order_slots(tape, book, traders, trader, state)
    shift_ticks = 0.0
    if tape.impact:
        shift_ticks = shift_at(tape, side.impact, trader.now_ns) / tick
        if not tape.shows_impact:
            own[MID_MOVE] = clip(own[MID_MOVE] + shift_ticks)
    write_kind_slots(config, tape, book, trader, shift_ticks, own[OWN_SLOTS:])


@inline
def _write_order_slots(tape: Record, book: Record, traders: Array, trader: Record, state: Record) -> None:
    """Write whether the trader's first order rests, how far behind the touch, and behind how many shares."""
    order = trader.orders[0]
    own = state.own
    own[RESTING] = order.resting
    own[ORDER_OFFSET] = 0.0
    own[QUEUE_AHEAD] = 0.0
    if not order.resting:
        return
    near = seen_touch(tape, book, traders, trader, order.sign, trader.now_ns)[0]
    ahead = order.place.ahead + listed_shares_ahead(book, traders, order_number(trader, 0))
    if tape.reaction and side_of(book, order.sign).rival.standing.price == order.price:
        ahead += state.rival[0].size
    own[ORDER_OFFSET] = clip((near - order.price) / tick_at(tape, book.cursor))
    own[QUEUE_AHEAD] = (
        log_size(tape.logs, tape.size_step, ahead) if ahead < UNBOUNDED // 2 else tape.deepest_queue
    )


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
