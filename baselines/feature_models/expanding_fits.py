"""Chains of the models behind fitted features, so that each is shown only after the data that it saw."""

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
from baselines.feature_models.mid_forecast import MidForecast
from baselines.spans import Span, day_of
from lob_gym import Market, SettingError, Simulator, View
from lob_gym.data import Tape
from lob_gym.features.registry import ADVICE, FORECAST, MICRO, cached_column
from lob_gym.sim import BUILT_IN, Quantity, Records

_NEVER = 2**62

Fitted: TypeAlias = Annotated[Advice | MicroPrice | MidForecast, Field(discriminator="kind")]


@dataclass(frozen=True)
class DatedFit:
    """A model, and the date and time at which its data ends."""

    date: str
    until_ns: int
    model: Fitted

    def __post_init__(self) -> None:
        if abs(self.until_ns) >= _NEVER:
            raise ValueError("its time is out of range")


@dataclass(frozen=True)
class ExpandingFits:
    """One feature's models, fitted on ever more of some data. It cannot look ahead, wherever it is played.

    An episode gets the latest model whose data had ended when it began. Before the first, slots are 0. For the
    mid's forecast, each event gets the latest whose data had ended before it.
    """

    feature: str
    spans: tuple[Span, ...]
    """All of that data."""
    links: tuple[DatedFit, ...]

    def __post_init__(self) -> None:
        if self.feature not in (ADVICE, MICRO, FORECAST) or any(
            one.model.feature != self.feature for one in self.links
        ):
            raise ValueError("its models are not of its feature")
        if (ends := [(link.date, link.until_ns) for link in self.links]) != sorted(ends) or not self.spans:
            raise ValueError("its models must be in time order, with the data that they saw")

    @functools.cached_property
    def _models(self) -> list[Advice | MicroPrice]:
        return [link.model for link in self.links if not isinstance(link.model, MidForecast)]

    @functools.cached_property
    def reads(self) -> View:
        """What any of its models reads: an early one may have seen no trades."""
        views = [model.reads for model in self._models] or [View(1, known=BUILT_IN)]
        features = dict.fromkeys(name for view in views for name in view.features)
        return dataclasses.replace(views[-1], features=tuple(features))

    @functools.cached_property
    def _columns(self) -> list[list[int]]:
        return [[self.reads.shown.index(name) for name in model.reads.shown] for model in self._models]

    @functools.cached_property
    def _times(self) -> str:
        return repr((self.spans, [(link.date, link.until_ns) for link in self.links]))

    def _ends_on(self, tape: Tape) -> list[int]:
        """For each link, the time on that tape's clock after which its model may be shown."""
        day, date = Span(day=day_of(tape), from_ns=0, until_ns=0), tape.info.date
        if not any(span.day == day.day or (span.date and day.date) for span in self.spans):
            return [-_NEVER] * len(self.links)  # another synthetic market has no time in common
        return [
            link.until_ns if link.date == date else _NEVER if link.date > date else -_NEVER
            for link in self.links
        ]

    def _ends_ns(self, market: Market) -> NDArray[np.int64]:
        """[tape, link]."""
        known = _ENDS.setdefault(market, {})
        if (key := self._times) not in known:
            known[key] = np.array([self._ends_on(tape) for tape in market.tapes], np.int64)
        return known[key]

    def column(self, tape: Tape) -> NDArray[np.float32]:
        models = [link.model for link in self.links if isinstance(link.model, MidForecast)]
        firsts = [*map(tape.count_until, self._ends_on(tape)), len(tape)]

        def compute() -> NDArray[np.float32]:
            out = np.zeros((len(tape), 1), np.float32)
            for model, (first, end) in zip(models, itertools.pairwise(firsts), strict=True):
                if first < end:
                    out[first:end] = model.values(tape, slice(first, end))
            return out

        return cached_column(tape, (*firsts, *(model.key for model in models)), compute, fitted=True)

    def require_earlier_than(self, market: Market) -> None:
        """Refuse a market on which none of its models could ever be shown."""
        if not ([segment.until_ns for segment in market.segments] > self._ends_ns(market).T).any():
            raise SettingError(
                f"{self.feature} was fitted on data that is not earlier than the {market.split!r} split of "
                f"{market.label}, so it would look ahead; give it later data"
            )

    def __call__(
        self, rows: NDArray[np.float32], states: Records, simulator: Simulator
    ) -> NDArray[np.floating]:
        quantities = len(Quantity) * (simulator.task.parent and self.feature == ADVICE)
        out = np.zeros((len(rows), len(BUILT_IN.menu[self.feature].slots) + quantities))
        ends_ns = self._ends_ns(simulator.market)[states["tape"]]
        latest = (ends_ns < states["start_ns"][:, None]).sum(axis=1) - 1
        for number in np.unique(latest[latest >= 0]).tolist():
            now = latest == number
            out[now] = self._models[number](rows[now][:, self._columns[number]], states[now], simulator)
        return out


_ENDS: WeakKeyDictionary[Market, dict[str, NDArray[np.int64]]] = WeakKeyDictionary()
