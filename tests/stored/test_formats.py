"""What users stored with a release opens whole. The folders here were written by one, and are never regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from harness_factory import Campaign, Harness, load_policy, resume
from harness_factory.bench import BenchResult
from harness_factory.campaign.results.yardstick import WEAKER_YARDSTICK, Yardstick
from harness_factory.campaign.verify import mismatches
from harness_factory.campaign.walk import plan_walk, walk_forward
from harness_factory.paper import paper_trade
from harness_factory.registry import Registry
from lob_gym import Action, Market, ParentAction, Simulator, Synthetic
from lob_gym.evaluation import NO_ACTION, Arena, spread_episodes
from tests.workbench.test_tables import assert_adds_up

FORMAT_2 = Path(__file__).parent / "format-2"
FORMAT_3 = Path(__file__).parent / "format-3"
LATER = Synthetic(1, seconds=3000)


def copies(pattern):
    paths = sorted(Path(__file__).parent.glob(pattern))

    @pytest.fixture(params=paths, ids=lambda path: f"{path.parent.name}/{path.name}")
    def copy(request, tmp_path):
        return shutil.copytree(request.param.parent, tmp_path / "stored") / request.param.name

    return copy


campaign, first_campaign = copies("format-*/campaign*/"), copies("format-1/campaign*/")
first_agent, second_agent = copies("format-1/*/"), copies("format-2/*/")
third_campaign, older_campaign = copies("format-3/*/"), copies("format-[12]/campaign*/")
second_campaign = copies("format-2/campaign-of-a-parent-order/")


def test_a_campaign_opens_verifies_and_trades(campaign):
    opened = Campaign.open(campaign)
    assert Harness.load(opened.folder.harness).hash == opened.result.hash
    assert f"{opened.result.test.evolved_bps:.3f}" in opened.explain()
    assert mismatches(campaign) == []
    later = LATER if opened.manifest.brief.task.fitted else Synthetic(1, seconds=300)
    assert paper_trade(campaign, later).trades.height


@pytest.mark.usefixtures("small_samples")
def test_a_campaign_is_summarised_and_scored_at_another_fee(older_campaign):
    opened = Campaign.open(older_campaign)
    assert (
        "lob-gym sensitivity does that" in " ".join(opened.explain().split()) or opened.verdict != "improved"
    )
    own, dearer = opened.sensitivity(taker_fee=[0.02])["cost_bps"]
    assert own == pytest.approx(opened.result.test.evolved_bps) and dearer > own


@pytest.mark.parametrize("lost", [0, 1])
def test_an_unfinished_campaign_resumes_and_then_verifies(first_campaign, lost):
    before = Campaign.open(campaign := first_campaign)
    before.folder.result.unlink()
    if lost:
        before.folder.seal.unlink()
        before.folder.ledger.write_bytes(before.folder.ledger.read_bytes()[:-100])
    resumed = resume(campaign)
    after = resumed.result
    assert after.test.best_static_bps == pytest.approx(before.result.test.best_static_bps)
    kept = len(before.lineage) - lost
    assert resumed.lineage[:kept] == before.lineage[:kept]
    if lost:  # today's Factory proposes the generation that was lost
        assert len(resumed.lineage) == len(before.lineage)
    else:
        assert after.hash == before.result.hash
        # Its agent is trained again, on fills of which a few in 10,000 have been mended since.
        assert after.test.evolved_bps == pytest.approx(before.result.test.evolved_bps, abs=0.005)
    assert mismatches(campaign) == []


def test_an_agent_plays_the_actions_that_it_played_then(first_agent, cli, tmp_path):
    source = Registry().source(agent := first_agent)
    origin = source.saved[0].origin
    simulator = Simulator(Market(Synthetic(1, seconds=600), "all"), origin.task)
    run = Arena(simulator, Harness.parse(origin.harness).compile()).run(
        source.agents[0], spread_episodes(simulator, 40)
    )
    expected = json.loads((agent.parent / "first-actions.json").read_text())[agent.name]
    assert "".join(map(str, run.actions[:, 0])) == expected and len(set(expected)) > 1
    assert (
        origin.algorithm
        in cli("evaluate", "--agent", agent, "--starts", 50, "--out", tmp_path / "out").stdout
    )


def actions_of(path):
    """As [episode, decision], with its stored feature models. A last column counts its guards' messages."""
    source = Registry().source(path)
    (saved,) = source.saved
    simulator = Simulator(Market(LATER, "validation"), saved.origin.task)
    view = saved.view(Harness.parse(saved.origin.harness).compile(), simulator.market)
    run = Arena(simulator, view).run(source.agents[0], spread_episodes(simulator, 40))
    return np.column_stack([run.actions, run.outcomes["guard_messages"]])


def expected(kind):
    return json.loads((FORMAT_2 / "expected.json").read_text())[kind]


def test_an_agent_of_format_2_plays_every_decision_as_it_did(second_agent):
    then = np.array([line.split() for line in expected("actions")[second_agent.name]], int).T
    now = actions_of(second_agent)
    assert len(set(then[:, :-1].flat) - {NO_ACTION}) > 1 and load_policy(second_agent).slots
    # Rounding can move a continuous quantity by one grade.
    same = (now == then) | ((then >= len(ParentAction)) & (abs(now - then) == len(Action)))
    assert same.all()


def test_a_campaign_of_format_3_has_its_tables_and_plays_every_decision_as_it_did(third_campaign):
    lines = json.loads((FORMAT_3 / "expected.json").read_text())["actions"][third_campaign.name]
    assert actions_of(third_campaign).T.tolist() == [list(map(int, line.split())) for line in lines]
    opened = Campaign.open(third_campaign)
    assert opened.result.saving and opened.episodes().height == 3 * opened.result.test.episodes


def test_a_campaign_with_a_held_out_ticker_verifies(tmp_path):
    data = [Synthetic(seed=seed, seconds=6000, ticker=f"SYNTH{seed}") for seed in (1, 2, 3)]
    assert mismatches(shutil.copytree(FORMAT_3 / "panel", tmp_path / "panel"), data) == []


def test_a_benchmarks_result_opens():
    result = BenchResult.load(FORMAT_3 / "bench.json")
    assert "+0.49 ± 0.15" in result.markdown() and result.version == 1


def test_a_harness_file_keeps_its_meaning():
    assert {path.name: Harness.load(path).hash for path in FORMAT_2.glob("*.harness")} == expected(
        "harnesses"
    )


def test_a_campaign_of_format_2_has_its_tables_and_goes_on_from_its_ledger(second_campaign, small_samples):
    before = Campaign.open(second_campaign)
    assert_adds_up(before.episodes(), before.fills(), before.result.rows)
    before.folder.result.unlink()
    after = resume(second_campaign)
    assert after.lineage == before.lineage and after.result.test.episodes == before.result.test.episodes


def test_a_stored_campaign_keeps_its_yardstick_and_says_so(older_campaign):
    opened = Campaign.open(older_campaign)
    assert opened.manifest.yardstick is Yardstick.CONSTANTS and opened.result.saving is None
    assert WEAKER_YARDSTICK in opened.notes()


def test_a_walk_forward_of_format_1_keeps_its_yardstick_in_the_folds_that_are_left(
    tmp_path, cli, small_samples
):
    days = tmp_path / "days"
    cli("data", "synth", days, "--days", 3, "--seconds", 1500, "--levels", 3)
    path = plan_walk(
        data=days, days=(1, 1, 1), out=tmp_path / "walk", agent="ridge", budget={"generations": 0}
    )
    stored = json.loads((path / "walk-forward.json").read_text())
    del stored["yardstick"]
    (path / "walk-forward.json").write_text(json.dumps(stored | {"format": 1}))
    assert walk_forward(path).saving is None
    (fold,) = path.glob("fold-*")
    assert Campaign.open(fold).result.best_static in Action.__members__ and mismatches(path) == []
