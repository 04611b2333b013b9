"""A trained policy as plain arrays, so that it runs, saves and loads without torch or pickle."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import Matrix, Singles
from lob_gym import Action, ParentAction
from lob_gym.evaluation import Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.grades import continuous_numbers

_CLIP = 5.0


@dataclass(frozen=True)
class Scaling:
    """Standardises each slot. It is fitted once, on training episodes, and never moves again."""

    centre: Singles
    gain: Singles
    """One over the standard deviation; zero for a slot that never varied, of which nothing was learnt."""

    @classmethod
    def fit(cls, rows: NDArray[np.float32]) -> Scaling:
        spread = rows.std(axis=0, dtype=np.float64)
        gain = 1 / np.where(spread > 1e-6, spread, np.inf)
        return cls(rows.mean(axis=0, dtype=np.float64).astype(np.float32), gain.astype(np.float32))

    def __call__(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        scaled = rows - self.centre
        scaled *= self.gain
        return np.clip(scaled, -_CLIP, _CLIP, out=scaled)


@rowwise
@dataclass(frozen=True)
class Network:
    """A perceptron with tanh between its layers. It plays the action with the highest output."""

    name: str
    slots: tuple[str, ...]
    scaling: Scaling
    layers: tuple[tuple[Matrix, Matrix], ...]
    """Weights as [input, output], and biases."""
    actions: tuple[NamedAction, ...] = tuple(Action)
    """Those that it chooses among: all, unless it was trained with masks."""
    continuous: bool = False
    """Whether it has two outputs instead, whose tanh are a parent order's price and quantity."""
    kind: Literal["network"] = "network"

    def __post_init__(self) -> None:
        widths = [len(self.slots), *(len(biases) for _, biases in self.layers)]
        fitting = all(
            weights.shape == (widths[k], widths[k + 1]) for k, (weights, _) in enumerate(self.layers)
        )
        scaled = len(self.scaling.centre) == len(self.scaling.gain) == widths[0]
        if not (
            self.layers
            and self.actions
            and fitting
            and scaled
            and (widths[-1] == 2 if self.continuous else max(self.actions) < widths[-1] <= len(ParentAction))
        ):
            raise ValueError("its layers do not fit its slots and actions")

    def inputs(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.float32]:
        """All that the network reads of an observation, before scaling."""
        return observations[:, context.columns(self.slots)]

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        # In float64, so that a row's action does not depend on the rounding of the batch that it is in.
        values: Matrix = self.scaling(self.inputs(observations, context)).astype(np.float64)
        for weights, biases in self.layers[:-1]:
            values = np.tanh(values @ weights + biases)
        weights, biases = self.layers[-1]
        if self.continuous:
            return continuous_numbers(np.tanh(values @ weights + biases), len(values))
        actions = np.array(self.actions, np.int64)
        return np.asarray(actions[(values @ weights + biases)[:, actions].argmax(axis=1)])
