"""Recover prices and sizes that were once kept as float32, in which 61715.21 becomes 61715.2109375."""

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import DataError

_PROOF_DIGITS = 4
"""Values are taken for float32 once the odds that they fit one by chance are below ten to the minus this."""
_FINEST_BINARY_STEP = 2.0**-10
"""Bond futures move in halves of halves of a point, which a float32 holds exactly with bits to spare."""
_SPARE_BITS = 6
_NEAR = 0.1


def may_be_widened(scale: float, largest: float) -> bool:
    """Whether values up to ``largest``, which are whole at this scale, have more digits than a float32 holds."""
    return scale > 1 and scale * largest > 2**23


def recover(values: NDArray[np.float64], scale: float) -> NDArray[np.float64] | None:
    """Find the decimals that float32 values stood for.

    Args:
        values: distinct prices, or distinct sizes, above zero.
        scale: the power of ten that makes them all whole. Text may have kept only some of a float's digits.

    Returns:
        The shortest decimal for each value, or ``None`` if nothing shows that they were float32.
    """
    narrow = np.minimum(values, np.finfo(np.float32).max / 2).astype(np.float32)
    error = np.abs(values - narrow)
    exact = error <= 1e-14 * values
    all_fit = bool((exact | (error <= 0.5 / scale)).all())
    rows = np.flatnonzero((exact | all_fit) & (values % 1 != 0))
    spacing = np.spacing(narrow[rows]).astype(np.float64)
    if not (values[rows] % np.maximum(_FINEST_BINARY_STEP, spacing * 2**_SPARE_BITS)).any():
        return None
    shortest = narrow[rows].astype(str).astype(np.float64)
    telling = (shortest != values[rows]) | ~exact[rows]
    digits = np.log10(np.maximum(spacing[telling] * scale, 1))
    # Not all fit where files of both widths are joined. But among many values, a few also fit by chance.
    chance_digits = np.log10(len(values) / np.count_nonzero(exact | all_fit))
    if (digits - chance_digits).sum() < _PROOF_DIGITS:
        return None
    recovered = values.copy()
    recovered[rows] = shortest
    return recovered


def refuse_lost_tick(prices: NDArray[np.float64], middle: float) -> None:
    """Refuse recovered prices near ``middle`` whose decimals are finer than the steps of a float32."""
    prices = prices[np.abs(prices - middle) <= _NEAR * middle]
    narrow = prices.astype(np.float32)
    spacing = np.spacing(narrow).astype(np.float64)
    steps = prices / 10 ** np.ceil(np.log10(spacing))
    lost = (np.abs(steps - np.rint(steps)) > 1e-6) & (narrow != prices)
    if lost.any():
        raise DataError(
            f"its prices have been saved as float32, which near {middle:.7g} moves in steps of "
            f"{spacing[lost][0]:.3g} and cannot hold their tick; save them again from the source, as float64"
        )
