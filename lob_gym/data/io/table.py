"""How a text table was saved: its separator, header and decimal mark, judged from its first lines."""

import csv
import re
import statistics
from dataclasses import dataclass
from typing import Any

from lob_gym.data import cache
from lob_gym.data.io.file import HEAD_BYTES, File, printable
from lob_gym.errors import DataError

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's error, such as #REF!
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_TIME, _PRICE = re.compile("(date_?)?time(stamp)?|ts(_event)?"), re.compile("price|px|bid|size")
_JSON_LINES = re.compile(rb'([\d.]* *\{".*\n){2}')
_SEPARATORS = ";\t|, "  # the comma is late, as it may be a decimal mark
FEWEST_COLUMNS = 4
_SAMPLE_LINES = 64
_MOST_OTHER_LINES = 20  # a ReadMe can quote a few rows


@dataclass(frozen=True)
class Table:
    separator: str
    decimal_comma: bool
    skipped_lines: int
    """Titles, blank lines and the header, above the first row."""
    header: list[str]
    """A name in snake_case for each column, or empty."""
    sample: list[list[str]]
    """The first rows, each with at least ``width`` cells."""
    width: int
    """Columns, less empty ones at the right."""

    @property
    def parquet(self) -> bool:
        return not self.separator

    def first(self, name: str) -> str:
        """The first row's cell under a heading."""
        return self.sample[0][self.header.index(name)]

    def columns(self) -> str:
        """The first headings, for a message."""
        return printable(", ".join(filter(None, self.header[:12]))) or f"{self.width} without a header"

    def numbers(self, column: int) -> list[float]:
        """The sample's cells in a column that are numbers."""
        cells = (row[column] for row in self.sample if _NUMBER.fullmatch(row[column]))
        return [float(cell.replace(",", ".")) for cell in cells]


def split_line(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=True), [])
    return list(map(str.strip, cells))


def is_blank(cells: list[str]) -> bool:
    return not any(cells) or bool(_COMMENT.match(cells[0]))


def snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def table_of(
    file: File, head: bytes | None = None, heading: str = "", fewest_columns: int = FEWEST_COLUMNS
) -> Table | None:
    """The layout of a Parquet file or of a text table; ``None`` for any other file, and for one with no rows."""
    head = file.head() if head is None else head
    if not head.startswith(b"PAR1"):
        return sniff(head, heading, fewest_columns)

    def first_rows() -> list[Any]:
        import polars as pl

        try:
            frame = pl.read_parquet(file.seekable(), n_rows=_SAMPLE_LINES, glob=False)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise DataError(f"{file} is a damaged or cut off Parquet file ({error})") from None
        return [frame.columns, *(["" if cell is None else str(cell) for cell in row] for row in frame.rows())]

    header, *sample = cache.remembered(file.path, ("parquet", file.member), first_rows)
    return Table("", False, 0, list(map(snake_case, header)), sample, len(header)) if sample else None


def sniff(head: bytes, heading: str = "", fewest_columns: int = FEWEST_COLUMNS) -> Table | None:
    """The layout of a table of mostly numbers, or of any with this heading; ``None`` for any other file."""
    if b"\0" in head or _JSON_LINES.match(head):
        return None
    lines = re.split(r"\r*\n|\r", head.decode("utf-8-sig", "replace"), maxsplit=_SAMPLE_LINES)
    if len(lines) > _SAMPLE_LINES or len(head) == HEAD_BYTES:
        lines.pop()
    for separator in _SEPARATORS:
        if not any(separator in line for line in lines):
            continue
        rows = [split_line(line, separator) for line in lines]
        filled = [number for number, row in enumerate(rows) if not is_blank(row)]
        if heading:
            headers = (k for k in filled[:-1] if heading in map(snake_case, rows[k]) and len(rows[k]) > 1)
            if (top := next(headers, None)) is None:
                continue
            below = [k for k in filled if k > top]
            units = len(below) > 1 and not any(re.search(r"\d", cell) for cell in rows[below[0]])
            return _layout(separator, rows, below[units:], rows[top])
        at = next(
            (at for at, number in enumerate(filled[:_MOST_OTHER_LINES]) if _heads(rows[number])), len(filled)
        )
        below = filled[at + 1 :]
        if below and not any(re.search(r"\d", cell) for cell in rows[below[0]]):  # a row of units
            del below[0]
        if below and len(rows[below[0]]) >= 3 and any(map(_NUMBER.fullmatch, rows[below[0]])):
            return _layout(separator, rows, below, rows[filled[at]])
        data = [number for number, row in enumerate(rows) if _is_data(row, fewest_columns)]
        if data and sum(not is_blank(row) for row in rows) - len(data) <= _MOST_OTHER_LINES:
            wide = [row for row in rows[: data[0]] if sum(map(bool, row)) >= fewest_columns]
            return _layout(separator, rows, data, wide[-1] if wide else [])
    return None


def _heads(row: list[str]) -> bool:
    """Whether a row is the header of a table of times and prices, whose other cells may be mostly words."""
    names = [snake_case(cell) for cell in row if cell]
    known = any(map(_TIME.fullmatch, names)) and any(map(_PRICE.search, names)) and len(names) >= 3
    return known and not any(map(_NUMBER.fullmatch, row))


def _is_data(row: list[str], fewest_columns: int) -> bool:
    cells = [cell for cell in row if cell]
    numbers = sum(1 for cell in cells if cell.isdigit() or _NUMBER.fullmatch(cell))
    numbered_header = any(all(cell == str(n) for n, cell in enumerate(cells, first)) for first in (0, 1))
    enough = len(row) >= fewest_columns and numbers >= 3 and 2 * numbers >= len(cells)
    return enough and not numbered_header and not is_blank(row)


def _layout(separator: str, rows: list[list[str]], data: list[int], names: list[str]) -> Table:
    sample = [rows[number] for number in data]
    width = statistics.mode(max(n for n, cell in enumerate(row, 1) if cell) for row in sample)
    header = list(map(snake_case, names))
    if len(header) == len(sample[0]) - 1:  # R gives its column of row names no heading
        header.insert(0, "")
    width = max([width, *(n for n, name in enumerate(header, 1) if name)])
    numbers = [cell for row in sample for cell in row if not cell.isdigit() and _NUMBER.fullmatch(cell)]
    decimals = [cell for cell in numbers if not _THOUSANDS.fullmatch(cell)]
    decimal_comma = sum("," in cell for cell in decimals) > sum("." in cell for cell in decimals)
    padded = [row + [""] * (width - len(row)) for row in sample]
    return Table(separator, decimal_comma, data[0], header, padded, width)
