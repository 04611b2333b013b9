"""Every kind of task. A new kind is listed here."""

from lob_gym.tasks.actions import LadderAction, NamedAction
from lob_gym.tasks.kind import TaskKind
from lob_gym.tasks.market_making import MARKET_MAKING
from lob_gym.tasks.parent_order import LADDER, PARENT_ORDER
from lob_gym.tasks.placement import PLACEMENT

KINDS: tuple[TaskKind, ...] = (PLACEMENT, PARENT_ORDER, MARKET_MAKING)
"""In the order of their numbers."""


def kind_of_action(action: NamedAction) -> TaskKind:
    """Find the kind of task whose enumeration of actions this one belongs to."""
    if isinstance(action, LadderAction):
        return LADDER
    for kind in KINDS:
        if isinstance(action, type(kind.actions[0])):
            return kind
    return PLACEMENT  # a bare number is a price
