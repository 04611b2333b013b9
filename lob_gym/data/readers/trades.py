"""Reads the trades in a table, as the user's own files and Tardis's have them."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.records import make_records
from lob_gym.data.io.blocks import BOOLEAN_CODES, Block, Column

_SIDES = {"buy": 1, "sell": -1, "unknown": 0, "": 0}
_OPTIONAL_HEADINGS = {"id": ("trade_id", "id"), "rpi": ("rpi", "is_rpi", "is_rpi_trade", "isrpitrade")}


def find_optional_columns(header: list[str]) -> dict[str, Column]:
    """Find the column of a trade's own id, and the one that marks retail price improvement (RPI), where they exist."""
    columns = {}
    for name, headings in _OPTIONAL_HEADINGS.items():
        positions = [header.index(heading) for heading in headings if heading in header]
        if positions:
            columns[name] = Column(positions[0], pl.String, optional=True)
    return columns


def read_trades(
    block: Block, times_ns: NDArray[np.int64], size_column: str, received_ns: ArrayLike = 0
) -> NDArray[Any]:
    """Make a record of each row. An RPI trade met an order that the book does not show, so it is only a ``PRINT``."""
    names = block.frame.columns
    sides = block.read_codes("side", _SIDES) if "side" in names else 0
    prices = block.read_amounts("price")
    records = make_records(
        times_ns, actions.TRADE, sides, prices, block.read_amounts(size_column), received_ns
    )
    if "rpi" in names:
        records["action"][block.read_codes("rpi", BOOLEAN_CODES) == 1] = actions.PRINT
    if "id" in names:
        records["id"] = _hash_trades(block, size_column)
    return records


def _hash_trades(block: Block, size_column: str) -> NDArray[np.int64]:
    """Give each trade a number that it shares only with its repeats, or 0.

    A column named ``id`` can also number the rows of each file, or name an order or the instrument. The price and
    size are therefore part of the number, and an id that trades of several prices or sizes share is not used.
    """
    ids = block.read_ids("id")
    trades = pl.DataFrame([ids, block.frame["price"], block.frame[size_column]])
    hashes = trades.hash_rows().reinterpret(signed=True)
    is_usable = ids.is_not_null()
    are_rising = not ids.has_nulls() and (np.diff(ids.to_numpy()) > 0).all()  # a quick proof that all differ
    if not are_rising and ids.n_unique() < len(ids):
        names_one_trade = pl.col("hash").n_unique().over("id") == 1
        is_usable &= trades.with_columns(hash=hashes).select(names_one_trade).to_series()
    return np.where(is_usable.to_numpy(), hashes.to_numpy(), 0)
