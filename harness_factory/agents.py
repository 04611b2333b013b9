"""From the names that a user gives to the entries of a comparison."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from baselines.comparison.entries import REFERENCES, is_reference
from baselines.saved import FILE, SavedAgent
from baselines.sb3.recipes import RECIPES
from harness_factory.campaign.folder import Folder
from harness_factory.campaign.roles import LLM_PROVIDERS, is_llm
from harness_factory.language import OFFSETS, SETTINGS, Harness, HarnessError
from lob_gym import SettingError, Simulator
from lob_gym.evaluation import Agent
from lob_gym.sim.features import BUILT_IN

Named: TypeAlias = str | os.PathLike[str] | Agent

WIDE_HARNESS = Harness(book_levels=10, lookback=100, features=BUILT_IN, offsets=tuple(OFFSETS))
"""The default for training and comparing: the whole book, every built-in feature and every action."""


@dataclass
class Lineup:
    """The agents asked for, by kind. Reading names is quick, so a wrong one is refused before any work."""

    references: list[str] = field(default_factory=list)
    algorithms: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    saved: list[tuple[Path, list[SavedAgent]]] = field(default_factory=list)
    """The seeds of each training found at a path."""
    objects: list[Agent] = field(default_factory=list)

    @classmethod
    def of(cls, agents: Iterable[Named]) -> Lineup:
        lineup = cls()
        for agent in agents:
            if isinstance(agent, str | os.PathLike):
                lineup._add(agent)
            else:
                lineup.objects.append(agent)
        if "constants" in lineup.references:
            lineup.references = [name for name in lineup.references if not name.startswith("constant:")]
        return lineup

    def _add(self, given: str | os.PathLike[str]) -> None:
        name = given.strip().lower() if isinstance(given, str) else ""
        if is_llm(name):
            provider, colon, model = str(given).strip().partition(":")
            kind, name = self.models, provider.lower() + colon + model
        elif is_reference(name):
            kind = self.references
        elif name in RECIPES:
            kind = self.algorithms
        elif (path := Path(given).expanduser()).exists():
            if not any(path.samefile(other) for other, _ in self.saved):
                self.saved += [(path, seeds) for seeds in _trainings(path)]
            return
        else:
            names = ["constant:ACTION", *REFERENCES, *RECIPES, *(f"{name}:MODEL" for name in LLM_PROVIDERS)]
            raise SettingError(
                f"no agent is named {str(given)!r}; use {', '.join(names)}, or a saved agent's folder"
            )
        if name not in kind:
            kind.append(name)

    def require_fit(self, harness: Harness, simulator: Simulator) -> None:
        """Refuse a saved agent that was trained for another task or through another harness."""
        for path, (saved, *_) in self.saved:
            changes = [
                *saved.origin.task_differences(simulator.task, simulator.fees),
                *_differences(harness_of(saved), harness),
            ]
            if changes:
                raise SettingError(
                    f"the {saved.origin.algorithm} agent in {path} does not fit: {'; '.join(changes)}"
                )


def harness_of(saved: SavedAgent) -> Harness:
    try:
        return Harness.parse(saved.origin.harness)
    except HarnessError as error:
        raise HarnessError(
            f"the saved agent's harness: {error}. A feature of your own needs its --plugin"
        ) from None


def _differences(then: Harness, now: Harness) -> Iterator[str]:
    # Only a language model deliberates, so one harness can serve it and a network in the same table.
    now = dataclasses.replace(now, decide=then.decide)
    for name in SETTINGS:
        if then.words(name) != now.words(name):
            yield f"{name} was {' '.join(then.words(name)) or 'NONE'}, and is now {' '.join(now.words(name)) or 'NONE'}"


def _trainings(path: Path) -> Sequence[list[SavedAgent]]:
    """Those of an agent's file or folder, of a folder that ``train`` or ``compare`` made, or of a campaign."""
    campaign = Folder(path)
    if path.is_file() or (path / FILE).exists():
        files = [path]
    elif campaign.harness.exists():
        files = list(campaign.agents.glob(f"{Harness.load(campaign.harness).hash}/{FILE}"))
        if not files:
            raise SettingError(
                f"the campaign in {path} trained no network: name its agent, and add --harness {campaign.harness}"
            )
    else:
        files = sorted([*path.glob(f"*/{FILE}"), *path.glob(f"agents/*/{FILE}")])
    if not files:
        raise SettingError(
            f"{path} holds no trained network ({FILE}); if its training stopped, run that again"
        )
    groups: dict[object, list[SavedAgent]] = {}
    for saved in map(SavedAgent.load, files):
        groups.setdefault(saved.origin.model_copy(update={"seed": 0}), []).append(saved)
    return list(groups.values())
