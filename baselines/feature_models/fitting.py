"""Fits a view's calculators, each on data before the span on which it is shown."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from cachetools import LRUCache

from baselines.feature_models.advice import fit_advice
from baselines.feature_models.expanding_fits import DatedFit, ExpandingFits, Fitted
from baselines.feature_models.microprice import fit_microprice
from baselines.feature_models.mid_forecast import fit_mid_forecast
from baselines.learners.trees import Fitter
from baselines.spans import spans_of
from lob_gym import DataError, Market, SettingError, Simulator, Task, View
from lob_gym.evaluation import spread_episodes
from lob_gym.evaluation.sampling import thinned
from lob_gym.features.registry import ADVICE, FORECAST, MICRO
from lob_gym.sim import Records
from lob_gym.sim.branching import STATES_AN_EPISODE

MOST_STARTS = 10_000
_TIMES, _STATES = 2_000, 50_000
_PARENT_STATES = 16_000
_KEPT = 32
_FITS: dict[str, Callable[[Fitter, View], Fitted]] = {
    ADVICE: fit_advice,
    MICRO: fit_microprice,
    FORECAST: fit_mid_forecast,
}


def starts_to_learn_from(task: Task) -> int:
    """For the default learner. With a parent order or very many decisions, rollouts are long, and so fewer."""
    starts = (_PARENT_STATES if task.parent else _STATES) // 2 // min(task.decisions, STATES_AN_EPISODE)
    return max(100, min(MOST_STARTS, starts, starts * 60 // task.decisions))


def model_key(name: str, view: View) -> tuple[object, ...]:
    """All of a view that a fitted feature's model depends on."""
    return (name, view.actions, view.fallback) if name == ADVICE else (name,)


@dataclass(frozen=True)
class FittingData:
    """Episodes of a market, on which models are fitted."""

    simulator: Simulator
    episodes: Records
    seed: int

    def for_later(self, view: View) -> View:
        """The view, for playing on later data: the calculators that it lacks are fitted on all of this."""
        found = {name: view.feature_models.get(name) or self._link(name, view).model for name in view.fitted}
        return dataclasses.replace(view, feature_models=found)

    def for_here(self, view: View) -> View:
        """The view, for playing on this data: at each time, calculators are fitted on the quarters that have ended."""
        return with_chains(view, [self.chain(name, view, later=False) for name in view.fitted])

    def chain(self, name: str, view: View, here: bool = True, later: bool = True) -> ExpandingFits:
        """A fitted feature's models for playing on this data, on later data, or on both."""
        parts = [*(self._quarters if here else ()), *([self] if later else ())]
        return ExpandingFits(
            name, spans_of(self.simulator.market), tuple(part._link(name, view) for part in parts)
        )

    def parts(self, count: int) -> list[tuple[float, Self]]:
        """Cut into ``count + 1`` even parts: the ``Market.progress`` of each cut, with the data before it."""
        try:
            return [(cut, self._before(cut)) for cut in self._cuts(count)]
        except DataError as error:
            raise DataError(
                f"agents are first trained on 1/{count + 1} of the data before the test split, which is too little. "
                f"With that as its train split, {error}"
            ) from None

    def _cuts(self, count: int) -> list[float]:
        times = self.simulator.market.progress(spread_episodes(self.simulator, _TIMES))
        return list(np.quantile(times, np.arange(1, count + 1) / (count + 1)).tolist())

    def _before(self, cut: float) -> Self:
        simulator = self.simulator.on(self.simulator.market.between(0, cut))
        episodes = spread_episodes(simulator, max(1, len(self.episodes) // 2), self.seed)
        return dataclasses.replace(self, simulator=simulator, episodes=episodes)

    @functools.cached_property
    def _quarters(self) -> list[Self]:
        found = []
        for cut in self._cuts(3):
            with contextlib.suppress(DataError):  # too short for an episode, or for a fit of reaction
                found.append(self._before(cut))
        return found

    @functools.cached_property
    def fitter(self) -> Fitter:
        """Of the default learner, on as many of the episodes as give enough states."""
        every = 1 + (len(self.episodes) - 1) // (2 * starts_to_learn_from(self.simulator.task))
        return Fitter(self.simulator, thinned(self.episodes, max(1, every)), self.seed)

    @functools.cached_property
    def _links(self) -> LRUCache[object, DatedFit]:
        return LRUCache(_KEPT)

    def _link(self, name: str, view: View) -> DatedFit:
        if (key := model_key(name, view)) not in self._links:
            end = max((one.tape.info.date, one.until_ns) for one in self.simulator.market.segments)
            self._links[key] = DatedFit(*end, _FITS[name](self.fitter, view))
        return self._links[key]


def with_chains(view: View, chains: Iterable[ExpandingFits]) -> View:
    return dataclasses.replace(view, feature_models={chain.feature: chain for chain in chains})


def fitted_on_train(view: View, simulator: Simulator) -> View:
    """The view, ready to be played on the simulator's split. If it lacks calculators, they are fitted on train."""
    if set(view.fitted) <= view.feature_models.keys():
        return view
    split = simulator.market.split
    return with_chains(view, train_chains(view, simulator, split in ("train", "all"), split != "train"))


_fitted: LRUCache[object, ExpandingFits] = LRUCache(_KEPT)
"""So that many environments on the same data fit once."""


def train_chains(
    view: View, simulator: Simulator, here: bool = True, later: bool = True
) -> tuple[ExpandingFits, ...]:
    """:meth:`FittingData.chain` of each fitted feature, on the train split of the simulator's dataset."""
    if not view.fitted:
        return ()
    try:
        train = Simulator(Market(simulator.market.dataset, "train"), simulator.task)
    except DataError as error:
        raise SettingError(f"{view.fitted[0]} must be fitted on the train split, but {error}") from None
    data, chains = FittingData(train, spread_episodes(train, starts_to_learn_from(train.task)), 0), []
    tapes = tuple(
        (one.tape.info, one.tape.digest, one.from_ns, one.until_ns) for one in train.market.segments
    )
    for name in view.fitted:
        if (key := (tapes, train.task, model_key(name, view), here, later)) not in _fitted:
            _fitted[key] = data.chain(name, view, here, later)
        if not _fitted[key].links:
            raise SettingError(
                f"{name} cannot be shown on the train split of {train.market.label}: no earlier part of it is long "
                "enough to fit on. Give more data, or a shorter horizon"
            )
        chains.append(_fitted[key])
    return tuple(chains)
