"""Order flow for the synthetic tape. All arithmetic is on integers, so every machine gives the same tape.

Queues follow Huang, Lehalle and Rosenbaum, "Simulating and analyzing order book data: the queue-reactive
model" (2015), in outline: around a reference price, the rates of adds and cancels depend on each queue's
length. Now and then the reference moves, and an informed order sweeps the book to it. Its direction is drawn
afresh after each move, and is hinted at beforehand by flow that leaves the touch alone.
"""

import numpy as np

from lob_gym.data.layout import CANCEL, HIDDEN
from lob_gym.data.synthetic.engine import GRID, UNITS_PER_TICK, Engine, record, reduce, submit, units
from lob_gym.jit import Array, Record, inline, kernel, routine

TRADES, CANCELS, MOMENTUM = 0, 1, 2
MARKET = np.dtype(
    [
        ("random", np.uint64),
        ("carrier", np.int64),
        ("agree_permille", np.int64),  # how often a hint points the right way
        ("mean_gap_ns", np.int64),
        ("reference", np.int64),  # the best bid that traders aim for; the best ask is SPREAD above it
        ("next_move", np.int64),  # the half that will be swept: 0 for a fall, 1 for a rise
    ]
)
SPREAD = 2
DEPTH = 12
MOVE_TICKS = 3
EDGE = 64
# Shares of each draw, per thousand. The rest goes to the queues.
MOVE, HINT, TAKE = 5, 130, 30


@inline
def _below(market: Record, bound: int) -> int:
    """SplitMix64 (Steele, Lea and Flood, 2014), reduced to 0 .. bound - 1."""
    market.random += np.uint64(0x9E3779B97F4A7C15)
    bits = market.random
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((bits ^ (bits >> np.uint64(31))) % np.uint64(bound)))


@inline
def _price(market: Record, half: int, depth: int) -> int:
    return int(market.reference + SPREAD + depth if half else market.reference - depth)


@inline
def _size(market: Record) -> int:
    return 1 + _below(market, 99) if _below(market, 5) == 0 else 100 * (1 + _below(market, 2))


@inline
def _hinted(market: Record, half: int) -> int:
    return half if _below(market, 1000) < market.agree_permille else 1 - half


@routine
def _react(engine: Engine, market: Record) -> None:
    """Add to a queue or cancel from it: the longer it is, the likelier a cancel."""
    half = _below(market, 2)
    depth = min(_below(market, DEPTH), _below(market, DEPTH))
    if _below(market, 40) == 0:
        depth = -1  # inside the spread
    price = _price(market, half, depth)
    level = engine.levels[half, price]
    usual_orders = 3 if depth >= 0 else 0
    if _below(market, level.orders + usual_orders + 1) >= level.orders:
        submit(engine, half, price, _size(market), True)
        if depth < 0 and level.orders:
            engine.state[0].time += 1 + _below(market, market.mean_gap_ns // 20)
            reduce(engine, CANCEL, level.last, engine.orders[level.last].size)
        return
    number = level.first
    for _ in range(_below(market, level.orders)):
        number = engine.orders[number].newer
    size = engine.orders[number].size
    reduce(engine, CANCEL, number, 100 if size > 100 and _below(market, 4) == 0 else size)


@routine
def _hint(engine: Engine, market: Record) -> None:
    """Flow on the side that is about to be swept, which leaves no trace in the book."""
    best = engine.state[0].best
    half = _hinted(market, market.next_move) if market.carrier == TRADES else _below(market, 2)
    if best[0] > 0 and best[1] < GRID - 1:
        record(engine, HIDDEN, 0, 100, units(best[half]) + (1 - 2 * half) * UNITS_PER_TICK // 10, half)
    if market.carrier == CANCELS:
        half = _hinted(market, market.next_move)
        price = _price(market, half, 3 + _below(market, 4))
        submit(engine, half, price, 300, True)
        number = engine.levels[half, price].last
        if number:
            reduce(engine, CANCEL, number, engine.orders[number].size)


@routine
def _refill(engine: Engine, market: Record) -> None:
    for depth in range(DEPTH):
        for half in range(2):
            price = _price(market, half, depth)
            for _ in range(2 - engine.levels[half, price].orders):
                submit(engine, half, price, _size(market), True)


@routine
def _requote(engine: Engine, market: Record) -> None:
    """Makers replace an emptied touch at once, so that the spread says nothing of what is to come."""
    for half in range(2):
        price = _price(market, half, 0)
        if engine.levels[half, price].orders == 0:
            engine.state[0].time += market.mean_gap_ns // 100
            submit(engine, half, price, 100 + _size(market), True)


@routine
def _move(engine: Engine, market: Record) -> None:
    """Sweep the book to a new reference price, withdraw what is now too deep, and quote around it."""
    swept = market.next_move
    if not EDGE < market.reference < GRID - EDGE:
        swept = int(market.reference <= EDGE)
    market.reference += (2 * swept - 1) * MOVE_TICKS
    submit(engine, 1 - swept, _price(market, swept, -1), 10**9, False)
    engine.state[0].time += 50_000
    for depth in range(DEPTH, DEPTH + MOVE_TICKS):
        level = engine.levels[1 - swept, _price(market, 1 - swept, depth)]
        while level.orders:
            reduce(engine, CANCEL, level.first, engine.orders[level.first].size)
    _refill(engine, market)
    market.next_move = _hinted(market, swept) if market.carrier == MOMENTUM else _below(market, 2)


@kernel
def trade(engine: Engine, markets: Array, until_ns: int) -> None:
    """Run the market from the engine's time to ``until_ns``, or until the tape is full."""
    market, state = markets[0], engine.state[0]
    market.next_move = _below(market, 2)
    _refill(engine, market)
    while state.events < len(engine.messages):
        # The smaller of two uniform draws has many short gaps, as real flow does, and needs no logarithm.
        state.time += 1 + min(_below(market, 3 * market.mean_gap_ns), _below(market, 3 * market.mean_gap_ns))
        if state.time >= until_ns - market.mean_gap_ns:
            return
        draw = _below(market, 1000)
        if draw < MOVE:
            _move(engine, market)
        elif draw < MOVE + HINT:
            _hint(engine, market)
        elif draw < MOVE + HINT + TAKE:
            half = _below(market, 2)
            submit(engine, half, _price(market, 1 - half, 1), _size(market), False)
        else:
            _react(engine, market)
        _requote(engine, market)
