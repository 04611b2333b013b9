import csv
import dataclasses
from html.parser import HTMLParser

import numpy as np
import pytest

from harness_factory import Mutation, evolve
from harness_factory.campaign.protocols import Proposal
from harness_factory.paper import paper_trade
from lob_gym import SettingError, Synthetic
from tests.campaign.conftest import SHORT, Scripted

pytestmark = pytest.mark.usefixtures("small_samples")


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_the_paper_account_adds_up(cli, copied, tmp_path):
    cli("data", "synth", "--out", tmp_path / "later", "--seconds", 2000, "--seed", 5)
    assert "largest drawdown" in cli("paper", copied, "--data", tmp_path / "later").stdout
    trades, curve = rows(copied / "paper" / "trades.csv"), rows(copied / "paper" / "equity_curve.csv")
    shares = np.array([100 if trade["side"] == "buy" else -100 for trade in trades])
    prices, fees, times = (
        np.array([float(t[key]) for t in trades]) for key in ("mean_price", "fees", "time")
    )
    mids, equity, drawdown = (
        np.array([float(m[key]) for m in curve]) for key in ("mid", "equity", "drawdown")
    )
    assert len(trades) > 50 and (np.diff(times) > 34.999).all() and abs(shares.cumsum()).max() == 100
    np.testing.assert_allclose(equity, shares.cumsum() * mids - (shares * prices + fees).cumsum(), atol=1e-5)
    np.testing.assert_allclose(drawdown, np.maximum.accumulate(np.maximum(equity, 0)) - equity, atol=1e-5)
    cli("paper", copied, "--data", tmp_path / "later")
    assert rows(copied / "paper-2" / "trades.csv") == trades


def test_paper_trading_refuses_data_that_is_not_later(finished):
    tape = Synthetic(4, seconds=500).generate()
    earlier = dataclasses.replace(
        tape, info=dataclasses.replace(tape.info, venue="NASDAQ", date="1999-12-31")
    )
    for data in (SHORT, earlier):
        with pytest.raises(SettingError, match="not later"):
            paper_trade(finished.folder.path, data)
    assert paper_trade(finished.folder.path, earlier, any_date=True).trades.height


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_holds_every_part(finished):
    page = Page(finished.folder.report.read_text())
    assert len(page.links) == 4 and all(link.startswith("data:") for link in page.links)
    hypotheses = [record.hypothesis for record in finished.lineage]
    for part in (
        finished.result.summary,
        "Regret by market state",
        "Spend",
        finished.manifest.tapes[0].hash,
        *hypotheses,
    ):
        assert part in page.text


def test_markup_from_a_model_stays_text(cli, tmp_path):
    markup = "<script>alert(1)</script> [bold]x[/nope] {{ 7 * 7 }}"
    factory = Scripted(Proposal(Mutation(markup, markup), markup + "\x1b[2J\ud800"))
    page = Page(evolve(out=tmp_path, data=SHORT, factory=factory, objective=markup).folder.report.read_text())
    assert "script" not in page.tags and page.text.count(markup) >= 4
    out = cli("explain", tmp_path).stdout
    assert markup in out and "\x1b" not in out
