"""Decides whether a candidate becomes the best harness so far."""

from dataclasses import dataclass
from typing import Protocol

from harness_factory.factories.lineage import Limits, Score

NO_GAIN = "no gain"
WITHIN_NOISE = "gain within noise"
_ROUNDING = 1e-9
_NEGLIGIBLE = 0.002
"""A gain below this share of the regret is not worth a longer harness, however steady it is."""


class Gate(Protocol):
    """The rule for promotion."""

    def objections(self, candidate: Score, incumbent: Score, pruned: bool = False) -> list[str]:
        """Say why the candidate should not replace the incumbent. An empty list promotes it.

        Args:
            candidate: The new harness's score.
            incumbent: That of the best so far.
            pruned: Whether the candidate is the incumbent less one feature or guard.
        """


@dataclass(frozen=True)
class StandardErrorGate:
    """Promotes on a gain of some standard errors, within the limits.

    The bar is low because a wrong promotion costs little: only the sealed test can claim a gain.

    Attributes:
        limits: Bounds on the candidate's risk line.
        errors: How many standard errors the gain must be.
        prunes: Whether the incumbent less one part is promoted if it costs no more.
    """

    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    errors: float = 1.0
    prunes: bool = False

    def objections(self, candidate: Score, incumbent: Score, pruned: bool = False) -> list[str]:
        """Object to a candidate that breaks a limit, or whose gain is too small or too uncertain."""
        if candidate.dropped:
            return ["behind after half of the blocks"]
        broken = self.limits.broken(candidate.risk)
        if broken:
            return broken
        if self.limits.broken(incumbent.risk):
            return []  # any harness within the limits is better than one outside them
        gain = candidate.gain_over(incumbent)
        if self.prunes and pruned and gain.mean >= -_ROUNDING:
            return []
        regret = abs(incumbent.cost - incumbent.hindsight)
        if gain.mean <= _NEGLIGIBLE * regret + _ROUNDING:
            return [NO_GAIN]
        if gain.error is None:
            return ["one block cannot show a gain"]
        if gain.mean < self.errors * gain.error:
            return [WITHIN_NOISE]
        return []


class OpenGate:
    """Promotes every valid candidate."""

    def objections(self, candidate: Score, incumbent: Score, pruned: bool = False) -> list[str]:
        """Object to nothing."""
        return []
