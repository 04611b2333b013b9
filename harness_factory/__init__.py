"""Harnesses, and the campaigns that evolve them."""

from harness_factory.language import Harness, HarnessError, Mutation, legal_mutations
from harness_factory.wrappers.single import HarnessWrapper
from harness_factory.wrappers.vector import HarnessVectorWrapper

__all__ = ["Harness", "HarnessError", "HarnessVectorWrapper", "HarnessWrapper", "Mutation", "legal_mutations"]
