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
    Simulator,
    Task,
    View,
    feature,
    registered_features,
)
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
    "LobGymError",
    "Market",
    "ParentAction",
    "Quantity",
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
        n_agents: from 1 to 1,024.
        settings: those of ``gym.make``.

    Returns:
        A ``ParallelEnv`` whose agents are ``trader_0``, ``trader_1`` and so on.
    """
    from lob_gym.envs.parallel import PlacementParallelEnv  # PettingZoo imports slowly

    return PlacementParallelEnv(n_agents, **settings)
