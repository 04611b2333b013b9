"""Harnesses, and the campaigns that evolve them."""

import importlib
from typing import TYPE_CHECKING, Any

from harness_factory.language import Harness, HarnessError, Mutation, legal_mutations
from harness_factory.wrappers.single import HarnessWrapper
from harness_factory.wrappers.vector import HarnessVectorWrapper

if TYPE_CHECKING:
    from harness_factory.campaign.folder import Campaign
    from harness_factory.campaign.run import evolve, resume
    from harness_factory.wrappers.parallel import HarnessParallelWrapper

__all__ = [
    "Campaign",
    "Harness",
    "HarnessError",
    "HarnessParallelWrapper",
    "HarnessVectorWrapper",
    "HarnessWrapper",
    "Mutation",
    "evolve",
    "legal_mutations",
    "resume",
]

# Imported on first use, so that a worker which needs only a wrapper starts quickly.
_LAZY = {
    "Campaign": "campaign.folder",
    "HarnessParallelWrapper": "wrappers.parallel",
    "evolve": "campaign.run",
    "resume": "campaign.run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
