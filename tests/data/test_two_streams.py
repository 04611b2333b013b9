"""A book and its trades, as recorders save them: sampled, stopped, late, repeated, or in other units."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lob_gym import (
    DataError,
    Dataset,
    Market,
    SettingError,
    Simulator,
    Synthetic,
    Task,
    from_tables,
    load_tape,
)
from lob_gym.data.layout import EXECUTE, NS
from lob_gym.evaluation import spread_episodes
from scripts.check_levels import book_table, sampled, stamps, trades_table
from tests.data.markets import random_market, snapshots, stamped, tape_of

MS = 1_000_000
HOUR = 3600 * NS
QUOTES = "bid_price_1 bid_size_1 ask_price_1 ask_size_1"


class Recording:
    """A tape with order ids, saved as two tables."""

    def __init__(self, tape):
        self.tape = tape
        self.book = book_table(tape, np.unique(tape.events["time"]), levels=5)
        self.trades = trades_table(tape)
        self.clean = self.read()

    def read(self, book=None, trades=None, **settings):
        book = self.book if book is None else book
        trades = self.trades if trades is None else trades
        return from_tables(book=book, trades=trades, ticker="XYZ", venue="NASDAQ", **settings)[0]

    def sampled_book(self, interval_ns):
        return book_table(self.tape, np.arange(*self.tape.events["time"][[0, -1]], interval_ns), levels=5)

    def at(self, *shares):
        first, last = self.tape.span_ns
        return (first + (last - first) * np.array(shares)).astype(np.int64)

    def without(self, table, low, high):
        return table.filter(~pl.col("time").is_between(*stamps(self.tape, self.at(low, high))))


@pytest.fixture(
    scope="module",
    params=[None, "LOBSTER_SampleFile_GOOG_2012-06-21_5.zip", "MSFT_2012-06-21_10_rebuilt.zip"],
)
def recording(request):
    if request.param is None:
        return Recording(load_tape(Synthetic(seconds=3600)))
    return Recording(load_tape(request.getfixturevalue("market_data") / "lobster" / request.param))


def shifted(table, lags_ns):
    lags = pl.Series(np.broadcast_to(lags_ns, len(table)).astype(np.int64)).cast(pl.Duration("ns"))
    return table.with_columns(pl.col("time") + lags).sort("time", maintain_order=True)


def repeated(trades, share):
    again = trades.filter(np.random.default_rng(0).random(len(trades)) < share)
    return pl.concat([trades, again]).sort("time", maintain_order=True)


def visible(tape):
    return tape.events["size"][tape.events["kind"] == EXECUTE].sum()


def starts_between(tape, from_ns, until_ns):
    starts_ns = spread_episodes(Simulator(Market(tape, "all")), 3000)["start_ns"]
    return np.count_nonzero((starts_ns >= from_ns) & (starts_ns < until_ns))


def test_a_sound_recording_is_left_as_it_is(recording):
    info = recording.clean.info
    assert (info.sample_ns, info.trade_lag_ns, info.repeated_trades) == (0, 0, 0)
    assert not len(recording.clean.breaks_ns)


@pytest.mark.parametrize("interval_ms", [10, 100, 1000])
def test_the_sampling_interval_is_found(recording, interval_ms):
    tape = sampled(recording.tape, interval_ms * MS)
    assert tape.info.sample_ns == pytest.approx(interval_ms * MS, rel=0.15)
    assert tape.info.trade_lag_ns == 0
    assert not len(tape.breaks_ns)


@pytest.mark.parametrize("gaps", ["jittered", "random"])
def test_a_book_that_is_polled_at_no_fixed_pace_is_sampled_too(recording, gaps):
    rng = np.random.default_rng(0)
    first, last = recording.tape.span_ns
    count = (last - first) // (200 * MS)
    gaps_ms = rng.uniform(140, 260, count) if gaps == "jittered" else rng.exponential(200, count)
    times_ns = first + NS + np.unique((np.cumsum(gaps_ms) * MS).astype(np.int64))
    assert 140 * MS < recording.read(book_table(recording.tape, times_ns, 5)).info.sample_ns < 800 * MS


def test_the_interval_can_be_stated_and_is_shown(recording, cli, tmp_path):
    book = recording.sampled_book(500 * MS)
    assert recording.read(book, sample_interval=0).info.sample_ns == 0
    assert recording.read(sample_interval=0.25).info.sample_ns == 250 * MS
    with pytest.raises(SettingError, match="sample_interval"):
        recording.read(sample_interval=-1)
    book.write_parquet(tmp_path / "XYZ_book.parquet")
    recording.trades.write_parquet(tmp_path / "XYZ_trades.parquet")
    assert "sampled every 500 ms" in cli("data", "inspect", tmp_path).stdout
    with pytest.raises(SettingError, match="sampled every 500 ms"):
        Simulator(Market(tmp_path), Task(horizon=0.5))


@pytest.mark.parametrize("lag_ns", [1000, -1000, 3 * MS, -400 * MS])
def test_a_constant_lag_gives_the_same_tape(recording, lag_ns):
    tape = recording.read(trades=shifted(recording.trades, lag_ns))
    assert tape.info.trade_lag_ns == lag_ns
    assert tape.digest == recording.clean.digest


def test_trades_are_matched_across_a_lag_that_varies(recording):
    _, moments = np.unique(recording.trades["time"].to_physical(), return_inverse=True)
    lags_ns = np.random.default_rng(0).uniform(0, 5 * MS, moments.max() + 1)[moments]
    tape = recording.read(trades=shifted(recording.trades, lags_ns))
    assert tape.info.sample_ns == 0
    assert visible(tape) == pytest.approx(visible(recording.clean), rel=0.03)


@pytest.mark.parametrize("lag_ms", [40, -40, -300])
def test_the_lag_of_a_sampled_book_is_found(recording, lag_ms):
    tape = recording.read(recording.sampled_book(100 * MS), shifted(recording.trades, lag_ms * MS))
    assert tape.info.trade_lag_ns == pytest.approx(lag_ms * MS, abs=3 * MS)


@pytest.mark.parametrize(
    ("lag_ns", "cause"),
    [(7 * NS, "7 s later.*clocks differ"), (-90 * NS, "1.5 min earlier"), (4 * HOUR, "4 h later.*time zone")],
)
def test_a_large_lag_is_named(recording, lag_ns, cause):
    with pytest.raises(DataError, match=cause):
        recording.read(trades=shifted(recording.trades, lag_ns))


@pytest.mark.parametrize("hours", [4, -4, -1])
def test_a_whole_day_in_the_wrong_zone_is_named(hours):
    tape = load_tape()
    book = shifted(book_table(tape, np.unique(tape.events["time"]), levels=1), hours * HOUR)
    tables = {
        "book": book,
        "trades": shifted(trades_table(tape), hours * HOUR),
        "ticker": "XYZ",
        "venue": "NASDAQ",
    }
    with pytest.raises(DataError, match=f"{abs(hours)} h .* wrong time zone"):
        from_tables(**tables)
    assert len(from_tables(**tables, hours=("10:00", "11:00"))) == 1


@pytest.mark.parametrize("hole", [(0.4, 0.6), (0.4, 0.42), (0.8, 1.1), (0.1, 0.8)])
def test_no_episode_meets_a_frozen_book(recording, hole):
    tape = recording.read(book=recording.without(recording.book, *hole))
    from_ns, until_ns = recording.at(*hole)
    assert len(tape.breaks_ns) == 1
    assert not starts_between(tape, from_ns - 30 * NS, until_ns)
    assert starts_between(tape, 0, from_ns)


@pytest.mark.parametrize("hole", [(0.4, 0.6), (0.8, 1.1), (-0.1, 0.2)])
def test_no_episode_meets_a_stopped_stream_of_trades(recording, hole):
    tape = recording.read(trades=recording.without(recording.trades, *hole))
    from_ns, until_ns = recording.at(*hole)
    assert len(tape.breaks_ns) + len(tape.halts_ns) == 1
    assert not starts_between(tape, from_ns - 30 * NS, until_ns)


def test_a_break_outlives_the_cache_and_a_cut(recording, tmp_path):
    recording.without(recording.book, 0.2, 0.3).write_parquet(tmp_path / "XYZ_book.parquet")
    recording.trades.write_parquet(tmp_path / "XYZ_trades.parquet")
    for tape in (load_tape(tmp_path), Market(tmp_path, "train").tapes[0]):
        assert np.allclose(tape.breaks_ns, [recording.at(0.2, 0.3)], rtol=0, atol=20 * NS)


def test_levels_whose_removal_was_lost_are_not_on_offer():
    updates, trades, books = random_market(0, steps=3000)
    lost = pl.col("time").is_between(*stamped([(300,), (400,)], "")["time"])
    tape = tape_of(updates.filter(~lost), trades)
    assert not starts_between(tape, 280 * NS, 460 * NS)
    for time in np.arange(470, 840, 10.0):
        asks = tape.book[tape.count_until(round(time * NS)) - 1, 1, :, 0]
        assert {round(20 * price / tape.info.price_scale) for price in asks[asks > 0]} <= set(
            dict(books[time][1])
        )


def test_a_day_of_trades_alone_does_not_borrow_the_book_of_the_day_before():
    updates, trades, _ = random_market(0, start=86_300.0)
    both = pl.concat([trades, shifted(trades, 200 * NS)])
    with pytest.warns(UserWarning, match="trades but no book"):
        assert len(from_tables(book=updates, trades=both, ticker="XYZ", venue="binance")) == 1


@pytest.mark.parametrize("interval_ns", [None, NS])
@pytest.mark.parametrize("factor", [100, 10, 0.01])
def test_sizes_in_other_units_are_refused(recording, interval_ns, factor):
    book = recording.sampled_book(interval_ns) if interval_ns else recording.book
    with pytest.raises(DataError, match=f"about {factor:g} times as large.*units"):
        recording.read(book.with_columns(pl.selectors.contains("_size_") / factor))


@pytest.mark.parametrize("interval_ns", [None, 100 * MS])
def test_every_trade_twice_gives_the_same_tape(recording, interval_ns):
    book = recording.sampled_book(interval_ns) if interval_ns else recording.book
    tape = recording.read(book, repeated(recording.trades, 1))
    assert tape.info.repeated_trades == len(recording.trades)
    assert visible(tape) == visible(recording.read(book))


def test_a_trade_with_an_id_counts_once_whenever_it_comes_again(recording):
    trades = recording.trades.with_row_index("trade_id", 1)
    again = shifted(trades[100:200], 5 * NS)
    tape = recording.read(trades=pl.concat([trades, again]).sort("time", maintain_order=True))
    assert (tape.info.repeated_trades, tape.digest) == (100, recording.clean.digest)


def test_some_trades_twice_fill_no_more(recording):
    trades = repeated(recording.trades, 0.2)
    assert visible(recording.read(trades=trades)) == pytest.approx(visible(recording.clean), rel=0.01)
    book = recording.sampled_book(100 * MS)
    assert 0.85 < visible(recording.read(book, trades)) / visible(recording.read(book)) < 1.01


@pytest.mark.parametrize(("left", "executed"), [(40, 10), (30, 20)])
def test_identical_trades_count_as_far_as_the_book_shows_them(left, executed):
    book = stamped([(1, 100, 50, 101, 50), (2, 100, left, 101, 50)], QUOTES)
    assert visible(tape_of(book, stamped([(2, 100, 10)] * 2, "price size"))) == executed


def test_executions_that_stand_twice_are_refused():
    adds = [(1, 1, "add", "bid", 100, 10_000), (1, 2, "add", "ask", 101, 10_000)]
    trades = [(2 + n // 2, 1, "execute", "bid", 100, 1 + n // 2) for n in range(60)]
    with pytest.raises(DataError, match="twice"):
        from_tables(orders=stamped(adds + trades, "order_id action side price size"), ticker="XYZ")


def test_a_book_that_is_mostly_crossed_is_refused(recording):
    late = pl.col("time") > stamps(recording.tape, recording.at(0.2))[0]
    crossing = pl.when(late).then(5.0).otherwise(0.0)
    book = recording.book.with_columns((pl.selectors.starts_with("bid_price") + crossing).round(2))
    with pytest.raises(DataError, match="crossed"):
        recording.read(book)


@pytest.mark.parametrize(("share", "shift"), [(0.6, 3.0), (1.0, 0.005), (1.0, 0.01)])
def test_trades_that_mostly_miss_the_book_are_refused(recording, share, shift):
    shifts = shift * (np.random.default_rng(0).random(len(recording.trades)) < share)
    with pytest.raises(DataError, match=r"best prices|buys at the bid"):
        recording.read(trades=recording.trades.with_columns((pl.col("price") + shifts).round(4)))


def test_real_feeds_show_how_they_were_recorded(market_data):
    for name, interval_ms in (
        ("binance#NEXOUSDT", 100),
        ("lean/ibm", 0),
        ("databento/ARL_2025-07-17_mbp10.csv", 0),
    ):
        for tape in Dataset(market_data / name):
            assert (tape.info.sample_ns, tape.info.trade_lag_ns) == (interval_ms * MS, 0)
            assert not len(tape.outages_ns)


@pytest.mark.parametrize("interval_ns", [None, 100 * MS])
def test_a_clock_that_drifts_is_followed(recording, interval_ns):
    book = recording.sampled_book(interval_ns) if interval_ns else recording.book
    true_ns = recording.trades["time"].to_physical().to_numpy()
    lags_ns = -300 * MS * (true_ns - true_ns[0]).astype(float) / (true_ns[-1] - true_ns[0])
    tape = recording.read(book, shifted(recording.trades, lags_ns))
    assert visible(tape) == pytest.approx(visible(recording.read(book)), rel=0.1)


def test_a_clock_that_jumps_far_is_named(recording):
    is_late = (recording.trades["time"] > stamps(recording.tape, recording.at(0.7))[0]).to_numpy()
    with pytest.raises(DataError, match="3 s earlier"):
        recording.read(trades=shifted(recording.trades, -3 * NS * is_late))


def test_a_book_that_is_sampled_for_part_of_the_day_counts_as_sampled(recording):
    change = pl.col("time") < stamps(recording.tape, recording.at(0.5))[0]
    book = pl.concat([recording.book.filter(change), recording.sampled_book(NS).filter(~change)])
    assert recording.read(book).info.sample_ns == NS


def test_no_episode_meets_one_frozen_side(recording):
    from_ns, until_ns = recording.at(0.3, 0.6)
    times_ns = np.unique(recording.tape.events["time"])
    frozen = book_table(
        recording.tape, np.where((times_ns > from_ns) & (times_ns < until_ns), from_ns, times_ns), 5
    )
    tape = recording.read(recording.book.with_columns(frozen.select(pl.selectors.starts_with("ask"))))
    assert not starts_between(tape, from_ns, until_ns)


@pytest.mark.parametrize(("times", "apart_ns"), [(3, 0), (2, 1000), (2, 5 * MS)])
def test_every_trade_several_times_or_moments_apart_counts_once(recording, times, apart_ns):
    copies = [shifted(recording.trades, number * apart_ns) for number in range(times)]
    tape = recording.read(trades=pl.concat(copies).sort("time", maintain_order=True))
    assert tape.info.repeated_trades == (times - 1) * len(recording.trades)
    assert 0.75 < visible(tape) / visible(recording.clean) < 1.01


def test_true_twins_on_a_sampled_book_are_kept(market_data):
    tape = Market(market_data / "shanghai/SH600761_orders.parquet", "train").tapes[0]
    assert sampled(tape, 100 * MS).info.repeated_trades == 0


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_any_two_streams_give_a_tape_or_a_reason(seed):
    rng = np.random.default_rng(seed)
    updates, trades, books = random_market(
        seed, steps=int(rng.choice([25, 60, 400])), pace=rng.choice([0.001, 3])
    )
    book = snapshots(books, int(rng.integers(1, 4))) if rng.random() < 0.5 else updates
    trades = pl.concat(
        [stamped([(100.0, 100.0, 0.5, "buy")], "price size side"), trades], how="vertical_relaxed"
    )
    trades = shifted(trades, rng.choice([0, 1000, MS, 3 * NS]) * rng.uniform(-1, 1, len(trades)))
    trades = repeated(trades.head(int(rng.choice([1, 25, 1000]))), rng.choice([0, 0.3, 1]))
    try:
        tape = tape_of(book, trades, consolidated=bool(rng.random() < 0.3))
    except DataError as error:
        assert "trades" in str(error)
    else:
        assert visible(tape) * tape.info.size_step <= trades["size"].sum() + 1e-9
