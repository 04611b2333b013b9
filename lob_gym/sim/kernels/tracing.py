"""Following an order event by event: a lane's step for drawing, and probes that are set beside real orders."""

from lob_gym.jit import Array, Record, inline, kernel
from lob_gym.sim.kernels.accounts import fees_paid, unfilled
from lob_gym.sim.kernels.event_loop import decide, next_stop_ns, run_until, settle
from lob_gym.sim.kernels.exchange import open_book, replay, rest_order
from lob_gym.sim.kernels.guards import attach_guards, guards_of
from lob_gym.sim.kernels.kinds.dispatch import is_quoting
from lob_gym.sim.kernels.kinds.rungs import best_resting_slot
from lob_gym.sim.kernels.orders import open_order, open_shares
from lob_gym.sim.kernels.queues import queue_ahead
from lob_gym.sim.kernels.sending import has_rungs
from lob_gym.sim.kernels.tape_access import event_at, tape_of


@inline
def _write_moment(config: Record, tape: Record, trader: Record, time_ns: int, moment: Record) -> None:
    order = trader.orders[0]
    moment.time_ns = max(time_ns, trader.start_ns)
    moment.resting = order.resting
    moment.price = order.price
    moment.ahead = queue_ahead(
        tape, trader.orders[best_resting_slot(trader) if has_rungs(config, trader) else 0]
    )
    moment.unfilled = unfilled(trader)
    moment.held = unfilled(trader) - open_shares(order)
    moment.paid = trader.account.paid
    moment.passive = trader.account.passive
    moment.guard = guards_of(trader, 0).holding if trader.guard_state else 0
    for slot in range(1, len(trader.orders)):
        other = trader.orders[slot]
        moment.other_prices[slot - 1] = other.price
        moment.other_shares[slot - 1] = open_shares(other) if other.resting else 0
    if is_quoting(config, trader):
        moment.ask_guard = guards_of(trader, 1).holding if trader.guard_state else 0
        moment.bought = order.filled
        moment.sold = trader.account.filled - order.filled
        moment.fees = fees_paid(tape, trader.account)


@kernel
def step_traced(
    configs: Array, lanes: Array, guard_states: Array, action: int, outcomes: Array, moments: Array
) -> int:
    """Step the first lane, and write a ``MOMENT`` whenever its state may change. Return how many were written."""
    config = configs[0]
    book = lanes[0].book
    trader = lanes[0].trader
    tape = tape_of(config, book.tape)
    until_ns = trader.step_known_ns
    time_ns = trader.now_ns
    attach_guards(trader, guard_states, 0)
    decide(config, book, (trader,), trader, action)
    count = 0
    while True:
        run_until(config, book, (trader,), (0,), time_ns)
        _write_moment(config, tape, trader, time_ns, moments[count])
        count += 1
        if time_ns == until_ns:
            break
        time_ns = min(until_ns, next_stop_ns((trader,)))
        if book.cursor + 1 < tape.count:
            time_ns = min(time_ns, event_at(tape, book.cursor + 1).time)
        if count + 1 == len(moments):
            time_ns = until_ns
    settle(config, book, (trader,), trader, outcomes[0], True)
    return count


@inline
def rest_probe(tape: Record, lane: Record, i: int, sign: int, price: int, time_ns: int) -> None:
    """Rest one share at a signed price after event ``i``, alone in a scratch lane's book."""
    open_book(tape, lane.book, i, time_ns)
    open_order(lane.trader.orders[0], sign, 1)
    rest_order(tape, lane.book, (lane.trader,), 0, price)


@kernel
def follow_twins(tapes: Array, lanes: Array, adds: Array, ends: Array, fills: Array) -> None:
    """Rest one share just before each event of ``adds``, at its price, until the matching event of ``ends``.

    ``fills`` gets the event that fills it, or -1.
    """
    tape = tapes[0]
    lane = lanes[0]
    for k in range(len(adds)):
        add = event_at(tape, adds[k])
        rest_probe(tape, lane, adds[k] - 1, add.side, add.side * add.price, add.time)
        fills[k] = replay(tape, lane.book, (lane.trader,), ends[k])
