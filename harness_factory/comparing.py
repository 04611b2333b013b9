"""``train``, ``evaluate`` and ``compare``: which agents each enters in a contest, and what it writes."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable
from typing import Any

from baselines.comparison import Comparison, Mapper
from baselines.sb3.recipes import require_sb3
from harness_factory.comparison_run import ALGORITHMS, REFERENCES, ComparisonRun
from harness_factory.registry import AgentLike
from lob_gym import SettingError
from lob_gym.data import Data
from lob_gym.errors import MissingExtraError


def agents_of(command: str, named: Iterable[AgentLike] | AgentLike | None) -> list[AgentLike]:
    """Those that ``train``, ``evaluate`` or ``compare`` plays, if these are named."""
    given = [] if named is None else named
    agents: list[AgentLike] = (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
    if command != "compare":
        return agents or ["ppo" if command == "train" else REFERENCES]
    try:
        if not agents:
            require_sb3("training")
    except MissingExtraError as error:
        warnings.warn(f"Only the reference policies play: {error}", stacklevel=3)
        return [REFERENCES]
    return [*(agents or [ALGORITHMS]), REFERENCES]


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
        agents: names, paths of saved agents, functions or objects with ``act``. By default, the reference policies.
        data: as for :class:`lob_gym.Dataset`. By default, the synthetic tape.
        mapper: a pool's ``map``, which then runs each training and each tape.
        workers, ray: in its place, so many local processes or a Ray cluster's address. By default, this process.
        fills: whether ``out`` gets every fill too.
        settings: those of :class:`ComparisonRun`, such as ``env``, ``task``, ``harness``, ``split``, ``starts``, ``seeds``
            and ``steps``. Results are written only if ``out`` is given.

    Returns:
        A row for each agent, and for the best static policy.
    """
    named = agents_of("evaluate", None) if agents is None else agents
    return _contested(named, data, mapper=mapper, workers=workers, ray=ray, fills=fills, **settings)[1]


def _contested(
    agents: Iterable[AgentLike],
    data: Data,
    *,
    mapper: Mapper | None = None,
    workers: int | None = None,
    ray: str | None = None,
    fills: bool = False,
    **settings: Any,
) -> tuple[ComparisonRun, Comparison]:
    """Run a contest. If ``out`` is given, write its results and save its agents there."""
    keys = list(inspect.signature(ComparisonRun).parameters)
    if unknown := [key for key in settings if key not in keys]:
        raise SettingError(
            f"unknown setting {unknown[0]!r}: there are {', '.join(keys)}. Those of the task go in task={{...}}"
        )
    contest = ComparisonRun(agents, data, **settings)
    if workers is None and ray is None:
        comparison = contest.run(mapper or map)
    else:
        from harness_factory.workers import spread

        with spread(workers, ray, contest.code_files) as pool:
            comparison = contest.run(pool)
    if settings.get("out") is not None:
        from baselines.comparison.files import write_comparison

        write_comparison(comparison, contest.folder, fills)
        contest.save_agents()
    return contest, comparison


def train(agents: Iterable[AgentLike] | None = None, data: Data = None, **settings: Any) -> Comparison:
    """Train agents, and score them on the validation split.

    Args:
        agents: by default, PPO.
        data, settings: as for :func:`evaluate`. Give ``out`` to choose where the agents are saved.

    Returns:
        A row for each agent, and for the best static policy.
    """
    contest, comparison = _contested(agents_of("train", agents), data, **settings)
    if settings.get("out") is None:
        from baselines.comparison.files import write_schedules

        write_schedules(comparison, contest.folder)
        contest.save_agents()
    return comparison


def compare(agents: Iterable[AgentLike] | None = None, data: Data = None, **settings: Any) -> Comparison:
    """Train agents with three seeds, and score them beside the reference policies on the test split.

    Args:
        agents: by default, PPO, A2C and DQN, and SAC too for a parent order.
        data, settings: as for :func:`evaluate`.

    Returns:
        A row for each agent and reference policy.
    """
    return evaluate(agents_of("compare", agents), data, **{"split": "test", "seeds": 3, **settings})
