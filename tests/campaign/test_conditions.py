"""A saved policy under the user's own latency and fees, and the ways of stating those."""

import csv
import json

import pytest

from baselines.saved import SavedAgent
from harness_factory import Harness, evaluate, evolve, load_policy, train
from harness_factory.campaign.brief import make_brief
from harness_factory.latency_text import parse_latency
from harness_factory.llm.prompting import rules_text
from lob_gym import Market, SettingError, Simulator, Synthetic, Task
from lob_gym.evaluation import Arena
from tests.conftest import smaller_samples

DATA = Synthetic(seconds=2000)
pytestmark = pytest.mark.usefixtures("small_samples")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    task = {"decisions": 2, "taker_fee_bps": 1.0}
    with smaller_samples():
        train(["ridge"], DATA, harness=Harness(features=("IMBALANCE",)), task=task, starts=20, out=folder)
    return folder / "agents" / "ridge-seed-0"


def test_a_row_says_what_its_policy_was_made_for(saved, tmp_path):
    as_made = evaluate([saved], DATA, starts=50)
    assert "made for" not in str(as_made).lower() and "made_for" not in as_made.episodes().columns

    task = {"latency": 0.4, "taker_fee": 0.005, "size": 200, "queue": "fifo"}
    other = evaluate([saved], DATA, starts=50, task=task, out=tmp_path)
    label = "made for size 100; latency 1 ms; conservative fills; taker fee 1 bps"
    assert other["ridge"].label.endswith(label) and label in other.text()
    assert other["ridge"].cost.mean != as_made["ridge"].cost.mean
    assert dict(other.episodes().select("agent", "made_for").rows()) == {"best static": None, "ridge": label}
    with (tmp_path / "results.csv").open() as file:
        assert any(row["label"].endswith(label) for row in csv.DictReader(file))


def test_a_fee_of_one_kind_replaces_that_of_the_other(saved):
    env = load_policy(saved).make_env(DATA, taker_fee=0.005, latency=0.04)
    assert env.unwrapped.task.latency == 0.04
    tasks = [
        env.unwrapped.task,
        evaluate([saved], DATA, starts=20, task={"taker_fee": 0.005}).task,
        make_brief({"task": {"taker_fee_bps": 1.0}}, task={"taker_fee": 0.005}).task,
    ]
    assert {(task.taker_fee, task.taker_fee_bps) for task in tasks} == {(0.005, None)}


def test_a_search_learns_and_scores_under_its_own_conditions_alone(tmp_path, monkeypatch):
    task = {"decisions": 2, "latency": (0.01, 0.05), "feed_latency": 0.02, "taker_fee": 0.01, "amend": False}
    built = []
    searched = []
    build = Simulator.__init__

    def build_and_note(simulator, *arguments, **settings):
        build(simulator, *arguments, **settings)
        built.append(simulator.task)

    def note_search(campaign, generations):
        searched[:] = built

    monkeypatch.setattr(Simulator, "__init__", build_and_note)
    start = Harness(features=("IMBALANCE",), guards=("WHEN MID_FORECAST > 0.2 THEN CROSS",))
    data = Synthetic(seconds=6000)
    evolve(data=data, out=tmp_path, task=task, harness=start, budget={"generations": 2}, listener=note_search)
    del task["decisions"]  # a threshold's grid is sampled at ten, whatever the task has
    assert {tuple(getattr(played, name) for name in task) for played in searched} == {tuple(task.values())}


def test_an_agent_of_format_2_saw_the_market_at_once(saved):
    values = json.loads((saved / "agent.json").read_text())
    assert values["format"] == 3
    for name in ("feed_latency", "amend"):
        del values["origin"]["task"][name]
    older = SavedAgent.parse(json.dumps(values | {"format": 2}), "agent.json")
    assert older.format == 3 and older.origin == SavedAgent.load(saved / "agent.json").origin


@pytest.mark.parametrize(
    ("text", "latency"),
    [
        ("0.02", 0.02),
        ("20ms", 0.02),
        (" 20 MS ", 0.02),
        ("250\N{MICRO SIGN}s", 0.00025),
        ("1e-3", 0.001),
        ("0.01:0.05", (0.01, 0.05)),
        ("10:50ms", (0.01, 0.05)),
        ("500us:1s", (0.0005, 1.0)),
        ("Recorded", "recorded"),
    ],
)
def test_a_latency_is_read_as_people_write_it(text, latency):
    assert parse_latency(text) == latency


@pytest.mark.parametrize("text", ["", "fast", "1:2:3", "20 minutes", "missing.csv"])
def test_any_other_latency_is_refused(text):
    with pytest.raises(SettingError, match="no time such as"):
        parse_latency(text)


def test_a_brief_takes_a_latency_with_its_unit(tmp_path):
    (tmp_path / "brief.toml").write_text('[task]\nlatency = "10:50ms"\nfeed_latency = "5ms"\namend = false')
    task = make_brief(tmp_path / "brief.toml").task
    assert (task.latency, task.feed_latency, task.amend) == ((0.01, 0.05), 0.005, False)


def test_a_table_of_latencies_is_found_beside_its_brief(tmp_path):
    (tmp_path / "measured.csv").write_text("latency_ms\n10\n30\n20\n")
    (tmp_path / "brief.toml").write_text('[task]\nlatency = "measured.csv"')
    assert make_brief(tmp_path / "brief.toml").task.latency == pytest.approx((0.01, 0.02, 0.03))


def test_the_commands_take_both_latencies(saved, cli, tmp_path):
    options = ("--latency", "10:50ms", "--feed-latency", "0.005", "--no-amend")
    out = " ".join(
        cli("evaluate", "--agent", saved, *options, "--starts", 20, "--out", tmp_path).stdout.split()
    )
    assert "latency 10 to 50 ms, feed latency 5 ms" in out and "a change waits for its cancel" in out


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "An order takes 0.001 s to arrive. All figures"),
        ({"latency": (0.01, 0.05)}, "takes 0.01 to 0.05 s (0.03 on average) to arrive"),
        ({"latency": (0.01, 0.02, 0.09)}, "takes 0.01 to 0.09 s (0.04 on average) to arrive"),
        ({"feed_latency": 0.02}, "your own fills, 0.02 s late"),
        ({"amend": False}, "once that is confirmed"),
    ],
)
def test_a_model_is_told_its_latency(settings, words):
    assert words in rules_text(Arena(Simulator(Market(DATA), Task(**settings))).context)
