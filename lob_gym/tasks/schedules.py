"""An execution desk's schedules, which are the static policies of a parent order, and their tuning."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import SettingError
from lob_gym.tasks.actions import (
    RUNG_QUANTITIES,
    Action,
    LadderAction,
    ParentAction,
    Quantity,
    with_quantity,
    with_rungs,
)
from lob_gym.tasks.grades import grade_of, graded
from lob_gym.tasks.slots import count_decisions_left
from lob_gym.tasks.tuning import Alternatives, Terms, descend

Curve: TypeAlias = Literal["twap", "vwap", "pov", "almgren-chriss"]
CURVES: tuple[Curve, ...] = get_args(Curve)
LEAVE: Literal["submit-and-leave"] = "submit-and-leave"
RUNGS: Literal["rungs"] = "rungs"
SCHEDULE_SLOTS = ("time_left", "quantity_left", "market_volume", "volume_due", "order_size")
"""The slots that a schedule reads, in the order in which :meth:`ScheduleRule.choose` takes them."""

Floats: TypeAlias = NDArray[np.float64]

_RUNG_SLICES = (0.5, 1.0, 2.0, 4.0)
_PACES = {"pov": (1.0, 0.7, 1.5, 3.0), "almgren-chriss": (1.0, 0.3, 2.0, 4.0, 10.0)}
_RESTING_ALTERNATIVES: list[Alternatives] = [
    [{"patience": patience} for patience in (0.0, 0.2, 0.5, 0.8, 1.0)],
    [
        *({"lead": lead, "slices": 0.0} for lead in (0.0, 0.1, 0.3, 1.0)),
        *({"lead": 0.0, "slices": slices} for slices in (2.0, 4.0, 8.0)),
    ],
    [{"price": price} for price in (Action.JOIN, Action.IMPROVE, Action.MID)],
]


@dataclass(frozen=True)
class ScheduleRule:
    """A schedule's settings, and the children that follow from them.

    :class:`lob_gym.evaluation.Schedule` is the agent that plays this rule, and describes each setting.
    """

    curve: Curve | Literal["submit-and-leave", "rungs"] = "twap"
    price: Action = Action.CROSS
    pace: float = 1.0
    lead: float = 0.0
    patience: float = 1.0
    slices: float = 0.0
    kind: Literal["schedule"] = "schedule"

    def __post_init__(self) -> None:
        if self.curve not in (*CURVES, LEAVE, RUNGS) or self.price not in set(Action) - {Action.HOLD}:
            raise SettingError(f"a schedule has a price, and one of the curves {', '.join(CURVES)}")
        if not (
            0 < self.pace <= 100 and 0 <= self.lead <= 1 and 0 <= self.patience <= 1 and self.slices >= 0
        ):
            raise SettingError(
                "a schedule's pace is above 0 and up to 100, its lead and patience from 0 to 1, and no setting negative"
            )

    def __str__(self) -> str:
        return f"{self.name} ({self.settings})" if self.settings else self.name

    @property
    def resting(self) -> bool:
        """Whether its children rest in the book, and do not cross."""
        return self.price != Action.CROSS

    @property
    def _rests_on_a_curve(self) -> bool:
        return self.resting and self.curve in CURVES

    @property
    def _ladder_action(self) -> ParentAction | LadderAction:
        """What ``rungs`` plays: rungs of about ``slices``, and a child of half a slice unless the price is ``JOIN``."""
        child = with_quantity(self.price, Quantity.NONE if self.price == Action.JOIN else Quantity.HALF)
        return with_rungs(
            child, RUNG_QUANTITIES[int(np.abs(np.subtract(_RUNG_SLICES, self.slices)).argmin())]
        )

    @property
    def name(self) -> str:
        """Its name as an agent, such as ``twap`` or ``twap:resting``."""
        return f"{self.curve}:resting" if self._rests_on_a_curve else self.curve

    @property
    def settings(self) -> str:
        """The settings that matter to its curve and its price, in words."""
        words = []
        if self.curve in _PACES:
            words.append(f"pace {self.pace:g}")
        if self.curve == RUNGS:
            words.append(self._ladder_action.name)
        if self._rests_on_a_curve:
            words.append(Action(self.price).name)
            if self.lead or not self.slices:
                words.append(f"lead {self.lead:g}")
            if self.slices:
                words.append(f"{self.slices:g} slices")
            words.append(f"patience {self.patience:g}")
        return ", ".join(words)

    @property
    def prices(self) -> set[Action]:
        """The prices that it may play. A harness must allow each for all that is left."""
        if self.curve == LEAVE:
            return {self.price, Action.HOLD}
        if self.patience < 1:
            return {self.price, Action.CROSS}
        return {self.price}

    @property
    def slots_read(self) -> tuple[str, ...]:
        """The slots that :meth:`choose` needs."""
        return SCHEDULE_SLOTS[:1] if self.curve == LEAVE else SCHEDULE_SLOTS

    def choose(self, values: NDArray[np.float32], task: Terms) -> NDArray[np.int64]:
        """Give an action for each row of ``values``, whose columns are :attr:`slots_read`."""
        if self.curve == LEAVE:
            is_first_decision = values[:, 0] == 1
            return np.where(is_first_decision, int(self.price), int(Action.HOLD))
        if self.curve == RUNGS:
            return np.full(len(values), int(self._ladder_action))

        decisions = task.decisions
        time_left, unfilled, *volumes = values.T.astype(np.float64)
        decisions_left = np.maximum(count_decisions_left(time_left, decisions), 1)
        filled = 1 - unfilled
        next_decision = 1 - (decisions_left - 1) / decisions
        due = np.where(decisions_left > 1, self._due(next_decision, decisions, *volumes), 1)

        target = due
        prices = np.full(len(due), int(self.price))
        if self.resting:
            target = np.maximum(due + self.lead, filled + self.slices * unfilled / decisions_left)
        if self.resting and self.patience < 1:
            floor = (due - self.patience) / (1 - self.patience)
            # Within a step's rise of the floor, there is still that step in which to fill.
            is_late = floor - filled > 1.5 / decisions / (1 - self.patience)
            target = np.where(is_late, floor, target)
            prices = np.where(is_late, int(Action.CROSS), prices)
        child_fraction = (target - filled) / np.maximum(unfilled, 1e-12)
        return graded(prices, grade_of(child_fraction, decisions_left))

    def _due(
        self, time: Floats, decisions: int, market_volume: Floats, volume_due: Floats, order_size: Floats
    ) -> Floats:
        """Give the fraction of the order that should have filled by ``time``, a fraction of the horizon."""
        if self.curve == "pov":  # the coming step's volume is taken to be the usual
            return np.minimum(1, self.pace * (order_size * market_volume + 1 / decisions))
        if self.curve == "almgren-chriss":
            return np.asarray(1 - np.sinh(self.pace * (1 - time)) / np.sinh(self.pace))
        return volume_due if self.curve == "vwap" else time

    def tune(self, cost: Callable[[Self], float]) -> Self:
        """Find the cheapest schedule on this one's curve, by changing one setting at a time until none gains."""
        groups: list[Alternatives] = []
        if self._rests_on_a_curve:
            groups += _RESTING_ALTERNATIVES
        if self.curve == RUNGS:
            groups.append([{"slices": slices} for slices in _RUNG_SLICES])
            groups.append([{"price": price} for price in (Action.JOIN, Action.IMPROVE, Action.CROSS)])
        if self.curve in _PACES:
            groups.append([{"pace": pace} for pace in _PACES[self.curve]])
        return descend(self, groups, cost)


DESK_SCHEDULES = (
    *(ScheduleRule(curve, price) for curve in CURVES for price in (Action.CROSS, Action.JOIN)),
    ScheduleRule(LEAVE, Action.JOIN),
)
"""Each curve, crossing and resting, and submit-and-leave."""
