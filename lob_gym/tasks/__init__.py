"""What a trader is asked to do: a task's settings, and the kinds of task."""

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
