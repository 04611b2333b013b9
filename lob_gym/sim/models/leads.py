"""Leads: new best prices inside the spread, real or simulated, and what became of them.

Real ones are read from the book at the end of each time stamp, so tapes with and without order ids are alike.
"""

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Segment, Tape
from lob_gym.data.layout import RESET
from lob_gym.sim.kernels import leads as kernels
from lob_gym.sim.kernels.layout import ANSWER, LANE, LEAD
from lob_gym.sim.market import Records, start_times
from lob_gym.sim.units import bare_record
from lob_gym.tasks.task import MARKOUT_NS, Task

MOST_LEADS = 20_000
"""Of each kind on one tape, evenly spread."""


def leads_of(segment: Segment) -> tuple[Records, Records]:
    """A segment's real leads, and places for simulated ones, 1 ms after other events, priced at the touch."""
    events, spans = segment.tape.events, start_times(segment, MARKOUT_NS)
    times = np.ascontiguousarray(events["time"])
    ends = np.flatnonzero(np.append(times[1:] > times[:-1], True))
    stamps = events[ends]
    usable = (np.searchsorted(spans.ravel(), stamps["time"], "right") % 2 == 1) & (stamps["kind"] != RESET)
    real, others = [], []
    for sign, near, far in ((1, stamps["bid"], stamps["ask"]), (-1, -stamps["ask"], -stamps["bid"])):
        leading = np.append(False, usable[:-1] & (near[1:] > near[:-1]) & (near[1:] < far[:-1]))
        at = _thinned(np.flatnonzero(usable & leading))
        real.append(_leads(ends[at - 1], stamps["time"][at], sign, near[at]))
        placed_ns = stamps["time"][_thinned(np.flatnonzero(usable & ~leading))] + Task().latency_ns
        at = np.searchsorted(times[ends], placed_ns, "right") - 1
        others.append(_leads(ends[at], placed_ns, sign, near[at])[usable[at]])
    return np.concatenate(real, dtype=LEAD), np.concatenate(others, dtype=LEAD)


def _thinned(places: NDArray[np.intp]) -> NDArray[np.intp]:
    return places[:: 2 * len(places) // MOST_LEADS + 1]


def _leads(
    after: NDArray[np.intp], times_ns: NDArray[np.int64], sign: int, prices: NDArray[np.int32]
) -> Records:
    leads = np.zeros(len(after), LEAD)
    leads["after"], leads["time_ns"], leads["sign"], leads["price"] = after, times_ns, sign, prices
    return leads


def touch_before(tape: Tape, leads: Records) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The signed best price that each lead found on its own side, and on the other."""
    events, buys = tape.events[leads["after"]], leads["sign"] > 0
    bid, ask = events["bid"].astype(np.int64), events["ask"].astype(np.int64)
    return np.where(buys, bid, -ask), np.where(buys, ask, -bid)


def answered(tape: Tape, leads: Records) -> tuple[NDArray[np.int64], Records]:
    """The state of each lead that :func:`leads_of` found on this tape, and the tape's own answer to it."""
    found = np.zeros(len(leads), np.int64), np.zeros(len(leads), ANSWER)
    kernels.read_answers(bare_record(tape), leads, *found)
    return found


def followed(
    tape: Tape, leads: Records, wait_ns: int, table: Records | None = None
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Rest one unit at each lead, with reaction if a table is given: how soon a rival comes, and whether it fills."""
    delays_ns, filled = np.zeros(len(leads), np.int64), np.zeros(len(leads), np.bool_)
    kernels.follow(bare_record(tape, table), np.zeros(1, LANE), leads, wait_ns, delays_ns, filled)
    return delays_ns, filled
