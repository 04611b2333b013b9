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
from numpy.typing import NDArray

from baselines.comparison import Mapper
from baselines.comparison.rows import Row
from baselines.comparison.table import Table
from baselines.comparison.tensorboard import write_tensorboard
from harness_factory.budget import Budget
from harness_factory.campaign.brief import Brief, BriefLike, make_brief
from harness_factory.campaign.results.findings import EVOLVED, Costs, Judgement, Reaction
from harness_factory.campaign.results.result import Result
from harness_factory.campaign.results.saving_table import saving_table
from harness_factory.campaign.results.sensitivity import Sensitivity
from harness_factory.campaign.results.verdict import require_blocks, verdict_of
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.campaign.run import Objects, begin, brief_with_agent_defaults, fit_brief_to_data, resume
from harness_factory.campaign.store.folder import PLAN, Folder, new_run_path
from harness_factory.language import Harness
from harness_factory.trainers.effort import Effort
from lob_gym import DataError, Dataset, Market, SettingError, Simulator, older_formats
from lob_gym.errors import StorageError
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.sampling import DAYS_AS_BLOCKS_FROM, blocks_in
from lob_gym.evaluation.statistics import from_blocks
from lob_gym.storage import Model, Stored


class Fold(Model):
    """One campaign of a walk-forward.

    Attributes:
        name: That of its folder.
        dates: The first and the last date that it reads.
        tested: The dates of its test split.
    """

    name: str
    dates: tuple[str, str]
    tested: tuple[str, ...]


class Walk(Stored):
    """What ``walk-forward.json`` holds.

    Attributes:
        yardstick: That of every fold, so that their tests can be pooled.
        brief: That of each fold, but for its dates.
        folds: In the order of their dates.
        pooled: Every fold's test together, once all have finished. It judges the procedure, as each fold has its own
            harness.
    """

    format: int = 2
    yardstick: Yardstick = Yardstick.SIGNAL_FREE
    brief: Brief
    folds: tuple[Fold, ...]
    pooled: Judgement | None = None

    @classmethod
    def upgrade(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Give a walk-forward that an earlier release stored today's shape."""
        return older_formats.upgrade_walk(values)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Walk:
        """Read the plan in a walk-forward's folder."""
        return cls.load(Path(path, PLAN))

    def table(self, results: Sequence[Result]) -> Table:
        """Make a table with a row for each fold's result, for each ticker if there are several, and for all."""
        assert self.pooled
        rows = [_row_of(fold.tested[0], result) for fold, result in zip(self.folds, results, strict=True)]
        if len(self.pooled.by_ticker) > 1:
            rows += [costs.row(ticker) for ticker, costs in self.pooled.by_ticker.items()]
        rows.append(_row_of("pooled", self.pooled))
        title = "The evolved harnesses on their test dates, in bps. A saving is over the best static policy."
        return saving_table(title, "test", rows)


def _row_of(name: str, judgement: Judgement) -> Row:
    row = judgement.test.row(name)
    reaction = judgement.reaction
    if reaction and "unknown" not in reaction.rules:
        return dataclasses.replace(row, reacting=-reaction.gain)
    return row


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
        brief: A TOML file of settings.
        days: The number of train, validation and test dates in each fold.
        out: A new folder. By default, one under ``runs``.
        settings: A brief's keys, which override it.

    Returns:
        The folder.

    Raises:
        SettingError: If the data has too few dates, or the tests together have too few blocks for a verdict.
        DataError: If a fold cannot be played.
    """
    brief = brief_with_agent_defaults(brief, settings).checked()
    if len(days) != 3 or min(days) < 1 or brief.classic:
        raise SettingError("a walk-forward takes three numbers of days, each at least 1, and is not classic")
    dataset = brief.dataset()
    if len(dataset.dates) < sum(days):
        raise SettingError(f"a fold needs {sum(days)} dates, and the data has {len(dataset.dates)}")
    train_days, validation_days, test_days = days
    folds = _lay_out_folds(dataset.dates, train_days + validation_days, test_days)
    budget = _divide_budget(brief.budget, len(folds))
    brief = make_brief(brief, days=(train_days, validation_days), budget=budget, features=brief.feature_set)
    brief = _check_folds(brief, dataset, folds)

    folder = Folder(new_run_path(dataset) if out is None else out)
    folder.require_empty()
    with folder.created():
        Walk(brief=brief, folds=tuple(folds)).save(folder.path / PLAN)
    return folder.path


def _lay_out_folds(dates: Sequence[str], search_days: int, test_days: int) -> list[Fold]:
    folds = []
    for first in range(0, len(dates) - search_days, test_days):
        tested = tuple(dates[first + search_days : first + search_days + test_days])
        folds.append(Fold(name=f"fold-{tested[0]}", dates=(dates[first], tested[-1]), tested=tested))
    return folds


def _divide_budget(budget: Budget, folds: int) -> dict[str, float | None]:
    return {
        "calls": budget.calls // folds if budget.calls else None,
        "tokens": budget.tokens // folds if budget.tokens else None,
        "dollars": budget.dollars / folds if budget.dollars else None,
    }


def _check_folds(brief: Brief, dataset: Dataset, folds: Sequence[Fold]) -> Brief:
    """Refuse a fold that cannot be played, before any has spent its test days. All get the first fold's size."""
    blocks = 0
    for fold in folds:
        try:
            own_brief = make_brief(brief, dates=fold.dates)
            own_data = own_brief.dataset(dataset)
            task = fit_brief_to_data(own_brief, own_data).task
            brief = brief.model_copy(update={"task": task})
            blocks += blocks_in(Simulator(Market(own_data, "test"), task), Effort().test_starts)
        except DataError as error:
            raise DataError(f"{fold.name}: {error}. Move that day out of the data") from None
    require_blocks(blocks)
    return brief


def walk_forward(
    path: str | os.PathLike[str],
    mapper: Mapper = map,
    listener: Callable[[Fold, Result], None] = lambda fold, result: None,
) -> Judgement:
    """Run, or finish, the folds that :func:`plan_walk` laid out, and pool their tests.

    Args:
        path: The walk-forward's folder.
        mapper: A pool's ``map``, which runs the folds.
        listener: Is called with each fold and its result.

    Returns:
        The pooled verdict and its figures.

    Raises:
        StorageError: If a fold fails its audit.
    """
    walk = Walk.open(path)
    folder = Folder(Path(path).absolute())
    jobs = [
        (folder.path / fold.name, walk.brief.model_copy(update={"dates": fold.dates}), walk.yardstick)
        for fold in walk.folds
    ]
    results = []
    with folder.locked():
        for fold, result in zip(walk.folds, mapper(_finish_fold, jobs), strict=True):
            if result.verdict == "void":
                raise StorageError(f"{fold.name}: {result.summary}")
            listener(fold, result)
            results.append(result)
        pooled = pool(walk.brief, walk.folds, results, walk.yardstick)
        walk = walk.model_copy(update={"pooled": pooled})
        shutil.rmtree(folder.tensorboard, ignore_errors=True)
        pages = [walk.table(results).markdown()]
        write_tensorboard(folder.tensorboard, "test", [pooled.test.row(EVOLVED)], {}, pages, "")
        walk.save(folder.path / PLAN)
    return pooled


def _finish_fold(job: tuple[Path, Brief, Yardstick]) -> Result:
    """Run one fold. One whose worker was lost goes on from its ledger."""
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
    """Judge the folds' tests together."""
    if yardstick is Yardstick.SIGNAL_FREE:
        static = "each fold's best static policy"
    elif brief.task.kind.schedules:
        static = "each fold's best schedule"
    else:
        static = "a constant action"
    judgement = verdict_of(
        brief.goal,
        _pool_costs([result.test for result in results]),
        risks=[result.risk for result in results],
        static=static,
        delivered=[Harness.parse(result.harness or "", brief.feature_set) for result in results],
        days=sum(len(fold.tested) for fold in folds),
        by_day=len(results) >= DAYS_AS_BLOCKS_FROM,
        reaction=_pool_reactions(results, static),
        passed_over=any(result.passed_over for result in results),
        yardstick=yardstick,
        sensitivity=_pool_sensitivities(results, static),
    )
    by_ticker = {}
    for ticker in sorted({ticker for result in results for ticker in result.by_ticker}):
        tests = [result.by_ticker[ticker] for result in results if ticker in result.by_ticker]
        by_ticker[ticker] = _pool_costs(tests)
    return judgement.model_copy(update={"by_ticker": by_ticker})


def _pool_reactions(results: Sequence[Result], static: str) -> Reaction | None:
    """Pool the tests under reaction. There is none if every fold was judged without it."""
    if not any(result.reaction for result in results):
        return None
    reactions = [result.reaction or Reaction.by("unknown", result.test, static="") for result in results]
    costs = _pool_costs([reaction.costs for reaction in reactions])
    return Reaction(
        rules=tuple(sorted({rule for reaction in reactions for rule in reaction.rules})),
        costs=costs,
        static=static,
        charged=sum(reaction.charged * reaction.costs.episodes for reaction in reactions) / costs.episodes,
    )


def _pool_sensitivities(results: Sequence[Result], static: str) -> Sensitivity | None:
    """Pool the points that every fold has. A fold with no saving has none, and leaving it out would flatter."""
    by_fold = []
    for result in results:
        points = result.sensitivity.points if result.sensitivity else ()
        by_fold.append({(point.setting, point.value): point for point in points})
    sizes = np.array([result.test.episodes for result in results])
    pooled = []
    for key, point in by_fold[0].items():
        if all(key in fold for fold in by_fold):
            saving = _pool_gains([fold[key].saving for fold in by_fold], sizes)
            cost_bps = float(np.average([fold[key].cost_bps for fold in by_fold], weights=sizes))
            pooled.append(point.model_copy(update={"saving": saving, "cost_bps": cost_bps, "static": static}))
    return Sensitivity(points=tuple(pooled)) if pooled else None


def _pool_costs(tests: Sequence[Costs]) -> Costs:
    sizes = np.array([test.episodes for test in tests])
    cost_bps = float(np.average([test.evolved_bps or 0 for test in tests], weights=sizes))
    over_static = _pool_gains([test.gain_vs_static for test in tests], sizes)
    over_start = _pool_gains([test.gain_vs_start for test in tests], sizes)
    row = Row(
        agent=EVOLVED,
        cost=Estimate(cost_bps, None, 0),
        vs_static=-over_static if over_static else None,
        vs_start=-over_start if over_start else None,
        episodes=int(sizes.sum()),
    )
    return Costs.of(row)


def _pool_gains(by_fold: Sequence[Estimate | None], sizes: NDArray[np.int64]) -> Estimate | None:
    """Pool the folds' gains, weighted by their episodes. There is none unless every fold has one."""
    gains = [gain for gain in by_fold if gain]
    if len(gains) < len(by_fold):
        return None
    folds_as_blocks = from_blocks([gain.mean for gain in gains], sizes)
    if len(gains) >= DAYS_AS_BLOCKS_FROM or any(gain.error is None for gain in gains):
        return folds_as_blocks
    # There are too few folds to be the blocks themselves, so their own blocks of time are pooled.
    error = math.hypot(*(size * (gain.error or 0) for size, gain in zip(sizes, gains, strict=True)))
    return Estimate(folds_as_blocks.mean, error / sizes.sum(), sum(gain.blocks for gain in gains))
