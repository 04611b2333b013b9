"""The trades of a table, as your own files and Tardis's have them."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from lob_gym.data.builder import records as feed
from lob_gym.data.io.rows import FLAGS, Block, Column

_SIDES = {"buy": 1, "sell": -1, "unknown": 0, "": 0}
_HEADINGS = {"id": ("trade_id", "id"), "rpi": ("rpi", "is_rpi", "is_rpi_trade", "isrpitrade")}


def optional_columns(header: list[str]) -> dict[str, Column]:
    """Where a table has a trade's own id, and the mark of a retail price improvement (RPI) trade."""
    columns = {}
    for key, headings in _HEADINGS.items():
        positions = [header.index(heading) for heading in headings if heading in header]
        if positions:
            columns[key] = Column(positions[0], pl.String, optional=True)
    return columns


def trade_records(block: Block, times: NDArray[np.int64], size_column: str) -> NDArray[Any]:
    """A record for each row. An RPI trade met an order that the book does not show, so it is only a print."""
    names = block.frame.columns
    side = block.coded("side", _SIDES) if "side" in names else 0
    rows = feed.records(times, feed.TRADE, side, block.amounts("price"), block.amounts(size_column))
    if "rpi" in names:
        rows["action"][block.coded("rpi", FLAGS) == 1] = feed.PRINT
    if "id" in names:
        rows["id"] = _trade_ids(block, size_column)
    return rows


def _trade_ids(block: Block, size_column: str) -> NDArray[np.int64]:
    """A number that a trade shares only with its repeats, or 0.

    A column named ``id`` can also number the rows of each file, or name an order or the instrument. The price and
    size are therefore part of the number, and an id that trades of several prices or sizes share is not used.
    """
    ids = block.ids("id")
    trades = pl.DataFrame([ids, block.frame["price"], block.frame[size_column]])
    numbers = trades.hash_rows().reinterpret(signed=True)
    usable = ids.is_not_null()
    rising = not ids.has_nulls() and (np.diff(ids.to_numpy()) > 0).all()
    if not rising and ids.n_unique() < len(ids):
        usable &= trades.with_columns(number=numbers).select(pl.col("number").n_unique().over("id") == 1)[
            :, 0
        ]
    return np.where(usable.to_numpy(), numbers.to_numpy(), 0)
