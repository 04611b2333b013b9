"""Users' own agents and trainers, and agents that are already made."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from baselines.comparison import Entry
from baselines.comparison.results import OWN_REWARD
from baselines.saved import SavedAgent
from harness_factory.language import Harness
from harness_factory.plugins import instance_of
from harness_factory.trainers.trainer import Trainer, TrainingData
from lob_gym import SettingError, Simulator
from lob_gym.evaluation import Agent, Context
from lob_gym.evaluation.agent import rowwise

_ACT = "act(observations, context) that returns one action for each row"


@dataclass(frozen=True)
class _Function:
    name: str
    function: Callable[..., ArrayLike]
    takes_context: bool

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        return self.function(observations, context) if self.takes_context else self.function(observations)


@rowwise
@dataclass(frozen=True)
class EverySlot:
    """Gives an agent a wrapper's rows, so that its columns stay in place whatever a mutation shows or hides."""

    inner: Agent

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def thinking_seconds(self) -> Any:
        return getattr(self.inner, "thinking_seconds", 0.0)

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        slots = context.view.wrapper_slots
        return self.inner.act(context.widened(observations, slots), dataclasses.replace(context, slots=slots))


class Pretrained(Trainer):
    """Agents that need no training, one for each seed. They are the same for every harness."""

    trains = False

    def __init__(self, name: str, agents: Sequence[Agent], saved: Sequence[SavedAgent] = ()) -> None:
        self.name, self.agents, self.saved = name, tuple(agents), tuple(saved)
        if saved:  # it may have learnt from the train split, and so cannot be scored there
            self.effort = dataclasses.replace(self.effort, folds=0)

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return self.agents[0] if isinstance(self.agents[0], EverySlot) else EverySlot(self.agents[0])

    def load(self, harness: Harness, folder: Path) -> Agent:
        return self.agents[0]

    def entry(self, harness: Harness, train: Simulator, seeds: Sequence[int]) -> Entry:
        portable = any(saved.policy.kind != "named" for saved in self.saved)
        label = OWN_REWARD if any(saved.origin.training_reward for saved in self.saved) else ""
        return Entry(self.name, self.agents, harness.compile(), label, self.saved, portable)


class _OwnTrainer(Trainer):
    def __init__(self, given: Any, name: str) -> None:
        self.name, self._given = name, given
        for member in ("uses", "full_information", "effort", "save", "load"):
            if hasattr(given, member):
                setattr(self, member, getattr(given, member))

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return as_agent(self._given.prepare(harness, data), f"what {self.name}'s prepare returns")


def as_agent(given: Any, what: str) -> Agent:
    """An object with ``act`` as it is, or a function of the observations and, if it likes, the context."""
    made, name = instance_of(given, "agent")
    if not callable(act := getattr(made, "act", made)):
        raise SettingError(f"{what} is no agent: add a method {_ACT}")
    for count in (2, 1):
        try:
            inspect.signature(act).bind(*range(count))
        except TypeError:
            continue
        whole = count == 2 and act is not made and hasattr(made, "name")
        return made if whole else _Function(name, act, count == 2)
    raise SettingError(f"{what} takes other arguments than an agent is given: write {_ACT}")


def own_trainer(given: Any) -> Trainer:
    """A trainer from a user's trainer, agent, class of either, or function."""
    made, name = instance_of(given, "agent")
    if isinstance(made, Trainer):
        return made
    return _OwnTrainer(made, name) if hasattr(made, "prepare") else Pretrained(name, [as_agent(made, name)])
