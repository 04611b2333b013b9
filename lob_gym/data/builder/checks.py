"""Refuses a book and trades that do not belong together, as they would give fills that never happened."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import pairing
from lob_gym.data.builder.ladder import Output
from lob_gym.data.builder.pairing import Amounts
from lob_gym.data.layout import ASKS, BIDS, NS, PRICE, SIZE
from lob_gym.data.tape import clock_time
from lob_gym.errors import DataError

ENOUGH_TRADES = 20
_ENOUGH_SIZES = 5
_RATIO_STEP = 0.02
_HOUR_NS = 3600 * NS
_SESSION_SLACK_NS = 600 * NS


def check_units(volumes: Amounts, falls: Amounts, level_size: float) -> None:
    """Refuse trades that are counted in another unit than the book, whose usual level holds ``level_size``.

    A trade that is alone in changing its level is as large as the fall, so the commonest ratio of the two is 1.
    """
    volumes = volumes.sample()
    pairs = pairing.by_price(volumes, falls)
    if len(pairs.volume) < ENOUGH_TRADES or len(np.unique(volumes.size)) < _ENOUGH_SIZES:
        return
    ratios = volumes.size[pairs.volume] / falls.size[pairs.fall]
    steps = np.rint(np.log(ratios) / _RATIO_STEP)
    distinct, counts = np.unique(steps, return_counts=True)
    at_peak = steps == distinct[counts.argmax()]
    is_common = counts.max() >= max(0.04 * len(steps), 2 * np.count_nonzero(steps == 0) + _ENOUGH_SIZES)
    if is_common and len(np.unique(volumes.size[pairs.volume[at_peak]])) >= _ENOUGH_SIZES:
        ratio = np.median(ratios[at_peak])
    elif np.median(ratios) > 10 and np.median(volumes.size) > level_size / 2:
        ratio = np.median(ratios)
    else:
        return
    if not 2 / 3 < ratio < 1.5:
        raise DataError(
            f"its trades are about {float(f'{ratio:.2g}'):g} times as large as what they take off the book, so the two "
            "count size in different units, such as lots and shares, or contracts and coins; convert one of them"
        )


def check_overlap(updates_ns: NDArray[np.int64], trades_ns: NDArray[np.int64]) -> None:
    """Refuse trades that nearly all come after the book has ended."""
    if len(trades_ns) >= ENOUGH_TRADES and np.mean(trades_ns > updates_ns[-1]) > 0.9:
        raise DataError(
            f"its book runs from {clock_time(updates_ns[0])} to {clock_time(updates_ns[-1])}, and its trades from "
            f"{clock_time(trades_ns[0])} to {clock_time(trades_ns[-1])}: one of the two is in the wrong time zone, "
            "or the book is cut off"
        )


def check_prices(
    trades: NDArray[Any], before: NDArray[Any], after: NDArray[Any], consolidated: bool, sampled: bool
) -> None:
    """Refuse trades that mostly miss the book, or whose sides are the wrong way round.

    Args:
        trades: the first of each time.
        before: for each, the book's last event before it, with its ``bid`` and ``ask``.
        after: and the event that ends the book's next update.
        consolidated: whether the trades are of many venues, so that most may lie inside the spread.
        sampled: whether the book is, so that the price may have left its range and come back.
    """
    if len(trades) < ENOUGH_TRADES:
        return
    prices = trades["price"]
    is_exact = not (sampled or consolidated)
    books = [before] if is_exact else [before, after]
    is_outside = np.all([prices < book["bid"] for book in books], axis=0)
    is_outside |= np.all([prices > book["ask"] for book in books], axis=0)
    is_at_touch = (prices == before["bid"]) | (prices == before["ask"])
    own_touch = np.where(trades["side"] > 0, before["bid"], before["ask"])
    is_opposed = (trades["side"] != 0) & (prices == own_touch)
    missed = np.mean(~is_at_touch | is_opposed)
    if is_outside.mean() > (0.2 if is_exact else 0.4):
        raise DataError(
            f"{is_outside.mean():.0%} of its trades are outside the book's best prices: the two differ in the units "
            "of price, in time zone or in instrument, or the book is sampled too seldom"
        )
    if is_opposed.mean() > 0.5:
        raise DataError(
            f"{is_opposed.mean():.0%} of its trades are buys at the bid or sells at the ask: a trade's side must be "
            "the aggressor's, not the resting order's"
        )
    # On a thin stock, four trades in five may meet hidden orders inside the spread.
    if np.mean(is_outside | is_opposed) > 0.5 or (missed > 0.9 and not consolidated):
        raise DataError(
            f"{missed:.0%} of its trades miss the book's best prices, so the two are not of the same instrument and "
            "venue. For the trades of many venues, give consolidated=True to from_tables"
        )


def check_not_crossed(output: Output, trades: NDArray[np.intp]) -> None:
    """Refuse a book that is crossed or locked at most of its trades, which are given by their event numbers.

    A book that is crossed only before an auction passes, as few trades come then.
    """
    times_ns = output.events["time"][trades]
    firsts = trades[np.diff(times_ns, prepend=-1) != 0]
    touch = output.book[firsts - 1, :, 0]
    crossed = (touch[:, BIDS, PRICE] >= touch[:, ASKS, PRICE]) & (touch[..., SIZE] > 0).all(axis=1)
    if len(crossed) >= ENOUGH_TRADES and crossed.mean() > 0.5:
        raise DataError(
            f"its book is crossed or locked at {crossed.mean():.0%} of its trades: bids and asks are swapped, prices "
            "were rounded, or the removals of levels were lost"
        )


def check_zone(trades_ns: NDArray[np.int64], open_ns: int, close_ns: int) -> None:
    """Refuse trades that fill a whole session, but one that lies whole hours from the venue's own."""
    if len(trades_ns) < ENOUGH_TRADES:
        return
    shifts_ns = np.arange(-9, 9) * _HOUR_NS
    firsts = np.searchsorted(trades_ns, open_ns + shifts_ns)
    ends = np.searchsorted(trades_ns, close_ns + shifts_ns + NS)
    shares = (ends - firsts) / len(trades_ns)
    best = shares.argmax()
    covered_ns = trades_ns[ends[best] - 1] - trades_ns[min(firsts[best], len(trades_ns) - 1)]
    is_session = shares[best] > 0.95 and covered_ns > close_ns - open_ns - _SESSION_SLACK_NS
    if is_session and shares[shifts_ns == 0] < shares[best] - 0.1:
        hours = int(shifts_ns[best] // _HOUR_NS)
        raise DataError(
            f"its trading day lies {abs(hours)} h {'later' if hours > 0 else 'earlier'} than its venue's hours, so its "
            "times are in the wrong time zone; give them their right zone, or state the hours"
        )
