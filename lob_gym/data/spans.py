"""Works with sets of times, each kept as *spans*: rows of [from, until) that are in order and do not overlap."""

import numpy as np
from numpy.typing import NDArray

NONE = np.zeros((0, 2), np.int64)
NONE.flags.writeable = False


def holds(spans: NDArray[np.int64], times: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the times that lie in a span."""
    return np.asarray(np.searchsorted(spans.ravel(), times, "right") % 2 == 1)


def runs(times: NDArray[np.int64], flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Return the span of each run of set flags. A run that reaches the last time lasts past it."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
    edge_times = times[np.minimum(edges, len(times) - 1)]
    return np.where(edges < len(times), edge_times, times[-1] + 1).reshape(-1, 2)


def union(*parts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the times that lie in any row. Here the rows may overlap."""
    rows = np.concatenate(parts)
    starts = np.sort(rows[:, 0])
    ends = np.sort(rows[:, 1])
    before_gaps = np.flatnonzero(starts[1:] > ends[:-1])
    merged_starts = np.append(starts[:1], starts[before_gaps + 1])
    merged_ends = np.append(ends[before_gaps], ends[-1:])
    return np.column_stack([merged_starts, merged_ends])


def without(spans: NDArray[np.int64], cuts: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the times of ``spans`` that lie in none of ``cuts``."""
    if not len(spans) or not len(cuts):
        return spans
    edges = np.unique(np.append(spans, cuts))
    return runs(edges, holds(spans, edges) & ~holds(cuts, edges))
