"""A user's real orders: reading them, finding them in the data, replaying them, and pricing a policy on them."""

import dataclasses
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from harness_factory import Harness, check_orders, train
from lob_gym import DataError, Dataset, Market, SettingError, Simulator, Synthetic, Task, load_tape
from lob_gym.data.layout import EXECUTE, NS, PRICE, SIZE
from lob_gym.data.readers.own_orders import read_own_orders
from lob_gym.evaluation.own_orders.agreement import measure_agreement
from lob_gym.evaluation.own_orders.lifting import lift_orders
from lob_gym.evaluation.own_orders.real import RealOrders

pytestmark = pytest.mark.usefixtures("small_samples")


@pytest.fixture(scope="module")
def tape():
    return load_tape(Synthetic(seconds=2000))


@pytest.fixture(scope="module")
def lifted(tape):
    return lift_orders(tape, 400, latency=0.02)


def row_of(rows, queue, latency):
    return next(row for row in rows if (row.queue, row.latency) == (queue, latency))


def test_lifted_orders_give_back_their_latency_and_their_queue_model(tape, lifted):
    check = check_orders(lifted.drop("order_id"), tape, "constant:JOIN", latencies=[0.02, 2.0])
    assert check.orders()["latency"].to_list() == [0.02] * 400
    assert (check.best.queue, check.best.latency) == ("fifo", None)
    assert check.best.same_fate > 0.99
    assert row_of(check.agreement, "conservative", 0.02).too_early == 0
    assert row_of(check.agreement, "fifo", 2.0).is_worse
    assert "cannot tell measured from 20 ms" in str(check)
    assert check.costs.task.latency == 0.02


def test_an_order_that_stayed_in_the_book_would_queue_behind_itself(tape, lifted):
    real = RealOrders(lifted.filter(pl.col("fill_size") > 0), Dataset(tape))
    latency = 0.02 - 1e-9  # or others' orders of the same nanosecond would come first
    assert row_of(measure_agreement(real, Task(), [latency], 0.01), "fifo", latency).too_late == 0
    real.sightings = [None] * len(real)
    assert row_of(measure_agreement(real, Task(), [0.02], 0.03), "fifo", 0.02).too_late > 0.3


@pytest.mark.parametrize("has_ids", [True, False])
def test_taking_an_order_out_lowers_its_level_and_keeps_its_trades(tape, lifted, has_ids):
    tape = dataclasses.replace(tape, info=dataclasses.replace(tape.info, order_ids=has_ids))
    for chosen in (
        lifted.filter(pl.col("fill_size") == pl.col("size")),
        lifted.filter(pl.col("fill_size").is_null()),
    ):
        real = RealOrders(chosen[:1], Dataset(tape))
        (order,), (sighting,) = real.orders, real.sightings
        cleared = real.dataset_without_them()[0]

        def shown(tape, time_ns, order=order):
            side = tape.book[tape.count_until(time_ns) - 1, (1 - order.sign) // 2]
            return side[side[:, PRICE] == order.limit, SIZE].sum()

        ended_ns = int(tape.events["time"][max(sighting.removals)])
        assert shown(tape, sighting.arrived_ns) - shown(cleared, sighting.arrived_ns) == order.size
        assert shown(tape, ended_ns) == shown(cleared, ended_ns)
        assert (cleared.events["kind"] == EXECUTE).sum() == (tape.events["kind"] == EXECUTE).sum()
        assert len(cleared) == len(tape) - (1 if order.filled else 2)


def test_the_simulators_own_orders_cost_what_their_policy_costs(tape):
    """Each joins the best price and is cancelled at the deadline, so its rest must be crossed just as the policy's."""
    simulator = Simulator(Market(tape, "all"))
    episodes = simulator.episodes(34_300 + 17.3 * np.arange(100), np.resize(["buy", "sell"], 100))
    fills = pl.DataFrame(simulator.fills(episodes, 0)).filter("passive")
    seen = tape.events[np.searchsorted(tape.events["time"], episodes["start_ns"], "right") - 1]
    orders = {
        "episode": np.arange(100),
        "sent": episodes["start_ns"],
        "side": episodes["sign"],
        "order_qty": 100,
        "limit": np.where(episodes["sign"] > 0, seen["bid"], seen["ask"]) / tape.info.price_scale,
        "cancel_time": episodes["start_ns"] + 30 * NS,
    }
    fills = fills.select("episode", fill_time="time_ns", fill_size="size", fill_price="price")
    table = (
        pl.DataFrame(orders).join(fills, "episode", "left", maintain_order="left").rename({"episode": "id"})
    )
    table = table.with_columns(pl.col("sent", "cancel_time", "fill_time").cast(pl.Time), id=-1 - pl.col("id"))
    check = check_orders(table, tape, "constant:JOIN", task={"latency": 0.001})
    unfound = check.orders().filter(pl.col("latency").is_null())
    assert len(unfound) > 90
    assert 0.1 < check.costs.completed_share < 0.9
    assert np.median(np.abs(unfound["cost_bps"] - unfound["policy_cost_bps"])) < 1e-9
    assert abs(check.costs.saving.mean) < 0.02
    assert "were not found" in str(check)


def test_a_market_order_is_found_by_its_trades(tape):
    times_ns, counts = np.unique(tape.events["time"], return_counts=True)
    trades = tape.events[
        (tape.events["kind"] == EXECUTE) & np.isin(tape.events["time"], times_ns[counts == 1])
    ][5:25]
    table = {
        "time": pl.Series(trades["time"] - 3_000_000).cast(pl.Time),
        "side": -trades["side"],
        "size": trades["size"],
        "limit": "MKT",
        "fill_time": pl.Series(trades["time"]).cast(pl.Time),
        "fill_size": trades["size"],
        "fill_price": trades["price"] / tape.info.price_scale,
    }
    check = check_orders(pl.DataFrame(table), tape, "constant:CROSS", task={"latency": 0.002999})
    assert check.orders()["latency"].to_list() == [0.003] * 20
    assert row_of(check.agreement, "fifo", None).same_fate == 1
    assert row_of(check.agreement, "fifo", 0.1).too_late == 1
    assert abs(check.costs.saving.mean) < 1e-9
    assert "cannot tell the queue models or the latencies apart" in str(check)
    unpriced = check_orders(pl.DataFrame(table).drop("fill_price"), tape, "constant:CROSS")
    assert unpriced.costs is None
    assert "20 crossed at a price that the table does not give" in str(unpriced)


def test_orders_from_times_that_a_policy_saw_are_left_out(tape, lifted, tmp_path):
    train(["ridge"], tape, harness=Harness(), starts=20, out=tmp_path)
    train_until = Market(tape, "train").segments[0].until_ns / NS
    for policy in (None, "imbalance", tmp_path / "agents/ridge-seed-0"):
        check = check_orders(lifted, tape, policy, latencies=[0.02])
        assert check.orders().drop_nulls("cost_bps")["time"].min() > train_until
        assert check.costs.count > 100
        assert "from times that the policy was fitted on" in str(check)
    with pytest.raises(SettingError, match="no policy that can play"):
        check_orders(lifted, tape, "hindsight")


CLEAN = """order_id,time,side,size,limit,cancel_time,fill_time,fill_size,fill_price
7,2025-01-02 09:30:00.5,buy,300,10.25,2025-01-02 09:30:09,2025-01-02 09:30:01,100,10.25
7,2025-01-02 09:30:00.5,buy,300,10.25,2025-01-02 09:30:09,2025-01-02 09:30:02,50,10.25
8,2025-01-02 09:31:00,sell,100,,,2025-01-02 09:31:00.1,100,10.2
"""
BLOTTER = """Orders of the desk

Date;Order ID;Sent At;Buy/Sell;Qty;Price;Cancelled At;Fill Time;Filled;Avg Price
20250102;7;14:30:00,5;B;300;10,25;14:30:09;14:30:01;100;10,25
;7;;;;;;14:30:02;50;10,25
20250102;8;14:31:00;Sell Short;100;MKT;-;14:31:00,1;100;10,2
"""


def read(tmp_path, text, zone="America/New_York", dates=()):
    (tmp_path / "orders.csv").write_text(text)
    return [
        dataclasses.replace(order, row=0) for order in read_own_orders(tmp_path / "orders.csv", zone, dates)
    ]


def test_a_blotter_reads_as_a_clean_table(tmp_path):
    first, second = read(tmp_path, CLEAN)
    assert first.terms == (
        "",
        datetime.fromisoformat("2025-01-02T14:30Z").timestamp() * NS + NS // 2,
        1,
        300,
        10.25,
    )
    assert [fill.size for fill in first.fills] == [100, 50]
    assert second.terms.limit is None
    assert read(tmp_path, BLOTTER, "UTC") == [first, second]
    for spelling in ("01/02/2025", "2.1.2025", "02-Jan-2025"):
        assert read(tmp_path, CLEAN.replace("2025-01-02", spelling), dates=["2025-01-02"]) == [first, second]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (",50,", ",250,", "row 3: the order's fills come to more than its size"),
        ("sell", "hold", "row 4: side is 'hold'"),
        ("09:30:09", "09:29:09", "row 2: cancel_time is before"),
        ("2025-01-02 09:31:00,", "01/02/2025 09:31:00,", "row 4: time is .* day and month are in doubt"),
        ("fill_size", "done", "lacks these columns: fill_size"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, old, new, cause):
    with pytest.raises(DataError, match=cause):
        read(tmp_path, CLEAN.replace(old, new))


def test_a_wrong_time_zone_or_unit_is_named(tape, lifted):
    with pytest.raises(DataError, match="give timezone"):
        check_orders(lifted.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("UTC")), tape)
    with pytest.raises(DataError, match="as if in other units"):
        check_orders(lifted.with_columns(pl.col("limit") * 100), tape)


@pytest.mark.parametrize(
    "name", ["LOBSTER_SampleFile_GOOG_2012-06-21_10.zip", "MSFT_2012-06-21_10_rebuilt.zip"]
)
def test_real_orders_agree_under_fifo(market_data, name):
    tape = load_tape(market_data / "lobster" / name)
    real = RealOrders(lift_orders(tape, 500, latency=0.02).drop("order_id"), Dataset(tape))
    rows = measure_agreement(real, Task(), [0.02], 0.01)
    assert np.mean(real.delays_ns == 20_000_000) > 0.99
    assert row_of(rows, "fifo", 0.02).same_fate > 0.97
    assert row_of(rows, "conservative", 0.02).too_early < 0.005
