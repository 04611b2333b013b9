"""Reads back all that a campaign's folder holds."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Self

from harness_factory.campaign.brief import Brief, merge_brief
from harness_factory.campaign.results.result import Result, Seal
from harness_factory.campaign.store.folder import PLAN, Folder
from harness_factory.campaign.store.manifest import Manifest
from harness_factory.factories.lineage import Generation
from harness_factory.plugins import features_with
from lob_gym.errors import StorageError
from lob_gym.features.external import changed_tables


class ChangedError(StorageError):
    """Something that a campaign pinned has changed."""


@dataclass(frozen=True)
class FolderContents:
    """The records in a campaign's folder. Reading them needs no data and runs no plugin.

    Attributes:
        folder: The paths of its files.
        manifest: Its settings, and what it pinned.
        lineage: A record of each generation, from the starting harness on.
        seal: Why the search ended. It is ``None`` until then.
        result: What it found. It is ``None`` until the campaign has finished.
    """

    folder: Folder
    manifest: Manifest
    lineage: list[Generation]
    seal: Seal | None
    result: Result | None

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Read a campaign's folder, finished or not.

        Args:
            path: The folder.

        Returns:
            The campaign, as far as it has got.

        Raises:
            StorageError: If the folder holds no campaign, or a damaged one.
        """
        folder = Folder(path)
        if (folder.path / PLAN).exists():
            raise StorageError(f"{path} is a walk-forward; name one of its fold folders")
        if not folder.manifest.exists():
            raise StorageError(f"{path} holds no campaign: it has no manifest.json")

        # They are read in the reverse of the order of writing, so that a running campaign is never seen with a gap.
        result = Result.load(folder.result) if folder.result.exists() else None
        seal = Seal.load(folder.seal) if folder.seal.exists() else None
        manifest = Manifest.load(folder.manifest)
        lineage = Generation.load_lines(folder.ledger)
        for number, record in enumerate(lineage):
            if record.generation != number:
                raise StorageError(
                    f"{folder.ledger}, line {number + 1}, holds generation {record.generation}, not {number}"
                )
        return cls(folder, manifest, lineage, seal, result)

    def brief(self, **changes: Any) -> Brief:
        """Give the stored brief, with the pinned features. This runs its Python files.

        Args:
            changes: Keys that override it, such as the new places of its files.

        Returns:
            The brief.

        Raises:
            ChangedError: If a file, a feature or a table is not as it was pinned. A changed file is not run.
        """
        brief = merge_brief(self.manifest.brief, changes | {"features": self.manifest.features})
        plugins = self.manifest.changed_plugins(brief)
        if plugins:
            raise ChangedError("; ".join(plugins))
        missing = set(self.manifest.features) - features_with(brief.code_files).keys()
        if missing:
            raise ChangedError(f"the feature {min(missing)} is no longer registered")
        tables = list(changed_tables(self.manifest.tables, brief.feature_set))
        if tables:
            raise ChangedError("; ".join(tables))
        return brief.checked()

    def finished(self) -> Result:
        """Insist on a result.

        Returns:
            The result.

        Raises:
            StorageError: If the campaign has not finished.
        """
        if self.result is None:
            raise StorageError(f"{self.folder.path} has not finished: run `lob-gym evolve --resume` on it")
        return self.result
