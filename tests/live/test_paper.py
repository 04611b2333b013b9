"""Paper trading drives the live trader, and must cost what the simulator says."""

import dataclasses
import io
import json
import sys

import numpy as np
import pytest

import lob_gym
from harness_factory import Harness, train
from harness_factory.paper import paper_trade
from harness_factory.policies.making import make_policy
from lob_gym import DataError, Market, SettingError, Simulator, Synthetic, Task
from lob_gym.data import Dataset
from lob_gym.evaluation import Arena
from lob_gym.live.paper.stream_tape import StreamTape
from lob_gym.live.replay import epoch_offset_ns, market_messages
from lob_gym.live.stream import LONGEST_LINE_BYTES, stream_lines
from tests.live.helpers import SECOND, START_NS
from tests.sim.test_reaction import answers

DAY = Synthetic(seed=2, seconds=2000).generate()
SAMPLED = dataclasses.replace(DAY, info=dataclasses.replace(DAY.info, sample_ns=100_000_000))
GUARDED = Harness(guards=("WHEN IMBALANCE > 0.7 THEN CROSS", "WHEN ORDER_OFFSET > 0.5 THEN REPEG"))
PARENT = {"parent": True, "horizon": 60.0, "refill": True, "impact": 1.0}


def simulated(trades, agent, harness, task, data=DAY):
    simulator = Simulator(Market(data, "all"), Task(**task))
    policy = make_policy(agent, harness, simulator)
    episodes = simulator.episodes(trades["time"].to_numpy(), trades["side"].to_list())
    return Arena(simulator, policy.view).run(policy.agent, episodes).outcomes


@pytest.mark.parametrize(
    ("agent", "harness", "task"),
    [
        ("constant:JOIN", GUARDED, {}),
        ("constant:JOIN", GUARDED, {"feed_latency": 0.2, "queue": "proportional"}),
        ("imbalance", None, {"latency": (0.001, 0.3), "queue": "fifo", "size": (100, 900)}),
        ("constant:JOIN", GUARDED, {"amend": False, "latency": 0.1, "size": 700}),
        ("twap", None, {**PARENT, "latency": 0.0}),
    ],
)
def test_each_order_costs_what_it_does_in_the_simulator(agent, harness, task):
    task = {"decisions": 5, **task}
    trades = paper_trade(None, DAY, agent=agent, harness=harness, task=task).trades
    outcomes = simulated(trades, agent, harness, task)
    # Only the trader's crossing at the deadline has any latency.
    is_comparable = (outcomes["at_deadline"] == 0) | (task.get("latency") == 0)
    assert is_comparable.sum() >= 10
    for name in trades.columns[4:-2]:
        np.testing.assert_allclose(
            trades[name].to_numpy()[is_comparable], outcomes[name][is_comparable], atol=1e-9
        )


def test_the_crossing_at_the_deadline_takes_the_latency():
    trades = paper_trade(None, DAY, agent="constant:HOLD", task={"latency": 2.0}).trades
    later = simulated(trades, "constant:HOLD", None, {"horizon": 32.0})
    np.testing.assert_allclose(trades["shortfall_bps"], later["shortfall_bps"])


def test_the_trader_is_shown_the_rival(monkeypatch):
    table = answers(delay_ns=SECOND, ticks=1, life_ns=4 * SECOND, lots=2)
    monkeypatch.setattr("lob_gym.sim.simulator.answer_tables", lambda market: [table])
    shown = []

    def improve(observations, context):
        shown.extend(observations[:, context.slots.index("order_offset")].tolist())
        return [lob_gym.Action.IMPROVE] * len(observations)

    events = DAY.events.copy()
    events["price"] *= 10
    book = DAY.book.copy()
    book[..., 0] *= 10
    data = dataclasses.replace(DAY, events=events, book=book)  # a spread of ten ticks has room for rivals
    task = {"decisions": 10, "reaction": True, "latency": 0.0}
    trades = paper_trade(None, data, agent=improve, task=task).trades
    on_paper = sorted(shown)
    shown.clear()
    outcomes = simulated(trades, improve, None, task, data)
    assert on_paper == sorted(shown) and 1 in on_paper
    np.testing.assert_allclose(trades["shortfall_bps"], outcomes["shortfall_bps"])
    without = simulated(trades, improve, None, task | {"reaction": False}, data)
    assert (without["shortfall_bps"] != outcomes["shortfall_bps"]).any()


def test_a_forecast_that_is_fitted_on_the_way_does_not_look_ahead():
    harness = Harness(guards=("WHEN MID_FORECAST > 0.02 THEN CROSS",))
    task = {"latency": 0.0}
    trades = paper_trade(None, DAY, agent="constant:JOIN", harness=harness, task=task).trades
    outcomes = simulated(trades, "constant:JOIN", harness, task)
    assert outcomes["fires_1"].any() and not outcomes["fires_1"][:5].any()
    np.testing.assert_allclose(trades["shortfall_bps"], outcomes["shortfall_bps"])


@pytest.fixture
def own_feature(own_features):
    @lob_gym.feature("ODD_BID", "whether the bid is an odd number of ticks")
    def odd_bid(tape, lookback):
        return tape.events["bid"] // tape.info.tick % 2

    return Harness(guards=("WHEN ODD_BID > 0.5 THEN CROSS",))


def test_a_feature_of_your_own_is_given_to_the_trader(own_feature):
    trades = paper_trade(None, DAY, agent="constant:JOIN", harness=own_feature, task={"latency": 0.0}).trades
    outcomes = simulated(trades, "constant:JOIN", own_feature, {"latency": 0.0})
    assert 0 < (outcomes["fires_1"] > 0).mean() < 1
    np.testing.assert_allclose(trades["shortfall_bps"], outcomes["shortfall_bps"])


def test_orders_are_numbered_across_days_and_an_agents_fault_is_raised():
    numbers = []

    def join(observations, context):
        numbers.extend(context.episodes.tolist())
        if len(numbers) == 12:
            raise ZeroDivisionError
        return [lob_gym.Action.JOIN]

    days = Dataset([Synthetic(seed=k, seconds=300, date=f"2000-01-0{3 + k}") for k in range(2)])
    with pytest.raises(ZeroDivisionError):
        paper_trade(None, days, agent=join)
    assert len(set(numbers)) == 12


def test_feedback_shows_the_orders_before():
    shown = []

    def join(observations, context):
        shown.append(observations[0].copy())
        return [lob_gym.Action.JOIN]

    harness = Harness(feedback="HISTORY 10")
    trades = paper_trade(None, DAY, agent=join, harness=harness, task={"latency": 0.0}).trades
    on_paper = np.array(shown)
    shown.clear()
    simulator = Simulator(Market(DAY, "all"), Task(latency=0.0))
    policy = make_policy(join, harness, simulator)
    episodes = simulator.episodes(trades["time"].to_numpy(), trades["side"].to_list())
    arena = Arena(simulator, policy.view)
    past = arena.run(policy.agent, episodes[:4]).outcomes
    arena.run(policy.agent, episodes[4:5], past=past)
    assert policy.view.history and past["fill_ratio"].any()
    np.testing.assert_allclose(on_paper[4], shown[-1])


def line(at_ns, type, **fields):
    return json.dumps({"type": type, "time_ns": at_ns, **fields}) + "\n"


def in_time_order(lines):
    return io.StringIO("".join(sorted(lines, key=lambda text: json.loads(text)["time_ns"])))


def starts_of(trades):
    offset_ns = epoch_offset_ns(DAY)
    rows = trades.select("time", "side").rows()
    return [line(offset_ns + round(time * SECOND), "start", side=side) for time, side in rows]


@pytest.mark.parametrize(
    ("data", "agent", "task"),
    [
        (DAY, "constant:JOIN", {"feed_latency": 0.05, "queue": "proportional"}),
        (DAY, "twap", {**PARENT, "reaction": True}),
        (SAMPLED, "constant:JOIN", {}),
    ],
    ids=["late feed", "footprint", "sampled"],
)
def test_a_stream_gives_the_account_that_its_file_does(data, agent, task):
    settings = {
        "agent": agent,
        "task": {"decisions": 5, **task},
        "harness": None if agent == "twap" else GUARDED,
    }
    on_file = paper_trade(None, data, **settings)
    stream = in_time_order([*stream_lines(data), *starts_of(on_file.trades)])
    on_stream = paper_trade(None, stream, earlier=data, given_orders=True, **settings)
    assert on_stream.trades.equals(on_file.trades)
    assert on_stream.equity_curve.equals(on_file.equity_curve)
    assert on_stream.terms == on_file.terms


def test_a_stream_of_books_and_trades_keeps_memory_flat_and_shows_orders_as_they_end(monkeypatch):
    lines = []
    for message in market_messages(DAY):
        if message.trade:
            price, size, aggressor = message.trade
            lines.append(line(message.time_ns, "trade", price=price, size=size, aggressor=aggressor))
        lines.append(line(message.time_ns, "book", bids=message.bids, asks=message.asks))
    stream = io.StringIO("".join(lines))
    read_by_then = []
    counts = []
    close = StreamTape.close
    monkeypatch.setattr(StreamTape, "close", lambda tape: counts.append(tape._rolling.count) or close(tape))
    account = paper_trade(
        None,
        stream,
        agent="constant:JOIN",
        earlier=DAY,
        on_order=lambda _: read_by_then.append(stream.tell()),
    )
    assert len(set(read_by_then)) == len(account.trades) > 35
    assert max(counts) < 4200 < len(DAY) / 2
    outcomes = simulated(account.trades[:-1], "constant:JOIN", None, {})
    assert np.isclose(account.trades["shortfall_bps"][:-1], outcomes["shortfall_bps"]).mean() > 0.9


BOOK = line(START_NS, "book", bids=[[99.98, 500]], asks=[[100.02, 500]])
BUY = line(START_NS, "start", side="buy")


def trade_lines(*lines, agent="constant:JOIN", stream=io.BytesIO, **settings):
    data = "".join(lines).encode()
    return paper_trade(None, stream(data), agent=agent, earlier=DAY, **{"given_orders": True, **settings})


def test_levels_and_trades_fill_an_order_and_the_next_waits_its_turn():
    account = trade_lines(
        "\ufeff" + BOOK.replace("\n", "\r\n\r\n"),
        BUY,
        line(START_NS, "start", side="sell", size=50),
        line(START_NS + SECOND, "level", side="buy", price=99.98, size=100),
        line(START_NS + 2 * SECOND, "trade", price=99.98, size=200, aggressor="sell"),
        line(START_NS + 3 * SECOND, "time"),
    )
    assert account.trades.select("side", "mean_price", "passive_filled").rows() == [("buy", 99.98, 100)]
    assert account.notes[-1] == "Orders that had not ended, and are left out: 1."


def test_an_order_on_a_dead_feed_is_charged_as_crossing_and_one_on_a_quiet_feed_is_not():
    dead = trade_lines(BOOK, BUY, line(START_NS + 60 * SECOND, "time"))
    assert dead.trades["mean_price"].to_list() == [100.02]
    assert "did not complete" in dead.notes[-1] and "stale" in dead.notes[-2]
    quiet = trade_lines(BOOK, BUY, *(line(START_NS + k * SECOND, "time") for k in range(60)))
    assert quiet.trades.equals(dead.trades) and not quiet.notes


def test_an_order_waits_for_the_first_book_to_be_heard_of():
    later = [line(START_NS + k * SECOND // 2, "time") for k in range(1, 9)]
    account = trade_lines(BOOK, BUY, *later, agent="constant:CROSS", task={"feed_latency": 1.0})
    assert account.trades["mean_price"].to_list() == [100.02]


def test_a_saved_agent_knows_its_instrument_but_not_how_others_react(tmp_path):
    train(["ridge"], DAY, harness=Harness(book_levels=1), starts=20, out=tmp_path)
    folder = tmp_path / "agents" / "ridge-seed-0"
    lines = [BOOK, BUY, *(line(START_NS + k * SECOND, "time") for k in range(40))]
    account = paper_trade(folder, io.StringIO("".join(lines)), given_orders=True)
    assert account.trades.select("mean_price", "fees").rows() == [(100.02, pytest.approx(0.3))]
    with pytest.raises(SettingError, match="cannot be fitted on a stream"):
        paper_trade(folder, io.StringIO(BOOK), task={"reaction": True})


def test_a_stream_gives_the_values_of_your_feature(own_feature):
    lines = [line(START_NS + k * SECOND, "feature", name="odd_bid", value=k) for k in range(2)]
    news = line(START_NS + SECOND, "level", side="buy", price=99.97, size=100)
    last = line(START_NS + 2 * SECOND, "time")
    account = trade_lines(BOOK, lines[0], BUY, lines[1], news, last, harness=own_feature)
    assert account.trades["mean_price"].to_list() == [100.02]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("34200.1,1,5,100\n", "not a JSON object"),
        ("[1]\n", "not a JSON object"),
        (line(START_NS, "quote"), "its type must be book"),
        (line(START_NS, "trade", price=1.0), "size: field required"),
        (line(START_NS, "trade", price=1.0, size=1, side="buy"), "side: extra"),
        (line(START_NS, "trade", price=float("nan"), size=1), "price: .*finite"),
        (line(START_NS // 10**6, "time"), "nanoseconds since 1970"),
        (line(START_NS, "book", bids=[[99.985, 1]], asks=[]), "no multiple of the tick"),
        (line(START_NS, "start", side="buy", size=0.5), "must be a multiple of 1"),
        (line(START_NS, "feature", name="x", value=1), "reads no feature 'x'"),
        (" " * (LONGEST_LINE_BYTES + 1), "longer than"),
    ],
    ids=range(11),
)
def test_a_bad_line_is_named(text, message):
    with pytest.raises((DataError, SettingError), match=f"line 2 of the stream: .*{message}"):
        trade_lines(BOOK, text)


def test_what_a_stream_cannot_support_is_refused():
    for settings, message in (
        ({"task": {"queue": "fifo"}}, "no order ids"),
        ({"task": {"feed_latency": "recorded"}}, "no recorded receive times"),
        ({"given_orders": False}, "needs --given-orders"),
        ({"agent": "imbalance", "harness": Harness(features=("IMBALANCE",))}, "levels of the book"),
    ):
        with pytest.raises(SettingError, match=message):
            trade_lines(BOOK, BUY, **settings)
    with pytest.raises(SettingError, match="--earlier"):
        paper_trade(None, io.StringIO(BOOK), agent="constant:JOIN")
    with pytest.raises(DataError, match="it was empty"):
        trade_lines()


def test_a_stream_must_be_later_than_real_data_that_anything_was_fitted_on():
    real = dataclasses.replace(DAY, info=dataclasses.replace(DAY.info, venue="NASDAQ", date="2030-01-02"))
    with pytest.raises(SettingError, match="not later"):
        paper_trade(None, io.StringIO(BOOK), agent="constant:JOIN", earlier=real)


def test_an_interrupted_stream_keeps_its_account():
    class Interrupted(io.BytesIO):
        def readline(self, size):
            text = super().readline(size)
            if not text:
                raise KeyboardInterrupt
            return text

    account = trade_lines(
        BOOK, BUY, line(START_NS + SECOND, "time"), agent="constant:CROSS", stream=Interrupted
    )
    assert account.equity_curve["mid"].to_list() == [100.0]
    assert "interrupted" in account.notes[-1]


def test_the_command_reads_what_data_stream_writes_and_keeps_the_account_after_a_bad_line(
    cli, monkeypatch, tmp_path
):
    cli("data", "synth", tmp_path / "day", "--seconds", 300)
    text = cli("data", "stream", tmp_path / "day").stdout
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode() + b"oops\n")))
    options = ["--agent", "constant:JOIN", "--earlier", tmp_path / "day", "--out", tmp_path / "out"]
    done = cli("paper", "--data", "-", *options, code=1)
    assert f"line {text.count(chr(10)) + 1:,} of the stream" in done.stderr
    rows = (tmp_path / "out" / "trades.csv").read_text().splitlines()[1:]
    printed = [row.split() for row in done.stdout.splitlines()[1 : len(rows) + 1]]
    costs = [float(row.split(",")[8]) for row in rows]
    assert len(rows) > 5
    assert [float(row[-2]) for row in printed] == pytest.approx(costs, abs=1e-3)
    assert float(printed[-1][-1]) == pytest.approx(np.mean(costs), abs=1e-3)
