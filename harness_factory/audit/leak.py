"""The audit's evidence."""

from collections.abc import Iterable

from lob_gym import View
from lob_gym.features.external import TimedValues
from lob_gym.storage import Model

AGENT = "the agent's action"
"""Stands in a leak's ``slot`` if the fault is the agent's."""


class Leak(Model):
    """The audit's evidence: something that changed when only the future did."""

    tape: str
    time: float
    """Seconds after midnight. All later events were cut off."""
    slot: str
    real: float
    scrambled: float
    inert: bool = False
    """Nothing changed even when every event did, so the values come from somewhere that cannot be audited."""

    def __str__(self) -> str:
        if self.slot == AGENT:
            return (
                f"the agent's cost on {self.tape} went from {self.real:.3f} to {self.scrambled:.3f} when it played "
                "the same episodes again, so it gains from remembering later rows"
            )
        if self.inert:
            return (
                f"{self.slot} stays the same when every event of {self.tape} is rewritten, so it cannot be checked; "
                "if it is meant to read the clock or outside data, register it with outside=True"
            )
        return (
            f"{self.slot} went from {self.real:.6g} to {self.scrambled:.6g} when the events after "
            f"{self.time:.3f} s on {self.tape} were cut off"
        )


def unaudited(views: Iterable[View], result: str) -> list[str]:
    """The warning that a result needs if it rests on features that read outside data."""
    outside = {one.name: one for view in views for one in view.used_features if one.outside}
    tables = sorted(name for name, one in outside.items() if isinstance(one.compute, TimedValues))
    warnings = []
    if names := sorted(outside.keys() - tables):
        warnings.append(
            f"The audit cannot check {' and '.join(names)}: if that looks ahead, this {result} is false."
        )
    if tables:
        warnings.append(
            f"The timing of {' and '.join(tables)} rests on your word: if a value was known later than its table "
            f"says, this {result} is false."
        )
    return warnings
