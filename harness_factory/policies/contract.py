"""What a policy needs of a task, whatever the conditions under which it plays."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lob_gym import Task
from lob_gym.tasks import TaskKind


@dataclass(frozen=True)
class Contract:
    """The part of a task that gives a policy's observations and actions their meaning.

    Size, latency, fees, the queue model and the footprint are no part of it: a policy plays under any of those.

    Attributes:
        kind: The kind of task, which owns the actions and the own state.
        horizon: The seconds to the deadline.
        decisions: How many decisions an episode has.
    """

    kind: TaskKind
    horizon: float
    decisions: int

    @classmethod
    def of(cls, task: Task) -> Contract:
        """Take the contract out of a task."""
        return cls(task.kind, task.horizon, task.decisions)

    def differences(self, now: Contract) -> Iterator[str]:
        """Describe each way in which another contract differs from this one."""
        if self.kind != now.kind:
            yield f"the kind of task was {self.kind.name}, and is now {now.kind.name}"
        if self.horizon != now.horizon:
            yield f"horizon was {self.horizon}, and is now {now.horizon}"
        if self.decisions != now.decisions:
            yield f"decisions was {self.decisions}, and is now {now.decisions}"
