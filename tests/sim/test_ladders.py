"""A parent order's ladder."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lob_gym import LadderAction, ParentAction, Quantity, SettingError, Simulator, Task, View, with_rungs
from lob_gym.sim.guards import Guard
from lob_gym.sim.trace import trace
from tests.sim.cases import random_case, seeds, size_within_table, tasks
from tests.sim.reference_orders import Laddered
from tests.sim.tapes import BUY, SELL, Script
from tests.sim.test_market_making import assert_equals_reference

ladder_tasks = tasks.filter(
    lambda task: task.decisions < 8 or task.order_delays.most + task.feed_delays.most < 0.9
)
GUARDS = ("WHEN IMBALANCE > 0.5 THEN CROSS ALL", "WHEN TIME_LEFT > 0.1 THEN REPEG")
GUARDED = View(
    levels=1, guards=tuple(map(Guard.parse, GUARDS)), actions=(ParentAction(0),), fallback=ParentAction(0)
)


@pytest.fixture(autouse=True)
def any_volume(monkeypatch):
    """A random tape has no train split to take the usual volume from."""

    def volumes_of(market, horizon_ns):
        return [(np.ones((len(tape), 2)), 1.0, np.arange(2.0)) for tape in market.tapes]

    monkeypatch.setattr("lob_gym.sim.simulator.volumes_of", volumes_of)


def ladder_case(seed, task, count):
    task = dataclasses.replace(task, parent=True, ladder=True, reward="shortfall")
    simulator, episodes, prices = random_case(seed, task, count)
    rng = np.random.default_rng(seed)
    children = prices + 8 * rng.choice([0, 1, 1, 1, 2, 3, 4], prices.shape)
    return simulator, episodes, children + 48 * rng.choice([0, 1, 1, 2, 3, 4], prices.shape)


@settings(max_examples=200)
@given(seeds, ladder_tasks)
def test_kernels_equal_the_reference(seed, task):
    simulator, episodes, actions = ladder_case(seed, task, 6)
    size = size_within_table(simulator)
    assert_equals_reference(simulator.but(size=size), episodes, actions, Laddered)


@given(seeds, ladder_tasks, st.sampled_from([None, GUARDED]))
def test_no_race_overfills_the_parent(seed, task, view):
    simulator, episodes, actions = ladder_case(seed, task, 12)
    fills = simulator.fills(episodes, actions, view)
    np.testing.assert_allclose(np.bincount(fills["episode"], fills["size"]), task.size)


@given(seeds, ladder_tasks, st.sampled_from([None, GUARDED]))
def test_a_parent_orders_actions_keep_their_numbers_and_their_results(seed, task, view):
    simulator, episodes, actions = ladder_case(seed, task, 12)
    with_ladder = simulator.play(episodes, actions % 48, view)
    without = simulator.but(ladder=False).play(episodes, actions % 48, view)
    assert with_ladder.tobytes() == without.tobytes()


def test_a_rung_keeps_its_place_when_the_best_price_comes_down_to_it():
    script = Script()
    best, second = script.add(BUY, 1000, 100), script.add(BUY, 999, 100)
    script.add(BUY, 998, 100), script.add(SELL, 1002, 900)
    later = script.at(2).add(BUY, 999, 700)
    script.at(3).cancel(best)
    script.at(7).execute(second)
    script.execute(later, 100)
    simulator = script.simulator(size=400, horizon=10.0, decisions=2, parent=True, ladder=True)
    episode = simulator.episodes(1.0, "buy")
    rungs = with_rungs(ParentAction.JOIN_NONE, Quantity.HALF)
    assert simulator.play(episode, rungs)["passive_filled"] == 100
    assert simulator.play(episode, ParentAction.JOIN_ALL)["passive_filled"] == 0

    played = trace(simulator, episode, [LadderAction.CROSS_HALF_RUNGS_HALF])
    assert sorted(played.last["other_prices"]) == [99_800, 99_900, 100_000]
    assert played.last["other_shares"].tolist() == [100] * 3 and played.last["unfilled"] == 300


def test_rungs_need_a_ladder():
    simulator, episodes, _ = ladder_case(3, Task(size=9, horizon=7.0), 1)
    plain = Simulator(simulator.market, dataclasses.replace(simulator.task, ladder=False))
    with pytest.raises(SettingError, match="from 0 to 47"):
        plain.play(episodes, LadderAction.JOIN_NONE_RUNGS_SLICE)
    with pytest.raises(SettingError, match="ladder=True"):
        plain.task.kind.action_named("join_none_rungs_slice")
    with pytest.raises(SettingError, match="rung's quantity"):
        with_rungs(ParentAction.JOIN_NONE, Quantity.ALL)
