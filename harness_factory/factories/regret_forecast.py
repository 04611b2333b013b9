"""A cheap forecast of any harness's regret, from the tables of regret by market state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness_factory.factories.experience import FOLDS, StateTable
from harness_factory.language import Harness

_NO_STATE = -1
"""It stands for a table's number where no state is seen. Every table then gives the same, so the last is used."""


@dataclass(frozen=True)
class Outlook:
    """The forecast for one harness.

    Attributes:
        regret: The mean regret that is expected of it.
        state: The table of the shown state that achieves that; ``None`` if a constant action does.
    """

    regret: float
    state: StateTable | None


class RegretForecast:
    """Supposes that an agent picks its action from the one most informative state that it is shown.

    Choices are scored on folds that did not make them, and a state's gain counts only beyond its standard
    error, so that the best of many noisy tables does not look like a finding.

    Args:
        states: The table of each market state that may be used.
    """

    def __init__(self, states: Sequence[StateTable]) -> None:
        self.states = states
        self._regrets_by_fold: dict[tuple[int, tuple[int, ...]], NDArray[np.float64]] = {}

    def predict(self, harness: Harness) -> Outlook:
        """Forecast a harness's regret, and say which state it comes from."""
        if not self.states:
            return Outlook(0.0, None)
        actions = harness.actions
        blind_regrets = self._score_folds(_NO_STATE, actions)
        best = Outlook(float(blind_regrets.mean()), None)
        for number, state in enumerate(self.states):
            if state.feature in harness.features and state.lookback in (None, harness.lookback):
                gains = blind_regrets - self._score_folds(number, actions)
                error = gains.std(ddof=1) / np.sqrt(FOLDS)
                regret = float(blind_regrets.mean() - gains.mean() + error)
                if regret < best.regret:
                    best = Outlook(regret, state)
        return best

    def predict_regret(self, harness: Harness) -> float:
        """Forecast only a harness's regret."""
        return self.predict(harness).regret

    def _score_folds(self, number: int, actions: tuple[int, ...]) -> NDArray[np.float64]:
        """Give each fold's regret when these actions are chosen by the state with this number."""
        key = (number, actions)
        if key not in self._regrets_by_fold:
            table = self.states[number]
            self._regrets_by_fold[key] = table.held_out_regrets(actions, seen=number != _NO_STATE)
        return self._regrets_by_fold[key]
