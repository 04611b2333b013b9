"""The one registry: from a name, a path or an object to an agent's source or a Factory, for every command."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from baselines.constant import Constant
from baselines.rewards import TrainingReward
from baselines.saved import Named, SavedAgent
from baselines.sb3.recipes import PARENT_RECIPES
from harness_factory.agents import rules
from harness_factory.agents.forecast import ForecastRule
from harness_factory.agents.pretrained import EverySlot, Pretrained
from harness_factory.agents.saving import hash_files_of, read_harness, saved_at
from harness_factory.agents.sb3_checkpoint import SB3Checkpoint, zip_files
from harness_factory.agents.schedules import DESK, QUOTERS, RISK_AVERSE_NAME, RiskAverseSchedule
from harness_factory.agents.source import AgentSource
from harness_factory.agents.trained import SB3Algorithm, Trained
from harness_factory.budget import Budget
from harness_factory.factories.evidence import EvidenceFactory
from harness_factory.factories.proposal import Factory, NoFactory, OwnFactory
from harness_factory.factories.random import RandomFactory
from harness_factory.llm.function import ModelFunction
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import file_of, instance_of, object_named
from harness_factory.trainers.built_in import LearnerTrainer, RidgeTrainer
from harness_factory.trainers.custom import CustomTrainer, as_agent
from harness_factory.trainers.trainer import RewardTrainer, Trainer
from lob_gym import Action, LadderAction, ParentAction, Quantity, QuoteAction, SettingError, Task
from lob_gym.evaluation import Agent, Schedule
from lob_gym.sim import Features, registered_features
from lob_gym.tasks.schedules import LEAVE

if TYPE_CHECKING:
    from harness_factory.llm.models import Models

AgentLike: TypeAlias = str | os.PathLike[str] | Agent | Trainer | ModelFunction | Callable[..., Any]
FactoryLike: TypeAlias = str | Factory | ModelFunction | Callable[..., Any]
RewardLike: TypeAlias = str | TrainingReward | Callable[..., Any]
MoreNames: TypeAlias = Callable[[Sequence[AgentSource]], Iterable[str]]
"""Gives further agents' names, from the sources of those that the user named."""

PROVIDERS = ("openai", "anthropic", "local")
FACTORIES: dict[str, Callable[[], Factory]] = {
    "evidence": EvidenceFactory,
    "random": RandomFactory,
    NoFactory.name: NoFactory,
}
RECIPES = tuple(PARENT_RECIPES)

_CONSTANTS = [rules.Rule(Constant(action)) for action in Action]
_CHILDREN = [rules.ConstantOfKind(action) for action in (*ParentAction, *LadderAction)]
_QUOTES = [rules.ConstantOfKind(action) for action in QuoteAction]
_SUBMIT_AND_LEAVE = rules.OneOrderRule(Schedule(LEAVE, Action.JOIN))
REFERENCES: dict[str, Sequence[AgentSource]] = {
    "constants": _CONSTANTS,
    "submit-and-leave": [_SUBMIT_AND_LEAVE],
    "keep-the-lead": [rules.LEAD_KEEPER],
    "random": [rules.RandomRule()],
    "imbalance": [rules.ImbalanceRule()],
    "learner": [Trained(LearnerTrainer(), spec="learner")],
    "ridge": [Trained(RidgeTrainer(), spec="ridge")],
    "hindsight": [rules.Hindsight()],
}
_BUILT_IN: dict[str, Sequence[AgentSource]] = {
    **REFERENCES,
    rules.ADVICE_RULE.name: [rules.ADVICE_RULE],
    ForecastRule.name: [ForecastRule()],
    "desk": [*DESK, _SUBMIT_AND_LEAVE],
    "quoters": QUOTERS,
    **{source.name.lower(): [source] for source in (*_CONSTANTS, *_CHILDREN, *_QUOTES, *DESK, *QUOTERS)},
}
_OTHER_FORMS = (*(f"{provider}:MODEL" for provider in PROVIDERS), "FILE.py:NAME")


def references_for(task: Task) -> list[str]:
    """Name a task's reference policies."""
    if task.quoting:
        return ["quoters", "random", "learner"]
    if task.kind.schedules:
        return ["desk", "random", "imbalance", "learner"]
    return list(REFERENCES)


def built_in_names(agents: Iterable[AgentLike]) -> set[str]:
    """Name the built-in policies among these agents, with each member of a group such as ``constants``."""
    words = [canonical(agent) for agent in agents if isinstance(agent, str)]
    return {source.name for word in words for source in _BUILT_IN.get(word, ())}


def picks_any_size(name: str) -> bool:
    """Tell whether a name is that of a built-in agent whose children may have any size."""
    if name in RECIPES:
        return SB3Algorithm(name).picks_any_size
    return any(name == schedule.name for schedule in DESK) or bool(RISK_AVERSE_NAME.fullmatch(name))


def _names_language_model(name: str) -> bool:
    return name.partition(":")[0] in PROVIDERS


def _is_language_model(given: object) -> bool:
    return isinstance(given, ModelFunction) or (isinstance(given, str) and _names_language_model(given))


def canonical(name: str, folder: Path = Path()) -> str:
    """Write a name as it is stored: a keyword in lower case, and a path as seen from ``folder`` made absolute."""
    name = name.strip()
    provider, colon, model = name.partition(":")
    if _names_language_model(provider.lower()):
        return provider.lower() + colon + model
    if name.lower() in (*_BUILT_IN, *RECIPES, *FACTORIES) or RISK_AVERSE_NAME.fullmatch(name):
        return name.lower()
    zips = zip_files(name, folder)
    if zips:
        return "#".join(os.path.normpath(path.absolute()) for path in zips)
    path = folder / Path(name).expanduser()
    if file_of(name) or (name and path.exists()):
        return os.path.normpath(path.absolute())
    return name


def reward_of(given: RewardLike | None) -> TrainingReward | None:
    """Check a user's training reward, which is a function or ``FILE.py:NAME``."""
    if given is None or isinstance(given, TrainingReward):
        return given
    if isinstance(given, str):
        if not file_of(given):
            raise SettingError(
                f"the training reward {given} must be a function or FILE.py:NAME. A function must be passed each time"
            )
        given = object_named(given)
    function, name = instance_of(given, "training reward")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise SettingError(
            f"the training reward {name} must be a function of one argument, the step"
        ) from None
    reward = TrainingReward(name, function)
    _ = reward.label  # the label tries the function, and so refuses a faulty one before any work
    return reward


class _Found(NamedTuple):
    """A source, and the name or object by which the user asked for it."""

    given: Any
    source: AgentSource


@dataclass
class Registry:
    """Makes the agents' sources and the Factory of one run. Its language models share one budget.

    Args:
        features: Those that a saved agent's harness may name.
        budget: What the language models may spend, and the steps of a training.
        llm: The language models' settings.
        folder: Where language models record their calls. Nothing is written before the first.
        own: An object to stand in for one that a saved agent could only name.
        reward: What each agent that learns is paid, in place of the environment's reward.
    """

    features: Features = field(default_factory=registered_features)
    budget: Budget = field(default_factory=Budget)
    llm: LLMSettings = field(default_factory=LLMSettings)
    folder: Path | None = None
    own: AgentLike | None = None
    reward: TrainingReward | None = None

    @functools.cached_property
    def models(self) -> Models:
        """The run's language models, which are set up on first use."""
        from harness_factory.llm.models import Models

        return Models(self.llm, self.budget, self.folder)

    @property
    def models_in_use(self) -> Models | None:
        """The run's language models, if an agent or a Factory has asked for one."""
        return vars(self).get("models")

    def source(self, agent: AgentLike) -> AgentSource:
        """Find the source of one agent. A name that stands for several is refused."""
        sources = self.sources([agent])
        if len(sources) > 1:
            raise SettingError(f"{agent} stands for {len(sources)} agents; name one")
        return sources[0]

    def sources(self, agents: Iterable[AgentLike], more: MoreNames | None = None) -> list[AgentSource]:
        """Find what some names, paths and objects stand for, each once. A wrong one is refused before any work."""
        sources = self._find_all(agents, more)
        if self.reward is None:
            return sources
        if not any(isinstance(source.trainer, RewardTrainer) for source in sources):
            names = " and ".join(source.name for source in sources[:3])
            raise SettingError(
                f"a training reward is for learner, ridge, {', '.join(RECIPES)}; {names} would not learn from it"
            )
        return [_with_reward(source, self.reward) for source in sources]

    def _find_all(self, agents: Iterable[AgentLike], more: MoreNames | None = None) -> list[AgentSource]:
        distinct = _drop_repeated_names(agents)
        found = [_Found(given, source) for given in distinct for source in self._find(given)]
        if more:
            for name in more([source for _, source in found]):
                if name not in distinct:
                    found += [_Found(name, source) for source in self._find(name)]
        # A group and one of its members may both be named, and one trainer may be passed twice.
        by_identity = {id(source.trainer or source): _Found(given, source) for given, source in found}
        _tell_apart(list(by_identity.values()))
        return [source for _, source in by_identity.values()]

    def _find(self, given: Any) -> Sequence[AgentSource]:
        if _is_language_model(given):
            from harness_factory.agents.language_model import LanguageModel

            return [LanguageModel(given, self.models)]
        if not isinstance(given, str):
            return [_adapt_object(given)]
        if given in _BUILT_IN:
            return _BUILT_IN[given]
        if RISK_AVERSE_NAME.fullmatch(given):
            return [RiskAverseSchedule(given)]
        if given in RECIPES:
            return [SB3Algorithm(given, self.budget.train_steps)]
        if file_of(given):
            defined = object_named(given)
            source = self._find(defined)[0] if isinstance(defined, ModelFunction) else _adapt_object(defined)
            source.spec = given
            return [source]
        if zip_files(given):
            return [SB3Checkpoint(self.features, *zip_files(given))]
        if not given or not Path(given).exists():
            _refuse_name(given)
        return [self._load_seeds(seeds) for seeds in saved_at(Path(given))]

    def _load_seeds(self, seeds: dict[Path, SavedAgent]) -> Pretrained:
        agents = [self._load_agent(folder, saved) for folder, saved in seeds.items()]
        files = list(seeds.values())
        return Pretrained(files[0].origin.algorithm, agents, files)

    def _load_agent(self, folder: Path, saved: SavedAgent) -> Agent:
        stored = saved.policy
        agent: Agent = self._load_named(folder, saved, stored) if isinstance(stored, Named) else stored
        return EverySlot(agent) if saved.every_slot else agent

    def _load_named(self, folder: Path, saved: SavedAgent, named: Named) -> Agent:
        """Load an agent that is not data, from the name that was saved or from the object that stands in for it."""
        given = self.own or named.spec
        if given is None:
            raise SettingError(
                f"{saved.origin.algorithm} was a Python object, which cannot be saved: pass it again, as agent= "
                "or as --agent FILE.py:NAME"
            )
        file_hash = hash_files_of(given)
        if file_hash and named.file_hash not in (None, file_hash):
            raise SettingError(f"{file_of(given) or given} has changed since the agent in {folder} was saved")
        source = self._find_all([given])[0]
        return source.load_named(named, read_harness(saved, self.features), folder)

    def factory(self, factory: FactoryLike, minutes: float | None = None) -> Factory:
        """Make a Factory from its name or a user's object. A language model stops after ``minutes`` on the clock."""
        given: Any = canonical(factory) if isinstance(factory, str) else factory
        if file_of(given):
            given = object_named(given)
        if _is_language_model(given):
            return self.models.factory(given, minutes)
        if not isinstance(given, str):
            return OwnFactory(given)
        if given in FACTORIES:
            return FACTORIES[given]()
        forms = ", ".join([*FACTORIES, *_OTHER_FORMS])
        raise SettingError(f"no Factory is named {given!r}; use {forms}. An object must be passed each time")


def _drop_repeated_names(agents: Iterable[AgentLike]) -> list[AgentLike]:
    """Write each name and path as it is stored, and keep the first of any that repeat."""
    distinct: list[AgentLike] = []
    for agent in agents:
        if isinstance(agent, str):
            agent = canonical(agent)
        elif isinstance(agent, os.PathLike):
            agent = str(Path(agent).expanduser().absolute())
        if not isinstance(agent, str) or agent not in distinct:
            distinct.append(agent)
    return distinct


def _tell_apart(found: Sequence[_Found]) -> None:
    """Add its file to the name of each agent from a file that shares its name with another agent."""
    names = [source.name for _, source in found]
    for given, source in found:
        if names.count(source.name) == 1:
            continue
        if source.saved and source.saved[0].origin.steps:
            source.name += f" {source.saved[0].origin.steps:,} steps, {given}"
        elif source.saved or isinstance(source, SB3Checkpoint) or file_of(given):
            source.name += f" of {given}"


def _adapt_object(given: Any) -> AgentSource:
    """Make a source of a user's trainer, agent, class of either, or function."""
    made, name = instance_of(given, "agent")
    if isinstance(made, Trainer):
        return Trained(made)
    if hasattr(made, "prepare"):
        return Trained(CustomTrainer(made, name))
    return Pretrained(name, [as_agent(made, name)])


def _with_reward(source: AgentSource, reward: TrainingReward) -> AgentSource:
    """Copy a source so that it learns from a user's reward, if its trainer can."""
    if not isinstance(source.trainer, RewardTrainer):
        return source
    rewarded = copy.copy(source)
    rewarded.trainer = source.trainer.with_reward(reward)
    return rewarded


def _refuse_name(name: str) -> NoReturn:
    if name.lower().startswith("constant"):
        raise SettingError(
            f"write constant:ACTION, with one of {', '.join(Action.__members__)}; not {name!r}. A parent order's "
            f"has a quantity too, as in constant:JOIN_SLICE: {', '.join(Quantity.__members__)}"
        )
    schedules = [schedule.name for schedule in DESK]
    forms = [
        "constant:ACTION",
        *REFERENCES,
        "advice",
        "forecast",
        "desk",
        *schedules,
        *RECIPES,
        *_OTHER_FORMS,
        "MODEL.zip",
    ]
    raise SettingError(
        f"no agent is named {name!r}; use {', '.join(forms)}, or a saved agent's folder. An object must be passed "
        "each time"
    )
