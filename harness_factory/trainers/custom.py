"""Adapts users' own agents and trainers, which need no base class, to the built-in interfaces."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness_factory.language import Harness
from harness_factory.plugins import instance_of
from harness_factory.trainers.trainer import Trainer, TrainingData
from lob_gym import SettingError
from lob_gym.evaluation import Agent, Context

_ACT = "act(observations, context) that returns one action for each row"


class CustomTrainer(Trainer):
    """Wraps any object that has ``prepare``. Whatever else of a trainer it has replaces the default."""

    def __init__(self, given: Any, name: str) -> None:
        self.name = name
        self._given = given
        for member in ("uses", "full_information", "effort", "save", "load"):
            if hasattr(given, member):
                setattr(self, member, getattr(given, member))

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        """Let the user's object fit an agent, which may be a plain function."""
        return as_agent(self._given.prepare(harness, data), f"what {self.name}'s prepare returns")


@dataclass(frozen=True)
class _FunctionAgent:
    name: str
    function: Callable[..., ArrayLike]
    takes_context: bool

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        return self.function(observations, context) if self.takes_context else self.function(observations)


def as_agent(given: Any, description: str) -> Agent:
    """Make an agent of a user's object, class or function.

    Args:
        given: It, or its ``act``, takes the observations and, if it likes, the context.
        description: What an error message calls it.
    """
    made, name = instance_of(given, "agent")
    act = getattr(made, "act", made)
    if not callable(act):
        raise SettingError(f"{description} is no agent: add a method {_ACT}")
    if _takes_arguments(act, 2):
        if act is not made and hasattr(made, "name"):
            agent: Agent = made
            return agent
        return _FunctionAgent(name, act, takes_context=True)
    if _takes_arguments(act, 1):
        return _FunctionAgent(name, act, takes_context=False)
    raise SettingError(f"{description} takes other arguments than an agent is given: write {_ACT}")


def _takes_arguments(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True
