"""Plays orders that have prices, sizes and times of their own, such as a user's real ones."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.sim.kernels.given_orders import play_orders
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.sim.kernels.state import LANE
from lob_gym.sim.market import Market, Records
from lob_gym.sim.simulator import Simulator
from lob_gym.sim.units import tape_record
from lob_gym.tasks.task import FEE_SETTINGS, Task

NO_LIMIT = UNBOUNDED
"""The signed limit of a market order."""
GIVEN_ORDER = np.dtype([(name, np.int64) for name in ("sign", "limit", "size", "arrives_ns", "leaves_ns")])
"""An order in a tape's integers, with its limit times its sign, and the times at which it and its cancel arrive."""
ORDER_RESULT = np.dtype([("filled", np.int64), ("first_fill_ns", np.int64), ("paid", np.float64)])
"""What became of it. ``paid`` is the sum of signed price times shares, with the fees."""


def play_given_orders(tape: Tape, task: Task, orders: Records) -> Records:
    """Play each ``GIVEN_ORDER`` alone in plain replay, under a task's queue model and fees, and give its result."""
    if orders.dtype != GIVEN_ORDER or (np.abs(orders["sign"]) != 1).any() or (orders["size"] < 1).any():
        raise SettingError("each given order needs a sign of 1 or -1, and a size above zero")
    kept = {name: getattr(task, name) for name in ("queue", "horizon", "multiplier", *FEE_SETTINGS)}
    plain = dataclasses.replace(Task(size=tape.info.size_step, latency=0.0), **kept)
    simulator = Simulator(Market(tape, "all"), plain)
    results = np.zeros(len(orders), ORDER_RESULT)
    play_orders(simulator.configs, np.zeros(1, LANE), np.ascontiguousarray(orders), results)
    return results


def fees_of(
    tape: Tape, task: Task, prices: NDArray[np.float64], is_taker: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Give the fee for one share of each of some fills, as the simulator would charge it, in integer price units."""
    (record,) = tape_record(tape, dataclasses.replace(task, size=tape.info.size_step))
    tiers = is_taker + 2 * (prices < tape.dollar)
    return np.asarray(record["share_fees"][tiers] + record["value_fees"][tiers] * prices)
