"""A coding agent as the Factory, through the commands and over MCP."""

import asyncio
import re

import pytest

from harness_factory import Harness, open_search
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.verify import mismatches
from harness_factory.integrations.search_tools import OUTSIDE_TOOLS
from harness_factory.llm.search_guide import write_guide
from lob_gym import Synthetic

pytestmark = pytest.mark.usefixtures("small_samples")
DATA = Synthetic(seconds=6000)


def check_example(guide):
    assert Harness.parse(re.search(r"the form:\n(.+?)\n\n", guide, re.DOTALL)[1]).guards


def test_the_commands_alone_run_a_search(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("harness_factory.campaign.report.page.write_report", lambda campaign: None)
    folder = tmp_path / "run"
    assert "holds no search" in cli("search", "scoreboard", folder, code=1).stderr
    brief = tmp_path / "brief.toml"
    brief.write_text('agent = "constant:JOIN"\n[synthetic]\nseconds = 6000\n')
    guide = cli("search", "open", folder, "--brief", brief, "--decisions", 3, "--generations", 1).stdout
    check_example(guide)
    assert re.search(r"\n- MID_FORECAST \(.*0\.5 s, 2 s, 6 s.*\): (\S+ ){4}\S+\n", guide)
    for wanted in ("Best static policy", "Generations left: 1", f"lob-gym search submit {folder}"):
        assert wanted in guide

    assert "by SAME.SIZE" in cli("search", "query", folder, "spread", "same.size", "--action", "1").stdout
    assert (
        "insert_guard PLACE" in cli("search", "submit", folder, "WHEN SPREAD < 2 THEN CROSS", code=1).stderr
    )
    submitted = cli(
        "search", "submit", folder, "forecast; set_book_levels 3", "--hypothesis", "Why not."
    ).stdout
    assert "BOOK_LEVELS 3" in submitted and "guard 1: WHEN MID_FORECAST" in submitted
    assert "used no generation" in cli("search", "submit", folder, "forecast set_book_levels 3").stdout
    assert "generation was used" in cli("search", "submit", folder, "static", code=1).stderr
    assert "Generations left: 4" in cli("search", "open", folder, "--generations", 5).stdout
    assert "Episodes of generation 0" in cli("search", "episodes", folder, "--generation", 0).stdout

    assert "has not been opened" in cli("search", "leave", folder).stdout
    assert Campaign.open(folder).seal is None
    assert "Verdict" in cli("search", "finish", folder).stdout
    assert "cannot go further" in cli("search", "submit", folder, "static", code=1).stderr
    assert mismatches(folder) == []


def test_the_guide_of_a_parent_order_has_its_words(tmp_path):
    settings = {"env": "LOBParentOrder-v0", "task": {"horizon": 30, "decisions": 3, "reaction": False}}
    guide = write_guide(
        open_search(data=DATA, agent="constant:JOIN_SLICE", out=tmp_path, **settings).experience()
    )
    check_example(guide)
    assert "\n- BEHIND_SCHEDULE (" in guide and "add_quantity" in guide


def test_an_mcp_client_gets_the_same_tools(tmp_path):
    mcp = pytest.importorskip("mcp")
    from harness_factory.integrations.mcp.server import search_server_for

    search = open_search(data=DATA, agent="constant:JOIN", task={"decisions": 3}, out=tmp_path)

    async def converse():
        async with mcp.Client(search_server_for(search, OUTSIDE_TOOLS)) as client:
            listed = (await client.list_tools()).tools
            wrong = await client.call_tool("submit", {"text": "nonsense"})
            right = await client.call_tool("submit", {"text": "add_offset CROSS", "hypothesis": "Take."})
            return listed, wrong, right

    listed, wrong, right = asyncio.run(converse())
    for served, tool in zip(listed, OUTSIDE_TOOLS, strict=True):
        assert (served.name, served.description) == (tool.name, tool.describe())
        descriptions = {
            name: field["description"] for name, field in served.input_schema["properties"].items()
        }
        assert descriptions == {name: field.description for name, field in tool.model_fields.items()}
    assert wrong.is_error and "neither a harness nor a mutation" in wrong.content[0].text
    assert right.content[0].text.startswith("Generation 1 from 0")
    assert Campaign.open(tmp_path).lineage[1].hypothesis == "Take."
