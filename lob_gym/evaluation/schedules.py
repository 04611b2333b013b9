"""An execution desk's schedules as agents."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.errors import SettingError
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim import Context
from lob_gym.tasks.schedules import ScheduleRule


@rowwise
@dataclass(frozen=True)
class Schedule(ScheduleRule):
    """An agent that keeps a parent order's fills on a curve, by crossing or by resting.

    Args:
        curve: ``twap`` is even in time. ``vwap`` follows the volume of earlier days, and ``pov`` today's.
            ``almgren-chriss`` has ``sinh(pace (1 - t)) / sinh(pace)`` left at fraction ``t`` of the horizon (Almgren
            and Chriss, 2001). ``submit-and-leave`` rests everything once, on any task (Nevmyvaka, Feng and
            Kearns, 2006). ``rungs`` needs a ladder, and rests ``slices`` at each of its prices, beside a child of half
            a slice unless ``price`` is ``JOIN``.
        price: The price of each child. ``CROSS`` takes what is due by the next decision.
        pace: Almgren and Chriss's urgency; or, for ``pov``, its rate over that which usually just finishes.
        lead: For a child that rests, the fraction of the order by which it may get ahead of the curve.
        patience: The fraction of the curve that may pass with no fill. From there a floor rises evenly to the
            whole order, and what lags the floor is crossed. At 1 nothing crosses before the deadline.
        slices: The least child that rests, in even parts of what is left.
        kind: Marks a schedule in a saved agent's file. Leave it as it is.

    Example:
        >>> from lob_gym import Action
        >>> from lob_gym.evaluation import Schedule
        >>> print(Schedule("twap", Action.JOIN, patience=0.5))
        twap:resting (JOIN, lead 0, patience 0.5)
    """

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose each order's next child.

        Args:
            observations: A row for each order.
            context: How to read the rows.

        Returns:
            An action for each row.
        """
        if not set(self.slots_read).issubset(context.task.kind.own_state_names):
            raise SettingError(f"{self.name} works a parent order: use LOBParentOrder-v0")
        return self.choose(observations[:, context.columns(self.slots_read)], context.task)
