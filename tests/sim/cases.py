"""Random tasks for the property tests. Their times fall on the random tapes' grid, so ties are common."""

import numpy as np
from hypothesis import strategies as st

from lob_gym import Market, Simulator, Task
from lob_gym.data.layout import NS
from tests.sim.tapes import random_tape

seeds = st.integers(0, 2**32)
tasks = st.builds(
    Task,
    size=st.sampled_from([1, 30, 100, 400]),
    horizon=st.sampled_from([2.0, 7.0, 12.0]),
    decisions=st.sampled_from([1, 2, 3, 8]),
    latency=st.sampled_from([0.0, 0.001, 0.25, 1.0, 2.0, 4.5, (0.0, 0.6), (0.0, 0.25, 0.25, 2.0)]),
    feed_latency=st.sampled_from([0.0, 0.0, 0.0, 0.25, 1.1, (0.0, 0.4), (0.0, 0.25, 1.5), "recorded"]),
    amend=st.sampled_from([True, True, False]),
    queue=st.sampled_from(["conservative", "fifo", "proportional"]),
    maker_fee=st.sampled_from([None, -0.002]),
    taker_fee=st.sampled_from([None, 0.003]),
    maker_fee_bps=st.sampled_from([None, None, 2]),
    taker_fee_bps=st.sampled_from([None, None, 5]),
    multiplier=st.sampled_from([None, None, 50]),
    reward=st.sampled_from(["shortfall", "shortfall", "markout"]),
)


def random_case(seed, task, count):
    """A simulator on a random tape, episodes on it, and actions as [episode, decision], mostly passive."""
    rng = np.random.default_rng(seed)
    simulator = Simulator(Market(random_tape(seed, (1, 1, 1, 1000, 10**9)[seed % 5]), "all"), task)
    episodes = simulator.episodes_at(rng.integers(simulator.positions, size=count))
    episodes["start_ns"][::2] -= episodes["start_ns"][::2] % (NS // 4)
    episodes["sign"] = rng.choice([1, -1], count)
    chances = np.array([6, 3, 2, 2, 3, 3, 1, 6])
    return simulator, episodes, rng.choice(8, (count, task.decisions), p=chances / chances.sum())


def size_within_table(simulator):
    """The task's size, cut so that the table of used shares has room for each price that it takes."""
    info = simulator.market.tapes[0].info
    return min(simulator.task.size, 12 * info.quantity(info.lot))
