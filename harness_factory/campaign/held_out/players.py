"""The two ways in which a campaign's test plays an entry: by asking its agent, or by repeating what that answered."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from baselines.comparison import Entry
from baselines.comparison.rows import Played
from harness_factory.campaign.store.answers import Recorder
from lob_gym import Simulator
from lob_gym.evaluation import Arena, Run
from lob_gym.sim import Records


@dataclass(frozen=True)
class RecordingPlayer:
    """Plays each entry's one agent through the recorder. The agent is not told that the condition has changed."""

    recorder: Recorder
    as_given: Simulator
    episodes: Records

    def play(self, simulator: Simulator, entries: Sequence[Entry]) -> list[Played]:
        """Ask each entry's agent."""
        played = []
        for entry in entries:
            arena = Arena(simulator, entry.view)
            arena.context = Arena(self.as_given, entry.view).context
            run = self.recorder.play(arena, entry.agents[0], self.episodes)
            played.append(Played(entry.name, [run], arena.view))
        return played


@dataclass(frozen=True)
class RepeatingPlayer:
    """Sends the orders of an earlier run again, and asks no agent. That serves for another fee, which moves no fill."""

    run: Run

    @property
    def episodes(self) -> Records:
        """Those of the earlier run."""
        return self.run.episodes

    def play(self, simulator: Simulator, entries: Sequence[Entry]) -> list[Played]:
        """Repeat the run's actions under the guards of the one entry, which is the one that played them."""
        (entry,) = entries
        view = entry.view.on(simulator.task)
        outcomes = simulator.play(self.episodes, self.run.actions, view)
        return [Played(entry.name, [dataclasses.replace(self.run, outcomes=outcomes)], view)]
