"""What the audit reports: the evidence of a leak, and warnings about what it cannot check."""

from collections.abc import Iterable

from lob_gym import View
from lob_gym.features.external import TimedValues
from lob_gym.storage import Model

AGENT = "the agent's action"
"""What a leak has as its ``slot`` if the fault is the agent's."""


class Leak(Model):
    """Evidence of look-ahead: something that changed when only the future did.

    Attributes:
        tape: The label of the data on which it was found.
        time: In seconds after midnight. For a feature, all later events were cut off.
        slot: The slot that changed, or ``AGENT``.
        real: The slot's value on the whole tape, or the agent's mean cost on its first play.
        scrambled: The slot's value on the cut tape, or the agent's mean cost on its second play.
        inert: Whether the fault is that nothing changed even when every event did. The values then come from
            somewhere that cannot be audited.
    """

    tape: str
    time: float
    slot: str
    real: float
    scrambled: float
    inert: bool = False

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
    """Write the warnings that a result needs if it rests on features that read outside data.

    Args:
        views: The views that were played.
        result: What the warnings call the result, such as ``"verdict"``.

    Returns:
        Up to two sentences: one about functions, and one about tables of timed values.
    """
    outside = {feature.name: feature for view in views for feature in view.used_features if feature.outside}
    tables = sorted(name for name, feature in outside.items() if isinstance(feature.compute, TimedValues))
    functions = sorted(outside.keys() - tables)
    warnings = []
    if functions:
        warnings.append(
            f"The audit cannot check {' and '.join(functions)}: if that looks ahead, this {result} is false."
        )
    if tables:
        warnings.append(
            f"The timing of {' and '.join(tables)} rests on your word: if a value was known later than its table "
            f"says, this {result} is false."
        )
    return warnings
