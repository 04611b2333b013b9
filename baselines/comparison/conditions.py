"""The conditions of a market, under any of which a policy can be scored without being trained again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lob_gym import Simulator
from lob_gym.tasks.latency import FeedLatency, Latency
from lob_gym.tasks.task import Queue

_FEES_BY_SIDE = (("maker_fee", "maker_fee_bps"), ("taker_fee", "taker_fee_bps"))


def override(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Change some settings of a task.

    A side's fee replaces all that the side paid before. Otherwise a fee in bps would be added to an earlier one in
    currency, and the user would pay both.
    """
    changed = dict(settings)
    for names in _FEES_BY_SIDE:
        if any(changes.get(name) is not None for name in names):
            changed |= dict.fromkeys(names)
    return changed | dict(changes)


@dataclass(frozen=True)
class Condition:
    """A change to the market's latency, fees, queue model or footprint.

    Each field is the setting of :class:`lob_gym.Task` that has its name. ``None`` leaves it as the task has it.
    """

    latency: Latency | None = None
    feed_latency: FeedLatency | None = None
    amend: bool | None = None
    maker_fee: float | None = None
    taker_fee: float | None = None
    maker_fee_bps: float | None = None
    taker_fee_bps: float | None = None
    queue: Queue | None = None
    reaction: bool | None = None
    refill: bool | None = None
    impact: float | None = None

    @property
    def changes(self) -> dict[str, Any]:
        """The settings that it changes, by name."""
        return {name: value for name, value in vars(self).items() if value is not None}

    def __or__(self, other: Condition) -> Condition:
        return Condition(**self.changes | other.changes)

    def apply(self, simulator: Simulator) -> Simulator:
        """Give the simulator of the same market under this condition."""
        if not self.changes:
            return simulator
        return simulator.but(**override(vars(simulator.task), self.changes))


AS_GIVEN = Condition()
"""The task's own conditions."""
REACTION = Condition(reaction=True)
"""Others answer orders that are placed inside the spread."""
