"""What a campaign's saving is measured against. A campaign keeps the yardstick that it began with."""

from collections.abc import Sequence
from enum import StrEnum

from lob_gym.evaluation.pegs import PEGS, REPEGGED, UNPEGGED, Peg

WEAKER_YARDSTICK = (
    "This began under an earlier release, whose static policies did not include the rule that keeps the lead. Its "
    "gain over the best static policy can be larger than a new campaign would show."
)


class Yardstick(StrEnum):
    """The rules by which a campaign is set against the static policies."""

    SIGNAL_FREE = "signal-free"
    """Every peg competes, whatever the harness. Under another condition the bar is the cheaper of the policy chosen
    for it and the usual one. The saving is the smaller of plain replay's and reaction's."""
    CONSTANTS = "constants"
    """The weaker rules, which a campaign keeps if an earlier release began it. A harness without guards is set against
    constant actions alone, and one with guards against re-pegged constants too. The static policy is not chosen again
    for any condition but reaction. The saving is that of plain replay, and no other latency than one is tried."""

    def pegs(self, guarded: bool) -> Sequence[Peg]:
        """List the pegs that compete with a harness that has guards, or that has none."""
        if self is Yardstick.SIGNAL_FREE:
            return PEGS
        return (UNPEGGED, REPEGGED) if guarded else (UNPEGGED,)
