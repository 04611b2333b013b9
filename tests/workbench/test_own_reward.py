"""A training reward of the user's."""

import itertools
from pathlib import Path

import numpy as np
import pytest

from baselines.rewards import RewardedSimulator
from baselines.rules import RandomAgent
from baselines.saved import SavedAgent
from harness_factory import Harness, evaluate, evolve, resume, train
from harness_factory.campaign.store.contents import ChangedError
from harness_factory.campaign.verify import mismatches
from harness_factory.registry import reward_of
from lob_gym import Action, Market, SettingError, Simulator, Task
from lob_gym.evaluation import Arena, spread_episodes
from tests.workbench.conftest import DATA

HARNESS = Harness(features=("TRADE_FLOW",), offsets=("0", "2", "IMPROVE", "CROSS"))
SETTINGS = {"harness": HARNESS, "task": {"decisions": 3}, "starts": 100}


def penalised(weight, unit=1.0):
    def hurried(step):
        return unit * (step.reward - weight * step.quantity_left**2)

    return hurried


def test_a_step_holds_what_the_manual_says():
    simulator = Simulator(Market(DATA, "train"), Task(decisions=3))
    episodes, steps = spread_episodes(simulator, 50), []
    reward = reward_of(lambda step: steps.append(step) or step.reward)
    run = (arena := Arena(simulator)).run(RandomAgent(), episodes)
    np.testing.assert_allclose(reward.returns(arena, run), -run.costs, atol=1e-9)
    steps.clear()
    RewardedSimulator(simulator, reward).play(episodes, Action.HOLD)
    for step, (left, time) in zip(steps, [(1, 2 / 3), (1, 1 / 3), (0, 0)], strict=True):
        expected = {
            "quantity_before": 1,
            "quantity_left": left,
            "time_left": time,
            "seconds": 10,
            "action": 7,
        }
        for name, value in (expected | {"done": not left, "at_deadline": 1 - left, "fill_ratio": 0}).items():
            assert (getattr(step, name) == value).all(), name
    np.testing.assert_allclose(steps[-1].shortfall_bps, -sum(step.reward for step in steps), atol=1e-9)


@pytest.mark.parametrize("agent", ["learner", "ridge"])
def test_the_learners_follow_it_in_any_unit_and_are_scored_by_the_shortfall(agent):
    def row(reward):
        return evaluate([agent, "constant:CROSS"], DATA, training_reward=reward, **SETTINGS)

    usual, hurried = row(None), row(penalised(100))
    assert usual[agent].risk.fill_ratio > 0.3 and hurried[agent].risk.fill_ratio == 0
    assert hurried[agent].cost == hurried["constant:CROSS"].cost and "own reward" in hurried[agent].label
    assert row(penalised(0, unit=2.0**-10))[agent].cost.mean == pytest.approx(
        usual[agent].cost.mean, abs=0.02
    )


def test_a_network_follows_it_and_another_weight_is_another_training():
    pytest.importorskip("sb3_contrib")
    rows = [
        train(data=DATA, steps=3000, out="out", training_reward=penalised(weight), **SETTINGS)["ppo"]
        for weight in (100, -100)
    ]
    assert rows[0].risk.fill_ratio < 0.1 and rows[1].risk.time_to_fill > 5
    agents = [SavedAgent.load(path) for path in Path("out/agents").glob("*/agent.json")]
    assert len({saved.origin.training_reward for saved in agents}) == 2
    assert all(point.loss == -point.training_return for saved in agents for point in saved.curve)


def test_a_campaign_pins_it():
    settings = {"harness": HARNESS, "task": {"decisions": 3}, "agent": "ridge", "budget": {"generations": 0}}
    campaign = evolve(data=DATA, out="run", training_reward=penalised(100), **settings)
    assert campaign.result.explanation.overall == {"CROSS": 1} and "hurried#" in campaign.explain()
    assert mismatches("run") == []
    campaign.folder.result.unlink()
    with pytest.raises(ChangedError, match="training_reward was"):
        resume("run", training_reward=penalised(99))
    with pytest.raises(SettingError, match="passed each time"):
        resume("run")
    assert resume("run", training_reward=penalised(100)).result == campaign.result


def test_from_a_file(cli):
    Path("mine.py").write_text("def hurried(step):\n    return step.reward - 100 * step.at_deadline\n")
    out = cli(
        "train", "--agent", "ridge", "--training-reward", "mine.py:hurried", "--starts", 20, "--json"
    ).stdout
    assert "own reward" in out


@pytest.mark.parametrize(
    ("agent", "reward", "message"),
    [
        ("imbalance", penalised(1), "imbalance would not learn from it"),
        ("ridge", lambda step: step.reward.sum(), "one number for each"),
        ("ridge", lambda step: step.reward * np.nan, "NaN"),
        ("ridge", lambda step: 0 * step.reward, "the same for every step"),
        ("ridge", lambda step, count=itertools.count(): step.reward + next(count), "the same rewards"),  # noqa: B008
        ("ridge", lambda reward, info: reward, "one argument"),
        ("ridge", "markout", "a function or FILE.py:NAME"),
    ],
)
def test_one_that_cannot_work_is_refused(agent, reward, message):
    with pytest.raises(SettingError, match=message):
        evaluate([agent], DATA, training_reward=reward)
