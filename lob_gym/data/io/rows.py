"""A text table, a Parquet file or a frame, as blocks of typed columns that remember each value's row."""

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

from lob_gym.data.io.file import File, printable, whole_lines
from lob_gym.data.io.table import FEWEST_COLUMNS, Table, is_blank, split_line, table_of
from lob_gym.errors import DataError

FLAGS = {"true": 1, "false": 0, "1": 1, "0": 0, "": 0}
_BLOCK_BYTES = 8 << 20
_BLOCK_ROWS = 1 << 17
_SHORTENED = re.compile(rb"\d[.,]\d{1,5}E\+0*([6-9]|[1-9]\d+)")
_MISSING = ["", "nan", "na", "null"]


class Column(NamedTuple):
    position: int
    dtype: type[pl.DataType]
    optional: bool = False
    if_fraction: str = ""
    """What a fraction would mean in this column of whole numbers."""


@dataclass(frozen=True)
class Block:
    file: object
    """Or the name of a frame."""
    frame: pl.DataFrame
    rows: NDArray[np.int64]
    """The line of the file, from 1, of each row of ``frame``."""

    def error(self, index: int, cause: str) -> DataError:
        return DataError(f"{self.file}, row {self.rows[index]}: {cause}")

    def refuse(self, wrong: pl.Series | NDArray[np.bool_], column: str, cause: str) -> None:
        """Raise for the first row that is ``wrong``, with its value in ``column``."""
        if wrong.any():
            index = int(pl.Series(wrong).arg_true()[0])
            value = self.frame[column][index]
            shown = "empty" if value is None else repr(value) if isinstance(value, str) else value
            raise self.error(index, f"{column} is {shown}, {cause}")

    def coded(self, column: str, codes: Mapping[str, int]) -> NDArray[np.int8]:
        """The code of each word in a column, in any letter case. An empty cell has that of the empty word."""
        cells = self.frame[column].cast(pl.String).fill_null("")
        coded, left = np.zeros(len(cells), np.int8), np.ones(len(cells), np.bool_)
        while left.any():  # a pass for each spelling, of which there are few
            word = cells[at := int(left.argmax())]
            if (code := codes.get(word.strip().lower().removesuffix(".0"))) is None:
                raise self.error(at, f"{column} is {word!r}, not one of {', '.join(filter(None, codes))}")
            same = (cells == word).to_numpy()
            coded += same * np.int8(code)
            left &= ~same
        return coded

    def amounts(self, column: str) -> NDArray[np.float64]:
        """A column of prices or sizes, with 0 for an empty cell."""
        values: NDArray[np.float64] = self.frame[column].fill_null(0).to_numpy()
        if values.min() < 0:
            self.refuse(self.frame[column] < 0, column, "below zero")
        return values

    def books(self, columns: list[str]) -> NDArray[np.float64]:
        """[row, half, level, price | size], from columns in that order. An empty level is (0, 0)."""
        for price, size in zip(columns[::2], columns[1::2], strict=True):
            if self.frame[size].has_nulls():
                self.refuse(
                    self.frame[size].is_null() & (self.frame[price] > 0), size, "but its level has a price"
                )
        # A column at a time is checked far quicker than a row at a time.
        cells = self.frame.select(columns).fill_null(0).to_numpy(order="fortran", writable=True).T
        prices, sizes = cells.reshape(2, -1, 2, len(self.frame)).transpose(2, 0, 1, 3)
        empty = sizes == 0
        prices[empty] = 0
        unordered, swapped = np.zeros_like(empty), np.zeros_like(empty)
        unordered[0, 1:], unordered[1, 1:] = prices[0, 1:] >= prices[0, :-1], prices[1, 1:] <= prices[1, :-1]
        unordered[:, 1:] = (unordered[:, 1:] | empty[:, :-1]) & ~empty[:, 1:]
        merged = np.zeros_like(empty)
        if unordered.any():
            merged[:, 1:] = unordered[:, 1:] & (prices[:, 1:] == prices[:, :-1])
        swapped[0, 0] = (prices[0, 0] > prices[1, 0]) & ~empty[0, 0] & ~empty[1, 0]
        swapped &= self.rows[0] < 100 and len(self.frame) >= 20 and swapped[0, 0].mean() > 0.99
        for wrong, offset, cause in (
            (sizes < 0, 1, "below zero"),
            ((sizes > 0) & (prices <= 0), 0, "but its level has a size"),
            (merged, 0, "as at the level before it: prices have been rounded, or saved as float32"),
            (
                unordered,
                0,
                "out of order: bids must fall and asks rise from the best, with empty levels last",
            ),
            (swapped, 0, "above the ask, as in nearly every row: are the two sides swapped?"),
        ):
            if wrong.any():
                by_level = wrong.reshape(-1, len(self.frame))
                level = int(by_level.T.argmax()) % len(by_level)
                self.refuse(by_level[level], columns[2 * level + offset], cause)
        books: NDArray[np.float64] = np.ascontiguousarray(cells.T).reshape(len(self.frame), 2, -1, 2)
        return books

    def ids(self, column: str) -> pl.Series:
        """A column of ids as integers, with a hash for each that is text, and null for an empty cell."""
        cells = self.frame[column]
        if not cells.dtype.is_signed_integer():
            cells = cells.cast(pl.String)
        numbers = cells.cast(pl.Int64, strict=False)
        if numbers.null_count() == cells.null_count():
            return numbers
        text = cells.str.strip_chars().str.strip_suffix(".0")
        hashes = text.hash().reinterpret(signed=True).set(text.is_null(), None)
        return text.cast(pl.Int64, strict=False).fill_null(hashes)

    def take(self, rows: Any) -> "Block":
        return Block(self.file, self.frame[rows], self.rows[rows])

    def by(self, column: str) -> Iterator[tuple[str, "Block"]]:
        """The rows of each value in a column."""
        cells = self.frame[column].cast(pl.String)
        if (cells == cells[0]).all():
            yield cells[0].strip(), self
            return
        for value, rows in (
            cells.str.strip_chars().to_frame().with_row_index().group_by(column, maintain_order=True)
        ):
            yield str(value[0]), self.take(rows["index"].to_numpy())


def table_in(file: File, heading: str = "", fewest_columns: int = FEWEST_COLUMNS) -> Table:
    """A file's layout, or else an error that says why it has none."""
    head = file.head()
    if table := table_of(file, head, heading, fewest_columns):
        return table
    text = b"\0" not in head or head.startswith(b"PAR1")
    lacks = f"has no rows under a column {heading}" if heading else "has no rows of numbers"
    cause = lacks if text else "is not UTF-8 text; save it as CSV in UTF-8"
    raise DataError(f"{file} {cause if head.strip() else 'is empty'}")


def named(
    name: object, header: list[str], kinds: Mapping[str, Any], optional: Collection[str]
) -> dict[str, Column]:
    """Find columns by their headings. Those that are ``optional`` may have empty cells."""
    if missing := [key for key in kinds if key not in header]:
        has = printable(", ".join(filter(None, header[:20]))) or "no header"
        raise DataError(f"{name} lacks these columns: {', '.join(missing[:8])}; it has {has}")
    if twice := [key for key in kinds if header.count(key) > 1]:
        raise DataError(f"{name} has two columns named {twice[0]}")
    return {key: Column(header.index(key), kind, key in optional) for key, kind in kinds.items()}


def blocks(file: File, table: Table, columns: dict[str, Column], skim: bool = False) -> Iterator[Block]:
    """Read the named columns, leaving out blank lines. Only an optional column has nulls.

    To ``skim`` is to pass over the other columns, which is quicker but may miss a row with too many.
    """
    if table.parquet:
        try:
            batches = pl.scan_parquet(file.seekable(), glob=False).collect_batches(chunk_size=_BLOCK_ROWS)
            yield from frame_blocks(file, batches, columns)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise DataError(f"{file} is a damaged Parquet file ({error})") from None
        return
    with ThreadPoolExecutor(1) as pool:  # polars parses the next block while the caller works on this one
        parsed = _text_blocks(file, table, columns, skim)
        coming = pool.submit(next, parsed, None)
        while block := coming.result():
            coming = pool.submit(next, parsed, None)
            yield block


def _text_blocks(file: File, table: Table, columns: dict[str, Column], skim: bool) -> Iterator[Block]:
    line, skip = 1, table.skipped_lines
    for text in whole_lines(file, _BLOCK_BYTES):
        if skip:
            text, line, skip = b"".join(text.split(b"\n", skip)[skip:]), line + skip, 0
        # A search for one byte is far quicker than for two, and that than for the pattern.
        if b"+" in text and b"E" in text and b"E+" in text and (shortened := _SHORTENED.search(text)):
            line += text.count(b"\n", 0, shortened.start())
            raise DataError(
                f"{file}, row {line}: a spreadsheet has rounded a number to {shortened[0].decode()}; "
                "use the original file"
            )
        if block := _read_quickly(file, text, line, table, columns, skim):
            line += len(block.rows)
        else:
            block = _read_without_gaps(file, text, line, table, columns)
            block = block or _read_slowly(file, text, line, table, columns)
            line += text.count(b"\n")
        if len(block.rows):
            yield _checked(block, columns)


def frame_blocks(name: object, frames: Iterable[pl.DataFrame], columns: dict[str, Column]) -> Iterator[Block]:
    """As :func:`blocks`, from frames. A column that is asked for as text keeps any type but a category."""
    row = 1
    for frame in (part for whole in frames for part in whole.iter_slices(_BLOCK_ROWS) if len(part)):
        picked = pl.DataFrame(
            [frame.to_series(column.position).alias(key) for key, column in columns.items()]
        )
        block, typed = Block(name, picked, np.arange(row, row + len(frame))), []
        for key, column in columns.items():
            cells = picked[key]
            if not column.optional:
                block.refuse(cells.is_null(), key, "so the row has a gap")
            if cells.dtype.is_nested() or cells.dtype in (pl.Object, pl.Binary):
                raise block.error(0, f"{key} is of type {cells.dtype}, which holds no single number or word")
            if cells.dtype in (pl.Categorical, pl.Enum, pl.Null):
                cells = cells.cast(pl.String)
            if column.dtype == pl.String or cells.dtype == column.dtype:
                typed.append(cells)
            elif cells.dtype.is_integer() and column.dtype.is_integer():
                typed.append(cells.cast(column.dtype, strict=False))
                block.refuse(typed[-1].is_null() & cells.is_not_null(), key, "which is out of range")
            elif cells.dtype.is_numeric():
                typed.append(cells.cast(pl.Float64))
            else:
                text = Block(name, cells.cast(pl.String).fill_null("").to_frame(), block.rows)
                typed.append(_typed(text, False, key, column))
        yield _checked(Block(name, pl.DataFrame(typed), block.rows), columns)
        row += len(frame)


def _read_quickly(
    file: File, text: bytes, line: int, table: Table, columns: dict[str, Column], skim: bool = False
) -> Block | None:
    """A block of regular rows; ``None`` if polars cannot take it as it is."""
    schema: dict[str, type[pl.DataType]] = {}
    names = {column.position: name for name, column in columns.items()}
    for position, cell in enumerate(table.sample[0]):
        dtype = columns[names[position]].dtype if position in names else pl.String
        written_as_float = dtype.is_integer() and re.search("[.,e]", cell)
        schema[names.get(position, str(position))] = pl.Float64 if written_as_float else dtype
    if table.decimal_comma and b"." in text:  # polars would read 1.000 as one
        return None
    try:
        frame = pl.read_csv(
            text,
            has_header=False,
            schema=schema,
            columns=sorted(names) if skim else None,
            separator=table.separator,
            quote_char='"' if b'"' in text else None,
            decimal_comma=table.decimal_comma,
        )[list(columns)]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
        return None
    if any(frame[name].has_nulls() for name, column in columns.items() if not column.optional):
        return None
    padded = pl.String in (column.dtype for column in columns.values()) and (b" " in text or b"\t" in text)
    for name, column in columns.items():
        if column.dtype == pl.String and padded:
            frame = frame.with_columns(cells := frame[name].str.strip_chars())
            if not column.optional and (cells == "").any():
                return None
    return Block(file, frame, np.arange(line, line + len(frame)))


def _read_without_gaps(
    file: File, text: bytes, line: int, table: Table, columns: dict[str, Column]
) -> Block | None:
    """A block that is regular but for empty lines, such as a last one, or for doubled carriage returns."""
    lines = [content.rstrip(b"\r") for content in text.split(b"\n")]
    rows = line + np.flatnonzero(list(map(len, lines)))
    block = _read_quickly(file, b"\n".join(filter(None, lines)), line, table, columns) if len(rows) else None
    return Block(file, block.frame, rows) if block and len(block.rows) == len(rows) else None


def _read_slowly(file: File, text: bytes, line: int, table: Table, columns: dict[str, Column]) -> Block:
    """Cope with blank lines, padding and ragged rows, or find the cell that is wrong."""
    needed = max(column.position for column in columns.values()) + 1
    cells, numbers = [], []
    for number, content in enumerate(text.decode("utf-8", "replace").split("\n"), line):
        try:
            row = split_line(content, table.separator)
        except csv.Error as error:
            raise DataError(f"{file}, row {number}: {error}") from None
        if is_blank(row):
            continue
        if len(row) < needed:
            raise DataError(f"{file}, row {number}: the row is cut off, with {len(row)} of {needed} columns")
        if any(row[max(table.width + 1, len(table.sample[0])) :]):
            raise DataError(f"{file}, row {number}: {len(row)} columns, where other rows have {table.width}")
        cells.append([row[column.position] for column in columns.values()])
        numbers.append(number)
    block = Block(
        file, pl.DataFrame(cells, dict.fromkeys(columns, pl.String), orient="row"), np.array(numbers)
    )
    if not cells:
        return block
    return Block(
        file,
        pl.DataFrame([_typed(block, table.decimal_comma, *item) for item in columns.items()]),
        block.rows,
    )


def _typed(block: Block, decimal_comma: bool, name: str, column: Column) -> pl.Series:
    cells = block.frame[name]
    if not column.optional:
        block.refuse(cells == "", name, "so the row is cut off or has a gap")
    if column.dtype == pl.String:
        return cells.replace("", None)
    if decimal_comma:
        block.refuse(cells.str.contains(".", literal=True), name, "but other numbers have decimal commas")
        cells = cells.str.replace(",", ".", literal=True)
    missing = cells.str.to_lowercase().is_in(_MISSING) & column.optional
    values = cells.cast(column.dtype, strict=False)
    if values.null_count() > missing.sum():
        values = cells.cast(pl.Float64, strict=False)
    block.refuse(values.is_null() & ~missing, name, "which is not a plain number")
    return values


def _checked(block: Block, columns: dict[str, Column]) -> Block:
    """Turn floats into the integers that their columns call for, if nothing is lost."""
    exact = []
    for name, dtype in block.frame.schema.items():
        if dtype == pl.Float64:
            column = columns[name]
            if not column.dtype.is_integer() and math.isfinite(block.frame[name].sum()):
                continue
            values = block.frame[name].fill_nan(None) if column.optional else block.frame[name]
            block.refuse(~values.is_finite(), name, "which is not a plain number")
            if column.dtype.is_integer():
                block.refuse(values != values.floor(), name, f"not a whole number{column.if_fraction}")
                block.refuse(values.abs() >= 2**53, name, "too large to be exact as a decimal")
            exact.append(values.cast(column.dtype, strict=False))
    return Block(block.file, block.frame.with_columns(exact), block.rows) if exact else block
