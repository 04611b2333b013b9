"""A campaign's folder, and a campaign as read back from it."""

from __future__ import annotations

import itertools
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import polars as pl
from filelock import FileLock, Timeout

from baselines.comparison.details import EPISODES, FILLS, Details, read_parquet
from baselines.comparison.groups import By, breakdown
from baselines.comparison.rows import BEST_STATIC, POOLED, START
from harness_factory.campaign import explain
from harness_factory.campaign.brief import Brief, merged
from harness_factory.campaign.findings import EVOLVED
from harness_factory.campaign.manifest import Manifest, pin
from harness_factory.campaign.replay import Replay
from harness_factory.campaign.result import Result, Seal
from harness_factory.campaign.yardstick import WEAKER_YARDSTICK, Yardstick
from harness_factory.factories.lineage import Generation
from harness_factory.language import Harness
from harness_factory.plugins import features_already_run, features_with
from harness_factory.policy import Policy, load_policy
from lob_gym import Dataset, SettingError, display
from lob_gym.data import Data
from lob_gym.errors import StorageError
from lob_gym.features.external import changed_tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLAN = "walk-forward.json"
"""Marks a folder whose subfolders are the folds of a walk-forward."""


class ChangedError(StorageError):
    """What a campaign pinned is no longer as it was."""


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
        self.episodes, self.fills = self.path / EPISODES, self.path / FILLS
        self._lock = self.path / ".lock"

    def answers(self, stage: int | str) -> Path:
        """The agent's answers in a generation, or in the ``test``."""
        return self.path / "answers" / f"{stage}.npz"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock if its holder dies. It waits a moment, as :attr:`busy` takes it briefly."""
        lock = FileLock(self._lock, timeout=0.5)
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

    @property
    def busy(self) -> bool:
        try:
            with FileLock(self._lock, timeout=0):
                return False
        except Timeout:
            return True

    def require_empty(self) -> None:
        if self.manifest.exists():
            raise StorageError(f"{self.path} already holds a campaign: use --resume, or another folder")
        ours = (".lock", ".partial")
        if self.path.exists() and any(not entry.name.endswith(ours) for entry in self.path.iterdir()):
            raise StorageError(f"{self.path} is not empty: choose another folder")


def run_path(dataset: Dataset, suffix: str) -> Path:
    """A folder under ``runs``, named for the data's first ticker."""
    ticker = "".join(filter(str.isalnum, dataset.sources[0].ticker))
    return Path("runs", f"{ticker}-{suffix}")


def unused_path(stem: Path) -> Path:
    """``stem``, or else the first of ``stem-2``, ``stem-3`` ... that does not exist."""
    paths = itertools.chain([stem], (Path(f"{stem}-{number}") for number in itertools.count(2)))
    return next(path for path in paths if not path.exists())


@dataclass(frozen=True)
class Campaign:
    """A campaign's settings, generations and result. ``evolve`` returns one, and :meth:`open` reads one.

    Reading it needs no data and runs no plugin.
    """

    folder: Folder
    manifest: Manifest
    lineage: list[Generation]
    seal: Seal | None
    result: Result | None
    """``None`` until the campaign has finished."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Campaign:
        """Read a campaign's folder, finished or not."""
        folder = Folder(path)
        if (folder.path / PLAN).exists():
            raise StorageError(f"{path} is a walk-forward; name one of its fold folders")
        if not folder.manifest.exists():
            raise StorageError(f"{path} holds no campaign: it has no manifest.json")

        # In the reverse of the order of writing, so that a running campaign is never seen with a gap.
        result = Result.load(folder.result) if folder.result.exists() else None
        seal = Seal.load(folder.seal) if folder.seal.exists() else None
        manifest, lineage = Manifest.load(folder.manifest), Generation.load_lines(folder.ledger)
        for number, line in enumerate(lineage):
            if line.generation != number:
                raise StorageError(
                    f"{folder.ledger}, line {number + 1}, holds generation {line.generation}, not {number}"
                )
        return cls(folder, manifest, lineage, seal, result)

    def brief(self, **changes: Any) -> Brief:
        """The stored brief, with the pinned features. This runs its Python files, unless one has changed."""
        brief = merged(self.manifest.brief, changes | {"features": self.manifest.features})
        if changed := self.manifest.changed_plugins(brief):
            raise ChangedError("; ".join(changed))
        if missing := set(self.manifest.features) - features_with(brief.code_files).keys():
            raise ChangedError(f"the feature {min(missing)} is no longer registered")
        if changed := list(changed_tables(self.manifest.tables, brief.feature_set)):
            raise ChangedError("; ".join(changed))
        return brief.checked()

    def finished(self) -> Result:
        if self.result is None:
            raise StorageError(f"{self.folder.path} has not finished: run `lob-gym evolve --resume` on it")
        return self.result

    @property
    def verdict(self) -> str:
        return self.finished().verdict

    @property
    def harness(self) -> Harness:
        """The delivered harness."""
        if (text := self.finished().harness) is None:
            raise StorageError(f"{self.folder.path} delivered no harness: {self.finished().summary}")
        features = features_already_run(self.manifest.plugins.values(), self.manifest.brief.code_files)
        return Harness.parse(text, features)

    def episodes(self, data: Data = None, plugins: Any = None) -> pl.DataFrame:
        """A row for each test episode of ``evolved``, ``start`` and ``best static``, as a comparison gives.

        A folder of an earlier release has not kept them. Its stored actions are then played again, which reads the
        data and runs the plugins.

        Args:
            data, plugins: where those are, if they have moved.
        """
        if self._kept(self.folder.episodes):
            return read_parquet(self.folder.episodes)
        return self._played_again(data, plugins).episodes()

    def fills(self, data: Data = None, plugins: Any = None) -> pl.DataFrame:
        """A row for each fill of :meth:`episodes`, the final crossing included."""
        if self._kept(self.folder.fills):
            return read_parquet(self.folder.fills)
        return self._played_again(data, plugins).fills()

    def breakdown(
        self, by: By = "hour", agent: str | None = EVOLVED, bins: int = 3, against: str = BEST_STATIC
    ) -> pl.DataFrame:
        """Where the delivered harness loses on the test split. The arguments are as for a comparison's."""
        return breakdown(self.episodes(), by, agent, bins, against)

    def _kept(self, path: Path) -> bool:
        if self.manifest.brief.classic:
            raise StorageError(
                f"{self.folder.path} is a classic campaign, which has no test split to give as tables. Each "
                "generation played one episode: its score in `lineage` has the cost and the actions"
            )
        if not (result := self.finished()).test.episodes:
            raise StorageError(f"{self.folder.path} played no test split: its verdict is {result.verdict}")
        return path.exists()

    def _played_again(self, data: Data, plugins: Any) -> Details:
        manifest, brief, result = self.manifest, self.brief(plugins=plugins), self.finished()
        dataset = manifest.dataset(brief, data)
        if changes := list(manifest.differences(pin(brief, dataset, manifest.agent))):
            raise ChangedError(
                f"{self.folder.path} needs its own data, as data= or --data: {'; '.join(changes)}"
            )
        found = Replay(self, brief, dataset).of_test(Harness.parse(result.harness or "", brief.feature_set))
        means = dict(found.episodes().group_by("agent").agg(pl.mean("cost_bps")).rows())
        then = {
            EVOLVED: result.test.evolved_bps,
            START: result.test.start_bps,
            BEST_STATIC: result.test.best_static_bps,
        }
        if moved := [
            f"{name} cost {cost:.4f} bps in the result, and comes to {means[name]:.4f} in these rows"
            for name, cost in then.items()
            if cost is not None and not math.isclose(cost, means[name], rel_tol=1e-7, abs_tol=1e-9)
        ]:
            warnings.warn("; ".join(manifest.explained(moved)), stacklevel=3)
        return found

    def policy(self, **settings: Any) -> Policy:
        """The delivered agent, ready to act. ``settings`` are those of ``load_policy``. This runs its plugins."""
        plugins = self.brief(plugins=settings.pop("plugins", None)).code_files
        llm = self.manifest.brief.llm.model_dump(exclude={"prompts"})
        return load_policy(self.folder.path, **{"plugins": plugins, "llm": llm, **settings})

    def notes(self) -> list[str]:
        """What a reader needs in order to weigh the verdict."""
        brief = self.manifest.brief
        notes = list(explain.notes(self.finished(), self.seal, brief.training_reward, brief.llm.prompts))
        if self.manifest.yardstick is Yardstick.CONSTANTS and self.finished().test.episodes:
            notes.append(WEAKER_YARDSTICK)
        return notes

    def outcome(self, width: int = 110) -> explain.Lines:
        if self.result is None:
            return [f"This campaign has not finished. To go on: lob-gym evolve --resume {self.folder.path}"]
        return explain.outcome(self.result, self.notes(), width)

    def explain(self) -> str:
        """The lineage and the verdict, as text."""
        lines = explain.lineage_lines(self.lineage, self.manifest.brief.trial, hypotheses=True)
        return explain.as_text([*lines, "", *self.outcome()])

    def __repr__(self) -> str:
        state = f"verdict {self.result.verdict}" if self.result else "not finished"
        return f"Campaign({str(self.folder.path)!r}, {max(len(self.lineage) - 1, 0)} generations, {state})"

    def _repr_html_(self) -> str:
        if (result := self.result) is None:
            return display.card(repr(self))
        return display.card(
            f"Campaign {self.folder.path}. Verdict: {result.verdict}",
            result.summary,
            display.code(result.harness) if result.harness else "",
            *(table.html() for table in result.tables()),
            display.small_print(self.notes()),
        )

    def plot(self, chart: Literal["search", "test", "actions", "regret"] = "search") -> Figure:
        """One of the campaign's charts, as a matplotlib figure.

        Args:
            chart: ``search`` is the cost by generation. The others are of the test split: ``test`` sets each harness
                against the best static policy, ``actions`` is what the agent plays, and ``regret`` is by market state.
        """
        from baselines.comparison.plot import figure_of  # matplotlib imports slowly
        from harness_factory.campaign import charts

        if chart == "search":
            figure = charts.cost_by_generation(self.lineage, self.manifest.brief.trial, self.result)
        elif chart == "test":
            result, task = self.finished(), self.manifest.brief.task
            rows = [row for row in result.test_rows if row.ticker == POOLED and row.vs_static]
            title = f"{result.data}, test split\n{result.terms}"
            figure = figure_of({task.queue: rows}, {}, title, task.unit) if rows else None
        elif chart == "actions":
            figure = charts.actions(found) if (found := self.finished().explanation) else None
        elif chart == "regret":
            figure = charts.regret_by_state(self.finished())
        else:
            raise SettingError(f"chart is {chart!r}; it must be search, test, actions or regret")
        if figure is None:
            raise StorageError(f"{self.folder.path} holds no figures for the {chart} chart")
        return figure
