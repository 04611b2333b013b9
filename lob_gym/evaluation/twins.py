"""The exchange as the oracle: a simulated twin rests directly ahead of each real limit order."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Data, Tape, as_dataset
from lob_gym.data.layout import ADD, DELETE, EXECUTE, HIDDEN, NS
from lob_gym.errors import SettingError
from lob_gym.sim.trace import twin_fills
from lob_gym.tasks.task import Queue

ONE_LEVEL = (
    "A 1-level file holds only orders placed at the best price, and hides their queue whenever that price is "
    "bettered. It cannot show how orders behind the best price fill, nor who joined or left a queue meanwhile, "
    "so FIFO is partly a guess on it."
)
NO_IDS = (
    "This tape has no order ids, so no real order's fate is known. The gap between the two queue models shows how "
    "much rests on the choice."
)
CONSOLIDATED = "Its quotes are of several exchanges, so every queue is approximate."
PROBE_SECONDS = 30
_PROBES = 20_000


@dataclass(frozen=True)
class Fates:
    """How many twins, under one queue model, met their real order's fate."""

    same: int
    """Filled at the time of the real order's first trade, or still unfilled when it was deleted."""
    too_early: int
    """Filled before the real order traded or was deleted. These flatter a result."""
    too_late: int
    """Still unfilled once the real order had traded."""


@dataclass(frozen=True)
class Probes:
    """One-unit orders that join the best price whenever its size rises, and wait ``PROBE_SECONDS``."""

    count: int
    filled: dict[Queue, int]
    reaching: float
    """The fraction of traded volume that met displayed size, and so can fill an order; NaN with no trades."""
    consolidated: bool


@dataclass(frozen=True)
class Validation:
    label: str
    levels: int
    orders: int
    """Real orders that were followed until they first traded or were deleted."""
    traded: int
    """Those of them that traded."""
    unresolved: int
    """Orders left out because the file shows neither: they left its view, met a break, or outlasted trading hours."""
    fates: dict[Queue, Fates]
    """``proportional`` reads no order id, so its row is what to expect on price levels."""
    probes: Probes | None = None
    """In place of fates, on a tape with no order ids."""

    @property
    def limits(self) -> str | None:
        """What this tape cannot show."""
        if self.probes:
            return NO_IDS + f" {CONSOLIDATED}" * self.probes.consolidated
        if not self.orders:
            return (
                "No order is both added and then traded or deleted, in trading hours, so nothing was checked."
            )
        return ONE_LEVEL if self.levels == 1 else None


def validate(data: Data = None, orders: int | None = None) -> list[Validation]:
    """Check the queue models against the fates of real orders.

    Args:
        data: as for :class:`lob_gym.Dataset`.
        orders: follow only this many a tape, evenly spread.

    Returns:
        A result for each tape.
    """
    return [validate_tape(source.open(), orders) for source in as_dataset(data).sources]


def validate_tape(tape: Tape, orders: int | None = None) -> Validation:
    if orders is not None and orders < 1:
        raise SettingError(f"orders is {orders}; it must be at least 1")
    if not tape.info.order_ids:
        return Validation(tape.info.label, tape.levels, 0, 0, 0, {}, _probes(tape, orders or _PROBES))
    adds, ends, unresolved = _lives(tape)
    chosen = _spread(len(adds), orders)
    adds, ends = adds[chosen], ends[chosen]
    times, traded = tape.events["time"], tape.events["kind"][ends] == EXECUTE
    fates = {}
    for queue in get_args(Queue):
        fills = twin_fills(tape, adds, ends, queue)
        filled = fills >= 0
        early = int(np.count_nonzero(filled & ~(traded & (times[fills] == times[ends]))))
        late = int(np.count_nonzero(traded & ~filled))
        fates[queue] = Fates(len(adds) - early - late, early, late)
    return Validation(tape.info.label, tape.levels, len(adds), int(traded.sum()), unresolved, fates)


def _spread(count: int, most: int | None) -> NDArray[np.int64]:
    """At most ``most`` of the numbers below ``count``, evenly spread."""
    chosen = min(count, most or count)
    return np.arange(chosen) * count // max(chosen, 1)


def _probes(tape: Tape, most: int) -> Probes:
    events, wait_ns = tape.events, PROBE_SECONDS * NS
    at_touch = events["price"] == np.where(events["side"] > 0, events["bid"], events["ask"])
    adds = np.flatnonzero(_arrivals(tape) & at_touch & (events["time"] + wait_ns <= tape.span_ns[1]))
    adds = adds[_spread(len(adds), most)]
    ends = np.searchsorted(events["time"], events["time"][adds] + wait_ns, "right") - 1
    whole = ~_interrupted(tape, adds, ends)
    queues: tuple[Queue, ...] = ("conservative", "proportional")
    filled = {queue: int((twin_fills(tape, adds[whole], ends[whole], queue) >= 0).sum()) for queue in queues}
    visible, hidden = (
        float(events["size"][events["kind"] == kind].sum(dtype=float)) for kind in (EXECUTE, HIDDEN)
    )
    return Probes(int(whole.sum()), filled, visible / (visible + hidden or math.nan), tape.info.consolidated)


def _arrivals(tape: Tape) -> NDArray[np.bool_]:
    """The adds that an episode could have made: in trading hours, on a book that is two-sided and not crossed."""
    events, (from_ns, until_ns) = tape.events, tape.span_ns
    eligible = (events["kind"] == ADD) & (events["side"] != 0) & (events["time"] >= from_ns)
    eligible &= (events["time"] <= until_ns) & np.append(False, events["quoted"][:-1] == 1)
    return np.asarray(eligible & (np.searchsorted(tape.halts_ns.ravel(), events["time"], "right") % 2 == 0))


def _interrupted(tape: Tape, adds: NDArray[np.int64], ends: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Whether a break in the data lies between each pair of events."""
    before, after = (np.searchsorted(tape.breaks_ns[:, 0], tape.events["time"][at]) for at in (adds, ends))
    return np.asarray(before != after)


def _lives(tape: Tape) -> tuple[NDArray[np.int64], NDArray[np.int64], int]:
    """The event that adds each order and the first that trades or deletes it; and how many have no such end."""
    events, eligible = tape.events[: tape.count_until(tape.span_ns[1])], _arrivals(tape)
    kinds, born = events["kind"], events["born"]
    ends = np.flatnonzero(((kinds == DELETE) | (kinds == EXECUTE)) & (born >= 0) & eligible[born])
    adds, first = np.unique(born[ends].astype(np.int64), return_index=True)
    whole = ~_interrupted(tape, adds, ends[first])
    return adds[whole], ends[first][whole], int(eligible.sum() - whole.sum())
