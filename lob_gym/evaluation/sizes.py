"""Compares how real and simulated resting orders fill, by their size."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.layout import EXECUTE, NS
from lob_gym.evaluation.sampling import spread_episodes
from lob_gym.sim import Action, Market, Simulator, Task

LOTS = (1, 3, 10, 30, 100)
"""The sizes that are compared."""
WITHIN_NS = NS
FEWEST_ORDERS = 10
_SIZE_FACTOR = 1.75
"""A real order belongs to a size if it is within this factor of it."""
_TASK = Task(horizon=60.0, multiplier=1)
_STARTS = 1000


@dataclass(frozen=True)
class SizeFills:
    """How much of an order at the best price fills within a second of its first fill.

    Attributes:
        size: The orders' size, in the instrument's units.
        orders: How many real orders of about that size began to fill.
        real: The mean fraction of those that filled within the second.
        simulated: The same for simulated orders.
    """

    size: float
    orders: int
    real: float
    simulated: float


def fills_by_size(tape: Tape) -> list[SizeFills]:
    """Compare real and simulated resting orders, at each size of which a tape has enough.

    Args:
        tape: One with order ids. Any other gives no rows.

    Returns:
        A row for each size, from the smallest up.

    Example:
        >>> from lob_gym import Synthetic
        >>> from lob_gym.evaluation.sizes import fills_by_size
        >>> fills_by_size(Synthetic(seconds=600).generate())[0].size
        100.0
    """
    real_sizes, real_fractions = _real_fills(tape)
    market = Market(tape, "all")
    if not len(market.starts(_TASK)):
        return []
    rows = []
    for lots in LOTS:
        units = lots * tape.info.lot
        is_alike = (real_sizes >= units / _SIZE_FACTOR) & (real_sizes <= units * _SIZE_FACTOR)
        real = real_fractions[is_alike]
        if len(real) < FEWEST_ORDERS:
            continue
        size = tape.info.quantity(units)
        simulated = _simulated_fills(Simulator(market, dataclasses.replace(_TASK, size=size)))
        if len(simulated) >= FEWEST_ORDERS:
            rows.append(SizeFills(size, len(real), float(real.mean()), float(simulated.mean())))
    return rows


def _real_fills(tape: Tape) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Give the size of each order that joined or made the best price and then traded, and the fraction filled soon."""
    from_ns, until_ns = tape.span_ns
    events = tape.events[: tape.count_until(until_ns)]
    trades = events[(events["kind"] == EXECUTE) & (events["born"] >= 0)]
    adds = events[trades["born"]]
    was_at_touch = adds["price"] == np.where(adds["side"] > 0, adds["bid"], adds["ask"])
    trades = trades[was_at_touch & (adds["time"] >= from_ns)]
    sizes = events["size"][np.unique(trades["born"])].astype(np.int64)
    return sizes, _filled_soon(trades["born"], trades["time"], trades["size"]) / sizes


def _simulated_fills(simulator: Simulator) -> NDArray[np.float64]:
    """Give the fraction filled soon of each simulated order that joined the best price and then traded."""
    fills = simulator.fills(spread_episodes(simulator, _STARTS), Action.JOIN)
    passive = fills["passive"]
    filled = _filled_soon(fills["episode"][passive], fills["time_ns"][passive], fills["size"][passive])
    return filled / simulator.task.quantity


def _filled_soon(
    orders: NDArray[Any], times_ns: NDArray[np.int64], sizes: NDArray[Any]
) -> NDArray[np.float64]:
    """Sum each order's fills within ``WITHIN_NS`` of its first. The arguments describe the fills, in time order."""
    _, first_fills, order_of_fill = np.unique(orders, return_index=True, return_inverse=True)
    is_soon = times_ns <= times_ns[first_fills][order_of_fill] + WITHIN_NS
    return np.bincount(order_of_fill, sizes * is_soon).astype(np.float64)
