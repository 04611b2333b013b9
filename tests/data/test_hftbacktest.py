import numpy as np
import pytest

from lob_gym import DataError, Dataset, DataWarning, load_tape
from lob_gym.data.io import file as files
from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, NS
from scripts.vendor_files import BUY, EXCHANGE, HFT_EVENT, LOCAL, SELL, hft_events
from tests.data.markets import MIDNIGHT_NS, events_of, random_market, shown, tape_of

UPDATES, TRADES, _ = random_market(0)


OPENING = hft_events(UPDATES.filter("snapshot"), 4)
FEED = np.concatenate([hft_events(UPDATES.filter(snapshot=False), 1), hft_events(TRADES, 2)])
FEED = FEED[np.argsort(FEED["exch_ts"], kind="stable")]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, lambda path, data: np.save(path, data)])
def test_an_event_on_each_clock_counts_once(tmp_path, save):
    rows = np.repeat(np.concatenate([OPENING, FEED]), 2)
    rows["ev"] -= np.resize([LOCAL, EXCHANGE], len(rows)).astype(np.uint64)
    save(tmp_path / "xyz_20240109", data=rows)
    tape = load_tape(tmp_path)
    assert (tape.digest, tape.info.label) == (tape_of(UPDATES, TRADES).digest, "XYZ 2024-01-09")


@pytest.mark.parametrize("name", ["xyz_20240108_eod", "xyz_20240109_sod", "xyz_snapshot"])
def test_the_opening_book_may_be_a_file_of_its_own(tmp_path, name):
    np.savez(tmp_path / "xyz_20240109_1", data=FEED[:200])
    np.savez(tmp_path / "xyz_20240109_2", data=FEED[200:])
    with pytest.raises(DataError, match="no snapshot"):
        load_tape(tmp_path)
    opening = OPENING.copy()
    opening["exch_ts"] = 0
    np.savez(tmp_path / name, data=opening)
    assert np.array_equal(load_tape(tmp_path).book[-400:], tape_of(UPDATES, TRADES).book[-400:])


def test_orders(tmp_path):
    rows = [(10 | BUY, 1, 100, 5, 1), (10 | SELL, 1, 101, 5, 2), (2 | BUY, 2, 101, 2, 0), (13 | SELL, 2, 101, 2, 2),
            (12 | SELL, 2, 101, 3, 2), (11 | BUY, 3, np.nan, 0, 1)]  # fmt: skip
    data = [
        (ev | EXCHANGE, MIDNIGHT_NS + time * NS, 0, px, qty, order, 0, 0) for ev, time, px, qty, order in rows
    ]
    np.savez(tmp_path / "esh4", data=np.array(data, HFT_EVENT))
    tape = load_tape(tmp_path)
    assert events_of(tape) == [
        (ADD, 1, 100, 5),
        (ADD, -1, 101, 5),
        (EXECUTE, -1, 101, 2),
        (DELETE, 1, 100, 5),
    ]
    assert (tape.info.order_ids, tape.info.multiplier) == (True, None)


def test_faults_are_named(tmp_path):
    in_microseconds = FEED.copy()
    in_microseconds["exch_ts"] //= 1000
    for data, cause in (
        (in_microseconds, "not nanoseconds"),
        (FEED[:0], "is empty"),
        (np.ones((9, 6)), "hftbacktest 2"),
    ):
        np.savez(tmp_path / "xyz", data=data)
        with pytest.raises(DataError, match=cause):
            load_tape(tmp_path)


DAY_NS = 86_400 * NS


def moved(events, days=0, price=0):
    events = events.copy()
    events["exch_ts"] += days * DAY_NS
    events["px"] += price
    return events


def untimed(events):
    events = events.copy()
    events["exch_ts"] = 0
    return events


@pytest.mark.parametrize(
    ("name", "ticker"),
    [
        ("1000pepeusdt_20240109", "1000PEPEUSDT"),
        ("1INCH-USDT-SWAP_2024-01-09", "1INCH-USDT-SWAP"),
        ("BTC_USDT_20240109_2", "BTC_USDT"),
        ("BTCUSDT_240628_20240109", "BTCUSDT_240628"),
        ("btc-usd-20240109", "BTC-USD"),
        ("7203_20240109", "7203"),
        ("BRK.B_20240109_l3", "BRK.B"),
        ("binance_kPEPE_USDT_20240109", "KPEPE_USDT"),
        ("DATA-USDT_20240109", "DATA-USDT"),
        ("20240109_OPEN", "OPEN"),
        ("ob_20240109_ETHUSDT", "ETHUSDT"),
        ("xyz_2", "XYZ"),
        ("xyz_2024010912", "XYZ"),
        ("xyz_20240109T00_L2_UTC", "XYZ"),
        ("1000SHIBUSDT/20240109", "1000SHIBUSDT"),
        ("ethusdt/data_20240109", "ETHUSDT"),
    ],
)
def test_the_whole_ticker_comes_from_the_name(tmp_path, name, ticker):
    path = tmp_path / f"{name}.npz"
    path.parent.mkdir(exist_ok=True)
    np.savez(path, data=np.concatenate([OPENING, FEED]))
    assert load_tape(f"{tmp_path}#{ticker}").info.ticker == ticker


@pytest.mark.parametrize("ticker", ["pendleusdt", "END", "blast-usdt", "CLOSE"])
def test_a_word_in_the_ticker_does_not_move_a_snapshot_to_the_days_end(tmp_path, ticker):
    for day in (0, 1):
        name = f"{ticker}_202401{9 + day:02d}"
        np.savez(tmp_path / f"{name}_snapshot", data=untimed(moved(OPENING, price=50 * day)))
        np.savez(tmp_path / name, data=moved(FEED, day, 50 * day))
    assert [shown(tape, 100.25)[1][-1][0] // 50 for tape in Dataset(tmp_path)] == [2, 3]


@pytest.mark.parametrize("name", ["xyz_20240107_eod", "xyz_20240108_sod"])
def test_the_snapshot_of_a_missing_day_does_not_open_the_next(tmp_path, name):
    np.savez(tmp_path / name, data=untimed(OPENING))
    with pytest.raises(DataError, match="has only a snapshot"):
        load_tape(tmp_path)
    np.savez(tmp_path / "xyz_20240109", data=FEED)
    with pytest.raises(DataError, match="no snapshot"):
        load_tape(tmp_path)


def order_events(rows):
    data = [
        (ev | EXCHANGE, MIDNIGHT_NS + ms * 10**6, 0, px, qty, order, 0, 0) for ev, ms, px, qty, order in rows
    ]
    return np.array(data, HFT_EVENT)


def test_a_cancel_removes_only_its_quantity(tmp_path):
    rows = [(10 | BUY, 1, 100, 9, 1), (10 | SELL, 1, 101, 5, 2), (11 | BUY, 2, 100, 2, 1)]
    rows += [
        (2 | SELL, 3, 100, 3, 0),
        (13 | BUY, 3, 100, 3, 1),
        (11 | BUY, 3, 100, 3, 1),
        (11 | BUY, 4, 100, 4, 1),
    ]
    np.savez(tmp_path / "xyz", data=order_events(rows))
    assert events_of(load_tape(tmp_path))[2:] == [
        (CANCEL, 1, 100, 2),
        (EXECUTE, 1, 100, 3),
        (DELETE, 1, 100, 4),
    ]


def test_orders_of_overlapping_files_apply_once_and_in_turn(tmp_path):
    first = [(10 | BUY, 1, 100, 9, 1), (10 | SELL, 1, 101, 5, 2), (11 | BUY, 9, 100, 2, 1)]
    np.savez(tmp_path / "xyz_1", data=order_events(first))
    np.savez(tmp_path / "xyz_2", data=order_events([(11 | SELL, 8, 101, 1, 2), first[-1]]))
    tape = load_tape(tmp_path)
    assert events_of(tape)[2:] == [(CANCEL, 1, 100, 2), (CANCEL, -1, 101, 1)]
    assert (tape.events["time"] // 10**6).tolist() == [1, 1, 9, 9]


@pytest.mark.parametrize("chunk_bytes", [640, 1 << 20])
def test_levels_of_a_snapshot_take_the_side_of_the_clear_before_them(tmp_path, monkeypatch, chunk_bytes):
    parts = []
    for side in (SELL, BUY):
        levels = OPENING[OPENING["ev"] & side != 0]
        clear = levels[-1:].copy()
        clear["ev"] -= 1
        levels["ev"] -= side
        parts += [clear, levels]
    np.savez(tmp_path / "xyz_20240109", data=np.concatenate([*parts, FEED]))
    chunks = files.File.chunks
    monkeypatch.setattr(files.File, "chunks", lambda file, size=chunk_bytes: chunks(file, size))
    assert load_tape(tmp_path).digest == tape_of(UPDATES, TRADES).digest


def test_a_moment_before_midnight_is_no_day_of_its_own(tmp_path):
    events = np.concatenate([OPENING, FEED])
    first_trade_ns = FEED["exch_ts"][FEED["ev"] & 0xFF == 2][0]
    events["exch_ts"] += MIDNIGHT_NS - first_trade_ns - 10**6
    np.savez(tmp_path / "xyz_20240109", data=events)
    with pytest.warns(DataWarning, match="2024-01-08 has only the seconds"):
        tape = load_tape(tmp_path)
    assert np.array_equal(tape.book[-400:], tape_of(UPDATES, TRADES).book[-400:])


def test_a_snapshot_that_shares_a_time_with_the_file_before_stays_whole(tmp_path):
    clear = OPENING[:1].copy()
    clear["ev"] = EXCHANGE | 3
    updates = OPENING.copy()
    updates["ev"] -= 3
    np.savez(tmp_path / "xyz_1", data=updates)
    np.savez(tmp_path / "xyz_2", data=np.concatenate([clear, OPENING, FEED]))
    assert load_tape(tmp_path).digest == tape_of(UPDATES, TRADES).digest


def test_the_book_is_not_carried_over_a_missing_day(tmp_path):
    np.savez(tmp_path / "xyz_20240109", data=np.concatenate([OPENING, FEED]))
    np.savez(tmp_path / "xyz_20240111", data=moved(FEED, days=2))
    with pytest.warns(DataWarning, match="2024-01-11 has no snapshot"):
        assert Dataset(tmp_path).dates == ["2024-01-09"]


def test_a_day_without_events_is_left_out(tmp_path):
    np.savez(tmp_path / "xyz_20240109", data=np.concatenate([OPENING, FEED]))
    np.savez(tmp_path / "xyz_20240110", data=FEED[:0])
    with pytest.warns(DataWarning, match="20240110.npz is empty"):
        assert Dataset(tmp_path).dates == ["2024-01-09"]


def test_an_array_under_another_key_or_on_the_local_clock_is_named(tmp_path):
    np.savez(tmp_path / "xyz", FEED)
    with pytest.raises(DataError, match="no array under the key 'data'"):
        load_tape(tmp_path)
    local = FEED.copy()
    local["ev"] -= EXCHANGE
    np.savez(tmp_path / "xyz", notes=np.zeros(1), data=local)
    with pytest.raises(DataError, match="EXCH_EVENT"):
        load_tape(tmp_path)
