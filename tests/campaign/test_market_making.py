import pytest

from harness_factory import evolve, load_policy, open_search
from harness_factory.campaign.report.summary import summarise
from harness_factory.campaign.report.wording import can_fire
from harness_factory.campaign.verify import mismatches
from lob_gym import Synthetic

pytestmark = pytest.mark.usefixtures("small_samples")
SETTINGS = {"env": "LOBMarketMaking-v0", "task": {"horizon": 30.0, "decisions": 10}}


@pytest.mark.slow
def test_the_default_search_earns_from_the_planted_signal_and_its_policy_goes_live(tmp_path):
    campaign = evolve(data=Synthetic(seconds=12_000), out=tmp_path, budget={"generations": 2}, **SETTINGS)
    assert campaign.verdict == "improved" and campaign.result.risk["evolved"].profit.pnl > 0
    assert sum(campaign.result.explanation.overall.values()) == pytest.approx(1)
    assert "rebates" in summarise(campaign).profit and len(campaign.sensitivity()) > 5
    assert not mismatches(tmp_path)

    trader = load_policy(tmp_path).trader()
    levels = [(0.01 * level, 500) for level in range(10)]
    trader.on_book(
        18 * 10**17,
        [(99.99 - far, size) for far, size in levels],
        [(100.01 + far, size) for far, size in levels],
    )
    with pytest.warns(UserWarning, match="warm"):
        assert all(command.post_only for command in trader.start(18 * 10**17, "both"))


def test_where_no_quote_pays_the_answer_is_no_profit(tmp_path):
    task = SETTINGS["task"] | {"maker_fee": 0.05}
    search = open_search(data=Synthetic(seconds=6000, signal=0), out=tmp_path, **SETTINGS | {"task": task})
    assert search.scoreboard().static.cost == 0
    assert search.gains("IMBALANCE", "CANCEL").states and "fills, to hold" in str(search.episodes(count=20))
    search.submit("add_guard WHEN INVENTORY > ? THEN CANCEL")
    campaign = search.finish()
    assert campaign.verdict != "improved" and summarise(campaign).profit == "None: no quote filled."
    assert summarise(campaign).agent == "It never quotes."


def test_a_summary_leaves_out_a_guard_that_tuning_switched_off():
    assert not can_fire("WHEN SPREAD > 1e+06 AND TIME_LEFT < 0.5 THEN CROSS")
    assert not can_fire("WHEN SPREAD < -1e+06 THEN CROSS") and can_fire("WHEN SPREAD < 1e+06 THEN CROSS")
