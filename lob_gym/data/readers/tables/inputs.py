"""Opens one of the user's tables, from a file or from a polars or pandas frame, so that all are read alike."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from lob_gym.data.io.blocks import Block, Column, read_blocks, read_frame_blocks, require_table
from lob_gym.data.io.file import File
from lob_gym.data.io.table_layout import to_snake_case
from lob_gym.errors import DataError


class InputTable(NamedTuple):
    """A table that is ready to be read.

    Attributes:
        kind: What the table holds, such as ``book``, ``trades`` or ``orders``.
        name: What messages call it: its file, or its kind if it is a frame.
        header: Its headings, in snake_case.
        read_blocks: Reads the given columns.
    """

    kind: str
    name: Any
    header: list[str]
    read_blocks: Callable[[dict[str, Column]], Iterator[Block]]


def open_file(kind: str, file: File, heading: str = "") -> InputTable:
    """Open a Parquet or text file. A ``heading`` that it must have helps to find a text file's header."""
    table = require_table(file, heading)
    return InputTable(kind, file, table.header, functools.partial(read_blocks, file, table))


def open_frame(kind: str, frame: Any) -> InputTable:
    """Open a polars frame, which may be lazy, or a pandas frame."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    elif hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        frame = _convert_pandas_frame(frame)
    if not isinstance(frame, pl.DataFrame):
        raise DataError(
            f"{kind} must be a polars or pandas frame or a file's path, not {type(frame).__name__}"
        )
    if not len(frame):
        raise DataError(f"{kind} has no rows")
    header = list(map(to_snake_case, frame.columns))
    return InputTable(kind, kind, header, functools.partial(read_frame_blocks, kind, [frame]))


def _convert_pandas_frame(frame: Any) -> pl.DataFrame:
    """Convert a pandas frame, with its index as a column. An unnamed index of datetimes becomes ``time``."""
    if frame.index.name is None and frame.index.dtype.kind == "M":
        frame = frame.rename_axis("time")
    frame = frame.reset_index(drop=frame.index.name in frame.columns)
    columns = []
    for position, (name, cells) in enumerate(frame.items()):
        # polars needs names that differ. ``to_snake_case`` takes the suffix off again.
        columns.append(_convert_pandas_column(f"{name} {'_' * position}", cells))
    return pl.DataFrame(columns)


def _convert_pandas_column(name: str, cells: Any) -> pl.Series:
    """Convert a pandas column, without the pyarrow that polars would need for it."""
    zone = getattr(getattr(cells.dtype, "tz", None), "key", None)
    if zone:
        utc = pl.Series(name, cells.to_numpy("datetime64[ns]")).dt.replace_time_zone("UTC")
        return utc.dt.convert_time_zone(zone)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biufM":
        values = cells.to_numpy("datetime64[ns]" if cells.dtype.kind == "M" else None)
        return pl.Series(name, values, nan_to_null=True)
    text = pl.Series(name, cells.astype(str).to_numpy(object, na_value="").tolist(), pl.String)
    return text.set(pl.Series(cells.isna().to_numpy()), None)
