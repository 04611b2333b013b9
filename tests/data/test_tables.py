import gymnasium as gym
import numpy as np
import polars as pl
import pytest

from lob_gym import DataError, Dataset, DataWarning, SettingError, from_tables, load_tape
from lob_gym.data.discover import discover
from lob_gym.data.io import blocks
from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, HIDDEN, NS
from lob_gym.data.readers.trades import find_optional_columns, read_trades
from tests.data.markets import events_of, random_market, shown, snapshots, stamped, tape_of

TIME = pl.col("time")
ORDERS = stamped(
    [
        (1, "a", "add", "buy", 10.0, 1.5),
        (1, "b", "add", "sell", 10.5, 3e9),
        (2, "a", "modify", "buy", 10.0, 1.0),
        (3, "a", "execute", None, None, 0.25),
        (4, None, "execute", None, 10.2, 7.0),
        (5, "b", "cancel", "sell", 10.5, 1.0),
        (6, "a", "cancel", None, None, None),
    ],
    "order_id action side price size",
)


@pytest.fixture(scope="module")
def tables():
    updates, trades, books = random_market(0, start=52_300.0)
    return {"updates": updates, "snapshots": snapshots(books, 2), "trades": trades}


def test_orders_keep_their_ids_and_exact_sizes():
    tape = from_tables(orders=ORDERS, ticker="xyz")[0]
    assert events_of(tape) == [
        (ADD, 1, 10, 1.5),
        (ADD, -1, 10.5, 3e9),
        (CANCEL, 1, 10, 0.5),
        (EXECUTE, 1, 10, 0.25),
        (HIDDEN, 1, 10.2, 7),
        (CANCEL, -1, 10.5, 1),
        (DELETE, 1, 10, 0.75),
    ]
    assert (tape.info.label, tape.info.order_ids) == ("XYZ 2024-01-09", True)
    assert tape.events["born"].tolist() == [0, 1, 0, 0, -1, 1, 0]


FORMS = {
    "lazy": lambda frame: frame.lazy(),
    "float32": lambda frame: frame.cast({pl.Float64: pl.Float32}),
    "decimals": lambda frame: frame.cast({pl.Float64: pl.Decimal(12, 4)}),
    "text": lambda frame: frame.cast(pl.String),
    "categories": lambda frame: frame.cast({pl.String: pl.Categorical}),
    "no zone": lambda frame: frame.with_columns(TIME.dt.replace_time_zone(None).dt.cast_time_unit("ms")),
    "since 1970": lambda frame: frame.with_columns(TIME.dt.epoch("us")),
    "other headings": lambda frame: frame.rename(lambda name: name.title().replace("_", " "))[:, ::-1],
    "among other tickers": lambda frame: pl.concat(
        [frame.with_columns(symbol=pl.lit(s)) for s in ("A", "xyz")]
    ),
    "pandas": lambda frame: pytest.importorskip("pandas").DataFrame(frame.to_dict(as_series=False)),
    "pandas, indexed": lambda frame: FORMS["pandas"](frame).set_index("time"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("book", ["updates", "snapshots"])
def test_frames_of_any_form_give_one_tape(tables, monkeypatch, book, form):
    expected = tape_of(tables[book], tables["trades"])
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", 20)
    tape = tape_of(FORMS[form](tables[book]), FORMS[form](tables["trades"]))
    assert (tape.digest, tape.info) == (expected.digest, expected.info)


SAVED = {
    "parquet": lambda frame, path: frame.write_parquet(f"{path}.parquet"),
    "csv": lambda frame, path: frame.write_csv(f"{path}.csv"),
    "spreadsheet": lambda frame, path: path.with_suffix(".csv").write_text(
        "Export\n\n" + frame.cast(pl.String).write_csv(separator=";").replace(".", ",").upper(),
        newline="\r\n",
    ),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("book", ["updates", "snapshots"])
def test_files_give_the_tape_of_their_frames(tables, tmp_path, book, form):
    frames = {
        kind: tables[name].with_columns(TIME.dt.convert_time_zone("America/New_York"))
        for kind, name in (("book", book), ("trades", "trades"))
    }
    for kind, frame in frames.items():
        SAVED[form](frame, tmp_path / f"xyz_2024-01-09_{kind}")
    expected, (book_file, trades_file) = from_tables(**frames, ticker="XYZ")[0], sorted(tmp_path.iterdir())
    assert (expected.info.open_ns, expected.info.timezone) == (34_200 * NS, "America/New_York")
    by_path = from_tables(book=book_file, trades=trades_file, ticker="XYZ")
    for tape in map(load_tape, (tmp_path, book_file, trades_file, [book_file, trades_file], by_path)):
        assert (tape.digest, tape.info) == (expected.digest, expected.info)


@pytest.mark.parametrize("form", SAVED)
def test_a_file_of_orders(tmp_path, form):
    orders = ORDERS.with_columns(pl.col("order_id").replace({"a": "1", "b": "2"}))
    SAVED[form](orders, tmp_path / "XYZ_orders")
    assert load_tape(tmp_path).digest == from_tables(orders=orders, ticker="XYZ")[0].digest


def test_the_book_carries_over_midnight_and_from_file_to_file(tmp_path):
    updates, trades, books = random_market(1, start=86_370.0)
    for kind, frame in (("book", updates), ("trades", trades)):
        for part, rows in enumerate(frame.iter_slices(len(frame) // 3 + 1), 9):
            rows.write_csv(tmp_path / f"XYZ_{kind}_{part}.csv")
    dataset = Dataset(tmp_path)
    assert dataset.dates == ["2024-01-09", "2024-01-10"]
    assert shown(dataset[1], 44.75) == [
        [(t / 20, size / 1000) for t, size in half[:10]] for half in books[86_444.75]
    ]
    updates.head(99).write_parquet(tmp_path / "XYZ_book.parquet")
    with pytest.raises(DataError, match="overlap in time under one name"):
        Dataset(tmp_path)


def test_a_day_without_trades_is_left_out_by_name():
    updates, trades, _ = random_market(1, start=86_370.0)
    with pytest.warns(DataWarning, match="XYZ 2024-01-10 has a book but no trades"):
        assert len(from_tables(book=updates, trades=trades.head(5), ticker="XYZ")) == 1


def test_updates_that_start_midway_are_not_taken_for_a_whole_book(tables):
    with pytest.raises(DataError, match="no snapshot"):
        tape_of(tables["updates"][60:], tables["trades"])


def test_what_is_inferred_can_be_given(tables):
    book, trades = tables["updates"], tables["trades"]
    info = tape_of(book, trades).info
    assert (info.continuous, info.size_step, info.multiplier) == (True, 0.001, 1)
    assert trades["size"].min() < info.quantity(info.lot) < trades["size"].max()
    assert tape_of(book, trades, "CME").info.multiplier is None
    given = {
        "tick": 0.01,
        "size_step": 0.0005,
        "multiplier": 50,
        "hours": ("9:00", "17:30"),
        "timezone": "Asia/Dubai",
    }
    info = tape_of(book, trades, "CME", **given).info
    assert (info.tick / info.price_scale, info.size_step, info.multiplier) == (0.01, 0.0005, 50)
    assert (info.open_ns, info.close_ns, info.timezone) == (32_400 * NS, 63_000 * NS, "Asia/Dubai")
    for wrong, cause in (({"tick": 0.1}, "steps of 0.05"), ({"size_step": 0.01}, "no multiple of size_step")):
        with pytest.raises(DataError, match=cause):
            tape_of(book, trades, **wrong)
    for wrong in ({"tick": -1}, {"hours": ("17:00", "09:00")}, {"hours": 9}, {"timezone": "Mars"}):
        with pytest.raises(SettingError, match=next(iter(wrong))):
            tape_of(book, trades, **wrong)


def test_hours_leave_out_only_a_long_time_without_trades(tables):
    book, trades = tables["snapshots"], tables["trades"][5:-5]
    tape = tape_of(book, trades, venue="")
    assert tape.span_ns == tuple(tape.events["time"][[0, -1]])
    early = pl.concat([book[:1].with_columns(TIME - pl.duration(hours=2, time_unit="ns")), book])
    assert tape_of(early, trades, venue="").info.open_ns == trades["time"].dt.epoch("ns")[0] % (86_400 * NS)


def test_an_environment_trades_fractions(tables):
    data = from_tables(book=tables["snapshots"], trades=tables["trades"], ticker="XYZ")
    env = gym.make("LOBPlacement-v0", data=data, split="all", size=0.05, maker_fee_bps=2, taker_fee_bps=5)
    env.reset(seed=0)
    assert np.isfinite(env.step(0)[1])


def at_row_8(name, value):
    return pl.when(pl.int_range(pl.len()) == 7).then(pl.lit(value)).otherwise(name).alias(name)


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("snapshots", lambda f: f.drop("ask_size_2"), "book lacks these columns: ask_size_2"),
        ("snapshots", lambda f: f.rename(lambda name: name.replace("_1", "_0")), "numbered from 1"),
        (
            "snapshots",
            lambda f: f.with_columns(at_row_8("bid_price_2", 500)),
            "row 8: bid_price_2 is 500.0, out of order",
        ),
        ("snapshots", lambda f: f.with_columns(at_row_8("ask_price_1", None)), "row 8: ask_price_1 is empty"),
        (
            "snapshots",
            lambda f: f.with_columns(bid_price_1="ask_price_1", ask_price_1="bid_price_1"),
            "sides swapped",
        ),
        ("snapshots", lambda f: f.reverse(), "book, row 2: time runs backwards"),
        (
            "snapshots",
            lambda f: f.with_columns(TIME.dt.epoch("s") % 86_400),
            "row 1: time is 52300, not a date",
        ),
        ("snapshots", lambda f: f.with_columns(TIME.dt.to_string("%d/%m/%Y %T")), "with the year first"),
        ("snapshots", lambda f: f.with_columns(TIME.dt.time()), "not a datetime"),
        ("snapshots", lambda f: f.clear(), "book has no rows"),
        ("snapshots", lambda f: f.to_numpy(), "polars or pandas frame"),
        ("updates", lambda f: f.with_columns(at_row_8("size", -1)), "row 8: size is -1.0, below zero"),
        ("updates", lambda f: f.with_columns(at_row_8("price", np.nan)), "row 8: price is nan"),
        ("updates", lambda f: f.with_columns(at_row_8("side", "left")), "row 8: side is 'left'"),
        ("updates", lambda f: f.with_columns(pl.col("price") / 3), "rounded to its tick"),
        (
            "trades",
            lambda f: f.rename({"size": "qty"}),
            "trades lacks these columns: size; it has time, price, qty",
        ),
        ("trades", lambda f: f.with_columns(pl.col("price") * 100), "units of price"),
        ("trades", lambda f: f.with_columns(TIME - pl.duration(hours=5)), "time zone"),
        (
            "trades",
            lambda f: f.with_columns(pl.col("side").replace({"buy": "sell", "sell": "buy"})),
            "aggressor's",
        ),
        ("trades", lambda f: None, "book and trades together"),
    ],
)
def test_a_wrong_column_unit_or_order_is_named(tables, table, change, cause):
    frames = {"book": tables["snapshots"], "trades": tables["trades"]}
    frames["trades" if table == "trades" else "book"] = change(tables[table])
    with pytest.raises(DataError, match=cause):
        from_tables(**frames, ticker="XYZ")


@pytest.mark.parametrize("kind", [pl.Int64, pl.Float64, pl.String])
@pytest.mark.parametrize(("before", "after"), [("ms", "us"), ("us", "ms")])
def test_the_unit_of_time_may_change_midway(tables, kind, before, after):
    early = pl.int_range(pl.len()) < 30
    times = pl.when(early).then(TIME.dt.epoch(before)).otherwise(TIME.dt.epoch(after)).cast(kind)
    book, trades = (tables[name].with_columns(time=times) for name in ("updates", "trades"))
    assert tape_of(book, trades).digest == tape_of(tables["updates"], tables["trades"]).digest


def test_seconds_as_floats_keep_their_microseconds(tables):
    book, trades = (tables[name].with_columns(TIME.dt.epoch("us") + 123) for name in ("updates", "trades"))
    assert tape_of(book, trades.with_columns(TIME / 1e6)).digest == tape_of(book, trades).digest
    with pytest.raises(DataError, match="time has been saved as float32"):
        tape_of(book, trades.with_columns(TIME.cast(pl.Float32)))


@pytest.mark.parametrize("ticker", ["BOOK-USDT", "1000PEPE", "200625", "BRK.B"])
def test_a_ticker_may_look_like_a_kind_or_a_date(tables, tmp_path, ticker):
    tables["updates"].write_parquet(tmp_path / f"{ticker}_2024-01-09_book.parquet")
    tables["trades"].write_parquet(tmp_path / f"{ticker}_2024-01-09_trades.parquet")
    assert load_tape(tmp_path).info.ticker == ticker


@pytest.mark.parametrize("book", ["updates", "snapshots"])
@pytest.mark.parametrize("block_rows", [3, 1000])
def test_rows_that_two_files_share_at_their_cut_count_once(tables, tmp_path, monkeypatch, book, block_rows):
    monkeypatch.setattr(blocks, "_BLOCK_ROWS", block_rows)
    for kind, frame in (("book", tables[book]), ("trades", tables["trades"])):
        cut = len(frame) // 2
        frame[: cut + 4].write_parquet(tmp_path / f"XYZ_{kind}_1.parquet")
        frame[cut:].write_parquet(tmp_path / f"XYZ_{kind}_2.parquet")
    assert load_tape(tmp_path).digest == tape_of(tables[book], tables["trades"], venue="").digest


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_table_without_rows_is_a_day_without_data(tables, tmp_path, form):
    for kind, frame in (("book", tables["updates"]), ("trades", tables["trades"])):
        SAVED[form](frame, tmp_path / f"XYZ_2024-01-09_{kind}")
        SAVED[form](frame.clear(), tmp_path / f"XYZ_2024-01-10_{kind}")
    with pytest.warns(DataWarning, match="2024-01-10_book.* is empty"):
        assert len(Dataset(tmp_path)) == 1


@pytest.mark.parametrize("name", ["xyz_quotes.csv", "xyz_book.csv"])
def test_quotes_under_unknown_headings_are_told_the_right_ones(tables, tmp_path, name):
    book = tables["snapshots"].select(
        timestamp="time", ask="ask_price_1", ask_qty=1, bid="bid_price_1", bid_qty=2
    )
    book.with_columns(pl.col("timestamp").dt.epoch("ms")).write_csv(tmp_path / name)
    with pytest.raises(DataError, match=r"\(timestamp, ask, ask_qty, bid, bid_qty\).*bid_price_1"):
        Dataset(tmp_path / name)


def test_a_trade_marked_as_retail_price_improvement_is_hidden(tables):
    retail = tables["trades"].with_columns(size=1000.0, RPI=1)
    trades = pl.concat([tables["trades"].with_columns(RPI=0), retail]).sort("time", maintain_order=True)
    events = events_of(tape_of(tables["updates"], trades))
    assert [event for event in events if event[0] != HIDDEN] == events_of(
        tape_of(tables["updates"], tables["trades"])
    )


def ids_of(heading, ids, sizes):
    frame = pl.DataFrame({heading: ids, "price": 10.0, "size": sizes})
    columns = blocks.find_columns("trades", frame.columns, {"price": pl.Float64, "size": pl.Float64}, [])
    (block,) = blocks.read_frame_blocks("trades", [frame], columns | find_optional_columns(frame.columns))
    return read_trades(block, np.zeros(len(frame), np.int64), "size")["id"].tolist()


@pytest.mark.parametrize("heading", ["id", "trade_id"])
@pytest.mark.parametrize("ids", [[0, 1, 0, None], ["a-1", "7", "a-1", None], [0.0, 1.0, 0.0, None]])
def test_only_the_repeats_of_a_trade_share_its_id(heading, ids):
    first, second, repeat, absent = ids_of(heading, ids, 1.0)
    assert 0 != first == repeat != second != 0 == absent


def test_an_id_that_different_trades_share_is_not_theirs():
    assert ids_of("id", [5, 5, 5], [1.0, 2.0, 1.0]) == [0, 0, 0]


@pytest.mark.parametrize(
    ("venue", "in_us"),
    [
        *((venue, True) for venue in ("Nasdaq", "NASDAQ BX", "NasdaqGS", "NYSE Arca", "Cboe BZX", "LTSE")),
        *(
            (venue, False)
            for venue in ("Nasdaq Stockholm", "Nasdaq OMX Helsinki", "Nasdaq Dubai", "Nasdaq CXC")
        ),
        *((venue, False) for venue in ("NYSE Euronext", "NYSE Liffe", "NYSE Arca Options", "Cboe Europe")),
    ],
)
def test_only_us_stock_exchanges_bring_new_yorks_hours(tables, venue, in_us):
    info = tape_of(tables["updates"], tables["trades"], venue).info
    assert info.timezone == ("America/New_York" if in_us else "UTC")


def test_an_overnight_session_is_one_tape(tables):
    book, trades = (tables[name].with_columns(TIME - pl.duration(hours=12)) for name in ("updates", "trades"))
    info = tape_of(book, trades, "Blue Ocean").info
    assert (info.timezone, info.open_ns, info.close_ns) == ("UTC", 3600 * NS, 9 * 3600 * NS)


@pytest.mark.parametrize("name", ["orders", "orders.csv"])
def test_a_file_named_orders_is_claimed_only_for_its_columns(tmp_path, name):
    path = tmp_path / name
    path.write_text("customer,item,count,amount\n17,204,3,9.5\n18,311,1,4.25\n")
    ORDERS.write_csv(tmp_path / "xyz_orders.csv")
    listing = discover([tmp_path], past_bad_files=True)
    assert len(listing.sources) == 1 and not listing.faults
    assert len(listing.ignored) == 1 and name in listing.ignored[0]

    (tmp_path / "xyz_orders.csv").replace(path)
    assert len(load_tape(path)) == len(from_tables(orders=ORDERS, ticker="xyz")[0])
