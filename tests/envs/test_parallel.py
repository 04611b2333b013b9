import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

import lob_gym
from harness_factory import Harness, HarnessWrapper
from harness_factory.wrappers.parallel import HarnessParallelWrapper
from lob_gym import Action, SettingError
from lob_gym.data.layout import ADD, EXECUTE
from tests.envs.test_gymnasium import FEEDBACK
from tests.sim.cases import seeds, tasks
from tests.sim.tapes import BUY, SELL, Script, random_tape

JOIN, BEHIND_1, BEHIND_2, BEHIND_4, IMPROVE, MID, CROSS, HOLD = Action


@pytest.fixture
def script():
    """100 bid at 998 and 100 offered at 1002, each with more behind. The first bid is order 1."""
    script = Script()
    for side, price, size in ((BUY, 998, 100), (SELL, 1002, 100), (BUY, 997, 900), (SELL, 1003, 900)):
        script.add(side, price, size)
    return script


def play(script, sides, *decisions, seed=0, wrap=lambda env: env, **task):
    """Each agent's last info, and each step's observations, in an episode that starts at 1 s."""
    env = lob_gym.parallel_env(len(sides), data=script.tape(), split="all", decisions=len(decisions), **task)
    env, infos, steps = wrap(env), {}, []
    env.reset(seed=seed, options={"time": 1.0, "side": sides})
    for actions in decisions:
        rows, _, _, _, latest = env.step(dict(zip(env.possible_agents, actions, strict=True)))
        infos |= latest
        steps.append([dict(zip(env.slots, row.tolist(), strict=True)) for row in rows.values()])
    return list(infos.values()), steps


def column(infos, name):
    return [info[name] for info in infos]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("harness", [None, FEEDBACK])
@pytest.mark.parametrize("decisions", [1, 10])
def test_pettingzoos_api_and_seed_tests_pass(decisions, harness, data):
    def make():
        env = lob_gym.parallel_env(n_agents=3, data=data, decisions=decisions)
        return HarnessParallelWrapper(env, harness) if harness else env

    parallel_api_test(make())
    parallel_seed_test(make)


@settings(max_examples=60)
@given(seeds, tasks, st.booleans())
def test_one_agent_equals_the_gymnasium_environment(seed, task, harnessed):
    settings = vars(task) | {"data": random_tape(seed), "split": "all"}
    alone, shared = gym.make("LOBPlacement-v0", **settings), lob_gym.parallel_env(1, **settings)
    if harnessed:
        alone, shared = HarnessWrapper(alone, FEEDBACK), HarnessParallelWrapper(shared, FEEDBACK)
    results = alone.reset(seed=seed), shared.reset(seed=seed)
    for action in np.random.default_rng(seed).integers(8, size=30):
        (row, *rest), (rows, *rests) = results
        assert row.tobytes() == rows["trader_0"].tobytes()
        assert rest == [part["trader_0"] for part in rests]
        if shared.agents:
            results = alone.step(action), shared.step({"trader_0": action})
        else:
            results = alone.reset(), shared.reset()


@settings(max_examples=150)
@given(seeds, tasks, st.integers(2, 6))
def test_shares_are_conserved(seed, task, count):
    """In each step, a side's passive fills come out of the tape's events or the other side's crossing."""
    tape, rng = random_tape(seed), np.random.default_rng(seed)
    env = lob_gym.parallel_env(count, data=tape, split="all", **vars(task))
    env.reset(seed=seed)
    while env.agents:
        before, cursor = env.lanes.records.copy(), env.lanes.books["cursor"][0]
        env.step({agent: rng.choice([0, 0, 1, 4, 5, 5, 6, 7]) for agent in env.agents})
        lanes = env.lanes.traders
        # Under a feed latency, the last step runs on past what its observation shows.
        deadline_count = tape.count_until(int(lanes["start_ns"][0]) + task.horizon_ns)
        is_last = lanes["decision"].max() == task.decisions
        events = tape.events[cursor + 1 : deadline_count if is_last else env.lanes.books["cursor"][0] + 1]
        filled, passive, at_deadline = (
            lanes["account"][name] - before["trader"]["account"][name]
            for name in ("filled", "passive", "at_deadline")
        )
        taken = filled - passive - at_deadline
        assert min(passive.min(), taken.min(), env.lanes.unfilled.min()) >= 0
        for sign in (BUY, SELL):
            giving = np.where(events["side"] == sign, events["kind"] == EXECUTE, events["kind"] == ADD)
            ours = lanes["sign"] == sign
            assert passive[ours].sum() <= events["size"][giving].sum() + taken[~ours].sum()
        resting = lanes["orders"][lanes["orders"]["resting"] == 1]
        best = [max(resting["price"][resting["sign"] == sign], default=-np.inf) for sign in (BUY, SELL)]
        assert sum(best) < 0, "two agents' orders cross"
    assert not env.lanes.unfilled.any()


@given(seeds, tasks, st.integers(2, 5), st.sampled_from(Action), st.sampled_from(["buy", "sell"]))
def test_agents_who_act_alike_get_what_one_agent_of_their_joint_size_would(seed, task, count, action, side):
    settings = vars(task) | {"data": random_tape(seed), "split": "all", "decisions": 1}
    shared = lob_gym.parallel_env(count, **settings)
    alone = gym.make("LOBPlacement-v0", **settings | {"size": count * task.size})
    shared.reset(seed=seed, options={"side": side})
    alone.reset(seed=seed, options={"side": side})
    infos, joint = shared.step(dict.fromkeys(shared.agents, action))[4].values(), alone.step(action)[4]
    assert sum(column(infos, "passive_filled")) == joint["passive_filled"]
    assert np.mean(column(infos, "mean_price")) == pytest.approx(joint["mean_price"])


def test_a_quote_that_is_posted_again_fills_only_one_agent_and_only_once(script):
    for number in range(20):
        script.at(2 + number).cancel(script.add(SELL, 999 - number % 2, 150))
    infos, _ = play(script, ["buy"] * 3, [IMPROVE] * 3)
    assert sorted(column(infos, "passive_filled")) == [0, 50, 100]


def test_no_agent_takes_from_a_crossed_book(script):
    script.at(2).add(SELL, 900, 500)
    infos, _ = play(script, ["buy"] * 2, [HOLD, HOLD], [CROSS, HOLD])
    assert column(infos, "mean_price") == pytest.approx([10.02, 10.03])


def test_one_trade_fills_two_orders_only_as_far_as_its_size_and_in_arrival_order(script):
    later = script.at(25).add(BUY, 998, 500)
    script.execute(1)
    script.execute(later, 130)
    infos, steps = play(script, ["buy", "buy"], [HOLD, JOIN], [JOIN, JOIN], [HOLD, HOLD])
    assert column(infos, "passive_filled") == [30, 100]
    assert column(steps[1], "queue_ahead") == pytest.approx(np.log1p([200, 100]))


def test_a_better_price_goes_first_whenever_it_arrived(script):
    script.at(25).execute(3, 130)
    infos, _ = play(script, ["buy", "buy"], [JOIN, HOLD], [HOLD, IMPROVE])
    assert column(infos, "passive_filled") == [30, 100]


def test_a_displayed_share_is_taken_once(script):
    for action in (CROSS, HOLD):
        infos, _ = play(script, ["buy", "buy"], [action, action])
        assert sorted(column(infos, "mean_price")) == [10.02, 10.03]


def test_agents_see_each_others_orders_but_not_their_own_and_price_from_them(script):
    _, steps = play(script, ["buy", "buy", "sell"], [IMPROVE, HOLD, HOLD], [HOLD, IMPROVE, HOLD], [HOLD] * 3)
    assert column(steps[0], "same_price_1") == [-2, -1, -2]
    assert column(steps[0], "opposite_price_1") == [2, 2, 1]
    assert column(steps[1], "same_price_1") == [0, -1, -2]
    assert column(steps[1], "order_offset") == [1, -1, 0]


def test_agents_who_cross_trade_with_each_other_at_the_resting_price(script):
    infos, _ = play(
        script, ["buy", "sell"], [IMPROVE, HOLD], [HOLD, CROSS], maker_fee=-0.002, taker_fee=0.003
    )
    assert column(infos, "mean_price") == [9.99, 9.99]
    assert column(infos, "fees") == pytest.approx([-0.2, 0.3])
    infos, _ = play(script, ["buy", "sell"], [MID, MID])
    assert column(infos, "mean_price") == [10, 10]
    assert sorted(column(infos, "passive_filled")) == [0, 100]


def test_a_crossing_agent_takes_the_tapes_queue_before_an_agent_behind_it(script):
    script.at(5).add(BUY, 998, 500)
    infos, _ = play(script, ["buy", "sell"], [JOIN, HOLD], [HOLD, CROSS], size=130)
    assert column(infos, "passive_filled") == [30, 0]


def test_at_the_deadline_orders_are_withdrawn_before_anyone_crosses(script):
    infos, _ = play(script, ["buy", "sell"], [IMPROVE, IMPROVE])
    assert column(infos, "mean_price") == [10.02, 9.98]


@pytest.mark.parametrize("action", [IMPROVE, CROSS, HOLD])
def test_no_agent_number_has_an_advantage(action, script):
    script.at(5).execute(1)
    env = lob_gym.parallel_env(3, data=script.tape(), split="all")
    firsts = []
    for seed in range(600):
        env.reset(seed=seed, options={"time": 1.0, "side": "buy"})
        firsts.append(np.argmax(list(env.step(dict.fromkeys(env.agents, action))[1].values())))
    assert np.abs(np.bincount(firsts, minlength=3) - 200).max() < 40  # 3.5 standard deviations


def test_each_agent_wears_its_own_harness_and_still_sees_the_others(script):
    harnesses = {"trader_0": Harness(offsets=("IMPROVE",), fallback="IMPROVE"), "trader_1": FEEDBACK}
    infos, steps = play(
        script,
        ["buy"] * 2,
        [CROSS, HOLD],
        [CROSS, HOLD],
        wrap=lambda env: HarnessParallelWrapper(env, harnesses),
    )
    assert column(infos, "fallback") == [True, False]
    assert column(steps[0], "same_price_1") == [-2, -1]
    assert column(steps[0], "same_price_2") == [0, -2]
    assert column(steps[0], "spread") == [0, 4]


def test_a_new_harness_reaches_one_agent_at_the_next_reset_and_all_of_it_pickles(data):
    env = HarnessParallelWrapper(lob_gym.parallel_env(2, data=data, decisions=3, size=5000))
    env.reset(seed=0)
    env.set_harness({"trader_1": FEEDBACK})
    env.step(dict.fromkeys(env.agents, JOIN))
    assert set(env.harnesses.values()) == {Harness()}
    other = pickle.loads(pickle.dumps(env))
    for _ in range(2):
        results = [each.step(dict.fromkeys(each.agents, BEHIND_1)) for each in (env, other)]
        np.testing.assert_equal(*results)
    np.testing.assert_equal(env.reset(), other.reset())
    assert list(env.harnesses.values()) == [Harness(), Harness.parse(FEEDBACK)]


def test_bad_input_is_named(data):
    with pytest.raises(SettingError, match="n_agents"):
        lob_gym.parallel_env(0, data=data)
    env = lob_gym.parallel_env(2, data=data)
    for options in ({"side": ["buy"] * 3}, {"side": "long"}, {"when": 1}):
        with pytest.raises(SettingError, match=next(iter(options))):
            env.reset(options=options)
    env.reset()
    with pytest.raises(SettingError, match="trader_1 has no action"):
        env.step({"trader_0": JOIN})
    with pytest.raises(SettingError, match="no agent 'trader_2'"):
        HarnessParallelWrapper(env, {"trader_2": Harness()})


@pytest.mark.slow
def test_the_training_script_runs(tmp_path):
    pytest.importorskip("stable_baselines3")
    script = Path(__file__).parents[2] / "scripts" / "train_parallel.py"
    (tmp_path / "a.harness").write_text(FEEDBACK)
    options = ["--steps", "1000", "--episodes", "10", "--harness", "a.harness", "--out", "shared.zip"]
    run = subprocess.run([sys.executable, script, *options], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "shared PPO" in run.stdout and "(synthetic)" in run.stdout
    assert (tmp_path / "shared.zip").exists()
