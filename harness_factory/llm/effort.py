"""How many episodes a campaign with a language-model agent plays, given its budget."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from harness_factory.campaign.brief import Brief
from harness_factory.campaign.protocols import Effort
from harness_factory.llm.meter import UNITS, Use, amount
from harness_factory.llm.models import MOST_STARTS, Models
from harness_factory.llm.procedures import PROCEDURES
from lob_gym import SettingError
from lob_gym.evaluation.statistics import FEWEST_BLOCKS

AUDITED_EPISODES = 2
TEST_RUNS = 4
"""The delivered harness, the start, and the two stress runs."""
_TEST_SHARE = 0.4
_FEWEST_VALIDATION_STARTS = 4
_PLANNED_GENERATIONS = 10
"""At the dearest procedure and with none dropped early. More usually fit."""
_PROPOSAL_TOKENS = 2_000


def effort_for(brief: Brief, models: Models) -> Effort:
    """The most episodes that leave the test affordable whichever procedure is delivered."""
    settings, meter, decisions = brief.llm, models.meter, brief.task.decisions
    if brief.classic:
        _require(models, decisions * models.decision_use(brief.agent, brief.start), "one episode")
        return Effort(validation_starts=0, test_starts=0)

    procedure = max(PROCEDURES, key=lambda name: len(PROCEDURES[name]))
    may_change = brief.budget.generations and "decide" not in brief.frozen
    dearest = dataclasses.replace(brief.start, decide=procedure) if may_change else brief.start
    episode = decisions * models.decision_use(brief.agent, dearest)
    overhead = AUDITED_EPISODES * episode + models.call_use(brief.factory, _PROPOSAL_TOKENS)

    def need(validation_starts: int, test_starts: int, generations: int) -> Use:
        scoring = 2 * validation_starts * episode + overhead
        return (
            1 + min(generations, brief.budget.generations)
        ) * scoring + 2 * TEST_RUNS * test_starts * episode

    validation = settings.validation_starts or _FEWEST_VALIDATION_STARTS
    test = settings.test_starts or FEWEST_BLOCKS
    _require(models, need(validation, test, 1), f"a search and a test on {test} start times")
    if not settings.test_starts:
        share = _TEST_SHARE * meter.room_for(2 * TEST_RUNS * episode)
        test = max(test, int(min(share, MOST_STARTS)))
    if not settings.validation_starts:
        candidates = range(validation, test + 1)
        fitting = (starts for starts in candidates if meter.fits(need(starts, test, _PLANNED_GENERATIONS)))
        validation = max(fitting, default=validation)
    return Effort(
        validation_starts=validation, test_starts=test, audited_episodes=AUDITED_EPISODES, drop_early=True
    )


def _require(models: Models, use: Use, what: str) -> None:
    for number in np.flatnonzero(use > models.meter.caps):
        unit, size = UNITS[number], use[number]
        digits = 0 if unit in ("calls", "tokens") else 2 - math.floor(math.log10(size))
        enough = math.ceil(size * 10**digits) / 10**digits
        raise SettingError(
            f"{models.meter.describe(number)} is too small: {what} may need {amount(unit, enough)}. "
            f"Raise it with --max-{unit}"
        )
