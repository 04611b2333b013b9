"""The operations of the open search, and the kind of Factory that calls them itself."""

from typing import Protocol, runtime_checkable

from harness_factory.factories.experience import Experience
from harness_factory.factories.lineage import Generation
from harness_factory.factories.proposal import Factory
from harness_factory.factories.query_results import EpisodeTraces, GainTable, Occasion
from harness_factory.factories.scoreboard import Scoreboard
from harness_factory.language import HarnessError
from harness_factory.language.drafts import Change


class DeadGuardError(HarnessError):
    """A submitted harness has guards that never fire.

    Attributes:
        guards: Their texts.
    """

    guards: tuple[str, ...]


class Operations(Protocol):
    """What any proposer may do. None of it reads the test split. ``OpenSearch`` describes each operation in full."""

    def submit(self, text: Change, hypothesis: str = "", parent: int | None = None) -> Generation:
        """Tune and score a whole harness, or some mutations of a parent."""

    def scoreboard(self) -> Scoreboard:
        """Say where the search stands."""

    def gains(
        self,
        operand: str,
        action: str = "CROSS",
        generation: int | None = None,
        *,
        where: str = "",
        at: Occasion = "events",
    ) -> GainTable:
        """Tabulate an action's gain by bins of a slot or an expression, under a generation's guards."""

    def episodes(self, generation: int | None = None, count: int = 3) -> EpisodeTraces:
        """Play some whole episodes again, with each guard's firing."""

    def experience(self) -> Experience:
        """Gather the lineage, the brief's aims, and what may be changed."""

    def run(self, factory: "Factory | Driver") -> str:
        """Let another Factory propose until it stops, and say why it did."""


@runtime_checkable
class Driver(Protocol):
    """A Factory that calls the search's operations itself.

    A resumed campaign calls it from its beginning. What it submitted before then gives the earlier record at no cost,
    so one that makes the same calls in the same order goes on from where it stopped.
    """

    @property
    def name(self) -> str:
        """What the campaign's records call it."""

    def drive(self, search: Operations) -> str | None:
        """Search for as long as it is worth while. A ``BudgetExhaustedError`` from ``submit`` need not be caught.

        Args:
            search: The operations.

        Returns:
            Why it stopped, or ``None`` if it had nothing more to propose.
        """
