"""Where a campaign keeps each of its files, and the lock that lets only one process write them."""

import datetime
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from baselines.comparison.details import EPISODES, FILLS
from lob_gym import Dataset
from lob_gym.errors import StorageError

PLAN = "walk-forward.json"
"""The file that marks a folder whose subfolders are the folds of a walk-forward."""


class Folder:
    """The paths of a campaign's files. Making one touches nothing on the disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.manifest = self.path / "manifest.json"
        self.ledger = self.path / "ledger.jsonl"
        self.queries = self.path / "queries.jsonl"
        self.references = self.path / "references.json"
        self.seal = self.path / "seal.json"
        self.harness = self.path / "best.harness"
        self.agents = self.path / "agents"
        self.report = self.path / "report.html"
        self.tensorboard = self.path / "tensorboard"
        self.result = self.path / "result.json"
        self.episodes = self.path / EPISODES
        self.fills = self.path / FILLS
        self._lock = self.path / ".lock"

    def answers(self, stage: int | str) -> Path:
        """Give the file of the agent's answers in a generation, or in the ``test``."""
        return self.path / "answers" / f"{stage}.npz"

    def costs(self, harness: str) -> Path:
        """Give the file of each scored episode's cost under the harness with this hash."""
        return self.path / "costs" / f"{harness}.npy"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, which the system frees if its holder dies, and clear away half-written files."""
        lock = FileLock(self._lock, timeout=0.5)  # it waits a moment, as `busy` takes the lock briefly
        try:
            lock.acquire()
        except Timeout:
            raise StorageError(
                f"another process is writing {self.path}; `lob-gym watch` follows it"
            ) from None
        try:
            for leftover in self.path.glob(".*.partial"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    @contextmanager
    def created(self) -> Iterator[None]:
        """Make the folder and hold its lock. Refuse it if another process has filled it in the meantime."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            self.require_empty()
            yield

    @property
    def busy(self) -> bool:
        """Whether a process holds the lock."""
        try:
            with FileLock(self._lock, timeout=0):
                return False
        except Timeout:
            return True

    def require_empty(self) -> None:
        """Refuse a folder that holds anything but a lock or a half-written file."""
        if self.manifest.exists():
            raise StorageError(f"{self.path} already holds a campaign: use --resume, or another folder")
        ours = (".lock", ".partial")
        if self.path.exists() and any(not entry.name.endswith(ours) for entry in self.path.iterdir()):
            raise StorageError(f"{self.path} is not empty: choose another folder")


def run_path(dataset: Dataset, suffix: str) -> Path:
    """Name a folder under ``runs`` for the data's first ticker."""
    ticker = "".join(filter(str.isalnum, dataset.sources[0].ticker))
    return Path("runs", f"{ticker}-{suffix}")


def new_run_path(dataset: Dataset) -> Path:
    """Name a folder under ``runs`` that does not exist yet, for the data's first ticker and the time."""
    return unused_path(run_path(dataset, f"{datetime.datetime.now():%Y%m%d-%H%M%S}"))


def unused_path(stem: Path) -> Path:
    """Give ``stem``, or else the first of ``stem-2``, ``stem-3`` ... that does not exist."""
    numbered = (Path(f"{stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([stem], numbered) if not path.exists())
