"""Pegs: fixed rules that move a resting order between decisions. They read its place in the book, and no signal."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from lob_gym.sim import BUILT_IN, View
from lob_gym.sim.guards import Guard


@dataclass(frozen=True)
class Peg:
    """The guards under which a static policy plays.

    Attributes:
        prefix: What goes before the name of the policy's action or schedule.
        guards: In the order in which they are checked.
        variation: How it differs from the usual peg with this prefix.
    """

    prefix: str
    guards: tuple[Guard, ...]
    variation: str = ""

    @property
    def view(self) -> View:
        """A view that plays these guards, and allows every action."""
        return View(levels=1, guards=self.guards, known=BUILT_IN)


STAY = Guard.parse("WHEN RESTING > 0.5 THEN HOLD")
"""The guard that leaves a resting order where it is."""
_LEAD_GUARDS = {
    "outbid": Guard.parse("WHEN ORDER_OFFSET > 0.5 THEN IMPROVE"),
    "stranded": Guard.parse("WHEN ORDER_OFFSET < -1.5 THEN IMPROVE"),
    "queued": Guard.parse("WHEN QUEUE_AHEAD > 0 AND SPREAD > 1.5 THEN IMPROVE"),
    "stay": STAY,
}

UNPEGGED = Peg("", ())
"""The order moves only at a decision."""
REPEGGED = Peg("re-pegged ", (Guard.parse("WHEN TIME_LEFT > -1 THEN REPEG"),))
"""The order's price follows the touch."""
UNMOVED = Peg("unmoved ", (STAY,))
"""The order stays where it first rests."""
KEEP_THE_LEAD = Peg("lead-keeping ", tuple(_LEAD_GUARDS.values()))
"""The order stays first in line at the least price: it moves when outbid, stranded, or queued with room to lead.

A re-pegged ``IMPROVE`` also outbids those who merely join it, and so pays a tick for a place that it had.
"""


def _parts_of_the_lead() -> Iterator[Peg]:
    """Yield the rule without some of its guards, in each way in which a search may prune it."""
    for count in range(1, len(_LEAD_GUARDS)):
        for dropped in itertools.combinations(_LEAD_GUARDS, count):
            guards = tuple(guard for name, guard in _LEAD_GUARDS.items() if name not in dropped)
            if guards != UNMOVED.guards:
                yield Peg(KEEP_THE_LEAD.prefix, guards, f"without {', '.join(dropped)}")


def _changes_to_the_lead() -> Iterator[Peg]:
    """Yield the rule with each of the changes that lower its cost in some market."""
    outbid, *others = KEEP_THE_LEAD.guards
    first_guards = {
        "joins when outbid": [Guard.parse("WHEN ORDER_OFFSET > 0.5 THEN JOIN")],
        "waits until outbid by 2 ticks": [Guard.parse("WHEN ORDER_OFFSET > 1.5 THEN IMPROVE")],
        "joins at first": [Guard.parse("WHEN TIME_LEFT > 0.6 THEN JOIN"), outbid],
        "crosses when outbid with no room": [
            Guard.parse("WHEN ORDER_OFFSET > 0.5 AND SPREAD < 1.5 THEN CROSS"),
            outbid,
        ],
    }
    for variation, first in first_guards.items():
        yield Peg(KEEP_THE_LEAD.prefix, (*first, *others), variation)


LEAD_VARIATIONS = (*_parts_of_the_lead(), *_changes_to_the_lead())
"""The rules that differ a little from ``KEEP_THE_LEAD``."""
PEGS = (UNPEGGED, REPEGGED, UNMOVED, KEEP_THE_LEAD, *LEAD_VARIATIONS)
"""Every peg that a static policy may have. Of two that cost the same, the earlier is chosen."""
