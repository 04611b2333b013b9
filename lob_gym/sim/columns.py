"""Tells the kernels where to find the values of features' slots, on each tape of a market."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np

from lob_gym.data import Tape
from lob_gym.data.layout import ASKS, BIDS
from lob_gym.features.cache import Column, on_disk
from lob_gym.features.expressions import Expression, Term
from lob_gym.features.feature import Feature
from lob_gym.features.formulas import OPERATOR_NUMBERS, TermSettings
from lob_gym.features.states import Series, series_column
from lob_gym.jit import Record
from lob_gym.sim.kernels.columns import COLUMN
from lob_gym.sim.market import Market
from lob_gym.sim.sizing import task_on
from lob_gym.sim.units import size_units
from lob_gym.sim.view import View
from lob_gym.tasks.task import Task

_MOST_BYTES_KEPT = 512 * 2**20
"""Of columns in memory, unless one tape alone needs more."""


class EventFeatureModel(Protocol):
    """The model behind a fitted feature that depends on the tape alone."""

    def column(self, tape: Tape) -> Column:
        """Give the values as [event, slot]."""


class Columns:
    """The addresses of some slots' columns. A tape's columns are computed only when it is bound.

    Args:
        market: Its tapes are read.
        task: Its size is the unit of an expression's quantities.
        view: It has the lookback, and the models of fitted features.
        slots: Each as its feature, and its number among that feature's slots.

    Attributes:
        records: ``COLUMN`` records, as [tape, slot]. A tape's row is valid once it has been bound.
        unbound: The numbers of the tapes that have not.
    """

    def __init__(self, market: Market, task: Task, view: View, slots: Sequence[tuple[Feature, int]]) -> None:
        tapes = market.tapes
        self._market = market
        self._tapes = tapes
        self._task = task
        self._slots = slots
        self._lookback = view.lookback
        self._models: dict[Feature, EventFeatureModel] = {
            feature: view.model_of(feature) for feature, _ in slots if feature.fitted
        }
        # Kernels read these by address, so they must outlive their stay in the cache.
        self._kept: dict[tuple[int, Feature | Series], Column] = {}
        self._bytes_kept = 0
        self.records = np.zeros((len(tapes), len(slots)), COLUMN)
        self.unbound = set(range(len(tapes)) if slots else ())

    def bind(self, tapes: Iterable[int]) -> None:
        """Compute the columns of the tapes with these numbers, unless that has been done."""
        for number in self.unbound.intersection(tapes):
            tape = self._tapes[number]
            order_size = size_units(task_on(self._market, tape, self._task).quantity, tape.info)
            for record, (feature, slot) in zip(self.records[number], self._slots, strict=True):
                if feature.expressions:
                    column_of = functools.partial(self._series_column, number)
                    point_at_expression(record, feature.expressions[slot], column_of, order_size)
                else:
                    point_at_slot(record, feature, slot, self._feature_column(number, feature))
            self.unbound.remove(number)

    def _feature_column(self, tape_number: int, feature: Feature) -> Column:
        key = (tape_number, feature)
        if key not in self._kept:
            tape = self._tapes[tape_number]
            model = self._models.get(feature)
            self._keep(key, model.column(tape) if model else feature.column(tape, self._lookback))
        return self._kept[key]

    def _series_column(self, tape_number: int, term: Term) -> Column:
        key = (tape_number, Series.of(term))
        if key not in self._kept:
            self._keep(key, series_column(self._tapes[tape_number], term))
        return self._kept[key]

    def _keep(self, key: tuple[int, Feature | Series], column: Column) -> None:
        """Keep a column alive. Past a bound it is kept on disk, so that memory does not grow with the tapes."""
        if not isinstance(column.base, np.memmap):
            self._bytes_kept += column.nbytes
            if self._bytes_kept > _MOST_BYTES_KEPT and key[0] != next(iter(self._kept), key)[0]:
                column = on_disk(column)
        self._kept[key] = column


def point_at_slot(record: Record, feature: Feature, slot: int, column: Column) -> None:
    """Make a ``COLUMN`` record read one slot of a feature from its column, which the caller keeps alive."""
    record["address"][0] = column[:, slot].ctypes.data
    record["stride"] = column.strides[0]
    record["directional"] = feature.slots[slot].directional


def point_at_expression(
    record: Record, expression: Expression, column_of: Callable[[Term], Column], order_size: int
) -> None:
    """Make a ``COLUMN`` record read an expression from its terms' columns, which the caller keeps alive."""
    record["operator"] = OPERATOR_NUMBERS[expression.operator]
    for place, term in enumerate(expression.terms):
        column = column_of(term)
        buyers_half, sellers_half = (BIDS, ASKS) if term.side == "SAME" else (ASKS, BIDS)
        record["address"][2 * place] = column[:, buyers_half].ctypes.data
        record["address"][2 * place + 1] = column[:, sellers_half].ctypes.data
        record["stride"] = column.strides[0]
        settings = TermSettings.of(term, order_size)
        record["lag_ns"][place] = settings.lag_ns
        record["decay_per_ns"][place] = settings.decay_per_ns
        record["scale"][place] = settings.scale
