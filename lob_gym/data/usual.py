"""The sizes that are usual on a tape, read from some of its events."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import venues
from lob_gym.data.layout import ADD, EXECUTE, HIDDEN, PRICE, SIZE

_SAMPLED = 1000
_ENOUGH = 10


class UnseenLevels(NamedTuple):
    """The levels that are assumed to lie past those which a tape shows, in its integer units."""

    size: int
    ticks: int
    """From one to the next."""


def us_round_lot(events: NDArray[Any], price_scale: int, date: str) -> int:
    """The shares in a US stock's round lot, at its first price."""
    first = events[np.argmax(events["bid"] > 0)]
    return venues.round_lot((int(first["bid"]) + int(first["ask"])) / 2 / price_scale, date)


def typical_trade(events: NDArray[Any]) -> int:
    """The median of the first trades, to two digits; or with no trades, of the first orders."""
    for kinds in ((EXECUTE, HIDDEN), (ADD,)):
        sizes = events["size"][np.isin(events["kind"], kinds)][:_SAMPLED]
        if len(sizes):
            return max(1, round(float(f"{np.median(sizes):.2g}")))
    return 1


def unseen_levels(
    events: NDArray[Any], book: NDArray[Any], tick_at: Callable[[Any], NDArray[np.int64]], lot: int
) -> UnseenLevels:
    """What lies past the deepest level shown, judged by the levels that come into view as the price recedes.

    Each counts for as long as it stays the deepest, since one that only flickers there is still being built.
    """
    settled = np.flatnonzero((np.diff(events["time"], append=2**62) > 0) & (events["quoted"] == 1))
    times_ns = events["time"][settled]
    sizes, gaps, lives_ns = [], [], []
    for half, away in enumerate((-1, 1)):
        prices = book[:, half, -1, PRICE][settled].astype(np.int64)
        moves = np.flatnonzero(np.diff(prices)) + 1
        steps = away * (prices[moves] - prices[moves - 1])
        revealed = (steps > 0) & (prices[moves] > 0) & (prices[moves - 1] > 0)
        sizes.append(book[settled[moves[revealed]], half, -1, SIZE])
        gaps.append(steps[revealed] / tick_at(prices[moves[revealed]]))
        lives_ns.append(np.diff(times_ns[moves], append=times_ns[-1:] + 1)[revealed])
    if sum(map(len, gaps)) < _ENOUGH:
        shown = book[:: len(book) // _SAMPLED + 1, ..., SIZE]
        return UnseenLevels(round(np.median(shown[shown > 0])) if shown.any() else lot, 1)
    size = np.average(np.concatenate(sizes), weights=np.concatenate(lives_ns))
    gap = np.concatenate(gaps).mean()
    ticks = max(1, round(gap))
    return UnseenLevels(max(1, round(size * ticks / gap)), ticks)
