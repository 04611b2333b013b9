"""Who takes part in a comparison."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from baselines.constant import Constant
from baselines.learner import fit_learner
from baselines.rules import RandomAgent, SubmitAndLeave, fit_imbalance
from baselines.saved import SavedAgent
from lob_gym import Action, SettingError, Simulator, View
from lob_gym.evaluation import Agent, Arena, spread_episodes

BEST_STATIC, HINDSIGHT = "best static", "hindsight"
REFERENCES = ("constants", "submit-and-leave", "random", "imbalance", "learner", HINDSIGHT)
FULL_INFORMATION, BOUND = "full-information", "bound"

_FREE = View(levels=1)
"""The fixed policies are a bar for the harness too, so it does not limit their actions."""
_TRAINING_ROWS = 50_000


@dataclass(frozen=True)
class Entry:
    """One row of the table."""

    name: str
    agents: tuple[Agent, ...]
    """One for each seed. Hindsight has none."""
    view: View
    label: str = ""
    """What a reader must know to compare it fairly."""
    saved: tuple[SavedAgent, ...] = ()
    portable: bool = True
    """Whether its agents can be pickled and played elsewhere. A language model's share a budget, and cannot."""


def constant_entry(action: Action) -> Entry:
    agent = Constant(action)
    return Entry(agent.name, (agent,), _FREE)


def trained_entry(name: str, saved: Sequence[SavedAgent], view: View) -> Entry:
    return Entry(name, tuple(one.agent for one in saved), view, saved=tuple(saved))


def is_reference(name: str) -> bool:
    """It refuses a constant that names no action."""
    kind, colon, action = name.partition(":")
    if kind == "constant" and action.upper() not in Action.__members__:
        raise SettingError(
            f"write constant:ACTION, with one of {', '.join(Action.__members__)}; not {name!r}"
        )
    return kind == "constant" or (not colon and name in REFERENCES)


def reference_entries(name: str, train: Simulator, view: View, seeds: Sequence[int]) -> list[Entry]:
    """The rows of one of ``REFERENCES``, or of ``constant:ACTION``. What needs fitting is fitted on ``train``."""
    starts = max(50, min(10_000, _TRAINING_ROWS // 2 // train.task.decisions))
    match name:
        case "constants":
            return [constant_entry(action) for action in Action]
        case "submit-and-leave":
            return [Entry(name, (SubmitAndLeave(),), _FREE)]
        case "random":
            return [Entry(name, tuple(map(RandomAgent, seeds)), dataclasses.replace(view, history=0))]
        case "imbalance":
            return [Entry(name, (fit_imbalance(Arena(train, _FREE), spread_episodes(train, starts)),), _FREE)]
        case "learner":
            arena = Arena(train, view)
            learners = (fit_learner(arena, spread_episodes(train, starts, seed), seed) for seed in seeds)
            return [Entry(name, tuple(learners), view, FULL_INFORMATION)]
        case "hindsight":
            return [Entry(name, (), _FREE, BOUND)]
    return [constant_entry(Action[name.partition(":")[2].upper()])]
