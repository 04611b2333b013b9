"""A recorded tape as the messages of a live feed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lob_gym.data import Tape
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.data.layout import CANCEL
from lob_gym.live.commands import EVENT_KINDS, EventKind, Side

_EVENTS_AT_ONCE = 4096
_UNDATED = "2000-01-03"
_SIDES: dict[int, Side] = {1: "buy", -1: "sell"}
_KINDS: dict[int, EventKind] = {CANCEL: "cancel", **{number: kind for kind, number in EVENT_KINDS.items()}}


class MarketMessage(NamedTuple):
    """One event of a tape and the book after it, as the arguments of ``on_event``."""

    time_ns: int
    kind: EventKind
    side: Side | None
    price: float
    size: float
    bids: list[list[float]]
    asks: list[list[float]]

    @property
    def trade(self) -> tuple[float, float, Side | None] | None:
        """The arguments of ``on_trade`` after the time, if it is a trade."""
        if self.kind not in ("execute", "hidden") or not self.size:
            return None
        if self.kind == "hidden" or self.side is None:
            return self.price, self.size, None
        return self.price, self.size, "sell" if self.side == "buy" else "buy"


def epoch_offset_ns(tape: Tape) -> int:
    """Give the time since the epoch at which a tape's clock reads 0."""
    return midnight_ns(tape.info.date or _UNDATED, tape.info.timezone)


def market_messages(tape: Tape, first: int = 0, end: int | None = None) -> Iterator[MarketMessage]:
    """Yield a tape's events as messages, in the instrument's own prices and sizes.

    Args:
        tape: The tape.
        first: The number of the first event.
        end: That of the event after the last. By default, the tape's end.

    Yields:
        Each event, for ``trader.on_event(*message)``.

    Example:
        >>> from lob_gym import Synthetic
        >>> from lob_gym.live.replay import market_messages
        >>> message = next(market_messages(Synthetic(seconds=60).generate(), 100))
        >>> message.bids[0][0] < message.asks[0][0]
        True
    """
    info = tape.info
    offset_ns = epoch_offset_ns(tape)
    end = len(tape) if end is None else min(end, len(tape))
    for start in range(first, end, _EVENTS_AT_ONCE):
        part = slice(start, min(start + _EVENTS_AT_ONCE, end))
        events = tape.events[part][["time", "kind", "side", "price", "size"]].tolist()
        books = np.stack(
            [tape.book[part, ..., 0] / info.price_scale, tape.book[part, ..., 1] * info.size_step], -1
        )
        counts = np.count_nonzero(tape.book[part, ..., 1], axis=2).tolist()
        for event, (bids, asks), (bid_count, ask_count) in zip(events, books.tolist(), counts, strict=True):
            time_ns, kind, side, price, size = event
            yield MarketMessage(
                time_ns + offset_ns,
                _KINDS.get(kind, "other"),
                _SIDES.get(side),
                max(0, price) / info.price_scale,
                size * info.size_step,
                bids[:bid_count],
                asks[:ask_count],
            )
