"""Means, intervals and tests over blocks of time. Overlapping episodes are not independent; blocks nearly are."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

FEWEST_BLOCKS = 10
ALPHA = 0.05
POWER = 0.8
SMALLEST_GAIN = 0.001
"""In bps. An agent that leaves a constant action in a handful of episodes can gain next to nothing, steadily."""
_ROUNDING = 1e-12
_HALVINGS = 50


@dataclass(frozen=True)
class Estimate:
    """A mean with its standard error, which is ``None`` when there is only one block."""

    mean: float
    error: float | None
    blocks: int

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% interval. Costs take few values, so too few blocks can agree by chance."""
        if self.error is None or self.blocks < FEWEST_BLOCKS:
            return None
        return self.error * self._quantile(1 - ALPHA / 2)

    @property
    def p_gain(self) -> float:
        """The paired test: the one-sided p-value of the claim that the true mean is above ``SMALLEST_GAIN``."""
        excess = self.mean - SMALLEST_GAIN
        if self.error is None or self.blocks < FEWEST_BLOCKS or abs(excess) < _ROUNDING:
            return 1.0
        return self._tail(excess / max(self.error, _ROUNDING))

    @property
    def detectable(self) -> float | None:
        """The smallest true mean that this test would find four times in five."""
        return (
            None if self.error is None else self.error * (self._quantile(1 - ALPHA) + self._quantile(POWER))
        )

    def _quantile(self, share: float) -> float:
        return float(stdtrit(self.blocks - 1, share))

    def _tail(self, errors: float) -> float:
        """Give the chance that noise alone puts the mean this many standard errors above the truth."""
        return float(stdtr(self.blocks - 1, -errors))

    def __neg__(self) -> Self:
        return replace(self, mean=-self.mean)

    def __format__(self, spec: str) -> str:
        spec = spec or ".3f"
        margin = "?" if self.margin is None else format(self.margin, spec.lstrip("+"))
        return f"{self.mean + 0.0:{spec}} ± {margin}"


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

    def _quantile(self, share: float) -> float:
        margins = [noise.error * float(stdtrit(noise.freedom, share)) for noise in self.noises]
        return math.hypot(*margins) / math.hypot(*(noise.error for noise in self.noises))

    def _tail(self, errors: float) -> float:
        # The tail lies between those of the noises' own t-distributions, and is found by halving that range.
        tails = [float(stdtr(noise.freedom, -abs(errors))) for noise in self.noises]
        low = min(tails)
        high = max(tails)
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if self._quantile(1 - max(middle, _ROUNDING)) > abs(errors):
                low = middle
            else:
                high = middle
        return high if errors > 0 else 1 - high


def over_seeds(found: Estimate, seed_means: ArrayLike) -> Estimate:
    """Widen an estimate over blocks of time by the variance between an agent's seeds.

    Noise that is peculiar to one seed in one block is in both parts, so the result errs on the wide side.

    Args:
        found: of values that are averaged over the seeds.
        seed_means: the mean of each seed alone. With one seed, or with equal ones, the estimate stays as it is.
    """
    means = np.asarray(seed_means, np.float64)
    if found.error is None or np.ptp(means) < _ROUNDING:
        return found
    earlier = found.noises if isinstance(found, SeededEstimate) else (Noise(found.error, found.blocks - 1),)
    seeds = Noise(float(means.std(ddof=1)) / math.sqrt(len(means)), len(means) - 1)
    return SeededEstimate(found.mean, math.hypot(found.error, seeds.error), found.blocks, (*earlier, seeds))


def block_means(values: ArrayLike, blocks: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The mean and the size of each block that has any values, in the blocks' order."""
    _, numbers, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
    return np.bincount(numbers, np.asarray(values, np.float64)) / sizes, sizes.astype(np.int64)


def from_blocks(means: ArrayLike, sizes: ArrayLike) -> Estimate:
    """The overall mean, with the error of a t-test on the blocks' means.

    Blocks of unequal size count as fewer, by the corrections of Bell and McCaffrey (2002).
    """
    values, weights = np.asarray(means, np.float64), np.asarray(sizes, np.float64) / np.sum(sizes)
    mean = float(weights @ values)
    if len(values) < 2:
        return Estimate(mean, None, 1)
    covariance = np.eye(len(values)) - weights - weights[:, None] + weights @ weights  # of the residuals
    scales = weights / np.sqrt(covariance.diagonal())
    scaled = covariance * scales * scales[:, None]
    freedom = scaled.trace() ** 2 / np.sum(scaled**2)
    return Estimate(mean, math.hypot(*(scales * (values - mean))), round(freedom) + 1)


def estimate(values: ArrayLike, blocks: ArrayLike) -> Estimate:
    """The mean of per-episode values. For a paired comparison, pass the differences."""
    return from_blocks(*block_means(values, blocks))
