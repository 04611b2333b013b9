"""How others answer an order inside the spread, fitted on how they answered real ones in the train split."""

import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Dataset, Segment, Tape
from lob_gym.errors import DataError
from lob_gym.sim.kernels.layout import ANSWER, ANSWERS, FADE_NS, PACES, ROOMS, STATES, UNBOUNDED
from lob_gym.sim.market import Market, Records
from lob_gym.sim.models.leads import answered, followed, leads_of, touch_before

FEWEST_LEADS = 100
"""To fit on. A state with fewer borrows those of the states most like it."""
_FEWEST_BURSTS = 30
"""To fit how often the other side holds back."""
_ROOM, _PACE, _JUMP = np.unravel_index(np.arange(STATES), (ROOMS, PACES, 2))
_GOLDEN = (5**0.5 - 1) / 2

_Instrument: TypeAlias = tuple[str, str]


class _Sample(NamedTuple):
    """Leads on one tape, their states, and what the tape did after each."""

    tape: Tape
    leads: Records
    states: NDArray[np.int64]
    answers: Records


class _Fit(NamedTuple):
    leads: int
    tables: dict[_Instrument | None, Records]
    """``None`` has all instruments together, and serves those that have too few leads of their own."""


_FITS: weakref.WeakKeyDictionary[Dataset, _Fit] = weakref.WeakKeyDictionary()


def why_no_reaction(market: Market) -> str | None:
    """Why ``reaction=True`` would be refused on a market, or ``None`` if it can be fitted. The fit is kept."""
    fit = _fit(market)
    if fit.tables:
        return None
    return (
        f"reaction cannot be fitted: it takes {FEWEST_LEADS} real quotes inside the spread, and the train split "
        f"has {fit.leads}"
    )


def spread_is_one_tick(market: Market) -> bool:
    """Whether nine in ten of the train split's quotes leave no price inside the spread."""
    tapes = [segment.tape for segment in market.train_segments]
    tight = [ask - bid <= tape.tick_at(bid) for tape in tapes for bid, ask in tape.sampled_quotes.tolist()]
    return sum(tight) >= 0.9 * len(tight) > 0


def answer_tables(market: Market) -> list[Records]:
    """For each tape, equally likely answers to an order of ours, as [state, draw].

    Raises:
        DataError: if the train split has too little to fit on.
    """
    if reason := why_no_reaction(market):
        raise DataError(f"{reason}. Give more data, or state that there is none with reaction=False")
    tables = _fit(market).tables
    return [tables.get((tape.info.venue, tape.info.ticker), tables[None]) for tape in market.tapes]


def _fit(market: Market) -> _Fit:
    if market.dataset not in _FITS:
        groups: dict[_Instrument | None, list[tuple[_Sample, _Sample]]] = defaultdict(list)
        for segment in market.train_segments:
            groups[None].append(samples := _samples(segment))
            groups[segment.tape.info.venue, segment.tape.info.ticker].append(samples)
        counts = {group: sum(len(real.leads) for real, _ in pairs) for group, pairs in groups.items()}
        tables = {
            group: _table(*zip(*pairs, strict=True))
            for group, pairs in groups.items()
            if counts[group] >= FEWEST_LEADS and (group is None or len(groups) > 2)
        }
        _FITS[market.dataset] = _Fit(counts.get(None, 0), tables)
    return _FITS[market.dataset]


def _samples(segment: Segment) -> tuple[_Sample, _Sample]:
    """A segment's real leads, and simulated ones that better the touch by as much, which the tape never saw."""
    tape, (real, simulated) = segment.tape, leads_of(segment)
    near, far = touch_before(tape, simulated)
    simulated["price"] += np.resize(real["price"] - touch_before(tape, real)[0], len(simulated))
    simulated = simulated[(near < simulated["price"]) & (simulated["price"] < far)]
    return _Sample(tape, real, *answered(tape, real)), _Sample(tape, simulated, *answered(tape, simulated))


def _table(real: Sequence[_Sample], simulated: Sequence[_Sample]) -> Records:
    table = _rivals(real, simulated)
    # Multiples of the golden ratio spread the fades evenly among early rivals, late ones and none.
    table["fades"] = (np.arange(ANSWERS) + 0.5) * _GOLDEN % 1 < _fade_chances(real, simulated, table)[:, None]
    table.flags.writeable = False
    return table


def _matched(samples: Sequence[_Sample]) -> list[Records]:
    """For each state, the answers in it and in as many of those most like it as give enough, soonest first."""
    states = np.concatenate([sample.states for sample in samples])
    answers = np.concatenate([sample.answers for sample in samples], dtype=ANSWER)
    order = np.argsort(answers["delay_ns"], kind="stable")
    order = order[_ROOM[states[order]] > 0]
    states, counts, matched = states[order], np.bincount(states[order], minlength=STATES), []
    for room, pace, jump in zip(_ROOM, _PACE, _JUMP, strict=True):
        distances = abs(_ROOM - room) + 2 * abs(_PACE - pace) + 3 * abs(_JUMP - jump)
        reach = np.searchsorted(np.cumsum(np.bincount(distances, counts)), FEWEST_LEADS)
        matched.append(answers[order[(distances <= reach)[states]]])
    return matched


def _rivals(real: Sequence[_Sample], simulated: Sequence[_Sample]) -> Records:
    """Real answers, drawn only as often as the tape falls short of them when it has not seen the lead.

    The tape and the rival are competing risks: the chance that neither has bettered us by a time is to be that
    of a real lead.
    """
    table, draws = np.zeros((STATES, ANSWERS), ANSWER), (np.arange(ANSWERS) + 0.5) / ANSWERS
    for row, answers, anyway in zip(table, _matched(real), _matched(simulated), strict=True):
        delays = answers["delay_ns"][answers["delay_ns"] < UNBOUNDED]
        leading = 1 - np.arange(1, len(delays) + 1) / (len(answers) + 1)
        leading_anyway = 1 - np.searchsorted(anyway["delay_ns"], delays, "right") / (len(anyway) + 1)
        chosen = np.searchsorted(np.maximum.accumulate(1 - leading / leading_anyway), draws)
        chosen = chosen[chosen < len(delays)]
        row[: len(chosen)] = answers[chosen]
    return table


def _fade_chances(
    real: Sequence[_Sample], simulated: Sequence[_Sample], rivals: Records
) -> NDArray[np.float64]:
    """For each state, how often the other side must hold back for simulated leads to fill no more than real ones.

    Fills are scarce, so states share a chance unless they differ in the jump, or in having any room at all.
    """
    fading = rivals.copy()
    fading["fades"] = 1
    weights, real_fills, counts, fills, faded_fills = np.zeros((5, STATES))
    for tape, leads, states, _ in real:
        # A burst of leads is filled by one trade or by none, so it counts once.
        bursts = 2 * (leads["time_ns"] // FADE_NS) + (leads["sign"] > 0)
        _, burst, sizes = np.unique(2 * bursts + _JUMP[states], return_inverse=True, return_counts=True)
        weights += np.bincount(states, 1 / sizes[burst], STATES)
        real_fills += np.bincount(states, followed(tape, leads, FADE_NS)[1] / sizes[burst], STATES)
    for tape, leads, states, _ in simulated:
        counts += np.bincount(states, minlength=STATES)
        fills += np.bincount(states, followed(tape, leads, FADE_NS, rivals)[1], STATES)
        faded_fills += np.bincount(states, followed(tape, leads, FADE_NS, fading)[1], STATES)
    kinds, scale = 2 * (_ROOM > 0) + _JUMP, weights / np.maximum(counts, 1)
    excess, removable, evidence = (
        np.bincount(kinds, values * (counts > 0))[kinds]
        for values in (scale * fills - real_fills, scale * (fills - faded_fills), weights)
    )
    enough = (evidence >= _FEWEST_BURSTS) & (removable > 0)
    return np.asarray(np.divide(excess, removable, out=np.zeros(STATES), where=enough).clip(0, 1))
