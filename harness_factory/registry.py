"""The one registry: from a name, a path or an object to a trainer or a Factory, for every command."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from baselines.rewards import TrainingReward
from baselines.saved import Named, SavedAgent
from baselines.sb3.recipes import PARENT_RECIPES
from harness_factory.budget import Budget
from harness_factory.factories.evidence import EvidenceFactory
from harness_factory.factories.proposal import Factory, OwnFactory
from harness_factory.factories.random import RandomFactory
from harness_factory.llm.function import ModelFunction
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import file_of, instance_of, object_named
from harness_factory.trainers.built_in import CHILDREN, CONSTANTS, REFERENCES, SB3Trainer
from harness_factory.trainers.custom import EverySlot, Pretrained, own_trainer
from harness_factory.trainers.desk import DESK
from harness_factory.trainers.sb3_checkpoint import SB3Checkpoint, source_hash, zip_files
from harness_factory.trainers.stored import harness_of, saved_at
from harness_factory.trainers.trainer import Trainer
from lob_gym import Action, SettingError, Task
from lob_gym.evaluation import Agent
from lob_gym.sim import Features, Quantity, registered_features

if TYPE_CHECKING:
    from harness_factory.llm.models import Models

AgentLike: TypeAlias = str | os.PathLike[str] | Agent | Trainer | ModelFunction | Callable[..., Any]
FactoryLike: TypeAlias = str | Factory | ModelFunction | Callable[..., Any]
RewardLike: TypeAlias = str | TrainingReward | Callable[..., Any]
_More: TypeAlias = Callable[[Sequence[Trainer]], Iterable[str]]

PROVIDERS = ("openai", "anthropic", "local")
FACTORIES: dict[str, Callable[[], Factory]] = {"evidence": EvidenceFactory, "random": RandomFactory}
RECIPES = tuple(PARENT_RECIPES)
CONTINUOUS = {one.name for one in (*DESK, *(SB3Trainer(name, None) for name in RECIPES)) if one.continuous}
_NAMED: dict[str, Sequence[Trainer]] = {
    **REFERENCES,
    "desk": [*DESK, *REFERENCES["submit-and-leave"]],
    **{one.name.lower(): [one] for one in (*CONSTANTS, *CHILDREN, *DESK)},
}
_OTHERS = (*(f"{provider}:MODEL" for provider in PROVIDERS), "FILE.py:NAME")


def references_for(task: Task) -> list[str]:
    """The names of the reference policies."""
    return ["desk", "random", "imbalance", "learner"] if task.parent else list(REFERENCES)


def built_in_names(agents: Iterable[AgentLike]) -> set[str]:
    """Name the built-in policies among these agents, with each member of a group such as ``constants``."""
    words = (canonical(agent) for agent in agents if isinstance(agent, str))
    return {trainer.name for word in words for trainer in _NAMED.get(word, ())}


def is_llm(name: str) -> bool:
    return name.partition(":")[0] in PROVIDERS


def canonical(name: str, folder: Path = Path()) -> str:
    """A name as it is stored: a keyword in lower case, and a path as seen from ``folder`` made absolute."""
    kind, colon, rest = (name := name.strip()).partition(":")
    if is_llm(kind.lower()):
        return kind.lower() + colon + rest
    if name.lower() in (*_NAMED, *RECIPES, *FACTORIES):
        return name.lower()
    if files := zip_files(name, folder):
        return "#".join(os.path.normpath(one.absolute()) for one in files)
    path = folder / Path(name).expanduser()
    return os.path.normpath(path.absolute()) if file_of(name) or (name and path.exists()) else name


def reward_of(given: RewardLike | None) -> TrainingReward | None:
    """A user's training reward, checked: from a function, or from ``FILE.py:NAME``."""
    if given is None or isinstance(given, TrainingReward):
        return given
    if isinstance(given, str) and not file_of(given):
        raise SettingError(
            f"the training reward {given} must be a function or FILE.py:NAME. A function must be passed each time"
        )
    function, name = instance_of(object_named(given) if isinstance(given, str) else given, "training reward")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise SettingError(
            f"the training reward {name} must be a function of one argument, the step"
        ) from None
    _ = (reward := TrainingReward(name, function)).label
    return reward


@dataclass
class Registry:
    """Makes the trainers and the Factory of one run. Its language models share one budget.

    Args:
        features: those that a saved agent's harness may name.
        folder: where language models record their calls. Nothing is written before the first.
        own: an object to stand in for one that a saved agent could only name.
        reward: for each agent that learns, in place of the environment's.
    """

    features: Features = field(default_factory=registered_features)
    budget: Budget = field(default_factory=Budget)
    llm: LLMSettings = field(default_factory=LLMSettings)
    folder: Path | None = None
    own: AgentLike | None = None
    reward: TrainingReward | None = None

    @functools.cached_property
    def models(self) -> Models:
        from harness_factory.llm.models import Models

        return Models(self.llm, self.budget, self.folder)

    @property
    def models_in_use(self) -> Models | None:
        return vars(self).get("models")

    def trainers(self, agents: Iterable[AgentLike], more: _More | None = None) -> list[Trainer]:
        """Those that the names, paths and objects stand for, each once. A wrong one is refused before any work.

        Args:
            more: gives further names, from those trainers.
        """
        trainers = self._named(agents, more)
        if self.reward and not any(trainer.takes_reward for trainer in trainers):
            raise SettingError(
                f"a training reward is for learner, ridge, {', '.join(RECIPES)}; "
                f"{' and '.join(one.name for one in trainers[:3])} would not learn from it"
            )
        return [
            one.learning_from(self.reward) if self.reward and one.takes_reward else one for one in trainers
        ]

    def _named(self, agents: Iterable[AgentLike], more: _More | None = None) -> list[Trainer]:
        given = [canonical(one) if isinstance(one, str) else one for one in agents]
        given = [
            str(Path(one).expanduser().absolute()) if isinstance(one, os.PathLike) else one for one in given
        ]
        distinct = [one for k, one in enumerate(given) if not (isinstance(one, str) and one in given[:k])]
        pairs = [(one, trainer) for one in distinct for trainer in self._found(one)]
        further = more([trainer for _, trainer in pairs]) if more else ()
        pairs += [(one, trainer) for one in further if one not in distinct for trainer in self._found(one)]
        found = {id(pair[1]): pair for pair in pairs}.values()
        names = [trainer.name for _, trainer in found]
        for path, trainer in found:
            if (isinstance(trainer, SB3Checkpoint) or file_of(path)) and names.count(trainer.name) > 1:
                trainer.name += f" of {path}"
            if trainer.saved and names.count(trainer.name) > 1:
                steps = trainer.saved[0].origin.steps
                trainer.name += f" {steps:,} steps, {path}" if steps else f" of {path}"
        return [trainer for _, trainer in found]

    def trainer(self, agent: AgentLike) -> Trainer:
        """As :meth:`trainers`, where there must be just one."""
        if len(found := self.trainers([agent])) > 1:
            raise SettingError(f"{agent} stands for {len(found)} agents; name one")
        return found[0]

    def _found(self, name: Any) -> Sequence[Trainer]:
        if isinstance(name, ModelFunction) or (isinstance(name, str) and is_llm(name)):
            from harness_factory.llm.trainer import LLMTrainer

            return [LLMTrainer(name, self.models)]
        if not isinstance(name, str):
            return [own_trainer(name)]
        if name in _NAMED:
            return _NAMED[name]
        if name in RECIPES:
            return [SB3Trainer(name, self.budget.train_steps)]
        if file_of(name):
            given = object_named(name)
            (trainer,) = self._found(given) if isinstance(given, ModelFunction) else [own_trainer(given)]
            trainer.spec = name
            return [trainer]
        if files := zip_files(name):
            return [SB3Checkpoint(self.features, *files)]
        if name and Path(name).exists():
            return [self._ready(seeds) for seeds in saved_at(Path(name))]
        if name.lower().startswith("constant"):
            raise SettingError(
                f"write constant:ACTION, with one of {', '.join(Action.__members__)}; not {name!r}. A parent order's "
                f"has a quantity too, as in constant:JOIN_SLICE: {', '.join(Quantity.__members__)}"
            )
        names = ", ".join(
            [
                "constant:ACTION",
                *REFERENCES,
                "desk",
                *(one.name for one in DESK),
                *RECIPES,
                *_OTHERS,
                "MODEL.zip",
            ]
        )
        raise SettingError(
            f"no agent is named {name!r}; use {names}, or a saved agent's folder. An object must be passed each time"
        )

    def _ready(self, seeds: dict[Path, SavedAgent]) -> Trainer:
        saved = list(seeds.values())
        return Pretrained(saved[0].origin.algorithm, [self._agent(*pair) for pair in seeds.items()], saved)

    def _agent(self, folder: Path, saved: SavedAgent) -> Agent:
        agent: Agent
        if isinstance(policy := saved.policy, Named):
            if (source := self.own or policy.spec) is None:
                raise SettingError(
                    f"{saved.origin.algorithm} was a Python object, which cannot be saved: pass it again, as agent= "
                    "or as --agent FILE.py:NAME"
                )
            if (now := source_hash(source)) and policy.file_hash not in (None, now):
                raise SettingError(
                    f"{file_of(source) or source} has changed since the agent in {folder} was saved"
                )
            (trainer := copy.copy(self._named([source])[0])).prompts = policy.prompts
            agent = trainer.load(harness_of(saved, self.features), folder)
        else:
            agent = policy
        return EverySlot(agent) if saved.every_slot else agent

    def factory(self, factory: FactoryLike, minutes: float | None = None) -> Factory:
        """A Factory from its name or from a user's object. A language model stops after ``minutes`` on the clock."""
        name: Any = canonical(factory) if isinstance(factory, str) else factory
        name = object_named(name) if file_of(name) else name
        if isinstance(name, ModelFunction) or (isinstance(name, str) and is_llm(name)):
            from harness_factory.llm.factory import LLMFactory

            return LLMFactory(self.models.model(name), minutes)
        if not isinstance(name, str):
            return OwnFactory(name)
        if name in FACTORIES:
            return FACTORIES[name]()
        raise SettingError(
            f"no Factory is named {name!r}; use {', '.join([*FACTORIES, *_OTHERS])}. An object must be passed each time"
        )
