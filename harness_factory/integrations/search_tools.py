"""The tools of an outside proposer, such as a coding agent, which asks for the guide and may open the test."""

from __future__ import annotations

from typing import TYPE_CHECKING

from harness_factory.llm.search_tools import SEARCH_TOOLS, Guide, Tool

if TYPE_CHECKING:
    from harness_factory.factories.operations import Operations

_TEXT_WIDTH = 120


class Finish(Tool):
    """End the search for good: deliver the harness that the scoreboard names, and open the test split, once.

    It cannot be undone. To stop without opening the test, use leave.
    """

    name = "finish"

    def run(self, search: Operations) -> str:
        """Finish the campaign, and give its verdict."""
        from harness_factory.campaign.opening import OpenSearch
        from harness_factory.campaign.report.text import outcome_lines

        assert isinstance(search, OpenSearch)
        campaign = search.finish()
        lines = [*outcome_lines(campaign, _TEXT_WIDTH), f"Report: {campaign.folder.report}"]
        return "\n".join(str(line) for line in lines)


OUTSIDE_TOOLS: tuple[type[Tool], ...] = (Guide, *SEARCH_TOOLS, Finish)
