"""Walk-forward: evolve on some days, test on the next, and roll on. Each fold is an ordinary campaign."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from baselines.comparison import Mapper
from harness_factory.campaign.brief import Brief, Model, make_brief
from harness_factory.campaign.folder import PLAN, Campaign, Folder, store
from harness_factory.campaign.ledger import CampaignError, parse_stored
from harness_factory.campaign.records import FORMAT, Comparison, Result, Verdict
from harness_factory.campaign.run import evolve, new_folder, require_playable, resume
from harness_factory.campaign.verdict import p_of, verdict_of
from harness_factory.language import Harness
from lob_gym import DataError, SettingError
from lob_gym.evaluation import Estimate
from lob_gym.evaluation.sampling import DAYS_AS_BLOCKS_FROM
from lob_gym.evaluation.statistics import from_blocks


class Fold(Model):
    name: str
    dates: tuple[str, str]
    tested: tuple[str, ...]


class Pooled(Model):
    """Every fold's test together. It judges the procedure, as each fold delivers a harness of its own."""

    verdict: Verdict
    summary: str
    target_met: bool | None
    limits_broken: tuple[str, ...]
    test: Comparison
    by_ticker: dict[str, Comparison]


class Walk(Model):
    """What ``walk-forward.json`` holds."""

    format: int = FORMAT
    brief: dict[str, Any]
    """That of each fold, but for its dates."""
    folds: tuple[Fold, ...]
    pooled: Pooled | None = None
    """``None`` until every fold has finished."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Walk:
        return parse_stored(cls, (file := Path(path, PLAN)).read_bytes(), str(file))


def plan_walk(
    brief: Brief | str | os.PathLike[str] | None = None,
    *,
    days: Sequence[int],
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Path:
    """Lay out the folds in a new folder. ``days`` is the number of train, validation and test dates in each.

    The window moves by the number of test dates, so no date is tested twice. Budgets of calls, tokens and
    dollars are shared equally among the folds.
    """
    brief = make_brief(brief, **settings)
    if len(days) != 3 or min(days) < 1 or brief.classic:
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
    brief = make_brief(brief, days=(train, validation), budget=shares)
    for fold in folds:  # now, rather than when the folds before it have spent their test days
        try:
            own = make_brief(brief, dates=fold.dates)
            require_playable(own, own.dataset(dataset))
        except DataError as error:
            raise DataError(f"{fold.name}: {error}. Move that day out of the data") from None
    folder = Folder(new_folder(dataset) if out is None else out)
    folder.require_empty()
    folder.path.mkdir(parents=True, exist_ok=True)
    with folder.locked():
        folder.require_empty()
        store(folder.path / PLAN, Walk(brief=brief.model_dump(mode="json"), folds=tuple(folds)))
    return folder.path


def walk_forward(
    path: str | os.PathLike[str],
    mapper: Mapper = map,
    listener: Callable[[Fold, Result], None] = lambda fold, result: None,
) -> Pooled:
    """Run, or finish, the folds that :func:`plan_walk` laid out, and pool their tests."""
    path, walk = Path(path).absolute(), Walk.open(path)
    results = []
    with Folder(path).locked():
        jobs = [(path / fold.name, walk.brief | {"dates": fold.dates}) for fold in walk.folds]
        for fold, result in zip(walk.folds, mapper(_finish_fold, jobs), strict=True):
            if result.verdict == "void":
                raise CampaignError(f"{fold.name}: {result.summary}")
            listener(fold, result)
            results.append(result)
        pooled = pool(make_brief(walk.brief), walk.folds, results)
        store(path / PLAN, walk.model_copy(update={"pooled": pooled}))
    return pooled


def _finish_fold(job: tuple[Path, dict[str, Any]]) -> Result:
    """A fold whose worker was lost goes on from its ledger."""
    path, brief = job
    campaign: Campaign = (
        resume(path) if Folder(path).manifest.exists() else evolve(make_brief(brief), out=path)
    )
    return campaign.finished()


def pool(brief: Brief, folds: Sequence[Fold], results: Sequence[Result]) -> Pooled:
    test = _together([result.test for result in results])
    risks, delivered = (
        [result.risk for result in results],
        [Harness.parse(result.harness or "") for result in results],
    )
    days = sum(len(fold.tested) for fold in folds)
    tickers = sorted({ticker for result in results for ticker in result.by_ticker})
    return Pooled(
        **verdict_of(brief, test, risks, "action", delivered, days, len(results) >= DAYS_AS_BLOCKS_FROM),
        test=test,
        by_ticker={
            ticker: _together([result.by_ticker[ticker] for result in results if ticker in result.by_ticker])
            for ticker in tickers
        },
    )


def _together(tests: Sequence[Comparison]) -> Comparison:
    sizes = np.array([test.episodes for test in tests])

    def gain(name: str) -> Estimate:
        parts: list[Estimate] = [getattr(test, name) for test in tests]
        by_fold = from_blocks([part.mean for part in parts], sizes)
        if len(parts) >= DAYS_AS_BLOCKS_FROM or any(part.error is None for part in parts):
            return by_fold
        # Too few folds to be the blocks themselves: their own blocks of time are pooled.
        error = math.hypot(*(size * (part.error or 0) for size, part in zip(sizes, parts, strict=True)))
        return Estimate(by_fold.mean, error / sizes.sum(), sum(part.blocks for part in parts))

    costs = {
        name: np.average([getattr(test, name) for test in tests], weights=sizes)
        for name in ("evolved_bps", "start_bps", "best_static_bps")
    }
    over_start, over_static = gain("gain_vs_start"), gain("gain_vs_static")
    return Comparison(
        episodes=sizes.sum(),
        gain_vs_start=over_start,
        gain_vs_static=over_static,
        p_vs_start=p_of(over_start),
        p_vs_static=p_of(over_static),
        **costs,
    )
