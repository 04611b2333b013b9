"""What a Factory is, and what it returns."""

from dataclasses import dataclass
from typing import Any, Protocol

from harness_factory.factories.experience import Experience
from harness_factory.language import Harness, Mutation
from harness_factory.plugins import instance_of
from lob_gym import SettingError


@dataclass(frozen=True)
class Proposal:
    mutation: Mutation | None
    """``None`` if the Factory's answer could not be read; ``error`` then says why."""
    hypothesis: str = ""
    parent: Harness | None = None
    """One of ``Experience.parents``; by default the best so far."""
    error: str = ""


class Factory(Protocol):
    """Proposes changes. It keeps no state, as a resumed campaign needs the same answer to the same experience."""

    @property
    def name(self) -> str: ...

    def propose(self, experience: Experience) -> Proposal | Mutation | None:
        """``None`` ends the search."""


class OwnFactory:
    """A user's: an object with ``propose``, its class, or a function of the experience."""

    def __init__(self, given: Any) -> None:
        made, self.name = instance_of(given, "Factory")
        self.propose = getattr(made, "propose", made)
        if not callable(self.propose):
            raise SettingError(
                f"{self.name} is no Factory: add a method propose(experience) that returns a Mutation"
            )
