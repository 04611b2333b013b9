"""A language model in the place of a trainer, and how many episodes its budget lets a campaign play."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from baselines.comparison import Entry
from harness_factory.language import SETTINGS, Harness
from harness_factory.llm.agent import LLMAgent
from harness_factory.llm.function import ModelFunction
from harness_factory.llm.meter import UNITS, Use, amount
from harness_factory.llm.models import MOST_STARTS, Models
from harness_factory.llm.procedures import PROCEDURES
from harness_factory.trainers.trainer import Effort, Plan, Trainer, TrainingData
from lob_gym import SettingError, Simulator
from lob_gym.evaluation.statistics import FEWEST_BLOCKS

TEST_RUNS = 5
"""The delivered harness, the start, the two stress runs, and the run under reaction. Impact adds two more,
and a target over the start adds one."""
_TEST_SHARE = 0.4
_FEWEST_VALIDATION_STARTS = 4
_PLANNED_GENERATIONS = 10
"""At the dearest procedure and with none dropped early. More usually fit."""
_PROPOSAL_TOKENS = 8_000


class LLMTrainer(Trainer):
    """It learns nothing from training data: all that it knows comes through the harness."""

    uses = frozenset(SETTINGS)
    trains = False

    def __init__(self, spec: str | ModelFunction, models: Models) -> None:
        self.name, self._models, self.prompts = models.model(spec).name, models, models.settings.prompts
        self.spec = spec if isinstance(spec, str) else None

    def effort_for(self, plan: Plan) -> Effort:
        """It also sets the test's cost aside."""
        effort = plan.effort or _affordable(self.name, plan, self._models)
        self._models.meter.reserved_decisions = (
            _test_runs(plan) * 2 * effort.test_starts * plan.task.decisions
        )
        return effort

    def prepare(self, harness: Harness, data: TrainingData) -> LLMAgent:
        return self._models.agent(self.name, harness, self.prompts)

    def load(self, harness: Harness, folder: Path) -> LLMAgent:
        return self._models.agent(self.name, harness, self.prompts)

    def entry(self, harness: Harness, train: Simulator, seeds: Sequence[int]) -> Entry:
        return Entry(self.name, (self.load(harness, Path()),), harness.compile(), portable=False)


def _test_runs(plan: Plan) -> int:
    return TEST_RUNS + len(plan.task.other_impacts) + int(plan.aims_at_start)


def _affordable(spec: str, plan: Plan, models: Models) -> Effort:
    """The most episodes that leave the test affordable whichever procedure is delivered."""
    settings, meter, decisions = models.settings, models.meter, plan.task.decisions
    if plan.online:
        _require(models, decisions * models.decision_use(spec, plan.start), "one episode")
        return Effort(validation_starts=0, test_starts=0)

    procedure = max(PROCEDURES, key=lambda name: len(PROCEDURES[name]))
    may_change = models.budget.generations and "decide" not in plan.frozen
    dearest = dataclasses.replace(plan.start, decide=procedure) if may_change else plan.start
    episode = decisions * models.decision_use(spec, dearest)
    overhead = models.call_use(plan.factory, _PROPOSAL_TOKENS)

    def need(validation_starts: int, test_starts: int, generations: int) -> Use:
        scoring = 2 * validation_starts * episode + overhead
        return (1 + min(generations, models.budget.generations)) * scoring + 2 * _test_runs(
            plan
        ) * test_starts * episode

    validation = settings.validation_starts or _FEWEST_VALIDATION_STARTS
    test = settings.test_starts or FEWEST_BLOCKS
    _require(models, need(validation, test, 1), f"a search and a test on {test} start times")
    if not settings.test_starts:
        share = _TEST_SHARE * meter.room_for(2 * _test_runs(plan) * episode)
        test = max(test, int(min(share, MOST_STARTS)))
    if not settings.validation_starts:
        candidates = range(validation, test + 1)
        fitting = (starts for starts in candidates if meter.fits(need(starts, test, _PLANNED_GENERATIONS)))
        validation = max(fitting, default=validation)
    return Effort(validation_starts=validation, test_starts=test, drop_early=True, ablations=0)


def _require(models: Models, use: Use, what: str) -> None:
    for number in np.flatnonzero(use > models.meter.caps):
        unit, size = UNITS[number], use[number]
        digits = 0 if unit in ("calls", "tokens") else 2 - math.floor(math.log10(size))
        enough = math.ceil(size * 10**digits) / 10**digits
        raise SettingError(
            f"{models.meter.describe(number)} is too small: {what} may need {amount(unit, enough)}. "
            f"Raise it with --max-{unit}"
        )
