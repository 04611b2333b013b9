"""The two kinds of campaign, as far as a brief must know them: their splits, their defaults and what they refuse."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import ClassVar

from harness_factory.campaign.results.verdict import Goal
from lob_gym import SettingError, Task
from lob_gym.data import Split
from lob_gym.data.layout import NS

CLASSIC_OFFSETS = ("0", "1", "2")
"""The only offsets that a classic campaign's harness may allow."""
CLASSIC_GAP_NS = 15 * 60 * NS
"""The time between the starts of a classic campaign's episodes."""


class CampaignKind(ABC):
    """The rules that differ between the usual campaign and the classic one, before either has begun.

    Attributes:
        splits: The splits that it reads. The last is the one that its result is taken on.
        task_defaults: The settings of its task that differ from the usual defaults.
        train_steps: The steps of reinforcement learning for each harness, if the user gives none.
    """

    splits: ClassVar[tuple[Split, ...]]
    task_defaults: ClassVar[Mapping[str, object]]
    train_steps: ClassVar[int]

    @abstractmethod
    def check(self, task: Task, goal: Goal) -> None:
        """Refuse settings that this kind of campaign cannot take."""

    @abstractmethod
    def count_test_runs(self, task: Task, goal: Goal) -> int:
        """Count the most times that a language model will play the test's episodes."""


class HeldOutKind(CampaignKind):
    """The usual campaign, which searches before the test split and opens that once."""

    splits = ("train", "validation", "test")
    task_defaults = MappingProxyType({})
    train_steps = 250_000

    def check(self, task: Task, goal: Goal) -> None:
        """Refuse any reward but the shortfall."""
        if task.reward != "shortfall":
            raise SettingError(
                "a campaign is scored by the shortfall; only a classic one uses the markout reward"
            )

    def count_test_runs(self, task: Task, goal: Goal) -> int:
        """Count the start's runs and the delivered harness's, which is played under each other condition too."""
        # As given, under the other queue model, under reaction, and at the one other latency of a language model.
        delivered = 4 + len(task.other_impacts)
        start = 2 if goal.aims_at_start else 1  # a target over the start must hold under reaction too
        return delivered + start


class ClassicKind(CampaignKind):
    """The classic experiment, which mutates after each episode of one day and holds nothing out."""

    splits = ("all",)
    task_defaults = MappingProxyType({"reward": "markout", "maker_fee": 0.0, "taker_fee": 0.0})
    train_steps = 20_000

    def check(self, task: Task, goal: Goal) -> None:
        """Refuse whatever needs earlier data or a gate, and whatever the classic experiment did not have."""
        if task.reward != "markout":
            raise SettingError("a classic campaign uses the markout reward, and every other the shortfall")
        if goal != Goal(goal.start):
            raise SettingError(
                "a classic campaign promotes every valid proposal, so it takes no target or limits"
            )
        fitted = goal.start.compile().fitted
        if fitted:
            raise SettingError(
                f"{fitted[0]} is fitted on earlier data, and a classic campaign holds none back; remove it from the "
                "starting harness, or run the usual campaign"
            )
        if task.fitted:
            raise SettingError(
                "a parent order, reaction, refill and impact are fitted on earlier data, and a classic campaign holds "
                "none back; run the usual campaign"
            )
        if not set(goal.start.offsets) <= set(CLASSIC_OFFSETS):
            raise SettingError("a classic campaign allows only the offsets 0, 1 and 2")
        if task.horizon_ns > CLASSIC_GAP_NS // 2:
            raise SettingError("classic episodes are 15 minutes apart, so the horizon may be 450 s at most")

    def count_test_runs(self, task: Task, goal: Goal) -> int:
        """Count none, as it has no test."""
        return 0


HELD_OUT = HeldOutKind()
CLASSIC = ClassicKind()
