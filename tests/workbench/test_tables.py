"""Episodes and fills as tables, and the breakdown of a cost."""

import dataclasses
import shutil
import warnings
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from baselines.comparison import breakdown
from baselines.comparison.rows import PARTS
from harness_factory import Campaign, Harness, evaluate
from harness_factory.campaign.store.contents import ChangedError
from harness_factory.campaign.verify import mismatches
from lob_gym import SettingError, Synthetic
from lob_gym.errors import StorageError
from tests.workbench.conftest import DATA

TWO = [DATA, Synthetic(seconds=3000, seed=1, ticker="SYNTH2")]
GUARDED = Harness(offsets=("0", "2", "IMPROVE"), guards=("WHEN IMBALANCE > 0.8 THEN CROSS",))


@pytest.fixture(scope="module")
def comparison():
    settings = {"harness": GUARDED, "task": {"decisions": 3}, "seeds": 2, "both_queues": True, "starts": 200}
    return evaluate(["random", "hindsight", lambda rows: [4]], TWO, **settings)


def assert_adds_up(episodes, fills, rows):
    """The episodes give the table's figures, and the fills give each episode's."""
    np.testing.assert_allclose(
        episodes.select(pl.sum_horizontal(*PARTS)).to_series(), episodes["cost_bps"], atol=1e-7
    )
    for row in rows:
        own = episodes.filter(agent=row.agent)
        means = own.select(pl.col("cost_bps", "vs_static_bps", *PARTS).mean()).row(0)
        assert means == pytest.approx((row.cost.mean, row.vs_static.mean, *row.parts.values()), abs=1e-9)
    keys, sign = ["agent", "seed", "episode"], pl.when(pl.col("side") == "buy").then(1).otherwise(-1)
    paid = {
        "spread_bps": sign * pl.col("size") * (pl.col("price") - pl.col("mid") - pl.col("impact")),
        "fee_bps": pl.col("fee"),
        "timing_bps": sign * pl.col("size") * (pl.col("mid") - pl.col("mid_right")),
        "impact_bps": sign * pl.col("size") * pl.col("impact"),
    }
    value = pl.sum("size") * pl.first("mid_right") / 1e4
    joined = fills.join(episodes, keys)
    assert (joined["time"] >= joined["time_right"]).all() and (
        joined["ticker"] == joined["ticker_right"]
    ).all()
    again = joined.group_by(keys).agg(
        pl.sum("size"), **{name: one.sum() / value for name, one in paid.items()}
    )
    assert_frame_equal(again.sort(keys), episodes.select(again.columns).sort(keys), abs_tol=1e-6)


@pytest.mark.parametrize("variant", [{}, {"queue": "fifo"}])
def test_a_comparison_adds_up(comparison, variant):
    episodes, rows = (
        comparison.episodes(**variant),
        comparison.tables[variant.get("queue", "conservative"), "all"],
    )
    assert_adds_up(episodes, comparison.fills(**variant), rows)
    assert len(episodes) == 5 * 400 and set(episodes["ticker"]) == {"SYNTH", "SYNTH2"}
    assert "timing" in str(comparison)
    with pytest.raises(SettingError, match="not played"):
        comparison.episodes(latency=1)


def test_a_row_is_paired_with_the_mean_of_the_others_seeds(comparison):
    found = comparison.breakdown(None, "hindsight", against="random")["vs_other_bps"].item()
    assert found == pytest.approx(comparison["hindsight"].cost.mean - comparison["random"].cost.mean)


def test_the_state_at_arrival_is_the_tapes(comparison):
    tape = DATA.generate()
    for row in comparison.episodes().filter(ticker="SYNTH")[::97].iter_rows(named=True):
        (bid, bids), (ask, asks) = tape.book[tape.count_until(round(row["time"] * 1e9)) - 1, :, 0].astype(
            float
        )
        imbalance = (bids - asks) / (bids + asks) * (1 if row["side"] == "buy" else -1)
        expected = (bid + ask) / 2 / tape.info.price_scale, (ask - bid) / tape.info.tick, imbalance
        assert (row["mid"], row["spread"], row["imbalance"]) == pytest.approx(expected, abs=1e-6)
        assert (row["timestamp"].hour - 5, row["timestamp"].date()) == (row["hour"], row["date"])


@pytest.mark.parametrize(
    "by", ["hour", "side", "spread", "volatility", "time_to_fill", ["ticker", pl.col("imbalance") > 0]]
)
def test_the_groups_make_up_the_whole(comparison, by):
    groups = comparison.breakdown(by, "random")
    assert 1 <= len(groups) <= 4
    if by != "time_to_fill":  # in which an episode's seeds can differ
        mean = np.average(groups["vs_static_bps"], weights=groups["episodes"])
        assert groups["episodes"].sum() == 400 and mean == pytest.approx(comparison["random"].vs_static.mean)


def test_two_agents_are_paired_and_the_answer_is_in_view(delivered):
    found, gain = delivered.breakdown(None, against="start"), delivered.result.test.gain_vs_start
    assert found.select("vs_other_bps", "margin_bps").row(0) == pytest.approx(
        (-gain.mean, gain.margin), abs=1e-9
    )
    assert "vs_static_bps" in str(delivered.breakdown(["side", "hour"]))
    later = pl.when(agent="start").then(pl.col("time") + 1).otherwise("time")
    with pytest.raises(SettingError, match="did not play all"):
        breakdown(delivered.episodes().with_columns(later.alias("time")), against="start")


def test_intervals_are_over_blocks_of_time(delivered):
    (whole,) = delivered.breakdown("ticker").iter_rows(named=True)
    assert whole["margin_bps"] == pytest.approx(delivered.result.test.gain_vs_static.margin)
    # An hour lies in few of the result's blocks. It is cut again, but never into less than two horizons.
    episodes = delivered.episodes().with_columns(block=pl.col("block") // 5)
    assert 10 <= breakdown(episodes, "ticker", "evolved")["blocks"].item() <= 900 / 60 + 1
    assert breakdown(episodes, pl.col("time") // 200, "evolved", 100)["margin_bps"].is_null().all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("huor",), "The columns are"),
        (("side", "nobody"), "no agent"),
        (("side", None, 0), "bins"),
        (([],), "a value for each"),
    ],
)
def test_a_wrong_breakdown_is_refused(comparison, arguments, message):
    with pytest.raises(SettingError, match=message):
        comparison.breakdown(*arguments)


def test_what_has_no_table_says_so(comparison, delivered):
    with pytest.raises(SettingError, match="not a Comparison"):
        breakdown(comparison)
    with pytest.raises(KeyError, match=r"there are .*best static"):
        comparison["nobody"]
    brief = delivered.manifest.brief.model_copy(update={"classic": True})
    classic = dataclasses.replace(delivered, manifest=delivered.manifest.model_copy(update={"brief": brief}))
    for table in (classic.episodes, classic.fills, classic.breakdown):
        with pytest.raises(StorageError, match="is a classic campaign"):
            table()


def test_a_campaign_keeps_them_and_can_play_them_again(delivered, cli):
    episodes, fills = delivered.episodes(), delivered.fills()
    assert_adds_up(episodes, fills, delivered.result.rows)
    assert "four parts" in delivered.folder.report.read_text()
    copy = Campaign.open(shutil.copytree(delivered.folder.path, "copy"))
    episodes.with_columns(cost_bps=0.0).write_parquet(copy.folder.episodes)
    assert mismatches("copy") == ["episodes.parquet holds other costs than the stored actions come to"]
    copy.folder.episodes.unlink()
    with pytest.raises(ChangedError, match="its own data"):
        copy.episodes(Synthetic(seconds=3000, seed=5))
    cli("export", "copy")
    assert_frame_equal(pl.read_parquet("copy/episodes.parquet"), episodes)
    assert "sell" in cli("breakdown", "copy", "--by", "Side").stdout


@pytest.mark.parametrize("name", ["campaign", "campaign-of-three-decisions"])
def test_a_campaign_of_an_earlier_release_gives_them(name):
    campaign = Campaign.open(Path(__file__).parents[1] / "stored/format-1" / name)
    with warnings.catch_warnings(action="error"):
        episodes = campaign.episodes()
    assert_adds_up(episodes, campaign.fills(), [])
    assert episodes.filter(agent="evolved")["cost_bps"].mean() == pytest.approx(
        campaign.result.test.evolved_bps
    )


def test_the_command_line_writes_parquet(cli):
    cli("evaluate", "--agent", "random", "--starts", 20, "--fills", "--out", "out")
    assert_adds_up(pl.read_parquet("out/episodes.parquet"), pl.read_parquet("out/fills.parquet"), [])
    assert "random" in cli("breakdown", "out").stdout
