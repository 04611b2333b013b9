"""Ticks that change with the price."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from lob_gym import Action, DataError, Market, Simulator, Task, from_tables, load_tape
from lob_gym.evaluation import spread_episodes
from tests.data.markets import stamped, tape_of

QUOTES = "bid_price_1 bid_size_1 ask_price_1 ask_size_1"


def wandering_tape(grid, **settings):
    """Quotes that climb through these prices, with a sale at each bid."""
    rng = np.random.default_rng(0)
    places = np.linspace(0, len(grid) - 4, 900).astype(int)
    asks = places + rng.choice([1, 1, 2, 3], len(places))
    book = [
        (n, grid[at], 50 + n % 7, grid[ask], 50) for n, (at, ask) in enumerate(zip(places, asks, strict=True))
    ]
    trades = [(n + 0.5, grid[at], 500) for n, at in enumerate(places)]
    return tape_of(
        stamped(book, QUOTES),
        stamped(trades, "price size"),
        venue="hyperliquid",
        sample_interval=0,
        **settings,
    )


@pytest.mark.parametrize("below", [2, 60])
@pytest.mark.parametrize(
    ("low_tick", "boundary", "tick"), [(0.0001, 10, 0.001), (5, 5000, 10), (1, 3000, 5), (0.02, 20, 0.05)]
)
def test_every_order_is_at_a_price_that_can_exist(low_tick, boundary, tick, below):
    grid = np.round(
        [*(boundary - low_tick * np.arange(below, 0, -1)), *(boundary + tick * np.arange(300))], 6
    )
    tape = wandering_tape(grid)
    assert np.divide(tape.ticks, tape.info.price_scale).tolist() == [tick, low_tick, boundary]
    simulator = Simulator(Market(tape, "all"), Task(size=1, horizon=5, maker_fee=0, taker_fee=0))
    for action in (Action.IMPROVE, Action.MID):
        fills = simulator.fills(spread_episodes(simulator, 800), action)
        assert fills["passive"].any()
        assert np.isin(np.round(fills["price"], 6), grid).all()


@pytest.mark.parametrize("stated", [{}, {"tick": 0.01}])
def test_a_day_that_barely_passes_the_boundary_takes_the_coarser_tick_there(stated):
    grid = np.round([*np.arange(9.7, 9.995, 0.01), 10, 10.02, 10.04, 10.06], 2)
    tape = wandering_tape(grid, **stated)
    assert np.divide(tape.ticks, tape.info.price_scale).tolist() == [0.02, 0.01, 10]


def test_prices_that_were_rounded_off_their_tick_are_refused():
    with pytest.raises(DataError, match="rounded"):
        wandering_tape(np.round(102.2 + np.arange(60) / 256, 5))


def test_one_tick_across_a_round_price_stays_one():
    assert wandering_tape(np.round(9.5 + 0.01 * np.arange(100), 2)).ticks.boundary == 0


def test_three_ticks_in_a_day_are_refused():
    grid = [*range(1950, 2000), *range(2000, 3000, 5), *range(3000, 4000, 10)]
    with pytest.raises(DataError, match="tick changes"):
        wandering_tape(np.array(grid, float))


@pytest.mark.parametrize("busy", ["bid", "ask"])
def test_one_price_that_has_nearly_every_order_is_not_the_tick(busy):
    times = [datetime(2025, 1, 6, 12) + timedelta(seconds=n) for n in range(900)]
    sizes = {
        "bid_size_1": 2.0,
        "ask_size_1": 2.0,
        f"{busy}_size_1": pl.Series([1.0 + n % 7 for n in range(900)]),
    }
    book = pl.DataFrame({"time": times}).with_columns(bid_price_1=99.9, ask_price_1=100.0, **sizes)
    trades = pl.DataFrame({"time": times[7::7]}).with_columns(price=99.9, size=0.5, side=pl.lit("sell"))
    info = load_tape(from_tables(book=book, trades=trades, ticker="XYZ")).info
    assert info.tick / info.price_scale == pytest.approx(0.1)
