"""Reads what the columns and the name of a Tardis file say.

A file's role is ``book KIND EXCHANGE``, or ``trades trades EXCHANGE``.
"""

import re
from typing import NamedTuple

from lob_gym.data.file_names import find_date
from lob_gym.data.formats import FoundFile
from lob_gym.data.io.file import File

KINDS = {
    "updates": "is_snapshot",
    "deep": "asks_5_price",
    "shallow": "asks_0_price",
    "quotes": "ask_price",
    "trades": "amount",
}
"""Each kind of file, the richest book first, with a column that those after it lack."""
_STANDARD_NAME = re.compile(
    r"[a-z0-9-]+_(?:incremental_book_L2|book_snapshot_\d+|book_ticker|quotes|trades)"
    r"_(?P<date>[\d-]{10})_(?P<symbol>\S+)"
)
_GROUPED_SYMBOLS = ("SPOT", "FUTURES", "PERPETUALS", "OPTIONS", "COMBOS")
"""The names of files that hold many symbols."""


class NamedDay(NamedTuple):
    """The symbol and the date in a file's name."""

    symbol: str
    date: str


def read_named_day(file: File) -> NamedDay | None:
    """Read a name that Tardis's client gives to one symbol's day. Any other name gives ``None``."""
    match = _STANDARD_NAME.fullmatch(file.stem)
    if not match or not find_date(match["date"]) or match["symbol"] in _GROUPED_SYMBOLS:
        return None
    return NamedDay(match["symbol"].upper(), match["date"])


def get_kind(item: FoundFile) -> str:
    """Return which of ``KINDS`` a file is."""
    return item.role.split()[1]


def rank_kind(item: FoundFile) -> int:
    """Return the place of a file's kind in ``KINDS``, so that the richest book ranks lowest."""
    return list(KINDS).index(get_kind(item))


def get_exchange(item: FoundFile) -> str:
    """Return the exchange that a file is of."""
    return item.role.split(" ", 2)[2]
