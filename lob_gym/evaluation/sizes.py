"""How resting orders fare by their size: real ones on a tape, beside simulated ones."""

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
WITHIN_NS = NS
FEWEST_ORDERS = 10
_WIDTH = 1.75
"""A real order belongs to a size if it is within this factor of it."""
_TASK = Task(horizon=60.0, multiplier=1)
_STARTS = 1000


@dataclass(frozen=True)
class SizeFills:
    """Of orders that join the best price and begin to fill, the mean fraction filled within ``WITHIN_NS`` of that."""

    size: float
    """In the instrument's units."""
    orders: int
    """How many real orders of about that size began to fill."""
    real: float
    simulated: float


def fills_by_size(tape: Tape) -> list[SizeFills]:
    """Compare real and simulated orders, at each size of which a tape with order ids has enough.

    Args:
        tape: one with order ids. Any other gives no rows.

    Returns:
        A row for each size, from the smallest up.
    """
    sizes, fractions = _real_fills(tape)
    market = Market(tape, "all")
    if not len(market.starts(_TASK)):
        return []
    rows = []
    for lots in LOTS:
        units = lots * tape.info.lot
        alike = (sizes >= units / _WIDTH) & (sizes <= units * _WIDTH)
        if alike.sum() < FEWEST_ORDERS:
            continue
        size = tape.info.quantity(units)
        simulated = _simulated_fills(Simulator(market, dataclasses.replace(_TASK, size=size)))
        if len(simulated) >= FEWEST_ORDERS:
            rows.append(
                SizeFills(size, int(alike.sum()), float(fractions[alike].mean()), float(simulated.mean()))
            )
    return rows


def _real_fills(tape: Tape) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The size of each order that joined or made the best price and then traded, and the fraction that soon did."""
    events = tape.events[: tape.count_until(tape.span_ns[1])]
    trades = events[(events["kind"] == EXECUTE) & (events["born"] >= 0)]
    adds = events[trades["born"]]
    at_touch = adds["price"] == np.where(adds["side"] > 0, adds["bid"], adds["ask"])
    trades = trades[at_touch & (adds["time"] >= tape.span_ns[0])]
    sizes = events["size"][np.unique(trades["born"])].astype(np.int64)
    return sizes, _filled_soon(trades["born"], trades["time"], trades["size"]) / sizes


def _simulated_fills(simulator: Simulator) -> NDArray[np.float64]:
    fills = simulator.fills(spread_episodes(simulator, _STARTS), Action.JOIN)
    rested = fills["passive"]
    filled = _filled_soon(fills["episode"][rested], fills["time_ns"][rested], fills["size"][rested])
    return filled / simulator.task.quantity


def _filled_soon(
    orders: NDArray[Any], times_ns: NDArray[np.int64], sizes: NDArray[Any]
) -> NDArray[np.float64]:
    """For each order in turn, given its fills in time order, the quantity within ``WITHIN_NS`` of the first."""
    _, firsts, owners = np.unique(orders, return_index=True, return_inverse=True)
    soon = times_ns <= times_ns[firsts][owners] + WITHIN_NS
    return np.bincount(owners, sizes * soon).astype(np.float64)
