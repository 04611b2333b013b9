"""From an instrument's own prices and sizes to integers, losing nothing that a tape can hold."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import float32
from lob_gym.data.builder import records as feed
from lob_gym.data.builder.conventions import MAX_INT32, US_PRICE_SCALE
from lob_gym.data.layout import MAX_SIZE
from lob_gym.errors import DataError
from lob_gym.jit import Array, inline, kernel

_MOST_DECIMALS = 15
_QUOTED = 0
_TRADED = 1
_SIZES = 2
_TRADED_SIZES = 3
_COLUMNS = {_QUOTED: "price", _TRADED: "price", _SIZES: "size", _TRADED_SIZES: "size"}
"""What is scanned apart, because a book and its trades can come from different tables."""
_SAMPLE_ROWS = 10_000
_SCAN = np.dtype([("scale", np.float64), ("largest", np.float64)])


def to_exact(
    parts: list[NDArray[Any]], us_stock: bool, tick: float | None, size_step: float | None
) -> tuple[int, float]:
    """Rewrite ``RECORD`` rows as ``EXACT`` ones, in place.

    Returns:
        Integer price units in one unit of currency, and the quantity of one integer size unit.
    """
    scans = [_scan_recovering(part) for part in parts]
    scans.append(_scanned(feed.records(np.zeros(1), feed.LEVEL, 0, tick or 0, size_step or 0)))
    scan = np.zeros(len(_COLUMNS), _SCAN)
    for field in ("scale", "largest"):
        scan[field] = np.max([found[field] for found in scans], axis=0)
    sample = parts[0][:: 1 + len(parts[0]) // _SAMPLE_ROWS]
    prices = sample["price"][(sample["price"] > 0) & (sample["size"] > 0)]
    middle = float(np.median(prices)) if len(prices) else 1.0
    # An order too far off to fit is left out, but the market itself must fit, wherever it goes in the day.
    highest = max(1.5 * middle, min(1.1 * scan[_TRADED]["largest"], 20 * middle))
    scale = _price_scale(parts, int(scan[_QUOTED]["scale"]), int(scan[_TRADED]["scale"]), highest, us_stock)

    units = scan["scale"][[_SIZES, _TRADED_SIZES]].max()
    largest = scan["largest"][[_SIZES, _TRADED_SIZES]].max()
    if size_step:
        for part in parts:
            steps = part["size"][part["size"] > 0] / size_step
            if (off := np.flatnonzero(np.abs(steps - np.rint(steps)) > 1e-6 + 1e-12 * steps)).size:
                raise DataError(
                    f"a size of {steps[off[0]] * size_step:.12g} is no multiple of size_step, {size_step:g}"
                )
    while (
        units > 1 and units * largest >= MAX_SIZE
    ):  # sizes that a division has given more digits than a float holds
        units /= 10
    if largest >= MAX_SIZE:
        raise DataError(f"a size of {largest:.6g} is above the limit of {MAX_SIZE:.6g}")
    step = size_step if size_step and size_step < 1 else float(f"{1 / units:.0e}")
    for part in parts:
        _convert(part, part.view(feed.EXACT), float(scale), 1 / step if step == size_step else units)
    return scale, step


def _scanned(records: NDArray[Any]) -> NDArray[Any]:
    """The scale that makes each of ``_COLUMNS`` whole, and its largest value."""
    scan = np.zeros(len(_COLUMNS), _SCAN)
    scan["scale"] = 1
    _scan(records, scan)
    return scan


def _scan_recovering(records: NDArray[Any]) -> NDArray[Any]:
    """As :func:`_scanned`, once any float32 values have been given their true decimals in place."""
    scan = _scanned(records)
    changed = False
    for column, field in _COLUMNS.items():
        scale = float(scan[column]["scale"])
        if not float32.may_be_widened(scale, scan[column]["largest"]):
            continue
        sample = records[:: 1 + len(records) // _SAMPLE_ROWS]
        sampled = np.unique(sample[field][_rows_of(sample, column)])
        if len(sampled) >= 50 and float32.recover(sampled, scale) is None:
            continue
        rows = _rows_of(records, column)
        values = records[field][rows]
        distinct = np.unique(values)
        recovered = float32.recover(distinct, scale)
        if recovered is not None:
            if column == _QUOTED:
                float32.refuse_lost_tick(recovered, float(np.median(values)))
            records[field][rows] = recovered[np.searchsorted(distinct, values)]
            changed = True
    return _scanned(records) if changed else scan


def _rows_of(records: NDArray[Any], column: int) -> NDArray[np.bool_]:
    """Which records have a value in one of ``_COLUMNS``."""
    traded = (records["action"] >= feed.TAKE) & (records["action"] <= feed.CROSS)
    return np.asarray((traded == (column in (_TRADED, _TRADED_SIZES))) & (records[_COLUMNS[column]] > 0))


def _price_scale(parts: list[NDArray[Any]], quoted: int, traded: int, highest: float, us_stock: bool) -> int:
    """The usual 10,000 if it will do, or else a finer or coarser grid that holds every order's price."""
    exact = max(quoted, traded)
    usual = US_PRICE_SCALE if us_stock and quoted < 10**_MOST_DECIMALS and highest < 1e6 else 0
    for scale in (usual, max(exact, US_PRICE_SCALE), exact, max(quoted, US_PRICE_SCALE), quoted):
        if 0 < highest * scale < MAX_INT32:
            return scale
    prices = np.concatenate(
        [part["price"][(part["action"] < feed.FILL) | (part["action"] > feed.CLEAR)] for part in parts]
    )
    whole = np.rint(prices[(prices > 0) & (prices < highest)] * quoted)
    if highest * quoted < 2**62:
        scale = quoted // math.gcd(
            int(np.gcd.reduce(whole.astype(np.int64))), quoted
        )  # 64ths of a point, say
        if highest * scale < MAX_INT32:
            return scale
    raise DataError(
        f"prices near {highest / 1.5:.10g} have more than the 9 digits that a tape holds; they must be in the "
        "instrument's own units, and rounded to its tick"
    )


@inline
def _note(scan: Array, value: float) -> None:
    """Raise the scale until the value is whole, to within what arithmetic on floats leaves behind."""
    scan.largest = max(scan.largest, value)
    while scan.scale < 10.0**_MOST_DECIMALS:
        scaled = value * scan.scale
        if abs(scaled - np.rint(scaled)) <= min(1e-11 * scaled, 1e-3):
            return
        scan.scale *= 10


@kernel
def _scan(records: Array, scan: Array) -> None:
    for row in range(len(records)):
        record = records[row]
        traded = feed.TAKE <= record.action <= feed.CROSS
        if record.price > 0:
            _note(scan[_TRADED if traded else _QUOTED], record.price)
        if record.size > 0:
            _note(scan[_TRADED_SIZES if traded else _SIZES], record.size)


@kernel
def _convert(records: Array, exact: Array, price_scale: float, size_scale: float) -> None:
    for row in range(len(records)):
        price, size = records[row].price, records[row].size
        exact[row].price = np.floor(min(price * price_scale, 2.0**62) + 0.500001) if price > 0 else 0
        exact[row].size = max(1, np.rint(size * size_scale)) if size > 0 else feed.ALL if size < 0 else 0
