"""A user's feature: a function of a whole tape, which may be defined anywhere and may remember its calls."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from typing import Any

import cloudpickle
import numpy as np

from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.features.cache import Column
from lob_gym.features.feature import Feature


class CustomFeature(Feature):
    """A feature whose ``compute`` a user wrote."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The function is pickled by value, because another process cannot import a plugin by its name.
        values = [getattr(self, field.name) for field in dataclasses.fields(self)]
        return _unpickle, (cloudpickle.dumps(values),)

    def _computed(self, tape: Tape, lookback: int) -> Column:
        assert self.compute
        _ = self._unused_function  # pickled before the function has seen any data
        values = np.array(self.compute(tape, lookback), np.float32, order="C")
        shape = (len(tape), len(self.slots))
        is_flat_slot = len(self.slots) == 1 and values.shape == (len(tape),)
        if values.shape != shape and not is_flat_slot:
            raise SettingError(f"feature {self.name} gave shape {values.shape}; [event, slot] is {shape}")
        return values.reshape(shape)

    def unused_copy(self) -> Feature:
        """Make a copy that has kept nothing from any call. A feature that cannot be pickled gives itself."""
        if self._unused_function is None:
            return self
        copy = dataclasses.replace(self, compute=cloudpickle.loads(self._unused_function))
        vars(copy)["_unused_function"] = self._unused_function
        return copy

    @functools.cached_property
    def _unused_function(self) -> bytes | None:
        """The pickled function with all that it refers to, as it was before its first call."""
        module = sys.modules.get(getattr(self.compute, "__module__", ""))
        try:
            with contextlib.ExitStack() as stack:
                if module:
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
                return bytes(cloudpickle.dumps(self.compute))
        except Exception:  # pickling a user's objects may raise anything
            return None


@functools.lru_cache(maxsize=64)
def _unpickle(content: bytes) -> CustomFeature:
    """Give the same object for each job that a worker is sent, so that its columns are computed once."""
    return CustomFeature(*cloudpickle.loads(content))
