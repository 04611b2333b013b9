"""A table of timed values as a feature."""

import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from harness_factory import Harness, evaluate, evolve, load_policy
from harness_factory.campaign.verify import mismatches
from lob_gym import DataError, DataWarning, SettingError, Synthetic, feature_from_table, registered_features
from tests.workbench.conftest import DATA

NEW_YORK = "America/New_York"
TAPE = Synthetic(seconds=120).generate()
OPEN = datetime.datetime(2000, 1, 3, 9, 30, tzinfo=ZoneInfo(NEW_YORK))


def table(seconds, values, **columns):
    return pl.DataFrame(
        {"known_at": [OPEN + datetime.timedelta(seconds=s) for s in seconds], "x": values, **columns}
    )


def joined(source, tape=TAPE, **settings):
    feature_from_table("OUTSIDE", source, **settings)
    return registered_features()["OUTSIDE"].column(tape, 10)[:, 0].tolist()


@pytest.mark.parametrize(("delay", "max_age"), [(0, None), (7, None), (0, 3), (np.int32(4), np.float32(1))])
def test_each_event_has_the_latest_value_that_was_known(delay, max_age):
    seconds = np.random.default_rng(0).permutation(np.arange(5, 120, 4)).tolist()
    expected = []
    for now in TAPE.events["time"] / 1e9 - 34_200:
        known = max((second for second in seconds if second + delay <= now), default=None)
        expected.append(-1 if known is None or now - known - delay > (max_age or 1e9) else known)
    assert joined(table(seconds, seconds), delay=delay, max_age=max_age, default=-1) == expected


def test_every_form_of_the_table_gives_the_same():
    clean = table([10, 20, 30, 60], [0.5, None, -1.25, 2.0])
    expected = joined(clean)
    naive = clean.with_columns(pl.col("known_at").dt.replace_time_zone(None))
    assert set(expected) == {0, 0.5, -1.25, 2}
    clean.write_parquet("a.parquet")
    clean.write_csv("a.csv")
    Path("b.csv").write_text(
        "My signal\n\nKnown At;X\n2000/01/03 14:31:00Z;2,0\n;\n2000/01/03 14:30:10Z;0,5\n2000/01/03 14:30:30Z;-1,25\n"
    )
    utc = clean.with_columns(pl.col("known_at").dt.convert_time_zone("UTC"))
    for same in (
        "a.parquet",
        "a.csv",
        Path("b.csv"),
        utc,
        clean.with_columns(pl.col("known_at").dt.epoch("ms")),
    ):
        assert joined(same) == expected
    assert (
        joined(
            naive.rename({"known_at": "Seen"}).with_columns(y=1),
            known_at="Seen",
            value="x",
            timezone=NEW_YORK,
        )
        == expected
    )
    assert (
        joined(table([10, 30, 30, 60], [0.5, 9, -1.25, 2.0], symbol=[TAPE.info.ticker.lower()] * 4))
        == expected
    )


def test_a_pandas_series_is_a_table():
    pandas = pytest.importorskip("pandas")
    clean = table([10, 30], [0.5, -1.0])
    series = pandas.Series(clean["x"].to_list(), pandas.DatetimeIndex(clean["known_at"].to_list()))
    assert joined(series, known_at="time") == joined(clean)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pl.DataFrame({"known_at": ["2000-01-03 09:30:00"], "x": [1]}), "no time zone"),
        (pl.DataFrame({"known_at": [datetime.date(2000, 1, 3)], "x": [1]}), "dates alone"),
        (pl.DataFrame({"known_at": ["01/03/2000 09:30:00Z"], "x": [1]}), "year first"),
        (table([-34_200], [1]), "midnight"),
        (
            pl.DataFrame(
                {"known_at": ["2000-03-24 00:00:00+01:00", "2000-03-27T00:00:00.0+02:00"], "x": [1, 2]}
            ),
            "midnight",
        ),
        (table([1], [1]).rename({"known_at": "time"}), "first known, as known_at="),
        (table([1], [1], y=[2]), "as value=; it has x, y"),
        (table([1, 2], [1.0, 1e6]), "row 2.*rescale"),
        (table([1], ["high"]), "not a plain number"),
        (table([1], [None]), "no value"),
        (table([2, 2, 1], [1, 2, 3]), "same time and another value"),
        (table([1], [1], ticker=["OTHER"]), "no row for the ticker"),
        *((table([1, 2], [1, 2], ticker=["SYNTH", blank]), "row 2: ticker") for blank in ("", " ", None)),
        ("missing.csv", "no file"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused(source, message):
    with pytest.raises(DataError, match=message):
        joined(source)


def test_midnight_in_another_zone_than_the_one_given_is_refused():
    daily = table([-34_200], [1]).with_columns(pl.col("known_at").dt.replace_time_zone("Asia/Tokyo"))
    with pytest.raises(DataError, match="midnight"):
        joined(daily, timezone=NEW_YORK)


def test_a_negative_delay_is_refused_and_a_day_with_no_value_is_named():
    with pytest.raises(SettingError, match="delay"):
        joined(table([1], [1]), delay=-1)
    with pytest.warns(DataWarning, match="no value for"):
        assert not any(joined(table([86_400], [1])))


def test_results_say_whose_word_it_is_and_pin_the_rows_that_they_saw():
    seconds = list(range(0, 3000, 7))
    values = np.sin(seconds).tolist()
    joined(table(seconds, values))
    harness = Harness(features=("OUTSIDE",))
    campaign = evolve(data=DATA, out="run", agent="ridge", harness=harness, budget={"generations": 0})
    for words in (campaign.result.summary, str(evaluate(["run"], DATA, starts=20))):
        assert "The timing of OUTSIDE rests on your word" in words

    joined(table([*seconds, 90_000], [*values, 1]))
    assert mismatches("run") == [] and "outside" in load_policy("run").slots
    for change in (
        {"source": table(seconds, [9.0, *values[1:]])},
        {"source": table(seconds, values), "delay": 1},
    ):
        joined(**change)
        assert mismatches("run") == ["the table of OUTSIDE has changed"]
        with pytest.raises(SettingError, match="table of OUTSIDE has changed"):
            load_policy("run")
