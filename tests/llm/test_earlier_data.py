"""What a model agent is told of earlier data, and the agent that only follows the advice."""

import re

import pytest

from harness_factory import Harness, evaluate, evolve, language_model, load_policy
from harness_factory.campaign.verify import mismatches
from harness_factory.integrations.mcp.session import Session
from lob_gym import Action, Market, Simulator, Synthetic
from lob_gym.evaluation import spread_episodes

DATA = Synthetic(seconds=6000)
TYPICAL_JOIN = re.compile(r"- JOIN: (\d+)% filled while resting, cost (\S+) bps")


def recording_model():
    systems = []

    def ask(messages, schema):
        systems.append(messages[0]["content"])
        return {"action": "JOIN"}

    return language_model(ask, "recorder"), systems


@pytest.mark.parametrize("split", ["train", "validation"])
def test_typical_outcomes_are_of_the_train_split_unless_that_is_scored(split, tmp_path):
    model, systems = recording_model()
    evaluate([model], DATA, harness=Harness(), split=split, budget={"calls": 4}, out=tmp_path)
    rules = Session(DATA, split=split, seed=0).start_episode()["rules"]
    if split == "train":
        assert "earlier data" not in systems[0] + rules
        return
    train = Simulator(Market(DATA, "train"))
    played = train.play(spread_episodes(train, 1000), Action.JOIN)
    expected = [100 * played["fill_ratio"].mean(), -played["episode_return"].mean()]
    for text in (systems[0], rules):
        assert list(map(float, TYPICAL_JOIN.search(text).groups())) == pytest.approx(expected, rel=0.03)
        assert "CROSS" not in text  # the harness does not allow it


@pytest.mark.usefixtures("small_samples")
def test_each_fold_has_its_own_and_the_saved_agent_keeps_the_tests(tmp_path):
    model, systems = recording_model()
    llm = {"validation_starts": 6, "test_starts": 10}
    evolve(data=DATA, agent=model, llm=llm, budget={"generations": 0}, out=tmp_path / "run")
    told = list(dict.fromkeys(TYPICAL_JOIN.search(system)[0] for system in systems))
    assert len(told) == 4

    policy = load_policy(tmp_path / "run", agent=model)
    env = policy.make_env(Synthetic(seconds=600, seed=5))
    observation, _ = env.reset(seed=0)
    assert told[-1] in policy.agent.prompt(observation, env.context)


def follow_the_advice(messages, schema):
    text = messages[1]["content"]
    if "price" in schema["properties"]:
        price, quantity = re.search(r"best price is (\w+), and the best quantity (\w+)", text).groups()
        return {"price": price, "quantity": quantity}
    return {"action": re.search(r"best action is (\w+)", text)[1]}


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("env", ["LOBExecution-v0", "LOBParentOrder-v0"])
def test_a_model_that_follows_the_advice_ties_with_its_bar(env, tmp_path):
    harness = Harness(features=("ADVICE",), offsets=("0", "IMPROVE", "CROSS"))
    model = language_model(follow_the_advice, "follower")
    task = {"decisions": 3, "horizon": 30, "reaction": False}
    rows = evaluate([model], DATA, harness=harness, env=env, task=task, starts=10, out=tmp_path)
    assert rows["advice"].cost == rows["python:follower"].cost
    assert "so it is the bar" in str(rows)


@pytest.mark.usefixtures("small_samples")
def test_a_campaign_sets_an_advised_model_against_the_advice(tmp_path):
    settings = {
        "harness": Harness(features=("ADVICE",), offsets=("0", "IMPROVE", "CROSS")),
        "llm": {"validation_starts": 4, "test_starts": 10},
        "budget": {"generations": 0},
    }
    follower = evolve(
        data=DATA, agent=language_model(follow_the_advice, "follower"), out=tmp_path / "a", **settings
    )
    joiner = evolve(data=DATA, agent=recording_model()[0], out=tmp_path / "b", **settings)
    assert follower.result.gain_vs_advice.mean == 0
    difference = follower.result.test.evolved_bps - joiner.result.test.evolved_bps
    assert joiner.result.gain_vs_advice.mean == pytest.approx(difference) != 0
    assert "only follows ADVICE" in joiner.folder.report.read_text()
    assert mismatches(tmp_path / "b") == []
