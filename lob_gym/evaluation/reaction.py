"""Sets real quotes inside the spread beside simulated ones, on data that reaction was not fitted on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Data, Segment, Tape
from lob_gym.data.layout import NS
from lob_gym.sim import Market, Records
from lob_gym.sim.models.leads import find_leads, follow_leads, read_answers, touch_before
from lob_gym.sim.reaction import answer_tables, why_no_reaction

MEASURES = ("bettered within 10 ms", "bettered within 0.1 s", "would have filled within 3 s")
FEWEST_QUOTES = 50
_BETTERED_WITHIN_NS = (NS // 100, NS // 10)
_FILLED_WITHIN_NS = 3 * NS
_MATCHES = 10
"""How many simulated orders are drawn for each real one."""


@dataclass(frozen=True)
class InsideQuotes:
    """How orders that bettered the touch by one tick fared on one tape. Each tuple has a fraction for each measure.

    Attributes:
        label: The tape's.
        count: The number of real orders.
        real: The ``MEASURES`` of those.
        replayed: Those of simulated orders, placed just after other events, on the same side and at the nearest spread.
        reacting: Those of the same simulated orders under reaction; ``None`` if that cannot be fitted.
    """

    label: str
    count: int
    real: tuple[float, ...]
    replayed: tuple[float, ...]
    reacting: tuple[float, ...] | None


def inside_quotes(data: Data = None) -> list[InsideQuotes]:
    """Check reaction, which is fitted on the train split, against the validation split.

    Args:
        data: As for :class:`lob_gym.Dataset`.

    Returns:
        A result for each tape of the validation split that has at least ``FEWEST_QUOTES`` real quotes which better
        the touch by one tick.

    Example:
        >>> from lob_gym import Synthetic
        >>> from lob_gym.evaluation.reaction import MEASURES, inside_quotes
        >>> (result,) = inside_quotes(Synthetic(seconds=3000))
        >>> len(result.real) == len(result.replayed) == len(MEASURES)
        True
    """
    market = Market(data, "validation")
    tables = [None] * len(market.tapes) if why_no_reaction(market) else answer_tables(market)
    results = [_compare(segment, table) for segment, table in zip(market.segments, tables, strict=True)]
    return [result for result in results if result]


def _compare(segment: Segment, answer_table: Records | None) -> InsideQuotes | None:
    tape = segment.tape
    real, candidates = find_leads(segment)
    real = real[real["price"] == _one_tick_better(tape, touch_before(tape, real).near)]
    candidates["price"] = _one_tick_better(tape, candidates["price"])
    candidates = candidates[candidates["price"] < touch_before(tape, candidates).far]
    if min(len(real), len(candidates)) < FEWEST_QUOTES:
        return None
    simulated = candidates[_draw_matches(_signed_spreads(tape, real), _signed_spreads(tape, candidates))]
    return InsideQuotes(
        label=tape.info.label,
        count=len(real),
        real=_measure(tape, real),
        replayed=_measure(tape, simulated),
        reacting=None if answer_table is None else _measure(tape, simulated, answer_table),
    )


def _one_tick_better(tape: Tape, signed_prices: NDArray[np.int64]) -> NDArray[np.int64]:
    # A seller's step goes down, so its tick is that of the price just below.
    return signed_prices + tape.ticks.at(np.maximum(signed_prices, -signed_prices - 1))


def _signed_spreads(tape: Tape, leads: Records) -> NDArray[np.int64]:
    """Give the spread that each lead found, times its sign, so that a match is on the same side."""
    near, far = touch_before(tape, leads)
    return np.asarray(leads["sign"] * (far - near))


def _draw_matches(wanted: NDArray[np.int64], offered: NDArray[np.int64]) -> NDArray[np.intp]:
    """For each wanted value, draw several places in ``offered`` among those that hold the nearest value."""
    order = np.argsort(offered, kind="stable")
    values, firsts, counts = np.unique(offered[order], return_index=True, return_counts=True)
    midpoints = (values[1:] + values[:-1]) / 2
    nearest = np.searchsorted(midpoints, wanted).repeat(_MATCHES)
    draws = np.random.default_rng(0).integers(counts[nearest])
    return np.asarray(order[firsts[nearest] + draws])


def _measure(tape: Tape, leads: Records, answer_table: Records | None = None) -> tuple[float, ...]:
    """Give the fraction of these leads that meet each of ``MEASURES``."""
    fates = follow_leads(tape, leads, _FILLED_WITHIN_NS, answer_table)
    _, tape_answers = read_answers(tape, leads)
    bettered_after_ns = np.minimum(fates.rival_delays_ns, tape_answers["delay_ns"])
    bettered = [float(np.mean(bettered_after_ns <= within_ns)) for within_ns in _BETTERED_WITHIN_NS]
    return *bettered, float(fates.filled.mean())
