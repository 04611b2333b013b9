"""Where a search stands: the policies to beat, and how each candidate did against them before the test split."""

from collections.abc import Iterator

from harness_factory.factories.lineage import Status, TunedGuard
from lob_gym.evaluation import Estimate
from lob_gym.sim.guards import NEVER, Condition, Guard
from lob_gym.storage import Model

_LONGEST_REMARK = 200


class Reference(Model):
    """A policy that the search is measured against.

    Attributes:
        name: What it is called.
        harness: The harness that plays it, or comes nearest to that. It may be submitted.
        cost: Its mean cost, on the episodes that candidates play.
        saving: How much less that is than the best static policy's cost.
    """

    name: str
    harness: str
    cost: float
    saving: Estimate


class Candidate(Model):
    """How one generation did. One that was not scored has no figures.

    Attributes:
        generation: Its number, which a submission or a query may name.
        parent: The number of the generation that it changed.
        status: What became of it.
        reason: Why it was not promoted.
        hypothesis: Why it was proposed.
        harness: Its text, with the numbers that were tuned.
        cost: Its mean cost.
        saving: How much less it cost than the best static policy.
        over_parent: How much less it cost than its parent.
        over_forecast: How much less it cost than the reference policy ``forecast``.
        over_best: How much less it cost than the best before it, if that was not its parent.
        changed: The share of episodes whose cost differs from the parent's.
        fired: For each guard, the share of episodes in which it fired.
        tuned: The guards whose numbers the search chose, each with those that played the periods.
    """

    generation: int
    parent: int | None
    status: Status
    reason: str
    hypothesis: str
    harness: str | None
    cost: float | None = None
    saving: Estimate | None = None
    over_parent: Estimate | None = None
    over_forecast: Estimate | None = None
    over_best: Estimate | None = None
    changed: float | None = None
    fired: dict[str, float] = {}  # noqa: RUF012 (pydantic copies it)
    tuned: dict[str, TunedGuard] = {}  # noqa: RUF012

    def __str__(self) -> str:
        return "\n".join(self._write_lines())

    def _write_lines(self) -> Iterator[str]:
        origin = "" if self.parent is None else f" from {self.parent}"
        reason = f" ({self.reason[:_LONGEST_REMARK]})" if self.reason else ""
        yield f"{self.generation}{origin}, {self.status.lower()}{reason}: {self.hypothesis[:_LONGEST_REMARK]}"
        if self.cost is None:
            return
        figures = [f"cost {self.cost:.3f}"]
        gains = {
            "static": self.saving,
            "forecast": self.over_forecast,
            "parent": self.over_parent,
            "the best": self.over_best,
        }
        figures += [f"over {name} {format_gain(gain)}" for name, gain in gains.items() if gain]
        if self.changed is not None:
            figures.append(f"changed {_format_share(self.changed)} of episodes")
        yield f"   {'; '.join(figures)}"
        lines = (self.harness or "").splitlines()
        yield "   " + " ".join(" ".join(line.split()) for line in lines if not line.startswith("GUARD"))
        for place, (guard, share) in enumerate(self.fired.items(), 1):
            remark = f"{_describe_tuning(self.tuned[guard])}; " if guard in self.tuned else ""
            yield f"   guard {place}: {guard} ({remark}fired in {_format_share(share)})"


def _describe_tuning(guard: TunedGuard) -> str:
    """Say which numbers a guard was scored with, and what it means if tuning has left it an endless one."""
    by_period = ", ".join(_list_numbers(guard.draft, text) for text in guard.by_fold)
    words = f"tuned; the periods played {by_period}"
    for condition in Guard.parse(guard.final).conditions:
        if _number_of(condition) in ("always", "never"):
            words += f"; in the end its condition on {condition.operand} {_number_of(condition)} holds"
    return words


def _list_numbers(draft: str, text: str) -> str:
    fixed = Guard.parse(draft).conditions
    return " & ".join(
        _number_of(condition) for condition in Guard.parse(text).conditions if condition not in fixed
    )


def _number_of(condition: Condition) -> str:
    threshold = condition.require_threshold()
    if abs(threshold) < NEVER:
        return f"{threshold:g}"
    return "never" if (threshold > 0) == condition.above else "always"


class Scoreboard(Model):
    """Where a search stands. Printing it gives compact text, and ``model_dump()`` gives plain data.

    Every figure is from before the test split, and forward in time. They flatter, as the search chooses on them.

    Attributes:
        terms: The task and its fees, in a line.
        unit: That of the costs.
        episodes: How many each candidate is scored on.
        static: The best static policy, which reads no signal.
        forecast: The one-rule policy, with ``?`` for its number.
        promotion_errors: By how many standard errors a candidate must beat the best so far, to take its place.
        delivery_errors: By how many a promoted candidate must beat the static policy, to be delivered. It is ``None``
            if the best so far is delivered whatever its saving.
        candidates: One for each generation, from the starting harness on.
        best: The generation that is the best so far.
        delivers: The generation that finishing now would deliver, or ``None`` for the static policy.
        generations_left: How many more may be scored.
    """

    terms: str
    unit: str
    episodes: int
    static: Reference
    forecast: Reference
    promotion_errors: float
    delivery_errors: float | None
    candidates: tuple[Candidate, ...]
    best: int
    delivers: int | None
    generations_left: int

    def __str__(self) -> str:
        return self.text()

    def text(self, latest: int = 8) -> str:
        """Write it as text.

        Args:
            latest: How many of the last candidates to show, beside the start, the best and the one to be delivered.

        Returns:
            The text.
        """
        always = {0, self.best, self.delivers}
        first = len(self.candidates) - latest
        shown = [row for row in self.candidates if row.generation in always or row.generation >= first]
        lines = [
            self.terms,
            f"Costs are in {self.unit}, over {self.episodes:,} episodes before the test split. 'over X' is the saving "
            "over X, so above 0 is better, with its standard error (se). 'changed' counts the episodes whose cost "
            "differs from the parent's, and 'fired in' those in which a guard held. A tuned guard shows its final "
            "numbers, but each period was scored with numbers from the periods before it.",
            f"Best static policy: {self.static.name}, cost {self.static.cost:.3f}. As a harness:",
            self.static.harness,
            f"Reference policy forecast: cost {self.forecast.cost:.3f}; over static "
            f"{format_gain(self.forecast.saving)}. As a harness:",
            self.forecast.harness,
            "Candidates:"
            if len(shown) == len(self.candidates)
            else f"{len(shown)} of the {len(self.candidates)} candidates: the start, the best and the latest.",
            *map(str, shown),
            self.standing,
        ]
        return "\n".join(lines)

    @property
    def standing(self) -> str:
        """What it takes to be promoted and delivered, and what finishing now would deliver, in a few sentences."""
        sentences = [
            f"The best so far is generation {self.best}; to be promoted, beat it by {self.promotion_errors:g} se, "
            "and by more than a trifle."
        ]
        if self.delivery_errors is not None:
            margin = f" by {self.delivery_errors:g} se" if self.delivery_errors else ""
            sentences.append(f"To be delivered, a promoted harness must also beat the static policy{margin}.")
        delivered = "the static policy" if self.delivers is None else f"generation {self.delivers}"
        if len(self.candidates) == 1:
            delivered = "the start as it is, since nothing else has been tried"
        sentences.append(f"Finishing now delivers {delivered}.")
        lead = (
            -self.forecast.saving if self.delivers is None else self.candidates[self.delivers].over_forecast
        )
        if lead and lead.mean <= (lead.error or 0):
            sentences.append("That does not beat forecast by a standard error.")
        sentences.append(f"Generations left: {self.generations_left}.")
        return " ".join(sentences)


def format_gain(gain: Estimate) -> str:
    """Write a gain with its standard error, in which the search's margins are stated."""
    error = "?" if gain.error is None else f"{gain.error:.3f}"
    return f"{gain.mean + 0.0:+.3f} (se {error})"


def _format_share(share: float) -> str:
    return f"{100 * share:.3g}%"
