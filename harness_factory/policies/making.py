"""The one way from a name, a path or an object to a policy that can play."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from baselines.comparison import Entry
from harness_factory.agents.saving import read_harness
from harness_factory.agents.source import AgentSource
from harness_factory.audit import Audit
from harness_factory.budget import Budget
from harness_factory.language import Harness, wide_harness
from harness_factory.llm.settings import LLMSettings
from harness_factory.plugins import features_with
from harness_factory.policies.checks import Leeway, require_fit, require_no_look_ahead
from harness_factory.policies.fitting import AsItIs, Fitting
from harness_factory.policies.policy import Policy
from harness_factory.registry import AgentLike, Registry
from lob_gym import SettingError, Simulator
from lob_gym.sim import Features, registered_features
from lob_gym.storage import settings_of


def make_policy(
    agent: AgentLike | AgentSource,
    harness: Harness | None = None,
    simulator: Simulator | None = None,
    *,
    fitting: Fitting | None = None,
    leeway: Leeway = Leeway.NONE,
    audit: Audit | None = None,
    features: Features | None = None,
) -> Policy:
    """Check an agent against a harness and a task, audit the harness, and fit whatever must be fitted.

    Args:
        agent: A name, a path or an object; or the source that a registry found for one.
        harness: By default a saved agent's own, or else all that the data supports.
        simulator: The market and the task that it will play. Only a saved agent can do without. It then keeps its own
            harness and task, and is checked and audited when it wraps an environment.
        fitting: What the agent learns from. By default it is taken as it is.
        leeway: Whether a saved agent may play another harness than its own.
        audit: One that covers more than the simulator's market, or that has checked these features before.
        features: Those that a saved agent's harness may name. By default, the registered ones.

    Raises:
        SettingError: If the agent does not fit the harness or the task's contract, or a feature looks ahead.
    """
    if features is None:
        features = registered_features()
    source = agent if isinstance(agent, AgentSource) else Registry(features).source(agent)
    if simulator is None:
        return _restore(source, features)

    if harness is None and source.saved:
        harness = read_harness(source.saved[0], features)
    elif harness is None:
        harness = wide_harness(simulator.market.tapes)
    if leeway is not Leeway.HARNESS:
        harness = source.harness_for(harness)
    require_fit(source, harness, simulator, leeway)
    require_no_look_ahead(harness.compile(), audit or Audit(simulator.market))
    entry = (fitting or AsItIs()).fit(source, harness, simulator)
    return Policy(source, harness, simulator.task, entry)


def _restore(source: AgentSource, features: Features) -> Policy:
    """Put a saved agent together as it was, without any data."""
    saved = source.saved[0]
    harness = read_harness(saved, features)
    agent = source.load(harness, Path())
    entry = Entry(source.name, (agent,), saved.view(harness.compile()), saved=source.saved)
    return Policy(source, harness, saved.origin.task, entry)


def load_policy(
    path: str | os.PathLike[str],
    *,
    plugins: Sequence[str | Path] = (),
    agent: AgentLike | None = None,
    llm: Mapping[str, Any] | None = None,
    budget: Mapping[str, Any] | None = None,
) -> Policy:
    """Load an agent to act with. It needs no data, and the built-in kinds need no torch and run no code.

    Args:
        path: A finished campaign's folder, a saved agent's, or its ``agent.json`` alone.
        plugins: Python files that register the features of your own in its harness.
        agent: The object, if the agent was one that could not be saved.
        llm: For a language model, the keys of a brief's ``[llm]`` table.
        budget: For a language model, the keys of a brief's ``[budget]`` table.

    Returns:
        The policy, with ``act``, ``make_env`` and ``wrap``.

    Raises:
        SettingError: If the path does not hold exactly one saved agent.

    Example:
        >>> import tempfile
        >>> from harness_factory import Harness, load_policy, train
        >>> from lob_gym import Synthetic
        >>> data = Synthetic(seconds=2000)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = train(["ridge"], data, harness=Harness(), starts=20, out=folder)
        ...     policy = load_policy(f"{folder}/agents/ridge-seed-0")
        >>> env = policy.make_env(data)
        >>> observation, _ = env.reset(seed=0)
        >>> env.action_space.contains(policy.act(observation))
        True
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise SettingError(f"there is no folder or file {path}")
    features = features_with(plugins)
    registry = Registry(features, settings_of(Budget, budget, "budget"), LLMSettings.of(llm), own=agent)
    source = registry.source(path)
    if len(source.saved) != 1:
        raise SettingError(f"{path} must hold one saved agent; of several seeds, name one's folder")
    return make_policy(source, features=features)
