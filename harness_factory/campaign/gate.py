"""Whether a candidate becomes the best so far."""

from dataclasses import dataclass

from harness_factory.campaign.brief import Limits
from harness_factory.campaign.records import Score

_ROUNDING = 1e-9


@dataclass(frozen=True)
class StandardErrorGate:
    """Promotes on a gain of ``errors`` standard errors, within the limits.

    The bar is low because a wrong promotion costs little: only the sealed test can claim a gain.
    """

    limits: Limits = Limits()  # noqa: RUF009 (it is frozen)
    errors: float = 1.0

    def objections(self, candidate: Score | None, incumbent: Score | None) -> list[str]:
        assert candidate and incumbent
        if candidate.dropped:
            return ["behind after half of the blocks"]
        if broken := self.limits.broken(candidate.risk):
            return broken
        if self.limits.broken(incumbent.risk):
            return []  # any harness within the limits is better than one outside them
        gain = candidate.gain_over(incumbent)
        if gain.mean <= _ROUNDING:
            return ["no gain"]
        if gain.error is None:
            return ["one block cannot show a gain"]
        return ["gain within noise"] if gain.mean < self.errors * gain.error else []


class OpenGate:
    """Promotes every valid candidate, as the published experiment did."""

    def objections(self, candidate: Score | None, incumbent: Score | None) -> list[str]:
        return []
