"""Prices and sizes that have been through a float32 give the tape of the true ones."""

import numpy as np
import polars as pl
import pytest

from lob_gym import DataError, load_tape
from lob_gym.data.builder import float32
from scripts.vendor_files import as_tardis, hft_events, write_tardis
from tests.data.markets import random_market, snapshots, tape_of

UPDATES, TRADES, BOOKS = random_market(0)
FLOATS = pl.selectors.float()


def priced(frame, middle, tick):
    """The frame with its prices moved to another level and grid."""
    ticks = (pl.selectors.contains("price") * 20).round() - 2000
    return frame.with_columns((ticks * tick + middle).round(9))


def widened(frame):
    return frame.with_columns(FLOATS.cast(pl.Float32).cast(pl.Float64))


def facts(tape):
    return tape.digest, tape.info.price_scale, tape.info.tick, tape.info.size_step


@pytest.mark.parametrize(
    ("middle", "tick"),
    [
        (61_715.21, 0.01),
        (120_000.1, 0.1),
        (100.0, 0.01),
        (1.0852, 0.00001),
        (0.00001234, 1e-8),
        (4800, 0.25),
        (102, 1 / 256),
    ],
)
@pytest.mark.parametrize("book", [UPDATES, snapshots(BOOKS, 2)], ids=["updates", "snapshots"])
def test_the_true_tick_and_size_step_are_recovered(book, middle, tick):
    book = priced(book, middle, tick)
    trades = priced(TRADES, middle, tick)
    expected = tape_of(book, trades)
    assert expected.info.tick / expected.info.price_scale == pytest.approx(tick)
    first_half = widened(book[: len(book) // 2])
    for frames in (
        (widened(book), widened(trades)),
        (widened(book), trades),
        (book, widened(trades)),
        (book.cast({pl.Float64: pl.Float32}), trades),
        (pl.concat([first_half, book[len(first_half) :]]), trades),
    ):
        assert facts(tape_of(*frames)) == facts(expected)


@pytest.mark.parametrize("decimals", [None, 6, 8, 12])
@pytest.mark.parametrize("middle", [61_715.21, 100.0])
def test_text_may_have_kept_only_some_of_the_digits(tmp_path, middle, decimals):
    frames = {"book": priced(UPDATES, middle, 0.01), "trades": priced(TRADES, middle, 0.01)}
    for kind, frame in frames.items():
        widened(frame).write_csv(tmp_path / f"XYZ_{kind}.csv", float_precision=decimals)
    assert facts(load_tape(tmp_path)) == facts(tape_of(*frames.values(), venue=""))


def test_vendors_files_are_recovered_too(tmp_path):
    book = priced(UPDATES, 61_715.21, 0.01)
    trades = priced(TRADES, 61_715.21, 0.01)
    expected = facts(tape_of(book, trades))
    write_tardis(tmp_path, incremental_book_L2=as_tardis(widened(book)), trades=as_tardis(widened(trades)))
    assert facts(load_tape(tmp_path)) == expected
    events = np.concatenate([hft_events(widened(book), 1), hft_events(widened(trades), 2)])
    np.savez(tmp_path / "xyz", data=events[np.argsort(events["exch_ts"], kind="stable")])
    assert facts(load_tape(tmp_path / "xyz.npz")) == expected


@pytest.mark.parametrize("decimals", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("count", [3, 100, 100_000])
def test_true_decimals_are_not_taken_for_float32(decimals, count):
    for seed in range(5):
        values = np.unique(np.random.default_rng(seed).lognormal(10, 3, count).round(decimals))
        assert float32.recover(values[values > 0], 10.0**decimals) is None


@pytest.mark.parametrize(("middle", "tick"), [(200_000.0, 0.01), (5000.0, 0.0001)])
@pytest.mark.parametrize("book", [UPDATES, snapshots(BOOKS, 5)], ids=["updates", "snapshots"])
def test_a_tick_that_float32_cannot_hold_is_refused(book, middle, tick):
    book = priced(book, middle, tick)
    trades = priced(TRADES, middle, tick)
    info = tape_of(book, trades).info
    assert info.tick / info.price_scale == tick
    with pytest.raises(DataError, match="saved as float32"):
        tape_of(widened(book), widened(trades))
