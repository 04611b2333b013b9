"""From the names in a brief to an agent, a Factory and a meter."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from baselines.learner import Learner, fit_learner
from harness_factory.campaign.brief import Brief
from harness_factory.campaign.protocols import CampaignAgent, Effort, Factory, Lesson, Meter
from harness_factory.factory.chance import RandomFactory
from harness_factory.factory.evidence import EvidenceFactory
from harness_factory.language import Harness
from lob_gym import SettingError, Task
from lob_gym.evaluation import Agent

LLM_PROVIDERS = ("openai", "anthropic", "local")
SB3_ALGORITHMS = ("ppo", "a2c", "dqn", "maskable-ppo")
FACTORIES: dict[str, type[Factory]] = {"evidence": EvidenceFactory, "random": RandomFactory}


@dataclass(frozen=True)
class LearnerAgent:
    """The embedded learner, fitted afresh for each harness."""

    task: Task
    name = "learner"
    uses = frozenset({"book_levels", "lookback", "raw_events", "features", "offsets"})
    full_information = True

    @property
    def effort(self) -> Effort:
        # With several decisions, each training episode yields a state for each, and all are held at once.
        return (
            Effort()
            if self.task.decisions == 1
            else Effort(train_starts=min(2_500, max(20, 25_000 // self.task.decisions)))
        )

    def prepare(self, harness: Harness, lesson: Lesson) -> Agent:
        return fit_learner(lesson.arena(harness), lesson.episodes, lesson.seed, lesson.counterfactuals)

    def save(self, agent: Agent, harness: Harness, folder: Path) -> None:
        assert isinstance(agent, Learner)
        agent.save(folder / "learner.json")

    def load(self, harness: Harness, folder: Path) -> Agent:
        return Learner.load(folder / "learner.json")


@dataclass(frozen=True)
class Roles:
    agent: CampaignAgent
    factory: Factory
    meter: Meter | None = None


def is_llm(name: str) -> bool:
    return name.partition(":")[0] in LLM_PROVIDERS


def cast(brief: Brief, folder: Path | None = None) -> Roles:
    """The roles that a brief names. Language models record their trajectories in ``folder``, if given."""
    models = ", ".join(f"{provider}:MODEL" for provider in LLM_PROVIDERS)
    if not (brief.agent in ("learner", *SB3_ALGORITHMS) or is_llm(brief.agent)):
        raise SettingError(
            f"no agent is named {brief.agent!r}; use learner, {', '.join(SB3_ALGORITHMS)}, {models}"
        )
    if not (brief.factory in FACTORIES or is_llm(brief.factory)):
        raise SettingError(f"no Factory is named {brief.factory!r}; use {', '.join(FACTORIES)}, {models}")

    llm = None
    if is_llm(brief.agent) or is_llm(brief.factory):
        from harness_factory.llm.roles import LLMRoles

        llm = LLMRoles(brief, folder)
    agent: CampaignAgent
    if llm and is_llm(brief.agent):
        agent = llm.agent()
    elif brief.agent in SB3_ALGORITHMS:
        from harness_factory.sb3.roles import sb3_agent

        agent = sb3_agent(brief)
    else:
        agent = LearnerAgent(brief.task)
    factory = llm.factory() if llm and is_llm(brief.factory) else FACTORIES[brief.factory]()
    return Roles(agent, factory, llm.meter if llm else None)
