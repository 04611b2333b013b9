import gzip

import polars as pl
import pytest

from lob_gym import DataError, Dataset, DataWarning, load_tape
from lob_gym.data import cache
from lob_gym.data.io import blocks
from lob_gym.data.layout import NS, RESET
from scripts.vendor_files import as_tardis, write_tardis
from tests.data.markets import random_market, shown, snapshots, stamped, tape_of

UPDATES, TRADES, BOOKS = random_market(0)
STANDARD = "binance_{}_2024-01-09_XYZ.csv.gz"


@pytest.mark.parametrize("name", [STANDARD, "{}.csv.gz"])
@pytest.mark.parametrize(
    ("kind", "depth"),
    [("incremental_book_L2", 0), ("book_snapshot_5", 5), ("book_snapshot_25", 12), ("quotes", 1)],
)
def test_each_kind_of_book_gives_the_tape_of_its_tables(tmp_path, monkeypatch, name, kind, depth):
    monkeypatch.setattr(blocks, "_BLOCK_BYTES", 1500)
    write_tardis(
        tmp_path,
        name,
        trades=as_tardis(TRADES),
        **{kind: as_tardis(snapshots(BOOKS, depth) if depth else UPDATES)},
    )
    expected = tape_of(snapshots(BOOKS, min(depth, 10)) if depth else UPDATES, TRADES)
    for data in (tmp_path, tmp_path / name.format(kind)):
        assert (load_tape(data).digest, load_tape(data).info) == (expected.digest, expected.info)


def test_the_richest_book_is_read_when_it_is_opened(tmp_path):
    write_tardis(
        tmp_path,
        trades=as_tardis(TRADES),
        incremental_book_L2=as_tardis(UPDATES),
        quotes=as_tardis(snapshots(BOOKS, 1)),
    )
    with pytest.warns(DataWarning, match="binance_quotes.* shows no more than"):
        dataset = Dataset(tmp_path)
    assert not cache.entries()
    assert (dataset[0].levels, load_tape(tmp_path / STANDARD.format("quotes")).levels) == (10, 1)


def test_the_traps_of_the_format(tmp_path):
    rows = [(1, "bid", 50, 9, False), (2, "bid", 100, 1, True), (2, "ask", 101, 1, True)]
    rows += [(2 + n / 10, "bid", 99, n, False) for n in range(1, 30)]
    rows += [(5, "ask", 101, 0, False), (5, "ask", 102, 4, False), (6, "ask", 102, 6, False)]
    rows += [
        (90, "bid", 80, 1, True),
        (90, "ask", 81, 1, True),
        (91, "bid", 79, 1, True),
        (91, "ask", 81, 1, True),
    ]
    book = as_tardis(stamped(rows, "side price size snapshot"))
    book[32, "timestamp"] -= 500  # one message with two times
    book[34, "timestamp"] -= 2_000_000  # the exchange's time runs backwards
    trades = as_tardis(stamped([(3, 101, 0.5, "buy")], "price size side"))
    tape = load_tape(write_tardis(tmp_path, incremental_book_L2=book, trades=trades))
    assert shown(tape, 2) == [[(100, 1)], [(101, 1)]], "what precedes the first snapshot is skipped"
    assert (shown(tape, 4.9999)[1], shown(tape, 5)[1]) == ([(101, 1)], [(102, 6)])
    assert (tape.halts_ns // NS).tolist() == [[5, 90]], "a snapshot after a silence follows a lost connection"
    assert (shown(tape, 91), (tape.events["kind"] == RESET).sum()) == ([[(79, 1)], [(81, 1)]], 2)


def test_many_symbols_and_days_in_one_file(tmp_path):
    updates, trades, _ = random_market(1, start=86_370.0)
    both = {
        kind: pl.concat([as_tardis(frame, symbol) for symbol in "AB"]).sort(
            "local_timestamp", maintain_order=True
        )
        for kind, frame in (("incremental_book_L2", updates), ("trades", trades))
    }
    assert len(Dataset(write_tardis(tmp_path, "{}.csv.gz", **both))) == 4
    assert Dataset(f"{tmp_path}#b").dates == ["2024-01-09", "2024-01-10"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.drop("side"), "lacks these columns: side"),
        (lambda f: f.with_columns(pl.col("timestamp") // 1000), "row 2: timestamp .* not microseconds"),
        (lambda f: f.sort("price"), "local_timestamp runs backwards"),
        (lambda f: f.with_columns(symbol=pl.lit("ABC")), "against its name"),
        (lambda f: f.filter(~pl.col("is_snapshot")), "no snapshot"),
    ],
)
def test_faults_are_named(tmp_path, change, cause):
    with pytest.raises(DataError, match=cause):
        load_tape(
            write_tardis(tmp_path, trades=as_tardis(TRADES), incremental_book_L2=change(as_tardis(UPDATES)))
        )


def test_real_files_are_known_and_ask_for_their_partners(market_data):
    for path in (market_data / "tardis").iterdir():
        with pytest.raises(
            DataError, match=f"no file beside it has its {'book' if 'trades' in path.name else 'trades'}"
        ):
            Dataset(path)


@pytest.mark.parametrize(
    "content", [b"", b"exchange,symbol,timestamp,local_timestamp,id,side,price,amount\n"]
)
@pytest.mark.parametrize("name", ["binance_{}_2024-01-DD_XYZ.csv.gz", "{}-DD.csv.gz"])
def test_a_day_without_data_is_left_out_but_a_failed_download_is_an_error(tmp_path, name, content):
    write_tardis(
        tmp_path, name.replace("DD", "09"), trades=as_tardis(TRADES), incremental_book_L2=as_tardis(UPDATES)
    )
    empty = tmp_path / name.replace("DD", "10").format("trades")
    empty.write_bytes(gzip.compress(content))
    with pytest.warns(DataWarning, match=f"{empty.name} is empty"):
        assert Dataset(tmp_path).dates == ["2024-01-09"]
    empty.write_bytes(b"")
    with pytest.raises(DataError, match=f"{empty.name} is empty"):
        Dataset(tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x1f\x8b\x08cut", "is damaged or cut off"),
        (b"BZh91AY&SY" + bytes(99), "is damaged"),
        (b"<!DOCTYPE html><p>Too many requests", "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
    ],
)
def test_a_partner_that_cannot_be_read_is_named(tmp_path, content, cause):
    write_tardis(tmp_path, incremental_book_L2=as_tardis(UPDATES))
    (tmp_path / STANDARD.format("trades")).write_bytes(content)
    with pytest.raises(DataError, match=f"{STANDARD.format('trades')} {cause}"):
        Dataset(tmp_path / STANDARD.format("incremental_book_L2"))
