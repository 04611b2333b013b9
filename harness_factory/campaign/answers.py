"""Every answer that the agent gave, kept so that a campaign can be checked without the agent or its model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness_factory.factories.lineage import Score
from lob_gym import Action, View
from lob_gym.errors import StorageError
from lob_gym.evaluation import NO_ACTION, Agent, Arena, Context, Run
from lob_gym.evaluation.agent import rowwise
from lob_gym.evaluation.arena import EPISODES_A_RUN
from lob_gym.files import replacing
from lob_gym.sim import Records

Answers = NDArray[np.int16]


class Recorder:
    """Plays each run that counts, and notes its answers as [episode, decision]."""

    def __init__(self) -> None:
        self.runs: list[Answers] = []

    def play(self, arena: Arena, agent: Agent, episodes: Records, past: Records | None = None) -> Run:
        run = arena.run(agent, episodes, past=past)
        self.runs.append(np.where(run.replaced, NO_ACTION, run.actions))
        return run

    def flush(self, path: Path) -> None:
        """Store the runs noted so far, and start afresh."""
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            np.savez_compressed(file, *self.runs)
        self.runs.clear()


class Playback(Recorder):
    """Plays stored answers in place of the agent's."""

    def cue(self, path: Path, score: Score | None = None) -> None:
        """Take the answers for the next runs from a file. ``score`` is what they came to."""
        try:
            with np.load(path) as stored:
                self._calls = _Calls(stored["answers"], score) if "answers" in stored else None
                self.runs = list(stored.values())
        except Exception as error:  # numpy, zipfile and zlib each have their own
            raise StorageError(f"{path} cannot be read: {error}") from None

    def play(self, arena: Arena, agent: Agent, episodes: Records, past: Records | None = None) -> Run:
        if self._calls:
            return arena.run(self._calls, episodes, past=past)
        if not self.runs or self.runs[0].shape != (len(episodes), arena.simulator.task.decisions):
            raise StorageError("the agent's stored answers do not fit the episodes")
        return arena.run(_ByEpisode(self.runs.pop(0)), episodes, past=past)


@rowwise
@dataclass(frozen=True)
class _ByEpisode:
    answers: Answers
    name = "the stored answers"

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        decisions = np.rint((1 - observations[:, 0]) * context.task.decisions).astype(np.intp)
        return self.answers[context.episodes % EPISODES_A_RUN, decisions]


@rowwise
@dataclass
class _Calls:
    """Format 1: the answers of every call in a row, behind an unstated number that were given to the audit."""

    left: Answers
    score: Score | None
    name = "the stored answers"

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        if self.score:
            self.left, self.score = self.left[self._audited(context.view, self.score) :], None
        answers, self.left = self.left[: len(observations)], self.left[len(observations) :]
        if len(answers) < len(observations):
            raise StorageError("the agent's stored answers run out")
        return answers

    def _audited(self, view: View, score: Score) -> int:
        """The fewest answers to skip for the rest to hold each action as often as the score says."""
        played = np.where(np.isin(self.left, view.actions), self.left, view.fallback)
        fits = np.ones(len(played), np.bool_)
        for name, action in score.actions.items():
            counts = np.cumsum(played[::-1] == Action[name])
            fits &= np.isclose(counts / np.arange(1, len(played) + 1), action.chosen, rtol=1e-12, atol=0)
        return int(fits[::-1].argmax())
