"""Agents, paired runs, and statistics that respect time."""

from lob_gym.evaluation.agent import Agent
from lob_gym.evaluation.arena import Arena, Run, Step
from lob_gym.evaluation.profit import Profit
from lob_gym.evaluation.quoters import Quoter
from lob_gym.evaluation.risk import Risk, risk_of
from lob_gym.evaluation.sampling import spread_episodes
from lob_gym.evaluation.schedules import Schedule
from lob_gym.evaluation.static import best_static
from lob_gym.evaluation.statistics import Estimate, estimate
from lob_gym.sim import NO_ACTION, Context

__all__ = [
    "NO_ACTION",
    "Agent",
    "Arena",
    "Context",
    "Estimate",
    "Profit",
    "Quoter",
    "Risk",
    "Run",
    "Schedule",
    "Step",
    "best_static",
    "estimate",
    "risk_of",
    "spread_episodes",
]
