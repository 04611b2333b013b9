"""Infers the sizes that are typical of a tape from some of its events: its lot, and the levels past its book."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import venues
from lob_gym.data.layout import ADD, ASKS, BIDS, EXECUTE, HIDDEN, PRICE, SIZE

_SAMPLED_EVENTS = 1000
_ENOUGH_REVEALED_LEVELS = 10


class UnseenLevels(NamedTuple):
    """The levels that are assumed to lie past those which a tape shows.

    Attributes:
        size: The size of each, in integer size units.
        ticks: The number of ticks from each to the next.
    """

    size: int
    ticks: int


def infer_us_round_lot(events: NDArray[Any], price_scale: int, date: str) -> int:
    """Return the shares in a US stock's round lot, at its first mid price."""
    first = events[np.argmax(events["bid"] > 0)]
    mid = (int(first["bid"]) + int(first["ask"])) / 2 / price_scale
    return venues.round_lot(mid, date)


def infer_trade_size(events: NDArray[Any]) -> int:
    """Return the median size of the first trades, to two digits. With no trades, the first orders stand in."""
    for kinds in ((EXECUTE, HIDDEN), (ADD,)):
        sizes = events["size"][np.isin(events["kind"], kinds)][:_SAMPLED_EVENTS]
        if len(sizes):
            return max(1, round(float(f"{np.median(sizes):.2g}")))
    return 1


def infer_unseen_levels(
    events: NDArray[Any], book: NDArray[Any], tick_at: Callable[[Any], NDArray[np.int64]], lot: int
) -> UnseenLevels:
    """Judge what lies past the deepest level shown, by the levels that come into view as the price recedes.

    Each counts for as long as it stays the deepest, since one that only flickers there is still being built.
    """
    is_last_of_its_time = np.diff(events["time"], append=2**62) > 0
    rows = np.flatnonzero(is_last_of_its_time & (events["quoted"] == 1))
    times_ns = events["time"][rows]
    sizes = []
    gaps_ticks = []
    lifetimes_ns = []
    for half, outwards in ((BIDS, -1), (ASKS, 1)):
        deepest_prices = book[:, half, -1, PRICE][rows].astype(np.int64)
        moves = np.flatnonzero(np.diff(deepest_prices)) + 1
        new_prices = deepest_prices[moves]
        old_prices = deepest_prices[moves - 1]
        steps = outwards * (new_prices - old_prices)
        is_revealed = (steps > 0) & (new_prices > 0) & (old_prices > 0)
        sizes.append(book[rows[moves[is_revealed]], half, -1, SIZE])
        gaps_ticks.append(steps[is_revealed] / tick_at(new_prices[is_revealed]))
        lifetimes_ns.append(np.diff(times_ns[moves], append=times_ns[-1:] + 1)[is_revealed])
    if sum(map(len, gaps_ticks)) < _ENOUGH_REVEALED_LEVELS:
        shown = book[:: len(book) // _SAMPLED_EVENTS + 1, ..., SIZE]
        return UnseenLevels(round(np.median(shown[shown > 0])) if shown.any() else lot, 1)
    mean_size = np.average(np.concatenate(sizes), weights=np.concatenate(lifetimes_ns))
    mean_gap_ticks = np.concatenate(gaps_ticks).mean()
    ticks = max(1, round(mean_gap_ticks))
    # The size makes up for rounding the gap, so that the depth for each tick is kept.
    return UnseenLevels(max(1, round(mean_size * ticks / mean_gap_ticks)), ticks)
