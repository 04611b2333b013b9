"""Runs a campaign's search again, from its ledger's proposals and its agent's stored answers."""

import dataclasses
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from baselines.comparison.details import Details
from baselines.constant import Constant
from harness_factory.agents.pretrained import Pretrained
from harness_factory.audit import AGENT
from harness_factory.campaign.assembly import assemble_search
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.held_out.gated_search import GatedSearch, Submission
from harness_factory.campaign.store.answers import Playback
from harness_factory.campaign.store.contents import FolderContents
from harness_factory.campaign.store.manifest import PinnedAgent
from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation, Lineage, Status, reopen
from harness_factory.factories.proposal import Proposal
from harness_factory.language import Harness
from harness_factory.registry import Registry
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Action, Dataset, LobGymError, View, older_formats
from lob_gym.errors import StorageError
from lob_gym.evaluation import Agent


@dataclass(frozen=True)
class _LedgerFactory:
    """A Factory that proposes what the ledger says was proposed."""

    name: str
    lineage: Lineage

    def propose(self, experience: Experience) -> Proposal:
        record = self.lineage[len(experience.lineage)]
        parents_record = experience.tried.get(record.parent or "")
        parent = experience.harness_of(parents_record) if parents_record else None
        return Proposal(record.mutation, record.hypothesis, parent, record.reason)


class _StandIn(Pretrained):
    """Takes the place of the campaign's agent. It is never asked, as the stored answers are played."""

    def __init__(self, pinned: PinnedAgent, brief: Brief) -> None:
        super().__init__(pinned.name, [Constant(Action.HOLD)])
        self.uses = pinned.uses
        self.full_information = pinned.full_information
        self._brief = brief

    def fit(self, harness: Harness, data: TrainingData) -> Agent:
        return self.load(harness, Path())

    def view_after(self, harness: Harness, data: TrainingData) -> View:
        """Fit only the features that guards read, or take them from the saved agent that played."""
        blind = dataclasses.replace(harness, features=harness.compile().unfitted.features)
        if blind.compile().fitted and self._brief.has_saved_agent and not self.saved:
            self.saved = Registry(harness.feature_set).source(self._brief.agent).saved
        return super().view_after(blind, data)


class Recomputation:
    """A stored campaign's search, set up to run again without its agent or its Factory.

    Args:
        campaign: What its folder holds.
        brief: Its brief, checked against the manifest.
        dataset: Its data.

    Attributes:
        search: The search.
        playback: Gives it the stored answers, once they have been cued.
    """

    def __init__(self, campaign: FolderContents, brief: Brief, dataset: Dataset) -> None:
        self._campaign = campaign
        manifest = campaign.manifest
        stand_in = _StandIn(manifest.agent, brief)
        factory = _LedgerFactory(brief.factory, campaign.lineage)
        self.search = assemble_search(brief, dataset, stand_in, manifest.agent.effort, factory)
        self.playback = Playback()
        evaluator = self.search.evaluator
        evaluator.recorder = self.playback
        evaluator.yardstick = manifest.yardstick
        evaluator.judges_reaction = older_formats.was_judged_under_reaction(manifest.format)

    def replay_test(self, delivered: Harness) -> Details:
        """Play the test split again. No opening is counted, as nothing new is learnt of it."""
        evaluator = self.search.evaluator
        self.playback.cue(self._campaign.folder.answers("test"))
        evaluator.conclude(delivered, self._campaign.lineage, lambda policy: None)
        if evaluator.tested is None:
            raise StorageError("the test cannot be played again, as a feature now fails its audit")
        return evaluator.tested

    def check_ledger(self) -> Iterator[str]:
        """Describe each figure of the ledger that does not come out again."""
        campaign = self._campaign
        for stored in campaign.lineage:
            if stored.leak and stored.leak.slot == AGENT:
                continue  # that an agent failed its audit cannot be checked without it
            where = f"generation {stored.generation}"
            try:
                self.playback.cue(campaign.folder.answers(stored.generation), stored.score)
                again = self._recompute(stored)
            except (LobGymError, StopIteration) as error:  # the last means that there is no incumbent
                yield f"{where}: {str(error) or 'no record before it was promoted'}"
                return
            ignored = {"spend"}
            if stored.changed is None:  # an earlier release did not work it out
                ignored.add("changed")
            if stored.status in (Status.INVALID, Status.VOID):
                ignored |= {"reason", "leak"}
            recomputed = again.model_dump(exclude=ignored) if again else None
            outdated = campaign.manifest.outdated_figures
            yield from differences(where, stored.model_dump(exclude=ignored), recomputed, outdated)

    def _recompute(self, stored: Generation) -> Generation | None:
        """Make a record again. Tuned numbers are taken as they were stored, as an agent's answers are."""
        search = self.search
        before = self._campaign.lineage[: stored.generation]
        if stored.draft is None or not isinstance(search, GatedSearch):
            return search.next_record(before)
        experience = search.experience(before)
        if stored.parent not in experience.parents:
            raise StorageError("parent is not a harness that was scored before it")
        parent = experience.harness_of(experience.tried[stored.parent])
        harness = parent
        for mutation in stored.mutations:
            harness = mutation.apply(harness)
        folds = max(1, search.evaluator.effort.folds)
        if any(len(guard.by_fold) != folds for guard in stored.tuned):
            raise StorageError("a tuned guard lacks its numbers for some fold")
        draft = stored.draft if stored.leak else reopen(harness, stored.tuned).text
        submission = Submission(parent, draft, harness, stored.tuned, stored.hypothesis)
        return search.make_record(before, search.judge_submission(submission, experience))


def differences(
    where: str, stored: Any, again: Any, skipped: Collection[str] = (), path: str = ""
) -> Iterator[str]:
    """Describe each stored value that does not come out again.

    Args:
        where: What a message calls the record.
        stored: The record's values, in nested dictionaries and tuples.
        again: The same, recomputed.
        skipped: The names of fields that are not compared.
        path: Where these values lie within the record.
    """
    if isinstance(stored, dict) and isinstance(again, dict) and stored.keys() == again.keys():
        for key in stored:
            if key not in skipped:
                inner_path = f"{path}.{key}" if path else key
                yield from differences(where, stored[key], again[key], skipped, inner_path)
    elif isinstance(stored, tuple) and isinstance(again, tuple) and len(stored) == len(again):
        for number in range(len(stored)):
            yield from differences(where, stored[number], again[number], skipped, f"{path}[{number}]")
    elif not is_same_figure(stored, again):
        yield f"{where}: {path or 'the record'} is stored as {stored!r:.100} but comes to {again!r:.100}"


def is_same_figure(stored: Any, again: Any) -> bool:
    """Tell whether two values are equal, allowing for rounding that differs between processors."""
    if isinstance(stored, float) and isinstance(again, float):
        return math.isclose(stored, again, rel_tol=1e-7, abs_tol=1e-9)
    return bool(stored == again)
