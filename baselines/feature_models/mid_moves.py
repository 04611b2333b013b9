"""The moves of the mid that feature models learn from, within stretches in which the book is quoted."""

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import Matrix
from lob_gym import Tape


def find_quoted_events(tape: Tape, from_ns: int, until_ns: int, ahead_ns: int = 0) -> NDArray[np.intp]:
    """Find the events from which a move of the mid can be measured.

    Args:
        tape: The tape to search.
        from_ns: The earliest time of an event.
        until_ns: The latest time that may be read.
        ahead_ns: For how long after an event the book must stay quoted.

    Returns:
        The number of the last event of each time stamp that qualifies.
    """
    times_ns = tape.events["time"]
    ends_its_stamp = np.append(np.diff(times_ns) > 0, True)
    events = np.flatnonzero(ends_its_stamp & (times_ns >= from_ns) & (times_ns + ahead_ns <= until_ns))
    stretches = number_stretches(tape, times_ns[events])
    is_quoted = stretches % 2 == 1
    stays_quoted = stretches == number_stretches(tape, times_ns[events] + ahead_ns)
    return events.compress(is_quoted & stays_quoted)


def number_stretches(tape: Tape, times_ns: NDArray[np.int64]) -> NDArray[np.intp]:
    """Give the number of the stretch that each time is in. An odd one has no halt, break or invalid book."""
    return np.searchsorted(tape.quoted_ns.ravel(), times_ns, "right")


def measure_mid_moves(tape: Tape, before: NDArray[np.intp], after: NDArray[np.intp]) -> Matrix:
    """Give the rise of the mid, in ticks, from each event of ``before`` to its partner in ``after``."""
    old_mids = _read_mids(tape, before)
    return np.asarray((_read_mids(tape, after) - old_mids) / tape.ticks.at(old_mids))


def _read_mids(tape: Tape, events: NDArray[np.intp]) -> Matrix:
    return np.asarray((tape.events["bid"][events].astype(np.float64) + tape.events["ask"][events]) / 2)
