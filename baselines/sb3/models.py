"""Helpers for Stable-Baselines3 models of your own, which see a wrapper's whole observation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import ObservationWrapper, spaces
from gymnasium.vector import VectorObservationWrapper
from numpy.typing import NDArray
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecCheckNan, VecEnvWrapper, VecMonitor, VecVideoRecorder

from lob_gym import SettingError, View
from lob_gym.envs.common import box
from lob_gym.evaluation import Context
from lob_gym.evaluation.agent import rowwise

_OBSERVATION_WRAPPERS: tuple[Any, ...] = (ObservationWrapper, VectorObservationWrapper)


class ShownSlots(BaseFeaturesExtractor):
    """A first layer for wide observations that are mostly hidden: it multiplies only the slots in use.

    Slots pass through asinh, a fixed scaling that stays right for a slot that is revealed later. Give the class to a
    model as ``policy_kwargs={"features_extractor_class": ShownSlots}``.

    Args:
        observation_space: That of a harness wrapper, in which hidden slots are 0.
        features_dim: The number of outputs.

    Example:
        >>> import torch
        >>> from gymnasium.spaces import Box
        >>> from baselines.sb3.models import ShownSlots
        >>> layer = ShownSlots(Box(-1, 1, (300,)), features_dim=16)
        >>> layer(torch.zeros(4, 300)).shape
        torch.Size([4, 16])
    """

    def __init__(self, observation_space: spaces.Box[Any], features_dim: int = 32) -> None:
        super().__init__(observation_space, features_dim)
        self.weights = torch.nn.Parameter(0.1 * torch.randn(observation_space.shape[0], features_dim))
        self.biases = torch.nn.Parameter(torch.zeros(features_dim))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        """Apply the layer. A slot that is 0 in every row is skipped, which does not change the result.

        Args:
            observations: As [row, slot].

        Returns:
            The outputs as [row, feature], each from -1 to 1.
        """
        is_used = (observations.amax(dim=0) > 0) | (observations.amin(dim=0) < 0)
        used = is_used.nonzero()[:, 0]
        return torch.tanh(torch.addmm(self.biases, observations[:, used].asinh(), self.weights[used]))


@rowwise
@dataclass(frozen=True)
class ModelAgent:
    """Lets a Stable-Baselines3 model be scored like any other agent. It plays its likeliest action.

    It applies the ``VecNormalize`` that the model has. A model whose observations were changed in any other way,
    or that was loaded without its normaliser, is refused until it is given ``transform``.

    Args:
        model: A model with no memory of earlier steps.
        slots: The names of the slots of the environment that it was trained in.
        name: What tables call it.
        transform: A function from that environment's rows to what the model saw, such as
            ``normaliser.normalize_obs``.

    Raises:
        SettingError: If the model is recurrent, or needs a ``transform`` and has none.

    Example:
        >>> import gymnasium as gym
        >>> from stable_baselines3 import A2C
        >>> from baselines.sb3.models import ModelAgent
        >>> from harness_factory import HarnessWrapper, evaluate
        >>> from lob_gym import Synthetic
        >>> data = Synthetic(seconds=3000)
        >>> env = HarnessWrapper(gym.make("LOBPlacement-v0", data=data))
        >>> agent = ModelAgent(A2C("MlpPolicy", env, seed=0).learn(10), env.slots, name="mine")
        >>> evaluate([agent], data, harness=env.harness, starts=20)["mine"].episodes
        40
    """

    model: BaseAlgorithm
    slots: Sequence[str]
    name: str = "model"
    transform: Callable[[NDArray[np.float32]], Any] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.model, RecurrentPPO):
            raise SettingError(f"{self.name} remembers earlier steps, which ModelAgent cannot give it")
        if self.transform is None and (self._has_changing_wrappers() or not self._kept_plain_observations()):
            raise SettingError(
                f"{self.name} was trained on changed observations, and would be scored on others. Give ModelAgent "
                "the same change, such as transform=VecNormalize.load(path, env).normalize_obs"
            )

    @property
    def continuous(self) -> bool:
        """Whether the model's action is two numbers, a price and a quantity."""
        return isinstance(self.model.action_space, spaces.Box)

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Ask the model for its likeliest actions. A ``MaskablePPO`` is given the harness's mask.

        Args:
            observations: As [row, slot].
            context: The view and the task under which they were made.

        Returns:
            An action for each row.
        """
        rows: Any = self.inputs(observations, context)
        normaliser = self.model.get_vec_normalize_env()
        if self.transform:
            rows = self.transform(rows)
        elif normaliser:
            rows = normaliser.normalize_obs(rows)
        masks: dict[str, Any] = {}
        if isinstance(self.model, MaskablePPO):
            masks["action_masks"] = np.tile(context.task.kind.widen(context.view.mask), (len(rows), 1))
        actions, _ = self.model.predict(rows, deterministic=True, **masks)
        return actions

    def inputs(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.float32]:
        """Lay observations out as the model's own environment would have given them.

        Args:
            observations: As [row, slot].
            context: The view and the task under which they were made.

        Returns:
            A column for each of ``slots``, before any transform. One that the view hides is 0.
        """
        # So it is for the bare environment's slots, under a harness that shows more.
        if set(self.slots) <= set(context.view.shown):
            return observations[:, context.columns(self.slots)]
        return context.widened(observations, tuple(self.slots))

    def slots_in_use(self, view: View) -> list[str]:
        """List the slots that were not zero in the last observations that the model kept.

        Args:
            view: It gives their names to the slots of expressions.

        Returns:
            Their names, or none if the model kept no observations.
        """
        kept: Any = self.model._last_obs if self.transform is None else self.model._last_original_obs
        if kept is None:
            return []
        names = view.placed(self.slots)
        return [name for name, is_used in zip(names, kept.any(axis=0), strict=True) if is_used]

    def _has_changing_wrappers(self) -> bool:
        """Tell whether anything between the model and its environment changes observations, but one normaliser."""
        env = self.model.get_env()
        changing_count = 0
        while isinstance(env, VecEnvWrapper):
            if not isinstance(env, VecMonitor | VecCheckNan | VecVideoRecorder):
                changing_count += 1
            env = env.venv
        normaliser_count = 0 if self.model.get_vec_normalize_env() is None else 1
        if changing_count > normaliser_count:
            return True
        return env is not None and any(env.env_is_wrapped(wrapper)[0] for wrapper in _OBSERVATION_WRAPPERS)

    def _kept_plain_observations(self) -> bool:
        """Tell whether the model's space and last observations, which survive saving, are the environment's own."""
        model = self.model
        if model.observation_space != box(len(self.slots)):
            return False
        has_normaliser = model.get_vec_normalize_env() is not None
        rows: Any = model._last_original_obs if has_normaliser else model._last_obs
        if rows is not None:
            return _look_unchanged(dict(zip(self.slots, rows.T, strict=True)))
        # They were dropped on loading into another environment. An on-policy model keeps original observations
        # only if it was trained under a normaliser.
        had_normaliser = isinstance(model, OnPolicyAlgorithm) and model._last_original_obs is not None
        return has_normaliser or not had_normaliser


def _look_unchanged(columns: dict[str, NDArray[np.float32]]) -> bool:
    """Tell whether some slots hold the fractions, flags and half ticks that any rescaling would spoil."""
    fractions = np.array([columns["time_left"], columns["quantity_left"]])
    half_ticks = 2 * columns["same_price_1"]
    return bool(
        ((fractions > 0) & (fractions <= 1)).all()
        and np.isin(columns["resting"], (0, 1)).all()
        and (half_ticks == half_ticks.round()).any()
    )
