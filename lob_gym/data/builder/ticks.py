"""Infers the grid that a tape's prices lie on, which on many venues is coarser from some round price up."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.layout import ADD, PRICE, SIZE
from lob_gym.data.tape import Ticks
from lob_gym.errors import DataError

_NEAR_SHARE = 0.1
"""Orders further than this share from the median price say nothing about the tick."""
_ROUND_PRICES = np.outer(10.0 ** np.arange(10), [1, 1.5, 2, 2.5, 3, 4, 5, 7]).ravel().astype(np.int64)
_SURE_CHANCE = 0.01
"""A coarser tick surely holds if prices on the finer one would all lie on it no more often than this."""
_ENOUGH_MOVES = 20
_ROUNDED_GAP_TICKS = 100
"""Best prices that always lie more than so many ticks apart were rounded off their true tick."""


def infer_tick(events: NDArray[Any], book: NDArray[Any], usual_tick: int | None = None) -> int:
    """Infer the one tick that new orders near the market lie on. The venue's usual tick yields only to evidence."""
    prices = _sample_order_prices(events, book)
    if not len(prices):
        return usual_tick or 1
    median = int(np.partition(prices, len(prices) // 2)[len(prices) // 2])
    is_near = np.abs(prices - median) <= _NEAR_SHARE * median
    if len(np.unique(prices[is_near])) > 2:
        prices = prices[is_near]
    tick = _find_common_step(prices)
    if usual_tick is None or np.mean(prices % usual_tick == 0) < 0.9:
        return tick
    is_proven_multiple = tick % usual_tick == 0 and len(np.unique(prices)) >= 20
    return tick if is_proven_multiple else usual_tick


def infer_price_grid(events: NDArray[Any], book: NDArray[Any]) -> Ticks:
    """Infer the tick at each price that the market visits, on a venue whose rules are not known.

    Raises:
        DataError: If the day spans more than two ticks, or its prices were rounded off their tick.
    """
    touch = book[:, :, 0, PRICE]
    moves = touch[np.append(True, (touch[1:] != touch[:-1]).any(axis=1))]
    quotes = np.unique(moves)
    quotes = quotes[quotes > 0].astype(np.int64)
    prices = _sample_order_prices(events, book)
    # In doubt the tick is the coarser one, as a price that cannot exist would put an order first in line.
    boundary = _find_boundary(quotes, prices, max_chance=1.0 if len(moves) >= _ENOUGH_MOVES else _SURE_CHANCE)
    if not boundary:
        tick = infer_tick(events, book)
        if len(quotes) >= _ENOUGH_MOVES and np.diff(quotes).min() > _ROUNDED_GAP_TICKS * tick:
            raise DataError(
                "its best prices lie far apart, but on no common tick, so they were rounded; save them with all their "
                "decimals, such as the eight of 1/256"
            )
        return Ticks(tick, tick, 0)
    quotes_above = quotes[quotes >= boundary]
    quotes_below = quotes[quotes < boundary]
    higher_boundary = _find_boundary(quotes_above, prices, _SURE_CHANCE)
    lower_boundary = _find_boundary(quotes_below, prices[prices < boundary], _SURE_CHANCE)
    if higher_boundary or lower_boundary:
        raise DataError(
            "its tick changes with the price more than once in the day, and a tape holds two ticks; split the day, or "
            "leave it out"
        )
    high_tick = _find_common_step(np.append(quotes_above, prices[prices >= boundary]))
    low_tick = int(np.gcd.reduce(np.append(quotes_below, boundary)))
    return Ticks(high_tick, low_tick, boundary)


def _find_boundary(quotes: NDArray[np.int64], prices: NDArray[np.int64], max_chance: float) -> int:
    """Find the lowest round price from which all orders and best quotes keep to a coarser grid, or return 0.

    Args:
        quotes: The distinct best prices, rising. Only they count as evidence, as deep orders gather at round prices.
        prices: The prices of orders.
        max_chance: The highest probability with which the quotes may keep to that grid by accident.
    """
    if not len(quotes):
        return 0
    for boundary in _ROUND_PRICES[(quotes[0] < _ROUND_PRICES) & (quotes[-1] > _ROUND_PRICES)].tolist():
        above = quotes[quotes > boundary]
        below = quotes[quotes < boundary]
        coarse_tick = math.gcd(boundary, int(np.gcd.reduce(np.append(above, prices[prices > boundary]))))
        fine_tick = math.gcd(coarse_tick, int(np.gcd.reduce(below)))
        is_fine_just_below = (below[-10:] % coarse_tick != 0).any()
        chance = (fine_tick / coarse_tick) ** len(above)
        if is_fine_just_below and chance <= max_chance * (1 + 1e-9):
            return int(boundary)
    return 0


def _sample_order_prices(events: NDArray[Any], book: NDArray[Any]) -> NDArray[np.int64]:
    """Collect the prices of a sample of new orders, and of the first and the last book."""
    sample = events[:: max(1, len(events) // 50_000)]
    added_prices = sample["price"][sample["kind"] == ADD]
    levels = book[[0, -1], :, :10]
    level_prices = levels[..., PRICE][levels[..., SIZE] > 0]
    return np.concatenate([added_prices, level_prices], dtype=np.int64)


def _find_common_step(prices: NDArray[np.int64]) -> int:
    """Find the coarsest grid that holds the commonest prices, and 99% of all."""
    distinct, counts = np.unique(prices, return_counts=True)
    step = 0
    for price in distinct[np.argsort(-counts, kind="stable")].tolist():
        finer_step = math.gcd(step, price)
        if finer_step != step:
            step = finer_step
            # One price alone shows no grid, however common it is.
            if step != price and counts[distinct % step == 0].sum() >= 0.99 * counts.sum():
                break
    return step
