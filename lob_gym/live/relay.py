"""A source of events that hands them to a live trader without a Python call for each."""

from typing import Protocol

from lob_gym.sim import Records


class Relay(Protocol):
    """What ``LiveTrader.on_relay`` takes."""

    @property
    def has_trades(self) -> bool:
        """Whether its feed has had a trade."""

    @property
    def has_order_events(self) -> bool:
        """Whether its feed has had an event of a single order."""

    def write(self, feeds: Records, origin_ns: int, time_ns: int, until_ns: int) -> tuple[int, int]:
        """Add the events that are received from ``time_ns`` to ``until_ns``, and close each time stamp but the last.

        Args:
            feeds: The trader's ``FEED``.
            origin_ns: The time from which its kernels count.
            time_ns: The time now.
            until_ns: When the trader next has something to do.

        Returns:
            The kernels' status, and the time of the last event. With ``NEEDS_ATTENTION``, that stamp is closed too.
        """
