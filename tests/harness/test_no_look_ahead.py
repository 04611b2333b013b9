"""Rewriting everything after a time changes no observation up to it."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

from harness_factory import HarnessWrapper
from lob_gym import Action, Synthetic
from lob_gym.data.layout import NS
from tests.harness.rewriting import scrambled
from tests.harness.strategies import EVERYTHING

TAPE = Synthetic(seconds=1500).generate()
STARTS = 34_300.0 + 12 * np.arange(70)
"""Closer than the horizon, so that some outcomes are not yet known when the next episode starts."""


def observations(tape, harness, queue, cut):
    """Each observation, with its time, of episodes that start by ``cut``."""
    env = HarnessWrapper(gym.make("LOBExecution-v0", data=tape, split="all", queue=queue), harness)
    plans = np.random.default_rng(0).choice([0, 0, 1, 2, 4, Action.HOLD], (len(STARTS), 10))
    seen = {}
    for number, start in enumerate(STARTS[cut >= STARTS]):
        seen[number, start] = env.reset(options={"time": start, "side": ["buy", "sell"][number % 2]})[0]
        for decision, action in enumerate(plans[number], 1):
            seen[number, start + 3 * decision], _, done, _, _ = env.step(action)
            if done:
                break
    return env.context.slots, seen


@pytest.mark.parametrize("queue", ["conservative", "fifo"])
@pytest.mark.parametrize("lookback", [10, 25, 50, 100, 500])
def test_no_slot_depends_on_the_future(lookback, queue):
    harness = dataclasses.replace(EVERYTHING, lookback=lookback)
    cut = STARTS[-1] + 3 * (lookback % 3)
    other = scrambled(TAPE, int(cut * NS), int((cut + 60) * NS), np.random.default_rng(lookback))
    (slots, real), (_, rewritten) = (observations(tape, harness, queue, cut) for tape in (TAPE, other))
    past = [key for key in real if key[1] <= cut]
    assert past == [key for key in rewritten if key[1] <= cut]
    rows = np.array([real[key] for key in past])
    np.testing.assert_array_equal(rows, [rewritten[key] for key in past])

    # The check has teeth: every slot was in use, and the rewrite does show afterwards.
    assert {name for name, column in zip(slots, rows.T, strict=True) if column.any()} == set(
        harness.compile().shown
    )
    assert all((real[key] != rewritten[key]).any() for key in real if key[1] > cut and key in rewritten)
