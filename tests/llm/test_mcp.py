"""The MCP server, through the official client."""

import asyncio
import json
import os
import sys

import numpy as np
import pytest

from harness_factory import Harness
from harness_factory.integrations.mcp.session import Session
from lob_gym import Action, Market, SettingError, Synthetic, Task, feature

REMEMBERING = Harness(features=("IMBALANCE",), feedback="LAST_OUTCOME", fallback="1")


def finish(session, action="JOIN"):
    step = session.act(action)
    while not step["done"]:
        assert not step.keys() & {"cost", "cost_by_constant", "signed_markout"}
        step = session.act(action)
    return step


def logged(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_real_client_plays_an_episode_over_stdio(tmp_path, simulator):
    mcp = pytest.importorskip("mcp")
    log = tmp_path / "episodes.jsonl"
    arguments = ["-m", "harness_factory.cli", "mcp", "--decisions", "3", "--seed", "1", "--log", str(log)]

    async def play():
        command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with mcp.Client(command) as client:

            async def call(tool, **values):
                return (await client.call_tool(tool, values)).structured_content

            tools = {
                tool.name: set(tool.input_schema["properties"]) for tool in (await client.list_tools()).tools
            }
            early = await client.call_tool("act", {"action": "JOIN"})
            (listed,) = (await call("list_instruments"))["instruments"]
            step = await call("start_episode", instrument=listed["instrument"])
            assert "basis points" in step["rules"]
            assert (await call("observe"))["observation"] == step["observation"]
            while not step["done"]:
                step = await call("act", action="behind_1")
            return tools, early, step, await call("results")

    tools, early, step, results = asyncio.run(play())
    assert tools == {
        "list_instruments": set(),
        "start_episode": {"instrument"},
        "observe": set(),
        "act": {"action"},
        "results": set(),
    }
    assert early.is_error
    assert "call start_episode" in early.content[0].text
    (line,) = logged(log)
    replay = simulator.but(decisions=3)
    cost = -replay.play(replay.episodes(line["time"], line["side"]), Action.BEHIND_1)["episode_return"][0]
    assert step["cost"] == results["cost"]["mean"] == pytest.approx(cost, abs=1e-5)
    assert results["gain_over_constant"]["BEHIND_1"]["mean"] == 0
    assert results["synthetic"]


def test_time_moves_forward_across_instruments_and_stays_in_the_split(tmp_path):
    data = [Synthetic(ticker="SYNTHA"), Synthetic(ticker="SYNTHB", seed=1)]
    log = tmp_path / "log"
    session = Session(data, REMEMBERING, Task(decisions=2), split="validation", episodes=400, seed=0, log=log)
    told = [session.list_instruments()]
    for number in np.random.default_rng(0).integers(1, 3, 400):
        try:
            told += [session.start_episode(f"Instrument-{number}"), finish(session), session.results()]
        except SettingError as error:
            told.append(str(error))
    times = [line["time"] for line in logged(log)]
    segment = Market(data, "validation").segments[0]
    assert len(times) > 50
    assert np.diff(times).min() >= 35
    assert segment.from_ns / 1e9 <= times[0] < times[-1] + 35 <= segment.until_ns / 1e9
    assert {line["side"] for line in logged(log)} == {"buy", "sell"}
    assert len({line["tape"] for line in logged(log)}) == 2
    assert "no episode is left" in told[-1]
    for secret in ("SYNTH", segment.tape.info.date, "mean_price"):
        assert secret not in json.dumps(told, allow_nan=False)


def test_instruments_take_turns_when_none_is_named():
    session = Session([Synthetic(ticker="SYNTHA"), Synthetic(ticker="SYNTHB", seed=1)], episodes=12, seed=0)
    for _ in range(10):
        session.start_episode()
        finish(session)
    assert [instrument.played for instrument in session.instruments.values()] == [5, 5]


def test_feedback_shows_the_last_outcome_and_a_forbidden_action_falls_back():
    session = Session(None, REMEMBERING, seed=0)
    assert "latest first: none" in session.start_episode()["observation"]
    step = finish(session, "CROSS")
    assert (step["played"], step["fallback"], session.results()["fallbacks"]) == ("BEHIND_1", True, 1)
    assert f"\nBEHIND_1 {-step['cost']:.4g} " in session.start_episode()["observation"]


def test_mistakes_change_nothing_and_an_episode_cannot_be_skipped():
    session = Session(seed=0)
    with pytest.raises(SettingError, match="there are instrument-1"):
        session.start_episode("test")
    first = session.start_episode()
    with pytest.raises(SettingError, match="act until it is done"):
        session.start_episode()
    with pytest.raises(SettingError, match="use JOIN, BEHIND_1, BEHIND_2"):
        session.act("buy")
    assert session.observe()["observation"] == first["observation"]
    assert session.results()["episodes"] == 0


@pytest.mark.parametrize("split", ["test", "all"])
def test_the_test_split_cannot_be_served(split, cli):
    with pytest.raises(SettingError, match="only train or validation"):
        Session(split=split)
    assert "validation" in cli("mcp", "--split", split, code=2).stderr


def test_a_feature_that_looks_ahead_is_not_served(own_features):
    feature("NEXT_BID", "the next event's bid")(lambda tape, lookback: np.roll(tape.events["bid"], -1) % 9973)
    with pytest.raises(SettingError, match="would show the future"):
        Session(harness=Harness(features=("NEXT_BID",)))
