"""What a live order must have done by its end, and how much each of its legs may trade on the way."""

from abc import ABC, abstractmethod

from lob_gym.errors import SettingError
from lob_gym.live.commands import SIGNS
from lob_gym.live.orders import Leg, Progress
from lob_gym.live.venue_orders import NO_TERMS, Terms
from lob_gym.sim.kernels.layout import UNBOUNDED
from lob_gym.tasks import Task


class Goal(ABC):
    """The part of working an order that differs by the kind of task."""

    @abstractmethod
    def signs(self, side: str) -> list[int]:
        """Give the sign of each leg of an order on this side."""

    @abstractmethod
    def most_traded(self, size: int) -> int:
        """Give the most that all the legs of an order of this size may trade together."""

    @abstractmethod
    def closing_terms(self, progress: Progress) -> list[Terms]:
        """Give what each leg should be now, after the deadline."""

    @abstractmethod
    def is_met(self, progress: Progress) -> bool:
        """Tell whether nothing is left to trade."""


class Execution(Goal):
    """Trade the whole size on one side, by one child or by a ladder."""

    def __init__(self, leg_count: int) -> None:
        self._leg_count = leg_count

    def signs(self, side: str) -> list[int]:
        """Give every leg the order's side."""
        if side not in ("buy", "sell"):
            raise SettingError(f"side is {side!r}; it must be 'buy' or 'sell'")
        return [SIGNS[side]] * self._leg_count

    def most_traded(self, size: int) -> int:
        """Give the size."""
        return size

    def closing_terms(self, progress: Progress) -> list[Terms]:
        """Cross with the first leg, and withdraw any others."""
        return [Terms(UNBOUNDED, progress.size)] + [NO_TERMS] * (self._leg_count - 1)

    def is_met(self, progress: Progress) -> bool:
        """Tell whether the whole size has filled."""
        return progress.filled >= progress.size


class Quoting(Goal):
    """Quote both sides until the deadline, and end with no inventory."""

    def signs(self, side: str) -> list[int]:
        """Give a bid and an ask."""
        if side != "both":
            raise SettingError(f"side is {side!r}; the policy makes a market, so it must be 'both'")
        return [1, -1]

    def most_traded(self, size: int) -> int:
        """Set no limit. The policy sizes each quote so that the inventory keeps within its own."""
        return UNBOUNDED

    def closing_terms(self, progress: Progress) -> list[Terms]:
        """Withdraw both quotes. Only then is the inventory known, and one side crosses until it equals the other."""
        progress.is_unquoted |= not progress.is_at_venue
        if not progress.is_unquoted:
            return [NO_TERMS, NO_TERMS]
        most = max(leg.venue.filled for leg in progress.legs)
        return [Terms(UNBOUNDED, most) if leg.venue.filled < most else NO_TERMS for leg in progress.legs]

    def is_met(self, progress: Progress) -> bool:
        """Tell whether the quotes have been withdrawn for good, and nothing is held."""
        return progress.is_unquoted and not progress.position


def goal_of(task: Task) -> Goal:
    """Give the goal of a task's orders."""
    return Quoting() if task.quoting else Execution(task.kind.order_count)


def room_for(progress: Progress, leg: Leg) -> int:
    """Give the most that a leg may have filled in all, as the others may yet fill all that they have asked for."""
    return progress.most - sum(other.venue.most for other in progress.legs if other is not leg)
