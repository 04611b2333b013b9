"""What a Factory is, and what it returns."""

from dataclasses import dataclass
from typing import Any, Protocol

from harness_factory.factories.experience import Experience
from harness_factory.language import Harness, Mutation
from harness_factory.plugins import instance_of
from lob_gym import LobGymError, SettingError


class UnreadableFactoryError(LobGymError):
    """Every proposal of a Factory was unreadable. The campaign can be resumed."""


@dataclass(frozen=True)
class Proposal:
    """One change that a Factory wants scored.

    Attributes:
        mutation: The change, or ``None`` if the Factory's answer could not be read.
        hypothesis: Why it should help, in a sentence for the ledger.
        parent: The harness to change, whose hash must be in ``Experience.parents``. By default it is the best so far.
        error: Why the answer could not be read, if ``mutation`` is ``None``.

    Example:
        >>> from harness_factory import Harness, Mutation
        >>> from harness_factory.campaign.protocols import Proposal
        >>> proposal = Proposal(Mutation("add_feature", "IMBALANCE"), "The thinner queue empties first.")
        >>> proposal.mutation.apply(Harness()).features
        ('IMBALANCE',)
    """

    mutation: Mutation | None
    hypothesis: str = ""
    parent: Harness | None = None
    error: str = ""


class Factory(Protocol):
    """Proposes changes to a harness, one for each generation of a campaign.

    It must keep no state, as a resumed campaign needs the same answer to the same experience.

    Example:
        >>> from harness_factory.campaign.protocols import Proposal
        >>> class FeaturesInTurn:
        ...     name = "features in turn"
        ...
        ...     def propose(self, experience):
        ...         for mutation in experience.untried():
        ...             if mutation.kind == "add_feature":
        ...                 return Proposal(mutation, "It has not been tried.")
        ...         return None

        Give it to a campaign as ``evolve(factory=FeaturesInTurn())``.
    """

    @property
    def name(self) -> str:
        """What the campaign's records call it."""

    def propose(self, experience: Experience) -> Proposal | Mutation | None:
        """Choose the next change.

        Args:
            experience: All that the campaign has found so far.

        Returns:
            A proposal; a bare mutation of the best harness so far; or ``None``, which ends the search.
        """


class NoFactory:
    """Stands in the brief of a search whose proposals are all submitted from outside."""

    name = "open"

    def propose(self, experience: Experience) -> None:
        """Propose nothing."""


class OwnFactory:
    """Makes a :class:`Factory` of what a user gives.

    Args:
        given: An object with a method ``propose`` or ``drive``, its class, or a function of the experience.
    """

    def __init__(self, given: Any) -> None:
        instance, self.name = instance_of(given, "Factory")
        if hasattr(instance, "drive"):
            self.drive = instance.drive
        self.propose = getattr(instance, "propose", instance)
        if not callable(self.propose) and not hasattr(self, "drive"):
            raise SettingError(
                f"{self.name} is no Factory: add a method propose(experience) that returns a Mutation"
            )
