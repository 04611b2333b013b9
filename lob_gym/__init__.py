"""Limit-order placement on replayed order books. Importing this registers the environments."""

from importlib import metadata
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from lob_gym.data import Dataset, Synthetic, Tape, from_tables, load_tape
from lob_gym.errors import DataError, DataWarning, LobGymError, SettingError
from lob_gym.features.external import feature_from_table
from lob_gym.sim import (
    Action,
    Footprint,
    Market,
    ParentAction,
    Quantity,
    Quote,
    QuoteAction,
    Simulator,
    Task,
    View,
    feature,
    registered_features,
)
from lob_gym.tasks.actions import LadderAction, with_rungs
from lob_gym.tasks.task import ENVIRONMENTS

if TYPE_CHECKING:
    from lob_gym.envs.parallel import PlacementParallelEnv

__version__ = metadata.version("lob-gym")
__all__ = [
    "ENVIRONMENTS",
    "Action",
    "DataError",
    "DataWarning",
    "Dataset",
    "Footprint",
    "LadderAction",
    "LobGymError",
    "Market",
    "ParentAction",
    "Quantity",
    "Quote",
    "QuoteAction",
    "SettingError",
    "Simulator",
    "Synthetic",
    "Tape",
    "Task",
    "View",
    "feature",
    "feature_from_table",
    "from_tables",
    "load_tape",
    "parallel_env",
    "registered_features",
    "with_rungs",
]

for _id, _settings in ENVIRONMENTS.items():
    gym.register(
        _id,
        entry_point="lob_gym.envs.single:PlacementEnv",
        vector_entry_point="lob_gym.envs.vector:PlacementVectorEnv",
        kwargs=_settings,
    )


def parallel_env(n_agents: int = 2, **settings: Any) -> "PlacementParallelEnv":
    """Make a PettingZoo environment of agents who share one book.

    Args:
        n_agents: From 1 to 1,024.
        settings: Those of ``gym.make``. For parent orders, pass ``**ENVIRONMENTS["LOBParentOrder-v0"]``.

    Returns:
        A ``ParallelEnv`` whose agents are ``trader_0``, ``trader_1`` and so on.

    Example:
        >>> import lob_gym
        >>> env = lob_gym.parallel_env(2, data=lob_gym.Synthetic(seconds=600))
        >>> observations, infos = env.reset(seed=0, options={"side": ["buy", "sell"]})
        >>> sorted(env.step(dict.fromkeys(env.agents, lob_gym.Action.JOIN))[1])
        ['trader_0', 'trader_1']
    """
    from lob_gym.envs.parallel import PlacementParallelEnv  # PettingZoo imports slowly

    return PlacementParallelEnv(n_agents, **settings)
