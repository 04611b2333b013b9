"""Where kernels find the values of features' slots, on each tape of a market."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.layout import NS
from lob_gym.features import streams
from lob_gym.features.expressions import STREAMS, Term
from lob_gym.features.registry import Feature, cached_column, inputs_of
from lob_gym.sim.kernels import columns
from lob_gym.sim.units import size_units
from lob_gym.sim.view import View
from lob_gym.tasks.task import Task

_OPERATORS = {"": columns.TERM, "DIFFERENCE": columns.DIFFERENCE, "RATIO": columns.RATIO}


class EventFeatureModel(Protocol):
    """The model behind a fitted feature that depends on the tape alone."""

    def column(self, tape: Tape) -> NDArray[np.float32]:
        """Give the values as [event, slot]."""


class Columns:
    """``records`` is [tape, slot] for ``kernels.columns.slot_at``. A tape's row is valid once it has been bound.

    Args:
        slots: each as its feature, and its number among that feature's slots.
    """

    def __init__(
        self, tapes: Sequence[Tape], task: Task, view: View, slots: Sequence[tuple[Feature, int]]
    ) -> None:
        self._tapes = tapes
        self._task = task
        self._slots = slots
        self._lookback = view.lookback
        self._fitted: dict[Feature, EventFeatureModel] = {
            feature: view.model_of(feature) for feature, _ in slots if feature.fitted
        }
        self.records = np.zeros((len(tapes), len(slots)), columns.COLUMN)
        self.unbound = set(range(len(self.records)) if slots else ())
        self._arrays: list[NDArray[np.float32]] = []  # the kernel reads these by address

    def bind(self, tapes: Iterable[int]) -> None:
        """Compute the values on the tapes with these numbers, unless that has been done."""
        for number in self.unbound.intersection(tapes):
            tape = self._tapes[number]
            size = size_units(self._task.quantity, tape.info)
            held: dict[object, NDArray[np.float32]] = {}
            for record, (feature, slot) in zip(self.records[number], self._slots, strict=True):
                if not feature.expressions:
                    array = held[feature] = held[feature] if feature in held else self._column(feature, tape)
                    record["address"][0], record["stride"] = array[:, slot].ctypes.data, array.strides[0]
                    record["directional"] = feature.slots[slot].directional
                    continue
                record["operator"] = _OPERATORS[feature.expressions[slot].operator]
                for k, term in enumerate(feature.expressions[slot].terms):
                    key = term.source, term.seconds * (decays := term.source in STREAMS)
                    array = held[key] = held[key] if key in held else both_sides(tape, term)
                    halves = array.ctypes.data + array.strides[1] * np.arange(2)
                    record["address"][2 * k : 2 * k + 2] = halves if term.side == "SAME" else halves[::-1]
                    record["stride"], record["scale"][k] = (
                        array.strides[0],
                        1 / size if term.about.unit == "orders" else 1,
                    )
                    record["decay_a_ns" if decays else "lag_ns"][k] = (
                        1 / (term.seconds * NS) if decays else round(term.seconds * NS)
                    )
            self._arrays += held.values()
            self.unbound.remove(number)

    def _column(self, feature: Feature, tape: Tape) -> NDArray[np.float32]:
        fitted = self._fitted.get(feature)
        return fitted.column(tape) if fitted else feature.column(tape, self._lookback)


def both_sides(tape: Tape, term: Term) -> NDArray[np.float32]:
    """A term's source as [event, bids | asks]."""
    source, decays = streams.SOURCES.index(term.source), term.source in STREAMS

    def compute() -> NDArray[np.float32]:
        out = np.zeros((len(tape), 2), np.float32)
        if decays:
            streams.decayed(inputs_of(tape), source, term.seconds, out)
        else:
            streams.book_value(inputs_of(tape), source, out)
        return out

    return cached_column(tape, (term.source, term.seconds * decays), compute)
