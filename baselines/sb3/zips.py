"""Loads a model that Stable-Baselines3 saved, with its normaliser. Both are pickles, so loading runs code."""

import json
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sb3_contrib
import stable_baselines3
from stable_baselines3.common.vec_env import VecNormalize

from baselines.sb3.models import ModelAgent
from lob_gym import SettingError

_ALGORITHM_BY_PACKAGE = {
    "maskable": sb3_contrib.MaskablePPO,
    "recurrent": sb3_contrib.RecurrentPPO,
    "qrdqn": sb3_contrib.QRDQN,
    "tqc": sb3_contrib.TQC,
    "dqn": stable_baselines3.DQN,
    "sac": stable_baselines3.SAC,
    "td3": stable_baselines3.TD3,
}
"""A zip names its policy's module, which is in a package of one of these names. Any other is PPO's or A2C's."""


def load_zip(path: Path, normaliser: Path | None, layouts: Sequence[tuple[str, ...]]) -> ModelAgent:
    """Load a model as an agent.

    Args:
        path: What ``model.save`` wrote.
        normaliser: What ``VecNormalize.save`` wrote, if the model was trained under one.
        layouts: The slots of each environment that it may have been trained in. The first of its width is taken.

    Returns:
        The agent, named after the file.

    Raises:
        SettingError: If a file cannot be read, no layout fits, or the normaliser is missing or not needed.
    """
    model = _load_model(path)
    shape = model.observation_space.shape
    slots = _find_layout(path, shape, layouts)
    transform = _load_normaliser(normaliser, shape).normalize_obs if normaliser else None
    try:
        ModelAgent(model, slots, path.stem)  # this refuses a model that was trained on changed observations
    except SettingError:
        if isinstance(model, sb3_contrib.RecurrentPPO):
            raise
        if transform is None:
            raise SettingError(
                f"{path} was trained on changed observations, and would be scored on others. Name its normaliser "
                f"too, as {path.name}#vecnormalize.pkl; for any other change, use ModelAgent in Python"
            ) from None
    else:
        kept = model._last_obs
        if transform and kept is not None and (transform(kept) != kept).any():
            raise SettingError(
                f"{path} was trained on observations as they are, so it goes without {normaliser}"
            )
    return ModelAgent(model, slots, path.stem, transform)


def _find_layout(path: Path, shape: tuple[int, ...], layouts: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    for slots in layouts:
        if shape == (len(slots),):
            return slots
    widths = " or ".join(str(len(slots)) for slots in layouts)
    raise SettingError(
        f"{path} takes observations of shape {shape}, and this environment's have {widths} slots. If it was "
        "trained with features of your own, give their plugins"
    )


def _find_algorithm(path: Path) -> Any:
    """Tell from a zip's JSON which class saved it."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        packages = data["policy_class"]["__module__"].split(".")
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        raise SettingError(f"{path} is not a model that Stable-Baselines3 saved") from None
    for package in packages:
        if package in _ALGORITHM_BY_PACKAGE:
            return _ALGORITHM_BY_PACKAGE[package]
    return stable_baselines3.PPO if "clip_range" in data else stable_baselines3.A2C


def _load_model(path: Path) -> Any:
    algorithm = _find_algorithm(path)
    try:
        # It will not learn, so it needs no room for a replay buffer.
        return algorithm.load(path, device="cpu", custom_objects={"buffer_size": 1})
    except Exception as error:  # whatever its pickles and its policy's class raise
        raise SettingError(f"{path} cannot be loaded as {algorithm.__name__}: {error}") from None


def _load_normaliser(path: Path, shape: tuple[int, ...]) -> VecNormalize:
    try:
        normaliser = pickle.loads(path.read_bytes())
    except Exception as error:  # a pickle can raise anything
        raise SettingError(f"cannot read the normaliser {path}: {error}") from None
    if not isinstance(normaliser, VecNormalize) or normaliser.observation_space.shape != shape:
        raise SettingError(f"{path} is not a VecNormalize of observations of shape {shape}")
    return normaliser
