"""Guards: rules that override the agent at the pace of the book. ``guards`` is a trader's ``GUARD_STATE``.

A guarded trader's decision waits here until the agent has finished thinking, so that guards can overtake it. Each
order that the trader steers has a state of its own, and reads the market from its own side.
"""

from typing import Any, cast

import numpy as np

from lob_gym.jit import Array, Record, inline, routine
from lob_gym.sim.kernels.accounts import unfilled
from lob_gym.sim.kernels.conditions import (
    action_asked,
    first_holding,
    next_change,
    order_of,
    rule_of,
    slot_of,
)
from lob_gym.sim.kernels.kinds.dispatch import instruction_of, steered_orders, terms_of
from lob_gym.sim.kernels.kinds.market_making import is_in_force
from lob_gym.sim.kernels.latency import known_ns, received_ns
from lob_gym.sim.kernels.layout import GUARDS, HOLD, OUTCOME, UNBOUNDED, WITHDRAW, WITHDRAWN
from lob_gym.sim.kernels.memory import address_of, array_at
from lob_gym.sim.kernels.messages import (
    clear_messages,
    has_message_for,
    message_count,
    next_due_ns,
    pop_message,
    push_message,
)
from lob_gym.sim.kernels.orders import is_post_only
from lob_gym.sim.kernels.own_state import write_state
from lob_gym.sim.kernels.pricing import seen_touch
from lob_gym.sim.kernels.sending import is_final, send
from lob_gym.sim.kernels.slot_values import blank
from lob_gym.sim.kernels.state import GUARD_STATE
from lob_gym.sim.kernels.tape_access import event_at, tape_of
from lob_gym.sim.kernels.traders import count_decision, ready_ns_of
from lob_gym.tasks.actions import PRICE_COUNT
from lob_gym.tasks.task import IN_FLIGHT

_COUNTS_OFFSET = cast(Any, OUTCOME.fields)["guard_messages"][1]
"""Where an outcome has the guards' messages, and then each guard's fires."""


@inline
def attach_guards(trader: Record, guard_states: Array, k: int) -> None:
    """Point a trader to row ``k`` of ``guard_states``, if that has rules. Each step does so, as lanes get copied."""
    if len(guard_states) and guard_states[k, 0].rules:
        trader.guard_state = address_of(guard_states[k, 0])
    else:
        trader.guard_state = 0
        trader.check_ns = UNBOUNDED


@inline
def guards_of(trader: Record, slot: int) -> Record:
    """Give the state of the guards of one of a guarded trader's orders."""
    return array_at(trader.guard_state, (len(trader.orders),), GUARD_STATE)[slot]


@routine
def queue_decision(config: Record, book: Record, traders: Array, trader: Record, action: int) -> None:
    """Take a guarded trader's decision, priced from the touch that the agent saw, and then check its guards."""
    tape = tape_of(config, book.tape)
    for slot in range(steered_orders(config, trader)):
        near, far = seen_touch(tape, book, traders, trader, trader.orders[slot].sign, trader.now_ns)
        price, quantity = instruction_of(config, book, trader, action, slot)
        open_decision(config, book, trader, slot, quantity)
        queue_answer(config, tape, trader, slot, ready_ns_of(trader), price, quantity, near, far)
    count_decision(config, trader, action)
    wake_guards(config, book, traders, trader)


@inline
def open_decision(config: Record, book: Record, trader: Record, slot: int, quantity: int) -> None:
    """Before a decision is counted, size what one order's guards may ask for until the next."""
    guards = guards_of(trader, slot)
    if trader.decision == 0 or not guards.begun:
        guards.slot = slot
        _begin_guards(trader, guards, quantity)
    for number in range(guards.rule_count):
        named_quantity = rule_of(guards, number).quantity
        if named_quantity >= 0:
            action = PRICE_COUNT * named_quantity
            guards.quantities[number] = instruction_of(config, book, trader, action, slot)[1]


@inline
def queue_answer(
    config: Record,
    tape: Record,
    trader: Record,
    slot: int,
    ready_ns: int,
    price: int,
    quantity: int,
    near: int,
    far: int,
) -> None:
    """Let an agent's answer for one order, priced from the touch that it saw, wait until it is ready."""
    if price != HOLD:
        limit, quantity = terms_of(config, tape, trader, slot, price, quantity, near, far)
        decisions = guards_of(trader, slot).decisions
        push_message(decisions, ready_ns, slot, limit, quantity, limit > near).action = price


@inline
def wake_guards(config: Record, book: Record, traders: Array, trader: Record) -> None:
    """Check a trader's guards now, whether or not the market has moved."""
    for slot in range(steered_orders(config, trader)):
        guards = guards_of(trader, slot)
        guards.due_ns = trader.clock_ns
        guards.due_known_ns = trader.now_ns
    watch_market(config, book, traders, trader, trader.now_ns, False)


@inline
def _begin_guards(trader: Record, guards: Record, first_quantity: int) -> None:
    """Reset the guards, at an episode's first decision or at the first since they were put on."""
    order = order_of(trader, guards)
    guards.begun = 1
    guards.holding = 0
    guards.overridden = 0
    guards.messages = 0
    guards.free_ns = trader.clock_ns
    guards.latest_action = HOLD
    # Until the agent has been heard, a guard that names no quantity trades nothing, unless all was asked for.
    guards.latest_quantity = trader.size if first_quantity == trader.size else order.filled
    guards.sent_limit = order.price if order.resting else WITHDRAWN
    guards.sent_quantity = order.quantity if order.resting else trader.size
    clear_messages(guards.decisions)
    for number in range(GUARDS):
        guards.fires[number] = 0


@inline
def _is_open(trader: Record, guards: Record) -> bool:
    """Tell whether a message could still matter: something is unfilled, and no market order for it has been sent."""
    if is_post_only(trader, order_of(trader, guards)):
        return True
    has_crossed = is_final(trader, guards.sent_limit, guards.sent_quantity)
    return bool(unfilled(trader) > 0 and not has_crossed)


@routine
def watch_market(
    config: Record, book: Record, traders: Array, trader: Record, time_ns: int, at_event: bool
) -> None:
    """Check a trader's guards if a time stamp has just ended or something is due, and plan their next check.

    ``time_ns`` is the exchange's. The guards act when the trader hears of it, unless that is after the deadline.
    """
    tape = tape_of(config, book.tape)
    for slot in range(steered_orders(config, trader)):
        guards = guards_of(trader, slot)
        if at_event or guards.due_known_ns <= time_ns:
            clock_ns = received_ns(config, tape, trader, time_ns) if at_event else guards.due_ns
            if clock_ns <= trader.step_end_ns:
                trader.now_ns = time_ns
                trader.clock_ns = max(trader.clock_ns, clock_ns)
                _check_guards(config, book, traders, trader, guards)
    trader.check_ns = UNBOUNDED
    for slot in range(steered_orders(config, trader)):
        _plan_check(config, book, traders, trader, guards_of(trader, slot), at_event)


@inline
def _plan_check(
    config: Record, book: Record, traders: Array, trader: Record, guards: Record, at_event: bool
) -> None:
    """Bring the trader's next check forward to when one order's guards need it."""
    tape = tape_of(config, book.tape)
    guards.due_known_ns = UNBOUNDED
    if not _is_open(trader, guards):
        return
    if guards.due_ns <= trader.step_end_ns:  # anything later is planned at the next decision
        guards.due_known_ns = known_ns(config, tape, trader, guards.due_ns)
    if guards.due_known_ns <= trader.check_ns:
        trader.check_ns = guards.due_known_ns
        trader.check_event = book.cursor
    i = book.cursor + 1
    if i == tape.count:
        return
    can_skip = at_event and guards.skips and len(traders) == 1  # others' orders move the touch unforeseen
    if can_skip and event_at(tape, i).time < min(trader.check_ns, next_due_ns(trader.wire)):
        i = next_change(config, tape, book, trader, guards)
    if event_at(tape, i).time < trader.check_ns:
        trader.check_ns = event_at(tape, i).time
        trader.check_event = i


@inline
def _check_guards(config: Record, book: Record, traders: Array, trader: Record, guards: Record) -> None:
    """Find the guard that holds now for one order, by the trader's own times, and send whatever that calls for."""
    tape = tape_of(config, book.tape)
    if not _is_open(trader, guards):
        return
    if guards.reads_own:
        write_state(config, book, traders, trader, guards.slot, guards.seen)
    near, far = seen_touch(tape, book, traders, trader, order_of(trader, guards).sign, trader.now_ns)
    holding = first_holding(config, tape, book, trader, guards)
    has_moved = near != guards.near or far != guards.far
    is_due = guards.due_ns <= trader.clock_ns
    if is_due or holding != guards.holding or (guards.overridden and has_moved):
        _enforce(config, tape, trader, guards, holding, near, far)


@routine
def _enforce(
    config: Record, tape: Record, trader: Record, guards: Record, holding: int, near: int, far: int
) -> None:
    """Send what is wanted now that guard ``holding`` holds, or none does. What must wait sets ``due_ns``."""
    if holding and holding != guards.holding:
        guards.fires[holding - 1] += 1
        guards.overridden = 1
    guards.holding = holding
    guards.near = near
    guards.far = far
    _take_ready_decisions(config, tape, trader, guards)
    guards.due_ns = next_due_ns(guards.decisions)
    if not guards.overridden:
        return

    limit, quantity = _wanted(config, tape, trader, guards, near, far)
    if _is_news(trader, guards, limit, quantity):
        is_crowded = message_count(trader.wire) >= IN_FLIGHT // 2  # the other half is kept for the agent
        is_last = is_final(trader, limit, quantity)
        if not is_last and is_crowded:
            guards.due_ns = min(guards.due_ns, received_ns(config, tape, trader, next_due_ns(trader.wire)))
            return
        if not is_last and trader.clock_ns < guards.free_ns:
            guards.due_ns = min(guards.due_ns, guards.free_ns)
            return
        _send_now(config, tape, trader, guards, limit, quantity, limit > near)
        guards.free_ns = trader.clock_ns + guards.gap_ns
        guards.messages += 1
    guards.overridden = holding > 0


@inline
def _is_news(trader: Record, guards: Record, limit: int, quantity: int) -> bool:
    """Tell whether these terms need a message. A quote may have been rejected since it was last sent."""
    order = order_of(trader, guards)
    if is_post_only(trader, order) and not (order.awaits_venue or has_message_for(trader.wire, guards.slot)):
        return action_asked(guards) != HOLD and not is_in_force(order, limit, quantity)
    is_same_limit = limit == guards.sent_limit
    if is_post_only(trader, order) and is_same_limit:
        return bool(limit != WITHDRAWN and guards.sent_quantity <= order.filled < quantity)
    return bool(not is_same_limit or quantity != guards.sent_quantity)


@inline
def _take_ready_decisions(config: Record, tape: Record, trader: Record, guards: Record) -> None:
    """Note each decision that the agent has finished, and send it unless a guard holds."""
    while next_due_ns(guards.decisions) <= trader.clock_ns:
        decision = pop_message(guards.decisions)
        guards.latest_action = decision.action
        guards.latest_quantity = decision.quantity
        if not guards.holding and _is_open(trader, guards):
            quantity = trader.size if decision.action == WITHDRAW else decision.quantity
            is_quote = is_post_only(trader, order_of(trader, guards))
            if not is_quote or _is_news(trader, guards, decision.limit, quantity):
                _send_now(config, tape, trader, guards, decision.limit, quantity, decision.inside != 0)
            guards.overridden = 0


@inline
def _wanted(
    config: Record, tape: Record, trader: Record, guards: Record, near: int, far: int
) -> tuple[int, int]:
    """Give the limit and the quantity that the guard which holds, or else the agent's latest action, asks for."""
    action = action_asked(guards)
    if action == HOLD:
        return guards.sent_limit, guards.sent_quantity
    if action == WITHDRAW:
        return WITHDRAWN, trader.size
    quantity = guards.latest_quantity
    if guards.holding and rule_of(guards, guards.holding - 1).quantity >= 0:
        quantity = guards.quantities[guards.holding - 1]
    return terms_of(config, tape, trader, slot_of(trader, guards), action, quantity, near, far)


@inline
def _send_now(
    config: Record, tape: Record, trader: Record, guards: Record, limit: int, quantity: int, inside: bool
) -> None:
    send(config, tape, trader, trader.clock_ns, slot_of(trader, guards), limit, quantity, inside)
    guards.sent_limit = limit
    guards.sent_quantity = quantity


@inline
def report_guards(config: Record, trader: Record, outcome: Record) -> None:
    """Write into an outcome how many messages the trader's guards have sent, and how often each has fired."""
    counts = array_at(address_of(outcome) + _COUNTS_OFFSET, (1 + GUARDS,), np.int64)
    blank(counts)
    if not trader.guard_state:
        return
    for slot in range(steered_orders(config, trader)):
        guards = guards_of(trader, slot)
        counts[0] += guards.messages
        for number in range(GUARDS):
            counts[1 + number] += guards.fires[number]
