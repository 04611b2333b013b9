"""The benchmark's result file, and its tables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import lob_gym
from baselines.comparison.table import WIDEST, Table, printable
from harness_factory.bench.bound import BOUND
from harness_factory.bench.suite import NAME, VERSION
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.statistics import SeededEstimate
from lob_gym.files import write_text
from lob_gym.storage import Model, Stored

Role: TypeAlias = Literal["agent", "factory", "bound"]

FILE = "bench.json"
_REFERENCE = Path(__file__).with_name("reference.json")
_LEAST_ERRORS = 2.0
"""A bound must save so many standard errors for a share of it to mean anything."""


class BenchScore(Model):
    """One entrant's score on one case.

    Attributes:
        name: The agent's or the Factory's.
        role: ``agent``, ``factory`` or ``bound``.
        saving_bps: Over the best static policy, with an interval over blocks of time and over seeds.
        seed_savings_bps: The mean saving of each seed.
        steps: Those of each training by reinforcement, or 0.
        harness: What a Factory delivered with its first seed, or the bound's guards.
    """

    name: str
    role: Role
    saving_bps: SeededEstimate | Estimate
    seed_savings_bps: tuple[float, ...]
    steps: int = 0
    harness: str = ""

    @property
    def title(self) -> str:
        """Its name in a table."""
        return printable(f"{self.name} (Factory)" if self.role == "factory" else self.name)


class CaseResult(Model):
    """All the scores on one case.

    Attributes:
        name: The case's.
        data_hash: The hash of its tape.
        terms: Its task and its fees, in a line.
        static: The name of the best static policy.
        static_cost_bps: That policy's cost. A market maker's is minus its profit.
        scores: The bound's, and each entrant's.
    """

    name: str
    data_hash: str
    terms: str
    static: str
    static_cost_bps: Estimate
    scores: tuple[BenchScore, ...]

    def __getitem__(self, name: str) -> BenchScore:
        return {score.name: score for score in self.scores}[name]

    def share_of_bound(self, score: BenchScore) -> float | None:
        """Give a saving as a part of the bound's, or ``None`` where the bound saves nothing beyond noise."""
        bound = self[BOUND].saving_bps
        if bound.mean <= _LEAST_ERRORS * (bound.error or 0):
            return None
        return score.saving_bps.mean / bound.mean


class BenchResult(Stored):
    """What ``bench.json`` holds. ``result["placement/nothing"]["learner"]`` is one score.

    Attributes:
        format: That of the file.
        benchmark: The benchmark's name.
        version: Its version. Only results of one version can be compared.
        package_version: The release of lob-gym that ran it.
        cases: The result of each case that was run.
    """

    benchmark: str = NAME
    version: int = VERSION
    package_version: str = lob_gym.__version__
    cases: tuple[CaseResult, ...]

    def __getitem__(self, name: str) -> CaseResult:
        return {case.name: case for case in self.cases}[name]

    def __str__(self) -> str:
        return self.text()

    def text(self, width: int = WIDEST) -> str:
        """Write its tables for a terminal."""
        return "\n\n".join(table.text(width) for table in self._tables())

    def markdown(self) -> str:
        """Write its tables in Markdown."""
        return "\n\n".join(table.markdown() for table in self._tables()) + "\n"

    def latex(self) -> str:
        """Write its tables in LaTeX, for the package ``booktabs``."""
        return "\n\n".join(table.latex() for table in self._tables()) + "\n"

    def write(self, folder: Path) -> None:
        """Write ``bench.json``, ``bench.md`` and ``bench.tex``."""
        self.save(folder / FILE)
        write_text(folder / "bench.md", self.markdown())
        write_text(folder / "bench.tex", self.latex())

    def beside(self, other: BenchResult) -> BenchResult:
        """Add the entrants that only another result has, on each case whose version and data are the same."""
        others = {(case.name, case.data_hash): case.scores for case in other.cases}
        cases = []
        for case in self.cases:
            titles = {score.title for score in case.scores}
            more = others.get((case.name, case.data_hash), ()) if other.version == self.version else ()
            added = [
                score.model_copy(update={"name": f"{score.name}*"})
                for score in more
                if score.title not in titles
            ]
            cases.append(case.model_copy(update={"scores": (*case.scores, *added)}))
        return self.model_copy(update={"cases": tuple(cases)})

    def _tables(self) -> list[Table]:
        tasks = dict.fromkeys(case.name.partition("/")[0] for case in self.cases)
        return [
            self._table(task, [case for case in self.cases if case.name.startswith(f"{task}/")])
            for task in tasks
        ]

    def _table(self, task: str, cases: Sequence[CaseResult]) -> Table:
        lines = [["best static policy's cost", *(f"{case.static_cost_bps:.2f}" for case in cases), ""]]
        for title in dict.fromkeys(score.title for case in cases for score in case.scores):
            found = [{score.title: score for score in case.scores}.get(title) for case in cases]
            shares = [case.share_of_bound(score) for case, score in zip(cases, found, strict=True) if score]
            known = [share for share in shares if share is not None]
            savings = [f"{score.saving_bps:+.2f}" if score else "" for score in found]
            lines.append([title, *savings, f"{sum(known) / len(known):z.0%}" if known else ""])
        headers = ["", *(case.name.partition("/")[2] for case in cases), "of the bound"]
        title = f"{self.benchmark} {self.version}, {task}: bps saved over the best static policy, with 95% intervals"
        return Table(title, headers, lines)


def reference_scores() -> BenchResult:
    """Load the scores that ship with lob-gym.

    Returns:
        Those of the built-in agents on the full suite.
    """
    return BenchResult.load(_REFERENCE)
