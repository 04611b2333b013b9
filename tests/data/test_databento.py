import datetime

import databento_dbn as dbn
import numpy as np
import polars as pl
import pytest
import zstandard

from lob_gym.data import Dataset, load_tape
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import ADD, AUCTION, CANCEL, DELETE, EXECUTE, HIDDEN, NS, RESET
from lob_gym.data.readers.databento import binary as dbn_reader
from lob_gym.data.readers.databento.publishers import VENUES
from lob_gym.data.venues import is_futures, is_us_stock
from lob_gym.errors import DataError, DataWarning
from scripts.vendor_files import dbn_as_csv, dbn_header

DATE = datetime.date(2024, 1, 9)
MIDNIGHT = int(datetime.datetime(2024, 1, 9, tzinfo=datetime.UTC).timestamp()) * NS
SNAPSHOT = dbn.F_SNAPSHOT | dbn.F_BAD_TS_RECV
CME, NASDAQ, ICE = 1, 2, 57


def step(second, *rows, flags=0, instrument=1):
    """One step of the exchange, from rows of "action side price size id"."""
    last = len(rows) - 1
    return [
        (second, *row.split(), flags | dbn.F_LAST * (n == last), instrument) for n, row in enumerate(rows)
    ]


OPENING = step(
    0, "R N 0 0 0", "A B 100 5 1", "A B 99.75 5 2", "A A 100.25 5 3", "A A 100.5 5 4", flags=SNAPSHOT
)
ADDS = OPENING + step(1, "A B 99.5 1 5") + step(2, "T A 100 1 9", "F B 100 1 1", "M B 100 4 1")


def write_dbn(path, rows, publisher=CME, symbols=("ESH4",), schema=dbn.Schema.MBO, days=1):
    dataset = "GLBX.MDP3" if publisher == CME else "XNAS.ITCH"
    parts = [dbn_header(dataset, schema, symbols, DATE, days)]
    for second, action, side, price, size, order, flags, instrument in rows:
        time = MIDNIGHT + second * NS
        record = dbn.MBOMsg(
            publisher_id=publisher,
            instrument_id=instrument,
            ts_event=time - 10**14 * bool(flags & dbn.F_SNAPSHOT),
            order_id=int(order),
            price=dbn.UNDEF_PRICE if action == "R" or price == "?" else round(float(price) * NS),
            size=dbn.UNDEF_ORDER_SIZE if size == "?" else int(size),
            action=dbn.Action(action),
            side=dbn.Side(side),
            ts_recv=time + 7,
            flags=flags,
        )
        parts.append(bytes(record))
    path.write_bytes(b"".join(parts))
    return path


def events_of(tape):
    rows = zip(tape.events[["kind", "side", "price", "size"]].tolist(), tape.order_ids.tolist(), strict=True)
    return [
        (kind, side, price / tape.info.price_scale, size, order) for (kind, side, price, size), order in rows
    ]


@pytest.mark.parametrize(
    ("rows", "events"),
    [
        pytest.param(["M B 99.75 2 2"], [(CANCEL, 1, 99.75, 3, 2)], id="a smaller size keeps its place"),
        pytest.param(["M B 99.75 5 2"], [], id="no change"),
        pytest.param(
            ["M B 99.75 6 2"], [(DELETE, 1, 99.75, 5, 2), (ADD, 1, 99.75, 6, 2)], id="a larger size"
        ),
        pytest.param(["M B 99.5 5 2"], [(DELETE, 1, 99.75, 5, 2), (ADD, 1, 99.5, 5, 2)], id="another price"),
        pytest.param(
            [
                "T B 100.25 5 8",
                "F A 100.25 5 3",
                "T B 100.5 2 8",
                "F A 100.5 2 4",
                "C A 100.25 5 3",
                "M A 100.5 3 4",
            ],
            [(EXECUTE, -1, 100.25, 5, 3), (EXECUTE, -1, 100.5, 2, 4)],
            id="a sweep counts once",
        ),
        pytest.param(
            ["T B 100.25 5 2", "F B 100.25 5 2", "F A 100.25 5 3", "M B 100.25 1 2", "C A 100.25 5 3"],
            [(EXECUTE, -1, 100.25, 5, 3), (DELETE, 1, 99.75, 5, 2), (ADD, 1, 100.25, 1, 2)],
            id="a resting order turns aggressor",
        ),
        pytest.param(
            ["A B 100.25 1 8", "C A 100.25 5 3"],
            [(DELETE, -1, 100.25, 5, 3), (ADD, 1, 100.25, 1, 8)],
            id="an order comes before the cancellation that makes room",
        ),
        pytest.param(
            ["T B 100.5 2 8", "F A 100.5 2 4", "C A 100.25 5 3", "M A 100.5 3 4"],
            [(DELETE, -1, 100.25, 5, 3), (EXECUTE, -1, 100.5, 2, 4)],
            id="an order cancelled to prevent a self-match is not traded through",
        ),
        pytest.param(
            ["T B 100.25 8 8", "F A 100.25 8 3", "M A 100.25 5 3"],
            [(HIDDEN, -1, 100.25, 3, 0), (EXECUTE, -1, 100.25, 5, 3), (ADD, -1, 100.25, 5, 3)],
            id="an iceberg refills at the back",
        ),
        pytest.param(
            ["A A 100.25 2 7", "T B 100.25 8 8", "F A 100.25 2 7", "F A 100.25 6 3", "C A 100.25 2 7"],
            [
                (ADD, -1, 100.25, 2, 7),
                (HIDDEN, -1, 100.25, 1, 0),
                (EXECUTE, -1, 100.25, 5, 3),
                (EXECUTE, -1, 100.25, 2, 7),
            ],
            id="an iceberg listed last traded in its turn",
        ),
        pytest.param(
            ["T N 100.25 2 0", "F N 100.25 2 3", "M A 100.25 3 3"],
            [(EXECUTE, -1, 100.25, 2, 3)],
            id="an implied order trades",
        ),
    ],
)
def test_what_one_step_becomes(tmp_path, rows, events):
    before = load_tape(write_dbn(tmp_path / "a.dbn", ADDS))
    tape = load_tape(write_dbn(tmp_path / "b.dbn", ADDS + step(3, *rows)))
    assert events_of(tape)[len(before) :] == events
    assert (tape.events["bid"] == tape.book[:, 0, 0, 0]).all(), "the book was crossed"


def test_snapshots_and_clears_are_resets(tmp_path):
    again = step(4, "A B 100 9 1", "A A 100.25 2 7", flags=SNAPSHOT)
    tape = load_tape(write_dbn(tmp_path / "a.dbn", ADDS + again + step(5, "R N 0 0 0")))
    assert tape.events["kind"].tolist() == [RESET, ADD, EXECUTE, RESET, RESET]
    assert tape.book[[0, 3, 4], :, :2, 1].reshape(3, 4).tolist() == [[5, 5, 5, 5], [9, 0, 2, 0], [0, 0, 0, 0]]
    assert (tape.info.venue, tape.info.lot, tape.info.tick / tape.info.price_scale) == ("CME", 1, 0.25)


def test_a_pre_open_is_a_halt_and_its_uncrossing_an_auction(tmp_path):
    rows = ADDS + step(50, "A B 101 2 6")
    rows += step(90, "T N 100.25 2 0", "F N 100.25 2 6", "F N 100.25 2 3", "C B 101 2 6", "M A 100.25 3 3")
    rows += step(95, "T A 100 1 9", "F B 100 1 1", "M B 100 3 1")
    rows += step(4000, "T A 100 1 9", "F B 100 1 1", "M B 100 2 1") + step(5000, "A B 99 1 7")
    tape = load_tape(write_dbn(tmp_path / "a.dbn", rows))
    at_open = tape.events[tape.events["time"] == 90 * NS]
    assert [kind for kind in at_open["kind"] if kind <= AUCTION] == [AUCTION, DELETE, CANCEL]
    assert (tape.halts_ns // NS).tolist() == [[2, 90], [95, 4000]]
    assert tape.span_ns == (2 * NS, 4000 * NS)


def test_trading_ends_where_the_feed_lost_messages(tmp_path):
    rows = ADDS + step(7, "A B 99 1 7", flags=dbn.F_MAYBE_BAD_BOOK) + step(9, "T B 100.25 1 9")
    assert load_tape(write_dbn(tmp_path / "a.dbn", rows)).span_ns[1] == 7 * NS


@pytest.mark.filterwarnings("ignore::lob_gym.DataWarning")
def test_nasdaq_in_new_york_time(tmp_path):
    opens = 14 * 3600 + 1800
    rows = step(60, "C B 9 5 77") + step(30_000, "R N 0 0 0")  # the first is the evening before
    rows += step(opens - 5, "A B 10 100 1", "A A 10.02 100 2", "A B 0.0001 1 3", "A A 999999 1 4")
    rows += step(opens, "T N 10 500 0", "F B 10 20 1", "C B 10 20 1")
    rows += step(opens + 1, "T A 10 30 0", "F B 10 30 1", "C B 10 30 1", "T N 10.015 5 0", "A B 10.01 9 5")
    tape = load_tape(write_dbn(tmp_path / "a.dbn", rows, NASDAQ, ["XYZ"]))
    assert events_of(tape)[4:] == [
        (AUCTION, 0, 10, 500, 0),
        (CANCEL, 1, 10, 20, 1),
        (EXECUTE, 1, 10, 30, 1),
        (HIDDEN, -1, 10.015, 5, 0),
        (ADD, 1, 10.01, 9, 5),
    ]
    info = tape.info
    assert (info.label, info.venue, info.tick, tape.span_ns[0]) == (
        "XYZ 2024-01-09",
        "NASDAQ",
        100,
        34_200 * NS,
    )


def test_instruments_and_days_are_separate_tapes_and_the_book_carries_over(tmp_path):
    spread = step(3, "A B -1 1 8", "T A -1 1 9", instrument=3)
    note = step(3, "A B 110.0078125 1 6", "A A 110.015625 1 7", "T B 110.015625 1 9", instrument=2)
    rows = ADDS + note + spread + step(86_405, "T A 100 1 9", "F B 100 1 1", "M B 100 3 1")
    path = write_dbn(tmp_path / "a.dbn", rows, symbols=["ESH4", "ZFH4", "ESH4-ESM4"], days=2)
    with pytest.warns(DataWarning, match="ESH4-ESM4 2024-01-09 trades at zero or below"):
        dataset = Dataset(path)
    assert [tape.info.label for tape in dataset] == ["ESH4 2024-01-09", "ZFH4 2024-01-09", "ESH4 2024-01-10"]
    assert dataset[1].info.tick / dataset[1].info.price_scale == 1 / 128
    assert events_of(dataset[2]) == [(RESET, 0, 0, 0, 0), (EXECUTE, 1, 100, 1, 1)]
    assert dataset[2].book[-1, 0, :3, 1].tolist() == [3, 5, 1]
    assert load_tape(f"{path}#zfh4").digest == dataset[1].digest


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (OPENING, {}, "nothing to replay"),
        (ADDS, {"schema": dbn.Schema.OHLCV_1S}, "only MBO, MBP-10 and MBP-1"),
        (ADDS[len(OPENING) :] + step(3, "C A 100.25 5 3"), {}, "no snapshot"),
        (ADDS + step(3, "A B 99 1 0", flags=dbn.F_MBP), {}, "price levels in place of orders"),
        (ADDS + step(900, "A B 99 1 7") + step(5, "A B 99 1 8"), {}, "time runs backwards"),
    ],
)
def test_files_that_cannot_be_replayed_say_why(tmp_path, rows, settings, cause):
    with pytest.raises(DataError, match=cause):
        load_tape(write_dbn(tmp_path / "a.dbn", rows, **settings))


@pytest.mark.parametrize("pack", [bytes, zstandard.compress])
@pytest.mark.parametrize("kept", [-10, 60])
def test_a_file_that_was_cut_off_is_refused(tmp_path, pack, kept):
    path = write_dbn(tmp_path / "a.dbn", ADDS)
    path.write_bytes(pack(path.read_bytes())[:kept])
    with pytest.raises(DataError, match="cut off"):
        load_tape(path)


@pytest.mark.parametrize("chunk_bytes", [500, 1001, 1 << 20])
def test_other_records_are_passed_over_wherever_the_file_is_split(tmp_path, monkeypatch, chunk_bytes):
    rows = ADDS + [row for n in range(10, 50) for row in step(n, f"A B 99 1 {n}")]
    expected = load_tape(path := write_dbn(tmp_path / "a.dbn", rows))
    raw, at = path.read_bytes(), -20 * dbn.MBOMsg.size_hint
    path.write_bytes(raw[:at] + bytes(dbn.SystemMsg(MIDNIGHT, "Heartbeat")) + raw[at:])
    monkeypatch.setattr(dbn_reader, "_CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(dbn_reader, "_OPENING_BYTES", 600)
    assert load_tape(path).digest == expected.digest


CSV_FORMS = {
    "as delivered": lambda text: text,
    "from a spreadsheet": lambda text: (
        "\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    ),
    "from pandas": lambda text: text.replace("Z,", "+00:00,").replace("-09T", "-09 "),
    "in lower case, with gaps": lambda text: text.lower().replace("\n", "\n\n"),
}


@pytest.mark.parametrize("pretty", [False, True])
@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_gives_the_same_tape_as_dbn(tmp_path, pretty, form):
    binary = write_dbn(tmp_path / "a.dbn", ADDS)
    (tmp_path / "a.csv").write_bytes(
        CSV_FORMS[form](dbn_as_csv(binary.read_bytes(), pretty).decode()).encode()
    )
    tape, expected = load_tape(tmp_path / "a.csv"), load_tape(binary)
    assert (tape.digest, tape.info) == (expected.digest, expected.info)
    with pytest.warns(DataWarning, match="repeats ESH4"):
        assert len(Dataset(tmp_path)) == 1


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("00:00:02.000000007Z", "00:00:00.000000007Z", "row 8: time runs backwards"),
        ("00:00:02.000000007Z", "00:00:02", "row 8: ts_recv .* with its zone"),
        (",T,A,", ",X,A,", "row 8: action is 'X'"),
        ("99.500000000", "$99.50", "row 7: price .* not a plain number"),
        ("99.500000000", "", "row 7: price .* needs one"),
        ("99.500000000", "NaN", "row 7: price .* needs one"),
        ("ESH4", "ESH4.", "row 3: symbol is 'ESH4', but instrument 1 is"),
        ("flags", "other", "lacks these columns.*flags"),
    ],
)
def test_a_bad_csv_is_named_by_row_and_cause(tmp_path, old, new, cause):
    text = dbn_as_csv(write_dbn(tmp_path / "a.dbn", ADDS).read_bytes(), True).decode()
    (tmp_path / "a.csv").write_text(text.replace(old, new, 1))
    with pytest.raises(DataError, match=cause):
        load_tape(tmp_path / "a.csv")


def test_the_rebuilt_book_equals_databentos_own(market_data):
    tape = load_tape(market_data / "databento" / "ARL_2025-07-17_mbo.csv")
    assert not len(tape.halts_ns), "a thin stock's quiet hours are no halt"
    theirs = pl.read_csv(market_data / "databento" / "ARL_2025-07-17_mbp10.csv", infer_schema_length=None)
    columns = [
        (pl.col(f"{side}_{what}_{level:02d}").cast(pl.Float64).fill_null(0) * scale).round()
        for side in ("bid", "ask")
        for level in range(10)
        for what, scale in (("px", 10_000), ("sz", 1))
    ]
    books = theirs.select(columns).to_numpy().reshape(-1, 2, 10, 2)
    times = theirs["ts_event"].str.to_datetime(time_unit="ns", time_zone="UTC").dt.epoch("ns").to_numpy()
    times = times - pl.Series(["2025-07-17T04:00:00Z"]).str.to_datetime(time_zone="UTC").dt.epoch("ns")[0]
    # Where rows share a time, each is one of our books at that time, and the last is our last.
    starts, ends = (np.searchsorted(tape.events["time"], times, side) for side in ("left", "right"))
    last = np.diff(times, append=0) != 0
    assert len(books) > 3000
    assert np.array_equal(tape.book[ends[last] - 1], books[last])
    for book, start, end in zip(books, starts, ends, strict=True):
        assert (tape.book[max(start - 1, 0) : end] == book).all(axis=(1, 2, 3)).any()


def test_the_futures_hour(market_data, tmp_path):
    path = market_data / "databento" / "esh4-glbx-mdp3-20231225.mbo.dbn.zst"
    tape = load_tape(path)
    assert (tape.span_ns[0], round(tape.span_ns[1] / NS / 60)) == (23 * 3600 * NS, 24 * 60)
    trading = tape.events[tape.events["time"] > tape.span_ns[0]]
    assert trading["quoted"].all()
    hits = np.flatnonzero(tape.events["kind"] == EXECUTE)
    touch = tape.book[hits - 1, (1 - tape.events["side"][hits]) // 2, 0, 0]
    assert (tape.events["price"][hits] == touch).all()

    raw = zstandard.open(path).read()
    decoder = dbn.DBNDecoder()
    decoder.write(raw)
    records = decoder.decode()[1:]
    traded = sum(record.size for record in records if record.action == dbn.Action.TRADE)
    assert tape.events["size"][np.isin(tape.events["kind"], (EXECUTE, HIDDEN, AUCTION))].sum() == traded

    # Databento's own recipe ignores fills, and holds only at the end of each step.
    orders, checked = {}, 0
    for number, record in enumerate(records[:-1]):
        if record.action in (dbn.Action.ADD, dbn.Action.MODIFY):
            orders[record.order_id] = record
        elif record.action == dbn.Action.CANCEL:
            del orders[record.order_id]
        if number % 500 == 0 and number > 9000 and records[number + 1].ts_event > record.ts_event:
            levels = {}
            for order in orders.values():
                key = str(order.side), order.price // 100_000
                levels[key] = levels.get(key, 0) + order.size
            bids = sorted(([p, size] for (side, p), size in levels.items() if side == "B"), reverse=True)
            asks = sorted([p, size] for (side, p), size in levels.items() if side == "A")
            book = tape.book[tape.count_until(record.ts_event % (86_400 * NS)) - 1]
            assert book.tolist() == [bids[:10], asks[:10]]
            checked += 1
    assert checked > 50

    (tmp_path / "es.csv").write_bytes(dbn_as_csv(raw, True))
    assert load_tape(tmp_path / "es.csv").digest == tape.digest


@pytest.mark.parametrize(
    ("rows", "events"),
    [
        (["T B 100.25 2 0", "C A 100.25 2 3"], [(EXECUTE, -1, 100.25, 2, 3)]),
        (["M A 100.25 3 3", "T B 100.25 2 0"], [(EXECUTE, -1, 100.25, 2, 3)]),
        (["T B 100.25 2 3", "M A 100.25 3 3"], [(EXECUTE, -1, 100.25, 2, 3)]),
        (
            ["T B 100.25 5 0", "T B 100.5 1 0", "C A 100.25 5 3", "M A 100.5 4 4"],
            [(EXECUTE, -1, 100.25, 5, 3), (EXECUTE, -1, 100.5, 1, 4)],
        ),
        (["T A 100 1 0", "C B 100 5 1"], [(EXECUTE, 1, 100, 1, 1), (DELETE, 1, 100, 4, 1)]),
        (["T B 100.25 2 0", "C A 100.5 5 4"], [(HIDDEN, -1, 100.25, 2, 0), (DELETE, -1, 100.5, 5, 4)]),
    ],
)
def test_a_trade_with_no_fill_takes_the_orders_that_go_with_it(tmp_path, rows, events):
    assert events_of(load_tape(write_dbn(tmp_path / "a.dbn", OPENING + step(3, *rows), ICE)))[1:] == events


def test_the_quiet_hours_of_a_thin_contract_are_not_breaks(tmp_path):
    rows = [
        row for n in range(1, 5) for row in step(2500 * n, "T A 100 1 9", "F B 100 1 1", f"M B 100 {5 - n} 1")
    ]
    assert not len(load_tape(write_dbn(tmp_path / "a.dbn", OPENING + rows)).halts_ns)


def test_a_us_halt_that_ends_with_no_auction_is_seen(tmp_path):
    opens = 14 * 3600 + 1800
    rows = step(opens - 9, "A B 10 900 1", "A A 10.02 900 2")
    for second in range(0, 4000, 10):
        rows += step(opens + second, f"A B 9 1 {second + 3}", *["T N 10.01 1 0"] * (not 500 < second < 3000))
    assert (load_tape(write_dbn(tmp_path / "a.dbn", rows, NASDAQ)).halts_ns // NS).tolist() == [
        [34_700, 37_200]
    ]


def test_a_book_that_starts_midway_is_not_replayed_before_its_first_snapshot(tmp_path):
    rows = step(1, "A B 90 1 5", "A A 110 1 6", "C A 100.25 5 3", "T B 110 1 9", "F A 110 1 6")
    rows += [(second + 50, *rest) for second, *rest in ADDS]
    assert load_tape(write_dbn(tmp_path / "a.dbn", rows)).events["time"][0] // NS == 50


def exported(tmp_path):
    rows = list(OPENING)
    for n in range(1, 30):
        rows += step(2 * n, f"A A 100.25 1 {10 + n}")
        rows += step(2 * n + 1, "T B 100.25 1 9", f"F A 100.25 1 {10 + n}", f"C A 100.25 1 {10 + n}")
    binary = write_dbn(tmp_path / "a.dbn", rows)
    frame = pl.read_csv(dbn_as_csv(binary.read_bytes(), True))
    times = pl.col("ts_recv", "ts_event").str.to_datetime(time_unit="ns", time_zone="UTC")
    return load_tape(binary), frame.with_columns(times, sequence=pl.col("ts_event").rank("dense"))


@pytest.mark.parametrize("dropped", [[], ["ts_recv"], ["sequence", "rtype", "channel_id"], ["symbol"]])
@pytest.mark.parametrize("save", ["write_csv", "write_parquet"])
def test_an_export_gives_the_same_tape_with_a_column_dropped(tmp_path, dropped, save):
    expected, frame = exported(tmp_path)
    getattr(frame.drop(dropped), save)(tmp_path / "export")
    tape = load_tape(tmp_path / "export")
    assert (tape.info.date, tape.book.tolist()) == (expected.info.date, expected.book.tolist())
    assert tape.events[1:].tolist() == expected.events[1:].tolist()


@pytest.mark.parametrize("dropped", [[], ["ts_recv"], ["sequence"]])
@pytest.mark.parametrize("kept", [0, len(OPENING)])
def test_an_export_whose_ties_were_shuffled_is_refused(tmp_path, dropped, kept):
    _, frame = exported(tmp_path)
    frame = pl.concat([frame[:kept], frame[kept:].sample(fraction=1, shuffle=True, seed=0).sort("ts_event")])
    frame.drop(dropped).write_csv(tmp_path / "export.csv")
    with pytest.raises(DataError, match="sorted again"):
        load_tape(tmp_path / "export.csv")


def test_publishers_are_tapes_of_their_own(tmp_path):
    opens = 14 * 3600 + 1800
    quotes = step(opens, "A B 10 100 0", "A A 10.02 100 0", flags=dbn.F_TOB)
    quotes += step(opens + 1, "T N 10 30 0", "A B 10 70 0", flags=dbn.F_TOB)
    orders = step(opens, "R N 0 0 0", "A B 10.01 5 1", "A A 10.02 5 2")
    parts = [
        dbn_as_csv(write_dbn(tmp_path / "a.dbn", rows, publisher, ["XYZ"]).read_bytes(), False).partition(
            b"\n"
        )
        for rows, publisher in ((quotes, 41), (orders, 39), (step(opens, "T N 10 9 0"), 82))
    ]
    (path := tmp_path / "a.csv").write_bytes(b"".join([*parts[0][:2], *(part[2] for part in parts)]))
    with pytest.warns(DataWarning, match="has trades but no book"):
        assert [(tape.info.venue, tape.info.order_ids) for tape in Dataset(path)] == [
            ("IEX", False),
            ("NYSE Texas", True),
        ]
        assert events_of(load_tape(f"{path}#xyz@iex"))[1:] == [(EXECUTE, 1, 10, 30, 0)]


@pytest.mark.parametrize("name", ["dbeq-basic-20240703.mbp-10.dbn.zst", "futures_mbp-1_*.dbn.zst"])
def test_a_tape_of_levels_equals_the_files_own(market_data, tmp_path, name):
    (path,) = (market_data / "databento-formats").glob(name)
    (tmp_path / "a.csv").write_bytes(dbn_as_csv(zstandard.open(path).read(), False))
    theirs, checked = pl.read_csv(tmp_path / "a.csv"), 0
    theirs.write_parquet(tmp_path / "a.parquet")
    dataset = Dataset(path)
    assert [tape.digest for tape in Dataset(tmp_path / "a.parquet")] == [tape.digest for tape in dataset]
    for tape in dataset:
        publishers = [number for number, venue in VENUES.items() if venue == tape.info.venue]
        rows = theirs.filter(pl.col("publisher_id").is_in(publishers), symbol=tape.info.ticker)
        times = rows["ts_event"].to_numpy() - midnight_ns(tape.info.date, tape.info.timezone)
        last = (np.diff(times, append=0) != 0) & (times >= tape.events["time"][0]) & (times < 86_400 * NS)
        last &= (
            rows["action"] != "T"
        ).to_numpy()  # the tape takes a trade off at once, and the file only later
        names = [f"{s}_{w}_{n:02d}" for s in ("bid", "ask") for n in range(tape.levels) for w in ("px", "sz")]
        books = rows.select(names).to_numpy().reshape(len(rows), 2, -1, 2)[last] // [100_000, 1]
        books[books[..., 1] == 0] = 0
        assert np.array_equal(
            tape.book[np.searchsorted(tape.events["time"], times[last], "right") - 1], books
        )
        checked += len(books)
    print(checked)
    assert checked > 0.7 * len(theirs)


@pytest.mark.parametrize(
    ("row", "events"),
    [
        ("T N ? 0 0", []),
        ("T A ? 3 0", []),
        ("T N 100 ? 0", []),
        ("T N ? ? 0", []),
        ("A B 100 ? 7", []),
        ("A B ? ? 7", []),
        ("N N ? ? 0", []),
        ("M B 99.75 ? 2", []),
        ("C B ? ? 2", [(DELETE, 1, 99.75, 5, 2)]),
    ],
)
def test_an_undefined_price_or_size_is_no_amount(tmp_path, row, events):
    before = events_of(load_tape(write_dbn(tmp_path / "a.dbn", ADDS)))
    path = write_dbn(tmp_path / "b.dbn", ADDS + step(3, row))
    text = dbn_as_csv(path.read_bytes(), True)
    (tmp_path / "b.csv").write_bytes(text)
    (tmp_path / "c.csv").write_bytes(text.replace(b",,%d," % dbn.UNDEF_ORDER_SIZE, b",,,"))
    for name in ("b.dbn", "b.csv", "c.csv"):
        assert events_of(load_tape(tmp_path / name)) == before + events


@pytest.mark.parametrize(
    ("publisher", "hour", "facts"),
    [
        (80, 15, ("LTSE", "America/New_York", 1, True, False)),
        (105, 15, ("CFE", "UTC", None, False, True)),
        (107, 3, ("Blue Ocean", "UTC", 1, True, False)),
    ],
)
def test_publishers_have_the_rules_of_their_markets(tmp_path, publisher, hour, facts):
    rows = step(3600 * hour, "R N 0 0 0", "A B 100 5 1", "A A 100.25 5 3")
    rows += step(3600 * hour + 1, "T A 100 1 9", "F B 100 1 1", "C B 100 1 1")
    info = load_tape(write_dbn(tmp_path / "a.dbn", rows, publisher)).info
    assert (
        info.venue,
        info.timezone,
        info.multiplier,
        is_us_stock(info.venue),
        is_futures(info.venue),
    ) == facts
    if publisher == 107:
        assert (info.open_ns, info.close_ns) == (3600 * NS, 9 * 3600 * NS)


def test_a_newer_encoding_is_not_called_damage(tmp_path):
    path = write_dbn(tmp_path / "a.dbn", ADDS)
    path.write_bytes(b"DBN\x63" + path.read_bytes()[4:])
    with pytest.raises(DataError, match="newer release of databento-dbn"):
        load_tape(path)
