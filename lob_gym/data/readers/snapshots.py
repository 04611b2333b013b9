"""Reads and checks the snapshots of a book in a table, as the user's own files and Tardis's have them."""

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.io.blocks import Block
from lob_gym.data.layout import ASKS, BIDS


def read_snapshots(block: Block, columns: list[str]) -> NDArray[np.float64]:
    """Read an array of [row, half, level, price | size], in which an empty level is (0, 0).

    Args:
        block: The rows to read.
        columns: The price and then the size of each bid level, best first, and then those of the asks.
    """
    frame = block.frame
    price_columns = columns[::2]
    size_columns = columns[1::2]
    for price, size in zip(price_columns, size_columns, strict=True):
        if frame[size].has_nulls():
            block.refuse(frame[size].is_null() & (frame[price] > 0), size, "but its level has a price")
    # A column at a time is checked far quicker than a row at a time, so these are indexed by [half, level, row].
    cells = frame.select(columns).fill_null(0).to_numpy(order="fortran", writable=True).T
    prices, sizes = cells.reshape(2, -1, 2, len(frame)).transpose(2, 0, 1, 3)
    is_empty = sizes == 0
    prices[is_empty] = 0

    _refuse_first(block, sizes < 0, size_columns, "below zero")
    _refuse_first(block, (sizes > 0) & (prices <= 0), price_columns, "but its level has a size")
    _check_level_order(block, prices, is_empty, price_columns)
    is_crossed = (prices[BIDS, 0] > prices[ASKS, 0]) & ~is_empty[BIDS, 0] & ~is_empty[ASKS, 0]
    starts_table = block.row_numbers[0] < 100
    if starts_table and len(frame) >= 20 and is_crossed.mean() > 0.99:
        block.refuse(
            is_crossed, columns[0], "above the ask, as in nearly every row: are the two sides swapped?"
        )
    books: NDArray[np.float64] = np.ascontiguousarray(cells.T).reshape(len(frame), 2, -1, 2)
    return books


def _check_level_order(
    block: Block, prices: NDArray[np.float64], is_empty: NDArray[np.bool_], price_columns: list[str]
) -> None:
    """Refuse a level that is no worse than the one before it, or that follows an empty one."""
    is_unordered = np.zeros_like(is_empty)
    is_unordered[BIDS, 1:] = prices[BIDS, 1:] >= prices[BIDS, :-1]
    is_unordered[ASKS, 1:] = prices[ASKS, 1:] <= prices[ASKS, :-1]
    is_unordered[:, 1:] = (is_unordered[:, 1:] | is_empty[:, :-1]) & ~is_empty[:, 1:]
    if not is_unordered.any():
        return
    is_merged = np.zeros_like(is_empty)
    is_merged[:, 1:] = is_unordered[:, 1:] & (prices[:, 1:] == prices[:, :-1])
    rounded = "as at the level before it: prices have been rounded, or saved as float32"
    _refuse_first(block, is_merged, price_columns, rounded)
    unordered = "out of order: bids must fall and asks rise from the best, with empty levels last"
    _refuse_first(block, is_unordered, price_columns, unordered)


def _refuse_first(block: Block, is_wrong: NDArray[np.bool_], level_columns: list[str], cause: str) -> None:
    """Raise an error for the first wrong level of the first row that has one, given marks by [half, level, row]."""
    if is_wrong.any():
        by_level = is_wrong.reshape(len(level_columns), -1)
        level = int(by_level.T.argmax()) % len(level_columns)
        block.refuse(by_level[level], level_columns[level], cause)
