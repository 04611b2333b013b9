"""A fitted feature's models on an expanding window, each of which is shown only after the data that it saw."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from dataclasses import dataclass
from typing import Annotated, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from baselines.feature_models.advice import Advice
from baselines.feature_models.microprice import MicroPrice
from baselines.feature_models.mid_forecast import LinearForecast, MidForecast, PooledForecast
from baselines.spans import Span, day_of
from lob_gym import Market, SettingError, Simulator, View
from lob_gym.data import Tape
from lob_gym.data.builder.conventions import midnight_ns
from lob_gym.features.built_in import ADVICE, FORECAST, MICRO
from lob_gym.features.cache import cached_column
from lob_gym.live.replay import epoch_offset_ns
from lob_gym.sim import BUILT_IN, Records
from lob_gym.tasks import TaskKind

FeatureModel: TypeAlias = Annotated[
    Advice | MicroPrice | MidForecast | PooledForecast, Field(discriminator="kind")
]

_NEVER_NS = 2**62
"""It is after every time on a tape, and its negative is before every time."""
_ends_by_market: WeakKeyDictionary[Market, dict[str, NDArray[np.int64]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class DatedFit:
    """A feature model, and when the data that it saw ends.

    Attributes:
        date: The last day of that data.
        until_ns: Its end, on that day's clock.
        model: The feature model.
    """

    date: str
    until_ns: int
    model: FeatureModel

    def __post_init__(self) -> None:
        if abs(self.until_ns) >= _NEVER_NS:
            raise ValueError("its time is out of range")

    def find_end_ns(self, date: str) -> int:
        """Give the time, on the clock of this date, after which the model may be shown."""
        if self.date == date:
            return self.until_ns
        return _NEVER_NS if self.date > date else -_NEVER_NS


@dataclass(frozen=True)
class ExpandingFits:
    """One feature's models, fitted on ever more of some data. It cannot look ahead, wherever it is played.

    An episode gets the latest model whose data had ended when it began. Before the first, slots are 0. For the
    mid's forecast, each event gets the latest whose data had ended before it.

    Attributes:
        feature: The feature's name.
        spans: All of that data.
        links: The fits, in time order. Saved files know them by this name.
    """

    feature: str
    spans: tuple[Span, ...]
    links: tuple[DatedFit, ...]

    def __post_init__(self) -> None:
        has_other_models = any(fit.model.feature != self.feature for fit in self.links)
        if self.feature not in (ADVICE, MICRO, FORECAST) or has_other_models:
            raise ValueError("its models are not of its feature")
        ends = [(fit.date, fit.until_ns) for fit in self.links]
        if ends != sorted(ends) or not self.spans:
            raise ValueError("its models must be in time order, with the data that they saw")

    @functools.cached_property
    def reads(self) -> View:
        """The view of all that any of its models reads. They can differ, as an early one may have seen no trades."""
        views = [model.reads for model in self._state_models] or [View(1, known=BUILT_IN)]
        features = dict.fromkeys(name for view in views for name in view.features)
        return dataclasses.replace(views[-1], features=tuple(features))

    def __call__(
        self, rows: NDArray[np.float32], states: Records, simulator: Simulator
    ) -> NDArray[np.floating]:
        """Give the slots of a feature that depends on an agent's state, from observations of :attr:`reads`."""
        kind = simulator.task.kind
        slot_count = len(BUILT_IN.menu[self.feature].slots)
        if self.feature == ADVICE:
            slot_count += len(kind.advice_slots)
        values = np.zeros((len(rows), slot_count))

        ends_ns = self._find_ends_in_market(simulator.market)[states["tape"]]
        latest_fits = (ends_ns < states["start_ns"][:, None]).sum(axis=1) - 1
        for number in np.unique(latest_fits[latest_fits >= 0]).tolist():
            chosen = latest_fits == number
            inputs = rows[chosen][:, self._find_input_columns(kind)[number]]
            values[chosen] = self._state_models[number].predict(inputs, states[chosen], simulator.task)
        return values

    def column(self, tape: Tape) -> NDArray[np.float32]:
        """Give the values of a feature that depends on the tape alone, as [event, slot]."""
        models = [fit.model for fit in self.links if isinstance(fit.model, LinearForecast)]
        first_events = [tape.count_until(end_ns) for end_ns in self._find_ends_on_tape(tape)]
        bounds = [*first_events, len(tape)]

        def compute() -> NDArray[np.float32]:
            values = np.zeros((len(tape), 1), np.float32)
            for model, (first, end) in zip(models, itertools.pairwise(bounds), strict=True):
                if first < end:
                    values[first:end] = model.predict(tape, slice(first, end))
            return values

        cache_key = (*bounds, *(model.cache_key(tape.info) for model in models))
        return cached_column(tape, cache_key, compute, fitted=True)

    def timeline(self, timezone: str | None, tape: Tape | None = None) -> list[tuple[int, FeatureModel]]:
        """List its models for a live trader, each with the time since the epoch after which it may be shown.

        Args:
            timezone: That of the data that it was fitted on. If it is unknown, only the last model is given.
            tape: The recorded day that it will be fed, if any. Its models then change as they do in the simulator.
        """
        if tape is not None:
            ends_ns = [epoch_offset_ns(tape) + end_ns for end_ns in self._find_ends_on_tape(tape)]
            return [(end_ns, fit.model) for end_ns, fit in zip(ends_ns, self.links, strict=True)]
        shares_a_calendar = any(span.date for span in self.spans)
        if timezone is None or not shares_a_calendar or not all(fit.date for fit in self.links):
            return [(-1, fit.model) for fit in self.links[-1:]]
        return [(midnight_ns(fit.date, timezone) + fit.until_ns, fit.model) for fit in self.links]

    def require_earlier_than(self, market: Market) -> None:
        """Refuse a market on which none of its models could ever be shown."""
        segment_ends_ns = [segment.until_ns for segment in market.segments]
        if not (segment_ends_ns > self._find_ends_in_market(market).T).any():
            raise SettingError(
                f"{self.feature} was fitted on data that is not earlier than the {market.split!r} split of "
                f"{market.label}, so it would look ahead; give it later data"
            )

    @functools.cached_property
    def _state_models(self) -> list[Advice | MicroPrice]:
        return [fit.model for fit in self.links if not isinstance(fit.model, LinearForecast)]

    @functools.cached_property
    def _input_columns(self) -> dict[TaskKind, list[list[int]]]:
        return {}

    def _find_input_columns(self, kind: TaskKind) -> list[list[int]]:
        """Give, for each model, where its inputs are in an observation of :attr:`reads`."""
        if kind not in self._input_columns:
            observed = kind.with_own_slots(self.reads.shown)
            by_model = []
            for model in self._state_models:
                by_model.append([observed.index(name) for name in kind.with_own_slots(model.reads.shown)])
            self._input_columns[kind] = by_model
        return self._input_columns[kind]

    @functools.cached_property
    def _times_key(self) -> str:
        """All that decides when its models may be shown."""
        return repr((self.spans, [(fit.date, fit.until_ns) for fit in self.links]))

    def _find_ends_in_market(self, market: Market) -> NDArray[np.int64]:
        """Give the times after which each model may be shown, as [tape, fit]."""
        known = _ends_by_market.setdefault(market, {})
        if self._times_key not in known:
            ends_ns = [self._find_ends_on_tape(tape) for tape in market.tapes]
            known[self._times_key] = np.array(ends_ns, np.int64)
        return known[self._times_key]

    def _find_ends_on_tape(self, tape: Tape) -> list[int]:
        """Give, for each fit, the time on this tape's clock after which its model may be shown."""
        this_day = Span(day=day_of(tape), from_ns=0, until_ns=0)
        # Real days share a calendar. A synthetic day has no time in common with any other.
        shares_a_calendar = any(
            span.day == this_day.day or (span.date and this_day.date) for span in self.spans
        )
        if not shares_a_calendar:
            return [-_NEVER_NS] * len(self.links)
        return [fit.find_end_ns(tape.info.date) for fit in self.links]
