"""Harnesses, and the campaigns that evolve them."""

import importlib
from typing import TYPE_CHECKING, Any

from harness_factory.language import Harness, HarnessError, Mutation, legal_mutations
from harness_factory.wrappers.single import HarnessWrapper
from harness_factory.wrappers.vector import HarnessVectorWrapper

if TYPE_CHECKING:
    from harness_factory.campaign.campaign import Campaign
    from harness_factory.campaign.opening import OpenSearch, open_search
    from harness_factory.campaign.run import evolve, resume
    from harness_factory.comparing import compare, evaluate, train
    from harness_factory.integrations.minari import record_minari
    from harness_factory.llm.function import language_model
    from harness_factory.own_orders import check_orders
    from harness_factory.policies.making import load_policy
    from harness_factory.wrappers.parallel import HarnessParallelWrapper

__all__ = [
    "Campaign",
    "Harness",
    "HarnessError",
    "HarnessParallelWrapper",
    "HarnessVectorWrapper",
    "HarnessWrapper",
    "Mutation",
    "OpenSearch",
    "check_orders",
    "compare",
    "evaluate",
    "evolve",
    "language_model",
    "legal_mutations",
    "load_policy",
    "open_search",
    "record_minari",
    "resume",
    "train",
]

# Imported on first use, so that a worker which needs only a wrapper starts quickly.
_LAZY = {
    "Campaign": "campaign.campaign",
    "HarnessParallelWrapper": "wrappers.parallel",
    "OpenSearch": "campaign.opening",
    "open_search": "campaign.opening",
    "check_orders": "own_orders",
    "compare": "comparing",
    "evaluate": "comparing",
    "evolve": "campaign.run",
    "language_model": "llm.function",
    "load_policy": "policies.making",
    "record_minari": "integrations.minari",
    "resume": "campaign.run",
    "train": "comparing",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
