"""Fits the models of a view's fitted features, each on data before the span on which it is shown."""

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
from baselines.feature_models.expanding_fits import DatedFit, ExpandingFits, FeatureModel
from baselines.feature_models.microprice import fit_microprice
from baselines.feature_models.mid_forecast import fit_mid_forecast
from baselines.learners.trees import TreeTrainer
from baselines.spans import spans_of
from lob_gym import DataError, Market, SettingError, Simulator, Task, View
from lob_gym.evaluation import spread_episodes
from lob_gym.evaluation.sampling import thinned
from lob_gym.features.built_in import ADVICE, FORECAST, MICRO
from lob_gym.sim import Records
from lob_gym.sim.branching import STATES_AN_EPISODE

MOST_STARTS = 10_000
_FEWEST_STARTS = 100
_STATES = 50_000
"""From about this many, the default learner rolls out every action."""
_PARENT_STATES = 16_000
"""The same where actions have quantities, which multiply the rollouts from each state."""
_QUOTING_STARTS = 200
"""A market maker's episodes last to their end, and each passes through many states."""
_MANY_DECISIONS = 60
"""Beyond this many, rollouts get fewer as they get longer."""
_STARTS_TO_FIND_CUTS = 2_000
_CACHE_SIZE = 32
_FITS: dict[str, Callable[[TreeTrainer, View], FeatureModel]] = {
    ADVICE: fit_advice,
    MICRO: fit_microprice,
    FORECAST: fit_mid_forecast,
}

_train_fits: LRUCache[object, ExpandingFits] = LRUCache(_CACHE_SIZE)
"""It lets many environments on the same data fit once."""


def starts_to_learn_from(task: Task) -> int:
    """Give the number of start times on which the default learner is trained. Each gives a buy and a sell."""
    if task.kind.side_count > 1:
        return _QUOTING_STARTS
    states = _PARENT_STATES if task.kind.quantities else _STATES
    starts = states // 2 // min(task.decisions, STATES_AN_EPISODE)
    starts_if_long = starts * _MANY_DECISIONS // task.decisions
    return max(_FEWEST_STARTS, min(MOST_STARTS, starts, starts_if_long))


def model_key(name: str, view: View) -> tuple[object, ...]:
    """Give all of a view that the model of the fitted feature with this name depends on."""
    if name == ADVICE:
        return name, view.actions, view.fallback
    return (name,)


@dataclass(frozen=True)
class FittingData:
    """Episodes of a market, on which models are fitted.

    Attributes:
        simulator: The market and the task.
        episodes: Those to learn from, in time order.
        seed: For every draw that a fit makes.
    """

    simulator: Simulator
    episodes: Records
    seed: int

    @functools.cached_property
    def fitter(self) -> TreeTrainer:
        """What trains the default learner, on as many of the episodes as give enough states."""
        episodes_wanted = 2 * starts_to_learn_from(self.simulator.task)
        every = 1 + (len(self.episodes) - 1) // episodes_wanted
        return TreeTrainer(self.simulator, thinned(self.episodes, max(1, every)), self.seed)

    def for_later(self, view: View) -> View:
        """Make a view ready to play on later data: each feature model that it lacks is fitted on all of this."""
        models = {name: view.feature_models.get(name) or self._fit(name, view).model for name in view.fitted}
        return dataclasses.replace(view, feature_models=models)

    def for_here(self, view: View) -> View:
        """Make a view ready to play on this data: each time gets models fitted on the quarters that have ended."""
        return with_feature_models(view, [self.chain(name, view, later=False) for name in view.fitted])

    def chain(self, name: str, view: View, here: bool = True, later: bool = True) -> ExpandingFits:
        """Fit one feature's models on an expanding window.

        Args:
            name: The fitted feature's name.
            view: The view that uses it.
            here: Whether to fit up to the end of each of the first three quarters, for playing on this data.
            later: Whether to fit on all of this data, for playing on later data.

        Returns:
            The models, with the times after which each may be shown.
        """
        windows = []
        if here:
            windows.extend(self._earlier_windows)
        if later:
            windows.append(self)
        fits = tuple(window._fit(name, view) for window in windows)
        return ExpandingFits(name, spans_of(self.simulator.market), fits)

    def parts(self, count: int) -> list[tuple[float, Self]]:
        """Make ``count`` evenly spaced cuts, and give the ``Market.progress`` of each with the data before it."""
        try:
            return [(cut, self._take_before(cut)) for cut in self._find_cuts(count)]
        except DataError as error:
            raise DataError(
                f"agents are first trained on 1/{count + 1} of the data before the test split, which is too little. "
                f"With that as its train split, {error}"
            ) from None

    def _find_cuts(self, count: int) -> list[float]:
        progress = self.simulator.market.progress(spread_episodes(self.simulator, _STARTS_TO_FIND_CUTS))
        return list(np.quantile(progress, np.arange(1, count + 1) / (count + 1)).tolist())

    def _take_before(self, cut: float) -> Self:
        simulator = self.simulator.on(self.simulator.market.between(0, cut))
        episodes = spread_episodes(simulator, max(1, len(self.episodes) // 2), self.seed)
        return dataclasses.replace(self, simulator=simulator, episodes=episodes)

    @functools.cached_property
    def _earlier_windows(self) -> list[Self]:
        """The first quarter, half and three quarters of this data."""
        windows = []
        for cut in self._find_cuts(3):
            with contextlib.suppress(DataError):  # too short for an episode, or for a fit of reaction
                windows.append(self._take_before(cut))
        return windows

    @functools.cached_property
    def _fits(self) -> LRUCache[object, DatedFit]:
        return LRUCache(_CACHE_SIZE)

    def _fit(self, name: str, view: View) -> DatedFit:
        """Fit one feature's model on all of this data, unless that has been done."""
        key = model_key(name, view)
        if key not in self._fits:
            segments = self.simulator.market.segments
            date, until_ns = max((segment.tape.info.date, segment.until_ns) for segment in segments)
            self._fits[key] = DatedFit(date, until_ns, _FITS[name](self.fitter, view))
        return self._fits[key]


def with_feature_models(view: View, models: Iterable[ExpandingFits]) -> View:
    """Give a view these feature models, in place of any that it has."""
    return dataclasses.replace(view, feature_models={fits.feature: fits for fits in models})


def fitted_on_train(view: View, simulator: Simulator) -> View:
    """Make a view ready to play on a simulator's split. If it lacks feature models, they are fitted on train."""
    if set(view.fitted) <= view.feature_models.keys():
        return view
    split = simulator.market.split
    models = fit_models_on_train(view, simulator, here=split in ("train", "all"), later=split != "train")
    return with_feature_models(view, models)


def fit_models_on_train(
    view: View, simulator: Simulator, here: bool = True, later: bool = True
) -> tuple[ExpandingFits, ...]:
    """Fit the models of each of a view's fitted features on the train split.

    Args:
        view: The view that uses them.
        simulator: The task, on any split of the dataset.
        here: Whether they will be played on the train split.
        later: Whether they will be played on later data.

    Returns:
        The models of each feature.

    Raises:
        SettingError: If the train split is too short to fit on.
    """
    if not view.fitted:
        return ()
    try:
        train = Simulator(Market(simulator.market.dataset, "train"), simulator.task)
    except DataError as error:
        raise SettingError(f"{view.fitted[0]} must be fitted on the train split, but {error}") from None
    data = FittingData(train, spread_episodes(train, starts_to_learn_from(train.task)), 0)
    data_key = tuple(
        (segment.tape.info, segment.tape.digest, segment.from_ns, segment.until_ns)
        for segment in train.market.segments
    )
    models = []
    for name in view.fitted:
        key = (data_key, train.market.is_panel, train.task, model_key(name, view), here, later)
        if key not in _train_fits:
            _train_fits[key] = data.chain(name, view, here, later)
        if not _train_fits[key].links:
            raise SettingError(
                f"{name} cannot be shown on the train split of {train.market.label}: no earlier part of it is long "
                "enough to fit on. Give more data, or a shorter horizon"
            )
        models.append(_train_fits[key])
    return tuple(models)
