"""An order of the user's, as a live trader works it and reports on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from lob_gym.live.commands import NEVER_NS, Side, Sides
from lob_gym.live.venue_orders import NO_TERMS, Terms, VenueOrders
from lob_gym.sim.kernels.layout import WITHDRAWN

Status: TypeAlias = Literal["working", "filled", "stopped", "incomplete"]
NO_LANE = -1


class Fill(NamedTuple):
    """One fill of an order. It is ``passive`` if the order rested."""

    time_ns: int
    price: float
    size: float
    passive: bool
    side: Side


class Markout(NamedTuple):
    """A passive fill, after which the mid is read again at ``due_ns``. ``mid2`` is twice the mid before it.

    Its shares are negative for a sale.
    """

    due_ns: int
    shares: int
    mid2: int


@dataclass(slots=True)
class Leg:
    """One of an order's places in the book: its child, a ladder's rung, or a market maker's bid or ask.

    Prices are signed and sizes are integers, as in the kernels.

    Attributes:
        slot: Its number among the order's legs.
        sign: 1 for a buy, and -1 for a sell.
        collar: The highest limit that may be sent.
        wanted: What the policy last asked for.
        is_collared: Whether that is a crossing which the book could not fill within the collar.
        shown: The terms that the engine was last told the venue has.
        claimed: The limit and the open size that are taken out of the feed.
        venue: Its orders at the venue.
    """

    slot: int
    sign: int
    collar: int
    wanted: Terms = NO_TERMS
    is_collared: bool = False
    shown: Terms = NO_TERMS
    claimed: Terms = NO_TERMS
    venue: VenueOrders = field(default_factory=VenueOrders)

    @property
    def side(self) -> Side:
        """Its side."""
        return "buy" if self.sign > 0 else "sell"

    @property
    def is_settled(self) -> bool:
        """Whether the venue is known to have it as the policy wants it."""
        venue = self.venue
        if not venue.open_id:
            return self.wanted.limit == WITHDRAWN or self.wanted.size <= venue.filled
        return venue.in_force == self.wanted and not venue.orders[venue.open_id].unanswered


@dataclass(slots=True)
class Progress:
    """How the work on an order stands. Sizes are integers, as in the kernels.

    Attributes:
        size: The whole order, or one of a market maker's quotes.
        most: The most that its legs may trade together.
        legs: Its legs, by slot.
        lane: Its lane in the engine, or ``NO_LANE`` once its figures are final.
        decision_ns: When the next decision, or the deadline, is due.
        give_up_ns: When it is withdrawn for good, complete or not.
        decisions: How many have been put to the agent.
        thinking_until_ns: When the agent's last answer counts as ready.
        is_closing: Whether its deadline has come.
        is_unquoted: Whether a market maker's quotes have all left the venue since then.
        booked: The shares of the fills that the engine has been given.
        markouts: Those that are still to be read, oldest first.
        markout_sum: The shares of the others, times the mid's relative move in our favour.
        marking_ns: When the markout reward must be read, if feedback shows that.
        markout_reward: That reward, once it has been read.
        settle_ns: When its figures are made final, even if reports of fills are missing.
    """

    size: int
    most: int
    legs: list[Leg]
    lane: int
    decision_ns: int
    give_up_ns: int
    decisions: int = 0
    thinking_until_ns: int = 0
    is_closing: bool = False
    is_unquoted: bool = False
    booked: int = 0
    markouts: list[Markout] = field(default_factory=list)
    markout_sum: float = 0.0
    marking_ns: int = NEVER_NS
    markout_reward: float | None = None
    settle_ns: int = NEVER_NS

    @property
    def filled(self) -> int:
        """All that is known to have filled."""
        return sum([leg.venue.filled for leg in self.legs])

    @property
    def position(self) -> int:
        """What is known to have been bought, less what has been sold."""
        return sum([leg.sign * leg.venue.filled for leg in self.legs])

    @property
    def is_at_venue(self) -> bool:
        """Whether any leg may have a live order."""
        return any(leg.venue.open_id for leg in self.legs)

    @property
    def lacks_fills(self) -> bool:
        """Whether the venue has said that more has filled than the fills so far add up to."""
        return self.booked < min(self.most, self.filled)

    def leg_of(self, request_id: int) -> Leg:
        """Find the leg that one of its requests was for."""
        return next(leg for leg in self.legs if request_id in leg.venue.requests)


@dataclass(slots=True)
class ParentOrder:
    """An order that ``start`` began. Prices and sizes are in the instrument's units.

    Attributes:
        id: Its key in ``trader.orders``, and the ``parent_id`` of its commands.
        side: ``buy`` or ``sell``, or ``both`` for a market maker.
        size: What it is to trade, or the size of each quote.
        start_ns: When it began.
        arrival_mid: The mid that the feed then showed.
        progress: The trader's own notes on it.
        status: ``working`` until the venue has none of it. Then it is ``filled``, or ``stopped`` by you, or
            ``incomplete`` because its time ran out. A market maker is ``filled`` if it has ended with no inventory.
        filled: What is known to have traded.
        position: What is known to have been bought, less what has been sold.
        fills: Each fill that has been reported.
        cost_bps: Its shortfall against ``arrival_mid``, with fees, once it has ended and its fills are all in. What
            is unfilled is marked at the mid.
        fees: Those of its fills at the task's rates, in currency, from the same time on.
        pnl: A market maker's profit after those fees, from the same time on. Any inventory is marked at the mid.
        actions: The agent's actions so far, after any fallback.
        thinking_seconds: The time that the agent took over those, if it was slow enough to say.
        notes: All that did not go as the policy was tested.
    """

    id: int
    side: Sides
    size: float
    start_ns: int
    arrival_mid: float
    progress: Progress = field(repr=False)
    status: Status = "working"
    filled: float = 0
    position: float = 0
    fills: list[Fill] = field(default_factory=list)
    cost_bps: float | None = None
    fees: float | None = None
    pnl: float | None = None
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
