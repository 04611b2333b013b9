"""Draws the order flow of the synthetic tape. All arithmetic is on integers, so every machine gives the same tape.

Queues follow Huang, Lehalle and Rosenbaum, "Simulating and analyzing order book data: the queue-reactive
model" (2015), in outline: around a reference price, the rates of adds and cancels depend on each queue's
length. Now and then the reference moves, and an informed order sweeps the book to it. Its direction is drawn
afresh after each move, and is hinted at beforehand by flow that leaves the best prices alone.
"""

import numpy as np

from lob_gym.data.layout import ASKS, BIDS, CANCEL, HIDDEN
from lob_gym.data.synthetic.engine import (
    GRID,
    UNITS_PER_TICK,
    Engine,
    record_event,
    reduce_order,
    submit_order,
    to_price_units,
)
from lob_gym.jit import Array, Record, inline, kernel, routine

FLOW = np.dtype(
    [
        ("random_state", np.uint64),
        ("carrier", np.int64),
        ("true_hints_permille", np.int64),  # how often a hint points the right way
        ("mean_gap_ns", np.int64),
        ("reference", np.int64),  # the best bid that traders aim for
        ("next_swept_half", np.int64),  # the bids for a fall, and the asks for a rise
        (
            "warning_ns",
            np.int64,
        ),  # how long hints come before their move, on average; 0 if they come all along
        ("move_due_ns", np.int64),  # the time of a move that has been warned of, or 0
        ("spread", np.int64),
        ("move", np.int64),
        ("usual_orders", np.int64),
        ("moves_permille", np.int64),
        ("market_orders_permille", np.int64),
    ]
)

# The carriers of the signal, in the order of ``Carrier``.
_TRADES = 0
_CANCELS = 1
_MOMENTUM = 2

_QUOTED_LEVELS = 12
_EDGE_TICKS = 64
"""The reference turns back when it is this near to an end of the grid."""

_HINTS_PERMILLE = 130
"""Of the decisions. Those that are no hint, move or market order add to queues or cancel from them."""
_HINTS_A_WARNING = 4


@inline
def _draw_below(flow: Record, bound: int) -> int:
    """Draw a whole number from 0 to ``bound - 1``, with SplitMix64 (Steele, Lea and Flood, 2014)."""
    flow.random_state += np.uint64(0x9E3779B97F4A7C15)
    bits = flow.random_state
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) % np.uint64(bound)))


@inline
def _find_price(flow: Record, half: int, depth: int) -> int:
    """Find the price that lies ``depth`` ticks behind the one that a side's traders aim for."""
    return int(flow.reference + flow.spread + depth if half == ASKS else flow.reference - depth)


@inline
def _draw_size(flow: Record) -> int:
    """Draw an odd lot one time in five, and otherwise one or two round lots."""
    if _draw_below(flow, 5) == 0:
        return 1 + _draw_below(flow, 99)
    return 100 * (1 + _draw_below(flow, 2))


@inline
def _draw_hinted_half(flow: Record, true_half: int) -> int:
    return true_half if _draw_below(flow, 1000) < flow.true_hints_permille else 1 - true_half


@routine
def _add_or_cancel(engine: Engine, flow: Record) -> None:
    """Add to a queue or cancel from it: the longer it is, the likelier a cancel."""
    half = _draw_below(flow, 2)
    depth = min(_draw_below(flow, _QUOTED_LEVELS), _draw_below(flow, _QUOTED_LEVELS))
    if _draw_below(flow, 40) == 0 and flow.spread > 1:
        depth = -1  # inside the spread
    price = _find_price(flow, half, depth)
    level = engine.levels[half, price]
    usual_orders = flow.usual_orders if depth >= 0 else 0
    if _draw_below(flow, level.order_count + usual_orders + 1) >= level.order_count:
        submit_order(engine, half, price, _draw_size(flow), True)
        if depth < 0 and level.order_count:  # an order inside the spread is soon withdrawn
            engine.state[0].time += 1 + _draw_below(flow, flow.mean_gap_ns // 20)
            reduce_order(engine, CANCEL, level.last, engine.orders[level.last].size)
        return
    number = level.first
    for _ in range(_draw_below(flow, level.order_count)):
        number = engine.orders[number].newer
    size = engine.orders[number].size
    is_partial = size > 100 and _draw_below(flow, 4) == 0
    reduce_order(engine, CANCEL, number, 100 if is_partial else size)


@routine
def _give_hint(engine: Engine, flow: Record, favoured_half: int) -> None:
    """Make flow that leaves no trace in the book. If it carries the signal, it favours this side."""
    best = engine.state[0].best
    half = _draw_hinted_half(flow, favoured_half) if flow.carrier == _TRADES else _draw_below(flow, 2)
    if best[BIDS] > 0 and best[ASKS] < GRID - 1:
        improvement = (1 - 2 * half) * UNITS_PER_TICK // 10
        record_event(engine, HIDDEN, 0, 100, to_price_units(best[half]) + improvement, half)
    if flow.carrier == _CANCELS:
        half = _draw_hinted_half(flow, favoured_half)
        price = _find_price(flow, half, 3 + _draw_below(flow, 4))
        submit_order(engine, half, price, 300, True)
        number = engine.levels[half, price].last
        if number:
            reduce_order(engine, CANCEL, number, engine.orders[number].size)


@routine
def _fill_queues(engine: Engine, flow: Record) -> None:
    """Bring every quoted level up to two orders."""
    for depth in range(_QUOTED_LEVELS):
        for half in range(2):
            price = _find_price(flow, half, depth)
            for _ in range(2 - engine.levels[half, price].order_count):
                submit_order(engine, half, price, _draw_size(flow), True)


@routine
def _restore_best_quotes(engine: Engine, flow: Record) -> None:
    """Replace an emptied best level at once, so that the spread says nothing of what is to come."""
    for half in range(2):
        price = _find_price(flow, half, 0)
        if engine.levels[half, price].order_count == 0:
            engine.state[0].time += flow.mean_gap_ns // 100
            submit_order(engine, half, price, 100 + _draw_size(flow), True)


@routine
def _move_price(engine: Engine, flow: Record) -> None:
    """Sweep the book to a new reference price, withdraw what is then too deep, and quote around it."""
    swept_half = flow.next_swept_half
    if not _EDGE_TICKS < flow.reference < GRID - _EDGE_TICKS:
        swept_half = ASKS if flow.reference <= _EDGE_TICKS else BIDS
    other_half = 1 - swept_half
    flow.reference += (2 * swept_half - 1) * flow.move
    submit_order(engine, other_half, _find_price(flow, swept_half, -1), 10**9, False)
    engine.state[0].time += 50_000
    for depth in range(_QUOTED_LEVELS, _QUOTED_LEVELS + flow.move):
        level = engine.levels[other_half, _find_price(flow, other_half, depth)]
        while level.order_count:
            reduce_order(engine, CANCEL, level.first, engine.orders[level.first].size)
    _fill_queues(engine, flow)
    if flow.carrier == _MOMENTUM:
        flow.next_swept_half = _draw_hinted_half(flow, swept_half)
    else:
        flow.next_swept_half = _draw_below(flow, 2)
    foretold_half = swept_half if flow.carrier == _MOMENTUM else flow.next_swept_half
    engine.state[0].planted = 0 if flow.warning_ns else 2 * foretold_half - 1


@routine
def _warn_of_move(engine: Engine, flow: Record) -> None:
    """Give a burst of hints, and set the move for a fifth to nine fifths of the warning later."""
    state = engine.state[0]
    flow.move_due_ns = state.time + flow.warning_ns // 5 + _draw_below(flow, 8 * flow.warning_ns // 5)
    state.planted = 2 * flow.next_swept_half - 1
    for _ in range(_HINTS_A_WARNING):
        _give_hint(engine, flow, flow.next_swept_half)


@routine
def _decide(engine: Engine, flow: Record) -> None:
    """Let one trader act."""
    decision = _draw_below(flow, 1000)
    if decision < flow.moves_permille:
        if not flow.warning_ns:
            _move_price(engine, flow)
        elif not flow.move_due_ns:
            _warn_of_move(engine, flow)
    elif decision < flow.moves_permille + _HINTS_PERMILLE:
        _give_hint(engine, flow, _draw_below(flow, 2) if flow.warning_ns else flow.next_swept_half)
    elif decision < flow.moves_permille + _HINTS_PERMILLE + flow.market_orders_permille:
        half = _draw_below(flow, 2)
        submit_order(engine, half, _find_price(flow, 1 - half, 1), _draw_size(flow), False)
    else:
        _add_or_cancel(engine, flow)


@kernel
def run_market(engine: Engine, flows: Array, until_ns: int) -> None:
    """Run the one ``FLOW`` row in ``flows`` from the engine's time to ``until_ns``, or until the tape is full."""
    flow = flows[0]
    state = engine.state[0]
    flow.next_swept_half = _draw_below(flow, 2)
    _fill_queues(engine, flow)
    while state.event_count < len(engine.messages):
        # The smaller of two uniform draws has many short gaps, as real flow does, and needs no logarithm.
        longest_gap_ns = 3 * flow.mean_gap_ns
        next_ns = state.time + 1 + min(_draw_below(flow, longest_gap_ns), _draw_below(flow, longest_gap_ns))
        if next_ns >= until_ns - flow.mean_gap_ns:
            return
        if 0 < flow.move_due_ns <= next_ns:
            state.time = max(state.time, flow.move_due_ns)
            flow.move_due_ns = 0
            _move_price(engine, flow)
        else:
            state.time = next_ns
            _decide(engine, flow)
        _restore_best_quotes(engine, flow)
