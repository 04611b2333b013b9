"""What you need in order to write a trainer or a Factory, in one place."""

from harness_factory.budget import BudgetExhaustedError
from harness_factory.factories.experience import Experience
from harness_factory.factories.operations import Driver, Operations
from harness_factory.factories.proposal import Factory, Proposal
from harness_factory.trainers.effort import Effort
from harness_factory.trainers.trainer import Trainer, TrainingData

__all__ = [
    "BudgetExhaustedError",
    "Driver",
    "Effort",
    "Experience",
    "Factory",
    "Operations",
    "Proposal",
    "Trainer",
    "TrainingData",
]
