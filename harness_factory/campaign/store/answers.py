"""Every answer that the agent gave, kept so that a campaign can be checked without the agent or its model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness_factory.factories.lineage import Score
from lob_gym.errors import StorageError
from lob_gym.evaluation import NO_ACTION, Agent, Arena, Context, Run
from lob_gym.evaluation.agent import rowwise
from lob_gym.evaluation.arena import EPISODES_A_RUN
from lob_gym.files import replacing
from lob_gym.older_formats import AnswersByCall
from lob_gym.sim import Records

Answers = NDArray[np.int16]
"""One run's answers, as [episode, decision]. One that the fallback replaced is ``NO_ACTION``."""


class Recorder:
    """Plays each run that counts, and notes its answers."""

    def __init__(self) -> None:
        self.runs: list[Answers] = []

    def play(self, arena: Arena, agent: Agent, episodes: Records, past: Records | None = None) -> Run:
        """Play the episodes, as :meth:`Arena.run` does."""
        run = arena.run(agent, episodes, past=past)
        self.runs.append(np.where(run.replaced, NO_ACTION, run.actions))
        return run

    def flush(self, path: Path) -> None:
        """Store the runs that have been noted so far, and start afresh."""
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            np.savez_compressed(file, *self.runs)
        self.runs.clear()


class Playback(Recorder):
    """Plays stored answers in place of the agent's."""

    _by_call: AnswersByCall | None = None

    def cue(self, path: Path, score: Score | None = None) -> None:
        """Take the answers for the next runs from a file. ``score`` is what they came to."""
        shares = {name: action.chosen for name, action in score.actions.items()} if score else None
        try:
            with np.load(path) as stored:
                self._by_call = AnswersByCall.find_in(stored, shares)
                self.runs = list(stored.values())
        except Exception as error:  # numpy, zipfile and zlib each have their own
            raise StorageError(f"{path} cannot be read: {error}") from None

    def play(self, arena: Arena, agent: Agent, episodes: Records, past: Records | None = None) -> Run:
        """Play the episodes with the next stored run's answers. The agent is not asked."""
        if self._by_call:
            return arena.run(self._by_call, episodes, past=past)
        if not self.runs or self.runs[0].shape != (len(episodes), arena.simulator.task.decisions):
            raise StorageError("the agent's stored answers do not fit the episodes")
        return arena.run(_AnswersByEpisode(self.runs.pop(0)), episodes, past=past)


@rowwise
@dataclass(frozen=True)
class _AnswersByEpisode:
    answers: Answers
    name = "the stored answers"

    def act(self, observations: NDArray[np.float32], context: Context) -> ArrayLike:
        time_left = observations[:, context.columns(["time_left"])[0]]
        decisions_made = context.task.decisions - context.task.decisions_left(time_left)
        return self.answers[context.episodes % EPISODES_A_RUN, decisions_made]
