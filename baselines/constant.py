"""The static policies."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lob_gym.evaluation import Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.tasks.actions import NamedAction


@rowwise
@dataclass(frozen=True)
class Constant:
    """The same action at every decision."""

    action: NamedAction
    kind: Literal["constant"] = "constant"

    @property
    def name(self) -> str:
        return f"constant:{self.action.name}"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        return np.full(len(observations), int(self.action))
