"""A view's mask and fallback, applied to an agent's answers."""

import numpy as np

from lob_gym.jit import Array, inline, kernel, step_kernel
from lob_gym.sim.kernels.layout import INT, record_type
from lob_gym.sim.kernels.traders import listed_action
from lob_gym.tasks.actions import EARLIER_ACTIONS

ANSWER_LOG = record_type(
    fallback=INT,
    replaced=INT,  # how many answers the fallback has replaced
    played=(np.int8, EARLIER_ACTIONS),  # the latest comes first
)
"""What is kept of one lane's answers."""


@inline
def _is_allowed(action: int, mask: Array, graded_prices: int) -> bool:
    """Tell whether a mask allows an action. A graded one goes by its price, if it has one."""
    if action < len(mask):
        return bool(action >= 0 and mask[action])
    return bool(graded_prices == 1 or mask[action % graded_prices])


@kernel
def allow_all(actions: Array, mask: Array, graded_prices: int, fallback: int) -> None:
    """Put the fallback in place of each action that is forbidden or negative."""
    for number, action in enumerate(actions):
        if not _is_allowed(action, mask, graded_prices):
            actions[number] = fallback


@step_kernel
def allow_by_lane(
    actions: Array, lanes: Array, masks: Array, graded_prices: int, logs: Array, replaced: Array
) -> None:
    """Do the same with each lane's own mask and fallback, and add what is played to its ``ANSWER_LOG``."""
    for number, k in enumerate(lanes):
        log = logs[k]
        replaced[number] = not _is_allowed(actions[number], masks[k], graded_prices)
        if replaced[number]:
            actions[number] = log.fallback
            log.replaced += 1
        for age in range(EARLIER_ACTIONS - 1, 0, -1):
            log.played[age] = log.played[age - 1]
        log.played[0] = listed_action(actions[number], masks.shape[1], graded_prices)
