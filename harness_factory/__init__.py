"""Harnesses, and the campaigns that evolve them.

A campaign runs as follows:

1. A Factory submits harnesses to ``SearchOperations``, which tunes their ``?`` in a ``Rehearsal``. Or it reads the
   ``Experience`` so far, and proposes one ``Mutation``.
2. ``make_policy`` turns an agent and a harness into a ``Policy``, which it checks, audits for look-ahead and fits.
3. An ``Evaluator``, usually ``ExpandingWindow``, scores the harness forward in time, with agents that are fitted on
   earlier data alone. The gate decides whether it becomes the best so far.
4. Each generation is a line of the ledger, and follows from the brief and the lines before it. A language model's
   replies are stored. That makes resuming and verifying exact.
5. ``FinalTest`` plays the test split once, and ``campaign/results/verdict.py`` turns its figures into a verdict.

Where to add things:

- A built-in Factory is a class in ``factories`` that takes no arguments, with a ``name`` and either ``drive(search)``
  or ``propose(experience)``. List it in ``registry.FACTORIES``. To teach the default Factory something, add a template
  to the task kind's ``Knowledge``.
- A built-in agent is a ``Trainer`` in ``trainers/built_in.py`` or a rule in ``agents/rules.py``. List it in
  ``registry.REFERENCES``.
- A kind of campaign subclasses ``Search`` and ``Evaluator``, as ``campaign/classic.py`` does, and is described in
  ``campaign/kinds.py``.
- A tool of the search subclasses ``Tool`` in ``llm/search_tools.py``, and is listed in ``SEARCH_TOOLS``. The model
  Factory, the MCP server and ``lob-gym search`` all serve that list.
- A command is a module of ``cli/commands`` with a function ``register(app)``.
- A stored file subclasses ``lob_gym.storage.Stored``. If its shape changes, raise its ``format`` and add a step to
  ``lob_gym/older_formats.py``. The files of each released format in ``tests/stored`` must always open, and play the
  same actions.
"""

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
