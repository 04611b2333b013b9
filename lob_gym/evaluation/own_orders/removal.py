"""Takes real orders out of a tape's book, so that a replay of one does not queue behind the order itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.layout import EXECUTE, PRICE, SIZE
from lob_gym.evaluation.own_orders.finding import Sighting
from lob_gym.evaluation.own_orders.placing import PlacedOrder


def without_orders(tape: Tape, found: Sequence[tuple[PlacedOrder, Sighting | None]]) -> Tape:
    """Make the tape on which these orders never rested.

    Their trades stay, as whoever traded with them would still have come, and would have met the next in the queue.
    """
    resting = [(order, sighting) for order, sighting in found if sighting and sighting.add is not None]
    if not resting:
        return tape
    events = tape.events.copy()
    book = tape.book.copy()
    for order, sighting in resting:
        _subtract(tape, events, book, order, sighting)
    for half in range(2):
        _close_gaps(tape, book[:, half], 1 - 2 * half)
    rows = np.flatnonzero((events["size"] > 0) | (tape.events["size"] == 0))
    received_ns = tape.received_ns[rows] if len(tape.received_ns) else tape.received_ns
    return Tape(tape.info, events[rows], tape.order_ids[rows], book[rows], tape.outages_ns, received_ns)


def _subtract(
    tape: Tape, events: NDArray[Any], book: NDArray[Any], order: PlacedOrder, sighting: Sighting
) -> None:
    """Take an order's size off its own events, and off its level for as long as it rested."""
    assert sighting.add is not None
    left = order.size - sighting.taken
    events["size"][sighting.add] -= left
    side = book[:, (1 - order.sign) // 2]
    row = sighting.add
    for end, size in sighting.removals.items():
        _shrink_level(side[row:end], order.limit, left)
        if events["kind"][end] != EXECUTE:
            events["size"][end] -= size
        left -= size
        row = end
    if left > 0:  # the tape does not show its end, so its cancel is taken to be as quick as it was
        end = len(tape)
        if order.cancel_ns is not None:
            end = tape.count_until(order.cancel_ns + sighting.arrived_ns - order.sent_ns)
        _shrink_level(side[row:end], order.limit, left)


def _shrink_level(side: NDArray[Any], price: int | None, size: int) -> None:
    sizes = side[..., SIZE]
    is_level = side[..., PRICE] == price
    sizes[is_level] = np.maximum(sizes[is_level] - size, 0)


def _close_gaps(tape: Tape, side: NDArray[Any], sign: int) -> None:
    """Move up the levels behind each that has been emptied, given one side as [event, level, price | size].

    An empty last level would say that nothing lies deeper. So a side that was full is filled again with assumed levels,
    a tick apart, which claims of no price that its queue is empty.
    """
    rows = np.flatnonzero(((side[..., SIZE] == 0) & (side[..., PRICE] > 0)).any(axis=1))
    levels = side[rows]
    deepest = levels[:, -1, PRICE].astype(np.int64)
    order = np.argsort(levels[..., SIZE] == 0, axis=1, kind="stable")
    levels = np.take_along_axis(levels, order[..., None], axis=1)
    is_empty = levels[..., SIZE] == 0
    assumed = deepest[:, None] - sign * np.cumsum(is_empty, axis=1) * tape.ticks.at(deepest)[:, None]
    is_assumed = is_empty & (deepest[:, None] > 0) & (assumed > 0)
    levels[..., PRICE] = np.where(is_empty, assumed * is_assumed, levels[..., PRICE])
    levels[..., SIZE] = np.where(is_assumed, tape.info.unseen_size, levels[..., SIZE])
    side[rows] = levels
