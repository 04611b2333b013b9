"""Quotes at any distance from the mid: graded quotes, and the continuous actions that are played as them.

A distance is counted in *steps*. A step is half a tick or, where the task's offsets are in parts of the spread, a
twentieth of the spread. A *rung* numbers one of the distances that a quote can have, and rung 0 is no quote.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.tasks.actions import QuoteAction

STEPS_A_TICK = 2
STEPS_A_SPREAD = 20
RUNGS = 180
"""So many for each side, which lets an action's number fit in 16 bits."""
FIRST_GRADED_QUOTES = len(QuoteAction)
RUNG_STEPS = np.concatenate([[np.inf], np.arange(-20, 81), np.rint(80 * 1.04 ** np.arange(1, 79))])
"""Each rung's distance. It runs from beyond the mid in single steps, and then by equal ratios."""
_WITHDRAWN_BELOW = -0.9
"""The value of a continuous action under which a side has no quote."""


def graded_quotes(bid_steps: ArrayLike, ask_steps: ArrayLike) -> NDArray[np.int64]:
    """Give the numbers of the actions that quote at least so far from the mid. An infinite distance is no quote."""
    return np.asarray(FIRST_GRADED_QUOTES + _rung_of(bid_steps) + RUNGS * _rung_of(ask_steps))


def _rung_of(steps: ArrayLike) -> NDArray[np.int64]:
    rungs = 1 + np.searchsorted(RUNG_STEPS[1:-1], np.asarray(steps) - 1e-3)
    return np.where(np.isinf(steps), 0, rungs)


def steps_of(action: int) -> tuple[float, float]:
    """Give the distances of a graded action's bid and ask."""
    ask_rung, bid_rung = divmod(action - FIRST_GRADED_QUOTES, RUNGS)
    return float(RUNG_STEPS[bid_rung]), float(RUNG_STEPS[ask_rung])


def continuous_quotes(pairs: ArrayLike, count: int) -> NDArray[np.int64]:
    """Give the numbers of ``count`` continuous actions, from rows of [bid, ask].

    A value ``x`` is ``8 ** (1 - x) - 1`` steps from the mid, so 1 is at the mid, and 0 is seven steps from it.
    """
    array = np.asarray(pairs)
    if array.shape != (count, 2) or array.dtype.kind not in "iuf" or np.isnan(array).any():
        raise SettingError(
            f"a continuous action is two numbers, for the bid and the ask; not {array.tolist()!r:.60}"
        )
    steps = np.rint(8 ** (1 - np.clip(array.astype(np.float64), -1, 1)) - 1)
    steps[array < _WITHDRAWN_BELOW] = np.inf
    return graded_quotes(steps[:, 0], steps[:, 1])


def continuous_values(action: int) -> NDArray[np.float32]:
    """Give the continuous action that comes nearest to a graded one."""
    steps = np.array(steps_of(action))
    values = np.maximum(1 - np.log1p(np.maximum(steps, 0)) / np.log(8), _WITHDRAWN_BELOW + 0.001)
    return np.where(np.isinf(steps), -1, values).astype(np.float32)
