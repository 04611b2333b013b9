"""The built-in features' kernels. Each fills one row per event, for a buyer, from that event and earlier ones.

A window is the last ``lookback`` events. Its sums are kept in integers, so a row depends on its window alone.
"""

from typing import NamedTuple

import numpy as np

from lob_gym.data.layout import ASKS, BIDS, CANCEL, DELETE, EXECUTE, HIDDEN, NS, PRICE, SIZE
from lob_gym.jit import Array, inline, kernel
from lob_gym.tick_grid import tick_above


class Inputs(NamedTuple):
    events: Array
    book: Array
    lot: int
    tick: int
    low_tick: int
    boundary: int
    size_step: float


@inline
def _tick(tape: Inputs, i: int) -> int:
    return tick_above(tape, tape.events[i].bid)


@inline
def _spread(events: Array, i: int) -> int:
    return int(events[i].ask - events[i].bid) if i >= 0 else 0


@kernel
def spread(tape: Inputs, lookback: int, out: Array) -> None:
    total = 0
    for i in range(len(out)):
        now = _spread(tape.events, i)
        total += now - _spread(tape.events, i - lookback)
        out[i, 0] = now / _tick(tape, i)
        out[i, 1] = (now - total / min(i + 1, lookback)) / _tick(tape, i)


@inline
def _imbalance(book: Array, i: int, depth: int) -> float:
    bids = asks = 0
    for level in range(min(depth, book.shape[2])):
        bids += book[i, BIDS, level, SIZE]
        asks += book[i, ASKS, level, SIZE]
    return (bids - asks) / max(bids + asks, 1)


@kernel
def imbalance(tape: Inputs, lookback: int, out: Array) -> None:
    """Gould and Bonart, "Queue imbalance as a one-tick-ahead price predictor" (2016)."""
    for i in range(len(out)):
        out[i, 0], out[i, 1] = _imbalance(tape.book, i, 1), _imbalance(tape.book, i, 5)


@kernel
def microprice(tape: Inputs, lookback: int, out: Array) -> None:
    """The weighted mid, which Stoikov's "The micro-price" (2018) takes as its starting point."""
    for i in range(len(out)):
        out[i, 0] = _imbalance(tape.book, i, 1) * _spread(tape.events, i) / (2 * _tick(tape, i))


@inline
def side_flow(tape: Inputs, i: int, half: int) -> int:
    """The net shares that the event brings to one side's best price."""
    if i < 1 or not (tape.events[i].quoted and tape.events[i - 1].quoted):
        return 0
    now, before = tape.book[i, half, 0], tape.book[i - 1, half, 0]
    gained = (1 - 2 * half) * (now[PRICE] - before[PRICE])
    return int(now[SIZE] * (gained >= 0) - before[SIZE] * (gained <= 0))


@inline
def _touch_flow(tape: Inputs, i: int) -> tuple[int, int]:
    """The event's net shares in favour of a rise, and the depth at the touch after it."""
    if i < 1 or not (tape.events[i].quoted and tape.events[i - 1].quoted):
        return 0, 0
    depth = tape.book[i, BIDS, 0, SIZE] + tape.book[i, ASKS, 0, SIZE]
    return side_flow(tape, i, BIDS) - side_flow(tape, i, ASKS), int(depth)


@kernel
def order_flow(tape: Inputs, lookback: int, out: Array) -> None:
    """Cont, Kukanov and Stoikov, "The price impact of order book events" (2014)."""
    flow = depth = 0
    for i in range(len(out)):
        new, old = _touch_flow(tape, i), _touch_flow(tape, i - lookback)
        flow, depth = flow + new[0] - old[0], depth + new[1] - old[1]
        out[i, 0] = np.arcsinh(np.float32(flow * 2.0 * min(i + 1, lookback) / max(depth, 1)))


@inline
def _cancels(events: Array, i: int) -> tuple[int, int, int]:
    """The event's shares if it is of a visible order, if it cancels, and signed if it cancels."""
    if i < 0 or events[i].kind > EXECUTE:
        return 0, 0, 0
    event = events[i]
    cancelled = event.size * (CANCEL <= event.kind <= DELETE)
    return int(event.size), int(cancelled), int(-event.side * cancelled)


@kernel
def cancel_rate(tape: Inputs, lookback: int, out: Array) -> None:
    shares = cancelled = net = 0
    for i in range(len(out)):
        new, old = _cancels(tape.events, i), _cancels(tape.events, i - lookback)
        shares, cancelled, net = shares + new[0] - old[0], cancelled + new[1] - old[1], net + new[2] - old[2]
        out[i, 0], out[i, 1] = cancelled / max(shares, 1), net / max(cancelled, 1)


@inline
def _mid2_move(events: Array, i: int) -> int:
    if i < 1 or events[i - 1].bid == 0:
        return 0
    return int(events[i].bid + events[i].ask - events[i - 1].bid - events[i - 1].ask)


@kernel
def volatility(tape: Inputs, lookback: int, out: Array) -> None:
    """Realised volatility (Andersen and Bollerslev, 1998), in event time."""
    squares, largest = 0, 10**8  # a larger move could overflow the sum
    for i in range(len(out)):
        new, old = abs(_mid2_move(tape.events, i)), abs(_mid2_move(tape.events, i - lookback))
        squares += min(new, largest) ** 2 - min(old, largest) ** 2
        out[i, 0] = np.sqrt(squares) / (2 * _tick(tape, i))
        out[i, 1] = np.log1p(np.float32((tape.events[i].time - tape.events[max(i - lookback, 0)].time) / NS))


@inline
def starts_trade(events: Array, i: int) -> bool:
    """Whether the event is a trade that does not continue the market order of the event before."""
    event, before = events[i], events[max(i - 1, 0)]
    same = (
        i > 0 and EXECUTE <= before.kind <= HIDDEN and before.time == event.time and before.side == event.side
    )
    return bool(EXECUTE <= event.kind <= HIDDEN and not same)


@inline
def _trade(events: Array, i: int) -> tuple[int, int]:
    """The taker's signed shares; and their sign, unless the event continues the same market order."""
    if i < 0 or not EXECUTE <= events[i].kind <= HIDDEN:
        return 0, 0
    return int(-events[i].side * events[i].size), int(-events[i].side) if starts_trade(events, i) else 0


@kernel
def trade_flow(tape: Inputs, lookback: int, out: Array) -> None:
    """Trade imbalance by volume and by count (Chordia and Subrahmanyam, 2004), damped when trades are few."""
    net = volume = signs = orders = 0
    for i in range(len(out)):
        new, old = _trade(tape.events, i), _trade(tape.events, i - lookback)
        net, volume = net + new[0] - old[0], volume + abs(new[0]) - abs(old[0])
        signs, orders = signs + new[1] - old[1], orders + abs(new[1]) - abs(old[1])
        out[i, 0], out[i, 1] = net / (volume + tape.lot), signs / (orders + 1)


@kernel
def volume(tape: Inputs, lookback: int, out: Array) -> None:
    window = minute = oldest = 0
    for i in range(len(out)):
        new = abs(_trade(tape.events, i)[0])
        window, minute = window + new - abs(_trade(tape.events, i - lookback)[0]), minute + new
        while tape.events[oldest].time <= tape.events[i].time - 60 * NS:
            minute, oldest = minute - abs(_trade(tape.events, oldest)[0]), oldest + 1
        out[i, 0], out[i, 1] = np.log1p(window * tape.size_step), np.log1p(minute * tape.size_step)


@kernel
def momentum(tape: Inputs, lookback: int, out: Array) -> None:
    move2 = 0
    for i in range(len(out)):
        move2 += _mid2_move(tape.events, i) - _mid2_move(tape.events, i - lookback)
        out[i, 0] = move2 / (2 * _tick(tape, i))
