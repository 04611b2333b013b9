"""How a live trader treats its venue and its feed."""

from pydantic import Field

from lob_gym.data.layout import NS
from lob_gym.live.instrument import Instrument
from lob_gym.storage import Model

_LEAST_STALE_NS = 2 * NS
_MOST_CROSSED_NS = 5 * NS


class LiveSettings(Model):
    """The settings of a live trader that are no part of the policy.

    Attributes:
        feed_shows_orders: Whether the feed has our own orders in its book, as a real one does. From the venue's first
            acknowledgement on, the trader then takes them out. It must be false in a backtest that acknowledges.
        confirms_cancels: Whether ``on_cancel`` follows each cancel. Until it does, the order may still fill, so no
            other is sent. Make it false only in a replay that reports nothing but fills, each within the latency.
        collar_bps: No order is priced further than this, or than five ticks if that is more, beyond the far touch at
            the start.
        stale_after: The seconds without a market message after which orders are withdrawn. By default it is twice the
            longest silence in the policy's own data, and at least 2.
        crossed_after: The seconds for which the book may be crossed or one-sided before orders are withdrawn. By
            default it is twice the longest in the policy's own data, and at most 5. That is 0 unless the quotes were
            of several exchanges, or the like.
        patience: The seconds after which a message that has had no answer is followed by a cancel. A command that
            was due longer ago than that is no longer sent.
        grace: The seconds after the deadline for which the trader goes on trying to complete an order.
        levels: How many levels the feed shows, if you know. A policy that reads more is then refused at once. By
            default it is the most that the feed has shown when an order starts.
        trades: Whether the feed has trades.
        order_events: Whether the feed has single orders, for ``on_order``. ``None`` leaves that to be seen.
    """

    feed_shows_orders: bool = True
    confirms_cancels: bool = True
    collar_bps: float = Field(200.0, gt=0, le=9_000)
    stale_after: float | None = Field(None, gt=0, le=1e6)
    crossed_after: float | None = Field(None, ge=0, le=1e6)
    patience: float = Field(1.0, gt=0, le=3_600)
    grace: float = Field(10.0, gt=0, le=86_400)
    levels: int | None = Field(None, ge=1)
    trades: bool = True
    order_events: bool | None = None

    def stale_ns(self, instrument: Instrument) -> int:
        """Give ``stale_after``, or its default for an instrument."""
        if self.stale_after is None:
            return max(_LEAST_STALE_NS, 2 * instrument.longest_quiet_ns)
        return round(self.stale_after * NS)

    def crossed_ns(self, instrument: Instrument) -> int:
        """Give ``crossed_after``, or its default for an instrument."""
        if self.crossed_after is None:
            return min(_MOST_CROSSED_NS, 2 * instrument.longest_unquoted_ns)
        return round(self.crossed_after * NS)
