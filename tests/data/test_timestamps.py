import datetime

import polars as pl
import pytest

from lob_gym.data.io.timestamps import parse_datetimes

SPELLINGS = [
    "2024-01-09T14:30:00.123456000Z",
    "2024-01-09 09:30:00.123456-05:00",
    "2024-01-09T20:00:00.123456+0530",
    " 2024/1/9 14:30:00,123456 utc",
]


@pytest.mark.parametrize("first", SPELLINGS)
def test_a_time_is_the_same_however_the_first_row_is_spelled(first):
    others = [cell.strip() for cell in SPELLINGS]
    times = parse_datetimes(
        pl.Series([first, *others, "2024-01-09T14:30:00", "2024-02-30T00:00:00Z"]), zoned=True
    )
    expected = datetime.datetime(2024, 1, 9, 14, 30, 0, 123456, datetime.UTC)
    assert times.to_list() == [expected] * 5 + [None] * 2
