"""A control variate for training: the part of a step's reward that is the mid's unforeseen move.

While shares are unfilled, or held by a market maker, every move of the mid is booked to the step's reward, whichever
action was taken. That noise is ten times the difference between actions. This takes it out, and leaves in the part of
the move that a ridge regression foresees from the observation, so that a real signal still pays. The move is the tape's
own, so what our trading does to the price stays in too. No score is ever adjusted so.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import fit_ridge
from lob_gym.evaluation import estimate
from lob_gym.evaluation.sampling import BLOCKS
from lob_gym.sim import Batch
from lob_gym.tasks.slots import OWN_NAMES

_QUANTITY_LEFT = OWN_NAMES.index("quantity_left")


@dataclass(frozen=True)
class ControlVariate:
    """A linear forecast of the mid's move up to the next decision, in bps.

    Attributes:
        weights: One for each slot of a scaled observation.
        intercept: The move that is foreseen where every scaled slot is 0.
        slot: The own slot that says how much is exposed to the move.
        loss: The reward that is lost to a move of 1 bps when that slot is 1.
    """

    weights: NDArray[np.float32]
    intercept: float
    slot: int
    loss: float

    @classmethod
    def fit(cls, batch: Batch, rows: NDArray[np.float32], reward_a_bps: float = 1.0) -> ControlVariate:
        """Fit the forecast.

        An order that is sent in quantities stays unfilled for many steps, and an inventory stays too. Those add up the
        regression's errors, and an agent would pay to chase them. So there nothing is foreseen, unless a fit to the
        first half of the time holds in the second.

        Args:
            batch: Lanes at a decision, in time order.
            rows: Their scaled observations.
            reward_a_bps: What a basis point of the order's value, or of one quote's, is in the reward's unit.

        Returns:
            The control variate.
        """
        moves_bps = batch.coming_moves_bps()[:, None]
        task = batch.simulator.task
        slot = _QUANTITY_LEFT
        loss = reward_a_bps
        if task.quoting:
            slot = task.kind.own_state_names.index("inventory")
            loss = -task.quotes_held * reward_a_bps
        if task.kind.schedules and not _holds_later(rows, moves_bps):
            return cls(np.zeros(rows.shape[1], np.float32), 0.0, slot, loss)
        ridge = fit_ridge(rows, moves_bps)
        return cls(ridge.weights[:, 0].astype(np.float32), float(ridge.intercept[0]), slot, loss)

    def __call__(self, batch: Batch, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        """Give what to add to the reward of the step that the lanes are about to take, whatever their actions."""
        surprise_bps = batch.coming_moves_bps() - (rows @ self.weights + self.intercept)
        return np.asarray(surprise_bps * self.loss * batch.agent_states["own"][:, self.slot])


def _holds_later(rows: NDArray[np.float32], moves: NDArray[np.float64]) -> bool:
    """Tell whether a fit to the first half of the rows lowers the squared error in the second, beyond doubt."""
    half = len(rows) // 2
    ridge = fit_ridge(rows[:half], moves[:half])
    predicted = ridge(rows[half:])[:, 0]
    actual = moves[half:, 0]
    blocks = np.arange(len(actual)) * BLOCKS // len(actual)
    gain = estimate(actual**2 - (actual - predicted) ** 2, blocks)
    return gain.margin is not None and gain.mean > gain.margin
