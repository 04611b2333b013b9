"""Working orders one at a time at a paper venue, and writing down what each cost."""

import dataclasses
import math
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from lob_gym.data.layout import NS
from lob_gym.errors import DataWarning, SettingError
from lob_gym.live.commands import NEVER_NS, Sides
from lob_gym.live.instrument import Instrument
from lob_gym.live.orders import ParentOrder
from lob_gym.live.paper.venue import PaperVenue, review
from lob_gym.live.settings import LiveSettings
from lob_gym.sim import Records
from lob_gym.tasks.task import Task

_FIGURES = ("mean_price", "passive_filled", "beyond_book", "fees", "shortfall_bps")
_FIGURES_OF_THE_HORIZON = {"vwap_slippage_bps", "participation"}
_NOT_KEPT = {"size", "drawdown", "inventory"}
"""A kind's figures that say nothing of an order which has ended here."""
_UNFINISHED = "The trader did not complete it, so the rest is charged as crossing the last book."


@dataclass(frozen=True, slots=True)
class PaperOrder:
    """An order that has ended.

    Attributes:
        date: That of its start.
        time_ns: Its start, after that date's midnight.
        side: ``buy`` or ``sell``, or ``both`` for a market maker.
        quantity: Its size.
        figures: Its cost and the like, by the simulator's names for them.
        actions: The agent's.
        thinking_seconds: How long those took, if the agent says.
        notes: All that did not go as the policy was tested.
        traded: The sum of price times size over its fills.
        deadline_mid: The mid at its deadline. It, the slippage and the participation are final only after that.
    """

    date: str
    time_ns: int
    side: Sides
    quantity: float
    figures: dict[str, float]
    actions: tuple[int, ...]
    thinking_seconds: float
    notes: tuple[str, ...]
    traded: float
    deadline_mid: float = math.nan


def paper_settings(task: Task, instrument: Instrument, levels: int | None) -> LiveSettings:
    """Give a trader's settings at a venue that answers every command, and whose feed lacks our orders."""
    if task.quoting and task.reaction:
        raise SettingError(
            "a paper venue shows a rival on one side only: leave reaction off for a market maker"
        )
    round_trip_seconds = task.order_delays.most + task.feed_delays.most + 2 * instrument.info.sample_ns / NS
    return LiveSettings(
        feed_shows_orders=False,
        collar_bps=9_000,  # an order that a collar held back would have no cost to show
        patience=3_600,
        grace=min(86_400, 10 + 3 * round_trip_seconds),
        levels=levels,
    )


class Session:
    """One trader at one paper venue.

    Args:
        venue: The venue, with its trader.
        orders: The list to which each order is added as it ends.
        on_order: It is called with each, at that moment.

    Attributes:
        working: The order that has begun and not ended, if any.
        now_ns: The time up to which all has been done.
    """

    def __init__(
        self, venue: PaperVenue, orders: list[PaperOrder], on_order: Callable[[PaperOrder], None]
    ) -> None:
        self.venue = venue
        self.trader = venue.trader
        self.working: ParentOrder | None = None
        self.now_ns = 0
        self._orders = orders
        self._on_order = on_order
        self._task = self.trader.playbook.task
        self._date = ""
        self._midnight_ns = 0
        self._unreviewed: deque[tuple[int, int, Records]] = deque()

    def start(self, side: Sides, size: float | None, date: str, midnight_ns: int) -> None:
        """Begin an order now, on the date that began at ``midnight_ns``. No other may be working."""
        self._date = date
        self._midnight_ns = midnight_ns
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # the order's notes say it
            self.venue.start(self.now_ns, side, size)
        self.working = next(reversed(self.trader.orders.values()))
        self._check(self.now_ns)

    def run_until(self, limit_ns: int) -> None:
        """Do all that is due by a time."""
        while self._step(limit_ns):
            pass
        self.now_ns = max(self.now_ns, limit_ns)
        self.review_until(limit_ns)

    def run_order(self, limit_ns: int) -> None:
        """Go on until the working order has ended, or until a time."""
        while self.working and self._step(limit_ns):
            pass

    def _step(self, limit_ns: int) -> bool:
        time_ns = self.venue.step(limit_ns)
        if time_ns == NEVER_NS:
            return False
        self.now_ns = max(self.now_ns, time_ns)
        self._check(time_ns)
        return True

    def _check(self, time_ns: int) -> None:
        """End the order if the trader has. An agent's fault stops all, as its fallback's cost is not its own."""
        error = self.trader.agent_error
        if error:
            raise error
        if self.working and self.working.status != "working":
            self._end(self.working, time_ns)

    def _end(self, order: ParentOrder, time_ns: int) -> None:
        self.working = None
        books = self.venue.end(time_ns)
        outcome = books[0]["outcome"]
        names = [*_FIGURES, *(name for name in self._task.kind.figures if name not in _NOT_KEPT)]
        ended = PaperOrder(
            date=self._date,
            time_ns=order.start_ns - self._midnight_ns,
            side=order.side,
            quantity=order.size,
            figures={name: float(outcome[name]) for name in names},
            actions=tuple(order.actions),
            thinking_seconds=order.thinking_seconds,
            notes=(*order.notes, *([] if order.status == "filled" else [_UNFINISHED])),
            traded=sum(fill.price * fill.size for fill in order.fills),
        )
        self._unreviewed.append((order.start_ns + self._task.horizon_ns, len(self._orders), books))
        self._orders.append(ended)
        self._on_order(ended)

    def review_until(self, known_ns: int, is_last: bool = False) -> None:
        """Complete the figures of the orders whose deadlines the tape has reached. At its end, do so for all."""
        while self._unreviewed and (is_last or self._unreviewed[0][0] <= known_ns):
            deadline_ns, number, books = self._unreviewed[0]
            order = self._orders[number]
            outcome, mid2 = review(books, len(order.actions))
            figures = dict(order.figures)
            for name in _FIGURES_OF_THE_HORIZON & figures.keys():
                figures[name] = float(outcome[name]) if deadline_ns <= known_ns else math.nan
            mid = mid2 / 2 / self.trader.instrument.info.price_scale
            self._orders[number] = dataclasses.replace(order, figures=figures, deadline_mid=mid)
            self._unreviewed.popleft()
