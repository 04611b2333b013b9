"""Checks the queue models against the exchange: a simulated twin rests directly ahead of each real limit order."""

import math
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Data, Tape, as_dataset, spans
from lob_gym.data.layout import ADD, DELETE, EXECUTE, HIDDEN, NS
from lob_gym.errors import SettingError
from lob_gym.sim.trace import twin_fills
from lob_gym.tasks.task import Queue

PROBE_SECONDS = 30
_PROBES = 20_000
_QUEUES_WITHOUT_IDS: tuple[Queue, ...] = ("conservative", "proportional")
_ONE_LEVEL = (
    "A 1-level file holds only orders placed at the best price, and hides their queue whenever that price is "
    "bettered. It cannot show how orders behind the best price fill, nor who joined or left a queue meanwhile, "
    "so FIFO is partly a guess on it."
)
_NO_IDS = (
    "This tape has no order ids, so no real order's fate is known. The gap between the two queue models shows how "
    "much rests on the choice."
)
_CONSOLIDATED = "Its quotes are of several exchanges, so every queue is approximate."
_NO_ORDERS = "No order is both added and then traded or deleted, in trading hours, so nothing was checked."


@dataclass(frozen=True)
class Fates:
    """How many twins, under one queue model, met their real order's fate.

    Attributes:
        same: Those that filled at the time of the real order's first trade, or were unfilled when it was deleted.
        too_early: Those that filled before the real order traded or was deleted. These flatter a result.
        too_late: Those that were still unfilled once the real order had traded.
    """

    same: int
    too_early: int
    too_late: int


@dataclass(frozen=True)
class Probes:
    """One-unit orders that join the best price whenever its size rises, and wait ``PROBE_SECONDS``.

    Attributes:
        count: How many there were.
        filled: How many of them filled, under each queue model.
        reaching: The fraction of traded volume that met displayed size, and so can fill an order; NaN with no trades.
        consolidated: Whether the tape's quotes are of several exchanges.
    """

    count: int
    filled: dict[Queue, int]
    reaching: float
    consolidated: bool


@dataclass(frozen=True)
class Validation:
    """How the queue models did on one tape.

    Attributes:
        label: The tape's.
        levels: How many levels of the book it shows.
        orders: How many real orders were followed until they first traded or were deleted.
        traded: How many of those traded.
        unresolved: How many were left out, because they left the file's view, met a break, or outlasted trading hours.
        fates: By queue model. ``proportional`` reads no order id, so its row is what to expect on price levels.
        probes: What stands in for the fates on a tape with no order ids.
    """

    label: str
    levels: int
    orders: int
    traded: int
    unresolved: int
    fates: dict[Queue, Fates]
    probes: Probes | None = None

    @property
    def limits(self) -> str | None:
        """What this tape cannot show, in a few sentences."""
        if self.probes:
            return f"{_NO_IDS} {_CONSOLIDATED}" if self.probes.consolidated else _NO_IDS
        if not self.orders:
            return _NO_ORDERS
        return _ONE_LEVEL if self.levels == 1 else None


class _Lives(NamedTuple):
    """For each of some orders, the number of the event that adds it, and of the last through which it is followed."""

    adds: NDArray[np.int64]
    ends: NDArray[np.int64]

    def take(self, chosen: NDArray[np.int64] | NDArray[np.bool_]) -> "_Lives":
        return _Lives(self.adds[chosen], self.ends[chosen])


def validate(data: Data = None, orders: int | None = None) -> list[Validation]:
    """Check the queue models against the fates of real orders.

    Args:
        data: As for :class:`lob_gym.Dataset`.
        orders: The most orders to follow on each tape, evenly spread. By default all are followed.

    Returns:
        A result for each tape.

    Example:
        >>> from lob_gym import Synthetic
        >>> from lob_gym.evaluation.twins import validate
        >>> (result,) = validate(Synthetic(seconds=300), orders=200)
        >>> result.orders, result.fates["conservative"].too_early
        (200, 0)
    """
    return [validate_tape(source.open(), orders) for source in as_dataset(data).sources]


def validate_tape(tape: Tape, orders: int | None = None) -> Validation:
    """Check the queue models on one tape, as :func:`validate` does on each."""
    if orders is not None and orders < 1:
        raise SettingError(f"orders is {orders}; it must be at least 1")
    if not tape.info.order_ids:
        probes = _send_probes(tape, orders or _PROBES)
        return Validation(
            tape.info.label, tape.levels, orders=0, traded=0, unresolved=0, fates={}, probes=probes
        )
    is_arrival = _find_arrivals(tape)
    resolved = _real_lives(tape, is_arrival)
    followed = resolved.take(_evenly_spread(len(resolved.adds), orders))
    traded = tape.events["kind"][followed.ends] == EXECUTE
    return Validation(
        tape.info.label,
        tape.levels,
        orders=len(followed.adds),
        traded=int(traded.sum()),
        unresolved=int(is_arrival.sum()) - len(resolved.adds),
        fates={queue: _count_fates(tape, followed, traded, queue) for queue in get_args(Queue)},
    )


def _count_fates(tape: Tape, lives: _Lives, traded: NDArray[np.bool_], queue: Queue) -> Fates:
    filling_events = twin_fills(tape, lives.adds, lives.ends, queue)
    filled = filling_events >= 0
    times_ns = tape.events["time"]
    traded_then = traded & (times_ns[filling_events] == times_ns[lives.ends])
    too_early = int(np.count_nonzero(filled & ~traded_then))
    too_late = int(np.count_nonzero(traded & ~filled))
    return Fates(len(filled) - too_early - too_late, too_early, too_late)


def _send_probes(tape: Tape, most: int) -> Probes:
    events = tape.events
    wait_ns = PROBE_SECONDS * NS
    is_at_touch = events["price"] == np.where(events["side"] > 0, events["bid"], events["ask"])
    has_time = events["time"] + wait_ns <= tape.span_ns[1]
    adds = np.flatnonzero(_find_arrivals(tape) & is_at_touch & has_time)
    adds = adds[_evenly_spread(len(adds), most)]
    ends = np.searchsorted(events["time"], events["time"][adds] + wait_ns, "right") - 1
    lives = _without_breaks(tape, _Lives(adds, ends))

    filled = {}
    for queue in _QUEUES_WITHOUT_IDS:
        filled[queue] = int((twin_fills(tape, lives.adds, lives.ends, queue) >= 0).sum())
    visible = float(events["size"][events["kind"] == EXECUTE].sum(dtype=float))
    hidden = float(events["size"][events["kind"] == HIDDEN].sum(dtype=float))
    reaching = visible / (visible + hidden) if visible + hidden else math.nan
    return Probes(len(lives.adds), filled, reaching, tape.info.consolidated)


def _evenly_spread(count: int, most: int | None) -> NDArray[np.int64]:
    """Pick at most ``most`` of the numbers below ``count``."""
    chosen = min(count, most or count)
    return np.arange(chosen) * count // max(chosen, 1)


def _find_arrivals(tape: Tape) -> NDArray[np.bool_]:
    """Mark the adds that an episode could have made: in trading hours, on a book that is two-sided and not crossed."""
    events = tape.events
    from_ns, until_ns = tape.span_ns
    is_add = (events["kind"] == ADD) & (events["side"] != 0)
    is_in_hours = (events["time"] >= from_ns) & (events["time"] <= until_ns)
    was_quoted = np.append(False, events["quoted"][:-1] == 1)
    is_halted = spans.holds(tape.halts_ns, events["time"])
    return np.asarray(is_add & is_in_hours & was_quoted & ~is_halted)


def _without_breaks(tape: Tape, lives: _Lives) -> _Lives:
    """Leave out the orders during whose life the data has a break."""
    break_starts_ns = tape.breaks_ns[:, 0]
    breaks_before_add = np.searchsorted(break_starts_ns, tape.events["time"][lives.adds])
    breaks_before_end = np.searchsorted(break_starts_ns, tape.events["time"][lives.ends])
    return lives.take(breaks_before_add == breaks_before_end)


def _real_lives(tape: Tape, is_arrival: NDArray[np.bool_]) -> _Lives:
    """Find the arrivals that trade or are deleted within trading hours, each with the first event that does so."""
    events = tape.events[: tape.count_until(tape.span_ns[1])]
    born = events["born"]
    is_end = (events["kind"] == DELETE) | (events["kind"] == EXECUTE)
    ends = np.flatnonzero(is_end & (born >= 0) & is_arrival[born])
    adds, first_ends = np.unique(born[ends].astype(np.int64), return_index=True)
    return _without_breaks(tape, _Lives(adds, ends[first_ends]))
