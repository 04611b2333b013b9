"""A view's mask and fallback, applied to an agent's answers."""

from lob_gym.jit import Array, inline, kernel, step_kernel
from lob_gym.sim.kernels.layout import INT, record_type
from lob_gym.sim.kernels.traders import listed_action
from lob_gym.tasks.actions import PRICE_COUNT

ACTION_BITS = 6

ANSWER_LOG = record_type(
    fallback=INT,
    replaced=INT,  # how many answers the fallback has replaced
    played=INT,  # the latest actions, in ACTION_BITS bits each, with the latest lowest
)
"""What is kept of one lane's answers."""


@inline
def _is_allowed(action: int, mask: Array) -> bool:
    """Tell whether a mask allows an action. A graded one goes by its price."""
    return bool(action >= 0 and mask[action if action < len(mask) else action % PRICE_COUNT])


@kernel
def allow_all(actions: Array, mask: Array, fallback: int) -> None:
    """Put the fallback in place of each action that is forbidden or negative."""
    for number, action in enumerate(actions):
        if not _is_allowed(action, mask):
            actions[number] = fallback


@step_kernel
def allow_by_lane(actions: Array, lanes: Array, masks: Array, logs: Array, replaced: Array) -> None:
    """Do the same with each lane's own mask and fallback, and add what is played to its ``ANSWER_LOG``."""
    for number, k in enumerate(lanes):
        log = logs[k]
        replaced[number] = not _is_allowed(actions[number], masks[k])
        if replaced[number]:
            actions[number] = log.fallback
            log.replaced += 1
        log.played = log.played << ACTION_BITS | listed_action(actions[number])
