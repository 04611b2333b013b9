"""What an agent is: a function from observations to actions, told only what a trader would know."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.errors import SettingError
from lob_gym.sim import Task, View

NO_ACTION = -1
"""What an agent gives when it has no valid answer. Like a forbidden action, it becomes the fallback."""


@dataclass(frozen=True)
class Context:
    """How to read the observations. It names no ticker, date, time or price."""

    slots: tuple[str, ...]
    """The name of each column. A wrapper has every slot, with zeros; an arena has only those shown."""
    view: View
    task: Task
    fees_ticks: tuple[float, float]
    """The maker and taker fee a share, in ticks."""

    def columns(self, names: Sequence[str]) -> NDArray[np.intp]:
        """Where the named slots are."""
        place = {name: number for number, name in enumerate(self.slots)}
        if missing := [name for name in names if name not in place]:
            raise SettingError(f"the agent needs the slot {missing[0]}, which it is not shown")
        return np.array([place[name] for name in names], np.intp)


class Agent(Protocol):
    @property
    def name(self) -> str: ...

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        """One action for each row of ``observations``."""
