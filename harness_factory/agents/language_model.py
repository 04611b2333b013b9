"""A language model as an agent, and how many episodes its budget lets a campaign play."""

import dataclasses
import math
from pathlib import Path

import numpy as np

from baselines.comparison import Entry
from baselines.saved import Named
from baselines.typical_outcomes import TYPICAL_STARTS, measure_typical_outcomes
from harness_factory.agents.source import AgentSource, ComparisonData
from harness_factory.language import SETTINGS, Harness
from harness_factory.llm.agent import LLMAgent
from harness_factory.llm.function import ModelFunction
from harness_factory.llm.meter import UNITS, Use, amount
from harness_factory.llm.models import MOST_STARTS, Models
from harness_factory.llm.procedures import PROCEDURES
from harness_factory.trainers.effort import Effort, Plan
from harness_factory.trainers.trainer import TrainingData
from lob_gym import SettingError
from lob_gym.evaluation import Agent
from lob_gym.evaluation.statistics import FEWEST_BLOCKS

_TEST_SHARE = 0.4
"""The share of the budget that goes to the test, if the user does not size it."""
_FEWEST_VALIDATION_STARTS = 4
_PLANNED_GENERATIONS = 10
"""How many generations must fit at the dearest procedure, with none dropped early. More usually do."""
_PROPOSAL_TOKENS = 8_000


class LanguageModel(AgentSource):
    """A language model. Of the training data it is told only how each price did. The rest comes through the harness.

    Args:
        model: Its name, such as ``openai:MODEL``, or a user's function.
        models: Those of the run, which share one budget.
    """

    uses = frozenset(SETTINGS)

    def __init__(self, model: str | ModelFunction, models: Models) -> None:
        self.name = models.model(model).name
        self.spec = model if isinstance(model, str) else None
        self.prompts = models.settings.prompts
        self._models = models

    def load(self, harness: Harness, folder: Path) -> LLMAgent:
        """Make the agent that prompts the model as the harness says."""
        return self._models.agent(self.name, harness, self.prompts)

    def load_named(self, named: Named, harness: Harness, folder: Path) -> LLMAgent:
        """Make the agent, with the templates and the figures that were saved."""
        agent = self._models.agent(self.name, harness, named.prompts)
        agent.typical_outcomes = named.typical_outcomes
        return agent

    def describe(self, agent: Agent) -> Named:
        """Keep all that its prompts need, so that the saved agent can play with no data behind it."""
        assert isinstance(agent, LLMAgent)
        return Named(
            spec=self.spec, prompts=dict(agent.prompts), typical_outcomes=dict(agent.typical_outcomes)
        )

    def fit(self, harness: Harness, data: TrainingData) -> LLMAgent:
        """Make the agent, and tell it how each price did on this data."""
        agent = self.load(harness, Path())
        agent.typical_outcomes = measure_typical_outcomes(data.simulator, data.episodes)
        return agent

    def enter(self, harness: Harness, data: ComparisonData) -> Entry:
        """Enter the agent once, whatever the seeds. It is told nothing of the split that it is scored on."""
        if data.scores_train:
            agent = self.load(harness, Path())
        else:
            agent = self.fit(harness, data.sample(TYPICAL_STARTS, seed=0))
        return Entry(self.name, (agent,), harness.compile(), portable=False)

    def effort_for(self, plan: Plan) -> Effort:
        """Size the samples to the budget, and set the test's cost aside."""
        effort = plan.effort or self._afford(plan)
        self._models.meter.reserved_decisions = plan.test_runs * 2 * effort.test_starts * plan.task.decisions
        return effort

    def _afford(self, plan: Plan) -> Effort:
        """Find the most episodes that leave the test affordable, whichever procedure is delivered."""
        models = self._models
        if not plan.test_runs:
            self._require_budget(self._episode_use(plan, plan.start), "one episode")
            return Effort(validation_starts=0, test_starts=0)

        episode = self._episode_use(plan, self._dearest_harness(plan))
        proposal = models.call_use(plan.factory, _PROPOSAL_TOKENS)

        def campaign_use(validation_starts: int, test_starts: int, generations: int) -> Use:
            harnesses = 1 + min(generations, models.budget.generations)
            generation = 2 * validation_starts * episode + proposal
            return harnesses * generation + 2 * plan.test_runs * test_starts * episode

        validation_starts = models.settings.validation_starts or _FEWEST_VALIDATION_STARTS
        test_starts = models.settings.test_starts or FEWEST_BLOCKS
        least = campaign_use(validation_starts, test_starts, 1)
        self._require_budget(least, f"a search and a test on {test_starts} start times")
        if not models.settings.test_starts:
            affordable = _TEST_SHARE * models.meter.room_for(2 * plan.test_runs * episode)
            test_starts = max(test_starts, int(min(affordable, MOST_STARTS)))
        if not models.settings.validation_starts:
            fitting = [
                starts
                for starts in range(validation_starts, test_starts + 1)
                if models.meter.fits(campaign_use(starts, test_starts, _PLANNED_GENERATIONS))
            ]
            validation_starts = max(fitting, default=validation_starts)
        return Effort(
            validation_starts=validation_starts,
            test_starts=test_starts,
            drop_early=True,
            ablations=0,
            latencies=1,
        )

    def _dearest_harness(self, plan: Plan) -> Harness:
        """Give the start the procedure with the most steps, if the search could choose that."""
        if not self._models.budget.generations or "decide" in plan.frozen:
            return plan.start
        longest = max(PROCEDURES, key=lambda name: len(PROCEDURES[name]))
        return dataclasses.replace(plan.start, decide=longest)

    def _episode_use(self, plan: Plan, harness: Harness) -> Use:
        return plan.task.decisions * self._models.decision_use(self.name, harness)

    def _require_budget(self, use: Use, purpose: str) -> None:
        """Refuse a budget that is below this use, and say how much would do, rounded up."""
        meter = self._models.meter
        exceeded = np.flatnonzero(use > meter.caps)
        if not len(exceeded):
            return
        number = exceeded[0]
        unit = UNITS[number]
        digits = 0 if unit in ("calls", "tokens") else 2 - math.floor(math.log10(use[number]))
        enough = math.ceil(use[number] * 10**digits) / 10**digits
        raise SettingError(
            f"{meter.describe(number)} is too small: {purpose} may need {amount(unit, enough)}. "
            f"Raise it with --max-{unit}"
        )
