"""Who plays the episode that ``lob-gym replay`` draws: given actions, or an agent."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness_factory.language import Harness, wide_harness
from harness_factory.plugins import features_with
from harness_factory.wrappers.base import playable
from lob_gym import Action, Market, SettingError, Simulator, Task, View
from lob_gym.data import Data, Split
from lob_gym.envs.single import PlacementEnv
from lob_gym.evaluation import Agent, Context, Schedule
from lob_gym.sim import Features
from lob_gym.tasks.actions import NamedAction


@dataclass(frozen=True)
class Player:
    env: PlacementEnv
    view: View
    agent: Agent
    title: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _Plan:
    """One action a decision. The last is repeated."""

    actions: Sequence[NamedAction]
    name = "the given actions"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        made = (1 - observations[:, context.columns(["time_left"])[0]]) * context.task.decisions
        return np.array(self.actions, np.int64).take(np.rint(made).astype(np.intp), mode="clip")


def player_of(
    data: Data,
    split: Split,
    task: Mapping[str, Any],
    actions: str | None,
    agent: str | None,
    harness: Path | None,
    plugins: Sequence[Path],
) -> Player:
    """From the command's options. ``task`` has the settings that were given."""
    if agent is not None and actions is not None:
        raise SettingError("give --actions or --agent, not both")
    features = features_with(plugins)
    given = Harness.load(harness, features) if harness else None
    if agent is not None:
        return _agent(data, split, task, agent, given, features)
    kind = Task(**task).kind
    words = (kind.usual_action(Action.JOIN).name if actions is None else actions).replace(",", " ").split()
    plan = [kind.action_named(word) for word in words or [""]]
    env = PlacementEnv(data, split, **{"decisions": len(plan), **task})
    if len(plan) > env.task.decisions:
        raise SettingError(f"{len(plan)} actions do not fit --decisions {env.task.decisions}")
    view = (given.compile() if given else View()).on(env.task)
    notes = [
        f"The harness forbids {action.name}, so its fallback is played: {view.fallback.name}."
        for action in dict.fromkeys(plan)
        if action not in view.actions
    ]
    title = plan[0].name if kind.quantities and len(set(plan)) == 1 and not notes else ""
    return Player(
        env, playable(dataclasses.replace(view, features=()), env.simulator), _Plan(plan), title, notes
    )


def _agent(
    data: Data, split: Split, task: Mapping[str, Any], name: str, harness: Harness | None, features: Features
) -> Player:
    from harness_factory.registry import Registry
    from harness_factory.trainers.desk import DeskTrainer  # these import slowly, and given actions need none
    from harness_factory.trainers.stored import harness_of, require_fit

    trainer = Registry(features).trainer(name)
    saved = trainer.saved[0] if trainer.saved else None
    env = PlacementEnv(data, split, **{**vars(saved.origin.task if saved else Task()), **task})
    simulator = env.simulator
    harness = harness or (harness_of(saved, features) if saved else wide_harness(simulator.market.tapes))
    harness = trainer.harness_for(harness)
    require_fit(trainer, simulator, harness)
    trainer.require_quantities(harness)
    view = saved.view(harness.compile(), simulator.market) if saved else harness.compile()
    if isinstance(trainer, DeskTrainer):
        train = Simulator(Market(simulator.market.dataset, "train"), env.task)
        (agent,) = trainer.tuned_on([train], dataclasses.replace(harness, features=(), guards=())).agents
    else:
        agent = trainer.load(harness, Path())
    title = str(agent) if isinstance(agent, Schedule) else trainer.name
    tuned = isinstance(trainer, DeskTrainer) and title != trainer.name
    return Player(
        env, playable(view, simulator), agent, title, [f"Tuned on the train split: {title}."] * tuned
    )
