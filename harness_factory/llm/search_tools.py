"""The open search's operations as tools. A model Factory, the MCP server and the commands all serve these.

A tool's docstring and the descriptions of its fields are what the proposer reads. Its fields are its arguments.
"""

from __future__ import annotations

import inspect
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field, field_validator

from lob_gym.storage import Model

if TYPE_CHECKING:
    from harness_factory.factories.lineage import Generation
    from harness_factory.factories.operations import Operations

_MOST_OPERANDS = 12
_GENERATION = "The generation whose harness plays. Default: the best so far."


class Tool(Model):
    """One call of a tool, with its arguments checked.

    Attributes:
        name: What the proposer calls it by.
    """

    name: ClassVar[str]

    @classmethod
    def describe(cls) -> str:
        """Say what the tool does."""
        paragraphs = inspect.cleandoc(cls.__doc__ or "").split("\n\n")
        return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)

    @abstractmethod
    def run(self, search: Operations) -> str:
        """Carry it out, and give the text that the proposer reads. A mistake of the proposer's raises."""


class Guide(Tool):
    """Explain the task, the harness language, the operands and the rules, and show the scoreboard. Read this first."""

    name = "guide"

    def run(self, search: Operations) -> str:
        """Write the guide."""
        from harness_factory.llm.search_guide import write_guide  # jinja imports slowly

        return f"{write_guide(search.experience())}\n\n# Scoreboard\n{search.scoreboard()}"


class ShowScoreboard(Tool):
    """Show the policies to beat, how each candidate did, what would be delivered, and the generations left."""

    name = "scoreboard"
    latest: int = Field(8, ge=0, description="How many of the last candidates to show, beside the best.")

    def run(self, search: Operations) -> str:
        """Write the scoreboard."""
        return search.scoreboard().text(self.latest)


class Submit(Tool):
    """Score a harness, after tuning each threshold that is written as ?.

    A new harness uses one generation. One that is not legal, or has a guard that never fires, uses none, and you are
    told why.
    """

    name = "submit"
    text: str = Field(
        description="A whole harness; or mutations of the parent, one a line or separated by ';'. Begin with the word "
        "static or forecast to start from that policy's harness, and let any mutations follow."
    )
    hypothesis: str = Field("", description="Why it should lower the cost, in a sentence.")
    parent: int | None = Field(None, description="The generation that it changes. Default: the best so far.")

    def run(self, search: Operations) -> str:
        """Submit it, and say how it did."""
        known = len(search.experience().lineage)
        return self.report(search, self.submit(search), known)

    def submit(self, search: Operations) -> Generation:
        """Submit it."""
        from harness_factory.language import HarnessError

        text = "\n".join(line.partition("#")[0].replace(";", "\n") for line in self.text.splitlines())
        first_word, *rest = text.split(maxsplit=1) or [""]
        if first_word.upper() in ("GUARD", "WHEN"):
            raise HarnessError(
                "a guard alone is neither a harness nor a mutation; write insert_guard PLACE WHEN ... THEN ..."
            )
        if first_word.lower() in ("static", "forecast"):
            text = _mutate_reference(search, first_word.lower(), "".join(rest))
        return search.submit(text, self.hypothesis, self.parent)

    @staticmethod
    def report(search: Operations, record: Generation, known: int) -> str:
        """Say how a record did. The proposer had seen the first ``known`` records before."""
        scoreboard = search.scoreboard()
        candidate = scoreboard.candidates[record.generation]
        lines = [f"Generation {candidate}"]
        for place, (guard, share) in enumerate(candidate.fired.items(), 1):
            if guard in candidate.tuned and not share:
                hidden = ", or an earlier guard holds whenever it would" if place > 1 else ""
                lines.append(f"Guard {place} never fired: tuning found that it did not pay{hidden}.")
        if candidate.changed == 0:
            lines.append(
                "It changed no episode. A guard changes nothing if it never fires, or asks for what would be done "
                "anyway. Features and offsets change nothing while a guard holds."
            )
        lines.append(scoreboard.standing)
        if record.generation < known:
            lines.insert(0, "This harness was scored before, so it used no generation.")
        return "\n".join(lines)


def _mutate_reference(search: Operations, name: str, mutations: str) -> str:
    """Write the harness of the scoreboard's ``static`` or ``forecast``, after any mutations."""
    from harness_factory.language import Harness, HarnessError
    from harness_factory.language.drafts import read_change

    harness = Harness.parse(getattr(search.scoreboard(), name).harness, search.experience().features)
    change = read_change(mutations, harness) if mutations.strip() else []
    if isinstance(change, Harness):
        raise HarnessError(f"only mutations may follow {name}")
    for mutation in change:
        harness = mutation.apply(harness)
    return harness.text


class Query(Tool):
    """Find where an action pays: its gain in each bin of an operand, narrow tails included. It uses no generation.

    In many states, the action takes the place of the agent and the guards until the next decision. The harness then
    plays on.
    """

    name = "query"
    operands: list[str] = Field(
        min_length=1,
        max_length=_MOST_OPERANDS,
        description="Slots or expressions, such as IMBALANCE or 'DECAY(SAME.TRADED, 0.5s)'. Each gets a table.",
    )
    action: str = Field(
        "CROSS", description="Such as CROSS, BEHIND_1 or CANCEL. For a parent order, such as 'CROSS SLICE'."
    )
    generation: int | None = Field(None, description=_GENERATION)
    where: str = Field(
        "", description="Count only states that meet these conditions, as in 'TIME_LEFT < 0.3'."
    )
    at: str = Field(
        "events",
        description="events, for the states that a guard meets; or decisions, for those of the agent.",
    )

    @field_validator("operands", mode="before")
    @classmethod
    def _allow_one(cls, operands: Any) -> Any:
        return [operands] if isinstance(operands, str) else operands

    def run(self, search: Operations) -> str:
        """Tabulate the gains. One wrong operand does not lose the tables of the others."""
        from harness_factory.language import HarnessError

        at: Any = self.at.lower()  # the search checks it
        parts = []
        errors = []
        for operand in self.operands:
            try:
                table = search.gains(operand, self.action, self.generation, where=self.where, at=at)
                parts.append(str(table))
            except HarnessError as error:
                errors.append(error)
        if not parts:
            raise errors[0]
        return "\n\n".join([*parts, *(f"error: {error}" for error in errors)])


class Episodes(Tool):
    """Read whole episodes, with each decision, each firing of a guard and each fill. It uses no generation.

    They run from where the harness gained on its parent to where it lost.
    """

    name = "episodes"
    generation: int | None = Field(None, description=_GENERATION)
    count: int = Field(3, description="How many, up to 20.")

    def run(self, search: Operations) -> str:
        """Play them again."""
        return str(search.episodes(self.generation, self.count))


class BuiltIn(Tool):
    """Let the built-in Factory search, so that you can start from its result. It uses generations as you would."""

    name = "builtin"

    def run(self, search: Operations) -> str:
        """Run it until it stops."""
        from harness_factory.factories.evidence import EvidenceFactory

        stopped = search.run(EvidenceFactory())
        return f"The built-in search ended: {stopped}.\n{search.scoreboard()}"


class Leave(Tool):
    """Stop searching, when nothing more is likely to gain. This does not open the test split."""

    name = "leave"

    def run(self, search: Operations) -> str:
        """Say where the search has been left. All that it did is already stored."""
        scoreboard = search.scoreboard()
        delivered = scoreboard.static.harness
        if scoreboard.delivers is not None:
            delivered = str(scoreboard.candidates[scoreboard.delivers])
        ending = (
            "The test split has not been opened. The search is saved, and can go on or be finished later."
        )
        return "\n".join([scoreboard.standing, delivered, ending])


SEARCH_TOOLS: tuple[type[Tool], ...] = (ShowScoreboard, Submit, Query, Episodes, BuiltIn, Leave)
"""What a model Factory is given. It has the guide as its system prompt, and its campaign opens the test."""
