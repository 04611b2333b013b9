"""A campaign with nothing set, at its full size."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from harness_factory import Harness
from harness_factory.campaign.results.findings import Costs, Findings
from lob_gym.evaluation import Estimate


@pytest.mark.slow
def test_the_default_campaign_finds_the_planted_signal(cli, tmp_path):
    out = cli("evolve", "--out", tmp_path).stdout
    result = json.loads((tmp_path / "result.json").read_text())
    ledger = [json.loads(line) for line in (tmp_path / "ledger.jsonl").read_text().splitlines()]
    assert (result["format"], result["verdict"]) == (3, "improved")
    test = result["test"]
    assert test["evolved_bps"] < test["best_static_bps"] < test["start_bps"] and test["p_vs_static"] < 0.05
    assert Harness.load(tmp_path / "best.harness").text == result["harness"]
    assert [record["generation"] for record in ledger] == list(range(len(ledger)))
    telling = [record for record in ledger if "gain varies with" in record["hypothesis"]]
    found = telling[0]
    assert found["status"] == "PROMOTED"
    assert "HIDDEN" in found["hypothesis"] and "HIDDEN" in result["harness"]  # those trades carry the signal
    for words in (
        "Verdict: improved",
        "(synthetic)",
        "full-information",
        "maker fee -0.002",
        "Replay cannot",
    ):
        assert words in " ".join(out.split())
    assert found["hypothesis"][:40] in " ".join(cli("explain", tmp_path).stdout.split())
    logs = EventAccumulator(str(tmp_path / "tensorboard" / "evolved")).Reload()
    assert logs.Scalars("test/cost")[0].value == pytest.approx(test["evolved_bps"])
    assert "verified" in cli("verify", tmp_path).stdout


def test_figures_that_the_search_chose_on_show_no_p_value():
    gain = Estimate(1.0, 0.01, 20)
    costs = Costs(episodes=100, evolved_bps=1.0, gain_vs_start=gain, gain_vs_static=gain)
    rows = (costs.row("evolved"),)
    test, others = Findings(verdict="improved", summary="", test=costs, validation=costs, rows=rows).tables()
    assert "p" in test.headers and "p" not in others.headers
