"""What a search needs of whatever scores its harnesses. Each kind of campaign has one subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from baselines.comparison.details import Details
from harness_factory.agents.source import AgentSource
from harness_factory.audit import Leak
from harness_factory.campaign.results.findings import Findings
from harness_factory.campaign.results.verdict import Goal
from harness_factory.campaign.results.yardstick import Yardstick
from harness_factory.campaign.store.answers import Recorder
from harness_factory.campaign.store.notebook import Notebook
from harness_factory.factories.experience import StateTable
from harness_factory.factories.lineage import Lineage, Score, incumbent_of
from harness_factory.language import Harness
from harness_factory.policies.policy import Policy
from harness_factory.trainers.effort import Effort
from lob_gym import Dataset, Simulator, Task
from lob_gym.evaluation.static import Mapper

KeepPolicy: TypeAlias = Callable[[Policy], None]
"""Is handed each policy with which a campaign ends, before that plays, so that it can be stored."""


@dataclass
class Evaluator(ABC):
    """Scores harnesses. All that it does follows from the brief and the lineage, which lets a campaign resume.

    Attributes:
        dataset: The campaign's data.
        task: The task.
        source: Gives the agent for each harness.
        effort: The sample sizes.
        goal: The starting harness, and what the brief asks.
        seed: That of the episodes and of the training.
        recorder: Plays each scored run and keeps the agent's answers, so that it can be checked without the agent.
        notebook: Keeps what the ledger does not.
        yardstick: What the saving is measured against.
        judges_reaction: Whether the test is played under reaction too.
        mapper: Runs the work that is done for each ticker alone.
        simulator: Where harnesses are scored.
        train: Where agents learn.
        generations: The most generations that it can score.
        tested: What :meth:`conclude` played on the test split.
    """

    dataset: Dataset
    task: Task
    source: AgentSource
    effort: Effort
    goal: Goal
    seed: int = 0
    recorder: Recorder = field(default_factory=Recorder)
    notebook: Notebook = field(default_factory=Notebook, kw_only=True)
    yardstick: Yardstick = field(default=Yardstick.SIGNAL_FREE, kw_only=True)
    judges_reaction: bool = field(default=True, kw_only=True)
    mapper: Mapper = field(default=map, kw_only=True)

    simulator: Simulator = field(init=False)
    train: Simulator = field(init=False)
    generations: int = field(init=False)
    tested: Details | None = field(init=False, default=None)

    @abstractmethod
    def assess(self, harness: Harness, lineage: Lineage) -> Score | Leak | None:
        """Audit the next generation's harness and, if it passes, score it. ``None`` means that no episode is left."""

    @abstractmethod
    def states(self, lineage: Lineage) -> Sequence[StateTable]:
        """Tabulate each action's regret by market state, on the data that agents may learn from."""

    def deliver(self, lineage: Lineage, frozen: Collection[str]) -> Harness:
        """Choose the harness with which a finished search ends. The fields in ``frozen`` stay as the start has them."""
        return Harness.parse(incumbent_of(lineage).text or "", self.goal.start.feature_set)

    @abstractmethod
    def conclude(self, delivered: Harness, lineage: Lineage, keep: KeepPolicy) -> Findings:
        """End a search whose start passed its audit."""

    @abstractmethod
    def save(self, policy: Policy, folder: Path) -> None:
        """Store a policy that :meth:`conclude` made, with a record of the data that went into it."""

    def count_test_blocks(self) -> int | None:
        """Count the blocks that the test will have, if there is one.

        It looks up the times at which episodes can start, and plays none. So it does not open the test split.
        """
        return None
