import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lob_gym import View
from lob_gym.data.layout import NS
from lob_gym.sim import BUILT_IN, Rollout
from lob_gym.tasks.slots import HISTORY, PAST_FIELDS
from tests.sim.tapes import BUY, SELL, Script


@given(
    st.integers(0, 130),
    st.sampled_from([1, 10, 50]),
    st.sampled_from([PAST_FIELDS, ("REWARD",)]),
    st.sets(st.integers(0, 129), max_size=3),
    st.booleans(),
)
def test_history_shows_the_latest_known_outcomes_newest_first(count, length, fields, unknown, every_slot):
    script = Script()
    script.add(BUY, 998, 100)
    script.add(SELL, 1002, 100)
    simulator = script.simulator()
    batch = simulator.begin(simulator.episodes(1.0))
    outcomes = np.zeros(count, batch.outcomes.dtype)
    outcomes["done"] = 1
    outcomes["start_ns"] = outcomes["episode_return"] = 1 + np.arange(count)
    outcomes["known_ns"] = NS + np.isin(np.arange(count), list(unknown))
    rollout = Rollout(
        batch, View(history=length, history_fields=fields), BUILT_IN.slots if every_slot else None
    )
    rollout.recall(outcomes)
    row = rollout.observe()[0]
    shown = [value for name, value in zip(rollout.slots, row, strict=True) if name.startswith("past_reward")]
    expected = [number + 1 for number in range(count)[::-1][:HISTORY] if number not in unknown][:length]
    assert shown == expected + [0] * (len(shown) - len(expected))
