"""The execution algorithm, in NautilusTrader's backtest engine."""

import asyncio
import dataclasses
import functools
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("nautilus_trader")

from nautilus_trader.common.component import LiveClock
from nautilus_trader.config import LoggingConfig
from nautilus_trader.model import events
from nautilus_trader.model.book import OrderBook
from nautilus_trader.model.data import OrderBookDeltas, OrderBookDepth10, TradeTick
from nautilus_trader.model.enums import BookType, OrderSide, OrderStatus, TimeInForce, TradingState
from nautilus_trader.trading import Strategy

from harness_factory import Harness, load_policy, train
from harness_factory.integrations.nautilus import (
    PolicyAlgorithm,
    PolicyAlgorithmConfig,
    make_backtest,
    tape_data,
    tape_instrument,
)
from harness_factory.policies.policy import Policy
from lob_gym import SettingError, Synthetic
from lob_gym.errors import StorageError
from lob_gym.live.replay import market_messages
from tests.conftest import smaller_samples

SECOND = 10**9
STORED = Path(__file__).parents[1] / "stored/format-2"
SCRIPTS = Path(__file__).parents[2] / "scripts"
TAPE = Synthetic(seed=1, seconds=120).generate()
INSTRUMENT = tape_instrument(TAPE)
FIRST_NS = next(market_messages(TAPE)).time_ns
FOLLOWING = ("WHEN IMBALANCE > 0.8 THEN CROSS", "WHEN ORDER_OFFSET > 0.5 THEN 0")


def saved(folder, harness, **settings):
    with smaller_samples():
        train(["ridge"], Synthetic(seconds=2000), harness=harness, starts=20, out=folder, **settings)
    return str(Path(folder, "agents/ridge-seed-0"))


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    harness = Harness(offsets=("0", "1", "CROSS"), guards=FOLLOWING)
    return saved(tmp_path_factory.mktemp("guarded"), harness, task={"decisions": 10})


@pytest.fixture(scope="module")
def resting(tmp_path_factory):
    """A policy that rests too deep to fill, and so crosses at the deadline."""
    harness = Harness(offsets=("4",), fallback="4", guards=("WHEN ORDER_OFFSET < 3.5 THEN 4",))
    return saved(tmp_path_factory.mktemp("resting"), harness, task={"decisions": 10})


class Backtest(Strategy):
    """A strategy that does what a test plans, with its engine and its algorithm."""

    def __init__(self, policy, task=None, **config):
        super().__init__()
        self.algorithm = PolicyAlgorithm(
            PolicyAlgorithmConfig(policy=policy, instrument_ids=[INSTRUMENT.id], **config)
        )
        logging = LoggingConfig(bypass_logging=True)
        task = task or self.algorithm.policy.task
        self.engine = make_backtest(TAPE, task, logging=logging, run_analysis=False)
        self.plans = []
        self.primaries = []
        self.heard = []

    def at(self, seconds, call, *arguments, **keywords):
        self.plans.append(
            (FIRST_NS + round(seconds * SECOND), functools.partial(call, *arguments, **keywords))
        )

    def on_start(self):
        for number, (time_ns, call) in enumerate(self.plans):
            self.clock.set_time_alert_ns(str(number), time_ns, lambda _, call=call: call())

    def send(self, side=OrderSide.BUY, size=100, kind="market", **terms):
        make = getattr(self.order_factory, kind)
        order = make(
            INSTRUMENT.id, side, INSTRUMENT.make_qty(size), exec_algorithm_id=self.algorithm.id, **terms
        )
        self.primaries.append(order)
        self.submit_order(order)

    def on_order_event(self, event):
        self.heard.append(event)

    def play(self):
        self.engine.add_exec_algorithm(self.algorithm)
        self.engine.add_strategy(self)
        self.engine.run()
        assert not self.cache.orders_open()
        assert all(order.is_closed for order in self.cache.orders())

    def events(self, kind):
        return [event for event in self.heard if isinstance(event, kind)]

    def filled(self):
        families = [self.cache.orders_for_exec_spawn(order.client_order_id) for order in self.primaries]
        return [sum(float(order.filled_qty) for order in family) for family in families]

    def progress(self):
        return [self.algorithm.progress_of(order.client_order_id) for order in self.primaries]

    def send_many(self, size=100):
        for number in range(12):
            self.at(10 + 5 * number, self.send, [OrderSide.BUY, OrderSide.SELL][number % 2], size)


def test_a_tape_converts_to_the_same_books_and_trades():
    book = OrderBook(INSTRUMENT.id, BookType.L2_MBP)
    data = list(tape_data(TAPE, INSTRUMENT, 100, 600))
    messages = list(market_messages(TAPE, 100, 600))
    batches = [item for item in data if isinstance(item, OrderBookDeltas)]
    for message, deltas in zip(messages, batches, strict=True):
        book.apply_deltas(deltas)
        assert deltas.ts_init == message.time_ns
        for levels, expected in ((book.bids(), message.bids), (book.asks(), message.asks)):
            assert np.allclose([(float(level.price), level.size()) for level in levels], expected)
    trades = [(float(item.price), float(item.size)) for item in data if isinstance(item, TradeTick)]
    assert trades
    assert np.allclose(trades, [message.trade[:2] for message in messages if message.trade])


@pytest.mark.parametrize(("latency", "amend"), [(0, True), (0.001, True), (0.4, True), (0.05, False)])
def test_a_policy_with_guards_completes_every_order(guarded, latency, amend):
    task = dataclasses.replace(load_policy(guarded).task, latency=latency)
    backtest = Backtest(guarded, task, trader={"task": {"amend": amend}})
    backtest.send_many()
    backtest.play()
    assert backtest.filled() == [100] * 12
    assert [order.quantity for order in backtest.primaries] == [100] * 12
    assert {order.status for order in backtest.progress()} == {"filled"}
    assert bool(backtest.events(events.OrderUpdated)) == amend
    fills = [fill for order in backtest.progress() for fill in order.fills]
    assert {fill.passive for fill in fills} == {True, False}
    commissions = [float(event.commission) for event in backtest.events(events.OrderFilled)]
    assert sum(commissions) == pytest.approx(
        sum(order.fees for order in backtest.progress()), abs=0.005 * len(fills)
    )
    sent = backtest.events(events.OrderPendingUpdate | events.OrderPendingCancel)
    assert any((event.ts_init - FIRST_NS) % SECOND for event in sent), "no guard acted between decisions"


@pytest.mark.filterwarnings("ignore:an order began before")
@pytest.mark.parametrize("name", ["campaign-of-a-parent-order", "schedule"])
def test_a_parent_order_is_worked_in_children(name):
    backtest = Backtest(str(STORED / name), trader={"data": Synthetic(seconds=2000)})
    backtest.at(10, backtest.send, OrderSide.BUY, 2000)
    backtest.at(20, backtest.send, OrderSide.SELL, 2000)
    backtest.play()
    assert backtest.filled() == [2000, 2000]
    assert backtest.events(events.OrderInitialized)[1].quantity < 2000


class Erratic:
    """An agent that changes its order's price and size at random."""

    name = "erratic"

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def act(self, observations, context):
        return self.random.choice(context.task.actions, len(observations))


@pytest.mark.parametrize(("seed", "latency"), [(0, 0.001), (1, 0.5), (2, 2.0)])
def test_amendments_that_race_fills_never_overfill(seed, latency, monkeypatch):
    monkeypatch.setattr(Policy, "agent", Erratic(seed))
    policy = str(STORED / "schedule")
    task = dataclasses.replace(load_policy(policy).task, latency=latency)
    backtest = Backtest(policy, task, trader={"data": Synthetic(seconds=2000)})
    for number in range(60):
        backtest.at(10 + number, backtest.send, [OrderSide.BUY, OrderSide.SELL][number % 2], 400)
    backtest.play()
    assert backtest.filled() == [400] * 60
    assert any("shrinks by a cancel" in note for order in backtest.progress() for note in order.notes)


def test_a_crossing_past_the_whole_book_rests_at_the_collar(resting):
    backtest = Backtest(resting)
    backtest.at(10, backtest.send, OrderSide.BUY, 50_000)
    backtest.play()
    (progress,) = backtest.progress()
    assert backtest.filled() == [50_000]
    assert max(fill.price for fill in progress.fills) == pytest.approx(1.02 * progress.arrival_mid, 1e-3)


def test_the_deadline_is_kept_by_the_clock_and_crosses_at_the_collar(resting):
    backtest = Backtest(resting, trader={"collar_bps": 100})
    backtest.at(10, backtest.send)
    backtest.play()
    (progress,) = backtest.progress()
    assert backtest.events(events.OrderPendingUpdate)[-1].ts_init == FIRST_NS + 40 * SECOND
    assert float(backtest.events(events.OrderUpdated)[-1].price) == pytest.approx(
        1.01 * progress.arrival_mid, 1e-3
    )
    assert backtest.filled() == [100]
    assert not any(fill.passive for fill in progress.fills)


@pytest.mark.parametrize("after", [0.0001, 5])
@pytest.mark.parametrize("how", ["cancel", "stop"])
def test_cancelling_or_stopping_withdraws_the_child(resting, how, after):
    backtest = Backtest(resting)
    backtest.at(10, backtest.send)
    calls = {"cancel": lambda: backtest.cancel_order(backtest.primaries[0]), "stop": backtest.algorithm.stop}
    backtest.at(10 + after, calls[how])
    backtest.play()
    assert backtest.filled() == [0]
    assert backtest.progress()[0].status == "stopped"
    assert [order.status for order in backtest.cache.orders()] == [OrderStatus.CANCELED] * 2


@pytest.mark.parametrize("how", ["cancel", "amend"])
def test_a_child_that_another_changes_is_replaced(resting, how):
    backtest = Backtest(resting)
    backtest.at(10, backtest.send)
    calls = {
        "cancel": backtest.cancel_order,
        "amend": lambda order: backtest.modify_order(order, order.quantity.from_int(500)),
    }
    backtest.at(15, lambda: calls[how](backtest.cache.orders_open()[0]))
    backtest.play()
    assert backtest.filled() == [100]
    assert len(backtest.events(events.OrderAccepted)) == 2


@pytest.mark.parametrize(("halt", "refusal"), [(9, events.OrderDenied), (11, events.OrderModifyRejected)])
def test_it_goes_on_after_refusals(resting, halt, refusal):
    backtest = Backtest(resting)
    set_state = backtest.engine.kernel.risk_engine.set_trading_state
    backtest.at(halt, set_state, TradingState.HALTED)
    backtest.at(10, backtest.send)
    backtest.at(41, set_state, TradingState.ACTIVE)
    backtest.play()
    assert backtest.events(refusal)
    assert backtest.filled() == [100]
    assert any("HALTED" in note for note in backtest.progress()[0].notes)


def test_an_order_that_is_always_denied_ends_incomplete(resting):
    backtest = Backtest(resting)
    backtest.engine.kernel.risk_engine.set_trading_state(TradingState.HALTED)
    backtest.at(10, backtest.send)
    backtest.play()
    assert backtest.filled() == [0]
    assert backtest.progress()[0].status == "incomplete"


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"kind": "limit", "price": INSTRUMENT.make_price(100)}, "takes market orders"),
        ({"time_in_force": TimeInForce.IOC}, "GTC or DAY"),
        ({"quote_quantity": True}, "quote currency"),
    ],
)
def test_an_order_that_no_policy_can_work_is_denied(resting, terms, cause):
    backtest = Backtest(resting)
    backtest.at(10, backtest.send, **terms)
    backtest.play()
    (denial,) = backtest.events(events.OrderDenied)
    assert cause in denial.reason
    assert backtest.progress() == [None]


def test_an_order_before_any_book_is_denied(resting):
    backtest = Backtest(resting, feed="quotes")
    backtest.at(10, backtest.send)
    backtest.play()
    assert "needs a book" in backtest.events(events.OrderDenied)[0].reason


@pytest.mark.parametrize("feed", ["quotes", "depth"])
def test_it_follows_quotes_or_snapshots(resting, feed):
    backtest = Backtest(resting, feed=feed)
    book = OrderBook(INSTRUMENT.id, BookType.L2_MBP)
    data = []
    for deltas in tape_data(TAPE, INSTRUMENT):
        if isinstance(deltas, OrderBookDeltas):
            book.apply_deltas(deltas)
            bids = [level.orders()[0] for level in book.bids()[:3]]
            asks = [level.orders()[0] for level in book.asks()[:3]]
            if min(len(bids), len(asks)) < 3:
                continue
            times_ns = [deltas.ts_init] * 2
            depth = OrderBookDepth10(INSTRUMENT.id, bids, asks, [1] * 3, [1] * 3, 0, 0, *times_ns)
            data.append(depth if feed == "depth" else depth.to_quote_tick())
    backtest.engine.add_data(data)
    backtest.at(10, backtest.send)
    backtest.play()
    assert backtest.filled() == [100]


def crash(algorithm, state):
    """Restart an algorithm with nothing but a state, and without letting it withdraw its orders."""
    algorithm.on_reset()
    algorithm.stop()
    algorithm.reset()
    algorithm.load(state)
    algorithm.start()


@pytest.mark.parametrize("down_for", [0, 3, 12])
def test_a_restored_algorithm_never_overfills(guarded, down_for):
    backtest = Backtest(guarded)
    state = {}
    for number in range(12):
        backtest.at(30 + number, backtest.send, [OrderSide.BUY, OrderSide.SELL][number % 2])
    backtest.at(42.5, lambda: state.update(backtest.algorithm.save()))
    backtest.at(42.6 + down_for, crash, backtest.algorithm, state)
    backtest.play()
    assert backtest.filled() == [100] * 12
    assert [order.filled for order in backtest.progress()] == [100] * 12
    assert any("withdrawn" in note for order in backtest.progress() for note in order.notes)


@pytest.mark.parametrize("has_state", [True, False])
def test_an_order_that_the_state_does_not_cover_is_cancelled(resting, has_state):
    backtest = Backtest(resting, trader={"task": {"amend": False}})
    state = {}
    backtest.at(10, backtest.send)
    backtest.at(10.5, lambda: state.update(backtest.algorithm.save() if has_state else {}))
    backtest.at(11, lambda: backtest.cancel_order(backtest.cache.orders_open()[0]))
    backtest.at(20, crash, backtest.algorithm, state)
    backtest.play()
    assert backtest.filled() == [0]


def test_on_a_live_clock_it_hides_its_orders_and_wakes_on_the_loop(resting):
    backtest = Backtest(resting)
    algorithm = backtest.algorithm
    kernel = backtest.engine.kernel
    algorithm.register(kernel.trader_id, kernel.portfolio, kernel.msgbus, kernel.cache, LiveClock())
    kernel.trader.add_strategy(backtest)
    kernel.risk_engine.set_trading_state(TradingState.HALTED)  # so that it asks to be woken for another try

    async def thread_of_alert():
        algorithm.start()
        trader = algorithm.trader_for(INSTRUMENT.id)
        assert trader.settings.feed_shows_orders
        trader.on_book(algorithm.clock.timestamp_ns(), [(99.99, 100)], [(100.01, 100)])
        woken = asyncio.get_running_loop().create_future()

        def on_time(_):
            if not woken.done():
                woken.set_result(threading.current_thread())
            return []

        trader.on_time = on_time
        backtest.send()
        try:
            return await asyncio.wait_for(woken, 30)
        finally:
            algorithm.stop()

    assert asyncio.run(thread_of_alert()) is threading.current_thread()


def test_bad_settings_and_states_are_refused(resting):
    with pytest.raises(SettingError, match="feed is 'bars'"):
        PolicyAlgorithm(PolicyAlgorithmConfig(policy=resting, instrument_ids=[INSTRUMENT.id], feed="bars"))
    with pytest.raises(SettingError, match="must be a list"):
        PolicyAlgorithm(PolicyAlgorithmConfig(policy=resting, instrument_ids="GOOG.SIM"))
    algorithm = PolicyAlgorithm(PolicyAlgorithmConfig(policy=resting, instrument_ids=["GOOG.SIM"]))
    with pytest.raises(StorageError, match="damaged"):
        algorithm.on_load({"PolicyAlgorithm": b"{"})
    assert PolicyAlgorithmConfig.parse(algorithm.config.json()).instrument_ids[0].value == "GOOG.SIM"


@pytest.mark.slow
def test_the_check_prints_both_algorithms_beside_the_simulator(guarded, capsys, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)
    runpy.run_path(str(SCRIPTS / "check_nautilus.py"))["main"](guarded, TAPE, "all", starts=5)
    assert capsys.readouterr().out.count("; 10 complete") == 2
