"""Recomputes a finished campaign from its data, its ledger's proposals and its agent's stored answers."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.folder import PLAN, Campaign, ChangedError
from harness_factory.campaign.manifest import pin
from harness_factory.campaign.replay import STAND_IN, Replay, differences
from harness_factory.campaign.run import Objects, conclude
from harness_factory.campaign.walk import Walk, pool
from harness_factory.language import Harness
from lob_gym import LobGymError


def mismatches(path: str | os.PathLike[str], data: Any = None, plugins: Any = None) -> list[str]:
    """Recompute a campaign. No model is called, nothing is trained, and no test opening is counted.

    Args:
        path: its folder, or a walk-forward's.
        data, plugins: where those are, if they have moved.

    Returns:
        Each figure that does not follow, by name.
    """
    if Path(path, PLAN).exists():
        return _of_walk(Path(path), data, plugins)
    campaign, settings = Campaign.open(path), {"data": data, "plugins": plugins}
    result = campaign.finished()
    folder = campaign.folder
    lineage = campaign.lineage
    manifest = campaign.manifest
    objects = Objects.taken_from(settings)
    try:
        brief = campaign.brief(**settings)
    except ChangedError as error:
        return [str(error)]
    dataset = manifest.dataset(brief, objects.data)
    if found := list(manifest.differences(pin(brief, dataset, manifest.agent))):
        return manifest.explained(found)
    if campaign.seal is None or campaign.seal.records != len(lineage):
        return [f"the ledger has {len(lineage)} records, not the number that seal.json gives"]

    replay, where = Replay(campaign, brief, dataset), folder.result.name
    found = list(replay.of_ledger())
    try:
        replay.playback.cue(folder.answers("test"))
        recomputed = conclude(replay.search, lineage, campaign.seal.stopped, lambda harness: STAND_IN)
        fields = result.model_fields_set - {"format", "spend", "factory"}  # an older release stored fewer
        found += differences(
            where,
            result.model_dump(include=fields),
            recomputed.model_dump(include=fields),
            manifest.outdated_figures,
        )
        if (tested := replay.search.trial.tested) and folder.episodes.exists():
            where = folder.episodes.name
            stored, again = (
                campaign.episodes()["cost_bps"].to_numpy(),
                tested.episodes()["cost_bps"].to_numpy(),
            )
            if stored.shape != again.shape or not np.allclose(stored, again, 1e-7, 1e-9):
                found.append(f"{where} holds other costs than the stored actions come to")
        where = folder.harness.name
        if recomputed.harness and Harness.load(folder.harness, brief.feature_set).text != recomputed.harness:
            found.append(f"{where} is not the delivered harness")
    except (LobGymError, OSError, StopIteration) as error:
        found.append(f"{where}: {str(error) or 'no record was promoted'}")
    return manifest.explained(found)


def _of_walk(path: Path, data: Any, plugins: Any) -> list[str]:
    walk = Walk.open(path)
    if found := [
        f"{fold.name}: {one}" for fold in walk.folds for one in mismatches(path / fold.name, data, plugins)
    ]:
        return found
    results = [Campaign.open(path / fold.name).finished() for fold in walk.folds]
    again = pool(make_brief(walk.brief, plugins=plugins), walk.folds, results, walk.yardstick)
    return list(differences(PLAN, walk.pooled and walk.pooled.model_dump(), again.model_dump()))
