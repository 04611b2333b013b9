"""Reads a text table, a Parquet file or a frame as blocks of typed columns, which remember the row of each value."""

import csv
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.io.file import File, make_printable, read_whole_lines
from lob_gym.data.io.table_layout import (
    FEWEST_COLUMNS,
    PARQUET_MAGIC,
    TableLayout,
    detect_table,
    is_blank,
    split_line,
)
from lob_gym.errors import DataError

BOOLEAN_CODES = {"true": 1, "false": 0, "1": 1, "0": 0, "": 0}
_BLOCK_BYTES = 8 << 20
_BLOCK_ROWS = 1 << 17
_ROUNDED_NUMBER = re.compile(rb"\d[.,]\d{1,5}E\+0*([6-9]|[1-9]\d+)")
"""A large number as a spreadsheet shortens it, such as ``1.23457E+12``."""
_TOTAL_LABEL = r"(?i)^\s*((grand |sub)?totals?|sum|mean|average):?\s*$"
_MISSING_WORDS = ["", "nan", "na", "null"]
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


class Column(NamedTuple):
    """A column to read.

    Attributes:
        position: Its place in the table, from 0.
        dtype: The type to read it as.
        optional: Whether it may have empty cells.
        fraction_hint: What a fraction would mean in this column of whole numbers, as the end of a message.
    """

    position: int
    dtype: type[pl.DataType]
    optional: bool = False
    fraction_hint: str = ""


@dataclass(frozen=True)
class Block:
    """Some rows of a table, with what an error needs to point at one of them.

    Attributes:
        origin: The file that the rows are from, or the name of their frame.
        frame: The rows.
        row_numbers: The line of the file, from 1, of each row.
    """

    origin: object
    frame: pl.DataFrame
    row_numbers: NDArray[np.int64]

    def error(self, index: int, cause: str) -> DataError:
        """Make an error about one row of the frame."""
        return DataError(f"{self.origin}, row {self.row_numbers[index]}: {cause}")

    def refuse(self, is_wrong: pl.Series | NDArray[np.bool_], column: str, cause: str) -> None:
        """Raise an error for the first row that is marked as wrong, if any, with its value in ``column``."""
        if not is_wrong.any():
            return
        index = int(pl.Series(is_wrong).arg_true()[0])
        value = self.frame[column][index]
        if value is None:
            value = "empty"
        elif isinstance(value, str):
            value = repr(value)
        raise self.error(index, f"{column} is {value}, {cause}")

    def take(self, rows: Any) -> "Block":
        """Select rows by a slice, or by an array of their indexes."""
        return Block(self.origin, self.frame[rows], self.row_numbers[rows])

    def with_columns(self, *columns: pl.Series | pl.Expr) -> "Block":
        """Return the same rows with columns added or replaced."""
        return Block(self.origin, self.frame.with_columns(*columns), self.row_numbers)

    def group_by(self, column: str) -> Iterator[tuple[str, "Block"]]:
        """Yield each value in a column as text, with its rows."""
        cells = self.frame[column].cast(pl.String)
        if (cells == cells[0]).all():
            yield cells[0].strip(), self
            return
        indexed = cells.str.strip_chars().to_frame().with_row_index()
        for (value,), rows in indexed.group_by(column, maintain_order=True):
            yield str(value), self.take(rows["index"].to_numpy())

    def without_totals(self, column: str) -> "Block":
        """Leave out the rows in which a spreadsheet sums up the others, given the table's first column."""
        is_total = self.frame[column].cast(pl.String).str.contains(_TOTAL_LABEL).fill_null(False)
        return self.take((~is_total).arg_true().to_numpy())

    def read_codes(self, column: str, codes: Mapping[str, int]) -> NDArray[np.int8]:
        """Read the code of each word in a column, in any letter case. An empty cell has that of the empty word."""
        cells = self.frame[column].cast(pl.String).fill_null("")
        result = np.zeros(len(cells), np.int8)
        is_unread = np.ones(len(cells), np.bool_)
        while is_unread.any():  # a pass for each spelling, of which there are few
            index = int(is_unread.argmax())
            word = cells[index]
            code = codes.get(word.strip().lower().removesuffix(".0"))
            if code is None:
                raise self.error(index, f"{column} is {word!r}, not one of {', '.join(filter(None, codes))}")
            has_word = (cells == word).to_numpy()
            result += has_word * np.int8(code)
            is_unread &= ~has_word
        return result

    def read_amounts(self, column: str) -> NDArray[np.float64]:
        """Read a column of prices or sizes, with 0 for an empty cell."""
        values: NDArray[np.float64] = self.frame[column].fill_null(0).to_numpy()
        if values.min() < 0:
            self.refuse(self.frame[column] < 0, column, "below zero")
        return values

    def read_ids(self, column: str) -> pl.Series:
        """Read a column of ids as integers, with a hash for each that is text, and null for an empty cell."""
        cells = self.frame[column]
        if not cells.dtype.is_signed_integer():
            cells = cells.cast(pl.String)
        numbers = cells.cast(pl.Int64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
        text = cells.str.strip_chars().str.strip_suffix(".0")
        hashes = text.hash().reinterpret(signed=True).set(text.is_null(), None)
        return text.cast(pl.Int64, strict=False).fill_null(hashes)


def require_table(file: File, heading: str = "", fewest_columns: int = FEWEST_COLUMNS) -> TableLayout:
    """Detect a file's layout as :func:`detect_table` does, or raise an error that says why it has none."""
    head = file.head()
    table = detect_table(file, head, heading, fewest_columns)
    if table:
        return table
    if not head.strip():
        raise DataError(f"{file} is empty")
    if b"\0" in head and not head.startswith(PARQUET_MAGIC):
        raise DataError(f"{file} is not UTF-8 text; save it as CSV in UTF-8")
    if heading:
        raise DataError(f"{file} has no rows under a column {heading}")
    raise DataError(f"{file} has no rows of numbers")


def find_columns(
    origin: object, header: list[str], dtypes: Mapping[str, Any], optional: Collection[str]
) -> dict[str, Column]:
    """Find a column for each heading in ``dtypes``. Those that are ``optional`` may have empty cells."""
    missing = [heading for heading in dtypes if heading not in header]
    if missing:
        present = make_printable(", ".join(filter(None, header[:20]))) or "no header"
        raise DataError(f"{origin} lacks these columns: {', '.join(missing[:8])}; it has {present}")
    columns = {}
    for heading, dtype in dtypes.items():
        if header.count(heading) > 1:
            raise DataError(f"{origin} has two columns named {heading}")
        columns[heading] = Column(header.index(heading), dtype, heading in optional)
    return columns


def read_blocks(
    file: File, table: TableLayout, columns: dict[str, Column], skim: bool = False
) -> Iterator[Block]:
    """Read some columns of a file, leaving out blank lines. Only an optional column has nulls.

    Args:
        file: A text or Parquet file.
        table: Its layout.
        columns: The columns to read, by the names to give them.
        skim: Whether to pass over the other columns, which is quicker but may miss a row with too many.
    """
    if table.is_parquet:
        try:
            batches = pl.scan_parquet(file.seekable(), glob=False).collect_batches(chunk_size=_BLOCK_ROWS)
            yield from read_frame_blocks(file, batches, columns)
        except _POLARS_ERRORS as error:
            raise DataError(f"{file} is a damaged Parquet file ({error})") from None
        return
    with ThreadPoolExecutor(1) as pool:  # polars parses the next block while the caller works on this one
        blocks = _TextParser(file, table, columns).parse_file(skim)
        block = pool.submit(next, blocks, None).result()
        while block is not None:
            next_block = pool.submit(next, blocks, None)
            yield block
            block = next_block.result()


def read_frame_blocks(
    origin: object, frames: Iterable[pl.DataFrame], columns: dict[str, Column]
) -> Iterator[Block]:
    """Read some columns of frames that follow one another, as :func:`read_blocks` does for a file."""
    first_row = 1
    for whole in frames:
        for frame in whole.iter_slices(_BLOCK_ROWS):
            if not len(frame):
                continue
            picked = [frame.to_series(column.position).alias(name) for name, column in columns.items()]
            block = Block(origin, pl.DataFrame(picked), np.arange(first_row, first_row + len(frame)))
            typed = [_convert_frame_column(block, name, column) for name, column in columns.items()]
            yield _finish_floats(Block(origin, pl.DataFrame(typed), block.row_numbers), columns)
            first_row += len(frame)


def _convert_frame_column(block: Block, name: str, column: Column) -> pl.Series:
    """Give a frame's column the type that is asked for. One that is asked for as text keeps any type but a category."""
    cells = block.frame[name]
    if not column.optional:
        block.refuse(cells.is_null(), name, "so the row has a gap")
    if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
        raise block.error(0, f"{name} is of type {cells.dtype}, which holds no single number or word")
    if cells.dtype in (pl.Categorical, pl.Enum, pl.Null):
        cells = cells.cast(pl.String)
    if column.dtype == pl.String or cells.dtype == column.dtype:
        return cells
    if cells.dtype.is_integer() and column.dtype.is_integer():
        integers = cells.cast(column.dtype, strict=False)
        block.refuse(integers.is_null() & cells.is_not_null(), name, "which is out of range")
        return integers
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    text = Block(block.origin, cells.cast(pl.String).fill_null("").to_frame(), block.row_numbers)
    return _convert_text_column(text, name, column, decimal_comma=False)


@dataclass(frozen=True)
class _TextParser:
    """Parses a text table a piece at a time. Each piece goes to the quickest of three parsers that can take it."""

    file: File
    table: TableLayout
    columns: dict[str, Column]

    def parse_file(self, skim: bool) -> Iterator[Block]:
        line = 1
        lines_to_skip = self.table.skipped_lines
        for text in read_whole_lines(self.file, _BLOCK_BYTES):
            if lines_to_skip:
                text = b"".join(text.split(b"\n", lines_to_skip)[lines_to_skip:])
                line += lines_to_skip
                lines_to_skip = 0
            self._refuse_rounded_numbers(text, line)
            block = self._parse_regular_rows(text, line, skim)
            if block is not None:
                line += len(block.row_numbers)
            else:
                block = self._parse_without_empty_lines(text, line) or self._parse_row_by_row(text, line)
                line += text.count(b"\n")
            if len(block.row_numbers):
                yield _finish_floats(block, self.columns)

    def _refuse_rounded_numbers(self, text: bytes, first_line: int) -> None:
        # A search for one byte is far quicker than for two, and that than for the pattern.
        if not (b"+" in text and b"E" in text and b"E+" in text):
            return
        rounded = _ROUNDED_NUMBER.search(text)
        if rounded:
            line = first_line + text.count(b"\n", 0, rounded.start())
            raise DataError(
                f"{self.file}, row {line}: a spreadsheet has rounded a number to {rounded[0].decode()}; "
                "use the original file"
            )

    def _make_schema(self, names: dict[int, str]) -> dict[str, type[pl.DataType]]:
        """Give every column a name and a type for polars, given the names of the wanted ones by position."""
        schema: dict[str, type[pl.DataType]] = {}
        for position, cell in enumerate(self.table.sample[0]):
            dtype = self.columns[names[position]].dtype if position in names else pl.String
            is_written_as_float = dtype.is_integer() and re.search("[.,e]", cell)
            schema[names.get(position, str(position))] = pl.Float64 if is_written_as_float else dtype
        return schema

    def _parse_regular_rows(self, text: bytes, first_line: int, skim: bool = False) -> Block | None:
        """Parse the text with polars, or return ``None`` if polars cannot take it as it is."""
        if self.table.decimal_comma and b"." in text:  # polars would read 1.000 as one
            return None
        names = {column.position: name for name, column in self.columns.items()}
        try:
            frame = pl.read_csv(
                text,
                has_header=False,
                schema=self._make_schema(names),
                columns=sorted(names) if skim else None,
                separator=self.table.separator,
                quote_char='"' if b'"' in text else None,
                decimal_comma=self.table.decimal_comma,
            )[list(self.columns)]
        except _POLARS_ERRORS:
            return None
        if any(frame[name].has_nulls() for name, column in self.columns.items() if not column.optional):
            return None
        text_columns = [name for name, column in self.columns.items() if column.dtype == pl.String]
        if text_columns and (b" " in text or b"\t" in text):
            for name in text_columns:
                cells = frame[name].str.strip_chars()
                if not self.columns[name].optional and (cells == "").any():
                    return None
                frame = frame.with_columns(cells)
        return Block(self.file, frame, np.arange(first_line, first_line + len(frame)))

    def _parse_without_empty_lines(self, text: bytes, first_line: int) -> Block | None:
        """Parse text that is regular but for empty lines or doubled carriage returns, or return ``None``."""
        lines = [line.rstrip(b"\r") for line in text.split(b"\n")]
        row_numbers = first_line + np.flatnonzero(list(map(len, lines)))
        if not len(row_numbers):
            return None
        block = self._parse_regular_rows(b"\n".join(filter(None, lines)), first_line)
        if block is None or len(block.row_numbers) != len(row_numbers):
            return None
        return Block(self.file, block.frame, row_numbers)

    def _parse_row_by_row(self, text: bytes, first_line: int) -> Block:
        """Cope with blank lines, padding and ragged rows, or find the cell that is wrong."""
        positions = [column.position for column in self.columns.values()]
        needed = max(positions) + 1
        allowed = max(self.table.width + 1, len(self.table.sample[0]))
        rows = []
        row_numbers = []
        for number, line in enumerate(text.decode("utf-8", "replace").split("\n"), first_line):
            try:
                cells = split_line(line, self.table.separator)
            except csv.Error as error:
                raise DataError(f"{self.file}, row {number}: {error}") from None
            if is_blank(cells):
                continue
            if len(cells) < needed:
                raise DataError(
                    f"{self.file}, row {number}: the row is cut off, with {len(cells)} of {needed} columns"
                )
            if any(cells[allowed:]):
                raise DataError(
                    f"{self.file}, row {number}: {len(cells)} columns, where other rows have {self.table.width}"
                )
            rows.append([cells[position] for position in positions])
            row_numbers.append(number)
        frame = pl.DataFrame(rows, dict.fromkeys(self.columns, pl.String), orient="row")
        block = Block(self.file, frame, np.array(row_numbers))
        if not rows:
            return block
        typed = [
            _convert_text_column(block, name, column, self.table.decimal_comma)
            for name, column in self.columns.items()
        ]
        return Block(self.file, pl.DataFrame(typed), block.row_numbers)


def _convert_text_column(block: Block, name: str, column: Column, decimal_comma: bool) -> pl.Series:
    """Give a column of text the type that is asked for. Integers that are written as floats stay floats."""
    cells = block.frame[name]
    if not column.optional:
        block.refuse(cells == "", name, "so the row is cut off or has a gap")
    if column.dtype == pl.String:
        return cells.replace("", None)
    if decimal_comma:
        block.refuse(cells.str.contains(".", literal=True), name, "but other numbers have decimal commas")
        cells = cells.str.replace(",", ".", literal=True)
    is_missing = cells.str.to_lowercase().is_in(_MISSING_WORDS) & column.optional
    values = cells.cast(column.dtype, strict=False)
    if values.null_count() > is_missing.sum():
        values = cells.cast(pl.Float64, strict=False)
    block.refuse(values.is_null() & ~is_missing, name, "which is not a plain number")
    return values


def _finish_floats(block: Block, columns: dict[str, Column]) -> Block:
    """Refuse floats that are not finite, and turn floats into integers where a column calls for them."""
    finished = []
    for name, dtype in block.frame.schema.items():
        if dtype != pl.Float64:
            continue
        column = columns[name]
        values = block.frame[name]
        if not column.dtype.is_integer() and math.isfinite(values.sum()):
            continue
        if column.optional:
            values = values.fill_nan(None)
        block.refuse(~values.is_finite(), name, "which is not a plain number")
        if column.dtype.is_integer():
            block.refuse(values != values.floor(), name, f"not a whole number{column.fraction_hint}")
            block.refuse(values.abs() >= 2**53, name, "too large to be exact as a decimal")
        finished.append(values.cast(column.dtype, strict=False))
    return block.with_columns(*finished) if finished else block
