"""Whether a candidate becomes the best so far."""

from dataclasses import dataclass
from typing import Protocol

from harness_factory.factories.lineage import Limits, Score

NO_GAIN, WITHIN_NOISE = "no gain", "gain within noise"
_ROUNDING = 1e-9
_NEGLIGIBLE = 0.002
"""A gain below this share of the regret is not worth a longer harness, however steady it is."""


class Gate(Protocol):
    def objections(self, candidate: Score | None, incumbent: Score | None, pruned: bool = False) -> list[str]:
        """Why the candidate should not become the best so far; nothing, to promote it."""


@dataclass(frozen=True)
class StandardErrorGate:
    """Promotes on a gain of ``errors`` standard errors, within the limits.

    The bar is low because a wrong promotion costs little: only the sealed test can claim a gain.
    """

    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    errors: float = 1.0
    prunes: bool = False
    """Whether the incumbent less one part is promoted if it costs no more."""

    def objections(self, candidate: Score | None, incumbent: Score | None, pruned: bool = False) -> list[str]:
        assert candidate and incumbent
        if candidate.dropped:
            return ["behind after half of the blocks"]
        if broken := self.limits.broken(candidate.risk):
            return broken
        if self.limits.broken(incumbent.risk):
            return []  # any harness within the limits is better than one outside them
        gain = candidate.gain_over(incumbent)
        if self.prunes and pruned and gain.mean >= -_ROUNDING:
            return []
        if gain.mean <= _NEGLIGIBLE * abs(incumbent.cost - incumbent.hindsight) + _ROUNDING:
            return [NO_GAIN]
        if gain.error is None:
            return ["one block cannot show a gain"]
        return [WITHIN_NOISE] if gain.mean < self.errors * gain.error else []


class OpenGate:
    """Promotes every valid candidate."""

    def objections(self, candidate: Score | None, incumbent: Score | None, pruned: bool = False) -> list[str]:
        return []
