"""Language models and MCP as market makers."""

import asyncio

import pytest

from harness_factory import Harness
from harness_factory.integrations.mcp.session import Session
from harness_factory.llm.models import Models
from harness_factory.llm.procedures import PROCEDURES
from lob_gym import Market, QuoteAction, Simulator, Task
from lob_gym.evaluation import Arena, spread_episodes
from tests.llm.test_parent_orders import DATA, listener

TASK = Task.of("LOBMarketMaking-v0", horizon=12.0, decisions=4, offsets="spread")


@pytest.mark.parametrize("decide", PROCEDURES)
def test_a_model_reads_its_inventory_and_answers_a_bid_and_an_ask(decide):
    heard = []
    simulator = Simulator(Market(DATA), TASK)
    harness = Harness(offsets=("0", "2", "HOLD"), decide=decide).on(TASK)
    agent = Models().agent(listener(heard), harness)
    run = Arena(simulator, harness.compile()).run(agent, spread_episodes(simulator, 1)[:1])
    prompt, schema = heard[-1]
    assert run.actions.tolist() == [[QuoteAction.HOLD_HOLD] * 4] and not run.replaced.any()
    assert {key: kind["enum"] for key, kind in schema["properties"].items()} == {
        side: ["JOIN", "BEHIND_2", "NONE", "HOLD"] for side in ("bid", "ask")
    }
    for words in ("You make a market", "at most 500 shares", "2 half spreads behind", "inventory=0", '"bid"'):
        assert words in prompt
    assert "must trade" not in prompt and "slice" not in prompt


@pytest.mark.usefixtures("small_samples")
def test_an_outside_agent_quotes_over_mcp():
    mcp = pytest.importorskip("mcp")
    from harness_factory.integrations.mcp.server import server_for

    async def play():
        async with mcp.Client(server_for(Session(DATA, None, TASK, seed=0))) as client:
            await client.call_tool("start_episode", {})
            for _ in range(4):
                step = (await client.call_tool("act", {"bid": "join", "ask": "none"})).structured_content
            return step

    step = asyncio.run(play())
    assert (
        step["played"] == "JOIN_NONE"
        and step["cost"] == -step["pnl"]
        and step["cost_by_quoter"]["no-quotes"] == 0
    )
