"""Sets of times, each kept as rows of [from, until) that are in order and do not overlap."""

import numpy as np
from numpy.typing import NDArray

NONE = np.zeros((0, 2), np.int64)
NONE.flags.writeable = False


def holds(spans: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Which of the times lie in a span."""
    return np.asarray(np.searchsorted(spans.ravel(), times, "right") % 2 == 1)


def runs(times: NDArray[np.int64], flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The span of each run of set flags. A run that reaches the last time lasts past it."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    at = np.where(edges < len(times), times[np.minimum(edges, len(times) - 1)], times[-1] + 1)
    return at.reshape(-1, 2)


def union(*parts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The times that lie in any row. Here the rows may overlap."""
    rows = np.concatenate(parts)
    starts = np.sort(rows[:, 0])
    ends = np.sort(rows[:, 1])
    apart = np.flatnonzero(starts[1:] > ends[:-1])
    return np.column_stack([np.append(starts[:1], starts[apart + 1]), np.append(ends[apart], ends[-1:])])


def without(spans: NDArray[np.int64], cuts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The times of ``spans`` that lie in none of ``cuts``."""
    if not len(spans) or not len(cuts):
        return spans
    edges = np.unique(np.append(spans, cuts))
    return runs(edges, holds(spans, edges) & ~holds(cuts, edges))
