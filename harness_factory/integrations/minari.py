"""Records episodes as a Minari data set, for offline reinforcement learning."""

import importlib.util
import shutil
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

import lob_gym
from harness_factory.policies.policy import Policy
from lob_gym import Action, Quantity, SettingError
from lob_gym.errors import MissingExtraError, StorageError, whole_number
from lob_gym.tasks.actions import price_of
from lob_gym.tasks.grades import BY_URGENCY, grade_of_action, nearest_named

MAX_EPISODES = 10_000_000
_STARTS = ("time", "side", "tape")


def record_minari(
    dataset_id: str,
    env: gym.Env[Any, Any],
    policy: Policy | Callable[[Any], Any] | None = None,
    *,
    episodes: int = 1000,
    exploration: float = 0.0,
    seed: int = 0,
    **metadata: Any,
) -> Any:
    """Play episodes, and write them to Minari's local folder, which ``MINARI_DATASETS_PATH`` sets.

    Args:
        dataset_id: a new one, such as ``lob/aapl/random-v0``.
        env: a single environment, with any wrappers.
        policy: from ``load_policy``, or a function from one observation to one action. By default, random.
        episodes: how many to record.
        exploration: the chance that a random allowed action replaces the policy's.
        seed: of the episodes and of the random actions.
        metadata: for ``minari.create_dataset_from_buffers``, such as ``author``.

    Returns:
        The ``MinariDataset``. Each episode's ``options`` start it again, and its ``infos`` have each step's figures.
    """
    if not all(map(importlib.util.find_spec, ("minari", "h5py"))):
        raise MissingExtraError("record_minari", "minari")
    import minari
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    if not isinstance(env, gym.Env) or not hasattr(env.unwrapped, "simulator"):
        raise SettingError(
            "record_minari needs one lob-gym environment, from gym.make or a policy's make_env"
        )
    episodes = whole_number(episodes, "episodes", 1, MAX_EPISODES)
    if not 0 <= exploration <= 1:
        raise SettingError(f"exploration is {exploration!r}; it must be from 0 to 1")
    if not (policy is None or isinstance(policy, Policy) or callable(policy)):
        raise SettingError(
            f"policy is {policy!r}; give one from load_policy, or a function of an observation"
        )
    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError, gym.error.Error):
        raise SettingError(
            f"{dataset_id!r} is no id of a Minari data set; write one such as lob/random-v0"
        ) from None
    if (folder := get_dataset_path(dataset_id)).exists():
        raise StorageError(f"the Minari data set {dataset_id} exists, in {folder}; use another id")

    simulator = env.unwrapped.simulator
    slots = env.get_wrapper_attr("slots")
    defaults = {
        "algorithm_name": getattr(policy, "name", None)
        or getattr(policy, "__name__", "own" if policy else "random"),
        "description": f"{simulator.market.label}, {simulator.market.split} split: {simulator.terms}.",
        "requirements": [f"lob-gym>={lob_gym.__version__}"],
        "observation_space": env.observation_space,
        "action_space": env.action_space,
        "env": _spec_of(env),
    }
    buffers: Any = _played(env, policy, episodes, exploration, seed)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`\\w+` is set to None|env_spec is None")  # optional fields
            dataset = minari.create_dataset_from_buffers(dataset_id, buffers, **(defaults | metadata))
        dataset.storage.update_metadata({"slots": list(slots)})
    except BaseException:  # half of a data set would block its id, and could pass for a whole one
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return dataset


def _spec_of(env: gym.Env[Any, Any]) -> Any:
    """What ``recover_environment`` needs, if it can be written down: not tapes in memory, or stored calculators."""
    try:
        return env.spec if env.spec and env.spec.to_json() else None
    except (TypeError, ValueError):
        return None


def _played(env: Any, policy: Any, episodes: int, exploration: float, seed: int) -> Iterator[Any]:
    from minari.data_collector import EpisodeBuffer

    random = np.random.default_rng(seed)
    env.action_space.seed(seed)

    def wrapped(name: str) -> Any:
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None

    def choose(observation: Any, decision: int) -> Any:
        discrete, masks = isinstance(env.action_space, gym.spaces.Discrete), wrapped("action_masks")
        if policy is None or random.random() < exploration:
            return env.action_space.sample(*([masks().astype(np.int8)] if discrete and masks else []))
        if not isinstance(policy, Policy):
            return policy(observation)
        number, left = policy.act(observation, wrapped("context")), policy.task.decisions - decision
        if discrete:
            if number < env.action_space.n:
                return number
            allowed = [Quantity[name] for name in policy.harness.on(policy.task).quantities]
            return nearest_named(np.array([number]), np.array([float(left)]), allowed).item()
        return _nearest_pair(number, left, steps[-1][0] if steps else None)

    steps: list[tuple[Any, ...]]
    for number in range(episodes):
        observation, start = env.reset(seed=None if number else seed)
        observations, steps, ended = [observation], [], False
        while not ended:
            observation, reward, terminated, truncated, info = env.step(
                action := choose(observation, len(steps))
            )
            observations.append(observation)
            steps.append((action, reward, terminated, truncated, info))
            ended = terminated or truncated
        actions, rewards, terminations, truncations, infos = map(list, zip(*steps, strict=True))
        figures = [name for name, value in info.items() if isinstance(value, int | float | None)]
        yield EpisodeBuffer(
            options={name: start[name] for name in _STARTS},
            observations=observations,
            actions=list(np.asarray(actions, env.action_space.dtype)),
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
            # As Minari has it, the first entry is that of the reset.
            infos={name: np.array([None, *(one.get(name) for one in infos)], np.float64) for name in figures},
        )


def _nearest_pair(number: int, left: int, latest: Any) -> Any:
    """An action's number as a price and a quantity. ``HOLD`` has none: it repeats the latest, or sends nothing."""
    if price_of(number) == Action.HOLD:
        return np.array([0, -1], np.float32) if latest is None else latest
    price = (BY_URGENCY.tolist().index(price_of(number)) + 0.5) * 2 / len(BY_URGENCY) - 1
    return np.array([price, grade_of_action(number, left)], np.float32)
