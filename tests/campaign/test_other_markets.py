"""Every command on data that is not a US stock's orders: other units, unknown fees, and no order ids."""

import dataclasses

import pytest

from harness_factory import Harness, evolve
from harness_factory.campaign.verify import mismatches
from harness_factory.comparing import evaluate
from harness_factory.integrations.mcp.session import Session
from harness_factory.paper import paper_trade
from lob_gym import SettingError, Synthetic, Task
from tests.campaign.conftest import Scripted
from tests.sim.tapes import without_ids

pytestmark = pytest.mark.usefixtures("small_samples")
FEES = {"maker_fee_bps": 1, "taker_fee_bps": 3}


def coin(date="2024-01-02", seed=0, **info):
    tape = without_ids(Synthetic(seed=seed, seconds=3000).open())
    info = {"ticker": "COIN", "date": date, "venue": "somewhere", "size_step": 0.001, "lot": 50} | info
    return dataclasses.replace(tape, info=dataclasses.replace(tape.info, **info))


def test_nothing_is_ranked_stored_or_opened_while_fees_are_unknown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOB_GYM_STATE", str(tmp_path / "state"))
    for start in (
        lambda: evolve(data=coin()),
        lambda: evaluate(["constant:JOIN"], coin(), split="test", out="scores"),
        lambda: paper_trade(None, coin(), agent="constant:JOIN"),
        lambda: Session(coin(), log=tmp_path / "log"),
    ):
        with pytest.raises(SettingError, match="--maker-fee"):
            start()
    assert not list(tmp_path.iterdir())


def test_a_campaign_on_price_levels_keeps_its_size_and_offers_only_what_the_data_supports(tmp_path):
    factory = Scripted("add_feature CANCEL_RATE", "add_feature TRADE_FLOW")
    campaign = evolve(data=(tape := coin()), task=FEES, factory=factory, out=tmp_path / "run")
    assert campaign.manifest.brief.task.size == 0.05
    assert "not on offer" in campaign.lineage[1].reason and campaign.lineage[2].score
    assert "proportional fills" in campaign.result.stress
    assert "size 0.05 in" in campaign.result.terms and "taker fee 3 bps" in campaign.result.terms
    assert not mismatches(tmp_path / "run", tape)
    account = paper_trade(tmp_path / "run", coin("2024-01-03", 1, lot=900))
    assert (
        set(account.trades["quantity"]) == {0.05} >= {abs(x) for x in account.equity_curve["position"] if x}
    )
    with pytest.raises(SettingError, match="CANCEL_RATE needs order ids"):
        evolve(data=tape, task=FEES, harness=Harness(features=("CANCEL_RATE",)).text, out=tmp_path / "no")


def test_a_comparison_on_price_levels_uses_the_features_and_the_queue_model_that_fit():
    comparison = evaluate(["constant:JOIN"], coin(), task=FEES, both_queues=True, starts=50)
    assert list(comparison.terms) == ["conservative", "proportional"]
    assert "TRADE_FLOW" in comparison.harness and "CANCEL_RATE" not in comparison.harness


def test_a_model_is_told_the_size_in_the_instruments_units():
    rules = Session(coin(), task=Task(**FEES)).start_episode()["rules"]
    assert "trade 0.05 units" in rules and "shares" not in rules


def test_a_paper_account_counts_money_with_the_multiplier():
    def account(**task):
        return paper_trade(None, coin(venue="CME", multiplier=None), agent="constant:CROSS", task=task)

    points, dollars = account(), account(multiplier=50)
    assert "points of price" in points.notes[0] and not dollars.notes
    assert dollars.equity_curve["equity"][-1] == pytest.approx(50 * points.equity_curve["equity"][-1])
