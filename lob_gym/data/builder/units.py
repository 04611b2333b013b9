"""Converts an instrument's own prices and sizes to integers, losing nothing that a tape can hold.

A *scale* is the number by which values are multiplied to make them whole.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import actions, float32
from lob_gym.data.builder.conventions import MAX_INT32, US_PRICE_SCALE
from lob_gym.data.builder.records import EXACT, WHOLE_ORDER, make_records
from lob_gym.data.layout import MAX_SIZE
from lob_gym.errors import DataError
from lob_gym.jit import Array, inline, kernel

_MOST_DECIMALS = 15
_SAMPLE_ROWS = 10_000

# Four series of values are scanned apart, because a book and its trades can come from different tables.
_BOOK_PRICES = 0
_TRADE_PRICES = 1
_BOOK_SIZES = 2
_TRADE_SIZES = 3
_SERIES_FIELDS = {_BOOK_PRICES: "price", _TRADE_PRICES: "price", _BOOK_SIZES: "size", _TRADE_SIZES: "size"}
_SCAN = np.dtype([("scale", np.float64), ("largest", np.float64)])
"""What a scan finds for one series: the power of ten that makes it whole, and its largest value."""


def convert_to_exact(
    parts: list[NDArray[Any]], is_us_stock: bool, tick: float | None, size_step: float | None
) -> tuple[int, float]:
    """Rewrite ``RECORD`` rows as ``EXACT`` ones, in place.

    Args:
        parts: Arrays that must share their units. The first holds the day's own records.
        is_us_stock: Whether prices should be in the usual 10,000ths of a dollar.
        tick: The step of prices, if the user stated it.
        size_step: The step of sizes, if the user stated it.

    Returns:
        The number of integer price units in one unit of currency, and the quantity of one integer size unit.
    """
    scans = [_recover_and_scan(part) for part in parts]
    scans.append(_scan(make_records(np.zeros(1), actions.LEVEL, 0, tick or 0, size_step or 0)))
    scan = np.zeros(len(_SERIES_FIELDS), _SCAN)
    for field in ("scale", "largest"):
        scan[field] = np.max([part_scan[field] for part_scan in scans], axis=0)

    price_scale = _choose_price_scale(parts, scan, is_us_stock)
    if size_step:
        _check_size_step(parts, size_step)
    size_scale = _choose_size_scale(scan)
    step = size_step if size_step and size_step < 1 else float(f"{1 / size_scale:.0e}")
    if step == size_step:
        size_scale = 1 / step
    for part in parts:
        _multiply_out(part, part.view(EXACT), float(price_scale), size_scale)
    return price_scale, step


def _sample(records: NDArray[Any]) -> NDArray[Any]:
    return records[:: 1 + len(records) // _SAMPLE_ROWS]


def _scan(records: NDArray[Any]) -> NDArray[Any]:
    """Return a ``_SCAN`` row for each series."""
    scan = np.zeros(len(_SERIES_FIELDS), _SCAN)
    scan["scale"] = 1
    _scan_records(records, scan)
    return scan


def _recover_and_scan(records: NDArray[Any]) -> NDArray[Any]:
    """Scan the records, once any float32 values have been given their true decimals in place."""
    scan = _scan(records)
    has_changed = False
    for series in _SERIES_FIELDS:
        scale = float(scan[series]["scale"])
        if float32.may_be_widened(scale, scan[series]["largest"]):
            has_changed |= _recover_float32(records, series, scale)
    return _scan(records) if has_changed else scan


def _recover_float32(records: NDArray[Any], series: int, scale: float) -> bool:
    """Give a series its true decimals if it was once float32, and say whether it was."""
    field = _SERIES_FIELDS[series]
    sample = _sample(records)
    sampled_values = np.unique(sample[field][_mark_series(sample, series)])
    if len(sampled_values) >= 50 and float32.recover(sampled_values, scale) is None:
        return False
    in_series = _mark_series(records, series)
    values = records[field][in_series]
    distinct = np.unique(values)
    recovered = float32.recover(distinct, scale)
    if recovered is None:
        return False
    if series == _BOOK_PRICES:
        float32.refuse_lost_tick(recovered, float(np.median(values)))
    records[field][in_series] = recovered[np.searchsorted(distinct, values)]
    return True


def _mark_series(records: NDArray[Any], series: int) -> NDArray[np.bool_]:
    """Mark the records that have a value in a series."""
    is_trade = (records["action"] >= actions.EXECUTION) & (records["action"] <= actions.CROSS)
    is_right_kind = is_trade if series in (_TRADE_PRICES, _TRADE_SIZES) else ~is_trade
    return np.asarray(is_right_kind & (records[_SERIES_FIELDS[series]] > 0))


def _estimate_highest_price(records: NDArray[Any], highest_trade: float) -> float:
    """Estimate the highest price that must fit. An order too far off is left out, but the market itself must fit."""
    sample = _sample(records)
    prices = sample["price"][(sample["price"] > 0) & (sample["size"] > 0)]
    median = float(np.median(prices)) if len(prices) else 1.0
    return max(1.5 * median, min(1.1 * highest_trade, 20 * median))


def _choose_price_scale(parts: list[NDArray[Any]], scan: NDArray[Any], is_us_stock: bool) -> int:
    """Choose the usual 10,000 if it will do, or else a finer or coarser scale that holds every order's price."""
    highest = _estimate_highest_price(parts[0], scan[_TRADE_PRICES]["largest"])
    book_scale = int(scan[_BOOK_PRICES]["scale"])
    exact_scale = max(book_scale, int(scan[_TRADE_PRICES]["scale"]))
    candidates = [max(exact_scale, US_PRICE_SCALE), exact_scale, max(book_scale, US_PRICE_SCALE), book_scale]
    if is_us_stock and book_scale < 10**_MOST_DECIMALS and highest < 1e6:
        candidates.insert(0, US_PRICE_SCALE)
    for scale in candidates:
        if 0 < highest * scale < MAX_INT32:
            return scale

    # No power of ten fits, but the prices may be fractions such as 64ths of a point.
    if highest * book_scale < 2**62:
        scale = book_scale // math.gcd(_find_common_factor(parts, book_scale, highest), book_scale)
        if highest * scale < MAX_INT32:
            return scale
    raise DataError(
        f"prices near {highest / 1.5:.10g} have more than the 9 digits that a tape holds; they must be in the "
        "instrument's own units, and rounded to its tick"
    )


def _find_common_factor(parts: list[NDArray[Any]], scale: int, highest: float) -> int:
    """Find the greatest common divisor of the book's prices below ``highest``, once they are scaled."""
    book_prices = []
    for part in parts:
        is_book = (part["action"] < actions.FILL) | (part["action"] > actions.CLEAR)
        book_prices.append(part["price"][is_book])
    prices = np.concatenate(book_prices)
    scaled = np.rint(prices[(prices > 0) & (prices < highest)] * scale)
    return int(np.gcd.reduce(scaled.astype(np.int64)))


def _check_size_step(parts: list[NDArray[Any]], size_step: float) -> None:
    for part in parts:
        steps = part["size"][part["size"] > 0] / size_step
        uneven = np.flatnonzero(np.abs(steps - np.rint(steps)) > 1e-6 + 1e-12 * steps)
        if uneven.size:
            raise DataError(
                f"a size of {steps[uneven[0]] * size_step:.12g} is no multiple of size_step, {size_step:g}"
            )


def _choose_size_scale(scan: NDArray[Any]) -> float:
    """Choose the power of ten that makes every size whole, or a lower one if the largest would not fit."""
    scale = float(scan["scale"][[_BOOK_SIZES, _TRADE_SIZES]].max())
    largest = float(scan["largest"][[_BOOK_SIZES, _TRADE_SIZES]].max())
    if largest >= MAX_SIZE:
        raise DataError(f"a size of {largest:.6g} is above the limit of {MAX_SIZE:.6g}")
    # A division can have given sizes more digits than a float holds.
    while scale > 1 and scale * largest >= MAX_SIZE:
        scale /= 10
    return scale


@inline
def _scan_value(scan: Array, value: float) -> None:
    """Raise the scale until the value is whole, to within what arithmetic on floats leaves behind."""
    scan.largest = max(scan.largest, value)
    while scan.scale < 10.0**_MOST_DECIMALS:
        scaled = value * scan.scale
        if abs(scaled - np.rint(scaled)) <= min(1e-11 * scaled, 1e-3):
            return
        scan.scale *= 10


@kernel
def _scan_records(records: Array, scan: Array) -> None:
    for row in range(len(records)):
        record = records[row]
        is_trade = actions.EXECUTION <= record.action <= actions.CROSS
        if record.price > 0:
            _scan_value(scan[_TRADE_PRICES if is_trade else _BOOK_PRICES], record.price)
        if record.size > 0:
            _scan_value(scan[_TRADE_SIZES if is_trade else _BOOK_SIZES], record.size)


@kernel
def _multiply_out(records: Array, exact: Array, price_scale: float, size_scale: float) -> None:
    """Write each record's price and size into ``exact``, which is a view of the same memory."""
    for row in range(len(records)):
        price = records[row].price
        size = records[row].size
        exact[row].price = np.floor(min(price * price_scale, 2.0**62) + 0.500001) if price > 0 else 0
        if size > 0:
            exact[row].size = max(1, np.rint(size * size_scale))
        elif size < 0:
            exact[row].size = WHOLE_ORDER
        else:
            exact[row].size = 0
