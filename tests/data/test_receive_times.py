"""A file's own receive times, and tables of measured latencies."""

import dataclasses
import json

import numpy as np
import polars as pl
import pytest

from lob_gym import DataError, DataWarning, SettingError, Tape, Task, from_tables, load_tape
from lob_gym.data.layout import EXECUTE, NS
from lob_gym.data.receive_times import measure_delays, require_receive_times

MS = 1_000_000
START_NS = 1_735_812_000 * NS  # 10:00 UTC


def make_tables(book_delay_ns, trade_delay_ns):
    """Give a bid that loses a share each second, to a trade."""
    times = START_NS + np.arange(60) * NS
    book = pl.DataFrame({"time": times, "bid_size_1": 100 - np.arange(60), "received": times + book_delay_ns})
    book = book.with_columns(bid_price_1=9.99, ask_price_1=10.0, ask_size_1=50)
    trades = pl.DataFrame({"time": times[1:], "Local Time": times[1:] + trade_delay_ns})
    return book, trades.with_columns(price=9.99, size=1)


def load_tables(book, trades):
    return from_tables(book=book, trades=trades, ticker="X", sample_interval=0)[0]


def delays_of(tape):
    return tape.received_ns - tape.events["time"]


@pytest.mark.parametrize(("book_ms", "trade_ms"), [(3, 7), (7, 3)])
def test_an_execution_is_received_with_the_later_of_its_trade_and_its_fall(book_ms, trade_ms):
    book, trades = make_tables(book_ms * MS, trade_ms * MS)
    tape = load_tables(book, trades)
    assert delays_of(tape)[tape.events["kind"] == EXECUTE].tolist() == [7 * MS] * 59
    assert delays_of(tape)[0] == book_ms * MS
    assert tape.digest == load_tables(book.drop("received"), trades.drop("Local Time")).digest
    require_receive_times(tape)


def test_a_stream_without_receive_times_leaves_the_tape_with_none():
    book, trades = make_tables(MS, MS)
    with pytest.raises(DataError, match="has no receive times"):
        require_receive_times(load_tables(book, trades.drop("Local Time")))
    with pytest.warns(DataWarning, match="row 1: received is 'soon'"):
        tape = load_tables(book.with_columns(received=pl.lit("soon")), trades)
    assert not len(tape.received_ns)


@pytest.mark.parametrize(
    ("delay_ns", "cause"),
    [(-5 * MS, r"100.0% of its events .* by up to 5 ms"), (0, "only repeat"), (3600 * NS, "time zone")],
)
def test_clocks_that_disagree_are_refused(delay_ns, cause):
    with pytest.raises(DataError, match=cause):
        require_receive_times(load_tables(*make_tables(delay_ns, delay_ns)))


def test_orders_keep_their_own_receive_times_through_the_cache(tmp_path):
    times = START_NS + np.arange(4) * NS
    delays = [5 * MS, 2 * NS, MS, 3 * MS]
    orders = {
        "time": times,
        "receive_time": times + delays,
        "order_id": [1, 2, 3, 1],
        "action": ["add", "add", "add", "execute"],
        "side": ["bid", "ask", "bid", "bid"],
        "price": [9.99, 10.0, 9.98, 9.99],
        "size": [3, 2, 1, 1],
    }
    pl.DataFrame(orders).write_csv(tmp_path / "X_orders.csv")
    for _ in range(2):
        assert delays_of(load_tape(tmp_path / "X_orders.csv")).tolist() == delays


def test_an_update_that_waited_is_received_with_its_snapshot(tmp_path):
    def update(number):
        bids = [["9.99", str(number)]]
        time_ms = START_NS // MS + 100 * number
        return {"e": "depthUpdate", "E": time_ms, "s": "X", "U": number, "u": number, "b": bids, "a": []}

    trade = {"e": "trade", "E": START_NS // MS + 400, "s": "X", "t": 1, "p": "10.00", "q": "1", "m": False}
    snapshot = {"lastUpdateId": 0, "bids": [["9.99", "9"]], "asks": [["10.00", "9"]]}
    lines = {110: update(1), 210: update(2), 250: snapshot, 310: update(3), 420: trade}
    path = tmp_path / "x_20250102.txt"
    path.write_text(
        "".join(f"{START_NS // 1000 + ms * 1000} {json.dumps(body)}\n" for ms, body in lines.items())
    )
    assert (delays_of(load_tape(path)) // MS).tolist() == [150, 50, 10, 20]


def test_a_tape_keeps_its_receive_times(day):
    received = day.events["time"] + 2 * MS
    tape = Tape.build(day.info, day.messages(), day.book, received)
    assert tape.digest == day.digest
    assert not tape.received_ns.flags.writeable
    assert measure_delays(tape).median_ns == 2 * MS
    cut = tape.until(int(day.events["time"][20]))
    assert cut.received_ns.tolist() == received[: len(cut)].tolist()
    assert dataclasses.replace(tape, info=day.info).received_ns.tolist() == received.tolist()
    with pytest.raises(DataError, match="received_ns has shape"):
        Tape.build(day.info, day.messages(), day.book, received[1:])


@pytest.mark.parametrize(
    "text",
    [
        "0.012\n0.010\n0.030\n",
        "0\n0.012\n0.010\n0.030\n",
        "latency_ms\nNaN\n12\n10\n30\n",
        "latency_ms,\n12,\n10,\n30,\n",
        "host,latency_ms\na,12\nb,10\nc,30\nTotal,52\n",
        "Latency (ms)\r\n12\r\n\r\n10\r\n30",
        "Latency, as measured\n\nseconds\n0,012\n0,01\n0,03\n",
        ",latency_us\n0,12000\n1,10000\n2,30000\n3,\n",
        "host;feed_latency_ms;orderLatencyNs\na;1,5;12000000\nb;1,5;10000000\nc;2,5;30000000\n",
    ],
)
def test_a_table_of_latencies_is_read_as_it_was_saved(tmp_path, text):
    (tmp_path / "measured.csv").write_text(text)
    assert Task(latency=tmp_path / "measured.csv").latency == (0.010, 0.012, 0.030)


def test_two_rows_are_a_table_and_no_range(tmp_path):
    path = tmp_path / "measured.parquet"
    pl.DataFrame({"feed_latency_ms": [30, 10], "latency_ms": [1, 1]}).write_parquet(path)
    task = Task(latency=str(path), feed_latency=str(path))
    assert task.feed_latency == (0.01, 0.01, 0.03, 0.03)
    assert task.latency == 0.001


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("latency\n12\n10\n", "states no unit"),
        ("latency_ms\n12\n-1\n", "row 3: latency_ms is -1"),
        ("latency_ms\n12\ntimeout\n", "row 3: latency_ms is 'timeout'"),
        ("send_latency_ms,ack_latency_ms\n1,2\n", "just one column"),
        ("a,b\n1,2\n", "neither one column"),
        (None, "no such file"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, text, cause):
    if text:
        (tmp_path / "measured.csv").write_text(text)
    with pytest.raises(SettingError, match=cause):
        Task.of("LOBExecution-v0", latency=str(tmp_path / "measured.csv"))


def test_tardis_and_hftbacktest_give_their_local_times(tmp_path):
    times_ns = START_NS + np.array([0, 0, 1, 2]) * NS
    local_ns = times_ns + np.array([2, 2, 3, 5]) * MS
    rows = {
        "exchange": "x",
        "symbol": "X",
        "timestamp": times_ns // 1000,
        "local_timestamp": local_ns // 1000,
    }
    levels = {"side": ["bid", "ask", "bid", "buy"], "price": [9.0, 10, 9, 10], "amount": [5.0, 5, 7, 1]}
    table = pl.DataFrame(rows | {"is_snapshot": [True, True, False, False]} | levels)
    (tmp_path / "tardis").mkdir()
    table[:3].write_csv(tmp_path / "tardis/x_incremental_book_L2_2025-01-02_X.csv")
    table[3:].rename({"is_snapshot": "id"}).write_csv(tmp_path / "tardis/x_trades_2025-01-02_X.csv")

    fields = {"ev": "u8", "exch_ts": "i8", "local_ts": "i8", "px": "f8", "qty": "f8", "order_id": "u8"}
    events = np.zeros(4, list(fields.items()))
    events["ev"] = (3 << 30) + np.array([1 << 29 | 1, 1 << 28 | 1, 1 << 29 | 1, 1 << 29 | 2])
    events["exch_ts"], events["local_ts"] = times_ns, local_ns
    events["px"], events["qty"] = levels["price"], levels["amount"]
    np.savez(tmp_path / "x_20250102.npz", data=events)
    for name in ("tardis", "x_20250102.npz"):
        assert (delays_of(load_tape(tmp_path / name)) // MS).tolist() == [2, 3, 5]
