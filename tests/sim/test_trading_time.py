"""Halts and breaks count as no time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lob_gym import DataError, Dataset, Market, Simulator, Task
from lob_gym.data.clock import Hours, TradingClock
from lob_gym.data.layout import HIDDEN, NS
from lob_gym.evaluation import spread_episodes
from lob_gym.sim.models.footprint import fit_footprint
from lob_gym.sim.models.volumes import _by_minute, usual_volume
from tests.sim.tapes import BUY, SELL, Script

SPLITS = ("train", "validation", "test")


def paused_tape(from_s, until_s, kind="break", size_at=lambda second: 10, lot=100):
    """Make 4,000 s with a trade each second, but for one pause. Hidden trades go on printing through a halt."""
    script = Script(lot=lot)
    script.add(BUY, 99, 100)
    script.add(SELL, 101, 100)
    for second in range(1, 4000):
        script.at(second)
        if kind == "halt" and second in (from_s, until_s):
            script.halt(-1 if second == from_s else 1)
        if kind == "halt" or not from_s < second < until_s:
            script.print(HIDDEN, BUY, 100, size_at(second))
    return script.tape(until=4000)


@pytest.mark.parametrize("kind", ["break", "halt"])
@pytest.mark.parametrize(
    ("pause_s", "cuts_s"),
    [((500, 1500), [2500, 3100]), ((1800, 2800), [1500, 3100]), ((2900, 3900), [1500, 2100])],
)
def test_a_day_is_split_by_its_trading_time(kind, pause_s, cuts_s):
    dataset = Dataset(paused_tape(*pause_s, kind))
    train, validation, test = (dataset.segments(split)[0] for split in SPLITS)
    assert [validation.from_ns / NS, test.from_ns / NS] == pytest.approx(cuts_s)
    assert (train.from_ns, test.until_ns) == (0, 4000 * NS)
    assert (train.until_ns + 1, validation.until_ns + 1) == (validation.from_ns, test.from_ns)


@pytest.mark.parametrize("kind", ["break", "halt"])
def test_progress_and_blocks_stand_still_in_a_pause(kind):
    market = Market(paused_tape(500, 1500, kind), "all")
    moments = {"tape": 0, "start_ns": np.array([300, 600, 1400, 2500]) * NS}
    assert market.progress(moments) == pytest.approx([0.1, 1 / 6, 1 / 6, 0.5])
    (half,) = market.between(0.1, 0.5).segments
    assert (half.from_ns / NS, half.until_ns / NS) == pytest.approx((300, 2500))
    counts = np.bincount(spread_episodes(Simulator(market, Task(horizon=5)), 3000)["block"])
    assert len(counts) == 20
    assert counts.min() > 0.9 * counts.max()


@pytest.mark.parametrize("kind", ["break", "halt"])
def test_the_usual_volume_is_that_of_trading_time(kind):
    market = Market(paused_tape(510, 1510, kind), "train")
    assert usual_volume(market, market.tapes[0], 60 * NS) == pytest.approx(600, rel=0.001)
    volumes, covered_ns = _by_minute(market.segments[0])
    assert covered_ns[[7, 8, 9, 24, 25, 26]] / NS == pytest.approx([60, 30, 0, 0, 50, 60], abs=1e-6)
    assert volumes[[7, 9, 24, 26]].tolist() == [600, 0, 0, 600]


def test_a_break_does_not_count_towards_the_data_that_a_fit_needs():
    with pytest.raises(DataError, match="in 100 s"):
        fit_footprint(Dataset(paused_tape(50, 3850)).segments("train"))


def test_the_lot_is_not_read_from_a_test_split_that_begins_before_noon():
    def size_at(second):
        return 10 if second < 150 else 70

    tape = paused_tape(500, 3950, size_at=size_at, lot=0)
    assert Dataset(tape).segments("test")[0].from_ns < 500 * NS
    assert tape.info.lot == 10


def test_a_day_that_is_halted_throughout_is_still_whole():
    script = Script()
    script.halt()
    (segment,) = Dataset(script.tape()).segments("all")
    assert (segment.from_ns, segment.until_ns) == (0, 100 * NS)


ROWS = st.lists(st.lists(st.integers(0, 30), min_size=2, max_size=2).map(sorted), max_size=3).map(
    lambda rows: np.array(rows, np.int64).reshape(-1, 2)
)
HOURS = st.builds(Hours, st.sampled_from("ab"), st.integers(0, 20), st.integers(10, 30), ROWS, ROWS)


@given(st.lists(HOURS, min_size=1, max_size=4))
def test_the_clock_counts_each_moment_unless_all_tapes_that_cover_it_are_paused(stretches):
    def is_paused(stretch, time):
        return any(low <= time < high for low, high in (*stretch.halts_ns, *stretch.breaks_ns))

    clock = TradingClock(stretches)
    elapsed = 0
    for date in sorted({stretch.date for stretch in stretches}):
        day = [stretch for stretch in stretches if stretch.date == date]
        for time in range(min(hours.from_ns for hours in day), max(hours.until_ns for hours in day)):
            assert clock.elapsed_ns([date], 0, time) == elapsed
            covering = [stretch for stretch in day if stretch.from_ns <= time < stretch.until_ns]
            if not covering or not all(is_paused(stretch, time) for stretch in covering):
                elapsed += 1
                assert clock.time_ns(date, elapsed) == time + 1
    assert clock.total_ns == elapsed


def test_a_shanghai_day_is_split_round_its_lunch_break(market_data):
    dataset = Dataset(market_data / "shanghai" / "SH600961_orders.parquet")
    quoted_ns = []
    for split in SPLITS:
        (segment,) = dataset.segments(split)
        quoted_ns.append(np.diff(np.clip(dataset[0].quoted_ns, segment.from_ns, segment.until_ns)).sum())
    assert np.divide(quoted_ns, sum(quoted_ns)) == pytest.approx([0.5, 0.2, 0.3], abs=0.02)
