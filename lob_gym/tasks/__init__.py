"""What a trader is asked to do: a task's settings, and the kinds of task.

The kinds are placement, the parent order (with a ladder or without) and market making. A :class:`TaskKind` names its
actions, its own slots, its figures and its static policies, and its ``number`` is its place in ``KINDS``. Its reward
and its end are in ``sim/kernels/kinds``, behind the hook ``close_step``. The manual's page on the architecture lists
the steps for adding a kind.
"""

from lob_gym.tasks.actions import NO_ACTION, Action, ParentAction, Quantity, Quote, QuoteAction
from lob_gym.tasks.kind import TaskKind
from lob_gym.tasks.kinds import KINDS
from lob_gym.tasks.task import ENVIRONMENTS, Task

__all__ = [
    "ENVIRONMENTS",
    "KINDS",
    "NO_ACTION",
    "Action",
    "ParentAction",
    "Quantity",
    "Quote",
    "QuoteAction",
    "Task",
    "TaskKind",
]
