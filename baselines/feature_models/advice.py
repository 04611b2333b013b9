"""The model behind the feature ``ADVICE``: what each action should cost above the best."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from baselines.learners.advantages import TreePolicy
from baselines.learners.regression import Matrix
from baselines.learners.trees import TreeTrainer
from lob_gym import Simulator, Task, View
from lob_gym.data import Tape
from lob_gym.features.built_in import ADVICE
from lob_gym.features.expressions import STREAMS
from lob_gym.sim import BUILT_IN, Quantity, Records
from lob_gym.sim.branching import SCHEDULED
from lob_gym.tasks import KINDS
from lob_gym.tasks.actions import PRICE_COUNT, QUANTITY_COUNT
from lob_gym.tasks.grades import nearest_named
from lob_gym.tasks.slots import OWN_NAMES, SLOT_BOUND

_FEATURES = (
    "SPREAD",
    "IMBALANCE",
    "MICROPRICE",
    "VOLATILITY",
    "TRADE_FLOW",
    *(f"SCALES({stream})" for stream in STREAMS),
    "SAME.GAP",
    "OPPOSITE.GAP",
)
_LEVELS = 5
_LOOKBACK = 50
_TIME_LEFT = OWN_NAMES.index("time_left")
_QUANTITY_LEFT = OWN_NAMES.index("quantity_left")


@dataclass(frozen=True)
class Advice:
    """The default learner, on a wide view of its own, whatever the agent is shown.

    Attributes:
        features: The names of the features that it reads.
        model: The trained learner.
        kind: What a saved file calls this class.
    """

    features: tuple[str, ...]
    model: TreePolicy
    kind: Literal["advice"] = "advice"
    feature: ClassVar[str] = ADVICE

    def __post_init__(self) -> None:
        view = self.reads
        layouts = [kind.with_own_slots(view.shown) for kind in KINDS]
        if view.fitted or (self.model.others and self.model.slots not in layouts):
            raise ValueError("its model does not fit the features that it reads")

    @property
    def reads(self) -> View:
        """The view whose observations are its inputs, once that has been fitted to the task."""
        return _make_view(self.features)

    def __call__(
        self, rows: NDArray[np.float32], states: Records, simulator: Simulator
    ) -> NDArray[np.floating]:
        """Predict for an observer, which is given one fit alone when it plays only later data."""
        return self.predict(rows, states, simulator.task)

    def predict(self, rows: NDArray[np.float32], states: Records, task: Task) -> NDArray[np.floating]:
        """Give each price, and then each of the task's quantities, the extra cost of the best action that has it.

        An action that is forbidden, or no different from the base, is given the base's cost.
        """
        gains = self.model.predict_gains(rows)
        if task.kind.quantities:
            gains = self._reduce_to_prices_and_quantities(gains, rows, states, task)
        gains = np.nan_to_num(gains, neginf=0.0)
        costs_per_unit = gains.max(axis=1, keepdims=True) - gains
        return np.asarray(np.minimum(costs_per_unit * rows[:, _QUANTITY_LEFT, None], SLOT_BOUND))

    def _reduce_to_prices_and_quantities(
        self, gains: Matrix, rows: NDArray[np.float32], states: Records, task: Task
    ) -> Matrix:
        """From each action's gain, give the best gain of each price and then that of each quantity."""
        padded = np.full((len(rows), SCHEDULED + 1), -np.inf)
        padded[:, : gains.shape[1]] = gains
        if self.model.schedule:
            # The schedule counts as the named action that is nearest to what it would play.
            scheduled = task.kind.follow_schedule(self.model.schedule, states["own"], task)
            decisions_left = np.maximum(task.decisions_left(rows[:, _TIME_LEFT]), 1).astype(np.float64)
            quantities = {Quantity(action // PRICE_COUNT) for action in self.model.others}
            nearest = nearest_named(scheduled, decisions_left, sorted({Quantity.ALL, *quantities}))
            cells = (np.arange(len(rows)), nearest)
            padded[cells] = np.maximum(padded[cells], padded[:, SCHEDULED])
        table = padded[:, :SCHEDULED].reshape(len(rows), QUANTITY_COUNT, PRICE_COUNT)
        return np.hstack([table.max(axis=1), table.max(axis=2)])


def fit_advice(fitter: TreeTrainer, view: View) -> Advice:
    """Fit the model on a fitter's episodes, for the actions and the fallback of a view."""
    features = _list_usable_features(fitter.simulator.market.tapes)
    view = view.on(fitter.simulator.task)
    # Guards keep their own window, so the model is fitted without them.
    wide_view = dataclasses.replace(_make_view(features), actions=view.actions, fallback=view.fallback)
    model = fitter.fit(wide_view)
    assert isinstance(model, TreePolicy)  # a market maker has no advice
    return Advice(features, model)


def _list_usable_features(tapes: Sequence[Tape]) -> tuple[str, ...]:
    return tuple(feature.name for feature in BUILT_IN.named(_FEATURES) if feature.works_on(tapes))


def _make_view(features: tuple[str, ...]) -> View:
    return View(_LEVELS, _LOOKBACK, features=features, known=BUILT_IN)
