"""Language models in a campaign's roles."""

from __future__ import annotations

import functools
from pathlib import Path

from harness_factory.campaign.brief import Brief, Model
from harness_factory.campaign.folder import Campaign, Folder, store
from harness_factory.campaign.ledger import parse_stored
from harness_factory.campaign.protocols import Effort, Lesson
from harness_factory.campaign.roles import is_llm
from harness_factory.language import SETTINGS, Harness
from harness_factory.llm.agent import LLMAgent
from harness_factory.llm.effort import TEST_RUNS, effort_for
from harness_factory.llm.factory import LLMFactory
from harness_factory.llm.models import Models
from harness_factory.llm.store import FORMAT
from lob_gym.evaluation import Agent


class LLMRoles:
    """The agent and the Factory that a brief names, under its one budget.

    Nothing is written to ``folder``, the campaign's, until the first call.
    """

    def __init__(self, brief: Brief, folder: Path | None) -> None:
        self._brief, self._folder = brief, folder
        self._models = Models(brief.llm, brief.budget, folder)
        self.meter = self._models.meter
        for name in filter(is_llm, (brief.agent, brief.factory)):
            self._models.model(name)

    def agent(self) -> LLMCampaignAgent:
        return LLMCampaignAgent(self._brief, self._models, self._folder)

    def factory(self) -> LLMFactory:
        minutes = None if is_llm(self._brief.agent) else self._brief.budget.minutes
        return LLMFactory(self._models.model(self._brief.factory), minutes)


class _Saved(Model):
    format: int = FORMAT
    model: str


class LLMCampaignAgent:
    """It learns nothing from a lesson: all that it knows comes through the harness."""

    uses = frozenset(SETTINGS)
    full_information = False

    def __init__(self, brief: Brief, models: Models, folder: Path | None) -> None:
        self.name, self._brief, self._models, self._folder = brief.agent, brief, models, folder

    @functools.cached_property
    def effort(self) -> Effort:
        """Asking for it sets the test's cost aside. A delivered agent, which has no test ahead, never does."""
        if self._folder and Folder(self._folder).manifest.exists():
            effort = Campaign.open(self._folder).manifest.agent.effort  # whatever the budget now is
        else:
            effort = effort_for(self._brief, self._models)
        self._models.meter.reserved_decisions = (
            TEST_RUNS * 2 * effort.test_starts * self._brief.task.decisions
        )
        return effort

    def prepare(self, harness: Harness, lesson: Lesson) -> LLMAgent:
        return self._models.agent(self.name, harness)

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        store(folder / "llm.json", _Saved(model=self.name))

    def load(self, harness: Harness, folder: Path) -> LLMAgent:
        path = folder / "llm.json"
        return self._models.agent(parse_stored(_Saved, path.read_bytes(), str(path)).model, harness)
