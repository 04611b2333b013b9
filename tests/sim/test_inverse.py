"""Inverse contracts, each of which is worth a fixed sum at any price."""

import pytest

from harness_factory.paper import paper_trade
from lob_gym import Action, Market, Simulator, Task, from_tables
from tests.data.markets import stamped

QUOTES = "bid_price_1 bid_size_1 ask_price_1 ask_size_1"


def market(ticker, venue, **settings):
    book = stamped([(n, 60_000, 9000, 60_000.5, 9000 + n % 2) for n in range(300)], QUOTES)
    trades = stamped([(n + 0.5, 60_000.5, 10) for n in range(300)], "price size")
    return from_tables(book=book, trades=trades, ticker=ticker, venue=venue, **settings)


@pytest.mark.parametrize(
    ("ticker", "venue", "settings", "value"),
    [
        ("BTCUSD", "bybit", {}, 1),
        ("XBTUSD", "bitmex", {}, 1),
        ("BTC-PERPETUAL", "deribit", {}, 1),
        ("BTC-USD-SWAP", "okex-swap", {}, 100),
        ("ETHUSD_PERP", "binance-delivery", {}, 10),
        ("BTCUSD_PERP", "", {}, 100),
        ("XYZ", "", {"inverse": True, "multiplier": 5}, 5),
        ("BTCUSDT", "bybit", {}, 60_000.5),
        ("BTCUSD", "bitstamp", {}, 60_000.5),
    ],
)
def test_a_fee_is_a_share_of_the_contracts_value(ticker, venue, settings, value):
    task = Task(size=1000, maker_fee=0, taker_fee=0.001, taker_fee_bps=5)
    simulator = Simulator(Market(market(ticker, venue, **settings), "all"), task)
    episodes = simulator.episodes(10.0)
    outcome = simulator.play(episodes, Action.CROSS)[0]
    fees = 1000 * (0.001 + value * 5e-4)
    assert outcome["fees"] == pytest.approx(fees)
    assert simulator.fills(episodes, Action.CROSS)["fee"].sum() == pytest.approx(fees)
    assert outcome["fee_bps"] == pytest.approx(fees / (1000 * value) * 1e4, rel=1e-4)


def test_a_paper_account_counts_the_contracts_value():
    account = paper_trade(None, market("BTCUSD", "bybit"), agent="constant:cross", task={"size": 1000})
    orders = len(account.trades)
    assert account.turnover == pytest.approx(1000 * orders)
    half_spread = 0.25 / 60_000
    assert account.equity_curve["equity"][-1] == pytest.approx(
        -1000 * orders * (5.5e-4 + half_spread), rel=1e-4
    )
