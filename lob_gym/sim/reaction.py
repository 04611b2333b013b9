"""Fits how others answer an order inside the spread, from how they answered real ones in the train split.

Such an order is a *lead*. Others answer it in two ways: a *rival* betters its price, or the other side *fades*, which
is to hold back the trades that would have filled it. Leads are matched by their *state*, which is made of the room left
in the spread, the pace of the quotes, and whether the lead jumps more than one tick.
"""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Dataset, Segment, Tape
from lob_gym.errors import DataError
from lob_gym.sim.kernels.layout import ANSWER, ANSWERS, FADE_NS, PACES, ROOMS, STATES, UNBOUNDED
from lob_gym.sim.market import Instrument, Market, Records, instrument_of
from lob_gym.sim.models.leads import find_leads, follow_leads, read_answers, touch_before

FEWEST_LEADS = 100
"""A fit needs this many. A state with fewer borrows those of the states most like it."""
_FEWEST_BURSTS = 30
"""A fit of how often the other side fades needs this many bursts of leads."""
_ROOM_OF_STATE, _PACE_OF_STATE, _JUMP_OF_STATE = np.unravel_index(np.arange(STATES), (ROOMS, PACES, 2))
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class _Sample(NamedTuple):
    """Leads on one tape, their states, and what the tape did after each."""

    tape: Tape
    leads: Records
    states: NDArray[np.int64]
    answers: Records


class _SamplePair(NamedTuple):
    """A segment's real leads, and simulated ones that better the touch by as much, which the tape never saw."""

    real: _Sample
    simulated: _Sample


class _Fit(NamedTuple):
    """The tables of answers of one train split.

    Attributes:
        leads: How many real leads it has.
        pooled: The table of all instruments together; ``None`` if there are too few leads.
        by_instrument: Where there are several instruments, the table of each that has enough leads of its own.
    """

    leads: int
    pooled: Records | None
    by_instrument: dict[Instrument, Records]


_FITS: weakref.WeakKeyDictionary[Dataset, _Fit] = weakref.WeakKeyDictionary()


def why_no_reaction(market: Market) -> str | None:
    """Say why ``reaction=True`` would be refused on a market. This fits reaction if it can, and keeps the fit.

    Args:
        market: Any split. Reaction is always fitted on the train split of its dataset.

    Returns:
        The reason, or ``None`` if reaction can be fitted.

    Example:
        >>> from lob_gym import Market, Synthetic
        >>> from lob_gym.sim.reaction import why_no_reaction
        >>> why_no_reaction(Market(Synthetic(seconds=20))).split(":")[0]
        'reaction cannot be fitted'
    """
    fit = _fit_of(market)
    if fit.pooled is not None:
        return None
    return (
        f"reaction cannot be fitted: it takes {FEWEST_LEADS} real quotes inside the spread, and the train split "
        f"has {fit.leads}"
    )


def spread_is_one_tick(market: Market) -> bool:
    """Tell whether nine in ten of the train split's quotes leave no price inside the spread."""
    quotes = 0
    tight_quotes = 0
    for segment in market.train_segments:
        bids, asks = segment.tape.sampled_quotes.T
        quotes += len(bids)
        tight_quotes += int(np.count_nonzero(asks - bids <= segment.tape.ticks.at(bids)))
    return quotes > 0 and tight_quotes >= 0.9 * quotes


def answer_tables(market: Market) -> list[Records]:
    """Give each tape's table of equally likely answers to a lead of ours, as [state, draw].

    Raises:
        DataError: If the train split has too little to fit on.
    """
    fit = _fit_of(market)
    if fit.pooled is None:
        raise DataError(
            f"{why_no_reaction(market)}. Give more data, or state that there is none with reaction=False"
        )
    return [fit.by_instrument.get(instrument_of(tape), fit.pooled) for tape in market.tapes]


def _fit_of(market: Market) -> _Fit:
    if market.dataset not in _FITS:
        _FITS[market.dataset] = _fit(market.train_segments)
    return _FITS[market.dataset]


def _fit(segments: Sequence[Segment]) -> _Fit:
    pairs = [_sample(segment) for segment in segments]
    leads = _count_real_leads(pairs)
    if leads < FEWEST_LEADS:
        return _Fit(leads, None, {})
    pairs_by_instrument = defaultdict(list)
    for pair in pairs:
        pairs_by_instrument[instrument_of(pair.real.tape)].append(pair)
    tables = {}
    if len(pairs_by_instrument) > 1:
        for instrument, own_pairs in pairs_by_instrument.items():
            if _count_real_leads(own_pairs) >= FEWEST_LEADS:
                tables[instrument] = _fit_table(own_pairs)
    return _Fit(leads, _fit_table(pairs), tables)


def _count_real_leads(pairs: Sequence[_SamplePair]) -> int:
    return sum(len(pair.real.leads) for pair in pairs)


def _sample(segment: Segment) -> _SamplePair:
    tape = segment.tape
    real, simulated = find_leads(segment)
    real_improvements = real["price"] - touch_before(tape, real).near
    simulated["price"] += np.resize(real_improvements, len(simulated))
    near, far = touch_before(tape, simulated)
    simulated = simulated[(near < simulated["price"]) & (simulated["price"] < far)]
    return _SamplePair(
        real=_Sample(tape, real, *read_answers(tape, real)),
        simulated=_Sample(tape, simulated, *read_answers(tape, simulated)),
    )


def _fit_table(pairs: Sequence[_SamplePair]) -> Records:
    real = [pair.real for pair in pairs]
    simulated = [pair.simulated for pair in pairs]
    table = _fit_rivals(real, simulated)
    fade_chances = _fit_fade_chances(real, simulated, table)
    # Multiples of the golden ratio spread the fades evenly among early rivals, late ones and none.
    draws = (np.arange(ANSWERS) + 0.5) * _GOLDEN_RATIO % 1
    table["fades"] = draws < fade_chances[:, None]
    table.flags.writeable = False
    return table


def _answers_by_state(samples: Sequence[_Sample]) -> list[Records]:
    """Give each state's answers, soonest first, with those of the states most like it until there are enough."""
    states = np.concatenate([sample.states for sample in samples])
    answers = np.concatenate([sample.answers for sample in samples], dtype=ANSWER)
    order = np.argsort(answers["delay_ns"], kind="stable")
    order = order[_ROOM_OF_STATE[states[order]] > 0]  # a lead that leaves no room cannot be bettered
    states = states[order]
    counts = np.bincount(states, minlength=STATES)
    by_state = []
    for state in range(STATES):
        distances = _distances_from(state)
        leads_within = np.cumsum(np.bincount(distances, counts))
        is_near = distances <= np.searchsorted(leads_within, FEWEST_LEADS)
        by_state.append(answers[order[is_near[states]]])
    return by_state


def _distances_from(state: int) -> NDArray[np.intp]:
    """Measure how unlike this one each state is."""
    room = abs(_ROOM_OF_STATE - _ROOM_OF_STATE[state])
    pace = abs(_PACE_OF_STATE - _PACE_OF_STATE[state])
    jump = abs(_JUMP_OF_STATE - _JUMP_OF_STATE[state])
    return np.asarray(room + 2 * pace + 3 * jump)


def _fit_rivals(real: Sequence[_Sample], simulated: Sequence[_Sample]) -> Records:
    """Fill a table with real answers, but only as often as the tape falls short of them when it has not seen the lead.

    The tape and the rival are competing risks: the chance that neither has bettered us by a time is to be that
    of a real lead.
    """
    table = np.zeros((STATES, ANSWERS), ANSWER)
    draws = (np.arange(ANSWERS) + 0.5) / ANSWERS
    rows = zip(table, _answers_by_state(real), _answers_by_state(simulated), strict=True)
    for row, real_answers, tape_answers in rows:
        delays_ns = real_answers["delay_ns"][real_answers["delay_ns"] < UNBOUNDED]
        # At each of those delays, the chance that a real lead still leads, and that a simulated one does.
        real_survival = 1 - np.arange(1, len(delays_ns) + 1) / (len(real_answers) + 1)
        bettered_by_tape = np.searchsorted(tape_answers["delay_ns"], delays_ns, "right")
        tape_survival = 1 - bettered_by_tape / (len(tape_answers) + 1)
        rival_chances = np.maximum.accumulate(1 - real_survival / tape_survival)
        chosen = np.searchsorted(rival_chances, draws)
        chosen = chosen[chosen < len(delays_ns)]  # the other draws bring no rival
        row[: len(chosen)] = real_answers[chosen]
    return table


def _fit_fade_chances(
    real: Sequence[_Sample], simulated: Sequence[_Sample], rivals: Records
) -> NDArray[np.float64]:
    """For each state, find how often the other side must fade for simulated leads to fill no more than real ones."""
    always_fading = rivals.copy()
    always_fading["fades"] = 1
    bursts, real_fills = _count_bursts(real)
    leads = sum(np.bincount(sample.states, minlength=STATES) for sample in simulated)
    fills = _count_fills(simulated, rivals)
    fills_despite_fading = _count_fills(simulated, always_fading)

    # Fills are scarce, so states share a chance unless they differ in the jump, or in having any room at all.
    group_of_state = 2 * (_ROOM_OF_STATE > 0) + _JUMP_OF_STATE

    def sum_over_group(by_state: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(group_of_state, by_state * (leads > 0))[group_of_state], np.float64)

    bursts_a_lead = bursts / np.maximum(leads, 1)
    excess_fills = sum_over_group(bursts_a_lead * fills - real_fills)
    removable_fills = sum_over_group(bursts_a_lead * (fills - fills_despite_fading))
    can_fit = (sum_over_group(bursts) >= _FEWEST_BURSTS) & (removable_fills > 0)
    chances = np.divide(excess_fills, removable_fills, out=np.zeros(STATES), where=can_fit)
    return np.asarray(chances.clip(0, 1))


def _count_bursts(real: Sequence[_Sample]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Count the bursts of real leads in each state, and how many of them filled.

    A burst is the leads of one side and one jump within one ``FADE_NS``. One trade fills them or none does, so
    together they count once.
    """
    bursts = np.zeros(STATES)
    fills = np.zeros(STATES)
    for tape, leads, states, _ in real:
        period_and_side = 2 * (leads["time_ns"] // FADE_NS) + (leads["sign"] > 0)
        burst_keys = 2 * period_and_side + _JUMP_OF_STATE[states]
        _, burst_of_lead, burst_sizes = np.unique(burst_keys, return_inverse=True, return_counts=True)
        sizes = burst_sizes[burst_of_lead]
        bursts += np.bincount(states, 1 / sizes, STATES)
        fills += np.bincount(states, follow_leads(tape, leads, FADE_NS).filled / sizes, STATES)
    return bursts, fills


def _count_fills(simulated: Sequence[_Sample], answer_table: Records) -> NDArray[np.float64]:
    """Count the simulated leads in each state that fill within ``FADE_NS``, if others answer by this table."""
    fills = np.zeros(STATES)
    for tape, leads, states, _ in simulated:
        fills += np.bincount(states, follow_leads(tape, leads, FADE_NS, answer_table).filled, STATES)
    return fills
