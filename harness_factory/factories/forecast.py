"""A cheap forecast of any harness's regret, from the tables of regret by market state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness_factory.factories.experience import FOLDS, StateTable
from harness_factory.language import Harness


@dataclass(frozen=True)
class Outlook:
    regret: float
    state: StateTable | None
    """The shown state that earns it; ``None`` if a constant action does."""


class Forecast:
    """Supposes that an agent picks its action from the one most telling state that it is shown.

    Choices are scored on folds that did not make them, and a state's gain counts only beyond its standard
    error, so that the best of many noisy tables does not look like a finding.
    """

    def __init__(self, states: Sequence[StateTable]) -> None:
        self.states = states
        self._regrets: dict[tuple[int, tuple[int, ...]], NDArray[np.float64]] = {}

    def _by_fold(self, number: int, actions: tuple[int, ...]) -> NDArray[np.float64]:
        """Of state ``number``; -1 is no state at all."""
        if (number, actions) not in self._regrets:
            self._regrets[number, actions] = self.states[number].held_out_regrets(actions, seen=number >= 0)
        return self._regrets[number, actions]

    def of(self, harness: Harness) -> Outlook:
        if not self.states:
            return Outlook(0.0, None)
        blind = self._by_fold(-1, harness.actions)
        best = Outlook(float(blind.mean()), None)
        for number, state in enumerate(self.states):
            if state.feature in harness.features and state.lookback in (None, harness.lookback):
                gains = blind - self._by_fold(number, harness.actions)
                regret = float(blind.mean() - gains.mean() + gains.std(ddof=1) / np.sqrt(FOLDS))
                if regret < best.regret:
                    best = Outlook(regret, state)
        return best
