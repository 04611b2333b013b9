"""Every answer that the agent gave, kept so that a campaign can be checked without the agent or its model."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness_factory.campaign.ledger import CampaignError
from harness_factory.campaign.protocols import CampaignAgent, Effort, Lesson
from harness_factory.language import Harness
from lob_gym import Action
from lob_gym.evaluation import NO_ACTION, Agent, Context
from lob_gym.files import replacing


class Recording:
    """A campaign agent whose answers are noted in the order given."""

    def __init__(self, inner: CampaignAgent) -> None:
        self._inner = inner
        self.name, self.uses = inner.name, inner.uses
        self.full_information, self.effort = inner.full_information, inner.effort
        self.answers: list[NDArray[np.int8]] = []

    def prepare(self, harness: Harness, lesson: Lesson) -> Agent:
        return _Noted(self._inner.prepare(harness, lesson), self.answers)

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        assert isinstance(agent, _Noted)
        self._inner.save(agent.inner, harness, folder)

    def load(self, harness: Harness, folder: Path) -> Agent:
        return _Noted(self._inner.load(harness, folder), self.answers)

    def flush(self, path: Path) -> None:
        """Store the answers noted so far, and start afresh."""
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            np.savez_compressed(file, answers=np.concatenate([np.zeros(0, np.int8), *self.answers]))
        self.answers.clear()


@dataclass(frozen=True)
class _Noted:
    inner: Agent
    answers: list[NDArray[np.int8]]

    @property
    def name(self) -> str:
        return self.inner.name

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        answers = np.asarray(self.inner.act(observations, context))
        known = np.isin(answers, list(Action))
        self.answers.append(np.where(known, answers, NO_ACTION).astype(np.int8).ravel())
        return answers


class Playback:
    """Gives stored answers again, in order, for any harness."""

    def __init__(self, name: str, uses: Collection[str], full_information: bool, effort: Effort) -> None:
        self.name, self.uses, self.full_information, self.effort = name, uses, full_information, effort
        self._left = np.zeros(0, np.int8)

    def cue(self, path: Path) -> None:
        try:
            with np.load(path) as stored:
                self._left = stored["answers"]
        except Exception as error:  # numpy, zipfile and zlib each have their own
            raise CampaignError(f"{path} cannot be read: {error}") from None

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        answers, self._left = self._left[: len(observations)], self._left[len(observations) :]
        if len(answers) < len(observations):
            raise CampaignError("the agent's stored answers run out")
        return answers

    def prepare(self, harness: Harness, lesson: Lesson) -> Agent:
        return self

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        """There is nothing to store."""

    def load(self, harness: Harness, folder: Path) -> Agent:
        return self
