"""Reads a table of values from outside the book, each with the time at which it became known."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import check_timezone
from lob_gym.data.io.blocks import Block, Column, find_columns
from lob_gym.data.io.file import File, make_printable
from lob_gym.data.io.table_layout import to_snake_case
from lob_gym.data.readers.tables.inputs import InputTable, open_file, open_frame
from lob_gym.data.readers.tables.times import read_times
from lob_gym.errors import DataError

_TICKER_HEADINGS = ("ticker", "symbol")


def read_timed(
    table: Any, known_at: str, value: str | None, timezone: str | None, delay_ns: int, bound: float
) -> dict[str, tuple[NDArray[np.int64], NDArray[np.float64]]]:
    """Read a series of values for each ticker in a table.

    Args:
        table: A polars or pandas frame, a pandas series, or the path of a Parquet or CSV file.
        known_at: The column that says when each value was first known.
        value: The column of values, or ``None`` if the table has only one other column.
        timezone: The zone of any times that have none.
        delay_ns: How long after its time each value counts as known.
        bound: The largest absolute value that is allowed.

    Returns:
        For each ticker, rising times in nanoseconds since 1970, and the value that became known at each. A table with
        no column of tickers has one series, under the empty name.
    """
    check_timezone(timezone)
    known_at = to_snake_case(known_at)
    source = _open_table(table, known_at)
    columns = _choose_columns(source, known_at, value)
    block = _read_filled_rows(source, columns)
    is_too_large = block.frame["value"].abs() > bound
    block.refuse(is_too_large, "value", f"beyond the ±{bound:,g} that a slot holds; rescale it")
    block = block.with_columns(_read_known_times(block, timezone, delay_ns).alias("ns"))
    if "ticker" not in columns:
        return {"": _sort_by_time(block)}
    tickers = block.frame["ticker"].cast(pl.String)
    block.refuse(tickers.str.strip_chars() == "", "ticker", "so the row is of no ticker")
    block = block.with_columns(tickers.str.to_uppercase())
    return {ticker: _sort_by_time(part) for ticker, part in block.group_by("ticker")}


def _open_table(table: Any, known_at: str) -> InputTable:
    if isinstance(table, str | os.PathLike):
        path = Path(table).expanduser()
        if not path.is_file():
            raise DataError(f"there is no file {path}")
        return open_file("the table", File(path), known_at)
    return open_frame("the table", table.to_frame() if hasattr(table, "to_frame") else table)


def _choose_columns(source: InputTable, known_at: str, value: str | None) -> dict[str, Column]:
    """Find the columns to read, and name them ``time``, ``value`` and, if the table has one, ``ticker``."""
    ticker = next((name for name in _TICKER_HEADINGS if name in source.header), None)
    others = [name for name in source.header if name not in ("", "index", known_at, ticker)]
    listed = make_printable(", ".join(others[:20])) or "no other"
    if known_at not in source.header:
        raise DataError(
            f"{source.name} has no column {known_at}. Name the one that says when each value was first known, as "
            f"known_at=; it has {listed}"
        )
    if value is None and len(others) != 1:
        raise DataError(f"{source.name}: name the column of values, as value=; it has {listed}")
    value = to_snake_case(value or others[0])
    dtypes: dict[str, type[pl.DataType]] = {known_at: pl.String, value: pl.Float64}
    new_names = {known_at: "time", value: "value"}
    if ticker:
        dtypes[ticker] = pl.String
        new_names[ticker] = "ticker"
    columns = find_columns(source.name, source.header, dtypes, optional=[value])
    return {new_names[heading]: column for heading, column in columns.items()}


def _read_filled_rows(source: InputTable, columns: dict[str, Column]) -> Block:
    """Read all the rows that have a value, as one block."""
    parts = list(source.read_blocks(columns))
    frame = pl.concat([part.frame for part in parts])
    block = Block(source.name, frame, np.concatenate([part.row_numbers for part in parts]))
    block = block.take(frame["value"].is_not_null().arg_true().to_numpy())
    if not len(block.row_numbers):
        heading = source.header[columns["value"].position]
        raise DataError(f"{source.name} has no value in its column {heading}")
    return block


def _read_known_times(block: Block, timezone: str | None, delay_ns: int) -> pl.Series:
    """Read when each value was known. A wrong guess would look ahead, so any doubtful time is refused."""
    if block.frame["time"].dtype == pl.Date:
        raise DataError(f"{block.origin} has dates alone; give the time of day at which each value was known")
    times_ns, zone = read_times(block, timezone)
    if timezone is None and _lacks_time_zone(block):
        raise DataError(
            f"the times of {block.origin} have no time zone; give theirs, such as timezone='America/New_York'"
        )
    if not delay_ns and (
        _are_midnights(times_ns, zone)
        or _are_midnights(times_ns, "UTC")
        or _are_written_as_midnight(block.frame["time"])
    ):
        raise DataError(
            f"every time of {block.origin} is midnight, as when a day's value is stamped with its date. Give the "
            "seconds until it was known, such as delay=86400"
        )
    return pl.Series(times_ns + delay_ns)


def _lacks_time_zone(block: Block) -> bool:
    """Say whether the first time depends on the zone that it is assumed to be in."""
    first = block.take([0])
    return bool(read_times(first, "Etc/GMT-1")[0] != read_times(first, "UTC")[0])


def _are_midnights(times_ns: NDArray[np.int64], zone: str) -> bool:
    local = pl.Series(times_ns).cast(pl.Datetime("ns", "UTC")).dt.convert_time_zone(zone)
    return (local.dt.time().cast(pl.Int64) == 0).all()


def _are_written_as_midnight(cells: pl.Series) -> bool:
    """Say whether each time is midnight on its own clock, which need not be the market's and may change by season."""
    is_datetime = isinstance(cells.dtype, pl.Datetime)
    written = cells.dt.to_string("T%H:%M:%S%.f") if is_datetime else cells.cast(pl.String)
    return bool(written.str.contains(r"(?i)[ T]0?0:00:00([.,]0+)?([^.,\d]|$)").all())


def _sort_by_time(block: Block) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Sort the times and values, and keep the last row of each time.

    Which row is the last is known only if the table runs forward. In any other, the rows of one time must agree.
    """
    times_ns = block.frame["ns"].to_numpy()
    values = block.frame["value"].to_numpy()
    order = np.argsort(times_ns, kind="stable")
    is_tied = np.diff(times_ns[order]) == 0
    if (np.diff(times_ns) < 0).any():
        clashes = np.flatnonzero(is_tied & (np.diff(values[order]) != 0))
        if len(clashes):
            other = block.row_numbers[order[clashes[0]]]
            raise block.error(
                order[clashes[0] + 1],
                f"row {other} has the same time and another value; sort the table, oldest first",
            )
    kept = order[np.append(~is_tied, True)]
    return times_ns[kept], values[kept] + 0.0  # adding zero turns -0.0 into 0.0
