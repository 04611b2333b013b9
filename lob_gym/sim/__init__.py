"""The queue simulator, and the slots and features that it can show."""

from lob_gym.features.feature import Feature
from lob_gym.features.registry import feature, registered_features
from lob_gym.features.sets import BUILT_IN, Features
from lob_gym.sim.context import Context
from lob_gym.sim.market import Market, Records
from lob_gym.sim.models.footprint import Footprint
from lob_gym.sim.observer import Observer
from lob_gym.sim.rollout import Rollout
from lob_gym.sim.simulator import Batch, Simulator
from lob_gym.sim.view import View
from lob_gym.tasks.actions import NO_ACTION, Action, ParentAction, Quantity, Quote, QuoteAction
from lob_gym.tasks.task import Task

__all__ = [
    "BUILT_IN",
    "NO_ACTION",
    "Action",
    "Batch",
    "Context",
    "Feature",
    "Features",
    "Footprint",
    "Market",
    "Observer",
    "ParentAction",
    "Quantity",
    "Quote",
    "QuoteAction",
    "Records",
    "Rollout",
    "Simulator",
    "Task",
    "View",
    "feature",
    "registered_features",
]
