"""What the static policies that have settings share: what they know of their task, and their tuning."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

Alternatives: TypeAlias = list[dict[str, Any]]
"""Changes to a rule's settings, of which tuning picks one."""
Rule = TypeVar("Rule", bound=Any)


class Terms(Protocol):
    """What a rule must know of its task."""

    @property
    def horizon(self) -> float:
        """The seconds to the deadline."""

    @property
    def decisions(self) -> int:
        """How many decisions an episode has."""

    @property
    def offsets(self) -> str:
        """What distances are counted in."""

    @property
    def quotes_held(self) -> float:
        """The limit on the inventory, in quotes."""


def descend(start: Rule, groups: Sequence[Alternatives], cost: Callable[[Rule], float]) -> Rule:
    """Find the cheapest settings of a dataclass, by changing one group of them at a time until none gains."""
    cached_cost = functools.cache(cost)
    best = start
    while True:
        before = best
        for alternatives in groups:
            candidates = [dataclasses.replace(best, **changes) for changes in alternatives]
            best = min([best, *candidates], key=cached_cost)
        if best == before:
            return best
