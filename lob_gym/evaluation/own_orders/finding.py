"""Finds real orders among a tape's events, which shows when each reached the exchange and what it did to the book."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, HIDDEN, NS
from lob_gym.evaluation.own_orders.placing import PlacedOrder

LONGEST_DELAY_NS = NS
"""An order is looked for this long after its time."""
_ROUNDING_NS = 1_000_000
"""And this long before it, as a table's times may have been rounded up."""


@dataclass(frozen=True)
class Sighting:
    """What a tape shows of a real order.

    Attributes:
        arrived_ns: When it reached the exchange.
        taken: How much of it traded on arrival.
        add: The event that put the rest of it in the book, if any did.
        removals: For each later event that took some of it off the book, how much.
        fills: The time and the size of each of those events that is a trade.
        cancelled_ns: When its cancel reached the exchange, if the tape shows that.
    """

    arrived_ns: int
    taken: int
    add: int | None = None
    removals: dict[int, int] = field(default_factory=dict)
    fills: tuple[tuple[int, int], ...] = ()
    cancelled_ns: int | None = None

    @property
    def own_events(self) -> list[int]:
        """The events that put it in the book and took it off."""
        return [] if self.add is None else [self.add, *self.removals]


def find_orders(tape: Tape, orders: Sequence[PlacedOrder]) -> list[Sighting | None]:
    """Find each of one tape's orders, or give ``None``. No event is taken for two orders.

    In a busy queue, other traders' orders look just the same, and the first of those would make the latency seem too
    short. So the orders that have only one match give the usual delay, and any other takes the match nearest to that.
    """
    finder = _Finder(tape)
    matches = [finder.list_matches(order) for order in orders]
    pairs = list(zip(orders, matches, strict=True))
    sure_delays_ns = [found[0].arrived_ns - order.sent_ns for order, found in pairs if len(found) == 1]
    all_delays_ns = [sighting.arrived_ns - order.sent_ns for order, found in pairs for sighting in found]
    usual_ns = int(np.median(sure_delays_ns or all_delays_ns or [0]))
    sightings: list[Sighting | None] = []
    claimed: set[int] = set()
    for order, found in pairs:
        free = [sighting for sighting in found if claimed.isdisjoint(sighting.own_events)]
        nearest = min(free, key=functools.partial(_mismatch_ns, order, usual_ns), default=None)
        claimed.update(nearest.own_events if nearest else ())
        sightings.append(nearest)
    return sightings


class _Finder:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._events = tape.events
        self._rows_by_add = np.argsort(tape.events["born"], kind="stable")
        self._sorted_adds = tape.events["born"][self._rows_by_add]

    def list_matches(self, order: PlacedOrder) -> list[Sighting]:
        return self._find_resting(order) or self._find_taking(order)

    def _rows_between(self, from_ns: int, until_ns: int) -> NDArray[np.intp]:
        return np.arange(self._tape.count_until(from_ns - 1), self._tape.count_until(until_ns))

    def _rows_at_limit(
        self, order: PlacedOrder, kinds: Sequence[int], from_ns: int, until_ns: int
    ) -> list[int]:
        """List the events of some kinds, at the order's side and price."""
        rows = self._rows_between(from_ns, until_ns)
        events = self._events[rows]
        matches = (events["price"] == order.limit) & (events["side"] == order.sign)
        return list(rows[matches & np.isin(events["kind"], kinds)].tolist())

    def _find_resting(self, order: PlacedOrder) -> list[Sighting]:
        """Find the add that has the order's id, or else each whose fate is the order's own."""
        if order.limit is None:
            return []
        adds = self._rows_at_limit(
            order, [ADD], order.sent_ns - LONGEST_DELAY_NS, order.sent_ns + LONGEST_DELAY_NS
        )
        if self._tape.info.order_ids and order.order_id is not None:
            for add in adds:
                if self._tape.order_ids[add] == order.order_id and self._events["size"][add] <= order.size:
                    return [self._follow_by_id(order, add)]
        later_adds = [add for add in adds if self._events["time"][add] >= order.sent_ns - _ROUNDING_NS]
        matches = list(self._follow_each(order, later_adds))
        # In a burst of trades, many a smaller add could pass for the rest of an order that partly crossed.
        return [sighting for sighting in matches if not sighting.taken] or matches

    def _follow_each(self, order: PlacedOrder, adds: Sequence[int]) -> Iterator[Sighting]:
        """Follow each add that could be the order's, and yield those that filled as much as it did."""
        for add in adds:
            taken = order.size - int(self._events["size"][add])
            if self._tape.info.sample_ns:  # a sample adds up all that came since the last
                taken = max(taken, 0)
            if taken and not 0 < taken <= min(order.filled, self._volume_taken_with(order, add)):
                continue
            if self._tape.info.order_ids:
                sighting = self._follow_by_id(order, add)
            else:
                sighting = self._follow_by_level(order, add, taken)
            has_same_fills = taken + sum(size for _, size in sighting.fills) == order.filled
            if has_same_fills and _end_mismatch_ns(order, sighting) <= LONGEST_DELAY_NS:
                yield sighting

    def _volume_taken_with(self, order: PlacedOrder, row: int) -> int:
        """Sum what an order of this side may have taken at the time of an event."""
        time_ns = int(self._events["time"][row])
        events = self._events[self._rows_between(time_ns, time_ns)]
        return int(events["size"][_mark_takings(events, order.sign)].sum())

    def _follow_by_id(self, order: PlacedOrder, add: int) -> Sighting:
        first, end = np.searchsorted(self._sorted_adds, np.array([add, add + 1], self._sorted_adds.dtype))
        removals = {
            row: int(self._events["size"][row]) for row in self._rows_by_add[first:end].tolist() if row != add
        }
        return self._sight(add, order.size - int(self._events["size"][add]), removals)

    def _follow_by_level(self, order: PlacedOrder, add: int, taken: int) -> Sighting:
        """Without ids, take the trades and the fall at the order's price that are the nearest to its own times."""
        added_ns = int(self._events["time"][add])
        removals: dict[int, int] = {}
        filled = 0
        for fill in order.fills:
            wanted = min(fill.size, filled + fill.size - taken)
            filled += fill.size
            from_ns = max(added_ns, fill.time_ns - LONGEST_DELAY_NS)
            rows = self._rows_at_limit(order, [EXECUTE], from_ns, fill.time_ns + LONGEST_DELAY_NS)
            distances_ns = np.abs(self._events["time"][rows] - fill.time_ns)
            for _, row in sorted(zip(distances_ns.tolist(), rows, strict=True)):
                size = min(wanted, int(self._events["size"][row]) - removals.get(row, 0))
                if size > 0 and row > add:
                    removals[row] = removals.get(row, 0) + size
                    wanted -= size
        left = order.size - order.filled
        if left and order.cancel_ns is not None:
            from_ns = order.cancel_ns - _ROUNDING_NS
            rows = self._rows_at_limit(order, [CANCEL, DELETE], from_ns, from_ns + LONGEST_DELAY_NS)
            falls = [row for row in rows if row > add and self._events["size"][row] >= left]
            if falls:
                removals[min(falls, key=lambda row: self._events["size"][row] != left)] = left
        return self._sight(add, taken, dict(sorted(removals.items())))

    def _sight(self, add: int, taken: int, removals: dict[int, int]) -> Sighting:
        times_ns = self._events["time"]
        kinds = self._events["kind"]
        fills = tuple((int(times_ns[row]), size) for row, size in removals.items() if kinds[row] == EXECUTE)
        last = max(removals, default=add)
        cancelled_ns = int(times_ns[last]) if kinds[last] in (CANCEL, DELETE) else None
        return Sighting(int(times_ns[add]), taken, add, removals, fills, cancelled_ns)

    def _find_taking(self, order: PlacedOrder) -> list[Sighting]:
        """Find an order that never rested, as trades of one time that come to just what it filled."""
        if not order.fills or order.fills[-1].time_ns > order.sent_ns + 2 * LONGEST_DELAY_NS:
            return []
        rows = self._rows_between(order.sent_ns - _ROUNDING_NS, order.sent_ns + LONGEST_DELAY_NS)
        trades = self._events[rows]
        trades = trades[_mark_takings(trades, order.sign)]
        if order.limit is not None:
            trades = trades[order.sign * trades["price"] <= order.sign * order.limit]
        times_ns, stamps = np.unique(trades["time"], return_inverse=True)
        matching_ns = times_ns[np.bincount(stamps, trades["size"], len(times_ns)) == order.filled]
        heard_ns = order.fills[0].time_ns + _ROUNDING_NS
        return [Sighting(time_ns, order.filled) for time_ns in matching_ns.tolist() if time_ns <= heard_ns]


def _mark_takings(events: NDArray[Any], sign: int) -> NDArray[np.bool_]:
    """Mark the trades whose aggressor may have been on this side."""
    return np.asarray(((events["kind"] == EXECUTE) | (events["kind"] == HIDDEN)) & (events["side"] != sign))


def _end_mismatch_ns(order: PlacedOrder, sighting: Sighting) -> int:
    """Measure how far a sighting's cancel, or else its fills, lie from the times that the user's table gives."""
    if sighting.cancelled_ns is not None and order.cancel_ns is not None:
        return abs(sighting.cancelled_ns - order.cancel_ns)
    if sighting.fills:
        return min(abs(time_ns - order.fills[-1].time_ns) for time_ns, _ in sighting.fills)
    return LONGEST_DELAY_NS  # it may have left the book out of view, which is possible but proves nothing


def _mismatch_ns(order: PlacedOrder, usual_ns: int, sighting: Sighting) -> int:
    """Measure how far a sighting is from one whose arrival and end both have the usual delay."""
    arrival_mismatch_ns = abs(sighting.arrived_ns - order.sent_ns - usual_ns)
    return arrival_mismatch_ns + abs(_end_mismatch_ns(order, sighting) - usual_ns)
