"""What the tape cannot show: the book between samples, the levels past its last, and demand for a large order."""

import dataclasses
import math

import numpy as np
import pytest

from harness_factory import Harness
from lob_gym import Action, Dataset, Market, ParentAction, Simulator, Synthetic, Task, load_tape
from lob_gym.data.layout import EXECUTE, NS, RESET
from lob_gym.evaluation import spread_episodes
from lob_gym.evaluation.sizes import fills_by_size
from lob_gym.sim.models.footprint import Footprint
from scripts.check_levels import hidden_costs, sampled, sampled_costs
from tests.sim.tapes import BUY, SELL, Script

REAL = ["LOBSTER_SampleFile_GOOG_2012-06-21_10.zip", "MSFT_2012-06-21_10_rebuilt.zip"]
CHASING = """OBSERVE BOOK_LEVELS 1 LOOKBACK 10
DECIDE DIRECT
CONSTRAIN OFFSETS [0] FALLBACK 0
FEEDBACK NONE
GUARD WHEN DECAY(OPPOSITE.TRADES, 0.1s) > 1 THEN CROSS"""


@pytest.fixture(params=[None, *REAL])
def tape(request):
    if request.param is None:
        return load_tape(Synthetic(seconds=3600))
    return load_tape(request.getfixturevalue("market_data") / "lobster" / request.param)


def resampled(ask_then, at=1.05):
    """A book sampled every 100 ms, whose ask of 1002 has moved by the sample at this time."""
    script = Script(sample_ns=NS // 10)
    script.add(BUY, 999, 500)
    script.add(SELL, 1005, 500)
    ask = script.add(SELL, 1002, 500)
    script.at(at).add(SELL, ask_then, 500)
    script.cancel(ask)
    return script


@pytest.mark.parametrize(("ask_then", "paid"), [(1003, 10.03), (1001, 10.02)])
def test_a_crossing_pays_the_worse_of_the_last_sample_and_the_next(ask_then, paid):
    assert resampled(ask_then).play(Action.CROSS)["mean_price"] == pytest.approx(paid)
    at_deadline = resampled(ask_then, at=31.05).play(Action.HOLD)
    assert at_deadline["mean_price"] == pytest.approx(paid)
    assert at_deadline["known_ns"] == 31_050_000_000


def test_a_quiet_book_is_confirmed_after_an_interval_and_a_half():
    simulator = resampled(1003, at=1.2).simulator()
    fills = simulator.fills(simulator.episodes(1.0), Action.CROSS)
    assert (fills["time_ns"].tolist(), fills["price"].tolist()) == ([1_151_000_000], [10.02])


def test_a_book_that_has_not_shown_a_trade_is_not_confirmed_so_soon():
    script = Script(sample_ns=NS // 10)
    script.add(BUY, 999, 500)
    script.add(SELL, 1005, 500)
    ask = script.add(SELL, 1002, 500)
    script.at(0.99).execute(ask, 100)
    script.at(1.9).cancel(ask)
    assert script.play(Action.CROSS)["mean_price"] == pytest.approx(10.05)


def test_an_order_queues_behind_what_the_next_sample_shows():
    script = Script(sample_ns=NS // 10)
    script.add(BUY, 999, 500)
    script.add(SELL, 1002, 500)
    first = script.at(1.05).add(BUY, 1000, 300)
    script.at(2).execute(first, 200)
    assert script.play(Action.IMPROVE)["passive_filled"] == 0
    script.info = dataclasses.replace(script.info, sample_ns=0)
    assert script.play(Action.IMPROVE)["passive_filled"] == 100


@pytest.mark.parametrize("interval_ms", [10, 100, 1000])
def test_a_guard_that_crosses_on_trades_gets_no_price_that_had_gone(tape, interval_ms):
    simulator = Simulator(Market(sampled(tape, interval_ms * 1_000_000), "all"), Task(decisions=10))
    episodes = spread_episodes(simulator, 2000)
    fills = simulator.fills(episodes, Action.JOIN, Harness.parse(CHASING).compile())
    crossed = ~fills["passive"]
    signs = episodes["sign"][fills["episode"][crossed]]
    true = tape.events[np.searchsorted(tape.events["time"], fills["time_ns"][crossed], "right") - 1]
    offered = np.where(signs > 0, true["ask"], true["bid"]) / tape.info.price_scale
    assert np.mean(signs * (fills["price"][crossed] - offered)) >= 0


def test_sampling_makes_no_good_policy_cheaper(tape):
    for name, (true_bps, *sampled_bps) in sampled_costs(tape, [10, 100, 1000], starts=2000).items():
        if name in ("cross at once", "join", "improve", "re-pegged improve", "cross on their trades"):
            assert min(sampled_bps) > true_bps - 0.03, name


@pytest.mark.parametrize("levels", [1, 3])
def test_hidden_levels_are_guessed_within_a_third(tape, levels):
    true_bps, guessed_bps = hidden_costs(tape, levels, starts=500)
    assert guessed_bps == pytest.approx(true_bps, rel=1 / 3)


def test_the_guessed_part_of_a_cost_is_reported():
    script = Script(levels=1, unseen_size=200, unseen_ticks=3)
    script.add(BUY, 999, 100)
    script.add(SELL, 1001, 100)
    outcome = script.play(Action.CROSS, size=500)
    assert outcome["mean_price"] == pytest.approx((100 * 10.01 + 200 * 10.04 + 200 * 10.07) / 500)
    assert outcome["beyond_book_bps"] == pytest.approx((200 * 30 + 200 * 60) / 500)


@pytest.mark.parametrize(("traded", "filled"), [(0, 500), (60, 500), (700, 700)])
def test_a_quote_fills_five_lots_or_as_much_as_has_traded(traded, filled):
    script = Script()
    bid = script.add(BUY, 1000, 1000)
    script.add(BUY, 999, 100)
    script.add(SELL, 1001, 100)
    script.at(2).execute(bid, traded) if traded else script.at(2).print(RESET, 0, 0, 0)
    script.cancel(bid)
    script.at(3).add(SELL, 1000, 50_000)
    assert script.play(Action.JOIN, size=5000)["passive_filled"] == filled


def test_a_whole_parent_order_fills_no_more_than_trades(market_data):
    simulator = Simulator(Market(Dataset(market_data / "lean/bac")[0], "all"), Task.of("LOBParentOrder-v0"))
    events = simulator.market.tapes[0].events
    for outcome in simulator.play(spread_episodes(simulator, 100), ParentAction.JOIN_ALL):
        during = events[
            slice(*np.searchsorted(events["time"], outcome["start_ns"] + np.array([0, 300 * NS]), "right"))
        ]
        traded = during["size"][(during["kind"] == EXECUTE) & (during["side"] == outcome["sign"])].sum()
        assert outcome["passive_filled"] <= max(traded, 500)


def test_large_orders_fill_little_more_than_real_ones(tape):
    rows = fills_by_size(tape)
    assert len(rows) >= 2
    assert all(row.simulated < row.real + 0.1 for row in rows)


@pytest.mark.parametrize("side", ["buy", "sell"])
def test_our_impact_moves_the_vwap_as_it_does_our_fills(side):
    script = Script()
    bid = script.add(BUY, 999, 10**6)
    ask = script.add(SELL, 1001, 10**6)
    for second in range(2, 90):
        script.at(second).execute(bid, 100)
        script.execute(ask, 100)
    task = Task(size=1000, horizon=60.0, decisions=2, parent=True, impact=1, maker_fee=0, taker_fee=0)
    simulator = Simulator(Market(script.tape(), "all"), task, Footprint(1.0, (0.01,), (math.inf,)))
    outcome = simulator.play(simulator.episodes(1.0, side), ParentAction.CROSS_ALL)[0]
    # Half the spread is 10 bps. We pay half of our 10 bps of impact, and all later trades pay the whole.
    assert outcome["shortfall_bps"] == pytest.approx(15)
    assert outcome["vwap_slippage_bps"] == pytest.approx(5, abs=0.01)
