"""Where a gain comes from: what the policy does and when, and what each part of its harness is worth."""

from __future__ import annotations

from baselines.comparison.table import Table, figure
from lob_gym import Action, ParentAction
from lob_gym.evaluation import Estimate
from lob_gym.storage import Model

BY_DECISION = "decision"
ALL_FEATURES = "all features"


class Shares(Model):
    """The agent's actions in one group of its decisions.

    Attributes:
        label: Which decisions the group holds.
        decisions: How many it holds.
        actions: The share of each action that the agent played there.
    """

    label: str
    decisions: int
    actions: dict[str, float]


class GuardUse(Model):
    """How often a guard fired.

    Attributes:
        guard: Its text.
        episodes: The share of episodes in which it fired.
        fires: How many times it began to hold, on average over all episodes.
    """

    guard: str
    episodes: float
    fires: float


class Worth(Model):
    """What one part of a harness is worth.

    Attributes:
        part: Such as ``feature SPREAD``.
        gain: How much more the harness costs without the part, before the test split. ``None`` if that was not scored.
    """

    part: str
    gain: Estimate | None


class Explanation(Model):
    """What the delivered policy does, and why that pays.

    Attributes:
        actions: Its actions on the test split: by ``decision``, and by thirds of each market state at the decision.
        guards: How often each guard fired on the test split.
        parts: What each part of its harness is worth.
    """

    actions: dict[str, tuple[Shares, ...]]
    guards: tuple[GuardUse, ...]
    parts: tuple[Worth, ...]

    @property
    def overall(self) -> dict[str, float]:
        """Each played action's share of all decisions."""
        groups = self.actions[BY_DECISION]
        total = sum(group.decisions for group in groups)
        played = dict.fromkeys(name for group in groups for name in group.actions)
        in_order = [name for name in (*Action.__members__, *ParentAction.__members__) if name in played]
        shares = {}
        for name in dict.fromkeys([*in_order, *played]):
            shares[name] = sum(group.decisions * group.actions.get(name, 0) for group in groups) / total
        return shares

    @property
    def ranked(self) -> list[tuple[str, Estimate]]:
        """The parts that were scored, with their gains, the most valuable first."""
        scored = [(worth.part, worth.gain) for worth in self.parts if worth.gain]
        return sorted(scored, key=lambda pair: -pair[1].mean)

    def action_table(self) -> Table:
        """Make a table with a line for each group of decisions."""
        names = list(self.overall)
        lines = []
        for state, groups in self.actions.items():
            for group in groups:
                shares = [percent(group.actions.get(name, 0)) for name in names]
                lines.append((f"{state} {group.label}", f"{group.decisions:,}", *shares))
        return Table("The agent's actions on the test split", ("when", "decisions", *names), lines)

    def guard_table(self) -> Table:
        """Make a table with a line for each guard."""
        lines = [(use.guard, percent(use.episodes), figure(use.fires, ".2f")) for use in self.guards]
        return Table("Guards on the test split", ("guard", "fired in episodes", "times an episode"), lines)


def percent(share: float) -> str:
    """Write a share in percent, with a rare event told from one that never happens."""
    return "< 1%" if 0 < share < 0.005 else f"{share:.0%}"
