"""Measures how late a recorder received a tape's events, and checks that those times can serve as a feed latency."""

from typing import NamedTuple

import numpy as np

from lob_gym.data.layout import NS
from lob_gym.data.tape import Tape, duration_text
from lob_gym.errors import DataError

MOST_EARLY_SHARE = 0.001
"""A sound clock may put this share of the events before their own time. They count as received at once."""
_LONGEST_USUAL_DELAY_NS = 60 * NS
_ADVICE = "give feed_latency as seconds, a range or a table of measured values"


class RecordedDelays(NamedTuple):
    """How long after the exchange's time a tape's events were received.

    Attributes:
        median_ns: The median delay.
        high_ns: Its 99th percentile.
        least_ns: The least delay, which is below 0 if the two clocks disagree.
        most_ns: The greatest delay.
        early_share: The share of the events that were received before they happened.
    """

    median_ns: int
    high_ns: int
    least_ns: int
    most_ns: int
    early_share: float

    def describe_fault(self) -> str:
        """Say why these delays cannot be a feed latency, or return an empty string if they can."""
        if self.early_share > MOST_EARLY_SHARE:
            return (
                f"{self.early_share:.1%} of its events were received before they happened, by up to "
                f"{duration_text(-self.least_ns)}, so the exchange's clock ran ahead of the recorder's"
            )
        if self.most_ns <= 0:
            return "its receive times only repeat the exchange's"
        if self.median_ns > _LONGEST_USUAL_DELAY_NS:
            return (
                f"its events were received a median of {duration_text(self.median_ns)} late, so the recorder's "
                "clock ran ahead of the exchange's, or is in another time zone"
            )
        return ""


def measure_delays(tape: Tape) -> RecordedDelays | None:
    """Measure a tape's recorded delays, or return ``None`` if it has no receive times."""
    if not len(tape.received_ns):
        return None
    delays_ns = tape.received_ns - tape.events["time"]
    median_ns, high_ns = np.quantile(delays_ns, [0.5, 0.99], method="higher").tolist()
    early_share = float(np.mean(delays_ns < 0))
    return RecordedDelays(median_ns, high_ns, int(delays_ns.min()), int(delays_ns.max()), early_share)


def require_receive_times(tape: Tape) -> None:
    """Check that a tape's ``received_ns`` can serve as its feed latency.

    Raises:
        DataError: If it has none, or if the recorder's clock disagrees with the exchange's.
    """
    delays = measure_delays(tape)
    if delays is None:
        raise DataError(
            f"{tape.info.label} has no receive times. Databento, Tardis, hftbacktest and Binance captures record "
            f"them, and your own tables may each have a column named received. Without them, {_ADVICE}"
        )
    fault = delays.describe_fault()
    if fault:
        raise DataError(f"{tape.info.label} cannot give a feed latency: {fault}. Instead, {_ADVICE}")
