"""What a user asks for is done, or refused. It is never dropped in silence."""

import json
import sys

import pytest

from baselines.constant import Constant
from harness_factory import Campaign, Harness, evaluate, evolve, load_policy, train
from harness_factory.campaign.verify import mismatches
from harness_factory.paper import paper_trade
from harness_factory.plugins import load_plugin
from lob_gym import Action, Market, SettingError, Simulator, Synthetic, Task
from lob_gym.evaluation import spread_episodes
from lob_gym.evaluation.pegs import KEEP_THE_LEAD
from tests.campaign.conftest import SHORT

pytestmark = pytest.mark.usefixtures("small_samples")
CROSSING = Harness(offsets=("0", "1", "IMPROVE"), guards=("WHEN TIME_LEFT < 0.9 THEN CROSS",))
NO_SEARCH = {"data": SHORT, "budget": {"generations": 0}}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_named_constant_costs_the_same_under_a_harness_in_evaluate_and_in_evolve(cli):
    CROSSING.save("crossing.harness")
    flags = ["--agent", "constant:join", "--harness", "crossing.harness", "--workers", 1]
    cli("evolve", *flags, "--generations", 0, "--out", "run")
    test = Campaign.open("run").result.test
    printed = cli("evaluate", *flags, "--split", "test", "--starts", test.episodes // 2, "--json").stdout
    costs = {row["agent"]: row["cost"] for row in json.loads(printed)["rows"]}
    assert costs["constant:JOIN"] == pytest.approx(test.evolved_bps)


def test_every_named_policy_plays_the_guards_and_offsets_that_were_given():
    agents = ["constants", "submit-and-leave", "keep-the-lead", "random", "imbalance"]
    found = evaluate(agents, SHORT, harness=CROSSING, starts=50)
    assert all(row.risk.guard_messages for row in found.rows[1:])
    assert found["constant:MID"].risk.fallback_rate == 1
    assert "without the harness's guards" not in str(found)


def test_a_named_schedule_plays_the_guards_that_were_given():
    task = {"parent": True, "size": 500, "horizon": 10.0, "decisions": 2}
    found = evaluate(["twap:resting"], SHORT, harness=CROSSING, task=task, starts=20, out="out")
    assert found["twap:resting"].risk.guard_messages
    assert load_policy("out/schedules/twap-resting").harness.guards == CROSSING.guards


def test_keep_the_lead_can_be_named_in_every_command(cli):
    simulator = Simulator(Market(SHORT, "validation"))
    outcomes = simulator.play(spread_episodes(simulator, 100), Action.IMPROVE, KEEP_THE_LEAD.view)
    cost = evaluate(["keep-the-lead"], SHORT, starts=100)["keep-the-lead"].cost.mean
    assert cost == pytest.approx(outcomes["shortfall_bps"].mean())
    harness = evolve(out="run", agent="keep-the-lead", **NO_SEARCH).harness
    assert harness.compile().guards == KEEP_THE_LEAD.guards and not mismatches("run")
    later = Synthetic(1, seconds=600)
    assert paper_trade(None, later, agent="keep-the-lead").trades.equals(paper_trade("run", later).trades)
    with pytest.raises(SettingError, match="holds its own agent"):
        paper_trade("run", later, agent="constant:JOIN")
    assert "THEN HOLD" in cli("replay", "--agent", "keep-the-lead").stdout


@pytest.mark.parametrize("name", ["learner", "ridge", "imbalance"])
def test_train_saves_what_it_fitted(name, tmp_path):
    settings = {"starts": 100, "harness": Harness(features=("MID_FORECAST",), offsets=("0", "2", "IMPROVE"))}
    trained = train([name], SHORT, seeds=2, **settings)[name]
    (folder,) = tmp_path.glob("runs/*")
    assert evaluate([folder], SHORT, starts=100)[name].seed_costs == trained.seed_costs
    assert load_policy(folder / "agents" / f"{name}-seed-0").harness == settings["harness"]


def test_another_training_in_the_same_folder_replaces_no_agent(cli, tmp_path):
    for decisions in (1, 2, 1):
        cli(
            "train",
            "--agent",
            "ridge",
            "--decisions",
            decisions,
            "--starts",
            20,
            "--out",
            "out",
            "--workers",
            1,
        )
    assert [load_policy(path).task.decisions for path in sorted(tmp_path.glob("out/agents/*"))] == [1, 2]


def test_a_trainer_that_cannot_load_its_agent_is_named(tmp_path):
    class Mine:
        def prepare(self, harness, data):
            return lambda rows: [0]

    class Plain:
        def prepare(self, harness, data):
            return Constant(Action.JOIN)

    assert "Mine cannot be saved" in str(train([Mine, Plain], SHORT, starts=20, out="out"))
    assert [path.name for path in tmp_path.glob("out/agents/*")] == ["Plain-seed-0"]


@pytest.mark.parametrize(
    "asked",
    [{"task": {"decisions": 1}}, {"env": "LOBPlacement-v0"}, {"task": Task()}, {"brief": "brief.toml"}],
)
def test_a_setting_that_equals_its_default_is_not_dropped_for_a_saved_agents(asked, tmp_path):
    (tmp_path / "brief.toml").write_text("[task]\ndecisions = 1\n")
    train(["imbalance"], SHORT, task={"decisions": 2}, starts=20, out="saved")
    with pytest.raises(SettingError, match="decisions was 2, and is now 1"):
        evolve(out="run", agent="saved", **NO_SEARCH, **asked)
    assert evolve(out="run", agent="saved", **NO_SEARCH).manifest.brief.task.decisions == 2


AGENT = """
from pathlib import Path
from beside_the_agent import ACTION

FOLDER = Path(__file__).parent.name

def mine(rows):
    return [ACTION]
"""


@pytest.fixture
def twins(tmp_path):
    """Two plugins with one text and one name, each of which imports another file beside it."""
    for folder, action in (("a", Action.JOIN), ("b", Action.CROSS)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "agent.py").write_text(AGENT)
        (tmp_path / folder / "beside_the_agent.py").write_text(f"ACTION = {int(action)}\n")
    return [tmp_path / folder / "agent.py" for folder in "ab"]


def test_plugins_with_the_same_text_in_different_folders_stay_two(twins):
    assert [load_plugin(path).names["FOLDER"] for path in twins] == ["a", "b"]
    rows = evaluate(
        [*(f"{path}:mine" for path in twins), "constant:JOIN", "constant:CROSS"], SHORT, starts=20
    ).rows
    assert [row.cost for row in rows[1:3]] == [row.cost for row in rows[3:]]


def test_plugins_with_the_same_name_are_each_pinned(twins):
    evolve(out="run", agent="constant:JOIN", plugins=twins, **NO_SEARCH)
    assert not mismatches("run")
    twins[0].write_text(AGENT + "# changed\n")
    assert mismatches("run") == ["the plugin 1/agent.py has changed"]
