"""The files that end a campaign. Neither holds a time, so reruns match."""

from harness_factory.budget import Spend
from harness_factory.campaign.classic import ClassicFindings
from lob_gym.storage import Stored


class Seal(Stored):
    """Written before the test split is read. From then on the search cannot go on."""

    records: int
    stopped: str
    test_openings: int
    """Of this data's test split on this machine, this campaign's included."""


class Result(ClassicFindings, Stored):
    format: int = 2
    """Format 2 adds ``saving``, which a result of format 1 reads as ``None``."""
    harness: str | None
    """The delivered harness; ``None`` if the start failed its audit."""
    hash: str | None = None
    data: str
    terms: str
    agent: str
    factory: str
    full_information: bool
    stopped: str
    """Why the search ended."""
    spend: Spend | None = None

    def __repr__(self) -> str:
        return f"Result(verdict {self.verdict}, harness {self.hash}, on {self.data})"
