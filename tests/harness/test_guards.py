"""Guards through everything that plays a harness. Their rules are tested with the simulator."""

import dataclasses
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

import lob_gym
from baselines.constant import Constant
from harness_factory import Harness, HarnessParallelWrapper, HarnessVectorWrapper, HarnessWrapper
from harness_factory.comparing import evaluate
from harness_factory.integrations.mcp.session import Session
from harness_factory.paper import paper_trade
from lob_gym import Action, Market, Simulator, Synthetic, Task
from lob_gym.evaluation import Arena, risk_of, spread_episodes
from lob_gym.evaluation.static import StaticPolicy
from tests.sim.tapes import BUY, SELL, Script

DATA, TASK = Synthetic(seconds=1500), {"decisions": 3}
GUARDS = "WHEN IMBALANCE > 0.8 THEN CROSS", "WHEN IMBALANCE < -0.3 THEN CANCEL"
PLAIN, GUARDED = Harness(), Harness(guards=GUARDS)
SIMULATOR = Simulator(Market(DATA, "train"), Task(**TASK))


def expected(start, harness):
    episode = SIMULATOR.episodes(start["time"], start["side"])
    return SIMULATOR.play(episode, Action.JOIN, harness.compile())[0]


def assert_played(info, start, harness):
    outcome = expected(start, harness)
    assert info["shortfall_bps"] == outcome["shortfall_bps"]
    assert info.get("guard_messages", 0) == outcome["guard_messages"]
    assert list(info.get("guard_fires", (0, 0))) == [outcome["fires_1"], outcome["fires_2"]]


def test_one_environment_changes_its_guards_at_the_next_reset_and_survives_pickling():
    env, messages = HarnessWrapper(gym.make("LOBPlacement-v0", data=DATA, **TASK), GUARDED), 0
    for seed, (harness, following) in enumerate([(GUARDED, PLAIN), (PLAIN, GUARDED)] * 4):
        start, done = env.reset(seed=seed)[1], False
        env.set_harness(following)
        while not done:
            env = pickle.loads(pickle.dumps(env))
            _, _, done, _, info = env.step(Action.JOIN)
        assert_played(info, start, harness)
        assert ("guard_fires" in info) == (harness is GUARDED)
        messages += info.get("guard_messages", 0)
    assert messages


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP])
def test_each_lane_changes_its_guards_at_its_own_reset(mode):
    native = gym.make_vec("LOBPlacement-v0", 16, data=DATA, autoreset_mode=mode, threads=2, **TASK)
    env, mixed = HarnessVectorWrapper(native, GUARDED), False
    env.reset(seed=0)
    env.set_harness(PLAIN)
    harnesses = [GUARDED] * 16
    for _ in range(8):
        _, _, done, _, info = env.step(np.zeros(16, int))
        info, mixed = info.get("final_info", info), mixed or len(set(harnesses)) > 1
        for k in np.flatnonzero(done):
            outcome = native.unwrapped.lanes.outcomes[k]
            start = {"time": outcome["start_ns"] / 1e9, "side": "buy" if outcome["sign"] > 0 else "sell"}
            names = info.keys() & {"shortfall_bps", "guard_messages", "guard_fires"}
            assert_played({name: info[name][k] for name in names}, start, harnesses[k])
            harnesses[k] = PLAIN
    assert mixed and "guard_fires" not in info


def test_each_agent_in_one_book_has_its_own_guards():
    crossing = Harness(guards=("WHEN TIME_LEFT < 2 THEN CROSS",))
    env = HarnessParallelWrapper(lob_gym.parallel_env(2, data=DATA, **TASK), {"trader_1": crossing})
    env.reset(seed=0)
    _, _, ended, _, infos = env.step(dict.fromkeys(env.agents, Action.BEHIND_4))
    assert ended["trader_1"] and infos["trader_1"]["guard_fires"].tolist() == [1]
    assert "guard_fires" not in infos["trader_0"]


def test_an_arena_plays_its_guards_and_the_risk_line_counts_them():
    arena, episodes = Arena(SIMULATOR, GUARDED.compile()), spread_episodes(SIMULATOR, 50)
    run, outcomes = arena.run(Constant(Action.JOIN), episodes), SIMULATOR.play(episodes, 0, arena.view)
    np.testing.assert_array_equal(run.costs, -outcomes["episode_return"])
    risk = risk_of(arena, run)
    assert risk.guard_messages == outcomes["guard_messages"].mean() > 0
    assert risk.guard_rates == tuple((outcomes[name] > 0).mean() for name in ("fires_1", "fires_2"))
    assert "guards fired" in str(risk) and "guards" not in str(dataclasses.replace(risk, guard_rates=()))


def swinging_tape():
    """A wide spread whose bid steps up and down, and is hit only just after it has risen."""
    script = Script(venue="NASDAQ")
    script.add(BUY, 1000, 10**6), script.add(SELL, 1020, 10**6)
    for second in range(1, 1500, 5):
        order = script.at(second).add(BUY, 1005, 200)
        script.at(second + 0.1).execute(order)
    return script.tape(until=1500)


def test_the_bar_is_the_same_with_guards_and_without_and_references_play_without_them():
    tape, always = swinging_tape(), Harness(guards=("WHEN TIME_LEFT > -1 THEN IMPROVE",))
    plain, guarded = (evaluate(None, tape, harness=harness, starts=50) for harness in (PLAIN, always))
    assert plain.rows[0].label.startswith("re-pegged ") and plain.rows[0] == guarded.rows[0]
    for name in ("constant:JOIN", "random"):
        assert guarded[name].cost == plain[name].cost
    assert "play without the harness's guards: constant:JOIN" in str(guarded)

    simulator = Simulator(Market(tape, "train"))
    policy, episodes = StaticPolicy.chosen_on(simulator), spread_episodes(simulator, 50)
    view = Harness(guards=(f"WHEN TIME_LEFT > -1 THEN {policy.pooled.base.name}",)).compile()
    by_guard = Arena(simulator, view).run(Constant(Action.JOIN), episodes)
    np.testing.assert_array_equal(policy.run(simulator, episodes).costs, by_guard.costs)


def test_the_mcp_server_plays_guards_and_sets_them_beside_re_pegged_constants():
    session = Session(DATA, Harness(guards=("WHEN TIME_LEFT > -1 THEN JOIN",)), seed=0)
    session.start_episode()
    told = json.loads(json.dumps(session.act("BEHIND_2")))
    assert told["guard_fires"] == [1] and told["cost"] == told["cost_by_constant"]["re-pegged JOIN"]
    assert session.results()["gain_over_constant"]["re-pegged JOIN"]["mean"] == 0


@pytest.mark.usefixtures("own_features")
def test_a_feature_that_only_a_guard_reads_is_audited():
    @lob_gym.feature("NEXT_BID", "the coming move")
    def next_bid(tape, lookback):
        return np.roll(tape.events["bid"], -20) - tape.events["bid"]

    harness = Harness(guards=("WHEN NEXT_BID > 0 THEN CROSS",))
    for play in (lambda: Session(DATA, harness), lambda: evaluate(["learner"], DATA, harness=harness)):
        with pytest.raises(lob_gym.SettingError, match="next_bid"):
            play()


def test_paper_trading_plays_guards():
    crossing = Harness(guards=("WHEN TIME_LEFT > -1 THEN CROSS",))
    guarded, crossed, rested = (
        paper_trade(None, Synthetic(seconds=300), agent=f"constant:{action}", harness=harness)
        for action, harness in (
            ("JOIN", crossing),
            ("CROSS", Harness(offsets=("0", "CROSS"))),
            ("JOIN", PLAIN),
        )
    )
    assert guarded.equity_curve.equals(crossed.equity_curve)
    assert not guarded.equity_curve.equals(rested.equity_curve)
