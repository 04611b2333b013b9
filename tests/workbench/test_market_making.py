"""Market making and ladders through the environments, the wrappers, the comparisons and the commands."""

import dataclasses

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env
from pydantic import TypeAdapter

import lob_gym
from baselines.comparison.execution_plots import mean_curves
from baselines.constant import Constant
from harness_factory import (
    Harness,
    HarnessVectorWrapper,
    HarnessWrapper,
    check_orders,
    evaluate,
    load_policy,
    train,
)
from harness_factory.language import HarnessError
from lob_gym import LadderAction, QuoteAction, SettingError, Synthetic
from lob_gym.evaluation import Arena, Schedule, spread_episodes
from lob_gym.evaluation.static import ScheduleTuner
from lob_gym.tasks.distances import continuous_quotes, continuous_values

pytestmark = pytest.mark.usefixtures("small_samples")
DATA = Synthetic(seed=3, seconds=4000)
QUOTING = "LOBMarketMaking-v0"
PARENT = "LOBParentOrder-v0"
SHORT = {"horizon": 20.0, "decisions": 10}
LADDER = {**SHORT, "ladder": True, "reaction": False}


def play(env, action):
    steps = [env.step(action)]
    while not steps[-1][2]:
        steps.append(env.step(action))
    return steps


@pytest.mark.filterwarnings("ignore:.*Box observation space")
@pytest.mark.parametrize(
    ("env_id", "settings"), [(QUOTING, SHORT), (QUOTING, {**SHORT, "continuous": True}), (PARENT, LADDER)]
)
def test_the_single_the_vector_and_the_shared_environment_agree(env_id, settings):
    env = gym.make(env_id, data=DATA, **settings)
    check_env(env.unwrapped, skip_render_check=True)
    lanes = gym.make_vec(env_id, 1, data=DATA, **settings)
    shared = lob_gym.parallel_env(1, data=DATA, **lob_gym.tasks.task.env_settings(env_id) | settings)
    env.action_space.seed(0)
    for each in (env, lanes, shared):
        each.reset(seed=1)
    rewards = []
    terminated = False
    while not terminated:
        action = env.action_space.sample()
        _, reward, terminated, _, info = env.step(action)
        assert (
            lanes.step(np.array([action]))[1][0] == reward == shared.step({"trader_0": action})[1]["trader_0"]
        )
        rewards.append(reward)
    assert sum(rewards) == pytest.approx(info["pnl"] if env_id == QUOTING else -info["shortfall_bps"])


def test_makers_in_one_book_share_its_trades():
    def volume(count):
        env = lob_gym.parallel_env(
            count, data=DATA, quoting=True, horizon=200.0, decisions=50, max_inventory=10**5
        )
        env.reset(seed=0)
        while env.agents:
            infos = env.step(dict.fromkeys(env.agents, QuoteAction.JOIN_JOIN))[4]
        return np.mean([info["passive_filled"] for info in infos.values()])

    assert 0 < volume(8) < 0.9 * volume(1)


def test_one_harness_serves_both_sides_and_a_quote_cannot_cross():
    text = Harness(offsets=("0", "1"), guards=("WHEN INVENTORY > 0.1 THEN CANCEL",)).text
    env = HarnessWrapper(gym.make(QUOTING, data=DATA, horizon=200.0, render_mode="ansi"), text)
    env.reset(seed=0)
    assert env.action_masks().sum() == 9 and env.step(QuoteAction.MID_JOIN)[4]["fallback"]
    assert env.render().count("<- our") == 2
    steps = play(env, QuoteAction.JOIN_JOIN)
    assert steps[-1][4]["guard_fires"][0] > 0 and max(abs(step[4]["inventory"]) for step in steps) < 250
    with pytest.raises((SettingError, HarnessError), match="CROSS"):
        HarnessWrapper(gym.make(QUOTING, data=DATA), Harness(guards=("WHEN SPREAD > 1 THEN CROSS",)))


def test_a_harness_allows_rungs_with_each_price_that_it_allows_for_all_that_is_left():
    env = HarnessVectorWrapper(gym.make_vec(PARENT, 2, data=DATA, **LADDER), Harness(offsets=("0",)))
    env.reset(seed=0)
    actions = [LadderAction.JOIN_NONE_RUNGS_SLICE, LadderAction.CROSS_HALF_RUNGS_SLICE]
    assert env.action_masks().shape == (2, 240) and env.action_masks()[0, actions].tolist() == [True, False]
    assert env.step(np.array(actions))[4]["fallback"].tolist() == [False, True]


def test_a_comparison_splits_each_profit_into_parts_that_add_up():
    result = evaluate(
        ["no-quotes", "touch", "avellaneda-stoikov", "glft"], DATA, env=QUOTING, task=SHORT, starts=40
    )
    episodes = result.episodes()
    assert (episodes["pnl"] == episodes["spread_pnl"] + episodes["inventory_pnl"] - episodes["fees"]).all()
    assert (
        not episodes.filter(agent="no-quotes")["pnl"].abs().sum()
        and episodes.filter(agent="glft")["fees"].sum()
    )
    assert "break-even fee" in str(result) and set(result.fills()["side"]) == {"buy", "sell"}


@pytest.mark.parametrize(
    ("agent", "env_id", "task"),
    [("ppo", QUOTING, SHORT), ("sac", QUOTING, SHORT), ("maskable-ppo", PARENT, LADDER)],
)
def test_an_agent_trains_saves_and_plays(agent, env_id, task, tmp_path):
    pytest.importorskip("stable_baselines3")
    result = train([agent], DATA, env=env_id, task=task, starts=20, steps=1500, out=tmp_path)
    again = evaluate([tmp_path / "agents" / f"{agent}-1500-seed-0"], DATA, starts=20)
    costs = [each.episodes().filter(agent=agent)["cost_bps"].to_list() for each in (result, again)]
    assert costs[0] == costs[1] and any(costs[0])
    assert load_policy(tmp_path / "agents" / f"{agent}-1500-seed-0").task.kind.order_count > 1


@pytest.mark.parametrize(
    ("algorithm", "env_id", "settings"),
    [
        ("sac", QUOTING, SHORT),
        ("ppo", QUOTING, SHORT),
        ("ppo", PARENT, LADDER),
        ("maskable-ppo", PARENT, LADDER),
    ],
)
def test_an_exported_network_plays_the_whole_action_space_as_its_task_reads_it(algorithm, env_id, settings):
    pytest.importorskip("stable_baselines3")
    from baselines.sb3.training import Training

    simulator = lob_gym.Simulator(lob_gym.Market(DATA), lob_gym.Task.of(env_id, **settings))
    arena = Arena(simulator, lob_gym.View(levels=1))
    episodes = spread_episodes(simulator, 10)
    network = Training(arena, algorithm, steps=300, episodes=episodes).finish()
    kind = simulator.task.kind
    if network.continuous:
        biases = np.array([0.3, -0.2])
        expected = kind.continuous_numbers(np.tanh([biases]), 1)[0]
    else:
        expected = kind.action_count - 1
        biases = np.eye(kind.action_count)[expected]
    last = (0 * network.layers[-1][0], biases)
    assert (
        arena.run(dataclasses.replace(network, layers=(*network.layers[:-1], last)), episodes).actions[:, 0]
        == expected
    ).all()


def test_each_agent_makes_a_market_as_it_says_or_is_refused():
    settings = {"env": QUOTING, "task": {**SHORT, "max_inventory": 100, "maker_fee": -0.05}, "starts": 40}
    with np.errstate(all="raise", under="ignore"):
        assert evaluate(["ridge"], DATA, **settings)["ridge"].cost.mean < 0
    for name in ("imbalance", "submit-and-leave"):
        with pytest.raises(SettingError, match="cannot make a market"):
            evaluate([name], DATA, **settings)
    with pytest.raises(SettingError, match="works no given order"):
        check_orders("orders.csv", DATA, policy="no-quotes", env=QUOTING)
    saved = TypeAdapter(Constant)
    for action in QuoteAction:
        assert saved.validate_json(saved.dump_json(Constant(action))).action is action


def test_the_bar_of_a_ladder_may_have_rungs():
    simulator = lob_gym.Simulator(lob_gym.Market(DATA), lob_gym.Task.of(PARENT, **LADDER))
    tuner = ScheduleTuner(simulator)
    rungs = Schedule("rungs", lob_gym.Action.JOIN, slices=1).tune(tuner.cost)
    assert "_RUNGS_" in str(rungs) and tuner.cost(tuner.best()) <= tuner.cost(rungs)


def test_a_continuous_quote_survives_being_written_as_a_number():
    numbers = continuous_quotes(np.random.default_rng(0).uniform(-1, 1, (500, 2)), 500)
    assert (continuous_quotes([continuous_values(number) for number in numbers], 500) == numbers).all()


def test_a_penalty_on_inventory_is_for_training_only():
    held = []

    def averse(step):
        held.extend(step.inventory)
        return step.reward - 0.5 * step.inventory**2

    result = train(["learner"], DATA, env=QUOTING, task=SHORT, starts=20, training_reward=averse, out=None)
    (row,) = [row for row in result.rows if row.agent == "learner"]
    assert row.cost.mean == pytest.approx(-result.episodes().filter(agent="learner")["pnl"].mean())
    assert min(held) < -0.9 and max(held) > 0.9


def test_more_risk_aversion_trades_sooner_and_lowers_the_deviation():
    names = ["almgren-chriss:0", "Almgren-Chriss:10"]
    task = {"horizon": 60.0, "decisions": 10, "size": 4000, "reaction": False}
    result = evaluate(names, DATA, env=PARENT, task=task, starts=100)
    episodes = result.episodes()
    neutral, averse = (episodes.filter(agent=name.lower())["cost_bps"] for name in names)
    assert averse.std() < neutral.std() and averse.mean() > neutral.mean()
    curves = mean_curves(episodes, result.fills(), 60.0)
    assert curves.filter(seconds=60.0)["filled"].to_list() == pytest.approx([1, 1, 1])
    early = curves.filter(pl.col("seconds").is_between(14.9, 15.1))
    assert (
        early.filter(agent=names[1].lower())["filled"].item() > early.filter(agent=names[0])["filled"].item()
    )
    assert len(result.plot("frontier").axes[0].lines) == len(result.plot("curves").axes[0].lines) == 3


def test_lasting_impact_is_what_any_patient_policy_pays():
    footprint = lob_gym.Footprint(refill=0.1, impacts=(0.001,), half_lives=(np.inf,))
    task = lob_gym.Task.of(PARENT, size=600, horizon=60.0, reaction=False)
    simulator = lob_gym.Simulator(lob_gym.Market(DATA), task, footprint)
    for action in (lob_gym.ParentAction.JOIN_SLICE, lob_gym.ParentAction.CROSS_SLICE):
        outcomes = simulator.play(lob_gym.evaluation.spread_episodes(simulator, 30), action)
        assert simulator.lasting_impact_bps(outcomes) == pytest.approx(0.3)
        # A crossing pays some of it in its walk of the book, which counts as spread.
        assert 0.22 < outcomes["impact_bps"].mean() <= outcomes["impact_bps"].max() < 0.301


def test_the_commands_draw_and_trade_them(cli, tmp_path):
    short = ("--horizon", 20, "--decisions", 10)
    drawn = cli("replay", "--env", QUOTING, *short, "--actions", "join", "--out", tmp_path / "quotes.png")
    assert "profit" in drawn.stdout
    rungs = ("--env", PARENT, *short, "--actions", "join_none_rungs_slice", "--out", tmp_path / "rungs.png")
    assert "forbids" not in cli("replay", *rungs, "--ladder").stdout
    assert "--ladder" in cli("replay", *rungs, code=1).stderr
    assert (tmp_path / "quotes.png").stat().st_size > 10_000 < (tmp_path / "rungs.png").stat().st_size
