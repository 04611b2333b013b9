"""Reference policies that follow a simple rule."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import xxhash
from numpy.typing import NDArray

from lob_gym import Action
from lob_gym.evaluation import Arena, Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.sim import Records
from lob_gym.tasks.actions import PRICE_COUNT, price_of

_THRESHOLDS = (0.3, 0.5, 0.7, 0.8, 0.9, 0.95)


@rowwise
@dataclass(frozen=True)
class RandomAgent:
    """It plays any allowed action, with equal chance.

    The draw is a hash of the seed and the observation. So it has no state, and gives the same result however
    the episodes are shared among processes.

    Attributes:
        seed: For the hash.
        patient: Whether to avoid crossing, which ends an episode before its later states are seen.
        kind: What a saved file calls this class.
    """

    seed: int = 0
    patient: bool = False
    kind: Literal["random"] = "random"
    name = "random"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Draw an action for each row."""
        allowed = context.view.actions
        if self.patient:
            allowed = tuple(action for action in allowed if action != Action.CROSS) or allowed
        rows = np.ascontiguousarray(observations[:, context.columns(context.view.shown)])
        draws = [xxhash.xxh3_64_intdigest(row.data, self.seed) % len(allowed) for row in rows]
        return np.array(allowed, np.int64)[np.array(draws, np.intp)]


@rowwise
@dataclass(frozen=True)
class QueueImbalance:
    """It crosses when the other side's queue is nearly gone, steps back when ours is, and otherwise improves.

    The thinner queue at the touch tends to empty first, and the price to move that way (Gould and Bonart,
    "Queue imbalance as a one-tick-ahead price predictor in a limit order book", 2016).
    The rule chooses only a price, so a parent order's child is a slice.

    Attributes:
        threshold: The imbalance, from 0 to 1, beyond which a queue counts as nearly gone.
        kind: What a saved file calls this class.
    """

    threshold: float = 0.7
    kind: Literal["imbalance"] = "imbalance"
    name = "imbalance"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose an action for each row."""
        ours, theirs = np.expm1(observations[:, context.columns(["same_size_1", "opposite_size_1"])]).T
        imbalance = (ours - theirs) / np.maximum(ours + theirs, 1)
        kind = context.task.kind
        actions = np.full(len(imbalance), int(kind.usual_action(Action.IMPROVE)))
        actions[imbalance < -self.threshold] = kind.usual_action(Action.BEHIND_1)
        actions[imbalance > self.threshold] = kind.usual_action(Action.CROSS)
        return actions


@rowwise
class AdviceFollower:
    """It plays the allowed action that ``ADVICE`` calls the cheapest, or the fallback if there is no advice."""

    name = "advice"

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose an action for each row."""
        view = context.view
        price_slots = [f"advice_{price_of(action).name.lower()}" for action in view.actions]
        costs = observations[:, context.columns(price_slots)]
        if view.kind.quantities:
            quantity_slots = [view.kind.advice_slots[action // PRICE_COUNT] for action in view.actions]
            costs = costs + observations[:, context.columns(quantity_slots)]
        cheapest = np.array(view.actions, np.int64)[costs.argmin(axis=1)]
        return np.where(costs.any(axis=1), cheapest, int(view.fallback))


def fit_imbalance(arena: Arena, episodes: Records) -> QueueImbalance:
    """Find the rule whose threshold costs least on these episodes."""
    rules = [QueueImbalance(threshold) for threshold in _THRESHOLDS]
    return min(rules, key=lambda rule: arena.run(rule, episodes).costs.mean())
