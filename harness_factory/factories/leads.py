"""Reads a search's queries for leads: guards that may pay, and features that tell an action's gain."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness_factory.factories.operations import Operations
from harness_factory.factories.query_results import GainBin, GainTable, Occasion
from harness_factory.language import HarnessError
from lob_gym.evaluation.statistics import FEWEST_BLOCKS
from lob_gym.sim import Feature
from lob_gym.tasks.templates import Template

_BANK_SECONDS = (0.5, 12.0)
"""The time scales at which a bank is probed."""
_LEAST_ERRORS = 3.0
"""A tail's gain must be so many standard errors, as it is the best of some hundreds."""
_NARROWEST_TAIL = 0.009
_WIDEST_TAIL = 0.3


class _Tail(NamedTuple):
    worth: float
    """The gain less a standard error, times the tail's share of the states."""
    guard: Template


class Leads:
    """The gain of some actions by every feature on offer, under one generation's guards.

    Args:
        search: It answers the queries.
        generation: The number of that generation.
        actions: As a guard writes them.
        at: The states that are asked about: ``events`` for guards, and ``decisions`` for an agent's features.
    """

    def __init__(self, search: Operations, generation: int, actions: Sequence[str], at: Occasion) -> None:
        experience = search.experience()
        self._tables: dict[str, list[tuple[str, GainTable]]] = {}
        for name, feature in experience.features.menu.items():
            # It may be that no guard can read it, that the data lacks it, or that it looks ahead.
            with contextlib.suppress(HarnessError):
                self._tables[name] = [
                    (action, search.gains(operand, action, generation, at=at))
                    for operand in _list_operands(feature)
                    for action in actions
                ]

    def has_read(self, feature: str) -> bool:
        """Tell whether the queries could read the feature with this name."""
        return feature in self._tables

    def guards(self) -> list[Template]:
        """List a guard for each feature that has a tail in which an action clearly gains, the best first."""
        best_tails = []
        for tables in self._tables.values():
            tails = [tail for action, table in tables for tail in _find_tails(table, action)]
            if tails:
                best_tails.append(max(tails, key=lambda tail: tail.worth))
        return [tail.guard for tail in sorted(best_tails, key=lambda tail: -tail.worth)]

    def features(self) -> list[str]:
        """List the features with which some action's gain varies beyond noise, the most telling first."""
        spreads = {
            name: max(_measure_spread(table) for _, table in tables) for name, tables in self._tables.items()
        }
        return sorted((name for name in spreads if spreads[name] > 0), key=lambda name: -spreads[name])


def _list_operands(feature: Feature) -> list[str]:
    if feature.expressions:
        return [
            str(expression)
            for expression in feature.expressions
            if expression.terms[0].seconds in _BANK_SECONDS
        ]
    return [slot.name for slot in feature.slots]


def _find_tails(table: GainTable, action: str) -> Iterator[_Tail]:
    for comparison, end, bins in ((">", "highest", table.bins[::-1]), ("<", "lowest", table.bins)):
        for count in range(1, len(bins)):
            share = sum(row.share for row in bins[:count])
            gain, error = _pool(bins[:count])
            is_widespread = any(row.gain.blocks >= FEWEST_BLOCKS for row in bins[:count])
            if _NARROWEST_TAIL <= share <= _WIDEST_TAIL and is_widespread and gain > _LEAST_ERRORS * error:
                why = f"{action} gains {gain:.2g} {table.unit} in the {end} {share:.1%} of states by {table.operand}."
                line = f"GUARD WHEN {table.operand} {comparison} ? THEN {action}"
                yield _Tail(share * (gain - error), Template(why, line))


def _pool(bins: Sequence[GainBin]) -> tuple[float, float]:
    """Give the mean gain of some bins, and a standard error that takes theirs to move together."""
    share = sum(row.share for row in bins)
    gain = sum(row.share * row.gain.mean for row in bins)
    error = sum(row.share * (math.inf if row.gain.error is None else row.gain.error) for row in bins)
    return gain / share, error / share


def _measure_spread(table: GainTable) -> float:
    """Give the variance of the gain between bins, less what their noise would give."""
    mean, _ = _pool(table.bins)
    known = [row for row in table.bins if row.gain.error is not None]
    return sum(row.share * ((row.gain.mean - mean) ** 2 - (row.gain.error or 0) ** 2) for row in known)
