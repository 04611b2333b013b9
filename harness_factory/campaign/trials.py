"""How a campaign scores a harness: on held-out episodes, or one episode at a time as was published."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from harness_factory.campaign.audit import Audit
from harness_factory.campaign.brief import CLASSIC_OFFSETS
from harness_factory.campaign.experience import StateTable, state_tables
from harness_factory.campaign.protocols import CampaignAgent, Lesson
from harness_factory.campaign.records import Leak, Record, Score, incumbent_of
from harness_factory.campaign.scoring import score_of
from harness_factory.language import OFFSETS, Harness
from lob_gym import Action, Dataset, Market, SettingError, Simulator, Task
from lob_gym.data.layout import NS
from lob_gym.evaluation import Agent, Arena, spread_episodes
from lob_gym.sim import Records

CLASSIC_EPISODES = 26
_CLASSIC_FIRST_NS = 60 * NS
_CLASSIC_GAP_NS = 15 * 60 * NS


class Trial(Protocol):
    """Everything here follows from the brief and the lineage, which is what lets a campaign resume."""

    simulator: Simulator
    offsets: tuple[str, ...]
    generations: int
    classic: bool

    def states(self, lineage: Sequence[Record]) -> Sequence[StateTable]: ...

    def assess(self, harness: Harness, lineage: Sequence[Record]) -> Score | Leak | None:
        """Audit the next generation's harness and, if it passes, score it."""

    def prepared(self, harness: Harness, lineage: Sequence[Record]) -> Agent: ...


class HeldOut:
    """Agents learn on the train split, and all play the same validation episodes. It never sees the test split.

    Args:
        decoy: unrelated data to take the observations from, as a control in which no gain exists.
    """

    offsets = tuple(OFFSETS)
    classic = False

    def __init__(
        self, dataset: Dataset, task: Task, agent: CampaignAgent, seed: int = 0, decoy: Dataset | None = None
    ) -> None:
        self.agent, self.effort = agent, agent.effort
        self.generations = self.effort.generations
        train = Simulator(Market(dataset, "train"), task)
        self.simulator = Simulator(Market(dataset, "validation"), task)
        self._decoy = Simulator(Market(decoy, "all"), task) if decoy else None
        episodes = spread_episodes(train, self.effort.train_starts, seed)
        self.lesson = Lesson(train, episodes, seed, decoy=self._decoy)
        self.episodes = spread_episodes(self.simulator, self.effort.validation_starts, seed)
        self.returns = self.simulator.counterfactuals(self.episodes)
        self._audit = Audit(train, seed)
        self._agents: dict[Harness, Agent] = {}

    @functools.cached_property
    def _states(self) -> list[StateTable]:
        lesson = self.lesson
        return state_tables(lesson.decoy or lesson.simulator, lesson.episodes, lesson.counterfactuals)

    def states(self, lineage: Sequence[Record]) -> list[StateTable]:
        return self._states

    def arena(self, harness: Harness, simulator: Simulator) -> Arena:
        return Arena(simulator, harness.compile(), self._decoy)

    def prepared(self, harness: Harness, lineage: Sequence[Record] = ()) -> Agent:
        if harness not in self._agents:
            # Only the start and the best so far are needed again, and a trained network is not small.
            keep = {lineage[0].harness, incumbent_of(lineage).harness} if lineage else None
            self._agents = {old: agent for old, agent in self._agents.items() if not keep or old.hash in keep}
            self._agents[harness] = self.agent.prepare(harness, self.lesson)
        return self._agents[harness]

    def assess(self, harness: Harness, lineage: Sequence[Record]) -> Score | Leak:
        arena = self.arena(harness, self.simulator)
        if leak := self._audit.of_view(arena.view):
            return leak
        agent = self.prepared(harness, lineage)
        if leak := self._audit.of_agent(arena.view, agent, self.effort.audited_episodes):
            return leak
        if not self.effort.drop_early:
            return score_of(arena, arena.run(agent, self.episodes), self.returns, tuple(Action))

        # Every harness plays the same two halves, so that feedback is the same for those that finish.
        first = np.isin(self.episodes["block"], np.unique(self.episodes["block"])[::2])
        run = arena.run(agent, self.episodes[first])
        half = score_of(arena, run, self.returns[first], tuple(Action))
        best = incumbent_of(lineage).score if lineage else None
        if best and half.gain_over(best).mean < 0:
            return half.model_copy(update={"dropped": True})
        whole = run + arena.run(agent, self.episodes[~first])
        return score_of(
            arena, whole, np.concatenate([self.returns[first], self.returns[~first]]), tuple(Action)
        )


class Classic:
    """The published experiment: generation g plays episode g, and learns only from those before it."""

    offsets: tuple[str, ...] = CLASSIC_OFFSETS
    actions = tuple(OFFSETS[offset] for offset in CLASSIC_OFFSETS)
    classic = True

    def __init__(self, dataset: Dataset, task: Task, agent: CampaignAgent, seed: int = 0) -> None:
        if len(dataset) > 1:
            raise SettingError(f"a classic campaign plays one ticker-day, and the data has {len(dataset)}")
        if task.horizon_ns > _CLASSIC_GAP_NS // 2:
            raise SettingError("classic episodes are 15 minutes apart, so the horizon may be 450 s at most")
        self.agent, self.seed = agent, seed
        self.simulator = Simulator(Market(dataset, "all"), task)
        self.episodes = _classic_episodes(self.simulator, seed)
        self.generations = len(self.episodes)
        self._audit = Audit(self.simulator, seed)

    def _lesson(self, lineage: Sequence[Record]) -> Lesson:
        return Lesson(self.simulator, self.episodes[: len(lineage)], self.seed, whole_split=False)

    def states(self, lineage: Sequence[Record]) -> list[StateTable]:
        lesson = self._lesson(lineage)
        return state_tables(self.simulator, lesson.episodes, lesson.counterfactuals)

    def prepared(self, harness: Harness, lineage: Sequence[Record]) -> Agent:
        return self.agent.prepare(harness, self._lesson(lineage))

    def outcomes(self, lineage: Sequence[Record]) -> Records:
        """Replay the finished episodes from the actions in the ledger."""
        played = [record.score.samples[0].actions for record in lineage if record.score]
        plan = np.full((len(played), self.simulator.task.decisions), int(Action.HOLD))
        for row, names in zip(plan, played, strict=True):
            row[: len(names)] = [Action[name] for name in names]
        return self.simulator.play(self.episodes[: len(played)], plan)

    def assess(self, harness: Harness, lineage: Sequence[Record]) -> Score | Leak | None:
        arena = Arena(self.simulator, harness.compile())
        if leak := self._audit.of_view(arena.view):
            return leak
        if not len(episode := self.episodes[len(lineage) :][:1]):
            return None  # the last proposal has no episode left to play
        run = arena.run(self.prepared(harness, lineage), episode, past=self.outcomes(lineage))
        return score_of(arena, run, self.simulator.counterfactuals(episode), self.actions)


def _classic_episodes(simulator: Simulator, seed: int) -> Records:
    """Every 15 minutes from a minute after the open, or as soon after as an episode can start."""
    stretches = simulator.stretches
    first_ns = simulator.market.tapes[0].info.open_ns + _CLASSIC_FIRST_NS
    wanted = first_ns + _CLASSIC_GAP_NS * np.arange(CLASSIC_EPISODES)
    wanted = wanted[wanted < stretches["until_ns"][-1]]
    stretch = stretches[np.searchsorted(stretches["until_ns"], wanted, "right")]
    late_ns = np.maximum(stretch["from_ns"] - wanted, 0)
    episodes: Records = simulator.episodes_at(stretch["position"] + wanted + late_ns - stretch["from_ns"])
    episodes["sign"] = np.random.default_rng(seed).choice([1, -1], len(episodes))
    episodes["block"] = np.arange(len(episodes))
    episodes = episodes.compress(late_ns < _CLASSIC_GAP_NS // 3)
    if not len(episodes):
        raise SettingError(f"{simulator.market.label} has no room for an episode at any quarter of an hour")
    return episodes
