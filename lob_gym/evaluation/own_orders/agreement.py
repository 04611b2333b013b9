"""Replays real orders under each queue model and latency, and counts how often the simulator agrees with them."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.layout import NS
from lob_gym.evaluation.own_orders.finding import LONGEST_DELAY_NS
from lob_gym.evaluation.own_orders.placing import number_blocks
from lob_gym.evaluation.own_orders.real import RealOrders
from lob_gym.evaluation.own_orders.removal import without_orders
from lob_gym.evaluation.statistics import Estimate, estimate
from lob_gym.sim import Records
from lob_gym.sim.given_orders import GIVEN_ORDER, NO_LIMIT, ORDER_RESULT, play_given_orders
from lob_gym.tasks.task import Queue, Task


@dataclass(frozen=True)
class Agreement:
    """How often the simulator agreed with the real orders, under one queue model and one latency.

    Attributes:
        queue: The queue model.
        latency: In seconds; or ``None`` for each order's own, as the data shows it.
        same_fate: The share of orders that first filled when the real one did, or that stayed unfilled as it did.
        too_early: The share that filled sooner than the real one, or when that never did. These flatter a result.
        too_late: The share that filled later than the real one, or never when that did.
        same_filled: The share that agree on whether anything filled.
        same_quantity: The share that filled just as much as the real one.
        behind_best: How much lower ``same_fate`` is than in the best row, paired over blocks of time.
    """

    queue: Queue
    latency: float | None
    same_fate: float
    too_early: float
    too_late: float
    same_filled: float
    same_quantity: float
    behind_best: Estimate

    @property
    def is_worse(self) -> bool:
        """Whether these orders show that the best row agrees more often than this one."""
        return self.behind_best.margin is not None and self.behind_best.mean > self.behind_best.margin


def measure_agreement(
    real: RealOrders, task: Task, latencies: Sequence[float], tolerance: float
) -> list[Agreement]:
    """Give a row for each queue model that the data allows, and each latency.

    Args:
        real: The orders.
        task: Its horizon sets the least length of a block of time.
        latencies: In seconds. If any order was found in the data, the orders' own latencies are tried too.
        tolerance: The seconds by which two times may differ and still count as the same.
    """
    tolerance_ns = round(tolerance * NS)
    has_ids = all(real.dataset[tape].info.order_ids for tape, _ in real.by_tape())
    queues = [queue for queue in get_args(Queue) if has_ids or queue != "fifo"]
    tried: list[float | None] = [None, *latencies] if len(real.delays_ns) else [*latencies]
    given = {latency: _time_orders(real, latency, tolerance_ns) for latency in tried}
    results = {(queue, latency): np.zeros(len(real), ORDER_RESULT) for queue in queues for latency in tried}
    last_ns = np.max([orders["leaves_ns"] for orders in given.values()], axis=0)
    for tape, on_tape in real.by_tape():
        for numbers in _separate(real, on_tape, last_ns):
            found = [(real.orders[number], real.sightings[number]) for number in numbers]
            cleared = without_orders(real.dataset[tape], found)
            for (queue, latency), result in results.items():
                modelled = dataclasses.replace(task, queue=queue)
                result[numbers] = play_given_orders(cleared, modelled, given[latency][numbers])

    filled = real.column("filled")
    first_fills_ns = np.array([min(real.fill_times_ns(number), default=0) for number in range(len(real))])
    lateness = {
        key: _compare(result, filled, first_fills_ns, tolerance_ns) for key, result in results.items()
    }
    best_is_same = max((signs == 0 for signs in lateness.values()), key=np.count_nonzero)
    blocks = number_blocks(real.orders, real.dataset, task.horizon_ns)
    rows = []
    for (queue, latency), result in results.items():
        signs = lateness[queue, latency]
        row = Agreement(
            queue,
            latency,
            same_fate=float(np.mean(signs == 0)),
            too_early=float(np.mean(signs < 0)),
            too_late=float(np.mean(signs > 0)),
            same_filled=float(np.mean((result["filled"] > 0) == (filled > 0))),
            same_quantity=float(np.mean(result["filled"] == filled)),
            behind_best=estimate(best_is_same.astype(float) - (signs == 0), blocks),
        )
        rows.append(row)
    return rows


def _compare(
    results: Records, filled: NDArray[np.int64], first_fills_ns: NDArray[np.int64], tolerance_ns: int
) -> NDArray[np.int64]:
    """Give -1 for each replay that first filled too early, 1 for one that was too late, and otherwise 0."""
    never_ns = 2**61
    real_ns = np.where(filled > 0, first_fills_ns, never_ns)
    gaps_ns = np.where(results["filled"] > 0, results["first_fill_ns"], never_ns) - real_ns
    return np.asarray(np.sign(gaps_ns) * (np.abs(gaps_ns) > tolerance_ns))


def _time_orders(real: RealOrders, latency: float | None, tolerance_ns: int) -> Records:
    """Work out when each order and its cancel arrive. Under their own latencies, one not found has the median."""
    usual_ns = round(np.median(real.delays_ns) if latency is None else latency * NS)
    given = np.zeros(len(real), GIVEN_ORDER)
    for number, order in enumerate(real.orders):
        sighting = real.sightings[number] if latency is None else None
        delay_ns = usual_ns
        if sighting:
            delay_ns = sighting.arrived_ns - order.sent_ns
            if sighting.taken:  # it must come before its own trades, which are on the tape
                delay_ns -= 1
        end_ns = _find_end_ns(real.dataset[order.tape], order.sent_ns)
        if sighting and sighting.cancelled_ns is not None:
            leaves_ns = sighting.cancelled_ns
        elif order.cancel_ns is not None:
            leaves_ns = order.cancel_ns + delay_ns
        elif order.filled == order.size:  # nobody knows how much longer it would have been left
            leaves_ns = max(real.fill_times_ns(number)) + tolerance_ns
        else:
            leaves_ns = end_ns
        limit = NO_LIMIT if order.limit is None else order.sign * order.limit
        given[number] = (
            order.sign,
            limit,
            order.size,
            min(order.sent_ns + delay_ns, end_ns),
            min(leaves_ns, end_ns),
        )
    return given


def _find_end_ns(tape: Tape, time_ns: int) -> int:
    """Find the next halt or break after a time, or else the end of the tape's hours."""
    pauses_ns = np.append(tape.halts_ns[:, 0], tape.breaks_ns[:, 0])
    return int(pauses_ns[pauses_ns > time_ns].min(initial=tape.span_ns[1]))


def _separate(real: RealOrders, numbers: Sequence[int], last_ns: NDArray[np.int64]) -> list[list[int]]:
    """Deal one tape's orders into groups, in none of which two share a queue.

    Each group gets a tape without its own orders. An order must still queue behind the user's earlier ones.
    """
    groups: list[list[int]] = []
    free_ns: defaultdict[tuple[int, int, int | None], int] = defaultdict(int)
    for number in numbers:
        order = real.orders[number]
        group = 0
        while order.limit is not None and free_ns[group, order.sign, order.limit] > order.sent_ns:
            group += 1
        free_ns[group, order.sign, order.limit] = int(last_ns[number]) + LONGEST_DELAY_NS
        if group == len(groups):
            groups.append([])
        groups[group].append(number)
    return groups
