"""The model behind ``ADVICE``: what each action should cost above the best."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.trees import Advantages, Fitter
from lob_gym import Action, Simulator, Task, View
from lob_gym.data import Tape
from lob_gym.features.expressions import STREAMS
from lob_gym.features.registry import ADVICE
from lob_gym.sim import BUILT_IN, Quantity, Records
from lob_gym.sim.branching import SCHEDULED
from lob_gym.tasks.grades import nearest_named
from lob_gym.tasks.parent_order import PARENT_ORDER
from lob_gym.tasks.slots import SLOT_BOUND

_TELLING = (
    *("SPREAD", "IMBALANCE", "MICROPRICE", "VOLATILITY", "TRADE_FLOW"),
    *(f"SCALES({stream})" for stream in STREAMS),
    *("SAME.GAP", "OPPOSITE.GAP"),
)
_LEVELS, _LOOKBACK = 5, 50


def telling_features(tapes: Sequence[Tape]) -> tuple[str, ...]:
    """What ``ADVICE`` reads, on these tapes."""
    return tuple(feature.name for feature in BUILT_IN.named(_TELLING) if feature.works_on(tapes))


def _reading(features: tuple[str, ...]) -> View:
    return View(_LEVELS, _LOOKBACK, features=features, known=BUILT_IN)


@dataclass(frozen=True)
class Advice:
    """The default learner on a wide view of its own, whatever the agent is shown."""

    features: tuple[str, ...]
    model: Advantages
    kind: Literal["advice"] = "advice"
    feature: ClassVar[str] = ADVICE

    def __post_init__(self) -> None:
        if self.reads.fitted or (self.model.others and self.model.slots != self.reads.shown):
            raise ValueError("its model does not fit the features that it reads")

    @property
    def reads(self) -> View:
        view = _reading(self.features)
        return view.on(Task(parent=True)) if PARENT_ORDER.slot_names[0] in self.model.slots else view

    def __call__(
        self, rows: NDArray[np.float32], states: Records, simulator: Simulator
    ) -> NDArray[np.floating]:
        """An action that is forbidden, or no different from the base, is given the base's cost.

        For a parent order, each price and then each quantity is given the cost of the best action that has it.
        """
        gains = self._by_part(rows, states, simulator.task) if simulator.task.parent else self.model(rows)
        gains = np.nan_to_num(gains, neginf=0.0)
        return np.asarray(np.minimum((gains.max(axis=1, keepdims=True) - gains) * rows[:, 1:2], SLOT_BOUND))

    def _by_part(self, rows: NDArray[np.float32], states: Records, task: Task) -> NDArray[np.float64]:
        """A schedule counts as the named action that is nearest to what it would play."""
        gains, found = np.full((len(rows), SCHEDULED + 1), -np.inf), self.model(rows)
        gains[:, : found.shape[1]] = found
        if schedule := self.model.schedule:
            allowed = sorted({Quantity.ALL, *(Quantity(one // len(Action)) for one in self.model.others)})
            left = np.maximum(np.rint(rows[:, 0].astype(np.float64) * task.decisions), 1)
            named = (
                np.arange(len(rows)),
                nearest_named(
                    task.kind.follow_schedule(schedule, states["own"], task.decisions), left, allowed
                ),
            )
            gains[named] = np.maximum(gains[named], gains[:, SCHEDULED])
        table = gains[:, :SCHEDULED].reshape(len(rows), len(Quantity), len(Action))
        return np.hstack([table.max(axis=1), table.max(axis=2)])


def fit_advice(fitter: Fitter, view: View) -> Advice:
    features = telling_features(fitter.simulator.market.tapes)
    view = view.on(fitter.simulator.task)
    # Guards keep their own window, so the model is fitted without them.
    wide = dataclasses.replace(_reading(features), actions=view.actions, fallback=view.fallback)
    return Advice(features, fitter.fit(wide))
