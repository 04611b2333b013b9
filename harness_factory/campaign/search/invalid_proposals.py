"""Stops a search whose Factory has not made one readable proposal, before it spends the test split."""

from collections.abc import Callable

from harness_factory.factories.lineage import Generation
from harness_factory.factories.proposal import Factory, Proposal, UnreadableFactoryError

NO_PROPOSAL = "no proposal was made"
NO_MUTATION = "the proposal holds no mutation"
_MOST_UNREADABLE = 5


class InvalidProposalLimit:
    """Stands between a search and its ledger until the Factory's first readable proposal.

    It holds back the records of unreadable ones, so that a campaign which stops here loses no generation.
    Those that played an episode all the same, as in a classic campaign, are kept.

    Args:
        factory: The search's.
        ledger: The records that have been kept. It is extended in place.
        keep: Stores a record.
        generations: The most that the search may run.

    Attributes:
        lineage: The ledger's records, and those that are held back.
    """

    def __init__(
        self, factory: Factory, ledger: list[Generation], keep: Callable[[Generation], None], generations: int
    ) -> None:
        self.lineage = list(ledger)
        self._factory = factory
        self._ledger = ledger
        self._keep = keep
        self._generations = generations
        self._has_readable = any(record.mutation for record in ledger)
        self._errors = [record.reason for record in ledger[1:] if record.reason != NO_PROPOSAL]

    @property
    def _all_unreadable(self) -> bool:
        return bool(self._errors) and not self._has_readable

    def note(self, proposal: Proposal) -> None:
        """Take note of a proposal before it is judged, and stop the search at one unreadable too many."""
        if proposal.mutation is not None:
            self._has_readable = True
            self._release()
        elif not self._has_readable:
            self._errors.append(proposal.error or NO_MUTATION)
            if len(self._errors) >= _MOST_UNREADABLE or len(self.lineage) >= self._generations:
                self.close(unrecorded=1)

    def add(self, record: Generation) -> None:
        """Add a record to the lineage, and to the ledger unless it must be held back."""
        self.lineage.append(record)
        if record.score or not self._all_unreadable:
            self._release()

    def close(self, unrecorded: int = 0) -> None:
        """Raise if there were proposals and none was readable. ``unrecorded`` of them have no record yet."""
        if not self._all_unreadable:
            return
        forget = getattr(self._factory, "forget", None)
        if forget:  # or a resume would get the same replies from the cache
            forget(len(self.lineage) - len(self._ledger) + unrecorded)
        raise UnreadableFactoryError(
            f"no proposal of {self._factory.name} could be read ({len(self._errors)} asked for), so the test "
            f"split stays shut. Mend the Factory or its server, and resume. The last: {self._errors[-1]}"
        )

    def _release(self) -> None:
        for record in self.lineage[len(self._ledger) :]:
            self._keep(record)
            self._ledger.append(record)
