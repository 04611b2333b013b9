"""A model that drives the open search by calling tools, against a loopback server."""

import json

import pytest
from pydantic import TypeAdapter

from harness_factory import evolve, language_model, resume
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.verify import mismatches
from harness_factory.factories.operations import Driver
from harness_factory.factories.proposal import UnreadableFactoryError
from harness_factory.llm.models import Models
from harness_factory.llm.store import paid_in
from lob_gym import SettingError, Synthetic
from tests.llm.server import KEY, Says

pytestmark = pytest.mark.usefixtures("server", "small_samples")
CROSS_LATE = {"text": "insert_guard 1 WHEN TIME_LEFT < ? THEN CROSS", "hypothesis": "Do not wait."}
PLAN = [
    [("query", {"operands": ["IMBALANCE", "NOTHING"]}), ("episodes", {"count": 1, "generation": None})],
    [("submit", {"text": "add_guard WHEN SPREAD < 0 THEN CROSS"}), ("submit", {"wrong": 1}), ("finish", {})],
    [],
    [("submit", {"text": "add_guard WHEN TIME_LEFT > -1 THEN IMPROVE", "hypothesis": KEY})],
    [("submit", CROSS_LATE), ("scoreboard", {})],
    [("leave", {})],
]


def follow(plan):
    def behave(seen):
        turn = sum(message["role"] == "assistant" for message in seen.body["messages"])
        return Says(calls=plan[min(turn, len(plan) - 1)])

    return behave


def answers_in(seen):
    answers = []
    for message in seen.body["messages"]:
        if message["role"] == "tool":
            answers.append(message["content"])
        elif isinstance(message["content"], list):
            answers += [block["content"] for block in message["content"] if block["type"] == "tool_result"]
    return answers


@pytest.fixture
def start(server, tmp_path, monkeypatch):
    monkeypatch.setattr("harness_factory.campaign.report.page.write_report", lambda campaign: None)
    server.behave = follow(PLAN)

    def run(name="run", factory="anthropic:m", **settings):
        settings |= {"data": Synthetic(seconds=6000), "agent": "constant:JOIN", "task": {"decisions": 3}}
        return evolve(out=tmp_path / name, factory=factory, **settings)

    return run


def check_against_the_sdk(provider, body):
    from anthropic.types import MessageParam, ToolParam
    from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam

    types = {
        "anthropic": (MessageParam, ToolParam),
        "openai": (ChatCompletionMessageParam, ChatCompletionToolParam),
    }
    for kind, key in zip(types[provider], ("messages", "tools"), strict=True):
        adapter = TypeAdapter(list[kind])
        # Dumping runs the lazy checks of iterables, and drops any key that the SDK does not know.
        assert json.loads(json.dumps(adapter.validate_python(body[key]), default=list)) == body[key]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_model_queries_errs_submits_and_leaves(provider, server, start):
    campaign = start(factory=f"{provider}:m")
    assert campaign.result.stopped == "the Factory chose to stop"
    assert campaign.result.spend.calls == len(server.seen) == len(PLAN)
    assert [record.mutation.kind for record in campaign.lineage[1:]] == ["add_guard", "insert_guard"]
    assert campaign.lineage[2].tuned[0].draft == "WHEN TIME_LEFT < ? THEN CROSS"

    last = server.seen[-1]
    gains, episodes, dead, wrong, finish, first, _, scoreboard = answers_in(last)
    assert "by IMBALANCE" in gains and "cannot read 'NOTHING'" in gains
    assert "Episodes of generation 0" in episodes
    assert dead.startswith("error:") and "fire" in dead
    assert wrong.startswith("error:") and "there is no tool 'finish'" in finish
    assert "Generations left: 29" in first and "1,996 calls" in first
    assert "Best static policy" in scoreboard
    check_against_the_sdk(provider, last.body)
    if provider == "anthropic":
        assert last.body["messages"][1]["content"][0] == {
            "type": "thinking",
            "thinking": "hm",
            "signature": "signed",
        }
        assert json.dumps(last.body).count("cache_control") == 2

    assert "SYNTH" not in json.dumps(last.body)
    assert not any(KEY.encode() in path.read_bytes() for path in campaign.folder.path.rglob("*.json*"))
    assert mismatches(campaign.folder.path) == []


def test_a_stop_just_after_a_promotion_resumes_the_same_conversation(server, start, tmp_path, replies):
    def stop_at_generation_1(campaign, generations):
        if len(campaign.lineage) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        start(listener=stop_at_generation_1)
    assert Campaign.open(tmp_path / "run").lineage[1].status == "PROMOTED"
    for reply in replies.iterdir():
        reply.unlink()
    resumed = resume(tmp_path / "run")
    assert len(server.seen) == resumed.result.spend.calls == len(PLAN)

    unbroken = start("unbroken")
    assert paid_in(tmp_path / "unbroken").calls == 4  # those whose replies were deleted
    assert [record.harness for record in resumed.lineage] == [record.harness for record in unbroken.lineage]
    told = [(tmp_path / name / "llm" / "told.jsonl").read_text() for name in ("run", "unbroken")]
    assert told[0] == told[1]


@pytest.mark.parametrize(
    ("plan", "budget", "stopped", "calls"),
    [
        (PLAN, {"calls": 2}, "the budget of 2 calls was spent", 2),
        (PLAN, {"generations": 1}, "its one generation was used", 4),
        ([[("submit", "{no json")]], {}, "submitted nothing new in 20 replies", 20),
        ([[("scoreboard", {})], []], {}, "stopped calling tools", 4),
    ],
)
def test_a_conversation_ends(plan, budget, stopped, calls, server, start):
    server.behave = follow(plan)
    assert stopped in start(factory="openai:m", budget=budget).result.stopped
    assert len(server.seen) == calls


def test_a_model_that_calls_no_tool_leaves_the_test_shut_and_is_asked_again(server, start, tmp_path):
    server.behave = lambda seen: Says("I would cross.", stop="cut off", calls=[("submit", CROSS_LATE)])
    with pytest.raises(UnreadableFactoryError, match=r"stays shut.*tools = false.*cut off"):
        start()
    assert Campaign.open(tmp_path / "run").seal is None
    server.behave = follow(PLAN[-2:])
    assert len(resume(tmp_path / "run").lineage) == 2


def test_a_function_starts_from_the_built_in_result_in_a_conversation_that_begins_again(start):
    openings = []

    def ask(messages, schema):
        assert "builtin" in schema["properties"]["tool"]["enum"]
        if len(messages) == 2:
            openings.append(messages[1]["content"])
        if len(openings) == 2:
            return {"tool": "leave", "arguments": {}}
        if len(messages) == 2:
            return {"tool": "episodes", "arguments": {"count": 20}, "notes": "many words " * 2000}
        return '```json\n{"tool": "builtin", "arguments": {}}\n```'

    campaign = start(factory=language_model(ask, "starter"), llm={"tools": True, "conversation_tokens": 8000})
    assert campaign.result.stopped == "the Factory chose to stop"
    assert f"Generations left: {31 - len(campaign.lineage)}" in openings[1] != openings[0]


def test_who_keeps_the_single_mutation():
    function = language_model(lambda messages, schema: "", "function")
    assert isinstance(Models().factory("openai:m"), Driver)
    assert not isinstance(Models().factory(function), Driver)
    assert not isinstance(Models({"tools": False}).factory("openai:m"), Driver)
    assert not isinstance(Models({"prompts": {"factory": "Be bold."}}).factory("openai:m"), Driver)
    with pytest.raises(SettingError, match="calls tools"):
        Models({"prompts": {"search": "Be bold."}}).factory(function)
