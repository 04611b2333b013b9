"""The event loop. It serves one trader or many, with guards or without.

``traders`` is all who share the ``book``. ``turns`` lists their numbers in the order in which they act at one time. For
a lone trader each of these, and ``actions`` and ``outcomes``, is a tuple of one.
"""

from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.exchange import deliver, move_to
from lob_gym.sim.kernels.guards import queue_decision, report_guards, watch_market
from lob_gym.sim.kernels.kinds.dispatch import (
    close_step,
    instruction_of,
    is_quoting,
    pass_unread_step,
    steered_orders,
    terms_of,
)
from lob_gym.sim.kernels.kinds.market_making import is_in_force
from lob_gym.sim.kernels.kinds.parent_order import rung_shares
from lob_gym.sim.kernels.kinds.rungs import lay_rungs
from lob_gym.sim.kernels.latency import known_ns
from lob_gym.sim.kernels.layout import HOLD, UNBOUNDED
from lob_gym.sim.kernels.messages import message_count, next_due_ns, pop_message
from lob_gym.sim.kernels.orders import unlist_finished
from lob_gym.sim.kernels.pricing import seen_touch
from lob_gym.sim.kernels.sending import follow_cancel, has_rungs, send
from lob_gym.sim.kernels.tape_access import event_at, index_at, index_from, tape_of
from lob_gym.sim.kernels.traders import count_decision, end_step, ready_ns_of


@inline
def step(
    config: Record, book: Record, traders: Array, turns: Array, actions: Array, outcomes: Array, is_read: bool
) -> None:
    """Play one decision of each trader whose episode has not ended.

    Its outcome is written if it ``is_read``, and in any case at the episode's end.
    """
    until_ns = 0
    for k in range(len(traders)):
        if not traders[k].done:
            until_ns = traders[k].step_known_ns
            decide(config, book, traders, traders[k], actions[k])
    run_until(config, book, traders, turns, until_ns)
    for k in turns:
        if not traders[k].done:
            settle(config, book, traders, traders[k], outcomes[k], is_read)
    if config.hears_late and until_ns == traders[0].start_ns + config.horizon_ns:
        _hide_the_unheard(config, book, traders, until_ns)


@routine
def _hide_the_unheard(config: Record, book: Record, traders: Array, deadline_ns: int) -> None:
    """Once the deadline is settled, go back to what had been heard by then, which the last observation shows."""
    tape = tape_of(config, book.tape)
    heard_ns = known_ns(config, tape, traders[0], deadline_ns)
    book.cursor = index_at(tape, heard_ns)
    for trader in traders:
        trader.now_ns = min(trader.now_ns, heard_ns)


@inline
def decide(config: Record, book: Record, traders: Array, trader: Record, action: int) -> None:
    """Turn an agent's action into messages, which are priced from the touch that the agent saw."""
    ready_ns = ready_ns_of(trader)
    shares = rung_shares(config, book, trader, action) if has_rungs(config, trader) else 0
    _steer(config, book, traders, trader, action)
    if has_rungs(config, trader):  # after the usual child, which so has the first call on what is left
        tape = tape_of(config, book.tape)
        near = seen_touch(tape, book, traders, trader, trader.sign, trader.now_ns)[0]
        lay_rungs(config, tape, trader, ready_ns, near, shares)


@inline
def _steer(config: Record, book: Record, traders: Array, trader: Record, action: int) -> None:
    """Carry out an action for each order that guards could steer too."""
    if trader.guard_state:
        queue_decision(config, book, traders, trader, action)
        return
    tape = tape_of(config, book.tape)
    is_idle = config.amends and not message_count(trader.wire)
    ready_ns = ready_ns_of(trader)
    for slot in range(steered_orders(config, trader)):
        order = trader.orders[slot]
        price, quantity = instruction_of(config, book, trader, action, slot)
        if price == HOLD:
            continue
        near, far = seen_touch(tape, book, traders, trader, order.sign, trader.now_ns)
        limit, quantity = terms_of(config, tape, trader, slot, price, quantity, near, far)
        if not (is_quoting(config, trader) and is_idle and is_in_force(order, limit, quantity)):
            send(config, tape, trader, ready_ns, slot, limit, quantity, limit > near)
    count_decision(config, trader, action)


@inline
def settle(
    config: Record, book: Record, traders: Array, trader: Record, outcome: Record, is_read: bool
) -> None:
    """Close a trader's step, and write its outcome, as for :func:`step`."""
    end_step(config, tape_of(config, book.tape), trader)
    if not is_read and pass_unread_step(config, book, trader):
        return
    close_step(config, book, trader, outcome)
    report_guards(config, trader, outcome)
    if trader.done:
        unlist_finished(book, traders)


@inline
def next_stop_ns(traders: Array) -> int:
    """Give the next time at which a message arrives or a guard must be checked."""
    stop_ns = UNBOUNDED
    for trader in traders:
        stop_ns = min(stop_ns, next_due_ns(trader.wire), trader.check_ns)
    return stop_ns


@inline
def _last_event_by(tape: Record, book: Record, traders: Array, time_ns: int) -> int:
    """Find the last event at or before a time. A guard that asked for the stop has often found it already."""
    i = book.cursor
    for trader in traders:
        if trader.check_ns == time_ns:
            i = max(i, trader.check_event)
    return index_from(tape, i, time_ns)


@inline
def _deliver_due(
    config: Record, tape: Record, book: Record, traders: Array, turns: Array, time_ns: int
) -> None:
    """Deliver every message that is due, with one of each trader's in turn."""
    delivered = True
    while delivered:
        delivered = False
        for k in turns:
            if next_due_ns(traders[k].wire) == time_ns:
                message = pop_message(traders[k].wire)
                deliver(tape, book, traders, traders[k], message, time_ns)
                if not config.amends:
                    follow_cancel(config, tape, traders[k], message, time_ns)
                delivered = True


@routine
def run_until(config: Record, book: Record, traders: Array, turns: Array, until_ns: int) -> None:
    """Let the exchange's time pass. At any one time come the tape's events, then arriving messages, then the guards."""
    tape = tape_of(config, book.tape)
    while True:
        stop_ns = next_stop_ns(traders)
        cursor_before = book.cursor
        move_to(tape, book, traders, _last_event_by(tape, book, traders, min(stop_ns, until_ns)))
        if stop_ns > until_ns:
            break
        _deliver_due(config, tape, book, traders, turns, stop_ns)
        for k in turns:
            if traders[k].guard_state:
                at_event = book.cursor > cursor_before and event_at(tape, book.cursor).time == stop_ns
                watch_market(config, book, traders, traders[k], stop_ns, at_event)
