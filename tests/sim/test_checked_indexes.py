"""Kernels check no bounds, so every public call must."""

import numpy as np
import pytest

from lob_gym import Dataset, Market, SettingError, Simulator, Synthetic, Task, View
from lob_gym.evaluation import spread_episodes
from lob_gym.sim import BUILT_IN, Batch, Observer, Rollout
from lob_gym.sim.lanes import Lanes, SharedLanes
from lob_gym.sim.trace import trace, twin_fills

VIEW = View(features=("SPREAD",), raw_events=True, history=2)


def simulator_of(days, split):
    data = Dataset([Synthetic(seed=k, seconds=300, date=f"2000-01-{k + 3:02}") for k in range(days)])
    return Simulator(Market(data, split), Task(decisions=2))


@pytest.fixture
def batch():
    simulator = simulator_of(4, "train")
    return simulator.begin(spread_episodes(simulator, 4))


@pytest.mark.parametrize("days", [1, 4])
@pytest.mark.parametrize(("own", "other"), [("train", "validation"), ("validation", "train")])
def test_the_states_of_another_split_are_refused_one_and_all(days, own, other):
    simulator, stranger = simulator_of(days, own), simulator_of(days, other)
    states = stranger.begin(spread_episodes(stranger, 4)).agent_states
    for part in (states, states[:1], states[-1:]):
        with pytest.raises(SettingError, match=f"'{own}' split"):
            Observer(simulator, VIEW).observe(part)


@pytest.mark.parametrize(("field", "value"), [("tape", 99), ("tape", -1), ("sign", 9), ("now_ns", 2**62)])
def test_a_state_that_was_tampered_with_is_refused(batch, field, value):
    batch.agent_states[field][3] = value
    with pytest.raises(SettingError, match="state 3"):
        Rollout(batch, VIEW).observe()


@pytest.mark.parametrize("lanes", [[8], [-9], [0.5], [True]])
def test_a_lane_that_does_not_exist_is_refused(batch, lanes):
    rollout, episodes = Rollout(batch, VIEW), spread_episodes(batch.simulator, 1)[:1]
    for call in (
        rollout.observe,
        rollout.begin,
        rollout.remember,
        batch.__getitem__,
        lambda lanes: rollout.allowed([0], lanes),
        lambda lanes: rollout.set_view(VIEW, lanes),
        lambda lanes: batch.step([0], lanes=lanes),
        lambda lanes: batch.begin(episodes, lanes),
        lambda lanes: Lanes.idle(batch.simulator, 8).reset(lanes=lanes),
    ):
        with pytest.raises(SettingError, match="a lane is"):
            call(np.array(lanes))


def test_arrays_that_do_not_fit_are_refused(batch):
    simulator, rollout = batch.simulator, Rollout(batch, VIEW)
    tape, episodes = simulator.market.tapes[0], spread_episodes(simulator, 4)
    apart = SharedLanes.idle(simulator, 2)
    apart.begin(episodes[[0, -1]])
    for call in (
        lambda: rollout.observe(states=batch.agent_states[:2]),
        lambda: rollout.observe(states=episodes),
        lambda: Simulator(simulator.market, placebo=simulator_of(1, "train").market),
        lambda: Batch(simulator, batch.records, batch.agent_states[:2], batch.outcomes),
        lambda: batch.begin(episodes[:3]),
        lambda: Lanes.idle(simulator, 0).step_one(0),
        lambda: Lanes.idle(simulator, 1).step_one(0),
        lambda: Lanes.idle(simulator, 1).step_one(8),
        lambda: apart.step_together([0, 0]),
        lambda: trace(simulator, episodes, [0]),
        lambda: twin_fills(tape, [0], [5], "fifo"),
        lambda: twin_fills(tape, [5], [len(tape)], "fifo"),
        lambda: twin_fills(tape, [5, 6], [9], "fifo"),
        lambda: BUILT_IN["SPREAD"].values(tape, -(10**9)),
    ):
        with pytest.raises(SettingError):
            call()


def test_lanes_with_no_episode_yet_are_shown_as_zeros(batch):
    assert not Rollout(Batch.idle(batch.simulator, 3), VIEW).observe().any()
    assert not Lanes.idle(batch.simulator, 3).reset(lanes=[1])[[0, 2]].any()
