"""Reference policies that need no training."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

from lob_gym import Action
from lob_gym.evaluation import Arena, Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim import Quantity, Records
from lob_gym.tasks.actions import with_quantity

_THRESHOLDS = (0.3, 0.5, 0.7, 0.8, 0.9, 0.95)


@rowwise
@dataclass(frozen=True)
class RandomAgent:
    """Any allowed action, equally likely.

    The draw is a hash of the seed and the observation. So it has no state, and gives the same result however
    the episodes are shared among processes.
    """

    seed: int = 0
    patient: bool = False
    """Whether to avoid crossing, which ends an episode before its later states are seen."""
    kind: Literal["random"] = "random"
    name = "random"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        allowed = context.view.actions
        if self.patient:
            allowed = tuple(action for action in allowed if action != Action.CROSS) or allowed
        rows = np.ascontiguousarray(observations[:, context.columns(context.view.shown)])
        draws = [xxhash.xxh3_64_intdigest(row.data, self.seed) % len(allowed) for row in rows]
        return np.array(allowed, np.int64)[np.array(draws, np.intp)]


@rowwise
@dataclass(frozen=True)
class QueueImbalance:
    """Cross when the other side's queue is nearly gone, step back when ours is, and otherwise improve.

    The thinner queue at the touch tends to empty first, and the price to move that way (Gould and Bonart,
    "Queue imbalance as a one-tick-ahead price predictor in a limit order book", 2016).
    A parent order's child is a slice.
    """

    threshold: float = 0.7
    kind: Literal["imbalance"] = "imbalance"
    name = "imbalance"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        ours, theirs = np.expm1(observations[:, context.columns(["same_size_1", "opposite_size_1"])]).T
        imbalance = (ours - theirs) / np.maximum(ours + theirs, 1)
        waiting = np.where(imbalance < -self.threshold, int(Action.BEHIND_1), int(Action.IMPROVE))
        prices = np.where(imbalance > self.threshold, int(Action.CROSS), waiting)
        return prices + int(with_quantity(0, Quantity.SLICE)) * context.task.parent


def fit_imbalance(arena: Arena, episodes: Records) -> QueueImbalance:
    """The rule whose threshold costs least on these episodes."""
    return min(map(QueueImbalance, _THRESHOLDS), key=lambda rule: arena.run(rule, episodes).costs.mean())
