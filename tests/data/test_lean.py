import re
import zipfile

import numpy as np
import polars as pl
import pytest

from lob_gym import DataError, Dataset, DataWarning, load_tape
from lob_gym.data.layout import AUCTION, EXECUTE, HIDDEN
from scripts.vendor_files import write_lean
from tests.data.markets import events_of, shown

QUOTES = """34200000,100000,500,0,0,N,1,0
34200000,0,0,100100,300,Q,1,0
34201000,100000,400,0,0,N,1,0
34202000,990000,100,0,0,P,1,1
34203000,100000,900,0,0,P,1,0
"""
TRADES = """34200000,100000,9000,N,40,0
34201000,100000,100,N,1,0
34201000,100000,200,P,1,0
34201500,100100,300,D,1,0
34201600,100100,50,Q,20000020,0
34201700,100100,60,Q,4000,0
34201800,100100,70,Q,1,1
34201900,100100,80,Q,4000000,0
34203000,100000,10,P,1,0
34204000,100000,20,P,1,0
"""


def write(folder, quotes=QUOTES, trades=TRADES):
    return write_lean(folder, quotes, trades)


def test_only_the_quoting_exchanges_trades_reach_the_queue(tmp_path):
    tape = load_tape(write(tmp_path) / "20131007_quote.zip")
    assert (tape.info.label, tape.info.venue, tape.info.consolidated, tape.levels) == (
        "XYZ 2013-10-07",
        "US",
        True,
        1,
    )
    trades = [(kind, size) for kind, _, _, size in events_of(tape) if kind in (EXECUTE, HIDDEN, AUCTION)]
    assert trades == [
        (EXECUTE, 100),
        (HIDDEN, 200),
        (HIDDEN, 300),
        (EXECUTE, 50),
        (HIDDEN, 60),
        (HIDDEN, 10),
        (EXECUTE, 20),
    ]
    assert shown(tape, 34_202.5)[0] == [(10, 400)], "a suspicious quote is dropped"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"trades": ""}, "is empty"),
        ({"quotes": QUOTES.replace("34203000", "34100000")}, "row 5: .*time runs backwards"),
        ({"trades": TRADES.replace("100100,50", "10.01,50")}, "row 5: price .* dollars times 10,000"),
        ({"trades": TRADES + "34205000,100000,2"}, "row 11: the row is cut off"),
        ({"quotes": QUOTES.replace("100000,400", "100000,")}, "row 3: bid size is empty"),
        ({"quotes": TRADES}, "does not have the columns of Lean's ticks"),
    ],
)
def test_faults_are_named(tmp_path, files, cause):
    with pytest.raises(DataError, match=cause):
        load_tape(write(tmp_path, **files))


def test_real_days_show_the_files_own_quotes(market_data):
    dataset = Dataset(market_data / "lean")
    assert (len(dataset), len(dataset.dates), dataset[1].info.label) == (10, 5, "IBM 2013-10-07")
    tape = dataset[1]
    rows = pl.read_csv(
        b"".join(dataset.sources[1].files[0].chunks()), has_header=False, columns=[0, 1, 2, 3, 4, 7]
    )
    rows = rows.to_numpy()[rows[:, -1] == 0]
    for half in (0, 1):
        side = rows[rows[:, 1 + 2 * half] > 0]
        side = side[np.diff(side[:, 0], append=0) != 0]
        ours = tape.book[np.searchsorted(tape.events["time"], side[:, 0] * 10**6, "right") - 1, half, 0]
        assert np.array_equal(ours, side[:, 1 + 2 * half : 3 + 2 * half])


def test_times_keep_their_fractions_of_a_millisecond(tmp_path):
    whole = load_tape(write(tmp_path))
    quotes, trades = (re.sub(r"(?m)^\d+", r"\g<0>.000001", text) for text in (QUOTES, TRADES))
    assert (
        load_tape(write(tmp_path, quotes, trades)).events["time"].tolist()
        == (whole.events["time"] + 1).tolist()
    )
    earlier = load_tape(write(tmp_path, trades=TRADES.replace("34204000", "34203999.75")))
    assert earlier.events["time"][-1] == 34_203_999_750_000


@pytest.mark.parametrize(
    ("pattern", "cells"), [(r"(?m),0$", ","), (r"(?m),0$", ",0.0"), (",1,0", ",,0"), (",0,0,", ",,,")]
)
def test_an_empty_cell_means_what_lean_takes_it_for(tmp_path, pattern, cells):
    whole = load_tape(write(tmp_path))
    quotes, trades = (re.sub(pattern, cells, text) for text in (QUOTES, TRADES))
    assert load_tape(write(tmp_path, quotes, trades)).digest == whole.digest


@pytest.mark.parametrize("marks", ["", ",,,", ",,,0"])
def test_without_exchanges_every_trade_at_the_quote_reaches_it(tmp_path, marks):
    quotes = f"34200000,100000,500,100100,300{marks}\n34203000,100000,400,100100,300{marks}\n"
    trades = f"34201000,100000,100{marks}\n34202000,100050,70{marks}\n"
    tape = load_tape(write(tmp_path, quotes, trades))
    assert [(kind, size) for kind, _, _, size in events_of(tape)[1:]] == [(EXECUTE, 100), (HIDDEN, 70)]
    assert tape.info.consolidated


def test_among_named_exchanges_a_trade_without_one_is_hidden(tmp_path):
    tape = load_tape(write(tmp_path, trades=TRADES.replace("20,P", "20,")))
    assert events_of(tape)[-1][0] == HIDDEN


def test_an_empty_day_is_left_out_and_a_folder_names_the_ticker(tmp_path):
    folder = tmp_path / "brk.b"
    folder.mkdir()
    for date, kind, text in (
        (7, "quote", QUOTES),
        (7, "trade", TRADES),
        (8, "quote", QUOTES),
        (8, "trade", ""),
    ):
        with zipfile.ZipFile(folder / f"2013100{date}_{kind}.zip", "w") as archive:
            archive.writestr(f"2013100{date}_{kind}.csv", text)
    with pytest.warns(DataWarning, match="2013-10-08 has no data"):
        assert load_tape(folder).info.label == "BRK.B 2013-10-07"


def test_without_exchanges_a_trade_that_the_quote_does_not_show_fills_nobody(tmp_path):
    times = np.cumsum(np.random.default_rng(0).integers(1, 900, 60)) + 34_200_000
    quotes = "".join(f"{ms},100000,{9000 - 100 * n},100100,300,,,\n" for n, ms in enumerate(times))
    trades = "".join(f"{ms},100000,100,,,\n{ms},100100,200,,,\n" for ms in times[1:])
    events = events_of(load_tape(write(tmp_path, quotes, trades)))
    assert {(kind, size) for kind, _, _, size in events[1:]} == {(EXECUTE, 100), (HIDDEN, 200)}
