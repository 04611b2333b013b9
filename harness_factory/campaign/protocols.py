"""The parts of a campaign that can be swapped: the agent, the Factory, the gate and the meter."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from harness_factory.campaign.experience import Experience
from harness_factory.campaign.records import Score, Spend
from harness_factory.language import Harness, Mutation
from lob_gym import LobGymError, Simulator
from lob_gym.evaluation import Agent, Arena
from lob_gym.sim import Records


class BudgetExhaustedError(LobGymError):
    """Raised by an agent or a Factory that may spend no more. During the search it only ends the search."""


@dataclass(frozen=True)
class Effort:
    """How much a campaign plays. Each start time is two episodes, a buy and a sell.

    The agent plays the validation episodes once a harness, and the test episodes four times: delivered, at
    the start, and delivered again under the other queue model and at ten times the latency.
    """

    train_starts: int = 10_000
    validation_starts: int = 4_000
    test_starts: int = 6_000
    generations: int = 10_000
    """The most that the agent can afford; the brief may ask for fewer."""
    audited_episodes: int = 8
    """How many of the audit's episodes the agent plays, twice each, for every harness."""
    drop_early: bool = False
    """Whether to give up a candidate that is behind after half of the blocks."""


@dataclass(frozen=True)
class Lesson:
    """What an agent may learn from. It is the same for every harness, so none gets more training."""

    simulator: Simulator
    episodes: Records
    seed: int
    whole_split: bool = True
    """If false, only ``episodes`` may be used: the rest of the simulator's tape is still to come."""
    decoy: Simulator | None = None

    def arena(self, harness: Harness) -> Arena:
        return Arena(self.simulator, harness.compile(), self.decoy)

    @functools.cached_property
    def counterfactuals(self) -> NDArray[np.float64]:
        return self.simulator.counterfactuals(self.episodes)


class CampaignAgent(Protocol):
    """Makes a trading agent for any harness. The same harness and lesson must give the same agent."""

    @property
    def name(self) -> str: ...

    @property
    def uses(self) -> Collection[str]:
        """The fields of a harness that can change what it does."""

    @property
    def full_information(self) -> bool:
        """Whether it learns from the rewards of actions that it did not take."""

    @property
    def effort(self) -> Effort: ...

    def prepare(self, harness: Harness, lesson: Lesson) -> Agent: ...

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        """Store a prepared agent in an existing folder."""

    def load(self, harness: Harness, folder: Path) -> Agent: ...


@dataclass(frozen=True)
class Proposal:
    mutation: Mutation | None
    """``None`` if the Factory's answer could not be read; ``error`` then says why."""
    hypothesis: str
    parent: Harness | None = None
    """One of ``Experience.parents``; by default the best so far."""
    error: str = ""


class Factory(Protocol):
    """Proposes changes. It keeps no state, as a resumed campaign needs the same answer to the same experience."""

    @property
    def name(self) -> str: ...

    def propose(self, experience: Experience) -> Proposal | None:
        """``None`` ends the search."""


class Gate(Protocol):
    def objections(self, candidate: Score | None, incumbent: Score | None) -> Sequence[str]:
        """Why the candidate should not become the best so far; nothing, to promote it."""


class Meter(Protocol):
    """Counts what language models use."""

    @property
    def spend(self) -> Spend: ...

    def restore(self, spend: Spend) -> None:
        """Count on from the last record of a resumed campaign."""

    def release(self) -> None:
        """The search is over: what was kept back for the test may now be spent."""
