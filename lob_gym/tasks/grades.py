"""Children of any size: graded quantities, and the continuous actions that are played as them.

A *grade* runs from nothing at -1, evenly to a slice at 0, and from there by equal ratios to all that is left at 1.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.tasks.actions import FIRST_GRADE, GRADE_STEPS, PRICE_COUNT, Action, Quantity

BY_URGENCY = np.array(
    [Action.BEHIND_4, Action.BEHIND_2, Action.BEHIND_1, Action.JOIN, Action.IMPROVE, Action.MID, Action.CROSS]
)
"""The prices among which a continuous action chooses."""
_SLICES_BY_QUANTITY = np.array([np.inf, 0, 0.5, 1, 2, 4])


def graded(prices: ArrayLike, grades: ArrayLike) -> NDArray[np.int64]:
    """Give the numbers of the actions that have these prices and these grades."""
    clipped = np.clip(np.asarray(grades, np.float64), -1, 1)
    steps = np.rint((clipped + 1) * GRADE_STEPS).astype(np.int64)
    return np.asarray(np.asarray(prices) + PRICE_COUNT * (FIRST_GRADE + steps))


def grade_of(fractions: ArrayLike, decisions_left: ArrayLike) -> NDArray[np.float64]:
    """Give the grade of a child that is this fraction of what is left."""
    slices_left = np.asarray(decisions_left, np.float64)
    slices = np.clip(fractions, 0, 1) * slices_left
    up_to_a_slice = np.minimum(slices - 1, 0)
    above_a_slice = np.log(np.maximum(slices, 1)) / np.log(np.maximum(slices_left, 2))
    return np.asarray(up_to_a_slice + above_a_slice)


def _grades_of_actions(actions: ArrayLike, decisions_left: ArrayLike) -> NDArray[np.float64]:
    quantities = np.asarray(actions) // PRICE_COUNT
    fractions = _SLICES_BY_QUANTITY.take(quantities, mode="clip") / decisions_left
    if_named = grade_of(fractions, decisions_left)
    if_graded = (quantities - FIRST_GRADE) / GRADE_STEPS - 1
    return np.where(quantities < FIRST_GRADE, if_named, if_graded)


def grade_of_action(action: int, decisions_left: int) -> float:
    """Give the grade of an action's quantity, whether that is named or graded."""
    return float(_grades_of_actions(action, decisions_left))


def nearest_named(
    actions: NDArray[np.int64], decisions_left: NDArray[np.float64], among: Sequence[Quantity]
) -> NDArray[np.int64]:
    """Replace each action's quantity with the nearest of these named ones, and keep its price."""
    candidates = actions[:, None] % PRICE_COUNT + PRICE_COUNT * np.array(among)
    wanted = _grades_of_actions(actions, decisions_left)[:, None]
    gaps = np.abs(_grades_of_actions(candidates, decisions_left[:, None]) - wanted)
    return np.asarray(candidates[np.arange(len(candidates)), gaps.argmin(axis=1)])


def continuous_numbers(pairs: ArrayLike, count: int) -> NDArray[np.int64]:
    """Give the numbers of ``count`` continuous actions, from rows of [price, grade]. Each is clipped to -1 and 1."""
    array = np.asarray(pairs)
    if array.shape != (count, 2) or array.dtype.kind not in "iuf" or np.isnan(array).any():
        raise SettingError(
            f"a continuous action is two numbers, a price and a quantity; not {array.tolist()!r:.60}"
        )
    urgencies = (np.clip(array[:, 0], -1, 1) + 1) * (len(BY_URGENCY) / 2)
    prices = BY_URGENCY.take(urgencies.astype(np.intp), mode="clip")
    return graded(prices, array[:, 1])
