"""Detects how a table was saved, from its first lines: its separator, its header and its decimal mark."""

import csv
import dataclasses
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lob_gym.data import cache
from lob_gym.data.io.file import HEAD_BYTES, File, make_printable
from lob_gym.errors import DataError

FEWEST_COLUMNS = 4
PARQUET_MAGIC = b"PAR1"
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # but not a spreadsheet's error, such as #REF!
_MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_TIME_HEADING = re.compile("(date_?)?time(stamp)?|ts(_event)?")
_AMOUNT_HEADING = re.compile("price|px|bid|size")
_JSON_LINES = re.compile(rb'([\d.]* *\{".*\n){2}')
_SEPARATORS = ";\t|, "  # the comma is late, as it may be a decimal mark
_SAMPLE_LINES = 64
_MOST_OTHER_LINES = 20  # a ReadMe can quote a few rows


@dataclass(frozen=True)
class TableLayout:
    """How a text or Parquet table was saved.

    Attributes:
        separator: The character between cells, or an empty string for Parquet.
        decimal_comma: Whether numbers have a comma for their decimal mark.
        skipped_lines: The number of lines above the first row: titles, blank lines and the header.
        header: A name in snake_case for each column. It is empty if the table has no header.
        sample: The first rows as text, each with at least ``width`` cells.
        width: The number of columns, less any empty ones at the right.
    """

    separator: str
    decimal_comma: bool
    skipped_lines: int
    header: list[str]
    sample: list[list[str]]
    width: int

    @property
    def is_parquet(self) -> bool:
        """Whether the table is a Parquet file."""
        return not self.separator

    def get_first_cell(self, heading: str) -> str:
        """Return the first row's cell under a heading."""
        return self.sample[0][self.header.index(heading)]

    def describe_columns(self) -> str:
        """List the first headings, for a message."""
        return make_printable(", ".join(filter(None, self.header[:12]))) or f"{self.width} without a header"

    def sample_numbers(self, column: int) -> list[float]:
        """Parse those of the sample's cells in a column that are numbers."""
        cells = (row[column] for row in self.sample if _NUMBER.fullmatch(row[column]))
        return [float(cell.replace(",", ".")) for cell in cells]


def split_line(line: str, separator: str) -> list[str]:
    """Split a line into cells, without their quotes and padding."""
    cells = next(csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=True), [])
    return list(map(str.strip, cells))


def is_blank(cells: list[str]) -> bool:
    """Say whether a row is empty or a comment."""
    return not any(cells) or bool(_COMMENT.match(cells[0]))


def to_snake_case(heading: str) -> str:
    """Turn a heading such as ``Bid Price (1)`` into ``bid_price_1``."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def detect_table(
    file: File, head: bytes | None = None, heading: str = "", fewest_columns: int = FEWEST_COLUMNS
) -> TableLayout | None:
    """Detect the layout of a Parquet file or a text table. Any other file, and one with no rows, gives ``None``.

    ``head`` is the file's first bytes, if they have been read. The rest is as for :func:`detect_text_table`.
    """
    if head is None:
        head = file.head()
    if not head.startswith(PARQUET_MAGIC):
        return detect_text_table(head, heading, fewest_columns)
    header, *sample = cache.remember(file.path, ("parquet", file.member), lambda: _read_parquet_sample(file))
    if not sample:
        return None
    return TableLayout("", False, 0, list(map(to_snake_case, header)), sample, len(header))


def _read_parquet_sample(file: File) -> list[Any]:
    """Read the header and then the first rows of a Parquet file, as text."""
    import polars as pl  # which imports slowly

    try:
        frame = pl.read_parquet(file.seekable(), n_rows=_SAMPLE_LINES, glob=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"{file} is a damaged or cut off Parquet file ({error})") from None
    rows = [frame.columns]
    for row in frame.rows():
        rows.append(["" if cell is None else str(cell) for cell in row])
    return rows


def detect_text_table(
    head: bytes, heading: str = "", fewest_columns: int = FEWEST_COLUMNS
) -> TableLayout | None:
    """Detect the layout of a text table, or return ``None`` for any other file.

    Args:
        head: The file's first bytes.
        heading: A heading that the table must have. Without one, it must be of times and prices, or mostly of numbers.
        fewest_columns: How many columns a table needs if it is known only by its numbers.
    """
    if b"\0" in head or _JSON_LINES.match(head):
        return None
    lines = _split_head(head)
    for separator in _SEPARATORS:
        if not any(separator in line for line in lines):
            continue
        rows = [split_line(line, separator) for line in lines]
        if heading:
            table = _detect_by_heading(separator, rows, heading)
        else:
            table = _detect_by_header(separator, rows) or _detect_by_numbers(separator, rows, fewest_columns)
        if table:
            return table
    return None


def detect_column(head: bytes, is_heading: Callable[[str], bool]) -> TableLayout | None:
    """Detect a text table of one column of numbers, with or without a heading. Any other file gives ``None``.

    The heading is the last line above the numbers for whose snake_case ``is_heading`` holds, or else the very last.
    """
    if b"\0" in head:
        return None
    lines = _split_head(head)
    separator = ";" if any(";" in line for line in lines) else "\t"
    if any(line.rstrip().endswith(",") for line in lines):
        separator = ","
    rows = [split_line(line, separator) for line in lines]
    filled_lines = _list_filled_lines(rows)
    number_lines = [line for line in filled_lines if _NUMBER.fullmatch(rows[line][0])]
    if not number_lines or any(_measure_width(rows[line]) > 1 for line in number_lines):
        return None
    titles = [line for line in filled_lines if line < number_lines[0]]
    if not titles:
        is_unnamed = rows[number_lines[0]][0] == "0" and len(number_lines) > 1  # pandas heads such a column 0
        return _make_layout(separator, rows, number_lines[is_unnamed:], [""] * len(rows[number_lines[-1]]))
    heading_line = max(
        (line for line in titles if is_heading(to_snake_case(rows[line][0]))), default=titles[-1]
    )
    heading = rows[heading_line][0]
    if "," in heading and "," in rows[number_lines[0]][0]:  # two columns of whole numbers
        return None
    layout = _make_layout(separator, rows, number_lines, [heading] + [""] * (len(rows[number_lines[0]]) - 1))
    return dataclasses.replace(layout, skipped_lines=heading_line + 1)


def list_cells(head: bytes) -> list[str]:
    """List in snake_case whatever may be a heading in a text file's first bytes, under any separator."""
    cells: list[str] = []
    for line in _split_head(head):
        for separator in _SEPARATORS:
            row = split_line(line, separator)
            if len(row) > 1 and not any(map(_NUMBER.fullmatch, row)):
                cells += map(to_snake_case, row)
    return list(dict.fromkeys(cells))


def _split_head(head: bytes) -> list[str]:
    """Split a file's first bytes into its first whole lines."""
    lines = re.split(r"\r*\n|\r", head.decode("utf-8-sig", "replace"), maxsplit=_SAMPLE_LINES)
    if len(lines) > _SAMPLE_LINES or len(head) == HEAD_BYTES:
        lines.pop()  # it is the rest of the head, or may be cut off
    return lines


def _detect_by_heading(separator: str, rows: list[list[str]], heading: str) -> TableLayout | None:
    """Find a table under the first row that has this heading."""
    filled_lines = _list_filled_lines(rows)
    for position, line in enumerate(filled_lines[:-1]):
        if len(rows[line]) > 1 and heading in map(to_snake_case, rows[line]):
            data_lines = filled_lines[position + 1 :]
            if len(data_lines) > 1 and _is_row_of_units(rows[data_lines[0]]):
                del data_lines[0]
            return _make_layout(separator, rows, data_lines, rows[line])
    return None


def _detect_by_header(separator: str, rows: list[list[str]]) -> TableLayout | None:
    """Find a table under a header of times and prices. Its other cells may be mostly words."""
    filled_lines = _list_filled_lines(rows)
    for position, line in enumerate(filled_lines[:_MOST_OTHER_LINES]):
        if _is_market_header(rows[line]):
            data_lines = filled_lines[position + 1 :]
            if data_lines and _is_row_of_units(rows[data_lines[0]]):
                del data_lines[0]
            first_row = rows[data_lines[0]] if data_lines else []
            if len(first_row) >= 3 and any(map(_NUMBER.fullmatch, first_row)):
                return _make_layout(separator, rows, data_lines, rows[line])
            break
    return None


def _detect_by_numbers(separator: str, rows: list[list[str]], fewest_columns: int) -> TableLayout | None:
    """Find a table of mostly numbers. Its header, if any, is the last wide row above them."""
    data_lines = [line for line, row in enumerate(rows) if _is_row_of_numbers(row, fewest_columns)]
    if not data_lines or len(_list_filled_lines(rows)) - len(data_lines) > _MOST_OTHER_LINES:
        return None
    wide_rows = [row for row in rows[: data_lines[0]] if sum(map(bool, row)) >= fewest_columns]
    return _make_layout(separator, rows, data_lines, wide_rows[-1] if wide_rows else [])


def _list_filled_lines(rows: list[list[str]]) -> list[int]:
    return [line for line, row in enumerate(rows) if not is_blank(row)]


def _is_row_of_units(row: list[str]) -> bool:
    """Say whether the row below a header has no digits, so that it can only state the columns' units."""
    return not any(re.search(r"\d", cell) for cell in row)


def _is_market_header(row: list[str]) -> bool:
    names = [to_snake_case(cell) for cell in row if cell]
    has_time = any(map(_TIME_HEADING.fullmatch, names))
    has_amount = any(map(_AMOUNT_HEADING.search, names))
    return has_time and has_amount and len(names) >= 3 and not any(map(_NUMBER.fullmatch, row))


def _is_row_of_numbers(row: list[str], fewest_columns: int) -> bool:
    cells = [cell for cell in row if cell]
    numbers = sum(1 for cell in cells if cell.isdigit() or _NUMBER.fullmatch(cell))
    has_enough = len(row) >= fewest_columns and numbers >= 3 and 2 * numbers >= len(cells)
    is_numbered_header = _counts_up_from(0, cells) or _counts_up_from(1, cells)
    return has_enough and not is_numbered_header and not is_blank(row)


def _counts_up_from(first: int, cells: list[str]) -> bool:
    return all(cell == str(number) for number, cell in enumerate(cells, first))


def _measure_width(cells: list[str]) -> int:
    """Count the cells up to the last that is filled."""
    width = len(cells)
    while width and not cells[width - 1]:
        width -= 1
    return width


def _make_layout(
    separator: str, rows: list[list[str]], data_lines: list[int], headings: list[str]
) -> TableLayout:
    sample = [rows[line] for line in data_lines]
    header = list(map(to_snake_case, headings))
    if len(header) == len(sample[0]) - 1:  # R gives its column of row names no heading
        header.insert(0, "")
    width = max(statistics.mode(map(_measure_width, sample)), _measure_width(header))
    padded = [row + [""] * (width - len(row)) for row in sample]
    return TableLayout(separator, _has_decimal_commas(sample), data_lines[0], header, padded, width)


def _has_decimal_commas(sample: list[list[str]]) -> bool:
    """Say whether more numbers have a comma than a point. One such as 1,000 could be either, and does not count."""
    commas = 0
    points = 0
    for row in sample:
        for cell in row:
            if not cell.isdigit() and _NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell):
                commas += "," in cell
                points += "." in cell
    return commas > points
