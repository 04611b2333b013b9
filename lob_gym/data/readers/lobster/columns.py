"""Tells LOBSTER's two files by their content, and finds their columns past an index or under a header."""

import re

from lob_gym.data.io.table_layout import TableLayout

MAX_LEVELS = 500
MESSAGE_COLUMNS = {
    "time": "time|sec|^ts?$",
    "type": "type|event$|kind",
    "order id": r"order.?(id|ref|n)|^o?id$",
    "size": "size|vol|q(uanti)?ty|shares",
    "price": "price|^px$",
    "direction": "dir|side",
}
"""The columns of a message in LOBSTER's order, each with a pattern for the headings that people give it."""
BOOK_COLUMNS = {
    "ask price": ("ask|sell|offer", "price|px"),
    "ask size": ("ask|sell|offer", "size|sz|vol|q(uanti)?ty"),
    "bid price": ("bid|buy", "price|px"),
    "bid size": ("bid|buy", "size|sz|vol|q(uanti)?ty"),
}
"""The columns of one level, each with two patterns that its heading must both match."""
_MOST_INDEX_COLUMNS = 2


def locate_message_columns(table: TableLayout) -> list[int] | None:
    """Find the position of each of ``MESSAGE_COLUMNS``, or return ``None`` if this is not a message file."""
    book_positions = set()
    for patterns in BOOK_COLUMNS.values():
        book_positions.update(_find_headings(table, *patterns))
    matches = [set(_find_headings(table, pattern)) - book_positions for pattern in MESSAGE_COLUMNS.values()]
    candidates = []
    if all(len(positions) == 1 for positions in matches):
        candidates.append([min(positions) for positions in matches])
    for first in range(_MOST_INDEX_COLUMNS + 1):
        candidates.append(list(range(first, first + len(MESSAGE_COLUMNS))))
    return next((positions for positions in candidates if _holds_messages(table, positions)), None)


def _holds_messages(table: TableLayout, positions: list[int]) -> bool:
    """Say whether most rows have a valid type and a valid direction at these positions."""
    if max(positions) >= table.width:
        return False
    valid_types = sum(kind in range(1, 8) for kind in table.sample_numbers(positions[1]))
    valid_directions = sum(direction in (-1, 0, 1) for direction in table.sample_numbers(positions[5]))
    return 2 * min(valid_types, valid_directions) >= len(table.sample)


def locate_book_columns(table: TableLayout, is_merged: bool = False) -> list[int] | None:
    """Find the positions of ``BOOK_COLUMNS`` for one level after another, or return ``None`` if there is no book.

    In a merged file, the book is to the right of the messages.
    """
    matches = [_find_headings(table, *patterns) for patterns in BOOK_COLUMNS.values()]
    if matches[0] and all(len(positions) == len(matches[0]) for positions in matches):
        return _order_by_level(table, matches)
    if is_merged:
        return _locate_after_messages(table)
    index_columns = table.width % len(BOOK_COLUMNS)
    if index_columns > _MOST_INDEX_COLUMNS or table.width < len(BOOK_COLUMNS):
        return None
    if index_columns:  # an index rises from row to row, and a price does not
        index = table.sample_numbers(0)
        if index != sorted(set(index)):
            return None
    return list(range(index_columns, table.width))


def _order_by_level(table: TableLayout, matches: list[list[int]]) -> list[int] | None:
    """Interleave each kind of column by the numbers in its headings. A column of two kinds gives ``None``."""

    def read_numbers(position: int) -> list[int]:
        return [int(digits) for digits in re.findall(r"\d+", table.header[position])]

    positions: list[int] = []
    for level in zip(*(sorted(match, key=read_numbers) for match in matches), strict=True):
        positions += level
    return positions if len(set(positions)) == len(positions) else None


def _locate_after_messages(table: TableLayout) -> list[int] | None:
    message_positions = locate_message_columns(table)
    if not message_positions:
        return None
    first = max(message_positions) + 1
    if (table.width - first) % len(BOOK_COLUMNS) == 1:
        first += 1  # the seventh column of newer files
    positions = list(range(first, table.width))
    return positions if positions and len(positions) % len(BOOK_COLUMNS) == 0 else None


def _find_headings(table: TableLayout, *patterns: str) -> list[int]:
    """Find the positions of the headings that match all of these patterns."""
    headings = enumerate(table.header[: table.width])
    return [position for position, name in headings if all(re.search(pattern, name) for pattern in patterns)]
