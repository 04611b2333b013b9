"""What real orders cost, and what a policy would have cost on the same orders, to the same deadline.

Both are the implementation shortfall against the mid when the order was sent, with the task's fees. A real order's
fills up to the task's deadline count. The rest crosses the book then, just as a policy's does. A deadline at the real
order's own end would depend on how the market went, and so flatter whoever cancels when the price runs away.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.evaluation.own_orders.finding import Sighting
from lob_gym.evaluation.own_orders.placing import PlacedOrder, mid_at, number_blocks
from lob_gym.evaluation.own_orders.real import RealOrders
from lob_gym.evaluation.statistics import Estimate, estimate
from lob_gym.sim import Records, Simulator
from lob_gym.sim.given_orders import GIVEN_ORDER, NO_LIMIT, fees_of, play_given_orders
from lob_gym.sim.market import can_start
from lob_gym.tasks.task import Task

Play: TypeAlias = Callable[[Simulator, Records], NDArray[np.float64]]
"""Plays a policy on some episodes, and gives the shortfall of each in bps."""
_FILL = np.dtype([("order", np.intp), ("size", np.int64), ("price", np.float64), ("is_taker", np.bool_)])


@dataclass(frozen=True)
class Costs:
    """A policy against the real orders, in bps. Each order counts once, whatever its size.

    Attributes:
        policy: The policy's name.
        task: What it played, but for the size, which was each order's own.
        real_bps: For each of the orders, its cost; NaN if it is left out.
        policy_bps: The same for the policy.
        real: The mean cost of the real orders.
        simulated: The mean cost of the policy.
        saving: How much less the policy cost, paired over blocks of time.
        completed_share: The mean share of a real order that was unfilled at the deadline, and was crossed there.
    """

    policy: str
    task: Task
    real_bps: NDArray[np.float64]
    policy_bps: NDArray[np.float64]
    real: Estimate
    simulated: Estimate
    saving: Estimate
    completed_share: float

    @property
    def count(self) -> int:
        """The number of orders that are compared."""
        return int(np.isfinite(self.real_bps).sum())


def compare_costs(
    real: RealOrders, simulator: Simulator, name: str, play: Play, is_seen: NDArray[np.bool_]
) -> tuple[Costs | None, Counter[str]]:
    """Compare a policy with the real orders.

    Args:
        real: The orders.
        simulator: The task, on all of the data without the orders.
        name: The policy's name.
        play: Plays the policy.
        is_seen: For each order, whether the policy was fitted on its time or a later one.

    Returns:
        The costs, unless every order is left out; and how many are left out, by the reason.
    """
    task = simulator.task
    if task.reward != "shortfall":
        raise SettingError("real orders are compared by their shortfall, so the task's reward must be that")
    segments = simulator.market.segments
    places = {_key_of(segment.tape): place for place, segment in enumerate(segments)}
    episodes = simulator.episodes_at(np.zeros(len(real), np.int64))
    episodes["sign"] = real.column("sign")
    episodes["start_ns"] = real.column("sent_ns")
    sizes = np.zeros(len(real))
    real_bps = np.full(len(real), np.nan)
    completed = np.zeros(len(real))
    left_out: Counter[str] = Counter()
    for tape, on_tape in real.by_tape():
        place = places[_key_of(real.dataset[tape])]
        numbers = np.array(on_tape)
        has_time = can_start(segments[place], episodes["start_ns"][numbers], task.span_ns)
        left_out["from times that the policy was fitted on, or earlier"] += int(is_seen[numbers].sum())
        left_out["too near a halt, a break or the end"] += int((~is_seen[numbers] & ~has_time).sum())
        numbers = numbers[~is_seen[numbers] & has_time]
        episodes["tape"][numbers] = place
        sizes[numbers] = [segments[place].tape.info.quantity(real.orders[number].size) for number in numbers]
        real_bps[numbers], completed[numbers] = _cost_real_orders(real, numbers, segments[place].tape, task)
        left_out["crossed at a price that the table does not give"] += int(np.isnan(real_bps[numbers]).sum())
    compared = np.flatnonzero(np.isfinite(real_bps))
    if not len(compared):
        return None, +left_out

    policy_bps = np.full(len(real), np.nan)
    for size in np.unique(sizes[compared]).tolist():
        numbers = compared[sizes[compared] == size]
        policy_bps[numbers] = play(simulator.but(size=size), episodes[numbers])
    blocks = number_blocks([real.orders[number] for number in compared], real.dataset, task.horizon_ns)
    costs = Costs(
        name,
        task,
        real_bps,
        policy_bps,
        real=estimate(real_bps[compared], blocks),
        simulated=estimate(policy_bps[compared], blocks),
        saving=estimate((real_bps - policy_bps)[compared], blocks),
        completed_share=float(completed[compared].mean()),
    )
    return costs, +left_out


def _key_of(tape: Tape) -> tuple[object, ...]:
    """Name a tape in a way that taking orders out of it does not change."""
    info = tape.info
    return info.venue, info.ticker, info.date, info.open_ns, info.close_ns


def _cost_real_orders(
    real: RealOrders, numbers: NDArray[np.intp], tape: Tape, task: Task
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give the shortfall in bps of some orders of one tape, and the share of each that is crossed at the deadline."""
    orders = [real.orders[number] for number in numbers]
    rests = np.zeros(len(orders), GIVEN_ORDER)
    counted = []
    for place, order in enumerate(orders):
        deadline_ns = order.sent_ns + task.horizon_ns
        unfilled = order.size
        for time_ns, size, price, is_taker in _list_fills(tape, order, real.sightings[numbers[place]]):
            if time_ns <= deadline_ns:
                counted.append((place, size, price, is_taker))
                unfilled -= size
        rests[place] = order.sign, NO_LIMIT, unfilled, deadline_ns, deadline_ns
    fills = np.array(counted, _FILL)
    fees = fees_of(tape, task, fills["price"], fills["is_taker"])
    paid = np.zeros(len(orders))
    np.add.at(paid, fills["order"], fills["size"] * (rests["sign"][fills["order"]] * fills["price"] + fees))
    has_rest = rests["size"] > 0
    paid[has_rest] += play_given_orders(tape, task, rests[has_rest])["paid"]
    sizes = np.array([order.size for order in orders], np.float64)
    values = sizes * [mid_at(tape, order.sent_ns) for order in orders]
    return (paid - rests["sign"] * values) / values * 1e4, rests["size"] / sizes


def _list_fills(
    tape: Tape, order: PlacedOrder, sighting: Sighting | None
) -> list[tuple[int, int, float, bool]]:
    """List each fill's time, size and price, and whether it took. A price that nobody knows is NaN."""
    limit = np.nan if order.limit is None else float(order.limit)
    if sighting and sighting.taken + sum(size for _, size in sighting.fills) == order.filled:
        fills = [(time_ns, size, limit, False) for time_ns, size in sighting.fills]
        if sighting.taken:
            # The table's prices may be averages, so that of the part that took is what the resting part leaves.
            value = sum(fill.size * (fill.price or np.nan) for fill in order.fills)
            rested_value = sum(size * limit for _, size in sighting.fills)
            fills.append((sighting.arrived_ns, sighting.taken, (value - rested_value) / sighting.taken, True))
        return fills
    seen = tape.events[tape.count_until(order.sent_ns) - 1]
    far = int(seen["ask"] if order.sign > 0 else seen["bid"])
    took = order.limit is None or order.sign * order.limit >= order.sign * far
    return [
        (fill.time_ns, fill.size, fill.price or (np.nan if took else limit), took) for fill in order.fills
    ]
