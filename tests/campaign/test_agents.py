"""Any agent works in every command."""

import collections
import json

import gymnasium as gym
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper, evolve, resume
from harness_factory.campaign.verify import mismatches
from harness_factory.comparing import evaluate
from harness_factory.paper import paper_trade
from lob_gym import Action, SettingError, Synthetic
from lob_gym.evaluation import NO_ACTION
from tests.campaign.conftest import SHORT
from tests.campaign.test_resume import edit, interrupted

pytestmark = pytest.mark.usefixtures("small_samples")
LATER = Synthetic(5, seconds=400)
MINE = """
import numpy as np
from harness_factory import Mutation

class Flow:
    name = "follow the flow"

    def act(self, observations, context):
        return np.where(observations[:, context.columns(["trade_flow"])[0]] < 0, 2, 4)

def factory(experience):
    steps = Mutation("add_offset", "IMPROVE"), Mutation("add_feature", "TRADE_FLOW"), None
    return steps[len(experience.lineage) - 1]
"""


def test_an_agent_and_a_factory_from_a_file_evolve_verify_evaluate_and_trade(cli, tmp_path):
    (file := tmp_path / "mine.py").write_text(MINE)
    cli("data", "synth", tmp_path / "later", "--seconds", 400, "--seed", 5)
    out = cli(
        "evolve", "--agent", f"{file}:Flow", "--factory", f"{file}:factory", "--out", run := tmp_path / "run"
    ).stdout
    assert "add_feature TRADE_FLOW         PROMOTED" in out and "Agent: follow the flow" in out
    cli("verify", run)
    by_file = evaluate([f"{file}:Flow"], harness=run / "best.harness", starts=200)["follow the flow"]
    assert evaluate([run], starts=200)["follow the flow"].cost == by_file.cost
    assert "orders" in cli("paper", run, "--data", tmp_path / "later").stdout
    alone = cli("paper", "--agent", f"{file}:Flow", "--data", tmp_path / "later", "--out", tmp_path / "paper")
    assert "orders" in alone.stdout
    assert "defines no Fow; it has Flow, factory" in cli("evaluate", "--agent", f"{file}:Fow", code=1).stderr
    file.write_text(MINE + "raise SystemExit('it ran')")
    for command in (
        ["verify", run],
        ["evaluate", "--agent", run],
        ["paper", run, "--data", tmp_path / "later"],
    ):
        done = cli(*command, code=1)
        assert "has changed" in done.stdout + done.stderr


def test_a_function_is_an_agent_and_must_be_passed_again_to_trade(tmp_path):
    def improve(observations):
        return np.full(len(observations), Action.IMPROVE)

    evolve(out=tmp_path, data=SHORT, agent=improve, budget={"generations": 2})
    assert not mismatches(tmp_path)
    with pytest.raises(SettingError, match="pass it again"):
        paper_trade(tmp_path, LATER)
    assert set(paper_trade(tmp_path, LATER, agent=improve).trades["actions"]) == {"IMPROVE"}


@pytest.mark.parametrize(
    "name", ["learner", "ridge", "imbalance", "random", "constant:MID", "submit-and-leave"]
)
def test_what_a_campaign_delivered_loads_in_evaluate_and_in_another_campaign(name, tmp_path):
    first = evolve(out=tmp_path / "a", data=SHORT, agent=name, budget={"generations": 1})
    row = evaluate([tmp_path / "a"], SHORT, split="test", starts=first.manifest.agent.effort.test_starts)[
        name
    ]
    assert row.cost.mean == pytest.approx(first.result.test.evolved_bps) and "here" not in row.label
    assert evaluate([tmp_path / "a"], SHORT, starts=10)[name].label == "trained here"
    second = evolve(out=tmp_path / "b", data=SHORT, agent=tmp_path / "a", budget={"generations": 0})
    assert second.result.test.evolved_bps == pytest.approx(first.result.test.evolved_bps)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": object()}, r"add a method act\(observations, context\)"),
        ({"agent": lambda: 0}, "takes other arguments"),
        ({"agent": lambda rows: None}, "the answer of <lambda>: expected"),
        ({"agent": "hindsight"}, "a bound"),
        ({"agent": "constants"}, "8 agents"),
        ({"factory": object()}, r"add a method propose\(experience\)"),
        ({"factory": lambda experience: "add_offset MID"}, "return a Mutation"),
    ],
)
def test_an_object_that_lacks_something_is_told_what(settings, message, tmp_path):
    with pytest.raises(SettingError, match=message):
        evolve(out=tmp_path, data=SHORT, **settings)


def test_an_agent_can_keep_state_by_episode():
    decisions = collections.Counter()

    def third_time_cross(observations, context):
        decisions.update(context.episodes.tolist())
        return [Action.CROSS if decisions[episode] == 3 else Action.HOLD for episode in context.episodes]

    trades = paper_trade(None, LATER, agent=third_time_cross, task={"decisions": 5}).trades
    assert set(trades["actions"]) == {"HOLD HOLD CROSS"}
    envs = HarnessVectorWrapper(
        gym.make_vec("LOBExecution-v0", num_envs=2, data=SHORT), Harness(offsets=("0", "CROSS"))
    )
    envs.reset(seed=0), envs.step([Action.BEHIND_2, Action.CROSS])
    going_on, begun = envs.context.episodes
    assert going_on == 0 and begun > 1


@pytest.mark.parametrize("answer", [NO_ACTION, Action.CROSS, 99, -2])
def test_a_wrapper_and_the_evaluator_treat_an_answer_alike(answer):
    def by_wrapper():
        (env := HarnessWrapper(gym.make("LOBPlacement-v0", data=SHORT))).reset()
        return env.step(answer)[4]["fallback"]

    def by_evaluator():
        found = evaluate([lambda rows: [answer] * len(rows)], SHORT, harness=Harness(), starts=5)
        return found["<lambda>"].risk.fallback_rate == 1

    for replaced in (by_wrapper, by_evaluator):
        if answer in (NO_ACTION, Action.CROSS):
            assert replaced()
        else:
            with pytest.raises(SettingError):
                replaced()


def test_a_campaign_and_a_comparison_give_one_p_value_under_the_same_tags(finished, tmp_path):
    starts = finished.manifest.agent.effort.test_starts
    row = evaluate([finished.folder.path], SHORT, split="test", starts=starts, out=tmp_path)["learner"]
    assert row.figures["p_beats_static"] == pytest.approx(finished.result.test.p_vs_static)
    logs = [finished.folder.tensorboard / "evolved", tmp_path / "tensorboard" / "learner"]
    ours, theirs = (
        {tag for tag in EventAccumulator(str(log)).Reload().Tags()["scalars"] if "test" in tag}
        for log in logs
    )
    assert ours == theirs != set()


def test_a_setting_that_an_older_folder_lacks_takes_its_default(tmp_path):
    def forget(lines):
        del lines[0]["brief"]["task"]["queue"], lines[0]["brief"]["llm"], lines[0]["brief"]["frozen"]

    edit(interrupted(tmp_path) / "manifest.json", forget)
    assert "frozen" not in json.loads((tmp_path / "manifest.json").read_text())["brief"]
    assert resume(tmp_path).result and not mismatches(tmp_path)
