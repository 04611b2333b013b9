"""Recomputes a finished campaign from its data, its ledger's proposals and its agent's stored answers."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness_factory.campaign.answers import Playback
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.experience import Experience
from harness_factory.campaign.folder import PLAN, Campaign
from harness_factory.campaign.manifest import pin
from harness_factory.campaign.protocols import Proposal
from harness_factory.campaign.records import Record, Status
from harness_factory.campaign.roles import Roles
from harness_factory.campaign.run import Given, conclude, search_of
from harness_factory.campaign.walk import Walk, pool
from harness_factory.language import Harness
from lob_gym import LobGymError


@dataclass(frozen=True)
class _Ledger:
    """A Factory that proposes what the ledger says was proposed."""

    name: str
    lineage: Sequence[Record]

    def propose(self, experience: Experience) -> Proposal:
        record = self.lineage[len(experience.lineage)]
        parent = experience.tried.get(record.parent or "")
        harness = Harness.parse(parent.text) if parent and parent.text else None
        return Proposal(record.mutation, record.hypothesis, harness, record.reason)


def mismatches(path: str | os.PathLike[str], data: Any = None, plugins: Any = None) -> list[str]:
    """Each figure that does not follow, by name. ``data`` and ``plugins`` say where those are, if they have moved.

    No model is called and nothing is trained, and the test split's count of openings stays as it is.
    """
    if Path(path, PLAN).exists():
        return _of_walk(Path(path), data, plugins)
    campaign, settings = Campaign.open(path), {"data": data, "plugins": plugins}
    result, folder, lineage, manifest = (
        campaign.finished(),
        campaign.folder,
        campaign.lineage,
        campaign.manifest,
    )
    given = Given.taken_from(settings)
    brief = campaign.brief(**settings)
    dataset = brief.dataset(given.data, manifest.days)
    if found := list(manifest.differences(pin(brief, dataset, manifest.agent))):
        return found
    if campaign.seal is None or campaign.seal.records != len(lineage):
        return [f"the ledger has {len(lineage)} records, not the number that seal.json gives"]

    pinned = manifest.agent
    agent = Playback(pinned.name, pinned.uses, pinned.full_information, pinned.effort)
    search = search_of(brief, dataset, Roles(agent, _Ledger(brief.factory, lineage)))
    where = ""
    try:
        for stored in lineage:
            where = f"generation {stored.generation}"
            agent.cue(folder.answers(stored.generation))
            again = search.next_record(lineage[: stored.generation])
            ignored = {"spend", "reason"} if stored.status == Status.INVALID else {"spend"}
            found += _compare(
                where, stored.model_dump(exclude=ignored), again and again.model_dump(exclude=ignored)
            )
        where = folder.result.name
        agent.cue(folder.answers("test"))
        recomputed = conclude(search, lineage, campaign.seal.stopped, lambda harness: agent)
        ignored = {"spend", "factory"}
        found += _compare(where, result.model_dump(exclude=ignored), recomputed.model_dump(exclude=ignored))
        where = folder.harness.name
        if recomputed.harness and Harness.load(folder.harness).text != recomputed.harness:
            found.append(f"{where} is not the delivered harness")
    except (LobGymError, OSError, StopIteration) as error:  # the last: no promoted record to build on
        found.append(f"{where}: {str(error) or 'no record before it was promoted'}")
    return found


def _of_walk(path: Path, data: Any, plugins: Any) -> list[str]:
    walk = Walk.open(path)
    found = [
        f"{fold.name}: {one}" for fold in walk.folds for one in mismatches(path / fold.name, data, plugins)
    ]
    results = [Campaign.open(path / fold.name).finished() for fold in walk.folds]
    again = pool(make_brief(walk.brief, plugins=plugins), walk.folds, results)
    return [*found, *_compare(PLAN, walk.pooled and walk.pooled.model_dump(), again.model_dump())]


def _compare(where: str, stored: Any, again: Any, path: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(again, dict) and stored.keys() == again.keys():
        for key in stored:
            yield from _compare(where, stored[key], again[key], f"{path}.{key}" if path else key)
    elif isinstance(stored, tuple) and isinstance(again, tuple) and len(stored) == len(again):
        for number, pair in enumerate(zip(stored, again, strict=True)):
            yield from _compare(where, pair[0], pair[1], f"{path}[{number}]")
    elif stored != again:
        numbers = isinstance(stored, float) and isinstance(again, float)
        if not (numbers and math.isclose(stored, again, rel_tol=1e-7, abs_tol=1e-9)):
            yield f"{where}: {path or 'the record'} is stored as {stored!r:.100} but comes to {again!r:.100}"
