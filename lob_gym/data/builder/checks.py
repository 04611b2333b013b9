"""Refuses a book and trades that do not belong together, as they would give fills that never happened."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder.conventions import HOUR_NS
from lob_gym.data.builder.ladder import TapeArrays
from lob_gym.data.builder.level_falls import Amounts, pair_by_price
from lob_gym.data.layout import ASKS, BIDS, NS, PRICE, SIZE
from lob_gym.data.tape import clock_time
from lob_gym.errors import DataError

ENOUGH_TRADES = 20
"""Fewer trades than this are no evidence of anything."""
_ENOUGH_SIZES = 5
_RATIO_BIN_WIDTH = 0.02
"""Ratios are counted in bins of this width in their logarithm."""
_SESSION_SLACK_NS = 600 * NS


def check_size_units(volumes: Amounts, falls: Amounts, level_size: float) -> None:
    """Refuse trades that are counted in another unit than the book, whose usual level holds ``level_size``."""
    ratio = _measure_size_ratio(volumes.sample(), falls, level_size)
    if ratio is not None and not 2 / 3 < ratio < 1.5:
        rounded = float(f"{ratio:.2g}")
        raise DataError(
            f"its trades are about {rounded:g} times as large as what they take off the book, so the two "
            "count size in different units, such as lots and shares, or contracts and coins; convert one of them"
        )


def _measure_size_ratio(volumes: Amounts, falls: Amounts, level_size: float) -> float | None:
    """Measure how many times as large as the falls beside them the trades are, or return ``None`` if it is unclear.

    A trade that is alone in changing its level is as large as the fall, so in sound data the commonest ratio is 1.
    """
    pairs = pair_by_price(volumes, falls)
    if len(pairs.volume_row) < ENOUGH_TRADES or len(np.unique(volumes.size)) < _ENOUGH_SIZES:
        return None
    paired_sizes = volumes.size[pairs.volume_row]
    ratios = paired_sizes / falls.size[pairs.fall_row]
    bins = np.rint(np.log(ratios) / _RATIO_BIN_WIDTH)
    distinct_bins, counts = np.unique(bins, return_counts=True)
    is_at_peak = bins == distinct_bins[counts.argmax()]
    equal_pairs = np.count_nonzero(bins == 0)
    is_peak_clear = counts.max() >= max(0.04 * len(bins), 2 * equal_pairs + _ENOUGH_SIZES)
    if is_peak_clear and len(np.unique(paired_sizes[is_at_peak])) >= _ENOUGH_SIZES:
        return float(np.median(ratios[is_at_peak]))
    if np.median(ratios) > 10 and np.median(volumes.size) > level_size / 2:
        return float(np.median(ratios))
    return None


def check_overlap(updates_ns: NDArray[np.int64], trades_ns: NDArray[np.int64]) -> None:
    """Refuse trades that nearly all come after the book has ended."""
    if len(trades_ns) >= ENOUGH_TRADES and np.mean(trades_ns > updates_ns[-1]) > 0.9:
        raise DataError(
            f"its book runs from {clock_time(updates_ns[0])} to {clock_time(updates_ns[-1])}, and its trades from "
            f"{clock_time(trades_ns[0])} to {clock_time(trades_ns[-1])}: one of the two is in the wrong time zone, "
            "or the book is cut off"
        )


def check_prices(
    trades: NDArray[Any], before: NDArray[Any], after: NDArray[Any], consolidated: bool, is_sampled: bool
) -> None:
    """Refuse trades that mostly miss the book, or whose sides are the wrong way round.

    Args:
        trades: The first trade of each time.
        before: For each trade, the book's last event before it, with its ``bid`` and ``ask``.
        after: For each trade, the event that ends the book's next update.
        consolidated: Whether the trades are of many venues, so that most may lie inside the spread.
        is_sampled: Whether the book is sampled, so that the price may have left its range and come back.
    """
    if len(trades) < ENOUGH_TRADES:
        return
    prices = trades["price"]
    is_book_exact = not (is_sampled or consolidated)
    books = [before] if is_book_exact else [before, after]
    is_outside = np.all([prices < book["bid"] for book in books], axis=0)
    is_outside |= np.all([prices > book["ask"] for book in books], axis=0)
    if is_outside.mean() > (0.2 if is_book_exact else 0.4):
        raise DataError(
            f"{is_outside.mean():.0%} of its trades are outside the book's best prices: the two differ in the units "
            "of price, in time zone or in instrument, or the book is sampled too seldom"
        )
    own_touch = np.where(trades["side"] > 0, before["bid"], before["ask"])
    is_on_wrong_side = (trades["side"] != 0) & (prices == own_touch)
    if is_on_wrong_side.mean() > 0.5:
        raise DataError(
            f"{is_on_wrong_side.mean():.0%} of its trades are buys at the bid or sells at the ask: a trade's side "
            "must be the aggressor's, not the resting order's"
        )
    is_at_touch = (prices == before["bid"]) | (prices == before["ask"])
    missed_share = np.mean(~is_at_touch | is_on_wrong_side)
    # On a thin stock, four trades in five may meet hidden orders inside the spread.
    if np.mean(is_outside | is_on_wrong_side) > 0.5 or (missed_share > 0.9 and not consolidated):
        raise DataError(
            f"{missed_share:.0%} of its trades miss the book's best prices, so the two are not of the same instrument "
            "and venue. For the trades of many venues, give consolidated=True to from_tables"
        )


def check_not_crossed(arrays: TapeArrays, trade_rows: NDArray[np.intp]) -> None:
    """Refuse a book that is crossed or locked at most of its trades, which are given by the rows of their events.

    A book that is crossed only before an auction passes, as few trades come then.
    """
    times_ns = arrays.events["time"][trade_rows]
    first_of_each_time = trade_rows[np.diff(times_ns, prepend=-1) != 0]
    touch = arrays.book[first_of_each_time - 1, :, 0]
    is_two_sided = (touch[..., SIZE] > 0).all(axis=1)
    is_crossed = is_two_sided & (touch[:, BIDS, PRICE] >= touch[:, ASKS, PRICE])
    if len(is_crossed) >= ENOUGH_TRADES and is_crossed.mean() > 0.5:
        raise DataError(
            f"its book is crossed or locked at {is_crossed.mean():.0%} of its trades: bids and asks are swapped, "
            "prices were rounded, or the removals of levels were lost"
        )


def check_time_zone(trades_ns: NDArray[np.int64], open_ns: int, close_ns: int) -> None:
    """Refuse trades that fill a whole session, but one that lies whole hours from the venue's own."""
    if len(trades_ns) < ENOUGH_TRADES:
        return
    shifts_ns = np.arange(-9, 9) * HOUR_NS
    firsts = np.searchsorted(trades_ns, open_ns + shifts_ns)
    ends = np.searchsorted(trades_ns, close_ns + shifts_ns + NS)
    shares = (ends - firsts) / len(trades_ns)  # of the trades that each shifted session holds
    best = shares.argmax()
    covered_ns = trades_ns[ends[best] - 1] - trades_ns[min(firsts[best], len(trades_ns) - 1)]
    fills_session = shares[best] > 0.95 and covered_ns > close_ns - open_ns - _SESSION_SLACK_NS
    if fills_session and shares[shifts_ns == 0] < shares[best] - 0.1:
        hours = int(shifts_ns[best] // HOUR_NS)
        direction = "later" if hours > 0 else "earlier"
        raise DataError(
            f"its trading day lies {abs(hours)} h {direction} than its venue's hours, so its "
            "times are in the wrong time zone; give them their right zone, or state the hours"
        )
