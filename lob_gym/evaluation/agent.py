"""What an agent is, and how one is kept from knowing the future."""

import copy
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lob_gym.sim import Context

_AgentClass = TypeVar("_AgentClass", bound=type)
_ROWWISE_CLASSES: set[type] = set()


class Agent(Protocol):
    """Anything that turns observations into actions. It is told only what a trader would know.

    Example:
        >>> import numpy as np
        >>> from lob_gym import Action
        >>> class CrossWhenLate:
        ...     name = "cross when late"
        ...     def act(self, observations, context):
        ...         time_left = observations[:, context.columns(["time_left"])[0]]
        ...         return np.where(time_left < 0.3, Action.CROSS, Action.JOIN)
    """

    @property
    def name(self) -> str:
        """What tables and messages call the agent."""

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        """Choose an action for each observation.

        Args:
            observations: A row for each episode that is due a decision.
            context: How to read the rows. ``context.episodes`` says which episode each belongs to.

        Returns:
            An action for each row, or ``NO_ACTION`` to play the harness's fallback.
        """


def rowwise(agent_class: _AgentClass) -> _AgentClass:
    """Mark a class of built-in agents whose action depends on its own row alone. Its subclasses are not marked.

    Only these are handed many episodes' rows at once, because the later rows are the future of the earlier.
    """
    _ROWWISE_CLASSES.add(agent_class)
    return agent_class


def is_rowwise(agent: Agent) -> bool:
    """Tell whether an agent's class is marked, and so is that of any ``inner`` agent that it wraps."""
    if type(agent) not in _ROWWISE_CLASSES:
        return False
    return not hasattr(agent, "inner") or is_rowwise(agent.inner)


def fresh(agent: Agent) -> Agent:
    """Copy an agent, so that what it sees in one run is not remembered in the next.

    An agent that cannot be copied is given back as it is, and is left to the audit.
    """
    if is_rowwise(agent):
        return agent
    try:
        return copy.deepcopy(agent)
    except (TypeError, RuntimeError, copy.Error):
        return agent
