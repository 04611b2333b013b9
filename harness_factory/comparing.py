"""``train``, ``evaluate`` and ``compare``: which agents each enters in a comparison, and what it writes."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable
from typing import Any

from baselines.comparison import Comparison, Mapper
from baselines.sb3.recipes import require_sb3
from harness_factory.comparison_run import ALGORITHMS, REFERENCES, ComparisonRun, as_list
from harness_factory.registry import AgentLike
from lob_gym import SettingError
from lob_gym.data import Data
from lob_gym.errors import MissingExtraError


def agents_of(command: str, named: Iterable[AgentLike] | AgentLike | None) -> list[AgentLike]:
    """List the agents that ``train``, ``evaluate`` or ``compare`` plays, when the user has named these."""
    agents = [] if named is None else as_list(named)
    if command == "train":
        return agents or ["ppo"]
    if command == "evaluate":
        return agents or [REFERENCES]
    if agents:
        return [*agents, REFERENCES]
    try:
        require_sb3("training")
    except MissingExtraError as error:
        warnings.warn(f"Only the reference policies play: {error}", stacklevel=3)
        return [REFERENCES]
    return [ALGORITHMS, REFERENCES]


def evaluate(
    agents: Iterable[AgentLike] | None = None,
    data: Data = None,
    *,
    mapper: Mapper | None = None,
    workers: int | None = None,
    ray: str | None = None,
    fills: bool = False,
    **settings: Any,
) -> Comparison:
    """Score agents through one harness, on the same episodes.

    Args:
        agents: Names, paths of saved agents, functions or objects with ``act``. By default, the reference policies.
        data: As for :class:`lob_gym.Dataset`. By default, the synthetic tape.
        mapper: A pool's ``map``, which then runs each training and each tape. By default, this process does.
        workers: In place of ``mapper``, a number of local processes.
        ray: In place of ``mapper``, the address of a Ray cluster.
        fills: Whether ``out`` gets every fill too.
        settings: Those of :class:`~harness_factory.comparison_run.ComparisonRun`, such as ``env``, ``task``,
            ``harness``, ``split``, ``starts``, ``seeds`` and ``steps``. Results are written only if ``out`` is given.

    Returns:
        A row for each agent, and for the best static policy.

    Raises:
        SettingError: If a setting is not allowed, a saved agent does not fit, or a feature or an agent looks ahead.

    Example:
        >>> from harness_factory import evaluate
        >>> from lob_gym import Synthetic
        >>> comparison = evaluate(["constant:JOIN", "constant:CROSS"], Synthetic(seconds=2000), starts=50)
        >>> comparison["constant:JOIN"].cost.mean < comparison["constant:CROSS"].cost.mean
        True
    """
    if agents is None:
        agents = agents_of("evaluate", None)
    _, comparison = _run(agents, data, mapper=mapper, workers=workers, ray=ray, fills=fills, **settings)
    return comparison


def train(agents: Iterable[AgentLike] | None = None, data: Data = None, **settings: Any) -> Comparison:
    """Train agents, save them, and score them on the validation split.

    Args:
        agents: As for :func:`evaluate`. By default, PPO.
        data: As for :func:`evaluate`.
        settings: As for :func:`evaluate`. Give ``out`` to choose where the agents are saved.

    Returns:
        A row for each agent, and for the best static policy.
    """
    run, comparison = _run(agents_of("train", agents), data, **settings)
    if settings.get("out") is None:
        from baselines.comparison.files import write_schedules

        write_schedules(comparison, run.folder)
        run.save_agents()
    return comparison


def compare(agents: Iterable[AgentLike] | None = None, data: Data = None, **settings: Any) -> Comparison:
    """Train agents with three seeds, and score them beside the reference policies on the test split.

    Args:
        agents: As for :func:`evaluate`. By default, PPO, A2C and DQN, and SAC too for a parent order.
        data: As for :func:`evaluate`.
        settings: As for :func:`evaluate`.

    Returns:
        A row for each agent and each reference policy.
    """
    return evaluate(agents_of("compare", agents), data, **{"split": "test", "seeds": 3, **settings})


def _run(
    agents: Iterable[AgentLike],
    data: Data,
    *,
    mapper: Mapper | None = None,
    workers: int | None = None,
    ray: str | None = None,
    fills: bool = False,
    **settings: Any,
) -> tuple[ComparisonRun, Comparison]:
    """Run a comparison. If ``out`` is given, write its results and save its agents there."""
    keys = list(inspect.signature(ComparisonRun).parameters)
    for key in settings:
        if key not in keys:
            raise SettingError(
                f"unknown setting {key!r}: there are {', '.join(keys)}. Those of the task go in task={{...}}"
            )
    run = ComparisonRun(agents, data, **settings)
    if workers is None and ray is None:
        comparison = run.run(mapper or map)
    else:
        from harness_factory.workers import spread

        with spread(workers, ray, run.code_files) as pool:
            comparison = run.run(pool)
    if settings.get("out") is not None:
        from baselines.comparison.files import write_comparison

        write_comparison(comparison, run.folder, fills)
        run.save_agents()
    return run, comparison
