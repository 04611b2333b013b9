"""Checks a finished campaign: every figure must follow from its data, its proposals and its agent's stored answers."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from harness_factory.campaign.assembly import conclude
from harness_factory.campaign.brief import Brief, make_brief
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.recompute import Recomputation, differences
from harness_factory.campaign.run import Objects
from harness_factory.campaign.store.contents import ChangedError
from harness_factory.campaign.store.folder import PLAN
from harness_factory.campaign.store.manifest import Manifest
from harness_factory.campaign.walk import Walk, pool
from harness_factory.language import Harness
from lob_gym import LobGymError


def mismatches(path: str | os.PathLike[str], data: Any = None, plugins: Any = None) -> list[str]:
    """Recompute a campaign. No model is called, nothing is trained, and no test opening is counted.

    Args:
        path: Its folder, or a walk-forward's.
        data: Where the data is, if it has moved.
        plugins: Where the plugins are, if they have moved.

    Returns:
        Each figure that does not follow, by name.
    """
    if Path(path, PLAN).exists():
        return _check_walk(Path(path), data, plugins)
    campaign = Campaign.open(path)
    campaign.finished()
    manifest = campaign.manifest
    settings = {"data": data, "plugins": plugins}
    objects = Objects.take_from(settings)
    try:
        brief = campaign.brief(**settings)
    except ChangedError as error:
        return [str(error)]
    dataset = manifest.dataset(brief, objects.data)
    changes = list(manifest.differences(Manifest.of(brief, dataset, manifest.agent)))
    if changes:
        return manifest.add_changed_rules(changes)
    if campaign.seal is None or campaign.seal.records != len(campaign.lineage):
        return [f"the ledger has {len(campaign.lineage)} records, not the number that seal.json gives"]

    recomputation = Recomputation(campaign, brief, dataset)
    found = list(recomputation.check_ledger())
    found += _check_ending(campaign, brief, recomputation, campaign.seal.stopped)
    return manifest.add_changed_rules(found)


def _check_ending(campaign: Campaign, brief: Brief, recomputation: Recomputation, stopped: str) -> list[str]:
    """Check the result, the table of episodes and the delivered harness's file. A file that cannot be read is named."""
    folder = campaign.folder
    found: list[str] = []
    where = folder.result.name
    try:
        recomputation.playback.cue(folder.answers("test"))
        again = conclude(recomputation.search, campaign.lineage, stopped)
        fields = json.loads(folder.result.read_bytes()).keys() - {"format", "spend", "factory"}
        stored = campaign.finished().model_dump(include=fields)
        found += differences(
            where, stored, again.model_dump(include=fields), campaign.manifest.outdated_figures
        )

        tested = recomputation.search.evaluator.tested
        if tested and folder.episodes.exists():
            where = folder.episodes.name
            stored_bps = campaign.episodes()["cost_bps"].to_numpy()
            again_bps = tested.episodes()["cost_bps"].to_numpy()
            if stored_bps.shape != again_bps.shape or not np.allclose(stored_bps, again_bps, 1e-7, 1e-9):
                found.append(f"{where} holds other costs than the stored actions come to")

        where = folder.harness.name
        if again.harness and Harness.load(folder.harness, brief.feature_set).text != again.harness:
            found.append(f"{where} is not the delivered harness")
    except (LobGymError, OSError, StopIteration) as error:
        found.append(f"{where}: {str(error) or 'no record was promoted'}")
    return found


def _check_walk(path: Path, data: Any, plugins: Any) -> list[str]:
    walk = Walk.open(path)
    found = []
    for fold in walk.folds:
        found += [f"{fold.name}: {mismatch}" for mismatch in mismatches(path / fold.name, data, plugins)]
    if found:
        return found
    results = [Campaign.open(path / fold.name).finished() for fold in walk.folds]
    again = pool(make_brief(walk.brief, plugins=plugins), walk.folds, results, walk.yardstick)
    stored = walk.pooled.model_dump() if walk.pooled else None
    return list(differences(PLAN, stored, again.model_dump()))
