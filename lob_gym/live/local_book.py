"""The whole book of a feed that sends changes: to price levels, or to single orders."""

import bisect
from dataclasses import dataclass, field

from lob_gym.live.rolling_tape import Levels

_DUST = 1e-12
"""What is left of a size, as a fraction of the last change, when only rounding is."""


@dataclass(slots=True)
class BookSide:
    """One side's levels.

    Attributes:
        sign: 1 for the bids, and -1 for the asks.
        keys: Minus each price times the sign, rising, so that the best is first.
        levels: A price and a size for each of ``keys``.
    """

    sign: int
    keys: list[float] = field(default_factory=list)
    levels: list[tuple[float, float]] = field(default_factory=list)

    def replace(self, levels: Levels) -> None:
        """Take a snapshot's levels, which stand best first."""
        self.levels = [(price, size) for price, size in levels if size > 0]
        self.keys = [-self.sign * price for price, _ in self.levels]

    def size_at(self, price: float) -> float:
        """Give the size at a price, or 0."""
        key = -self.sign * price
        place = bisect.bisect_left(self.keys, key)
        return self.levels[place][1] if place < len(self.keys) and self.keys[place] == key else 0.0

    def set(self, price: float, size: float) -> None:
        """Set the size at a price. With 0, the level goes."""
        key = -self.sign * price
        place = bisect.bisect_left(self.keys, key)
        if place < len(self.keys) and self.keys[place] == key:
            if size > 0:
                self.levels[place] = (price, size)
            else:
                del self.keys[place]
                del self.levels[place]
        elif size > 0:
            self.keys.insert(place, key)
            self.levels.insert(place, (price, size))

    def add(self, price: float, change: float) -> None:
        """Add to the size at a price, or take from it."""
        size = self.size_at(price) + change
        self.set(price, size if size > _DUST * abs(change) else 0.0)


@dataclass(slots=True)
class LocalBook:
    """Both sides, and the orders in them if the feed names those.

    Attributes:
        orders: Each order's sign, price and size, by its id as text.
        sequence: The number of the last change, if the feed numbers them.
    """

    bids: BookSide = field(default_factory=lambda: BookSide(1))
    asks: BookSide = field(default_factory=lambda: BookSide(-1))
    orders: dict[str, tuple[int, float, float]] = field(default_factory=dict)
    sequence: int | None = None

    def side(self, sign: int) -> BookSide:
        """Give the side on which orders of this sign rest."""
        return self.bids if sign > 0 else self.asks

    def set_order(self, order_id: str, sign: int, price: float, size: float) -> None:
        """Give an order a price and a size. With a size of 0, it goes."""
        if order_id in self.orders:
            old_sign, old_price, old_size = self.orders.pop(order_id)
            self.side(old_sign).add(old_price, -old_size)
        if size > 0:
            self.orders[order_id] = (sign, price, size)
            self.side(sign).add(price, size)

    def reduce_order(self, order_id: str, sign: int, price: float, size: float) -> None:
        """Take some of an order away. One that was in a snapshot, and so has no entry, goes by its price."""
        if order_id not in self.orders:
            self.side(sign).add(price, -size)
            return
        sign, price, old_size = self.orders[order_id]
        left = old_size - size
        self.set_order(order_id, sign, price, left if left > _DUST * size else 0.0)
