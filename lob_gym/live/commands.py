"""The words of a live trader's calls, and the commands that it gives its venue."""

from typing import Literal, NamedTuple, TypeAlias

from lob_gym.data.layout import ADD, DELETE, EXECUTE, HIDDEN, RESET

Side: TypeAlias = Literal["buy", "sell"]
Sides: TypeAlias = Literal["buy", "sell", "both"]
"""The side of an order to work. A market maker's is ``both``."""
SIGNS = {"buy": 1, "sell": -1}
Kind: TypeAlias = Literal["place", "amend", "cancel"]
EventKind: TypeAlias = Literal["add", "cancel", "execute", "hidden", "other"]
EVENT_KINDS: dict[EventKind, int] = {
    "add": ADD,
    "cancel": DELETE,
    "execute": EXECUTE,
    "hidden": HIDDEN,
    "other": RESET,
}
"""Each kind of event that a feed can name, and its number on a tape."""

NEVER_NS = 2**63 - 1
"""A time that does not come."""


class Command(NamedTuple):
    """One message for the venue.

    Attributes:
        kind: ``place``, ``amend`` or ``cancel``.
        order_id: The venue order that it is about. Each ``place`` has a new one.
        side: ``buy`` or ``sell``.
        price: The limit, or ``None`` to cross. A cancel repeats the order's last price and size.
        size: The order's whole size, with what has already filled, as in FIX. So a fill that races an amendment counts
            towards the new size.
        time_ns: When the trader decided on it.
        request_id: What an acknowledgement or a rejection must name. That of a ``place`` is its ``order_id``.
        parent_id: The order of yours that it works, as a key of ``trader.orders``.
        worst_price: The collar. Send a crossing as a limit order at this price.
        post_only: Whether the venue must reject it, rather than let it take. That is so for a market maker's quotes.
        leg: 0, or else 1 for a market maker's ask, and 1 to 3 for a ladder's rungs.
    """

    kind: Kind
    order_id: int
    side: Side
    price: float | None
    size: float
    time_ns: int
    request_id: int
    parent_id: int
    worst_price: float
    post_only: bool = False
    leg: int = 0
