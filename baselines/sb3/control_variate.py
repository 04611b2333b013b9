"""A control variate for training: the part of a step's reward that is the mid's unforeseen move.

While shares are unfilled, every move of the mid is booked to the step's reward, whichever action was taken.
That noise is ten times the difference between actions. This takes it out, and leaves in the part of the
move that a ridge regression foresees from the observation, so that a real signal still pays. The move is
the tape's own, so what our trading does to the price stays in too. No score is ever adjusted so.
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

_LEFT = OWN_NAMES.index("quantity_left")


@dataclass(frozen=True)
class ControlVariate:
    weights: NDArray[np.float32]
    """From a scaled observation to the foreseen move, in bps."""
    intercept: float

    @classmethod
    def fit(cls, batch: Batch, rows: NDArray[np.float32]) -> ControlVariate:
        """``rows`` are the batch's scaled observations, in time order.

        A parent order's many steps add up the regression's errors, and an agent would pay to chase them. So there
        nothing is foreseen, unless a fit to the first half of the time holds in the second.
        """
        moves = batch.coming_moves_bps()[:, None]
        if batch.simulator.task.parent and not _holds_later(rows, moves):
            return cls(np.zeros(rows.shape[1], np.float32), 0.0)
        ridge = fit_ridge(rows, moves)
        return cls(ridge.weights[:, 0].astype(np.float32), float(ridge.intercept[0]))

    def __call__(self, batch: Batch, rows: NDArray[np.float32]) -> NDArray[np.float64]:
        """What to add to the reward of the step that the lanes are about to take, whatever their actions."""
        surprise = batch.coming_moves_bps() - (rows @ self.weights + self.intercept)
        return np.asarray(surprise * batch.agent_states["own"][:, _LEFT])


def _holds_later(rows: NDArray[np.float32], moves: NDArray[np.float64]) -> bool:
    half = len(rows) // 2
    later, guesses = moves[half:, 0], fit_ridge(rows[:half], moves[:half])(rows[half:])[:, 0]
    gain = estimate(later**2 - (later - guesses) ** 2, np.arange(len(later)) * BLOCKS // len(later))
    return gain.margin is not None and gain.mean > gain.margin
