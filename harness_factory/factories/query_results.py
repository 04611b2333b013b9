"""What a search's queries give. Printing a result gives compact text, and ``model_dump()`` gives plain data."""

from typing import Literal, TypeAlias

from harness_factory.factories.scoreboard import format_gain
from lob_gym.evaluation import Estimate
from lob_gym.storage import Model

Occasion: TypeAlias = Literal["events", "decisions"]
"""Where a query's states lie: just after the market's events, as a guard meets them, or at the agent's decisions."""
_FEWEST_STATES = 30
"""In a smaller bin, the standard error is itself too unsure to mark a gain by."""


class GainBin(Model):
    """The states in which an operand lies in one range.

    Attributes:
        low: The operand's least value in them, in the unit of a guard's threshold.
        high: Its greatest.
        share: Their share of all the states.
        gain: How much the action lowers the cost of an episode that is in such a state.
    """

    low: float
    high: float
    share: float
    gain: Estimate


class GainTable(Model):
    """What an action gains, by the value of an operand.

    Attributes:
        operand: A slot or an expression.
        action: What was played once, in place of the usual action and the guards.
        generation: The generation whose guards played before and after that.
        usual: The name of the action or the schedule that stood in for the agent.
        unit: That of the gains.
        at: Where the states lie.
        where: The conditions that hold in all of them, if any were given.
        states: How many states were tried.
        bins: From the lowest values to the highest. Those at each end are narrow.
    """

    operand: str
    action: str
    generation: int
    usual: str
    unit: str
    at: Occasion
    where: str
    states: int
    bins: tuple[GainBin, ...]

    def __str__(self) -> str:
        where = f" where {self.where}" if self.where else ""
        lines = [
            f"Gain in {self.unit} of {self.action} now, over {self.usual} under the guards of generation "
            f"{self.generation}, by {self.operand}, in {self.states:,} states at {self.at}{where}. Above 0, "
            f"{self.action} is better. At exactly 0, the harness does the same already. * marks a gain of over two "
            "standard errors (se), and 'se ?' a bin whose states all lie in one block of time."
        ]
        if not self.action.startswith("CROSS"):
            lines[0] += (
                " The action stands until the next decision, so a guard that holds for less may do better."
            )
        for row in self.bins:
            values = f"{row.low:.3g}" if row.low == row.high else f"{row.low:.3g} to {row.high:.3g}"
            count = round(row.share * self.states)
            is_clear = count >= _FEWEST_STATES and row.gain.error and row.gain.mean > 2 * row.gain.error
            lines.append(f"{values}: {count:,} states, {format_gain(row.gain)}{' *' if is_clear else ''}")
        return "\n".join(lines)


class Moment(Model):
    """Something that happened in an episode.

    Attributes:
        seconds: The time since the episode began.
        event: What happened, in a few words.
        guard: The place of the guard that began to hold then, from 1, if one did.
        spread: The spread then, in ticks.
        mid_move: The ticks by which the mid had moved against us since the episode began.
    """

    seconds: float
    event: str
    guard: int | None = None
    spread: float
    mid_move: float


class EpisodeTrace(Model):
    """One whole episode.

    Attributes:
        cost: What it cost.
        parent_cost: What it cost under the generation's parent, if that is known.
        fill_ratio: The share of the order that filled passively.
        moments: Each decision, each firing of a guard and each fill, in order.
    """

    cost: float
    parent_cost: float | None
    fill_ratio: float
    moments: tuple[Moment, ...]


class EpisodeTraces(Model):
    """Whole episodes of one generation.

    Attributes:
        generation: Its number.
        guards: Its guards, with the numbers under which these episodes were played.
        unit: That of the costs.
        episodes: From the best to the worst.
    """

    generation: int
    guards: tuple[str, ...]
    unit: str
    episodes: tuple[EpisodeTrace, ...]

    def __str__(self) -> str:
        return self.text()

    def text(self, moments: int = 24) -> str:
        """Write them as text.

        Args:
            moments: The most to show of each episode. Those in the middle are left out, apart from fills.

        Returns:
            The text.
        """
        lines = [
            f"Episodes of generation {self.generation}, spread from its best against its parent to its worst. Spreads "
            "and moves of the mid against us are in ticks."
        ]
        lines += [f"guard {place}: {guard}" for place, guard in enumerate(self.guards, 1)]
        for episode in self.episodes:
            parent = "" if episode.parent_cost is None else f" (the parent's: {episode.parent_cost:.3f})"
            lines.append(
                f"Cost {episode.cost:.3f} {self.unit}{parent}, {episode.fill_ratio:.0%} filled passively:"
            )
            events = [
                f"  {moment.seconds:.3f} s: {moment.event} (spread {moment.spread:g}, mid {moment.mid_move:+g})"
                for moment in episode.moments
            ]
            if len(events) > moments:
                middle = slice(moments // 2, len(events) - moments // 2)
                fills = [event for event in events[middle] if " fills" in event][:moments]
                events[middle] = [*fills, f"  ... and {len(events[middle]) - len(fills)} more in between"]
            lines += events
        return "\n".join(lines)
