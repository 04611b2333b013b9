import numpy as np
import pytest

from lob_gym import DataError, load_tape
from lob_gym.data.layout import ADD, DELETE, EXECUTE, NS
from scripts.vendor_files import BUY, EXCHANGE, HFT_EVENT, LOCAL, SELL, hft_events
from tests.data.markets import MIDNIGHT_NS, events_of, random_market, tape_of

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
