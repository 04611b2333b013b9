import dataclasses
import gzip
import re

import numpy as np
import polars as pl
import pytest
import zstandard

from lob_gym.data import Synthetic, load_tape
from lob_gym.data.io import blocks
from lob_gym.data.layout import AUCTION, HIDDEN, NS
from lob_gym.data.readers.lobster_writer import write_lobster
from lob_gym.errors import DataError

MESSAGES, BOOK = 0, 1
HEADER = ["Time", "Type", "Order ID", "Size", "Price", "Direction"]
BOOK_HEADER = [f"{s}_{what}_{n}" for n in (1, 2, 3) for s in ("ask", "bid") for what in ("price", "size")]


def rows_of(path):
    return [line.split(",") for line in path.read_text().splitlines()]


def text(rows, separator=",", end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def headed(rows):
    return [HEADER if len(rows[0]) == 6 else BOOK_HEADER, *rows]


def indexed(rows, heading):
    return [[*heading, *headed(rows)[0]], *([str(n), *row] for n, row in enumerate(rows))]


SAVED_AS = {
    "windows line ends": lambda rows: text(rows, end="\r\n"),
    "old mac line ends": lambda rows: text(rows, end="\r"),
    "doubled carriage returns": lambda rows: text(rows, end="\r\r\n"),
    "no last line end": lambda rows: text(rows).rstrip(),
    "byte-order mark": lambda rows: "\ufeff" + text(rows),
    "empty lines": lambda rows: text(rows[:90]) + "\r\n" + text(rows[90:]).replace("\n", "\r\r\n") + "\n",
    "blank lines": lambda rows: "\n\n" + text(rows[:90]) + "\n \n,,,\n" + text(rows[90:]) + "\n\n",
    "header": lambda rows: text(headed(rows)),
    "title": lambda rows: "Export, 21 June\n\n" + text(headed(rows)),
    "numbered header": lambda rows: text([[str(n) for n in range(len(rows[0]))], *rows]),
    "index": lambda rows: text(indexed(rows, [""])),
    "index with no header": lambda rows: text(indexed(rows, [])[1:]),
    "R's row names": lambda rows: text(indexed(rows, [])),
    "columns reordered": lambda rows: text(row[::-1] for row in headed(rows)),
    "seventh column": lambda rows: text(
        [*row, "null" if n % 9 else "ABCD"] if len(row) == 6 else row for n, row in enumerate(rows)
    ),
    "seventh column now and then": lambda rows: text(
        [*row, "ABCD"] if len(row) == 6 and n % 9 == 4 else row for n, row in enumerate(rows)
    ),
    "decimal commas": lambda rows: text(rows, ";").replace(".", ","),
    "quoted decimal commas": lambda rows: text([f'"{c}"'.replace(".", ",") for c in row] for row in rows),
    "tabs": lambda rows: text(rows, "\t"),
    "spaces": lambda rows: text(rows, "  "),
    "padding": lambda rows: text(rows, " , "),
    "trailing separators": lambda rows: text(rows, end=",,\n"),
    "all floats": lambda rows: text([repr(float(cell)) for cell in row] for row in rows),
    "numpy.savetxt": lambda rows: text(([f"{float(cell):.18e}" for cell in row] for row in rows), " "),
    "twelve decimals": lambda rows: re.sub(r"(\.\d{9})", r"\g<1>001", text(rows)),
}


@pytest.fixture(params=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(blocks, "_BLOCK_BYTES", 2000)


@pytest.mark.parametrize("form", SAVED_AS)
@pytest.mark.parametrize("renamed", [False, True])
def test_a_pair_saved_another_way_gives_the_same_tape(day, pair, form, renamed):
    for path, name in zip(pair, ("a.csv", "b.csv"), strict=True):
        path.write_bytes(SAVED_AS[form](rows_of(path)).encode())
        if renamed:
            path.rename(path.with_name(name))
    assert load_tape(pair[0].parent).digest == day.digest


@pytest.mark.parametrize("which", [MESSAGES, BOOK])
def test_either_file_gives_the_tape_and_its_description(day, pair, which, any_blocks):
    tape = load_tape(pair[which])
    assert (tape.digest, tape.info) == (day.digest, day.info)


@pytest.mark.parametrize(("suffix", "pack"), [(".gz", gzip.compress), (".zst", zstandard.compress)])
def test_compressed_files_are_read_unless_cut_off(day, pair, suffix, pack):
    for path in pair:
        packed = path.with_name(path.name + suffix)
        packed.write_bytes(pack(path.read_bytes()[:500]) + pack(path.read_bytes()[500:]))
        path.unlink()
    assert load_tape(packed).digest == day.digest
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(DataError, match="damaged or cut off"):
        load_tape(packed)


@pytest.mark.parametrize(
    ("which", "column", "value", "cause"),
    [
        (MESSAGES, 0, "34199.5", "time runs backwards"),
        (MESSAGES, 0, "09:31:00", "not a plain number"),
        (MESSAGES, 0, "inf", "not a plain number"),
        (MESSAGES, 1, "9", "not one of 1 to 7"),
        (MESSAGES, 2, "1.23457E+11", "spreadsheet has rounded"),
        (MESSAGES, 3, "-5", "size is -5"),
        (MESSAGES, 3, "3000000000", "outside 0 to"),
        (MESSAGES, 3, "", "cut off or has a gap"),
        (MESSAGES, 4, "50.25", "in dollars"),
        (MESSAGES, 4, "9999999999", "outside 1 to"),
        (MESSAGES, 5, "2", "not 1 or -1"),
        (MESSAGES, 5, "1,2,3", "8 columns"),
        (BOOK, 0, "9999999999", "no price"),
        (BOOK, 0, "50.25", "in dollars"),
        (BOOK, 1, "-1", "negative"),
        (BOOK, 3, "#REF!", "not a plain number"),
        (BOOK, 4, "100", "not in order"),
    ],
)
def test_a_bad_cell_is_named_by_file_row_and_cause(pair, which, column, value, cause, any_blocks):
    rows = rows_of(pair[which])
    rows[199][column] = value
    pair[which].write_text(text(headed(rows)[:100]) + "\n" + text(rows[99:]))
    with pytest.raises(DataError, match=f"{pair[which].name}, row 202: .*{cause}"):
        load_tape(pair[0])


@pytest.mark.parametrize("which", [MESSAGES, BOOK])
def test_a_file_cut_anywhere_in_its_last_row_is_refused(day, tmp_path, which):
    deepest = day.book[:, 0, -1]
    steady = (deepest[1:] == deepest[:-1]).all(axis=1) & (deepest[1:, 0] != day.events["price"][1:])
    count = int(np.flatnonzero(steady & (deepest[1:, 1] > 9))[-1]) + 2
    pair = write_lobster(day, tmp_path)
    for path in pair:
        path.write_text(text(rows_of(path)[:count]))
    whole = pair[which].read_text().rstrip()
    for length in range(whole.rindex("\n"), len(whole)):
        pair[which].write_text(whole[:length])
        with pytest.raises(DataError, match=f"row {count}.*cut off"):
            load_tape(pair[0])


def test_files_that_are_not_a_pair_are_refused(pair):
    rows = rows_of(pair[BOOK])
    pair[BOOK].write_text(
        text([cell + "0" if n % 2 == 0 else cell for n, cell in enumerate(r)] for r in rows)
    )
    with pytest.raises(DataError, match="not a pair"):
        load_tape(pair[0])


@pytest.mark.parametrize("content", [b"", b"\n\n", "1,2,3,4,5,6\n".encode("utf-16"), b"time,type,id,size\n"])
def test_a_file_with_no_rows_to_read_says_why(pair, content):
    pair[MESSAGES].write_bytes(content)
    with pytest.raises(DataError, match=r"is empty|not UTF-8|no rows"):
        load_tape(pair[0])


@pytest.mark.parametrize("decimals", [0, 1, 2, 4, 5])
def test_times_that_a_spreadsheet_rounded_are_refused(pair, decimals):
    pair[0].write_text(text([f"{float(time):.{decimals}f}", *rest] for time, *rest in rows_of(pair[0])))
    with pytest.raises(DataError, match=f"rounded to {decimals} decimals"):
        load_tape(pair[0])


def test_milliseconds_are_a_precision_that_lobster_delivers(day, pair):
    pair[0].write_text(text([time[:-6], *rest] for time, *rest in rows_of(pair[0])))
    assert (load_tape(pair[0]).events["time"] == day.events["time"] // 10**6 * 10**6).all()


def test_a_thousands_mark_is_not_taken_for_a_decimal_one(pair):
    rows = [[cell.replace(".", ",") for cell in row] for row in rows_of(pair[0])]
    rows[300][3] = "1.000"
    pair[0].write_text(text(rows, ";"))
    with pytest.raises(DataError, match=r"row 301: size is '1.000'"):
        load_tape(pair[0])


def write_by_hand(folder, rows, name="XYZ_2020-03-02_32400000_61200000"):
    """Rows of a message and, after a bar, its one-level book."""
    for role, part in (("message", 0), ("orderbook", 1)):
        lines = [row.split("|")[part].strip() for row in rows]
        (folder / f"{name}_{role}_1.csv").write_text("\n".join(lines) + "\n")
    return load_tape(folder)


def test_the_traps_of_the_format(tmp_path):
    tape = write_by_hand(
        tmp_path,
        [
            "33000.1,1,70,100,100000,1    | 9999999999,0,100000,100",  # before the open, and one-sided
            "34200.2,6,-1,500,100100,-1   | 9999999999,0,100000,100",
            "34201.123456789012,1,12,50,100400,-1 | 100400,50,100000,100",  # ids need not rise
            "34202,5,0,10,100350,1        | 100400,50,100000,100",  # direction 1, but above the mid
            "34202,5,0,10,100050,1        | 100400,50,100000,100",
            "34203,4,70,40,100000,1       | 100400,50,100000,60",
            "34204,2,999,10,100000,1      | 100400,50,100000,50",  # never added
            "34300,7,0,0,-1,-1            | 100400,50,100000,50",
            "34400,7,0,0,0,-1             | 100400,50,100000,50",
            "34450,1,71,5,100500,1        | 100400,50,100500,5",  # crossed
            "34500,4,71,5,100500,1        | 100400,50,100000,50",  # no resume row
            "60000,3,70,50,100000,1       | 100400,50,-9999999999,0",
        ],
    )
    events = tape.events
    assert (tape.info.venue, tape.info.tick, tape.span_ns) == ("NASDAQ", 100, (34_200 * NS, 57_600 * NS))
    assert events["time"][2] == 34_201_123_456_789
    assert events["kind"][1] == AUCTION
    assert events["side"][events["kind"] == HIDDEN].tolist() == [-1, 1]
    assert events["born"][[5, 6, 11]].tolist() == [0, -1, 0]
    assert tape.book[0].tolist() == [[[100_000, 100]], [[0, 0]]]
    assert (tape.halts_ns // NS).tolist() == [[34_300, 34_500]]
    assert (tape.quoted_ns // NS).tolist() == [[34_201, 34_300], [34_500, 60_000]]


@pytest.mark.parametrize(("date", "hour"), [("2019-11-29", 13), ("2019-07-03", 13), ("2019-11-22", 16)])
def test_half_days_close_early(tmp_path, date, hour):
    rows = ["34200.5,1,1,100,100000,1 | 100100,5,100000,100"]
    assert write_by_hand(tmp_path, rows, f"XYZ_{date}_34200000_57600000").info.close_ns == hour * 3600 * NS


def ladder(prices):
    return [
        f"{34200 + n}.{n + 1:09d},1,{n + 1},100,{p},1 | 1999999900,5,{p},100" for n, p in enumerate(prices)
    ]


@pytest.mark.parametrize(
    ("prices", "tick"),
    [
        ([*range(500_000, 503_000, 100), 1, 7, 123], 100),  # stub quotes
        ([*range(500_000, 503_000, 100), 500_001], 100),
        ([500_000, 501_000], 100),  # too few to show a coarser grid
        (range(500_000, 520_000, 500), 500),
        (range(5_000, 5_040), 1),  # under a dollar
    ],
)
def test_the_tick_comes_from_the_orders_near_the_market(tmp_path, prices, tick):
    assert write_by_hand(tmp_path, ladder(prices)).info.tick == tick


def test_prices_in_cents_and_times_in_other_units_are_refused(tmp_path):
    with pytest.raises(DataError, match="may be in cents"):
        write_by_hand(tmp_path, ladder(range(57_900, 57_940)))
    for time in ("0.39583", "34200123"):
        with pytest.raises(DataError, match="seconds after midnight"):
            write_by_hand(tmp_path, [f"{time},1,1,100,100000,1 | 100100,5,100000,100"])


@pytest.mark.parametrize("settings", [{"levels": 1}, {"levels": 50}, {"seconds": 200_000, "rate": 0.01}])
def test_any_synthetic_tape_reads_back(tmp_path, settings):
    tape = dataclasses.replace(Synthetic(seconds=30), **settings).generate()
    again = load_tape(write_lobster(tape, tmp_path)[0])
    assert (again.digest, again.info) == (tape.digest, tape.info)
    with pytest.raises(DataError, match="already exists"):
        write_lobster(tape, tmp_path)


def test_real_samples_load(market_data):
    paths = sorted(market_data.glob("lobster*/*.zip"))
    assert paths
    for path in paths:
        tape = load_tape(path)
        assert (tape.info.venue, tape.info.tick, tape.info.date) == ("NASDAQ", 100, "2012-06-21")
        assert tape.info.ticker in path.name
        assert tape.events["quoted"].all()


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("extra", [[], ["null"]])
def test_a_pair_side_by_side_in_one_file(day, pair, tmp_path, header, extra):
    rows = [[*one, *extra, *other] for one, other in zip(*map(rows_of, pair), strict=True)]
    (tmp_path / "XYZ.csv").write_text(text([[*HEADER, *["MPID"] * len(extra), *BOOK_HEADER]] * header + rows))
    assert load_tape(tmp_path / "XYZ.csv").digest == day.digest


def test_a_pair_in_parquet(day, pair):
    for path in pair:
        pl.read_csv(path, has_header=False).write_parquet(path.with_suffix(".parquet"))
        path.unlink()
    assert load_tape(path.parent).digest == day.digest
    path.with_suffix(".parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(DataError, match="cut off Parquet"):
        load_tape(path.parent)
