"""Sets up the episode that ``lob-gym replay`` draws, for given actions or for an agent."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness_factory.language import Harness
from harness_factory.plugins import features_with
from harness_factory.wrappers.base import playable
from lob_gym import Action, SettingError, Task, View
from lob_gym.data import Data, Split
from lob_gym.envs.single import PlacementEnv
from lob_gym.evaluation import Agent, Context
from lob_gym.evaluation.static import RuleAgent
from lob_gym.sim import Features
from lob_gym.tasks.actions import NamedAction


@dataclass(frozen=True)
class ReplaySetup:
    """Who plays the episode, and where.

    Attributes:
        env: The environment, which picks the episode.
        view: What the agent sees and may do.
        agent: Who plays.
        title: What the picture calls the player. Without one, it lists the actions.
        notes: What the user should be told first.
    """

    env: PlacementEnv
    view: View
    agent: Agent
    title: str = ""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class _GivenActions:
    """Plays one action at each decision, and repeats the last."""

    actions: Sequence[NamedAction]
    name = "the given actions"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        time_left = observations[:, context.columns(["time_left"])[0]]
        decisions_made = context.task.decisions - context.task.decisions_left(time_left)
        return np.array(self.actions, np.int64).take(decisions_made, mode="clip")


def set_up_replay(
    data: Data,
    split: Split,
    task: Mapping[str, Any],
    actions: str | None,
    agent: str | None,
    harness: Path | None,
    plugins: Sequence[Path],
) -> ReplaySetup:
    """Read the command's options, which have these names. ``task`` has only the settings that were given."""
    if agent is not None and actions is not None:
        raise SettingError("give --actions or --agent, not both")
    features = features_with(plugins)
    given = Harness.load(harness, features) if harness else None
    if agent is not None:
        return _set_up_agent(data, split, task, agent, given, features)
    return _set_up_actions(data, split, task, actions, given)


def _set_up_actions(
    data: Data, split: Split, task: Mapping[str, Any], actions: str | None, harness: Harness | None
) -> ReplaySetup:
    kind = Task(**task).kind
    if actions is None:
        actions = kind.usual_action(Action.JOIN).name
    words = actions.replace(",", " ").split() or [""]
    plan = [kind.action_named(word) for word in words]
    env = PlacementEnv(data, split, **{"decisions": len(plan), **task})
    if len(plan) > env.task.decisions:
        raise SettingError(f"{len(plan)} actions do not fit --decisions {env.task.decisions}")
    view = (harness.compile() if harness else View()).on(env.task)
    notes = [
        f"The harness forbids {action.name}, so its fallback is played: {view.fallback.name}."
        for action in dict.fromkeys(plan)
        if view.allow([action])[0] != action
    ]
    repeats_one_child = kind.quantities and len(set(plan)) == 1 and not notes
    title = plan[0].name if repeats_one_child else ""
    view = playable(dataclasses.replace(view, features=()), env.simulator)  # only its guards read anything
    return ReplaySetup(env, view, _GivenActions(plan), title, notes)


def _set_up_agent(
    data: Data, split: Split, task: Mapping[str, Any], name: str, harness: Harness | None, features: Features
) -> ReplaySetup:
    # These import slowly, and given actions need none of them.
    from baselines.comparison.made_for import label_conditions
    from harness_factory.agents.schedules import TunedRule
    from harness_factory.policies.checks import choose_task
    from harness_factory.policies.fitting import TuningSchedules
    from harness_factory.policies.making import make_policy
    from harness_factory.registry import Registry

    source = Registry(features).source(name)
    env = PlacementEnv(data, split, **vars(choose_task(task, None, [source])))
    policy = make_policy(source, harness, env.simulator, fitting=TuningSchedules(), features=features)
    title = str(policy.agent) if isinstance(policy.agent, RuleAgent) else policy.name
    notes = []
    made_for = label_conditions(source.saved, env.simulator)
    if made_for:
        notes.append(f"{policy.name} was {made_for}, and plays unchanged.")
    if isinstance(source, TunedRule) and title != policy.name:
        notes.append(f"Tuned on the train split: {title}.")
    return ReplaySetup(env, policy.view, policy.agent, title, notes)
