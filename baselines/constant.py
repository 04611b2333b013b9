"""The agent that always plays one action."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lob_gym.evaluation import Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.tasks.actions import Action, NamedAction, QuoteAction


@rowwise
@dataclass(frozen=True)
class Constant:
    """It plays the same action at every decision.

    Attributes:
        action: That action.
        is_pair: Whether that is a bid and an ask, which a saved number alone does not say.
        kind: What a saved file calls this class.
    """

    action: NamedAction
    is_pair: bool = False
    kind: Literal["constant"] = "constant"

    def __post_init__(self) -> None:
        if self.is_pair or isinstance(self.action, QuoteAction):
            object.__setattr__(self, "action", QuoteAction(self.action))
            object.__setattr__(self, "is_pair", True)

    @property
    def name(self) -> str:
        """What tables call it, such as ``constant:JOIN``."""
        return f"constant:{self.action.name}"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Give its action for each row."""
        action = self.action
        if isinstance(action, Action) and context.task.kind.side_count > 1:  # a price alone is for both sides
            action = context.task.kind.usual_action(action)
        return np.full(len(observations), int(action))
