"""Means, intervals and tests over blocks of time. Overlapping episodes are not independent, but blocks nearly are."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

FEWEST_BLOCKS = 10
"""With fewer there is no interval and no test: costs take few values, so a few blocks can agree by chance."""
ALPHA = 0.05
POWER = 0.8
SMALLEST_GAIN = 0.001
"""In bps. An agent that departs from a constant action in a handful of episodes can gain next to nothing, steadily."""
_ROUNDING = 1e-12
_BISECTIONS = 50


@dataclass(frozen=True)
class Estimate:
    """A mean over blocks of time, with its uncertainty. An f-string shows it as ``mean ± margin``.

    Attributes:
        mean: The mean of all the values.
        error: Its standard error; ``None`` if there is only one block.
        blocks: The effective number of blocks, which is lower than their count if their sizes differ.
    """

    mean: float
    error: float | None
    blocks: int

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% interval; ``None`` with fewer than ten blocks."""
        if self.error is None or self.blocks < FEWEST_BLOCKS:
            return None
        return self.error * self._quantile(1 - ALPHA / 2)

    @property
    def p_gain(self) -> float:
        """The one-sided p-value of the claim that the true mean is above 0.001; 1 with fewer than ten blocks."""
        excess = self.mean - SMALLEST_GAIN
        if self.error is None or self.blocks < FEWEST_BLOCKS or abs(excess) < _ROUNDING:
            return 1.0
        return self._tail(excess / max(self.error, _ROUNDING))

    @property
    def detectable(self) -> float | None:
        """The smallest true mean that the test would find four times in five; ``None`` with one block."""
        if self.error is None:
            return None
        return self.error * (self._quantile(1 - ALPHA) + self._quantile(POWER))

    def _quantile(self, probability: float) -> float:
        """Give a quantile of the mean's noise, in standard errors."""
        return float(stdtrit(self.blocks - 1, probability))

    def _tail(self, errors: float) -> float:
        """Give the chance that noise alone puts the mean this many standard errors above the truth."""
        return float(stdtr(self.blocks - 1, -errors))

    def __neg__(self) -> Self:
        return replace(self, mean=-self.mean)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        mean = self.mean + 0.0  # which turns -0.0 into 0.0
        margin = "?" if self.margin is None else format(self.margin, spec.lstrip("+"))
        return f"{mean:{spec}} ± {margin}"


class Noise(NamedTuple):
    """One source of an estimate's error: its standard error, and the degrees of freedom with which that is known."""

    error: float
    freedom: int


@dataclass(frozen=True)
class SeededEstimate(Estimate):
    """A mean over blocks of time and over seeds. Its ``error`` is that of all of its ``noises`` together.

    Each noise gets the t-quantile of its own degrees of freedom, and their margins add in squares. One pooled number of
    degrees of freedom, as in Welch's test, gives too narrow an interval when two or three seeds agree by chance.
    """

    noises: tuple[Noise, ...]

    def _quantile(self, probability: float) -> float:
        margins = [noise.error * float(stdtrit(noise.freedom, probability)) for noise in self.noises]
        errors = [noise.error for noise in self.noises]
        return math.hypot(*margins) / math.hypot(*errors)

    def _tail(self, errors: float) -> float:
        # The tail lies between those of the noises' own t-distributions, and is found by bisection.
        tails = [float(stdtr(noise.freedom, -abs(errors))) for noise in self.noises]
        low = min(tails)
        high = max(tails)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if self._quantile(1 - max(middle, _ROUNDING)) > abs(errors):
                low = middle
            else:
                high = middle
        return high if errors > 0 else 1 - high


def over_seeds(over_blocks: Estimate, seed_means: ArrayLike) -> Estimate:
    """Widen an estimate over blocks of time by the variance between an agent's seeds.

    Noise that is peculiar to one seed in one block is in both parts, so the result errs on the wide side.

    Args:
        over_blocks: The estimate from values that are averaged over the seeds.
        seed_means: The mean of each seed alone. With one seed, or with equal ones, the estimate stays as it is.
    """
    means = np.asarray(seed_means, np.float64)
    if over_blocks.error is None or np.ptp(means) < _ROUNDING:
        return over_blocks
    if isinstance(over_blocks, SeededEstimate):
        noises = over_blocks.noises
    else:
        noises = (Noise(over_blocks.error, over_blocks.blocks - 1),)
    seed_noise = Noise(float(means.std(ddof=1)) / math.sqrt(len(means)), len(means) - 1)
    error = math.hypot(over_blocks.error, seed_noise.error)
    return SeededEstimate(over_blocks.mean, error, over_blocks.blocks, (*noises, seed_noise))


def block_means(values: ArrayLike, blocks: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Give the mean and the size of each block that has any values, in the order of the blocks' numbers."""
    _, block_of_value, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    sums = np.bincount(block_of_value, np.asarray(values, np.float64))
    return sums / sizes, sizes.astype(np.int64)


def from_blocks(means: ArrayLike, sizes: ArrayLike) -> Estimate:
    """Estimate the overall mean from each block's mean and size, with the error of a t-test on those means.

    Blocks of unequal size count as fewer, by the corrections of Bell and McCaffrey (2002).
    """
    values = np.asarray(means, np.float64)
    weights = np.asarray(sizes, np.float64) / np.sum(sizes)
    mean = float(weights @ values)
    if len(values) < 2:
        return Estimate(mean, None, 1)
    residual_covariance = np.eye(len(values)) - weights - weights[:, None] + weights @ weights
    scales = weights / np.sqrt(residual_covariance.diagonal())
    error = math.hypot(*(scales * (values - mean)))
    scaled_covariance = residual_covariance * scales * scales[:, None]
    freedom = scaled_covariance.trace() ** 2 / np.sum(scaled_covariance**2)
    return Estimate(mean, error, round(freedom) + 1)


def estimate(values: ArrayLike, blocks: ArrayLike) -> Estimate:
    """Estimate the mean of per-episode values, treating only their blocks as independent.

    Args:
        values: One for each episode. For a paired comparison, pass the differences.
        blocks: The number of each episode's block, such as ``episodes["block"]``.

    Returns:
        The mean, with its standard error, its margin and its test.

    Example:
        >>> import numpy as np
        >>> from lob_gym.evaluation import estimate
        >>> gain = estimate(np.linspace(0, 1, 100), np.arange(100) // 10)
        >>> print(f"{gain:.2f}", gain.p_gain < 0.05)
        0.50 ± 0.22 True
    """
    return from_blocks(*block_means(values, blocks))
