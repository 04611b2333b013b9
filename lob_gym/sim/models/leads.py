"""Finds leads, which are new best prices inside the spread, real or simulated, and follows what became of them.

Real ones are read from the book at the end of each time stamp, so tapes with and without order ids are alike. Prices
are signed: a seller's are negated, so that higher is always better.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Segment, Tape
from lob_gym.data.layout import BUY, RESET, SELL
from lob_gym.sim.kernels import leads as kernels
from lob_gym.sim.kernels.layout import ANSWER, LEAD
from lob_gym.sim.kernels.state import LANE
from lob_gym.sim.market import Records, can_start
from lob_gym.sim.units import bare_record
from lob_gym.tasks.task import MARKOUT_NS, Task

MOST_LEADS = 20_000
"""One tape gives at most this many real leads, evenly spread, and as many simulated ones."""


class Touch(NamedTuple):
    """Signed best prices, on an order's own side and on the other."""

    near: NDArray[np.int64]
    far: NDArray[np.int64]


class LeadFates(NamedTuple):
    """For each lead, how soon a simulated rival came, and whether the lead filled."""

    rival_delays_ns: NDArray[np.int64]
    filled: NDArray[np.bool_]


def find_leads(segment: Segment) -> tuple[Records, Records]:
    """Find a segment's real leads, and places for simulated ones.

    Returns:
        Two arrays of ``LEAD`` records. The places come one usual latency after other events, and are priced at the
        touch, for the caller to improve.
    """
    events = segment.tape.events
    event_times_ns = np.ascontiguousarray(events["time"])
    last_events = np.flatnonzero(np.append(event_times_ns[1:] > event_times_ns[:-1], True))
    stamps = events[last_events]  # each time stamp, as its last event leaves the book
    times_ns = event_times_ns[last_events]
    is_usable = can_start(segment, times_ns, MARKOUT_NS) & (stamps["kind"] != RESET)

    real = []
    places = []
    for sign, near, far in ((BUY, stamps["bid"], stamps["ask"]), (SELL, -stamps["ask"], -stamps["bid"])):
        went_inside = (near[1:] > near[:-1]) & (near[1:] < far[:-1])
        is_lead = np.append(False, is_usable[:-1] & went_inside)

        leading = _thin(np.flatnonzero(is_usable & is_lead))
        real.append(_lead_records(last_events[leading - 1], times_ns[leading], sign, near[leading]))

        others = _thin(np.flatnonzero(is_usable & ~is_lead))
        arrivals_ns = times_ns[others] + Task().latency_ns
        met = np.searchsorted(times_ns, arrivals_ns, "right") - 1
        places.append(_lead_records(last_events[met], arrivals_ns, sign, near[met])[is_usable[met]])
    return np.concatenate(real, dtype=LEAD), np.concatenate(places, dtype=LEAD)


def _thin(numbers: NDArray[np.intp]) -> NDArray[np.intp]:
    """Keep at most one side's half of ``MOST_LEADS``."""
    return numbers[:: 2 * len(numbers) // MOST_LEADS + 1]


def _lead_records(
    after: NDArray[np.intp], times_ns: NDArray[np.int64], sign: int, prices: NDArray[np.int32]
) -> Records:
    leads = np.zeros(len(after), LEAD)
    leads["after"] = after
    leads["time_ns"] = times_ns
    leads["sign"] = sign
    leads["price"] = prices
    return leads


def touch_before(tape: Tape, leads: Records) -> Touch:
    """Give the best prices that each lead found."""
    events = tape.events[leads["after"]]
    bids = events["bid"].astype(np.int64)
    asks = events["ask"].astype(np.int64)
    is_buy = leads["sign"] > 0
    return Touch(near=np.where(is_buy, bids, -asks), far=np.where(is_buy, asks, -bids))


def read_answers(tape: Tape, leads: Records) -> tuple[NDArray[np.int64], Records]:
    """Give the state of each lead that :func:`find_leads` found on this tape, and the tape's own ``ANSWER`` to it."""
    states = np.zeros(len(leads), np.int64)
    answers = np.zeros(len(leads), ANSWER)
    kernels.read_answers(bare_record(tape), leads, states, answers)
    return states, answers


def follow_leads(tape: Tape, leads: Records, wait_ns: int, answer_table: Records | None = None) -> LeadFates:
    """Rest one unit at each lead for ``wait_ns``, under reaction if a table of answers is given."""
    delays_ns = np.zeros(len(leads), np.int64)
    filled = np.zeros(len(leads), np.bool_)
    kernels.follow(bare_record(tape, answer_table), np.zeros(1, LANE), leads, wait_ns, delays_ns, filled)
    return LeadFates(delays_ns, filled)
