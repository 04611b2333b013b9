"""Real quotes inside the spread beside simulated ones, on data that reaction was not fitted on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Data, Segment, Tape
from lob_gym.data.layout import NS
from lob_gym.sim import Market, Records
from lob_gym.sim.models.leads import answered, followed, leads_of, touch_before
from lob_gym.sim.reaction import answer_tables, why_no_reaction

MEASURES = ("bettered within 10 ms", "bettered within 0.1 s", "would have filled within 3 s")
_BETTERED_NS, _WAIT_NS = (NS // 100, NS // 10), 3 * NS
FEWEST_QUOTES = 50
_MATCHES = 10
"""Simulated orders for each real one."""


@dataclass(frozen=True)
class InsideQuotes:
    """How orders that bettered the touch by one tick fared on one tape: a fraction for each of ``MEASURES``."""

    label: str
    count: int
    """Of real ones."""
    real: tuple[float, ...]
    replayed: tuple[float, ...]
    """Of simulated ones, placed just after other events, on the same side and at the nearest spread."""
    reacting: tuple[float, ...] | None
    """Of the same, with reaction; ``None`` if that cannot be fitted."""


def inside_quotes(data: Data = None) -> list[InsideQuotes]:
    """Check reaction, which is fitted on the train split, against the validation split.

    Args:
        data: as for :class:`lob_gym.Dataset`.

    Returns:
        A result for each tape of the validation split that has at least ``FEWEST_QUOTES`` such quotes.
    """
    market = Market(data, "validation")
    tables = [None] * len(market.tapes) if why_no_reaction(market) else answer_tables(market)
    found = (_compare(segment, table) for segment, table in zip(market.segments, tables, strict=True))
    return [result for result in found if result]


def _compare(segment: Segment, table: Records | None) -> InsideQuotes | None:
    tape, (real, others) = segment.tape, leads_of(segment)
    near = touch_before(tape, real)[0]
    real = real[real["price"] == _improved(tape, near)]
    others["price"] = _improved(tape, others["price"])
    others = others[others["price"] < touch_before(tape, others)[1]]
    if min(len(real), len(others)) < FEWEST_QUOTES:
        return None
    simulated = others[_matches(_spreads(tape, real), _spreads(tape, others))]
    reacting = None if table is None else _rates(tape, simulated, table)
    return InsideQuotes(tape.info.label, len(real), _rates(tape, real), _rates(tape, simulated), reacting)


def _improved(tape: Tape, prices: NDArray[np.int64]) -> NDArray[np.int64]:
    """One tick above each signed price."""
    return prices + tape.ticks.at(np.maximum(prices, -prices - 1))


def _spreads(tape: Tape, leads: Records) -> NDArray[np.int64]:
    """Times the side's sign, so that a match is on the same side."""
    near, far = touch_before(tape, leads)
    return np.asarray(leads["sign"] * (far - near))


def _matches(wanted: NDArray[np.int64], offered: NDArray[np.int64]) -> NDArray[np.intp]:
    """For each wanted value, several places in ``offered``, drawn among those of the nearest value."""
    order = np.argsort(offered, kind="stable")
    values, firsts, counts = np.unique(offered[order], return_index=True, return_counts=True)
    nearest = np.searchsorted((values[1:] + values[:-1]) / 2, wanted).repeat(_MATCHES)
    return np.asarray(order[firsts[nearest] + np.random.default_rng(0).integers(counts[nearest])])


def _rates(tape: Tape, leads: Records, table: Records | None = None) -> tuple[float, ...]:
    delays_ns, filled = followed(tape, leads, _WAIT_NS, table)
    delays_ns = np.minimum(delays_ns, answered(tape, leads)[1]["delay_ns"])
    return *(float(np.mean(delays_ns <= within)) for within in _BETTERED_NS), float(filled.mean())
