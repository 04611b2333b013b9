"""A campaign's search again, from its ledger's proposals and its agent's stored answers."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from baselines.comparison.details import Details
from baselines.constant import Constant
from harness_factory.audit import AGENT
from harness_factory.campaign.answers import Playback
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.loop import Search
from harness_factory.campaign.manifest import Manifest, PinnedAgent
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Status
from harness_factory.factories.proposal import Proposal
from harness_factory.language import Harness
from harness_factory.registry import Registry
from harness_factory.trainers.trainer import Trainer, TrainingData
from lob_gym import Action, Dataset, LobGymError, View
from lob_gym.errors import StorageError
from lob_gym.evaluation import Agent

STAND_IN = Constant(Action.HOLD)


class _Answers(Protocol):
    def answers(self, stage: int | str) -> Path: ...


class Stored(Protocol):
    """A ``Campaign``, which cannot be named here as it plays its test again with this."""

    @property
    def folder(self) -> _Answers: ...

    @property
    def manifest(self) -> Manifest: ...

    @property
    def lineage(self) -> list[Generation]: ...


@dataclass(frozen=True)
class _Ledger:
    """A Factory that proposes what the ledger says was proposed."""

    name: str
    lineage: Sequence[Generation]

    def propose(self, experience: Experience) -> Proposal:
        record = self.lineage[len(experience.lineage)]
        parent = experience.tried.get(record.parent or "")
        return Proposal(
            record.mutation,
            record.hypothesis,
            experience.harness_of(parent) if parent else None,
            record.reason,
        )


class _Absent(Trainer):
    """Its agent is never asked, as the stored answers are played."""

    def __init__(self, pinned: PinnedAgent, brief: Brief) -> None:
        self.name, self.uses, self.full_information = pinned.name, pinned.uses, pinned.full_information
        self._brief = brief

    def prepare(self, harness: Harness, data: TrainingData) -> Agent:
        return STAND_IN

    def view(self, harness: Harness, data: TrainingData) -> View:
        """Nor does it look, so only what guards read is fitted, or taken from the saved agent that played."""
        blind = replace(harness, features=harness.compile().unfitted.features)
        if blind.compile().fitted and self._brief.saved_agent and not self.saved:
            self.saved = Registry(harness.feature_set).trainer(self._brief.agent).saved
        return super().view(blind, data)


class Replay:
    def __init__(self, campaign: Stored, brief: Brief, dataset: Dataset) -> None:
        pinned, self._campaign, self.playback = campaign.manifest.agent, campaign, Playback()
        trial = brief.trial(
            dataset, brief.task, _Absent(pinned, brief), pinned.effort, brief.goal, brief.seed, self.playback
        )
        trial.format = campaign.manifest.format
        trial.yardstick = campaign.manifest.yardstick
        self.search = Search(brief, trial, _Ledger(brief.factory, campaign.lineage))

    def of_test(self, delivered: Harness) -> Details:
        """What was played on the test split. No opening is counted, as nothing new is learnt of it."""
        trial = self.search.trial
        self.playback.cue(self._campaign.folder.answers("test"))
        trial.conclude(delivered, self._campaign.lineage, lambda harness: STAND_IN)
        if trial.tested is None:
            raise StorageError("the test cannot be played again, as a feature now fails its audit")
        return trial.tested

    def of_ledger(self) -> Iterator[str]:
        """Each figure that does not follow. That an agent failed its audit cannot be checked without it."""
        folder, lineage = self._campaign.folder, self._campaign.lineage
        for stored in (record for record in lineage if not (record.leak and record.leak.slot == AGENT)):
            where = f"generation {stored.generation}"
            try:
                self.playback.cue(folder.answers(stored.generation), stored.score)
                again = self.search.next_record(lineage[: stored.generation])
            except (LobGymError, StopIteration) as error:  # the last: no promoted record to build on
                yield f"{where}: {str(error) or 'no record before it was promoted'}"
                return
            ignored = {"spend"} | (
                {"reason", "leak"} if stored.status in (Status.INVALID, Status.VOID) else set()
            )
            recomputed = again and again.model_dump(exclude=ignored)
            outdated = self._campaign.manifest.outdated_figures
            yield from differences(where, stored.model_dump(exclude=ignored), recomputed, outdated)


def differences(
    where: str, stored: Any, again: Any, skipped: Collection[str] = (), path: str = ""
) -> Iterator[str]:
    """Describe each stored value that does not come out again, but for the fields that are ``skipped``."""
    if isinstance(stored, dict) and isinstance(again, dict) and stored.keys() == again.keys():
        for key in stored:
            if key not in skipped:
                yield from differences(
                    where, stored[key], again[key], skipped, f"{path}.{key}" if path else key
                )
    elif isinstance(stored, tuple) and isinstance(again, tuple) and len(stored) == len(again):
        for number, pair in enumerate(zip(stored, again, strict=True)):
            yield from differences(where, pair[0], pair[1], skipped, f"{path}[{number}]")
    elif stored != again:
        numbers = isinstance(stored, float) and isinstance(again, float)
        if not (numbers and math.isclose(stored, again, rel_tol=1e-7, abs_tol=1e-9)):
            yield f"{where}: {path or 'the record'} is stored as {stored!r:.100} but comes to {again!r:.100}"
