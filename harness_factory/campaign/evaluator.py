"""How a campaign scores a harness, ends, and is shown. Each kind of campaign is one subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from baselines.comparison.details import Details
from harness_factory.audit import Leak
from harness_factory.campaign.answers import Recorder
from harness_factory.campaign.findings import Findings
from harness_factory.campaign.gate import Gate
from harness_factory.campaign.verdict import Goal
from harness_factory.campaign.yardstick import Yardstick
from harness_factory.factories.experience import StateTable
from harness_factory.factories.feature_screen import FeatureScreen
from harness_factory.factories.lineage import Generation, Score, incumbent_of
from harness_factory.factories.replays import Replays
from harness_factory.language import Harness
from harness_factory.trainers.trainer import Effort, Trainer, TrainingData
from lob_gym import Dataset, Simulator, Task
from lob_gym.data import Split
from lob_gym.evaluation import Agent

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Lineage = Sequence[Generation]
BLUE, GREY, ORANGE, GREEN = "#1f5fa8", "#8a9099", "#c8641b", "#2b7a4b"


@dataclass
class Evaluator(ABC):
    """Everything here follows from the brief and the lineage, which is what lets a campaign resume."""

    dataset: Dataset
    task: Task
    trainer: Trainer
    effort: Effort
    goal: Goal
    seed: int = 0
    recorder: Recorder = field(default_factory=Recorder)
    format: int = 3
    """Of the campaign's manifest. Format 1 was judged without reaction, and has no answers for it."""
    yardstick: Yardstick = field(default=Yardstick.SIGNAL_FREE, kw_only=True)

    simulator: Simulator = field(init=False)
    """On which harnesses are scored."""
    train: Simulator = field(init=False)
    """On which agents learn."""
    generations: int = field(init=False)
    gate: Gate = field(init=False)
    tested: Details | None = field(init=False, default=None)
    """What :meth:`conclude` played on the test split."""

    splits: ClassVar[tuple[Split, ...]]
    task_defaults: ClassVar[Mapping[str, object]]
    offsets: ClassVar[tuple[str, ...]]
    """Those that a harness may allow."""
    online: ClassVar[bool]
    """Whether each generation plays one new episode."""
    withheld: ClassVar[frozenset[str]] = frozenset()
    """Features that it cannot show."""
    heading: ClassVar[str]
    """Above the lines of :meth:`figures`."""

    @classmethod  # noqa: B027
    def check(cls, task: Task, goal: Goal) -> None:
        """Refuse settings that this kind of campaign cannot take."""

    @property
    def fitted_on(self) -> TrainingData | None:
        """The data of the delivered harness's calculators, if it can have any."""
        return None

    def test_blocks(self) -> int | None:
        """How many blocks the test will count as, if there is one. It reads no more than when episodes can start."""
        return None

    def replays(self, harness: Harness, lineage: Lineage) -> Replays | None:
        """A scored harness's episodes, if they can be played again."""
        return None

    def scout(self) -> FeatureScreen | None:
        """What a Factory may try out on the data that agents learn from, if anything."""
        return None

    def delivered(self, lineage: Lineage, frozen: Collection[str]) -> Harness:
        """The harness with which a finished search ends."""
        return Harness.parse(incumbent_of(lineage).text or "", self.goal.start.feature_set)

    @abstractmethod
    def states(self, lineage: Lineage) -> Sequence[StateTable]: ...

    @abstractmethod
    def prepared(self, harness: Harness, lineage: Lineage) -> Agent: ...

    @abstractmethod
    def assess(self, harness: Harness, lineage: Lineage) -> Score | Leak | None:
        """Audit the next generation's harness and, if it passes, score it."""

    @abstractmethod
    def conclude(self, best: Harness, lineage: Lineage, agent_for: Callable[[Harness], Agent]) -> Findings:
        """End a search whose start passed its audit. ``agent_for`` also stores the agent."""

    @staticmethod
    @abstractmethod
    def figures(generation: Generation) -> tuple[str, str]:
        """A generation's figures for its line, and any for a line below it."""

    @staticmethod
    @abstractmethod
    def draw(axes: Axes, lineage: Lineage, scores: Mapping[int, Score]) -> None:
        """Chart these scores, which are by generation."""
