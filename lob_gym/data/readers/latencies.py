"""Reads a file of measured latencies: one column of seconds, or a column whose heading states its unit."""

import re
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.io.blocks import Column, read_blocks, require_table
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import PARQUET_MAGIC, TableLayout, detect_column, detect_table, list_cells
from lob_gym.errors import DataError

_LATENCY_HEADING = re.compile("latenc|delay")
_UNITS_A_SECOND = {
    "s|secs?|seconds?": 1,
    "ms|msecs?|millis|milliseconds?": 10**3,
    "[uµμ]s|[uµμ]secs?|micros|microseconds?": 10**6,
    "ns|nsecs?|nanos|nanoseconds?": 10**9,
}
_DOUBTFUL_SECONDS = 0.25
"""Values with no unit whose median is this or more are likelier to be milliseconds than seconds."""
_ADVICE = "latency_s, latency_ms, latency_us or latency_ns"


def read_latencies(path: Path, is_feed: bool) -> NDArray[np.float64]:
    """Read the measured values in a CSV or Parquet file, in seconds. Empty cells are left out.

    Args:
        path: The file.
        is_feed: Whether the feed's latency is wanted, and not the orders'. It decides between two columns.

    Raises:
        DataError: If the column or its unit is in doubt, or if a value is no latency.
    """
    file = File(path)
    table = _detect_layout(file)
    position = _choose_column(file, table, is_feed)
    heading = table.header[position]
    name = heading or "the latency"
    parts = []
    columns = {name: Column(position, pl.Float64, optional=True)}
    if position:
        columns["first column"] = Column(0, pl.String, optional=True)
    for whole_block in read_blocks(file, table, columns):
        block = whole_block.without_totals("first column") if position else whole_block
        block.refuse(block.frame[name] < 0, name, "below zero, so the two clocks that measured it disagree")
        parts.append(block.frame[name].drop_nulls().to_numpy())
    if not sum(map(len, parts)):
        raise DataError(f"{file} has no value in its column {heading}")
    values: NDArray[np.float64] = np.concatenate(parts)
    units_a_second = _read_unit(heading)
    if units_a_second is None and np.median(values) >= _DOUBTFUL_SECONDS:
        raise DataError(
            f"{file} states no unit, and its median of {np.median(values):g} is long for seconds; "
            f"head the column {_ADVICE}"
        )
    return values / (units_a_second or 1)


def _detect_layout(file: File) -> TableLayout:
    head = file.head()
    if head.startswith(PARQUET_MAGIC) or b"\0" in head or not head.strip():
        return require_table(file)
    column = detect_column(head, lambda heading: _read_unit(heading) is not None)
    if column:
        return column
    # A title may speak of latency too, so the table is the one under the last such line.
    tables = [detect_table(file, head, cell) for cell in list_cells(head) if _names_latency(cell)]
    found = [table for table in tables if table and any(map(table.sample_numbers, range(table.width)))]
    if not found:
        raise DataError(f"{file} is neither one column of numbers, nor has numbers under a heading {_ADVICE}")
    return max(found, key=lambda table: table.skipped_lines)


def _names_latency(heading: str) -> bool:
    return bool(_LATENCY_HEADING.search(heading)) or _read_unit(heading) is not None


def _choose_column(file: File, table: TableLayout, is_feed: bool) -> int:
    """Choose the only column, or else the only one that is headed as this latency."""
    positions = [position for position, heading in enumerate(table.header) if heading not in ("", "index")]
    if table.width == 1:
        return 0
    if len(positions) > 1:
        positions = [position for position in positions if _LATENCY_HEADING.search(table.header[position])]
    if len(positions) > 1:
        positions = [position for position in positions if ("feed" in table.header[position]) == is_feed]
    if len(positions) != 1:
        wanted = "feed_latency_ms" if is_feed else "latency_ms"
        raise DataError(
            f"{file} must have just one column headed like {wanted}; it has {table.describe_columns()}"
        )
    return positions[0]


def _read_unit(heading: str) -> int | None:
    """Read how many of a heading's unit make a second, or return ``None`` if it states no unit."""
    words = re.sub("latency|delay(?!s)", "_", heading).split("_")
    for spellings, units_a_second in _UNITS_A_SECOND.items():
        if any(re.fullmatch(spellings, word) for word in words):
            return units_a_second
    return None
