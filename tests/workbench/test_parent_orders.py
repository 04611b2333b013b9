"""The same doors, for a parent order."""

import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from harness_factory import Harness, evaluate, evolve, load_policy, record_minari, train
from harness_factory.campaign.report import charts
from harness_factory.campaign.results.explanation import BY_DECISION, Explanation, Shares
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.campaign.walk import Fold, pool
from lob_gym import Action, ParentAction, SettingError, Synthetic, Task
from lob_gym.evaluation import Estimate, Schedule
from lob_gym.tasks.parent_order import PARENT_ORDER
from tests.conftest import smaller_samples
from tests.workbench.test_tables import assert_adds_up

DATA = Synthetic(seconds=9000)
ENV, TASK = "LOBParentOrder-v0", {"horizon": 20.0, "decisions": 4, "size": [300, 600], "reaction": False}
HARNESS = Harness(offsets=("0", "CROSS"))


@pytest.fixture(scope="module")
def campaign(tmp_path_factory):
    def hurried(step):
        return step.reward - 0.1 * step.quantity_left**2 - step.impact_bps * step.done

    with smaller_samples():
        settings = {"harness": HARNESS, "training_reward": hurried, "budget": {"generations": 0}}
        return evolve(data=DATA, out=tmp_path_factory.mktemp("parent"), env=ENV, task=TASK, **settings)


def test_its_tables_add_up_and_it_shows_itself(campaign):
    episodes = campaign.episodes()
    assert_adds_up(episodes, campaign.fills(), campaign.result.rows)
    assert episodes["impact_bps"].mean() > 0 and episodes["participation"].min() > 0
    assert len(campaign.breakdown("size")) == 3 and "impact" in campaign._repr_html_()
    assert (
        all(campaign.plot(chart).axes for chart in ("search", "test", "actions"))
        and campaign.harness.plot().axes
    )


def test_the_action_chart_has_every_action_by_price_and_by_quantity(campaign):
    names = (*Action.__members__, *ParentAction.__members__)
    group = Shares(label="1", decisions=len(names), actions=dict.fromkeys(names, 1 / len(names)))
    every = Explanation(actions={BY_DECISION: (group,)}, guards=(), parts=())
    for figure in (campaign.plot("actions"), charts.draw_actions(every)):
        for axes in figure.axes:
            assert sum(bar.get_height() for bar in axes.patches) == pytest.approx(
                100 * len(axes.get_xticks())
            )
    assert len(figure.axes) == 2


def test_its_policy_plays_as_in_the_test(campaign):
    policy = campaign.policy()
    env = policy.make_env(DATA, "test")
    for row in campaign.episodes().filter(agent="evolved")[::301].iter_rows(named=True):
        (observation, _), ended = env.reset(options={name: row[name] for name in ("time", "side")}), False
        while not ended:
            observation, _, ended, _, info = env.step(policy.act(observation))
        assert info["shortfall_bps"] == pytest.approx(row["cost_bps"])


@pytest.mark.parametrize("continuous", [False, True])
def test_minari_gets_actions_of_the_space_that_repeat(campaign, continuous):
    pytest.importorskip("minari")
    env = (policy := campaign.policy()).make_env(DATA, continuous=continuous)
    dataset = record_minari(f"parent-{continuous}-v0", env, policy, episodes=6, exploration=0.2)
    for episode, about in zip(dataset, dataset.storage.get_episode_metadata(range(6)), strict=True):
        env.reset(options=about["options"])
        assert all(action in dataset.action_space for action in episode.actions)
        np.testing.assert_array_equal([env.step(action)[1] for action in episode.actions], episode.rewards)


def test_a_continuous_zip_scores_as_it_plays():
    sb3 = pytest.importorskip("stable_baselines3")
    env = gym.make(ENV, data=DATA, split="validation", continuous=True, **TASK)
    (model := sb3.SAC("MlpPolicy", env, buffer_size=100, seed=0).learn(8)).save("sac.zip")
    rows = evaluate(["sac.zip"], DATA, env=ENV, task=TASK, starts=3).episodes().filter(agent="sac")
    for row in rows.iter_rows(named=True):
        (observation, _), ended = env.reset(options={name: row[name] for name in ("time", "side")}), False
        while not ended:
            observation, _, ended, _, info = env.step(model.predict(observation, deterministic=True)[0])
        assert info["shortfall_bps"] == pytest.approx(row["cost_bps"])
    with pytest.raises(SettingError, match="another environment"):
        evaluate(["sac.zip"], DATA)
    evolved = evolve(data=DATA, agent="sac.zip", env=ENV, task=TASK, budget={"generations": 0})
    env = (policy := evolved.policy()).make_env(DATA)
    env.step(policy.act(env.reset(seed=0)[0], env.context))


@pytest.mark.filterwarnings("error")
def test_a_result_says_where_a_schedule_or_a_cap_is_not_what_it_seems():
    whole = Schedule("vwap", Action.JOIN, lead=1.0, slices=2.0)
    comparison = evaluate([whole], DATA, env=ENV, task=TASK | {"participation": 0.01}, starts=3)
    assert comparison[whole.name].risk.participation > 0.01
    for words in ("until the deadline", "an order can exceed it", "the curve has no part in vwap:resting"):
        assert words in str(comparison)
    assert "too few blocks" in comparison.plot().get_supxlabel()
    # A vector environment shows the row after the deadline.
    assert PARENT_ORDER.follow_schedule(whole, np.zeros((1, 12), np.float32), Task(decisions=4)) >= 0


def test_a_walk_forward_names_its_bar(campaign, delivered):
    for one, yardstick, bar in (
        (campaign, Yardstick.CONSTANTS, "each fold's best schedule"),
        (delivered, Yardstick.CONSTANTS, "a constant action"),
        (delivered, Yardstick.SIGNAL_FREE, "each fold's best static policy"),
    ):
        gains = dict.fromkeys(("gain_vs_start", "gain_vs_static"), Estimate(1.0, 0.1, 20))
        result = one.result.model_copy(update={"test": one.result.test.model_copy(update=gains)})
        brief = one.manifest.brief.model_copy(update={"harness": Harness().text})
        assert (
            f"less than {bar},"
            in pool(brief, [Fold(name="", dates=("", ""), tested=("",))], [result], yardstick).summary
        )


def test_the_single_file_loop_runs(capsys):
    pytest.importorskip("torch")
    main = runpy.run_path(str(Path(__file__).parents[2] / "scripts/cleanrl_ppo.py"))["main"]
    main(ENV, total_steps=512, num_envs=16, num_steps=32, eval_episodes=16)
    assert np.isfinite(float(capsys.readouterr().out.split()[-2]))


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_a_network_learns_from_a_reward_and_loads(algorithm):
    pytest.importorskip("sb3_contrib")
    steps = []

    def hurried(step):
        steps.append(step)
        return step.reward - 100 * step.quantity_left

    settings = {"env": ENV, "task": TASK, "steps": 300, "starts": 3, "out": "out"}
    rows = train(algorithm, DATA, training_reward=hurried, **settings).episodes().filter(agent=algorithm)
    assert any(
        len(step.reward) <= 64 and step.quantity_left.any() for step in steps
    )  # of the training's lanes
    policy, row = load_policy("out"), rows.row(0, named=True)
    env = policy.make_env(DATA)
    (observation, _), ended = env.reset(options={name: row[name] for name in ("time", "side")}), False
    while not ended:
        observation, _, ended, _, info = env.step(policy.act(observation))
    assert info["shortfall_bps"] == pytest.approx(row["cost_bps"])
