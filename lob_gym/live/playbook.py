"""All of a policy that a live trader runs, and what that needs of a feed."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lob_gym.data.layout import NS
from lob_gym.evaluation import Agent
from lob_gym.features import forecast
from lob_gym.features.built_in import FORECAST, VOLUME
from lob_gym.features.expressions import STREAMS, Term
from lob_gym.features.feature import Feature
from lob_gym.features.states import Signal
from lob_gym.sim import Task, View

_DEEP_LEVELS = 5
_LEVELS_READ = {"DEPTH": _DEEP_LEVELS, "GAP": 2}
_DECAYS_TO_WARM = 3
"""After so many of its times, a stream lacks a twentieth of what it would have had from earlier events."""


class Needs(NamedTuple):
    """What a policy reads of a feed.

    Attributes:
        levels: How many levels of each side of the book.
        trades: Whether it reads trades.
        order_events: Whether it reads single orders, as a level's net change does not show those that came and went.
        own_features: The names of the features whose values the user must give.
        warm_ns: How long the feed must have run for the features to have their usual values.
        warm_events: How many events it must have had for that.
    """

    levels: int
    trades: bool
    order_events: bool
    own_features: tuple[str, ...]
    warm_ns: int
    warm_events: int


@dataclass(frozen=True)
class Playbook:
    """An agent, the view that it acts through, and its task.

    Attributes:
        agent: Who decides.
        view: What the agent sees and may do, and the guards. It is fitted to the task.
        task: The contract, the fees, and the latency that is assumed while the venue acknowledges nothing.
        models: For each fitted feature, its models in order, each after the time since the epoch at which its data
            ended.
    """

    agent: Agent
    view: View
    task: Task
    models: Mapping[str, Sequence[tuple[int, Any]]] = field(default_factory=dict)

    def model_at(self, name: str, time_ns: int) -> Any:
        """Give a fitted feature's latest model whose data had ended before a time, or ``None``."""
        timeline = self.models.get(name, ())
        count = bisect.bisect_left([end_ns for end_ns, _ in timeline], time_ns)
        return timeline[count - 1][1] if count else None

    @functools.cached_property
    def views(self) -> list[View]:
        """The agent's view, and that of each model of a feature of its state."""
        views = [self.view]
        for feature in self.view.shown_features:
            if not feature.by_event:
                views += [model.reads.on(self.task) for _, model in self.models.get(feature.name, ())]
        return views

    @functools.cached_property
    def features(self) -> list[tuple[Feature, int]]:
        """Each feature that follows from the market alone and is read, with its lookback."""
        read = [(feature, view.lookback) for view in self.views for feature in view.used_features]
        return [(feature, lookback) for feature, lookback in read if feature.by_event]

    @property
    def has_forecast(self) -> bool:
        """Whether it reads the mid's forecast."""
        return any(feature.fitted and feature.name == FORECAST for feature, _ in self.features)

    @functools.cached_property
    def signals(self) -> list[tuple[Feature, int]]:
        """The built-in features that it reads, each with its lookback. Those of the forecast come first."""
        signals = list(forecast.SIGNALS) if self.has_forecast else []
        return signals + [entry for entry in self.features if isinstance(entry[0].compute, Signal)]

    @functools.cached_property
    def terms(self) -> list[Term]:
        """The terms that it reads. Those of the forecast come first."""
        terms = list(forecast.READ_TERMS) if self.has_forecast else []
        for feature, _ in self.features:
            terms += [term for expression in feature.expressions for term in expression.terms]
        return terms

    @functools.cached_property
    def own_features(self) -> list[Feature]:
        """The user's features that it reads. They are functions of a whole tape, so their values must be given."""
        own = [feature for feature, _ in self.features if feature.compute]
        return list(dict.fromkeys(feature for feature in own if not isinstance(feature.compute, Signal)))

    @property
    def reads_lots(self) -> bool:
        """Whether any of its features is scaled by the instrument's lot."""
        return self.has_forecast or any(feature.name == "TRADE_FLOW" for feature, _ in self.signals)

    @functools.cached_property
    def needs(self) -> Needs:
        """What it reads of a feed."""
        signals = [feature for feature, _ in self.signals]
        levels = [view.levels for view in self.views]
        levels += [_DEEP_LEVELS for feature in signals if feature.name == "IMBALANCE"]
        levels += [_LEVELS_READ.get(term.source, 1) for term in self.terms]
        seconds = [term.seconds * (_DECAYS_TO_WARM if term.source in STREAMS else 1) for term in self.terms]
        if VOLUME in signals:
            seconds.append(60)
        lookbacks = [lookback for feature, lookback in self.signals if feature.windowed]
        reads_trades = any(term.about.of_trades for term in self.terms) or self.task.kind.follows_volume
        return Needs(
            levels=max(levels),
            trades=reads_trades or any(feature.needs == "trades" for feature in signals),
            order_events=any(feature.needs == "order ids" for feature in signals),
            own_features=tuple(feature.name for feature in self.own_features),
            warm_ns=round(max(seconds, default=0) * NS),
            warm_events=max([self.view.events, *lookbacks]),
        )
