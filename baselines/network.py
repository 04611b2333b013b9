"""A trained neural network as plain arrays, so that it runs, saves and loads without torch or pickle."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.regression import Matrix, Matrix32
from lob_gym import Action
from lob_gym.evaluation import Context
from lob_gym.evaluation.agent import rowwise
from lob_gym.tasks import KINDS
from lob_gym.tasks.actions import NamedAction
from lob_gym.tasks.parent_order import LADDER

_CLIP_DEVIATIONS = 5.0
_MOST_OUTPUTS = max(kind.action_count for kind in (*KINDS, LADDER))


@dataclass(frozen=True)
class Scaling:
    """Standardises each slot. It is fitted once, on training episodes, and never moves again.

    Attributes:
        centre: Each slot's mean.
        gain: One over its standard deviation; zero for a slot that never varied, of which nothing was learnt.
    """

    centre: Matrix32
    gain: Matrix32

    @classmethod
    def fit(cls, rows: NDArray[np.float32]) -> Scaling:
        """Measure the slots of these observations."""
        mean = rows.mean(axis=0, dtype=np.float64)
        deviation = rows.std(axis=0, dtype=np.float64)
        gain = 1 / np.where(deviation > 1e-6, deviation, np.inf)
        return cls(mean.astype(np.float32), gain.astype(np.float32))

    def __call__(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """Give these observations standardised, and clipped to five standard deviations."""
        scaled = rows - self.centre
        scaled *= self.gain
        return np.clip(scaled, -_CLIP_DEVIATIONS, _CLIP_DEVIATIONS, out=scaled)


@rowwise
@dataclass(frozen=True)
class Network:
    """A perceptron with tanh between its layers. It plays the action with the highest output.

    Attributes:
        name: The algorithm that trained it.
        slots: The names of the slots that it reads.
        scaling: What turns those into its inputs.
        layers: Each layer's weights, as [input, output], and its biases.
        actions: Those that it chooses among: all, unless it was trained with masks.
        continuous: Whether it has two outputs instead, whose tanh are the task's continuous action.
        kind: What a saved file calls this class.
    """

    name: str
    slots: tuple[str, ...]
    scaling: Scaling
    layers: tuple[tuple[Matrix, Matrix], ...]
    actions: tuple[NamedAction, ...] = tuple(Action)
    continuous: bool = False
    kind: Literal["network"] = "network"

    def __post_init__(self) -> None:
        if not (self.layers and self.actions and self._shapes_fit()):
            raise ValueError("its layers do not fit its slots and actions")

    def _shapes_fit(self) -> bool:
        width = len(self.slots)
        if not len(self.scaling.centre) == len(self.scaling.gain) == width:
            return False
        for weights, biases in self.layers:
            if weights.shape != (width, len(biases)):
                return False
            width = len(biases)
        if self.continuous:
            return width == 2
        return max(self.actions) < width <= _MOST_OUTPUTS

    def inputs(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.float32]:
        """Give all that the network reads of these observations, before scaling."""
        return observations[:, context.columns(self.slots)]

    def act(self, observations: NDArray[np.float32], context: Context) -> NDArray[np.int64]:
        """Choose an action for each row."""
        # In float64, so that a row's action does not depend on the rounding of the batch that it is in.
        values: Matrix = self.scaling(self.inputs(observations, context)).astype(np.float64)
        for weights, biases in self.layers[:-1]:
            values = np.tanh(values @ weights + biases)
        weights, biases = self.layers[-1]
        outputs = values @ weights + biases
        if self.continuous:
            return context.task.kind.continuous_numbers(np.tanh(outputs), len(outputs))
        actions = np.array(self.actions, np.int64)
        return np.asarray(actions[outputs[:, actions].argmax(axis=1)])
