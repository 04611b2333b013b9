import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lob_gym import View
from lob_gym.data.layout import NS
from lob_gym.sim import Observer, all_slots, observing
from lob_gym.sim.layout import HISTORY, OUTCOME, PAST
from lob_gym.sim.slots import PAST_FIELDS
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
    simulator, pasts = script.simulator(), np.zeros(1, PAST)
    for number in range(count):
        outcome = np.zeros(1, OUTCOME)
        outcome["done"], outcome["start_ns"], outcome["episode_return"] = 1, number + 1, number + 1
        outcome["known_ns"] = NS + (number in unknown)
        observing.remember(pasts, outcome)
    observer = Observer(
        simulator, View(history=length, history_fields=fields), all_slots() if every_slot else None
    )
    row = observer.observe(simulator.begin(simulator.episodes(1.0)).sights, pasts)[0]
    shown = [value for name, value in zip(observer.names, row, strict=True) if name.startswith("past_reward")]
    expected = [number + 1 for number in range(count)[::-1][:HISTORY] if number not in unknown][:length]
    assert shown == expected + [0] * (len(shown) - len(expected))
