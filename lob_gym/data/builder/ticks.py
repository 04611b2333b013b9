"""The grid that a tape's prices lie on, which on many venues is coarser from some round price up."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import ADD, PRICE, SIZE
from lob_gym.data.tape import Ticks
from lob_gym.errors import DataError

_NEAR = 0.1
"""Orders further than this share from the median price say nothing about the tick."""
_ROUND_PRICES = np.outer(10.0 ** np.arange(10), [1, 1.5, 2, 2.5, 3, 4, 5, 7]).ravel().astype(np.int64)
_SURE = 0.01
"""A coarser tick surely holds if prices on the finer one would all lie on it no more often than this."""
_ENOUGH_MOVES = 20
_ROUNDED = 100


def infer_tick(events: NDArray[Any], book: NDArray[Any], usual: int | None = None) -> int:
    """The grid that new orders near the market lie on. The venue's ``usual`` tick yields only to evidence."""
    prices = _order_prices(events, book)
    if not len(prices):
        return usual or 1
    middle = int(np.partition(prices, len(prices) // 2)[len(prices) // 2])
    near = np.abs(prices - middle) <= _NEAR * middle
    if len(np.unique(prices[near])) > 2:
        prices = prices[near]
    tick = _grid_of(prices)
    if usual is None or np.mean(prices % usual == 0) < 0.9:
        return tick
    return tick if tick % usual == 0 and len(np.unique(prices)) >= 20 else usual


def infer_ticks(events: NDArray[Any], book: NDArray[Any]) -> Ticks:
    """The tick at each price that the market visits, on a venue whose rules are not known.

    Raises:
        DataError: if the day spans more than two ticks, or its prices were rounded off their tick.
    """
    touch = book[:, :, 0, PRICE]
    moves = touch[np.append(True, (touch[1:] != touch[:-1]).any(axis=1))]
    quotes = np.unique(moves)
    quotes = quotes[quotes > 0].astype(np.int64)
    prices = _order_prices(events, book)
    # In doubt the tick is the coarser one, as a price that cannot exist would put an order first in line.
    boundary = _boundary(quotes, prices, 1.0 if len(moves) >= _ENOUGH_MOVES else _SURE)
    if not boundary:
        tick = infer_tick(events, book)
        if len(quotes) >= _ENOUGH_MOVES and np.diff(quotes).min() > _ROUNDED * tick:
            raise DataError(
                "its best prices lie far apart, but on no common tick, so they were rounded; save them with all their "
                "decimals, such as the eight of 1/256"
            )
        return Ticks(tick, tick, 0)
    above = quotes[quotes >= boundary]
    below = quotes[quotes < boundary]
    if _boundary(above, prices, _SURE) or _boundary(below, prices[prices < boundary], _SURE):
        raise DataError(
            "its tick changes with the price more than once in the day, and a tape holds two ticks; split the day, or "
            "leave it out"
        )
    low_tick = int(np.gcd.reduce(np.append(below, boundary)))
    return Ticks(_grid_of(np.append(above, prices[prices >= boundary])), low_tick, boundary)


def _boundary(quotes: NDArray[np.int64], prices: NDArray[np.int64], chance: float) -> int:
    """The lowest round price from which all orders, and the best ``quotes``, keep to a coarser grid; or 0.

    Deep orders gather at round prices on any grid, so only the best quotes count as evidence. They must
    do so by no more than this ``chance``.
    """
    if not len(quotes):
        return 0
    for boundary in _ROUND_PRICES[(quotes[0] < _ROUND_PRICES) & (quotes[-1] > _ROUND_PRICES)].tolist():
        above = quotes[quotes > boundary]
        below = quotes[quotes < boundary]
        coarse = math.gcd(boundary, int(np.gcd.reduce(np.append(above, prices[prices > boundary]))))
        fine = math.gcd(coarse, int(np.gcd.reduce(below)))
        reaches_it = (below[-10:] % coarse != 0).any()
        if reaches_it and (fine / coarse) ** len(above) <= chance * (1 + 1e-9):
            return int(boundary)
    return 0


def _order_prices(events: NDArray[Any], book: NDArray[Any]) -> NDArray[np.int64]:
    """Those of a sample of new orders, and of the first and the last book."""
    sample = events[:: max(1, len(events) // 50_000)]
    shown = book[[0, -1], :, :10]
    added = sample["price"][sample["kind"] == ADD]
    return np.concatenate([added, shown[..., PRICE][shown[..., SIZE] > 0]], dtype=np.int64)


def _grid_of(prices: NDArray[np.int64]) -> int:
    """The coarsest grid that holds the commonest prices, and 99% of all."""
    distinct, counts = np.unique(prices, return_counts=True)
    tick = 0
    for price in distinct[np.argsort(-counts, kind="stable")].tolist():
        finer = math.gcd(tick, price)
        if finer != tick:
            tick = finer
            if counts[distinct % tick == 0].sum() >= 0.99 * counts.sum():
                break
    return tick
