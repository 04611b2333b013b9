"""Puts each real order on its tape, in that tape's integers and on its clock, or says why it is left out."""

import datetime
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Dataset, Tape, spans
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.io.file import make_printable
from lob_gym.data.layout import NS
from lob_gym.data.readers.own_orders import OwnOrder
from lob_gym.data.tape import clock_time
from lob_gym.errors import DataError, SettingError
from lob_gym.evaluation.sampling import BLOCKS, DAYS_AS_BLOCKS_FROM
from lob_gym.sim.units import size_units

_OUTSIDE = "outside the data's tickers or hours"
_FURTHEST_FROM_MID = 0.5
"""A price further than this share from the mid is taken to be in other units."""


class TapeFill(NamedTuple):
    """A fill in a tape's integers. Its price may be an average, and so a fraction, or unknown."""

    time_ns: int
    size: int
    price: float | None


@dataclass(frozen=True)
class PlacedOrder:
    """A real order in the integers of its tape.

    Attributes:
        row: The first row of the user's table that has it.
        tape: The tape's number in the dataset.
        sign: 1 for a buy, and -1 for a sell.
        size: The whole order's.
        limit: Its price, or ``None`` for a market order.
        sent_ns: When it was sent.
        cancel_ns: When its cancel was sent, if one was.
        order_id: Its id, which may be the exchange's.
        fills: As the user's table has them, in time order.
    """

    row: int
    tape: int
    sign: int
    size: int
    limit: int | None
    sent_ns: int
    cancel_ns: int | None
    order_id: int | None
    fills: tuple[TapeFill, ...]

    @property
    def filled(self) -> int:
        """How much of it filled."""
        return sum(fill.size for fill in self.fills)


def place_orders(orders: Sequence[OwnOrder], dataset: Dataset) -> tuple[list[PlacedOrder], Counter[str]]:
    """Place the orders that the data covers, and count the others by the reason why they are left out.

    Raises:
        DataError: If it covers none, or an order's ticker is in doubt, or its size does not fit its tape.
    """
    finder = _TapeFinder(dataset)
    placed = []
    left_out: Counter[str] = Counter()
    for order in orders:
        number = finder.find(order)
        if number is None:
            left_out[_OUTSIDE] += 1
            continue
        on_tape = _convert(order, number, dataset[number])
        fault = _find_fault(on_tape, dataset[number])
        if fault:
            left_out[fault] += 1
        else:
            placed.append(on_tape)
    if not placed:
        raise DataError(
            f"no order can be replayed: {count_in_words(left_out)}.{_compare_times(orders, dataset, left_out)}"
        )
    return placed, left_out


def count_in_words(reasons: Counter[str]) -> str:
    """List how many orders each reason applies to."""
    return "; ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())


class _TapeFinder:
    """Finds the tape that covers an order, and opens only those of the order's date."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._tickers = sorted({source.ticker.upper() for source in dataset.sources})
        self._numbers = defaultdict(list)
        for number, source in enumerate(dataset.sources):
            if not source.date:
                raise DataError(f"{source.ticker} has no date, so no order's time can be found in it")
            self._numbers[source.ticker.upper(), source.date].append(number)

    def find(self, order: OwnOrder) -> int | None:
        ticker = order.terms.ticker
        if not ticker and len(self._tickers) > 1:
            raise DataError(
                f"the order in row {order.row} has no ticker, and the data has {len(self._tickers)}; add a column "
                "named ticker, or give one ticker's data"
            )
        utc_date = datetime.datetime.fromtimestamp(order.terms.sent_ns // NS, datetime.UTC).date()
        covering = []
        for days in (-1, 0, 1):  # the market's own date may be another
            date = str(utc_date + datetime.timedelta(days))
            for number in self._numbers.get((ticker or self._tickers[0], date), ()):
                tape = self._dataset[number]
                from_ns, until_ns = tape.span_ns
                if from_ns <= order.terms.sent_ns - midnight_ns(date, tape.info.timezone) < until_ns:
                    covering.append(number)
        if len(covering) > 1:
            raise DataError(
                f"the data has several venues for the order in row {order.row}; give only its own"
            )
        return covering[0] if covering else None


def _convert(order: OwnOrder, number: int, tape: Tape) -> PlacedOrder:
    info = tape.info
    terms = order.terms
    day_start_ns = midnight_ns(info.date, info.timezone)
    try:
        size = size_units(terms.size, info)
        fill_sizes = [size_units(fill.size, info) for fill in order.fills]
    except SettingError as error:
        raise DataError(f"the order in row {order.row}: {error}") from None
    fills = [
        TapeFill(fill.time_ns - day_start_ns, units, fill.price and fill.price * info.price_scale)
        for fill, units in zip(order.fills, fill_sizes, strict=True)
    ]
    return PlacedOrder(
        row=order.row,
        tape=number,
        sign=terms.sign,
        size=size,
        limit=None if terms.limit is None else round(terms.limit * info.price_scale),
        sent_ns=terms.sent_ns - day_start_ns,
        cancel_ns=None if order.cancel_ns is None else order.cancel_ns - day_start_ns,
        order_id=order.order_id,
        fills=tuple(fills),
    )


def _find_fault(order: PlacedOrder, tape: Tape) -> str:
    """Say why the tape cannot replay an order, or return an empty string."""
    if not spans.holds(tape.quoted_ns, np.array([order.sent_ns]))[0]:
        return "sent in a halt, a break or a crossed book"
    mid = mid_at(tape, order.sent_ns)
    prices = [price for price in (order.limit, *(fill.price for fill in order.fills)) if price is not None]
    if any(abs(price - mid) > _FURTHEST_FROM_MID * mid for price in prices):
        return "priced over 50% from the mid, as if in other units"
    if order.limit is not None and order.limit % tape.tick_at(order.limit):
        return "with a limit between two ticks"
    if order.limit is None and order.filled < order.size:
        return "with no limit, but not filled whole as a market order is"
    if order.fills and order.fills[0].time_ns < order.sent_ns - NS:
        return "filled before being sent, as if in another time zone"
    pauses_ns = np.append(tape.halts_ns[:, 0], tape.breaks_ns[:, 0])
    last_ns = max([order.sent_ns, order.cancel_ns or 0, *(fill.time_ns for fill in order.fills)])
    if ((pauses_ns > order.sent_ns) & (pauses_ns < last_ns)).any():
        return "open through a halt or a break"
    if order.fills and order.fills[-1].time_ns > tape.span_ns[1] + NS:
        return "filled after the data's end"
    return ""


def mid_at(tape: Tape, time_ns: int) -> float:
    """Give the mid at a time, in integer price units."""
    event = tape.events[max(tape.count_until(time_ns) - 1, 0)]
    return (int(event["bid"]) + int(event["ask"])) / 2


def _compare_times(orders: Sequence[OwnOrder], dataset: Dataset, left_out: Counter[str]) -> str:
    """Set the first order beside the first tape, so that a wrong ticker or time zone shows."""
    if _OUTSIDE not in left_out:
        return ""
    tape = dataset[0]
    terms = orders[0].terms
    sent = datetime.datetime.fromtimestamp(terms.sent_ns // NS, ZoneInfo(tape.info.timezone))
    from_ns, until_ns = tape.span_ns
    return (
        f" In {tape.info.timezone}, the first order is {make_printable(terms.ticker) or 'sent'} at "
        f"{sent:%Y-%m-%d %H:%M:%S}, and {tape.info.label} runs from {clock_time(from_ns)} to {clock_time(until_ns)}. "
        "If the table's times are in another zone, give timezone (--timezone)"
    )


def number_blocks(orders: Sequence[PlacedOrder], dataset: Dataset, horizon_ns: int) -> NDArray[np.int64]:
    """Number each order's block of time: its day, given enough days, or else one of up to 20 with as many orders.

    Real orders come in bursts, so blocks of equal length would be mostly empty. Those within one period of two horizons
    share a block.
    """
    _, days = np.unique([dataset.sources[order.tape].date for order in orders], return_inverse=True)
    if days.max() + 1 >= DAYS_AS_BLOCKS_FROM:
        return days.astype(np.int64)
    periods = np.array([order.sent_ns for order in orders]) // (2 * horizon_ns)
    keys = days * (periods.max() + 1) + periods
    return np.asarray(np.searchsorted(np.sort(keys), keys) * BLOCKS // len(orders), np.int64)
