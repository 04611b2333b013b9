"""A market maker and a ladder, on a sound wire, on a bad one, and on paper."""

from collections import Counter

import numpy as np
import pytest

from harness_factory import Harness
from harness_factory.paper import paper_trade
from lob_gym import LadderAction, QuoteAction, SettingError, Task
from lob_gym.evaluation import Quoter
from tests.live.helpers import MS, SECOND, START_NS, Plays, quote, terms, trader_for, view_with
from tests.live.test_paper import DAY, simulated
from tests.live.test_real_wire import Session

QUOTING = Task(size=100, decisions=10, quoting=True, reward="profit", max_inventory=200)
PULLING = Harness(
    guards=("WHEN IMBALANCE < -0.5 THEN CANCEL", "WHEN TIME_LEFT > -1 THEN REPEG"), offsets=("0", "1")
)


def quoting(*guards):
    trader = trader_for(Plays((QuoteAction.JOIN_JOIN,)), view_with(*guards), QUOTING, feed_shows_orders=False)
    quote(trader, 0)
    commands = trader.start(START_NS, "both")
    for command in commands:
        trader.on_ack(START_NS + MS, command.request_id)
    return trader, *commands


def test_it_quotes_both_sides_post_only_and_crosses_its_inventory_once_the_quotes_are_gone():
    trader, bid, ask = quoting()
    assert [(one.side, one.price, one.post_only) for one in (bid, ask)] == [
        ("buy", 99.98, True),
        ("sell", 100.02, True),
    ]
    trader.on_fill(START_NS + SECOND, bid.order_id, 99.98, 30)
    commands = [command for second in range(2, 31) for command in quote(trader, second * SECOND)]
    assert [command.kind for command in commands] == ["cancel", "cancel"]
    end_ns = START_NS + 30 * SECOND + MS
    assert not trader.on_cancel(end_ns, ask.order_id, 0)
    (last,) = trader.on_cancel(end_ns, bid.order_id, 50)  # 20 more filled as the cancel was on its way
    assert (last.side, last.price, last.size, last.post_only) == ("sell", None, 50, False)
    trader.on_fill(end_ns, bid.order_id, 99.98, 20)
    trader.on_fill(end_ns + MS, last.order_id, 99.98, 50, passive=False)
    (order,) = trader.orders.values()
    assert (order.status, order.position) == ("filled", 0) and order.pnl == pytest.approx(
        50 * (0.002 - 0.003)
    )


def test_a_rejected_quote_is_not_sent_again_at_that_price():
    trader, bid, _ = quoting("WHEN TIME_LEFT > -1 THEN REPEG")
    (amend,) = quote(trader, 100 * MS, bid=99.99)
    assert terms(trader.on_reject(START_NS + 101 * MS, amend.request_id)) == [("cancel", 99.98, 100)]
    assert not trader.on_cancel(START_NS + 102 * MS, bid.order_id, 0) + trader.on_time(START_NS + 900 * MS)
    assert terms(quote(trader, SECOND, bid=99.97)) == [("place", 99.97, 100)]


def test_nor_is_one_that_the_venue_acknowledged_and_then_cancelled():
    trader, bid, _ = quoting()
    assert not trader.on_cancel(START_NS + 2 * MS, bid.order_id, 0) + trader.on_time(START_NS + 2 * SECOND)
    assert terms(quote(trader, 3 * SECOND)) == [("place", 99.98, 100)]


def test_stopping_leaves_the_inventory_and_says_so_and_a_second_market_is_refused():
    trader, bid, ask = quoting()
    with pytest.raises(SettingError, match="making a market already"):
        trader.start(START_NS + MS, "both")
    with pytest.raises(SettingError, match="must be 'both'"):
        trader.start(START_NS + MS, "buy")
    trader.on_fill(START_NS + 2 * MS, ask.order_id, 100.02, 100)
    trader.stop(START_NS + 3 * MS)
    trader.on_cancel(START_NS + 4 * MS, bid.order_id, 0)
    assert [(order.status, order.position) for order in trader.orders.values()] == [("stopped", -100)]


class AnyAction:
    name = "any action"

    def __init__(self, rng):
        self.rng = rng

    def act(self, observations, context):
        return [self.rng.randrange(context.task.kind.action_count)]


class LadderSession(Session):
    def task_and_view(self, seed):
        task = Task(size=1000, horizon=3.0, decisions=12, parent=True, ladder=True, amend=seed % 3 > 0)
        return AnyAction(self.rng), view_with("WHEN IMBALANCE > 0.9 THEN CROSS DOUBLE"), task


class QuotingSession(Session):
    orders_given = (("both",),)

    def task_and_view(self, seed):
        task = Task(size=100, horizon=3.0, decisions=12, quoting=True, max_inventory=150, amend=seed % 3 > 0)
        return (
            AnyAction(self.rng),
            view_with("WHEN IMBALANCE < -0.6 THEN CANCEL", "WHEN SPREAD > 2 THEN REPEG"),
            task,
        )

    def check(self, order):
        bought, exposed = Counter(), Counter()
        for one in self.orders.values():
            bought[one.side] += one.filled
            exposed[one.side] += one.size if one.is_open else one.filled
        assert exposed["buy"] - bought["sell"] <= 150 and exposed["sell"] - bought["buy"] <= 150
        self.held = bought["buy"] - bought["sell"]


def test_a_ladder_never_overfills_on_a_bad_wire():
    for seed in range(60):
        session = LadderSession(seed)
        session.run()
        assert not any(order.is_open for order in session.orders.values())
        assert session.traded == {1: 1000, 2: 333}


def test_a_market_maker_keeps_its_limit_on_a_bad_wire_and_ends_flat():
    sessions = [QuotingSession(seed) for seed in range(80)]
    for session in sessions:
        session.run()
        assert not any(order.is_open for order in session.orders.values()) and session.held == 0
        assert [(order.status, order.position) for order in session.trader.orders.values()] == [("filled", 0)]
    assert sum(session.traded[1] for session in sessions) > 10_000


@pytest.mark.parametrize(
    ("agent", "harness", "task"),
    [
        (Quoter("touch", skew=2), None, {"latency": 0.0}),
        ("constant:JOIN", PULLING, {"latency": 0.0, "queue": "fifo"}),
        ("constant:JOIN", PULLING, {"latency": 0.02, "feed_latency": 0.01}),
        (Quoter("fixed-spread"), None, {"latency": 0.3, "amend": False}),
    ],
)
def test_on_paper_a_market_maker_fills_as_in_the_simulator(agent, harness, task):
    task = {"quoting": True, "reward": "profit", "horizon": 40.0, "decisions": 20, **task}
    account = paper_trade(None, DAY, agent=agent, harness=harness, task=task)
    trades = account.trades
    outcomes = simulated(trades.with_columns(side=np.array(["buy"] * len(trades))), agent, harness, task)
    assert set(trades["side"]) == {"both"} and outcomes["passive_filled"].sum() > 5000
    assert account.equity_curve["equity"][-1] == pytest.approx(trades["pnl"].sum())
    if task["latency"]:  # the trader's last cancels and its crossing take time, and the simulator's do not
        assert (trades["passive_filled"].to_numpy() == outcomes["passive_filled"]).mean() >= 0.85
    else:
        np.testing.assert_allclose(trades["pnl"], outcomes["pnl"], atol=1e-9)


def test_on_paper_a_ladder_fills_as_in_the_simulator():
    agent = f"constant:{LadderAction.CROSS_HALF_RUNGS_HALF.name}"
    harness = Harness(offsets=("0", "CROSS"))
    task = {"parent": True, "ladder": True, "size": 3000, "horizon": 40.0, "decisions": 20, "latency": 0.0}
    trades = paper_trade(None, DAY, agent=agent, harness=harness, task=task).trades
    outcomes = simulated(trades, agent, harness, task)
    assert outcomes["passive_filled"].sum() > 2000
    assert trades["passive_filled"].sum() == pytest.approx(outcomes["passive_filled"].sum(), rel=0.03)
    assert trades["shortfall_bps"].mean() == pytest.approx(outcomes["shortfall_bps"].mean(), abs=0.05)
