"""Stops a search whose Factory has not made one readable proposal, before it spends the test split."""

from collections.abc import Callable

from harness_factory.factories.lineage import Generation
from harness_factory.factories.proposal import Factory, Proposal
from lob_gym import LobGymError

NO_PROPOSAL = "no proposal was made"
_MOST_UNREADABLE = 5


class UnreadableFactoryError(LobGymError):
    """Every proposal of a Factory was unreadable. The campaign can be resumed."""


class InvalidProposalLimit:
    """Stands between a search and its ledger until the Factory's first readable proposal.

    It holds back the records of unreadable ones, so that a campaign which stops here loses no generation.
    Those that played an episode all the same, as in a classic campaign, are kept.

    Attributes:
        lineage: the ledger's records, and those held back.
    """

    def __init__(
        self, factory: Factory, ledger: list[Generation], keep: Callable[[Generation], None], generations: int
    ) -> None:
        self.lineage = list(ledger)
        self._factory, self._ledger, self._keep, self._generations = factory, ledger, keep, generations
        self._passed = any(record.mutation for record in ledger)
        self._errors = [record.reason for record in ledger[1:] if record.reason != NO_PROPOSAL]

    def hear(self, proposal: Proposal) -> None:
        """Take note of a proposal, before it is judged."""
        if proposal.mutation is not None:
            self._passed = True
            self._release()
        elif not self._passed:
            self._errors.append(proposal.error or "the proposal holds no mutation")
            if len(self._errors) >= _MOST_UNREADABLE or len(self.lineage) >= self._generations:
                self.close(unrecorded=1)

    def add(self, record: Generation) -> None:
        self.lineage.append(record)
        if self._passed or not self._errors or record.score:
            self._release()

    def close(self, unrecorded: int = 0) -> None:
        """Raise if there were proposals, and none was readable."""
        if self._passed or not self._errors:
            return
        if forget := getattr(self._factory, "forget", None):
            forget(len(self.lineage) - len(self._ledger) + unrecorded)
        raise UnreadableFactoryError(
            f"no proposal of {self._factory.name} could be read ({len(self._errors)} asked for), so the test "
            f"split stays shut. Mend the Factory or its server, and resume. The last: {self._errors[-1]}"
        )

    def _release(self) -> None:
        for record in self.lineage[len(self._ledger) :]:
            self._keep(record)
            self._ledger.append(record)
