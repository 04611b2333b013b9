"""An order of the user's, as a live trader works it and reports on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from lob_gym.live.commands import NEVER_NS, Side
from lob_gym.live.venue_orders import NO_TERMS, Terms, VenueOrders

Status: TypeAlias = Literal["working", "filled", "stopped", "incomplete"]
NO_LANE = -1


class Fill(NamedTuple):
    """One fill of an order. It is ``passive`` if the order rested."""

    time_ns: int
    price: float
    size: float
    passive: bool


class Markout(NamedTuple):
    """A passive fill, after which the mid is read again at ``due_ns``. ``mid2`` is twice the mid before it."""

    due_ns: int
    shares: int
    mid2: int


@dataclass(slots=True)
class Progress:
    """How the work on an order stands. Prices are signed and sizes are integers, as in the kernels.

    Attributes:
        sign: 1 for a buy, and -1 for a sell.
        size: The whole order.
        collar: The highest limit that may be sent.
        lane: Its lane in the engine, or ``NO_LANE`` once its figures are final.
        decision_ns: When the next decision, or the deadline, is due.
        give_up_ns: When it is withdrawn for good, complete or not.
        decisions: How many have been put to the agent.
        thinking_until_ns: When the agent's last answer counts as ready.
        wanted: What the policy last asked for.
        is_collared: Whether it is a crossing that the book could not fill within the collar.
        shown: The terms that the engine was last told the venue has.
        claimed: The limit and the open size that are taken out of the feed.
        booked: The shares of the fills that the engine has been given.
        markouts: Those that are still to be read, oldest first.
        markout_sum: The shares of the others, times the mid's relative move in our favour.
        marking_ns: When the markout reward must be read, if feedback shows that.
        markout_reward: That reward, once it has been read.
        settle_ns: When its figures are made final, even if reports of fills are missing.
        venue: Its orders at the venue.
    """

    sign: int
    size: int
    collar: int
    lane: int
    decision_ns: int
    give_up_ns: int
    decisions: int = 0
    thinking_until_ns: int = 0
    wanted: Terms = NO_TERMS
    is_collared: bool = False
    shown: Terms = NO_TERMS
    claimed: Terms = NO_TERMS
    booked: int = 0
    markouts: list[Markout] = field(default_factory=list)
    markout_sum: float = 0.0
    marking_ns: int = NEVER_NS
    markout_reward: float | None = None
    settle_ns: int = NEVER_NS
    venue: VenueOrders = field(default_factory=VenueOrders)

    @property
    def lacks_fills(self) -> bool:
        """Whether the venue has said that more has filled than the fills so far add up to."""
        return self.booked < min(self.size, self.venue.filled)


@dataclass(slots=True)
class ParentOrder:
    """An order that ``start`` began. Prices and sizes are in the instrument's units.

    Attributes:
        id: Its key in ``trader.orders``, and the ``parent_id`` of its commands.
        side: ``buy`` or ``sell``.
        size: What it is to trade.
        start_ns: When it began.
        arrival_mid: The mid that the feed then showed.
        progress: The trader's own notes on it.
        status: ``working`` until the venue has none of it. Then it is ``filled``, or ``stopped`` by you, or
            ``incomplete`` because its time ran out.
        filled: What is known to have traded.
        fills: Each fill that has been reported.
        cost_bps: Its shortfall against ``arrival_mid``, with fees, once it has ended and its fills are all in. What
            is unfilled is marked at the mid.
        fees: Those of its fills at the task's rates, in currency, from the same time on.
        actions: The agent's actions so far, after any fallback.
        thinking_seconds: The time that the agent took over those, if it was slow enough to say.
        notes: All that did not go as the policy was tested.
    """

    id: int
    side: Side
    size: float
    start_ns: int
    arrival_mid: float
    progress: Progress = field(repr=False)
    status: Status = "working"
    filled: float = 0
    fills: list[Fill] = field(default_factory=list)
    cost_bps: float | None = None
    fees: float | None = None
    actions: list[int] = field(default_factory=list)
    thinking_seconds: float = 0.0
    notes: list[str] = field(default_factory=list)

    @property
    def mean_price(self) -> float | None:
        """The mean price of its fills, if it has any."""
        size = sum(fill.size for fill in self.fills)
        return sum(fill.price * fill.size for fill in self.fills) / size if size else None

    def note(self, text: str) -> None:
        """Add a note, unless it has that one."""
        if text not in self.notes:
            self.notes.append(text)
