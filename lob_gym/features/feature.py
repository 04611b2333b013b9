"""What a feature is: a name, some slots, and a way to give their values at each event of a tape."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from lob_gym.data import Tape
from lob_gym.errors import SettingError
from lob_gym.features.cache import Column, cached_column
from lob_gym.features.expressions import Expression
from lob_gym.tasks.slots import SLOT_BOUND, Slot

Compute: TypeAlias = Callable[[Tape, int], ArrayLike]
Need: TypeAlias = Literal["order ids", "trades"]


@dataclass(frozen=True, eq=False)
class Feature:
    """Some slots that a view can show. It has ``compute``, or it has ``expressions``, or else it is fitted.

    Attributes:
        name: In capitals, as a harness writes it.
        slots: The numbers that it adds to an observation.
        compute: Takes a tape and a lookback, and gives a value for each event and slot. An event's values must not
            depend on any later event.
        expressions: One for each slot.
        windowed: Whether its values depend on the lookback.
        outside: Whether it reads the clock or other data instead of the events, so that no audit can vouch for it.
        needs: What the data must hold for it to mean anything.
        by_event: Whether it follows from the tape alone, so that a guard can read it, or needs an agent's state.
    """

    name: str
    slots: tuple[Slot, ...]
    compute: Compute | None = None
    expressions: tuple[Expression, ...] = ()
    windowed: bool = False
    outside: bool = False
    needs: Need | None = None
    by_event: bool = True

    @property
    def fitted(self) -> bool:
        """Whether its values come from a feature model, which a view holds."""
        return self.compute is None and not self.expressions

    def works_on(self, tapes: Sequence[Tape]) -> bool:
        """Tell whether these tapes hold the events that it needs."""
        if self.needs == "trades":
            # A tape of orders would show trades, had there been any.
            return any(tape.info.order_ids or tape.has_trades for tape in tapes)
        if self.needs == "order ids":
            return all(tape.info.order_ids for tape in tapes)
        return True

    def require(self, tapes: Sequence[Tape]) -> None:
        """Refuse tapes that lack the events that it needs."""
        if not self.works_on(tapes):
            label = next(tape.info.label for tape in tapes if not self.works_on([tape]))
            raise SettingError(f"the feature {self.name} needs {self.needs}, and {label} has none")

    def column(self, tape: Tape, lookback: int) -> Column:
        """Give the values on a tape as [event, slot], from the cache if it has them."""
        key = (self, lookback if self.windowed else 0)
        return cached_column(tape, key, lambda: self.values(tape, lookback))

    def values(self, tape: Tape, lookback: int) -> Column:
        """Compute the values on a tape afresh, as [event, slot]."""
        if not isinstance(lookback, int | np.integer) or not 1 <= lookback < 2**62:
            raise SettingError(f"lookback is {lookback!r}; it must be a whole number from 1")
        values = self._computed(tape, lookback)
        lowest = values.min()  # NaN, if any value is
        if np.isnan(lowest):
            raise SettingError(
                f"feature {self.name} gave NaN on {tape.info.label}; give 0 where it is unknown"
            )
        if lowest < -SLOT_BOUND or values.max() > SLOT_BOUND:
            np.clip(values, -SLOT_BOUND, SLOT_BOUND, out=values)
        return values

    def _computed(self, tape: Tape, lookback: int) -> Column:
        """Call ``compute``, and give an array of [event, slot] that nothing else holds."""
        assert self.compute
        return np.asarray(self.compute(tape, lookback), np.float32)

    def unused_copy(self) -> Feature:
        """Give the feature as it was before its first call. Only a user's function can remember one."""
        return self
