import bz2
import datetime
import gzip
import lzma
import random

import numpy as np
import pytest

from lob_gym.data import Dataset, feeds, load_tape
from lob_gym.data.layout import ADD, AUCTION, CANCEL, DELETE, EXECUTE, HALT, HIDDEN, NS
from lob_gym.data.readers.itch import decode as itch
from lob_gym.data.venues import usual_fees
from lob_gym.errors import DataError
from scripts.vendor_files import itch_add, itch_directory, itch_message, itch_stock

OPEN = 34_200 * NS


def random_day(seed, count, symbols):
    """Orders that are added, executed, cut, deleted and replaced, with enough resting to outgrow any table."""
    draw, live, parts = random.Random(seed), [], [itch_directory(symbols)]
    for order in range(1, count + 1):
        time, kind = OPEN + order * 1_000_003, draw.choice("AAAAAAECXDU") if live else "A"
        size, depth = draw.randint(2, 500), draw.randint(1, draw.choice([12, 4000]))
        if kind == "A":
            locate, sign = draw.randint(1, len(symbols)), draw.choice([1, -1])
            side, price = b"B" if sign == 1 else b"S", 500_000 - sign * 100 * depth
            parts.append(itch_add(locate, time, order, side, size, price, symbols[locate - 1]))
            live.append((locate, order, sign, size))
            continue
        locate, old, sign, left = live.pop(draw.randrange(len(live)))
        taken = min(size, left)
        layout, *fields = {
            "E": ("QIQ", taken, order),
            "C": ("QIQcI", taken, order, draw.choice([b"Y", b"N"]), 500_000),
            "X": ("QI", taken),
            "D": ("Q",),
            "U": ("QQII", order, size, 500_000 - sign * 100 * depth),
        }[kind]
        parts.append(itch_message(kind, locate, time, layout, old, *fields))
        if kind == "U":
            live.append((locate, order, sign, size))
        elif kind != "D" and left > taken:
            live.append((locate, old, sign, left - taken))
    return b"".join(parts)


def changes(books):
    return books[np.concatenate([[True], (books[1:] != books[:-1]).any(axis=(1, 2, 3))])]


def assert_same_books_as_itch_book(tapes, path):
    """The book at the end of each nanosecond, as the itch-book library rebuilds it from the same bytes."""
    itch_book = pytest.importorskip("itch_book")
    for tape in tapes:
        feed = itch_book.Feed(str(path), date=datetime.date(2020, 1, 2), price_type="fixed")
        (batch,) = feed.batches(tables=("depth",), rows=200_000, symbols=tape.info.ticker)
        depth = batch.depth
        columns = [depth[f"{s}_{w}_{n:02d}"] for s in ("bid", "ask") for n in range(10) for w in ("px", "sz")]
        theirs = np.column_stack(columns).astype(np.int64).reshape(-1, 2, 10, 2)
        theirs = theirs[np.diff(depth["ts_event"], append=0) != 0]
        ours = tape.book[np.diff(tape.events["time"], append=0) != 0]
        assert len(theirs) > 20
        assert np.array_equal(
            changes(ours[ours.any(axis=(1, 2, 3))]), changes(theirs[theirs.any(axis=(1, 2, 3))])
        )


@pytest.mark.parametrize("seed", range(3))
def test_random_days_match_an_independent_reader(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(itch, "_CHUNK_BYTES", 5000)
    path = tmp_path / "01022020.NASDAQ_ITCH50"
    path.write_bytes(random_day(seed, 20_000, ["AAA", "BB.B"]))
    assert_same_books_as_itch_book(Dataset(path), path)


def test_the_sample_matches_an_independent_reader(market_data, tmp_path):
    sample = market_data / "itch" / "ex20101224.TEST_ITCH_50.gz"
    framed, at = bytearray(gzip.decompress(sample.read_bytes())), 0
    while at < len(framed):  # the sample's length prefixes are zero, which itch-book does not take
        framed[at + 1] = itch.LENGTHS[framed[at + 2]]
        if framed[at + 2] == ord("A") and not any(framed[at + 13 : at + 21]):
            framed[at + 20] = 1  # nor does it take an order whose reference is 0, and the sample has one
        at += 2 + framed[at + 1]
    (tmp_path / "framed").write_bytes(framed)
    dataset = Dataset(sample)
    assert [tape.info.label for tape in dataset] == [f"{s} 2010-12-24" for s in ("ALC", "BOB", "CHAR")]
    assert_same_books_as_itch_book(dataset, tmp_path / "framed")


def test_what_each_message_becomes(tmp_path):
    path = tmp_path / "S010220-v50.txt.gz"
    parts = [
        itch_directory(["AAA"], lot=40),
        itch_add(1, OPEN - 9, 1, b"B", 100, 500_000),
        itch_message("S", 0, OPEN + 1, "c", b"Q"),
        itch_message("C", 1, OPEN + 2, "QIQcI", 1, 10, 1, b"N", 499_900),
        itch_message("Q", 1, OPEN + 2, "Q8sIQc", 900, itch_stock("AAA"), 499_900, 1, b"O"),
        itch_message("F", 1, OPEN + 3, "QcI8sI4s", 2, b"S", 50, itch_stock("AAA"), 500_400, b"ABCD"),
        itch_message("E", 1, OPEN + 4, "QIQ", 1, 30, 2),
        itch_message("C", 1, OPEN + 5, "QIQcI", 2, 5, 3, b"Y", 500_300),
        itch_message("P", 1, OPEN + 6, "QcI8sIQ", 0, b"B", 7, itch_stock("AAA"), 500_350, 4),
        itch_message("z", 1, OPEN + 6, "I", 0),  # a type from some later version
        itch_message("U", 1, OPEN + 7, "QQII", 2, 3, 80, 500_200),
        itch_message("D", 1, OPEN + 7, "Q", 99),  # never added
        itch_message("h", 1, OPEN + 7, "8scc", itch_stock("AAA"), b"B", b"H"),  # on another market
        itch_message("H", 1, OPEN + 8, "8sc5s", itch_stock("AAA"), b"P", b" LUDP"),
        itch_message("H", 1, OPEN + 9, "8sc5s", itch_stock("AAA"), b"T", b"     "),
        itch_message("S", 0, OPEN + 10, "c", b"M"),
    ]
    path.write_bytes(gzip.compress(b"".join(parts)))
    tape = load_tape(path)
    assert tape.events[["kind", "side", "size", "price", "born"]].tolist() == [
        (ADD, 1, 100, 500_000, 0),
        (CANCEL, 1, 10, 500_000, 0),
        (AUCTION, 0, 900, 499_900, -1),
        (ADD, -1, 50, 500_400, 3),
        (EXECUTE, 1, 30, 500_000, 0),
        (EXECUTE, -1, 5, 500_300, 3),
        (HIDDEN, -1, 7, 500_350, -1),
        (DELETE, -1, 45, 500_400, 3),
        (ADD, -1, 80, 500_200, 8),
        (HALT, -1, 0, -1, -1),
        (HALT, -1, 0, 1, -1),
    ]
    info = tape.info
    assert (info.label, info.venue, info.lot) == ("AAA 2020-01-02", "NASDAQ", 40)
    assert (info.open_ns, info.close_ns, tape.halts_ns.tolist()) == (
        OPEN + 1,
        OPEN + 10,
        [[OPEN + 8, OPEN + 9]],
    )


def test_picked_symbols_take_one_pass_and_sister_venues_have_no_fees(tmp_path, monkeypatch):
    path = tmp_path / "20200102.BX_ITCH_50"
    path.write_bytes(random_day(0, 300, ["AAA", "BBB", "CCC"]))
    monkeypatch.setattr(feeds, "MAX_UNPICKED", 2)
    with pytest.raises(DataError, match="pick yours after a #"):
        Dataset(path)
    with pytest.raises(DataError, match="nothing to replay for MUCHTOOLONG"):
        Dataset(f"{path}#AAA,muchtoolong")
    dataset = Dataset(f"{path}#ccc,AAA")
    assert usual_fees(dataset[0].info.venue) is None
    monkeypatch.delattr(itch.ItchReader, "decode")
    assert dataset[1].info.label == "CCC 2020-01-02"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda day: day[:-5], r"byte \d+: the file is cut off"),
        (lambda day: day[:3000] + b"\xff" * 99 + day[3099:], r"byte \d+: not an ITCH 5.0 message"),
        (lambda day: day + itch_add(1, 5, 9999, b"B", 1, 100), "time runs backwards"),
    ],
)
def test_damage_is_named(tmp_path, cache_folder, damage, cause):
    (tmp_path / "day").write_bytes(damage(random_day(0, 300, ["AAA"])))
    with pytest.raises(DataError, match=cause):
        load_tape(tmp_path / "day")
    assert not [*cache_folder.rglob("*.tape"), *cache_folder.glob("*scratch/*")]


def test_a_mistyped_pick_is_refused_without_reading_on(tmp_path, monkeypatch):
    monkeypatch.setattr(itch, "_CHUNK_BYTES", 1000)
    start = itch_directory([f"S{number}" for number in range(300)]) + itch_message("S", 0, OPEN, "c", b"Q")
    (tmp_path / "day").write_bytes(start + itch_add(1, OPEN, 1, b"B", 1, 100, "S0") * 100 + b"\xff" * 99)
    with pytest.raises(DataError, match=r"nothing to replay for TYPO$"):
        Dataset(f"{tmp_path}/day#S0,TYPO")


def test_other_symbols_leave_no_trace_however_many_there_are(tmp_path):
    day = random_day(0, 300, ["AAA"])
    for name, count in (("short", 0), ("long", 100_000)):
        (tmp_path / name).write_bytes(day + itch_add(2, OPEN + NS, 10**6, b"B", 1, 100, "BBB") * count)
    assert load_tape(f"{tmp_path}/short#AAA").digest == load_tape(f"{tmp_path}/long#AAA").digest


def framed(day, prefix):
    parts, at = [], 0
    while at < len(day):
        length = int.from_bytes(day[at : at + 2])
        parts.append(prefix(length) + day[at + 2 : at + 2 + length])
        at += 2 + length
    return b"".join(parts)


@pytest.mark.parametrize(
    "form",
    [
        lambda day: framed(day, lambda _: b""),
        lambda day: (
            b"\0\x1fA" + b" " * 30 + framed(day, lambda n: (n + 1).to_bytes(2) + b"S") + b"\0\1H\0\1Z"
        ),
        lambda day: itch_message("V", 0, 0, "24s", b"") + day,
        bz2.compress,
        lzma.compress,
    ],
)
def test_a_feed_framed_or_packed_another_way_is_read(tmp_path, monkeypatch, form):
    monkeypatch.setattr(itch, "_CHUNK_BYTES", 500)
    day = random_day(0, 300, ["AAA"])
    (tmp_path / "a").write_bytes(day)
    (tmp_path / "b").write_bytes(form(day))
    assert load_tape(tmp_path / "b").digest == load_tape(tmp_path / "a").digest


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        (lambda day: b"\xd4\xc3\xb2\xa1" + bytes(20) + day, "packet capture"),
        (lambda day: b"SESSION001" + bytes(9) + b"\2" + day, "MoldUDP64"),
        (lambda day: framed(day, lambda n: n.to_bytes(2, "little")), "little-endian"),
        (lambda day: b"\0\5T\0\0\0\1", "ITCH 4"),
    ],
)
def test_a_framing_that_is_not_read_is_named(tmp_path, form, cause):
    (tmp_path / "a").write_bytes(form(random_day(0, 30, ["AAA"])))
    with pytest.raises(DataError, match=cause):
        load_tape(tmp_path / "a")
