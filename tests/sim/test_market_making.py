"""A market maker's quotes, inventory and profit."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lob_gym import Market, QuoteAction, SettingError, Simulator, Synthetic, Task, View
from lob_gym.evaluation import spread_episodes
from lob_gym.sim.guards import Guard
from lob_gym.sim.trace import trace
from lob_gym.tasks.distances import graded_quotes
from tests.sim.cases import random_case, seeds, tasks
from tests.sim.reference_orders import MarketMaker
from tests.sim.tapes import BUY, SELL, Script

quoting_tasks = st.builds(
    lambda task, quotes_held, offsets: dataclasses.replace(
        task, quoting=True, reward="profit", max_inventory=quotes_held * task.size, offsets=offsets
    ),
    tasks,
    st.sampled_from([1, 2, 5]),
    st.sampled_from(["ticks", "spread"]),
)
GUARDS = (
    "WHEN IMBALANCE < -0.3 THEN CANCEL",
    "WHEN INVENTORY > 0.3 THEN BEHIND_1",
    "WHEN TIME_LEFT > 0.1 THEN REPEG",
)
GUARDED = View(levels=1, guards=tuple(map(Guard.parse, GUARDS)))


def quoting_case(seed, task, count):
    simulator, episodes, bids = random_case(seed, task, count)
    rng = np.random.default_rng(seed)
    graded = graded_quotes(*rng.choice([-3, 0, 1, 2, 5, 12, np.inf], (2, *bids.shape)))
    return simulator, episodes, np.where(rng.random(bids.shape) < 0.25, graded, bids + 8 * rng.permuted(bids))


def assert_equals_reference(simulator, episodes, actions, reference):
    batch = simulator.begin(episodes)
    tape = simulator.market.tapes[0]
    traders = [reference(tape, simulator.task, start_ns, sign) for _, sign, start_ns, _ in episodes.tolist()]
    for column in actions.T:
        live = batch.live
        batch.step(column)
        for k in live:
            traders[k].step(int(column[k]))
            expected = traders[k].figures()
            assert {name: batch.outcomes[k][name] for name in expected} == pytest.approx(expected, 1e-9, 1e-6)


@settings(max_examples=250)
@given(seeds, quoting_tasks)
def test_kernels_equal_the_reference(seed, task):
    assert_equals_reference(*quoting_case(seed, task, 6), MarketMaker)


@given(seeds, quoting_tasks, st.sampled_from([None, GUARDED]))
def test_the_parts_add_up_and_the_rewards_too(seed, task, view):
    simulator, episodes, actions = quoting_case(seed, task, 8)
    batch = simulator.begin(episodes, view and view.on(task))
    returns = np.zeros(len(episodes))
    for column in actions.T:
        batch.step(column)
        outcomes = batch.outcomes
        returns += outcomes["reward"]
        assert (
            outcomes["pnl"] == outcomes["spread_pnl"] + outcomes["inventory_pnl"] - outcomes["fees"]
        ).all()
    np.testing.assert_allclose(returns, outcomes["pnl"], atol=1e-7)
    assert not outcomes["inventory"].any() and (outcomes["drawdown"] >= -outcomes["pnl"] - 1e-7).all()


@given(seeds, quoting_tasks, st.sampled_from([None, GUARDED]))
def test_the_limit_holds_at_every_moment_and_our_quotes_never_meet(seed, task, view):
    simulator, episodes, actions = quoting_case(seed, task, 4)
    for k in range(len(episodes)):
        played = trace(simulator, episodes[k : k + 1], actions[k], view and view.on(task))
        moments = played.moments
        held = (moments["bought"] - moments["sold"]) * played.tape.info.size_step
        assert np.abs(held).max() <= task.max_inventory * (1 + 1e-9)
        both_rest = (moments["resting"] == 1) & (moments["other_shares"][:, 0] > 0)
        assert (moments["price"] < -moments["other_prices"][:, 0])[both_rest].all()
        assert (moments["bought"] + moments["sold"] == moments["passive"]).all()


@given(seeds, quoting_tasks)
def test_guards_that_skip_events_do_what_they_would_at_every_event(seed, task):
    simulator, episodes, actions = quoting_case(seed, task, 8)
    quick, plain = (simulator.begin(episodes, GUARDED.on(task)) for _ in range(2))
    plain.guard_states["skips"] = 0
    for column in actions.T:
        quick.step(column)
        plain.step(column)
    for name in ("pnl", "guard_messages", "fires_1", "fires_2"):
        assert quick.outcomes[name].tolist() == plain.outcomes[name].tolist()


def two_sided():
    script = Script()
    return script, script.add(BUY, 1000, 100), script.add(SELL, 1004, 100)


def play(script, actions, view=None, **task):
    task = {"size": 100, "horizon": 10.0, "maker_fee": -0.002, "taker_fee": 0.003, **task}
    simulator = script.simulator(quoting=True, reward="profit", decisions=len(actions), **task)
    return simulator.play(
        simulator.episodes(1.0, "buy"), np.array([actions]), view and view.on(simulator.task)
    )[0]


def test_a_round_trip_earns_the_spread_and_two_rebates():
    script, bid, ask = two_sided()
    script.add(BUY, 999, 500), script.add(SELL, 1005, 500)
    script.at(2).execute(bid, 99)
    script.at(3).execute(ask, 99)
    outcome = play(script, [QuoteAction.IMPROVE_IMPROVE], size=99)
    assert outcome["spread_pnl"] == pytest.approx(99 * 0.02) and outcome["inventory_pnl"] == 0
    assert outcome["pnl"] == pytest.approx(99 * 0.024) and outcome["at_deadline"] == 0


def test_what_is_held_at_the_end_crosses_and_pays_the_takers_fee():
    script, bid, _ = two_sided()
    script.add(BUY, 1000, 500)
    script.at(2).execute(bid)
    outcome = play(script, [QuoteAction.IMPROVE_NONE])
    assert outcome["at_deadline"] == 100 and outcome["pnl"] == pytest.approx(100 * (-0.01 + 0.002 - 0.003))


def test_a_quote_that_would_take_on_arrival_is_rejected():
    script, _, _ = two_sided()
    script.at(1.5).add(SELL, 1001, 100)
    outcome = play(script, [QuoteAction.IMPROVE_NONE], latency=1.0)
    assert (outcome["rejected"], outcome["fills"]) == (1, 0)


def test_an_order_that_crosses_a_large_quote_fills_all_that_it_can():
    script, _, _ = two_sided()
    script.at(2).add(SELL, 1001, 1000)
    assert play(script, [QuoteAction.IMPROVE_NONE], size=1000)["passive_filled"] == 1000


@pytest.mark.parametrize(
    "view", [None, View(levels=1, guards=(Guard.parse("WHEN SPREAD > 99 THEN CANCEL"),))]
)
def test_a_rejected_ask_is_sent_again_at_the_next_decision_though_the_bid_moves_too(view):
    script, _, ask = two_sided()
    script.add(SELL, 1004, 900)
    fleeting = script.at(1.5).add(BUY, 1003, 100)
    script.at(3).cancel(fleeting)
    script.at(9).execute(ask)
    outcome = play(script, [QuoteAction.BEHIND_1_IMPROVE, QuoteAction.BEHIND_2_IMPROVE], view, latency=1.0)
    assert (outcome["rejected"], outcome["passive_filled"]) == (1, 100)


def test_a_cancel_takes_time():
    script, bid, _ = two_sided()
    script.add(BUY, 1000, 500)
    script.at(6.2).execute(bid)
    pulled = [QuoteAction.IMPROVE_NONE, QuoteAction.NONE_NONE]
    assert [play(script, pulled, latency=latency)["passive_filled"] for latency in (0.1, 0.3)] == [0, 100]


def test_one_guard_pulls_each_side_by_that_sides_view():
    simulator = Simulator(Market(Synthetic(seconds=900), "all"), Task.of("LOBMarketMaking-v0", horizon=60.0))
    view = View(levels=1, guards=(Guard.parse("WHEN INVENTORY > 0.1 THEN CANCEL"),)).on(simulator.task)
    episodes = spread_episodes(simulator, 4)
    extremes = []
    for k in range(len(episodes)):
        moments = trace(simulator, episodes[k : k + 1], [0] * 100, view).moments
        held = moments["bought"] - moments["sold"]
        assert (moments["guard"][held < 0] == 0).mean() > 0.9 if (held < 0).any() else True
        extremes += [held.min(), held.max()]
    assert -200 <= min(extremes) < -50 and 50 < max(extremes) <= 200


@pytest.mark.parametrize(
    "task",
    [
        {"max_inventory": 500},
        {"offsets": "spread"},
        {"reward": "profit"},
        {"quoting": True, "reward": "markout"},
        {"quoting": True, "size": (1, 5)},
        {"quoting": True, "parent": True},
        {"quoting": True, "max_inventory": 0},
        {"ladder": True},
        {"ladder": True, "parent": True, "participation": 0.1},
    ],
)
def test_settings_that_do_not_go_together_are_refused(task):
    with pytest.raises(SettingError):
        Task(**task)
