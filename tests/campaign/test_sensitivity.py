"""The saving at other latencies and fees, and the summary that states it."""

import html
import re
import shutil
from types import SimpleNamespace

import polars as pl
import pytest

from baselines.comparison.conditions import Condition
from baselines.comparison.scoring import Bar, QuickBar, choose_static
from harness_factory import Campaign, evaluate, evolve
from harness_factory.campaign.held_out.sweep import list_usual_values
from harness_factory.campaign.report.summary import summarise
from harness_factory.campaign.report.text import as_text, summary_lines
from harness_factory.campaign.report.wording import describe_actions, describe_guard, describe_static
from harness_factory.campaign.results.sensitivity import NOTHING_TO_LOSE, Point, Sensitivity
from harness_factory.campaign.verify import mismatches
from harness_factory.campaign.walk import _pool_sensitivities
from lob_gym import Market, SettingError, Simulator, Task
from lob_gym.evaluation import Estimate, spread_episodes
from lob_gym.evaluation.pegs import UNPEGGED
from tests.campaign.conftest import SHORT
from tests.conftest import smaller_samples

pytestmark = pytest.mark.usefixtures("small_samples")
HARNESS = """
OBSERVE BOOK_LEVELS 1 LOOKBACK 25
AUGMENT SPREAD IMBALANCE SCALES(HIDDEN)
DECIDE DIRECT
CONSTRAIN OFFSETS [0, 1, IMPROVE, CROSS] FALLBACK 0
FEEDBACK NONE
"""


@pytest.fixture(scope="module")
def saving(tmp_path_factory):
    """A campaign whose policy saves something."""
    with smaller_samples():
        folder = tmp_path_factory.mktemp("saving")
        return evolve(data=SHORT, out=folder, harness=HARNESS, agent="ridge", budget={"generations": 0})


def curve(setting, own, savings, error=0.01):
    points = [
        Point(
            setting=setting,
            value=value,
            saving=Estimate(saving, error, 20),
            cost_bps=1,
            static="JOIN",
            as_given=value == own,
        )
        for value, saving in savings.items()
    ]
    return Sensitivity(points=tuple(points))


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (
            curve("latency", 0.001, {0.001: 0.3, 0.01: 0.1, 0.1: -0.1, 1: 0.2}),
            "is gone between 10 ms and 100 ms",
        ),
        (curve("latency", 0.001, {0.001: 0.3, 1: 0.2}), "is still +0.200 bps at 1 s, the most tried"),
        (
            curve("latency", 0.001, {0.001: 0.3, 0.01: 0.01, 0.1: 0}),
            "is gone between 10 ms and 100 ms, and could be chance from 10 ms",
        ),
        (curve("taker_fee", 0.003, {0: 0.4, 0.003: 0.3, 0.007: -0.1}), "is gone above about 0.006"),
        (curve("maker_fee_bps", 2, {-2: -0.3, 2: 0.1, 6: 0.2}), "is gone below about 1 bps"),
        (curve("taker_fee", 1, {0: 0.4, 1: 0.3, 2: 0.2}), "lasts from 0 to 2, the range tried"),
    ],
)
def test_where_a_saving_ends(found, words):
    assert list(found.limits().values()) == [words]


def test_no_saving_has_no_end():
    assert list(curve("latency", 0, {0: -0.1, 0.01: 0.1}).sentences()) == [NOTHING_TO_LOSE]


def test_the_usual_values_start_from_the_tasks_own():
    def usual(**settings):
        return list_usual_values(Simulator(Market(SHORT), Task(**settings)), 6)

    assert usual() == {
        "latency": [0.01, 0.1, 0.003, 0.03],
        "feed_latency": [0.01, 0.1],
        "maker_fee": [-0.007, 0.003],
        "taker_fee": [-0.002, 0.008],
    }
    slow = usual(latency=(0.05, 0.15), horizon=2.0, maker_fee_bps=2, taker_fee_bps=5)
    assert sorted(slow["latency"]) == [0.3, 1.0] and slow["taker_fee_bps"] == [0, 10]


def test_each_curve_passes_through_the_verdicts_saving(saving):
    result = saving.result
    own = saving.sensitivity().filter("as_given")
    assert own["setting"].to_list() == ["latency", "feed_latency", "maker_fee", "taker_fee"]
    assert own["saving_bps"].to_list() == pytest.approx([result.saving.gain_bps.mean] * 4)
    assert own["margin_bps"].to_list() == pytest.approx([result.saving.gain_bps.margin] * 4)
    assert "With another order latency, the saving" in result.summary and "taker fee" in result.summary
    assert mismatches(saving.folder.path) == []


@pytest.mark.parametrize(("setting", "value"), [("latency", 0.5), ("taker_fee", 0.02)])
def test_a_point_is_what_the_saved_policy_costs_there(saving, setting, value):
    task = {setting: value, "reaction": saving.result.saving.under == "reaction"}
    starts = saving.manifest.agent.effort.test_starts
    row = evaluate([saving.folder.path], SHORT, split="test", starts=starts, task=task)["ridge"]
    point = saving.sensitivity(**{setting: [value]}).row(-1, named=True)
    assert point["cost_bps"] == pytest.approx(row.cost.mean) != saving.result.test.evolved_bps
    assert point["saving_bps"] <= -row.vs_static.mean + 1e-9  # its bar is never the dearer


def test_stored_points_need_no_data_and_equal_those_played_again(saving, monkeypatch):
    played = saving.sensitivity(latency=[0.01, 0.02]).filter(pl.col("value") != 0.02)
    monkeypatch.setattr(Campaign, "_open_data", None)
    stored = saving.sensitivity(latency=0.01)
    assert stored["saving_bps"].to_list() == pytest.approx(played["saving_bps"].to_list())


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"size": [1]}, "cannot be varied"),
        ({"latency": "fast"}, "list of numbers"),
        ({"latency": [-1]}, "from 0"),
    ],
)
def test_bad_values_are_refused(saving, settings, why):
    with pytest.raises(SettingError, match=why):
        saving.sensitivity(**settings)


def test_a_language_model_is_not_asked_without_a_budget(saving, tmp_path):
    folder = shutil.copytree(saving.folder.path, tmp_path / "copy")
    agent = saving.manifest.agent.model_copy(update={"uses": ("decide",)})
    saving.manifest.model_copy(update={"agent": agent}).save(folder / "manifest.json")
    campaign = Campaign.open(folder)
    assert campaign.sensitivity().equals(saving.result.sensitivity.frame())
    with pytest.raises(SettingError, match="give it a budget"):
        campaign.sensitivity(latency=[0.02])


def test_the_command_writes_a_table_and_a_chart(saving, cli, tmp_path):
    out = cli("sensitivity", saving.folder.path, "--latency", "10ms", "--out", tmp_path).stdout
    assert "order latency 10 ms" in out and "test that choice on later data" in " ".join(out.split())
    assert pl.read_csv(tmp_path / "sensitivity.csv")["value"].to_list() == [0.001, 0.01]
    assert (tmp_path / "sensitivity.png").read_bytes().startswith(b"\x89PNG")


def test_a_schedule_is_chosen_again_for_another_fee():
    simulator = Simulator(Market(SHORT, "test"), Task(parent=True, decisions=2, horizon=10.0, size=200))
    episodes = spread_episodes(simulator, 200)
    usual = choose_static(simulator, [UNPEGGED])
    dear_to_rest = Condition(maker_fee=1.0)
    changed = dear_to_rest.apply(simulator)
    chosen = QuickBar(Bar(usual, [UNPEGGED]), simulator).choose_under(dear_to_rest, changed, episodes)
    assert chosen.run(changed, episodes).costs.mean() < usual.run(changed, episodes).costs.mean()


def test_folds_pool_their_points_only_if_all_have_them():
    def pooled(*found):
        test = SimpleNamespace(episodes=100)
        return _pool_sensitivities([SimpleNamespace(sensitivity=fold, test=test) for fold in found], "JOIN")

    first = curve("latency", 0, {0: 0.3, 0.01: 0.1})
    second = curve("latency", 0, {0: 0.1, 0.01: -0.3})
    assert pooled(first, second).frame()["saving_bps"].to_list() == pytest.approx([0.2, -0.1])
    assert pooled(first, None) is None


def test_the_summary_gives_one_saving_in_bps_and_in_money(saving):
    bps = saving.result.saving.gain_bps.mean
    orders = saving.episodes().filter(agent="evolved")
    order_dollars = (orders["size"] * orders["mid"]).mean()
    values = [float(re.sub(r"[$,]| bps", "", figure.value)) for figure in summarise(saving).figures]
    assert values == pytest.approx([bps, bps * order_dollars / 1e4, bps * 100], rel=0.05)

    lines = as_text(summary_lines(saving)).splitlines()
    assert len(lines) <= 10 and saving.manifest.tapes[0].ticker in lines[0]
    page = html.unescape(saving.folder.report.read_text())
    assert f"<h1>{lines[0]}</h1>" in page
    assert f"{bps:+.3f}" in page and f"{-bps:+.3f}" not in page
    assert len(saving.result.tables()[0].headers) <= 6


def test_a_policy_in_words():
    assert describe_actions({"JOIN": 0.8, "CROSS_HALF": 0.19, "MID": 0.01}) == (
        "joins the best price (80%) or crosses the spread with half a slice (19%)"
    )
    assert describe_guard("WHEN ORDER_OFFSET > 0.5 AND TIME_LEFT < 0.2 THEN CROSS") == (
        "crosses the spread when it is outbid and less than 20% of the time is left"
    )
    assert (
        describe_guard("WHEN MINE < -1 THEN CANCEL") == "withdraws its order when the signal MINE is below -1"
    )
    assert describe_guard("WHEN TIME_LEFT > -1 THEN REPEG") == "always moves its order with the best price"
    assert describe_static("JOIN") == "always joins the best price"
    assert describe_static("JOIN/CROSS") is None
