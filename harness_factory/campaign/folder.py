"""A campaign's folder, and a campaign as read back from it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from harness_factory.campaign.brief import Brief, Model, make_brief
from harness_factory.campaign.ledger import CampaignError, parse_stored, read_ledger
from harness_factory.campaign.manifest import Manifest
from harness_factory.campaign.records import FORMAT, Record, Result
from harness_factory.language import Harness
from lob_gym import Dataset
from lob_gym.files import write_text

PLAN = "walk-forward.json"
"""Marks a folder whose subfolders are the folds of a walk-forward."""


class Seal(Model):
    """Written before the test split is read. From then on the search cannot go on."""

    format: int = FORMAT
    records: int
    stopped: str
    test_openings: int
    """Of this data's test split on this machine, this campaign's included."""


class Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = self.path / "manifest.json"
        self.ledger = self.path / "ledger.jsonl"
        self.seal = self.path / "seal.json"
        self.harness = self.path / "best.harness"
        self.agents = self.path / "agents"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.result = self.path / "result.json"
        self._lock = self.path / ".lock"

    def answers(self, stage: int | str) -> Path:
        """The agent's answers in a generation, or in the ``test``."""
        return self.path / "answers" / f"{stage}.npz"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock if its holder dies. The wait outlasts a glance from :attr:`busy`."""
        lock = FileLock(self._lock, timeout=0.5)
        try:
            lock.acquire()
        except Timeout:
            raise CampaignError(
                f"another process is writing {self.path}; `lob-gym watch` follows it"
            ) from None
        try:
            for leftover in self.path.glob(".*.partial"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    @property
    def busy(self) -> bool:
        try:
            with FileLock(self._lock, timeout=0):
                return False
        except Timeout:
            return True

    def require_empty(self) -> None:
        if self.manifest.exists():
            raise CampaignError(f"{self.path} already holds a campaign: use --resume, or another folder")
        ours = (".lock", ".partial")
        if self.path.exists() and any(not entry.name.endswith(ours) for entry in self.path.iterdir()):
            raise CampaignError(f"{self.path} is not empty: choose another folder")


def run_path(dataset: Dataset, suffix: str) -> Path:
    """A folder under ``runs``, named for the data's first ticker."""
    ticker = "".join(filter(str.isalnum, dataset.sources[0].ticker))
    return Path("runs", f"{ticker}-{suffix}")


def unused_path(stem: Path) -> Path:
    """``stem``, or else the first of ``stem-2``, ``stem-3`` ... that does not exist."""
    paths = itertools.chain([stem], (Path(f"{stem}-{number}") for number in itertools.count(2)))
    return next(path for path in paths if not path.exists())


def store(path: Path, model: BaseModel) -> None:
    write_text(path, model.model_dump_json(indent=1) + "\n")


@dataclass(frozen=True)
class Campaign:
    """What a folder holds. Reading it needs no data and runs no plugin."""

    folder: Folder
    manifest: Manifest
    lineage: list[Record]
    seal: Seal | None
    result: Result | None
    """``None`` until the campaign has finished."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Campaign:
        folder = Folder(path)
        if (folder.path / PLAN).exists():
            raise CampaignError(f"{path} is a walk-forward; name one of its fold folders")
        if not folder.manifest.exists():
            raise CampaignError(f"{path} holds no campaign: it has no manifest.json")

        def read(kind: type[Any], file: Path) -> Any:
            return parse_stored(kind, file.read_bytes(), str(file)) if file.exists() else None

        # In the reverse of the order of writing, so that a running campaign is never seen with a gap.
        result, seal = read(Result, folder.result), read(Seal, folder.seal)
        return cls(folder, read(Manifest, folder.manifest), read_ledger(folder.ledger), seal, result)

    def brief(self, **changes: Any) -> Brief:
        """The stored brief. This runs the plugins that it names."""
        return make_brief(self.manifest.brief, **changes)

    def finished(self) -> Result:
        if self.result is None:
            raise CampaignError(f"{self.folder.path} has not finished: run `lob-gym evolve --resume` on it")
        return self.result

    @property
    def verdict(self) -> str:
        return self.finished().verdict

    @property
    def harness(self) -> Harness:
        """The delivered harness."""
        if (text := self.finished().harness) is None:
            raise CampaignError(f"{self.folder.path} delivered no harness: {self.finished().summary}")
        return Harness.parse(text)

    def explain(self) -> str:
        """The lineage and the verdict, as text."""
        from harness_factory.campaign.explain import explanation

        return explanation(self)
