"""Registers users' features, and holds the default set that they go into."""

import contextlib
from collections.abc import Callable, Iterator
from typing import get_args

from lob_gym.errors import SettingError
from lob_gym.features.custom import CustomFeature
from lob_gym.features.feature import Compute, Feature, Need
from lob_gym.features.sets import BUILT_IN, Features
from lob_gym.tasks.slots import Slot

_default_sets = [BUILT_IN]
"""A stack, whose last set is the default. :func:`collecting` pushes another."""


def registered_features() -> Features:
    """Get the default set of features.

    Returns:
        The built-in features and those registered so far, by name. Later registrations do not change it.

    Example:
        >>> import lob_gym
        >>> [slot.name for slot in lob_gym.registered_features()["SPREAD"].slots]
        ['spread', 'spread_excess']
    """
    return _default_sets[-1]


@contextlib.contextmanager
def collecting() -> Iterator[list[Feature]]:
    """Gather the features that a block of code registers, and keep them out of the default set.

    Yields:
        A list, which holds those features once the block has ended.
    """
    collected: list[Feature] = []
    _default_sets.append(BUILT_IN)
    try:
        yield collected
    finally:
        collected += _default_sets.pop().own


def feature(
    name: str, meaning: str, *, directional: bool = False, outside: bool = False, needs: Need | None = None
) -> Callable[[Compute], Compute]:
    """Register the decorated ``function(tape, lookback)`` as a feature with one slot.

    The function must return one number for each event of the tape, and none may depend on a later event.

    Args:
        name: 2 to 40 capitals, digits and underscores. The slot has the same name in lower case.
        meaning: What prompts and the reference say of the slot.
        directional: Whether it is positive when prices tend to rise. A seller then sees it negated.
        outside: Whether it reads the clock or other data in place of the events.
        needs: ``order ids`` or ``trades``, if it must not be used on data without them.

    Returns:
        The decorator, which gives the function back unchanged.

    Raises:
        SettingError: If the name is malformed or taken, or ``needs`` is unknown.

    Example:
        >>> import lob_gym
        >>> @lob_gym.feature("TOUCH_LOTS", "round lots at the best bid and ask")
        ... def touch_lots(tape, lookback):
        ...     return tape.book[:, :, 0, 1].sum(axis=1) / tape.info.lot
        >>> lob_gym.View(levels=1, features=("TOUCH_LOTS",)).shown[-1]
        'touch_lots'
    """
    if needs not in (None, *get_args(Need)):
        raise SettingError(f"needs is {needs!r}; it must be 'order ids', 'trades' or None")

    def register(compute: Compute) -> Compute:
        slot = Slot(name.lower(), meaning, directional)
        added = CustomFeature(name, (slot,), compute, windowed=True, outside=outside, needs=needs)
        _default_sets[-1] = Features([*_default_sets[-1].own, added])
        return compute

    return register
