"""Records episodes as a Minari data set, for offline reinforcement learning."""

import importlib.util
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

import lob_gym
from harness_factory.policies.policy import Policy
from lob_gym import Action, Quantity, SettingError
from lob_gym.errors import MissingExtraError, StorageError, whole_number
from lob_gym.tasks.actions import price_of
from lob_gym.tasks.distances import FIRST_GRADED_QUOTES, continuous_values
from lob_gym.tasks.grades import BY_URGENCY, grade_of_action, nearest_named

MAX_EPISODES = 10_000_000
_RESET_OPTIONS = ("time", "side", "tape")
_Behaviour: TypeAlias = Policy | Callable[[Any], Any] | None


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
        dataset_id: A new one, such as ``lob/aapl/random-v0``.
        env: A single environment, with any wrappers.
        policy: One from ``load_policy``, or a function from one observation to one action. By default, random.
        episodes: How many to record.
        exploration: The chance that a random allowed action replaces the policy's.
        seed: That of the episodes and of the random actions.
        metadata: Arguments for ``minari.create_dataset_from_buffers``, such as ``author``.

    Returns:
        The ``MinariDataset``. Each episode's ``options`` start it again, and its ``infos`` have each step's figures.

    Raises:
        SettingError: If an argument is not allowed.
        StorageError: If a data set with that id exists.
    """
    if not all(importlib.util.find_spec(package) for package in ("minari", "h5py")):
        raise MissingExtraError("record_minari", "minari")
    import minari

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
    folder = _new_folder(dataset_id)

    slots = env.get_wrapper_attr("slots")
    metadata = _describe(env, policy) | metadata
    buffers: Any = _Collector(env, policy, exploration, seed).play(episodes)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`\\w+` is set to None|env_spec is None")  # optional fields
            dataset = minari.create_dataset_from_buffers(dataset_id, buffers, **metadata)
        dataset.storage.update_metadata({"slots": list(slots)})
    except BaseException:  # half of a data set would block its id, and could pass for a whole one
        shutil.rmtree(folder, ignore_errors=True)
        raise
    return dataset


def _new_folder(dataset_id: str) -> Path:
    """Find where Minari would put a data set. Refuse an id that is malformed or taken."""
    from minari.dataset.minari_dataset import parse_dataset_id
    from minari.storage import get_dataset_path

    try:
        parse_dataset_id(dataset_id)
    except (ValueError, TypeError, gym.error.Error):
        raise SettingError(
            f"{dataset_id!r} is no id of a Minari data set; write one such as lob/random-v0"
        ) from None
    folder = Path(get_dataset_path(dataset_id))
    if folder.exists():
        raise StorageError(f"the Minari data set {dataset_id} exists, in {folder}; use another id")
    return folder


def _describe(env: Any, policy: _Behaviour) -> dict[str, Any]:
    """Give the metadata that the user need not."""
    simulator = env.unwrapped.simulator
    unnamed = "own" if policy else "random"
    return {
        "algorithm_name": getattr(policy, "name", None) or getattr(policy, "__name__", unnamed),
        "description": f"{simulator.market.label}, {simulator.market.split} split: {simulator.terms}.",
        "requirements": [f"lob-gym>={lob_gym.__version__}"],
        "observation_space": env.observation_space,
        "action_space": env.action_space,
        "env": _storable_spec(env),
    }


def _storable_spec(env: gym.Env[Any, Any]) -> Any:
    """Give what ``recover_environment`` needs, unless that holds tapes in memory or stored feature models."""
    try:
        return env.spec if env.spec and env.spec.to_json() else None
    except (TypeError, ValueError):
        return None


class _Collector:
    """Plays a policy, with some random actions, and gives each episode in Minari's form."""

    def __init__(self, env: Any, policy: _Behaviour, exploration: float, seed: int) -> None:
        self._env = env
        self._policy = policy
        self._exploration = exploration
        self._seed = seed
        self._random = np.random.default_rng(seed)
        self._is_discrete = isinstance(env.action_space, gym.spaces.Discrete)

    def play(self, episodes: int) -> Iterator[Any]:
        self._env.action_space.seed(self._seed)
        for number in range(episodes):
            yield self._play_episode(self._seed if number == 0 else None)

    def _play_episode(self, seed: int | None) -> Any:
        from minari.data_collector import EpisodeBuffer

        observation, start = self._env.reset(seed=seed)
        observations = [observation]
        actions: list[Any] = []
        steps = []
        ended = False
        while not ended:
            actions.append(self._choose(observation, actions))
            observation, reward, terminated, truncated, info = self._env.step(actions[-1])
            observations.append(observation)
            steps.append((reward, terminated, truncated, info))
            ended = terminated or truncated

        rewards, terminations, truncations, infos = map(list, zip(*steps, strict=True))
        figures = {}
        for name, last_value in infos[-1].items():
            if isinstance(last_value, int | float | None):
                # As Minari has it, the first entry is that of the reset.
                figures[name] = np.array([None, *(info.get(name) for info in infos)], np.float64)
        return EpisodeBuffer(
            options={name: start[name] for name in _RESET_OPTIONS if start[name] != "both"},
            observations=observations,
            actions=list(np.asarray(actions, self._env.action_space.dtype)),
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
            infos=figures,
        )

    def _choose(self, observation: Any, earlier_actions: list[Any]) -> Any:
        """Choose an action that lies in the environment's action space."""
        policy = self._policy
        if policy is None or self._random.random() < self._exploration:
            return self._sample_allowed()
        if not isinstance(policy, Policy):
            return policy(observation)
        number = policy.act(observation, self._wrapper_attribute("context"))
        decisions_left = policy.contract.decisions - len(earlier_actions)
        if policy.task.quoting and not (self._is_discrete and number < self._env.action_space.n):
            return _as_continuous_quotes(number, self._is_discrete)
        if not self._is_discrete:
            return _as_continuous(number, decisions_left, earlier_actions[-1] if earlier_actions else None)
        if number < self._env.action_space.n:
            return number
        allowed = [Quantity[name] for name in policy.harness.on(policy.task).quantities]
        return nearest_named(np.array([number]), np.array([float(decisions_left)]), allowed).item()

    def _sample_allowed(self) -> Any:
        action_masks = self._wrapper_attribute("action_masks")
        if self._is_discrete and action_masks:
            return self._env.action_space.sample(action_masks().astype(np.int8))
        return self._env.action_space.sample()

    def _wrapper_attribute(self, name: str) -> Any:
        return self._env.get_wrapper_attr(name) if self._env.has_wrapper_attr(name) else None


def _as_continuous_quotes(number: int, is_discrete: bool) -> Any:
    """Write a market maker's graded action as the nearest continuous one. A named action has no such form."""
    if is_discrete or number < FIRST_GRADED_QUOTES:
        raise SettingError(
            f"the policy's quotes are not in this action space: make the environment with continuous={is_discrete}"
        )
    return continuous_values(number)


def _as_continuous(number: int, decisions_left: int, latest: Any) -> Any:
    """Write an action's number as a price and a quantity. ``HOLD`` repeats the latest action, or sends nothing."""
    if price_of(number) == Action.HOLD:
        return np.array([0, -1], np.float32) if latest is None else latest
    urgency = BY_URGENCY.tolist().index(price_of(number))
    price = (urgency + 0.5) * 2 / len(BY_URGENCY) - 1
    return np.array([price, grade_of_action(number, decisions_left)], np.float32)
