"""The files that end a campaign. Neither holds a time, so reruns match."""

from typing import Any

from harness_factory.budget import Spend
from harness_factory.campaign.results.findings import Findings
from lob_gym import older_formats
from lob_gym.storage import Stored


class Seal(Stored):
    """What ``seal.json`` holds. It is written before the test split is read, and from then on the search cannot go on.

    Attributes:
        records: How many lines the ledger has.
        stopped: Why the search ended.
        test_openings: How often this data's test split has been opened on this machine, this campaign included.
    """

    records: int
    stopped: str
    test_openings: int


class Result(Findings, Stored):
    """What ``result.json`` holds: the findings, and what they are about.

    Attributes:
        harness: The delivered harness's text, or ``None`` if it or the start failed its audit.
        hash: That harness's hash.
        data: The label of the data.
        terms: The task and its fees, in a line.
        agent: The agent's name.
        factory: The Factory's name.
        full_information: Whether the agent learnt from the rewards of actions that it did not take.
        stopped: Why the search ended.
        spend: What language models used, if there were any.
    """

    format: int = 3
    harness: str | None
    hash: str | None = None
    data: str
    terms: str
    agent: str
    factory: str
    full_information: bool
    stopped: str
    spend: Spend | None = None

    @classmethod
    def upgrade(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Give a result that an earlier release stored today's shape."""
        return older_formats.upgrade_result(values)

    def __repr__(self) -> str:
        return f"Result(verdict {self.verdict}, harness {self.hash}, on {self.data})"
