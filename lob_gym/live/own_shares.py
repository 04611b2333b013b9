"""Taking our own orders out of a feed that shows them.

A policy learnt on a book without its order. Shown it, the policy would take it for a rival's, and outbid itself. The
feed and the venue's reports come on separate wires, in either order, so our shares are followed by the feed's own
changes: a rise at our price is taken to be what we sent, and a fall what we withdrew.
"""

from dataclasses import dataclass, field

from lob_gym.live.rolling_tape import Levels


@dataclass(slots=True)
class _Level:
    """Our shares at one price. Sizes are in the instrument's units.

    Attributes:
        claimed: What we have there once the venue has carried out all that was sent.
        shown: What the feed is taken to show of ours.
        coming: What has been sent, and has yet to show.
        leaving: What has been withdrawn or has filled, and has yet to go.
        size: The whole level, as the feed last showed it.
        settled_ns: By when the feed must have caught up with the last change.
    """

    claimed: float = 0.0
    shown: float = 0.0
    coming: float = 0.0
    leaving: float = 0.0
    size: float = 0.0
    settled_ns: int = 0

    def follow(self, size: float, now_ns: int) -> None:
        change = size - self.size
        self.size = size
        if now_ns >= self.settled_ns:
            self.shown = self.claimed
            self.coming = 0.0
            self.leaving = 0.0
        elif change > 0:
            arrived = min(change, self.coming)
            self.shown += arrived
            self.coming -= arrived
        else:
            gone = min(-change, self.leaving, self.shown)
            self.shown -= gone
            self.leaving -= gone
        self.shown = min(self.shown, size)


@dataclass(slots=True)
class OwnShares:
    """Our shares on one side of the book.

    Attributes:
        tolerance: Two prices that differ by less are the same.
        least_size: A level with less is empty.
        levels: By price.
        others: The others' levels, as last seen.
    """

    tolerance: float
    least_size: float
    levels: dict[float, _Level] = field(default_factory=dict)
    others: list[tuple[float, float]] = field(default_factory=list)

    def claim(self, price: float, change: float, now_ns: int, wait_ns: int) -> None:
        """Note that we have sent more shares to a price, or fewer. The feed shows that within ``wait_ns``."""
        self._forget_gone(now_ns)
        if price not in self.levels:
            sizes = [size for other, size in self.others if abs(other - price) < self.tolerance]
            self.levels[price] = _Level(size=sum(sizes))
        level = self.levels[price]
        level.claimed += change
        level.coming += max(0.0, change)
        level.leaving += max(0.0, -change)
        level.settled_ns = now_ns + wait_ns

    def _forget_gone(self, now_ns: int) -> None:
        for price, level in list(self.levels.items()):
            if level.claimed < self.least_size and now_ns >= level.settled_ns:
                del self.levels[price]

    def take_out(self, levels: Levels, now_ns: int) -> list[tuple[float, float]]:
        """Give a side of the book without our shares. If they hide all others, those stand as they were last seen."""
        others = [(float(price), float(size)) for price, size in levels if size]
        self._forget_gone(now_ns)
        for price, ours in self.levels.items():
            places = [k for k, (other, _) in enumerate(others) if abs(other - price) < self.tolerance]
            ours.follow(others[places[0]][1] if places else 0.0, now_ns)
            if places and ours.size - ours.shown < self.least_size:
                del others[places[0]]
            elif places:
                others[places[0]] = (price, ours.size - ours.shown)
        if others or not len(levels):
            self.others = others
        return self.others
