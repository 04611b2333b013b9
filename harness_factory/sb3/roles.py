"""An algorithm as a campaign's agent."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from baselines.network import Network, Scaling, StoredNetwork
from baselines.saved import Origin, SavedAgent
from baselines.sb3.recipes import Schedule, recipe_for, require_sb3
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.protocols import CampaignAgent, Effort, Lesson
from harness_factory.language import SETTINGS, Harness
from lob_gym import Action, Market, View
from lob_gym.evaluation import Agent, Context

STEPS = 250_000
CLASSIC_STEPS = 20_000
"""There are 25 episodes at most to learn from."""


@dataclass(frozen=True)
class _Trained:
    network: Network
    origin: Origin

    @property
    def name(self) -> str:
        return self.network.name

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        return self.network.act(observations, context)


@dataclass(frozen=True)
class SB3Agent:
    """Trains from scratch for every harness, with the same seed and steps, and keeps the last policy.

    So a child never inherits its parent's training, and validation chooses among harnesses alone.
    """

    name: str
    steps: int
    full_information = False
    effort = Effort()

    @property
    def uses(self) -> frozenset[str]:
        return frozenset(SETTINGS) - {"decide", *(["fallback"] if self.name == "maskable-ppo" else [])}

    def prepare(self, harness: Harness, lesson: Lesson) -> Agent:
        from baselines.sb3.trainer import Trainer

        arena, episodes = lesson.arena(harness), None if lesson.whole_split else lesson.episodes
        if episodes is not None and not len(episodes):
            network = _untrained(self.name, arena.view)
        else:
            network = Trainer(arena, self.name, lesson.seed, self.steps, episodes).finish()
        train = lesson.simulator
        judged_on = Market(train.market.dataset, "validation") if lesson.whole_split else None
        return _Trained(
            network, Origin.of(self.name, lesson.seed, self.steps, harness.text, train, judged_on)
        )

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        assert isinstance(agent, _Trained)
        SavedAgent(origin=agent.origin, network=StoredNetwork.of(agent.network)).save(folder)

    def load(self, harness: Harness, folder: Path) -> Agent:
        saved = SavedAgent.load(folder)
        return _Trained(saved.agent, saved.origin)


def _untrained(name: str, view: View) -> Network:
    """With nothing to learn from, it plays the fallback."""
    zeros = np.zeros(len(view.shown), np.float32)
    layer = np.zeros((len(zeros), len(Action))), np.eye(len(Action))[view.fallback]
    return Network(name, view.shown, Scaling(zeros, zeros), (layer,))


def sb3_agent(brief: Brief) -> CampaignAgent:
    require_sb3(brief.agent)
    steps = brief.budget.train_steps or (CLASSIC_STEPS if brief.classic else STEPS)
    Schedule.of(recipe_for(brief.agent), steps)
    return SB3Agent(brief.agent, steps)
