"""Recovers prices and sizes that were once kept as float32, in which 61715.21 becomes 61715.2109375."""

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import DataError

_PROOF_DIGITS = 4
"""Values are taken for float32 once the odds that they fit one by chance are below ten to the minus this."""
_FINEST_BINARY_STEP = 2.0**-10
"""Bond futures move in halves of halves of a point, which a float32 holds exactly with bits to spare."""
_SPARE_BITS = 6
_NEAR_SHARE = 0.1
"""Prices further than this share from the median say nothing about the tick."""


def may_be_widened(scale: float, largest: float) -> bool:
    """Say whether values up to ``largest``, which are whole at this scale, have more digits than a float32 holds."""
    return scale > 1 and scale * largest > 2**23


def recover(values: NDArray[np.float64], scale: float) -> NDArray[np.float64] | None:
    """Find the decimals that float32 values stood for.

    Args:
        values: Distinct prices, or distinct sizes, above zero.
        scale: The power of ten that makes them all whole. Text may have kept only some of a float's digits.

    Returns:
        The shortest decimal for each value, or ``None`` if nothing shows that they were float32.
    """
    as_float32 = np.minimum(values, np.finfo(np.float32).max / 2).astype(np.float32)
    errors = np.abs(values - as_float32)
    is_exact = errors <= 1e-14 * values
    all_fit_as_text = bool((is_exact | (errors <= 0.5 / scale)).all())
    fits = is_exact | all_fit_as_text
    rows = np.flatnonzero(fits & (values % 1 != 0))
    spacing = np.spacing(as_float32[rows]).astype(np.float64)
    binary_steps = np.maximum(_FINEST_BINARY_STEP, spacing * 2**_SPARE_BITS)
    if not (values[rows] % binary_steps).any():
        return None

    shortest = as_float32[rows].astype(str).astype(np.float64)
    is_evidence = (shortest != values[rows]) | ~is_exact[rows]
    evidence_digits = np.log10(np.maximum(spacing[is_evidence] * scale, 1))
    # Not all fit where files of both widths are joined. But among many values, a few also fit by chance.
    chance_digits = np.log10(len(values) / np.count_nonzero(fits))
    if (evidence_digits - chance_digits).sum() < _PROOF_DIGITS:
        return None
    recovered = values.copy()
    recovered[rows] = shortest
    return recovered


def refuse_lost_tick(prices: NDArray[np.float64], median_price: float) -> None:
    """Refuse recovered prices near the median whose decimals are finer than the steps of a float32."""
    prices = prices[np.abs(prices - median_price) <= _NEAR_SHARE * median_price]
    as_float32 = prices.astype(np.float32)
    spacing = np.spacing(as_float32).astype(np.float64)
    finest_decimals = 10 ** np.ceil(np.log10(spacing))
    steps = prices / finest_decimals
    is_lost = (np.abs(steps - np.rint(steps)) > 1e-6) & (as_float32 != prices)
    if is_lost.any():
        raise DataError(
            f"its prices have been saved as float32, which near {median_price:.7g} moves in steps of "
            f"{spacing[is_lost][0]:.3g} and cannot hold their tick; save them again from the source, as float64"
        )
