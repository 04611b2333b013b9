"""The bar that every agent has to clear: the best of the eight constant actions."""

import numpy as np

from lob_gym.evaluation.sampling import spread_episodes
from lob_gym.sim import Action, Simulator

_STARTS = 10_000


def best_static(*simulators: Simulator) -> Action:
    """The constant action with the best mean return on these splits, none of which should be the one scored."""
    returns = [simulator.counterfactuals(spread_episodes(simulator, _STARTS)) for simulator in simulators]
    weights = [simulator.positions for simulator in simulators]
    return Action(int(np.average([part.mean(axis=0) for part in returns], axis=0, weights=weights).argmax()))
