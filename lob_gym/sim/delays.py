"""A task's latencies, as the kernels read them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.receive_times import require_receive_times
from lob_gym.sim.kernels.layout import DELAYS
from lob_gym.sim.units import record
from lob_gym.tasks.latency import RECORDED
from lob_gym.tasks.task import Task

_LEAST_FEED_SHIFT = 26
"""A drawn feed latency holds for at least 2 to this power nanoseconds, which is 67 ms."""


class CompiledDelays:
    """A task's latencies on some tapes. The kernels reach its arrays by address, so it must be kept alive.

    Attributes:
        config_fields: Its fields of a ``CONFIG`` record.
        received: Under a recorded feed latency, the address of each tape's receive times; otherwise zeros.
    """

    def __init__(self, task: Task, tapes: Sequence[Tape]) -> None:
        self._order_ns = task.order_delays.values_ns
        self._feed_ns = task.feed_delays.values_ns
        is_recorded = task.feed_latency == RECORDED
        self._received_ns = [_in_order_of_events(tape) for tape in tapes] if is_recorded else []
        self.received = [times_ns.ctypes.data for times_ns in self._received_ns] or [0] * len(tapes)
        jitter_ns = int(self._feed_ns[-1] - self._feed_ns[0])
        self.config_fields: dict[str, Any] = {
            "order_delays": _delays_record(self._order_ns),
            "feed_delays": _delays_record(self._feed_ns),
            "feed_shift": max(_LEAST_FEED_SHIFT, jitter_ns.bit_length()),
            "hears_late": is_recorded or self._feed_ns[-1] > 0,
            "amends": task.amend,
        }


def _delays_record(values_ns: NDArray[np.int64]) -> Any:
    return record(
        DELAYS,
        least_ns=values_ns[0],
        most_ns=values_ns[-1],
        count=len(values_ns),
        values=values_ns.ctypes.data,
    )


def _in_order_of_events(tape: Tape) -> NDArray[np.int64]:
    """Give the time at which each event counts as received: not before an earlier one, nor before its whole stamp."""
    require_receive_times(tape)
    times_ns = tape.events["time"]
    rising_ns = np.maximum.accumulate(np.maximum(tape.received_ns, times_ns))
    return np.ascontiguousarray(rising_ns[np.searchsorted(times_ns, times_ns, "right") - 1])
