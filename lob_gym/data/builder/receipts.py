"""Carries the times at which records were received on to the events that the book builders make of them.

A builder's state has the fields in ``RECEIPT_FIELDS``. It notes each record that it reads, and stamps each event.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lob_gym.data.builder import actions
from lob_gym.data.builder.ladder import TapeArrays
from lob_gym.jit import Array, Record, inline

RECEIPT_FIELDS = [
    ("received_ns", np.int64),  # the latest receipt of the records that make the next event
    ("is_receipt_stamped", np.int64),  # whether an event has been made of those records
]
_MARKERS = (actions.SKIP, actions.CLEAR, actions.GAP)
"""The actions of the records that a reader may make up, and that therefore need no receive time."""


@inline
def note_receipt(state: Record, received_ns: int) -> None:
    """Start on another record. Those before it that made no event still count towards the next one."""
    if state.is_receipt_stamped or received_ns > state.received_ns:
        state.received_ns = received_ns
    state.is_receipt_stamped = 0


@inline
def stamp_receipt(state: Record, received_ns: Array, row: int) -> None:
    """Write the receive time of the event in this row."""
    if state.received_ns:  # pages that are never written cost nothing
        received_ns[row] = state.received_ns
    state.is_receipt_stamped = 1


def are_all_received(records: NDArray[Any]) -> bool:
    """Say whether a day has receive times throughout. A stream without them would seem to come at once."""
    unstamped = records["action"].compress(records["received"] == 0)
    return len(unstamped) < len(records) and bool(np.isin(unstamped, _MARKERS).all())


def follow_moved_records(
    records: NDArray[Any], rows: NDArray[np.intp], stated_ns: NDArray[np.int64], day_start_ns: int
) -> None:
    """Keep the records that were moved later than their ``stated_ns`` from seeming to be received before their time."""
    received_ns = records["received"][rows]
    stated_delays_ns = received_ns - day_start_ns - stated_ns
    earliest_ns = day_start_ns + records["time"][rows] + np.minimum(stated_delays_ns, 0)
    records["received"][rows] = np.where(received_ns > 0, np.maximum(received_ns, earliest_ns), 0)


def convert_receipts(arrays: TapeArrays, day_start_ns: int) -> NDArray[np.int64]:
    """Put the events' receive times on the tape's clock. One that no record made, such as a halt, has its own time."""
    return np.where(arrays.received_ns > 0, arrays.received_ns - day_start_ns, arrays.events["time"])
