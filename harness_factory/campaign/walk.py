"""Walk-forward: evolve on some days, test on the next, and roll on. Each fold is an ordinary campaign."""

from __future__ import annotations

import dataclasses
import math
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baselines.comparison import Mapper
from baselines.comparison.rows import Row
from baselines.comparison.table import Table
from baselines.comparison.tensorboard import write_tensorboard
from harness_factory.campaign.brief import Brief, BriefLike, make_brief
from harness_factory.campaign.findings import EVOLVED, Costs, Judgement, Reaction
from harness_factory.campaign.folder import PLAN, Folder
from harness_factory.campaign.result import Result
from harness_factory.campaign.run import Objects, begin, new_folder, playable, resume, with_saved_defaults
from harness_factory.campaign.verdict import require_blocks, verdict_of
from harness_factory.campaign.yardstick import Yardstick
from harness_factory.language import Harness
from harness_factory.trainers.trainer import Effort
from lob_gym import DataError, Market, SettingError, Simulator
from lob_gym.errors import StorageError
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.sampling import DAYS_AS_BLOCKS_FROM, blocks_in
from lob_gym.evaluation.statistics import from_blocks
from lob_gym.storage import Model, Stored


class Fold(Model):
    name: str
    dates: tuple[str, str]
    tested: tuple[str, ...]


class Walk(Stored):
    """What ``walk-forward.json`` holds."""

    format: int = 2
    yardstick: Yardstick = Yardstick.SIGNAL_FREE
    """That of every fold, so that their tests can be pooled."""
    brief: Brief
    """That of each fold, but for its dates."""
    folds: tuple[Fold, ...]
    pooled: Judgement | None = None
    """Every fold's test together, once all have finished. It judges the procedure, as each has its own harness."""

    @classmethod
    def migrated(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Format 1 had a weaker yardstick."""
        return values | {"format": 2, "yardstick": Yardstick.CONSTANTS}

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Walk:
        return cls.load(Path(path, PLAN))

    def table(self, results: Sequence[Result]) -> Table:
        """A row for each fold, for each ticker if there are several, and for all."""
        assert self.pooled
        costs = {fold.tested[0]: result.test for fold, result in zip(self.folds, results, strict=True)}
        costs |= (self.pooled.by_ticker if len(self.pooled.by_ticker) > 1 else {}) | {
            "pooled": self.pooled.test
        }
        reactions = {fold.tested[0]: one.reaction for fold, one in zip(self.folds, results, strict=True)}
        reactions["pooled"] = self.pooled.reaction
        reacting = {name: -one.gain for name, one in reactions.items() if one and "unknown" not in one.rules}
        rows = [
            dataclasses.replace(one.row(name), reacting=reacting.get(name)) for name, one in costs.items()
        ]
        return Table.of(
            "The evolved harnesses on their test dates. Costs in bps; below zero is a gain.", rows
        )


def plan_walk(
    brief: BriefLike = None,
    *,
    days: Sequence[int],
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Path:
    """Lay out a walk-forward's folds, for :func:`walk_forward` to run.

    The window moves by the number of test dates, so no date is tested twice. Budgets of calls, tokens and
    dollars are divided equally among the folds.

    Args:
        brief: a TOML file.
        days: the number of train, validation and test dates in each fold.
        out: a new folder; by default, one under ``runs``.
        settings: a brief's keys, which override it.

    Returns:
        The folder.
    """
    brief = with_saved_defaults(brief, settings).checked()
    if len(days) != 3 or min(days) < 1 or brief.trial.online:
        raise SettingError("a walk-forward takes three numbers of days, each at least 1, and is not classic")
    dataset, (train, validation, test) = brief.dataset(), days
    dates, search = dataset.dates, train + validation
    if len(dates) < sum(days):
        raise SettingError(f"a fold needs {sum(days)} dates, and the data has {len(dates)}")
    folds = []
    for first in range(len(dates) - search)[::test]:
        tested = tuple(dates[first + search : first + search + test])
        folds.append(Fold(name=f"fold-{tested[0]}", dates=(dates[first], tested[-1]), tested=tested))
    budget = brief.budget
    shares = {
        "calls": budget.calls and budget.calls // len(folds),
        "tokens": budget.tokens and budget.tokens // len(folds),
        "dollars": budget.dollars and budget.dollars / len(folds),
    }
    brief = make_brief(brief, days=(train, validation), budget=shares, features=brief.feature_set)
    blocks = 0
    for fold in folds:  # now, rather than when the folds before it have spent their test days
        try:
            own = make_brief(brief, dates=fold.dates)
            task = playable(own, part := own.dataset(dataset)).task
            brief = brief.model_copy(update={"task": task})  # one size for all
            blocks += blocks_in(Simulator(Market(part, "test"), task), Effort().test_starts)
        except DataError as error:
            raise DataError(f"{fold.name}: {error}. Move that day out of the data") from None
    require_blocks(blocks)
    folder = Folder(new_folder(dataset) if out is None else out)
    folder.require_empty()
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked():
        folder.require_empty()
        Walk(brief=brief, folds=tuple(folds)).save(folder.path / PLAN)
    return folder.path


def walk_forward(
    path: str | os.PathLike[str],
    mapper: Mapper = map,
    listener: Callable[[Fold, Result], None] = lambda fold, result: None,
) -> Judgement:
    """Run, or finish, the folds that :func:`plan_walk` laid out, and pool their tests.

    Args:
        path: the walk-forward's folder.
        mapper: a pool's ``map``, which runs the folds.
        listener: is called with each fold and its result.

    Returns:
        The pooled verdict and its figures.
    """
    path, walk = Path(path).absolute(), Walk.open(path)
    results = []
    with Folder(path).locked():
        jobs = [
            (path / fold.name, walk.brief.model_copy(update={"dates": fold.dates}), walk.yardstick)
            for fold in walk.folds
        ]
        for fold, result in zip(walk.folds, mapper(_finish_fold, jobs), strict=True):
            if result.verdict == "void":
                raise StorageError(f"{fold.name}: {result.summary}")
            listener(fold, result)
            results.append(result)
        pooled = pool(walk.brief, walk.folds, results, walk.yardstick)
        walk = walk.model_copy(update={"pooled": pooled})
        shutil.rmtree(Folder(path).tensorboard, ignore_errors=True)
        pages = [walk.table(results).markdown()]
        write_tensorboard(Folder(path).tensorboard, "test", [pooled.test.row(EVOLVED)], {}, pages, "")
        walk.save(path / PLAN)
    return pooled


def _finish_fold(job: tuple[Path, Brief, Yardstick]) -> Result:
    """A fold whose worker was lost goes on from its ledger."""
    path, brief, yardstick = job
    if Folder(path).manifest.exists():
        return resume(path).finished()
    return begin(brief, path, Objects(), pooled=True, yardstick=yardstick).finished()


def pool(
    brief: Brief,
    folds: Sequence[Fold],
    results: Sequence[Result],
    yardstick: Yardstick = Yardstick.SIGNAL_FREE,
) -> Judgement:
    test, risks = _together([result.test for result in results]), [result.risk for result in results]
    delivered = [Harness.parse(result.harness or "", brief.feature_set) for result in results]
    days = sum(len(fold.tested) for fold in folds)
    by_ticker = {
        ticker: _together([result.by_ticker[ticker] for result in results if ticker in result.by_ticker])
        for ticker in sorted({ticker for result in results for ticker in result.by_ticker})
    }
    by_day, passed_over = len(results) >= DAYS_AS_BLOCKS_FROM, any(result.passed_over for result in results)
    static = "each fold's best static policy"
    if yardstick is Yardstick.CONSTANTS:
        static = "each fold's best schedule" if brief.task.parent else "a constant action"
    judgement = verdict_of(
        brief.goal,
        test,
        risks,
        static,
        delivered,
        days,
        by_day,
        _reaction(results, static),
        passed_over,
        yardstick,
    )
    return judgement.model_copy(update={"by_ticker": by_ticker})


def _reaction(results: Sequence[Result], static: str) -> Reaction | None:
    """``None`` if every fold was judged without it."""
    if not any(result.reaction for result in results):
        return None
    folds = [one.reaction or Reaction(rules=("unknown",), costs=one.test, static="") for one in results]
    costs = _together([fold.costs for fold in folds])
    return Reaction(
        rules=tuple(sorted({rule for fold in folds for rule in fold.rules})),
        costs=costs,
        static=static,
        charged=sum(fold.charged * fold.costs.episodes for fold in folds) / costs.episodes,
    )


def _together(tests: Sequence[Costs]) -> Costs:
    sizes = np.array([test.episodes for test in tests])

    def gain(name: str) -> Estimate:
        parts: list[Estimate] = [getattr(test, name) for test in tests]
        by_fold = from_blocks([part.mean for part in parts], sizes)
        if len(parts) >= DAYS_AS_BLOCKS_FROM or any(part.error is None for part in parts):
            return by_fold
        # Too few folds to be the blocks themselves: their own blocks of time are pooled.
        error = math.hypot(*(size * (part.error or 0) for size, part in zip(sizes, parts, strict=True)))
        return Estimate(by_fold.mean, error / sizes.sum(), sum(part.blocks for part in parts))

    cost = Estimate(float(np.average([test.evolved_bps or 0 for test in tests], weights=sizes)), None, 0)
    vs_start = -gain("gain_vs_start") if all(test.gain_vs_start for test in tests) else None
    return Costs.of(Row(EVOLVED, cost, -gain("gain_vs_static"), vs_start, episodes=int(sizes.sum())))
