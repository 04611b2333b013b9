"""The queue simulator, and the slots and features that it can show."""

from lob_gym.sim.features import FEATURES, Feature, feature
from lob_gym.sim.market import Market, Records
from lob_gym.sim.simulator import Batch, Simulator
from lob_gym.sim.task import Action, Task
from lob_gym.sim.view import Observer, View, all_slots

__all__ = [
    "FEATURES",
    "Action",
    "Batch",
    "Feature",
    "Market",
    "Observer",
    "Records",
    "Simulator",
    "Task",
    "View",
    "all_slots",
    "feature",
]
