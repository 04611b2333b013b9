"""What happens to one order that is being worked. ``k`` is its lane. The tape has been advanced before each call."""

from lob_gym.jit import Array, Record, inline, step_kernel
from lob_gym.live.kernels.advancing import collect_wish, lanes_of, plan_checks
from lob_gym.sim.kernels import event_loop
from lob_gym.sim.kernels.accounts import book_fill
from lob_gym.sim.kernels.exchange import amend_in_place, open_book
from lob_gym.sim.kernels.guards import open_decision, queue_answer, wake_guards
from lob_gym.sim.kernels.impact import add_impact, shift_at
from lob_gym.sim.kernels.kinds import market_making
from lob_gym.sim.kernels.kinds.dispatch import begin_task, instruction_of, is_quoting, steered_orders
from lob_gym.sim.kernels.kinds.parent_order import rung_shares
from lob_gym.sim.kernels.kinds.placement import markout_reward, write_costs, write_figures
from lob_gym.sim.kernels.kinds.rungs import lay_rungs
from lob_gym.sim.kernels.layout import HOLD, UNBOUNDED, WITHDRAWN
from lob_gym.sim.kernels.memory import address_of
from lob_gym.sim.kernels.orders import open_shares, side_of
from lob_gym.sim.kernels.own_state import write_state
from lob_gym.sim.kernels.queues import join_queue, note_first_in_line
from lob_gym.sim.kernels.sending import has_rungs
from lob_gym.sim.kernels.tape_access import index_at, mid2_at, touch_at
from lob_gym.sim.kernels.traders import begin_trader, count_decision, end_step, listed_action


@inline
def _report(feed: Record, lane: Record) -> None:
    collect_wish(lane)
    plan_checks(feed)


@step_kernel
def begin_order(feeds: Array, k: int, sign: int, size: int, time_ns: int) -> None:
    """Begin an order in a lane that has been given its guards."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    trader = lane.trader
    trader.sign = sign
    trader.start_ns = time_ns
    feed.tape.size = size
    feed.tape.least_size = size
    i = begin_trader(feed.config, feed.tape, trader)
    open_book(feed.tape, lane.book, i, time_ns)
    begin_task(feed.config, feed.tape, trader, i)
    trader.guard_state = address_of(lane.guards[0])
    for order in trader.orders:
        order.awaits_venue = 0
    lane.is_working = 1
    lane.has_wish = 0


@step_kernel
def look(feeds: Array, k: int, states: Array) -> int:
    """Bring a lane to its next decision, and write its agent state. Return when the decision after that is due."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    trader = lane.trader
    if trader.decision:
        end_step(feed.config, feed.tape, trader)
    write_state(feed.config, lane.book, (trader,), trader, 0, states[0])
    lane.near, lane.far = touch_at(feed.tape, lane.book.cursor, trader.sign)
    return int(trader.step_end_ns)


@step_kernel
def decide(feeds: Array, k: int, action: int, delay_ns: int) -> None:
    """Take an agent's action, which counts as made ``delay_ns`` from now."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    lane.trader.delay_ns = delay_ns
    event_loop.decide(feed.config, lane.book, (lane.trader,), lane.trader, action)
    _report(feed, lane)


@step_kernel
def begin_thinking(feeds: Array, k: int, guarded_quantity: int) -> None:
    """Count a decision whose answer will come later. Until the first does, guards trade ``guarded_quantity``."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    for slot in range(steered_orders(feed.config, lane.trader)):
        open_decision(feed.config, lane.book, lane.trader, slot, guarded_quantity)
    count_decision(feed.config, lane.trader, HOLD)
    wake_guards(feed.config, lane.book, (lane.trader,), lane.trader)
    _report(feed, lane)


@step_kernel
def take_answer(feeds: Array, k: int, then: Array, action: int, time_ns: int) -> None:
    """Take a late answer. ``then`` has a copy of the lane as the agent saw it."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    trader = lane.trader
    seen = then[0]
    if seen.trader.decision == 0:
        trader.first_action = listed_action(action, feed.config.named_actions, feed.config.graded_prices)
    for slot in range(steered_orders(feed.config, trader)):
        price, quantity = instruction_of(feed.config, lane.book, seen.trader, action, slot)
        near = -seen.far if slot else seen.near
        far = -seen.near if slot else seen.far
        queue_answer(feed.config, feed.tape, trader, slot, time_ns, price, quantity, near, far)
    trader.now_ns = time_ns
    trader.clock_ns = time_ns
    wake_guards(feed.config, lane.book, (trader,), trader)
    if has_rungs(feed.config, trader):
        shares = rung_shares(feed.config, lane.book, seen.trader, action)
        lay_rungs(feed.config, feed.tape, trader, time_ns, seen.near, shares)
    _report(feed, lane)


@step_kernel
def reprice(feeds: Array, k: int, time_ns: int) -> None:
    """Price what the policy wants from the touch now, as the one that it was priced from cannot be trusted."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    for guards in lane.guards:
        guards.overridden = 1
        guards.free_ns = time_ns
    if has_rungs(feed.config, lane.trader):  # they come back at the next decision
        lay_rungs(feed.config, feed.tape, lane.trader, time_ns, lane.near, 0)
    lane.trader.now_ns = time_ns
    lane.trader.clock_ns = time_ns
    wake_guards(feed.config, lane.book, (lane.trader,), lane.trader)
    _report(feed, lane)


@step_kernel
def stop_guards(feeds: Array, k: int) -> None:
    """Let the policy send no more for a lane."""
    lane = lanes_of(feeds[0])[k]
    lane.is_working = 0
    lane.has_wish = 0
    plan_checks(feeds[0])


@step_kernel
def note_terms(feeds: Array, k: int, slot: int, limit: int, quantity: int) -> None:
    """Note that the venue now has one leg of a lane's order on these terms."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    order = lane.trader.orders[slot]
    if amend_in_place(feed.tape, order, limit, quantity, lane.book.cursor):
        return
    if WITHDRAWN < limit < UNBOUNDED and open_shares(order):
        join_queue(feed.tape, order, limit, lane.book.cursor)


@step_kernel
def note_fill(feeds: Array, k: int, slot: int, price: float, shares: int, passive: bool, time_ns: int) -> int:
    """Book a fill at a signed price, and return twice the mid just before it."""
    feed = feeds[0]
    tape = feed.tape
    lane = lanes_of(feed)[k]
    trader = lane.trader
    account = trader.account
    order = trader.orders[slot]
    mid2 = mid2_at(tape, index_at(tape, time_ns - 1))
    if passive:
        if not account.passive:
            account.first_fill_ns = time_ns
        account.last_fill_ns = time_ns
        account.passive += shares
    order.quantity = max(order.quantity, order.filled + shares)
    book_fill(tape, account, order, shares, price, 0.0, mid2, time_ns, not passive)
    if passive:
        note_first_in_line(order)
    if tape.impact:
        shift_at(tape, side_of(lane.book, order.sign).impact, time_ns)
        add_impact(tape, lane.book, trader, order.sign, shares)
    return mid2


@step_kernel
def write_outcome(feeds: Array, k: int, markout_sum: float) -> None:
    """Write a lane's cost and its other figures, as they stand."""
    feed = feeds[0]
    lane = lanes_of(feed)[k]
    lane.trader.account.markout_sum = markout_sum
    lane.trader.done = not lane.is_working
    outcome = lane.outcome
    if is_quoting(feed.config, lane.trader):
        market_making.write_figures(feed.config, feed.tape, lane.book, lane.trader, outcome)
    else:
        outcome.episode_return = write_costs(feed.tape, lane.book, lane.trader, outcome)
        write_figures(feed.tape, lane.trader, outcome)


@step_kernel
def read_markout_reward(feeds: Array, k: int) -> float:
    """Give a lane's markout reward. Its deadline must have come, and its last crossing must not yet have filled."""
    feed = feeds[0]
    return markout_reward(feed.config, feed.tape, lanes_of(feed)[k].trader)
