"""Replies in the shapes that real servers send, and a Factory that cannot be read."""

import json

import pytest

from harness_factory import Harness, Mutation
from harness_factory.campaign import run
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.verify import mismatches
from harness_factory.factories.proposal import Proposal, UnreadableFactoryError
from harness_factory.llm.backends import ModelError
from harness_factory.llm.procedures import make_reply_shape
from harness_factory.llm.reading import find_answer
from lob_gym import Action
from tests.llm.server import Says
from tests.llm.test_campaigns import SMALL, evolve, factory_says, timeless  # noqa: F401

# ruff: noqa: F811 (evolve is a fixture)
GOOD = '{"action": "BEHIND_2"}'
OTHER = '{"action": "JOIN"}'
CHOICE = make_reply_shape("choose", ("JOIN", "BEHIND_2"))
WRAPPINGS = [
    "```json\nANSWER\n```",
    "\ufeff```\r\nANSWER\r\n```",
    "Given {the spread}, I pick:\nANSWER\nGood luck.",
    "<think>DRAFT?</think>\nANSWER",
    "DRAFT, or not.</think>ANSWER",
    "[THINK]DRAFT[/THINK]ANSWER",
    "ANSWER <Thinking>DRAFT</Thinking>",
    "<|channel|>analysis<|message|>DRAFT<|end|><|start|>assistant<|channel|>final<|message|>ANSWER",
    "ANSWER\nSo: ANSWER",
    'With {"spread": 2}: ANSWER',
    "[ANSWER]",
    '{"name": "reply", "arguments": ANSWER}',
]


@pytest.mark.parametrize(
    "text",
    [
        *(form.replace("ANSWER", GOOD).replace("DRAFT", OTHER) for form in WRAPPINGS),
        '{"Action": " behind_2"}',
        '{"action": "Behind_2", "reason": "</think>\nlong queue"}',
        json.dumps(GOOD),
        "**BEHIND_2**",
    ],
)
def test_a_legal_answer_is_read_in_any_wrapping_or_letter_case(text):
    assert find_answer(text, CHOICE).action == "BEHIND_2"


@pytest.mark.parametrize(
    "text",
    [
        f"{GOOD} or {OTHER}",
        f"[{GOOD}, {OTHER}]",
        GOOD + ' No: {"action": "CROSS"}',
        GOOD + ' No: {"action": "JO',
        GOOD + " No: {'action': 'JOIN'}",
        '{"action": "JOIN", "action": "BEHIND_2"}',
        '{"action": "JOIN", "ACTION": "BEHIND_2"}',
        '{"action": "JOIN", "final": {"action": "BEHIND_2"}}',
        '{"action": ["JOIN", "BEHIND_2"]}',
        f"<think>{GOOD}",
        f"<think>{GOOD}</think>",
        "not JOIN",
        pytest.param('{"a":' * 100_000, id="deep"),
        pytest.param('{"' * 100_000, id="broken"),
    ],
)
def test_an_ambiguous_or_unfinished_reply_stays_bad(text):
    assert find_answer(text, CHOICE) is None


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("openai:m", {"content": None, "reasoning_content": GOOD}),
        ("openai:m", {"content": "\n", "reasoning": GOOD}),
        ("openai:m", {"content": GOOD, "reasoning_content": OTHER}),
        ("openai:m", {"content": [{"type": "text", "text": part} for part in (GOOD[:5], GOOD[5:])]}),
        ("openai:m", {"content": [{"type": "thinking", "text": OTHER}, {"type": "text", "text": GOOD}]}),
        ("openai:m", {"content": json.loads(GOOD)}),
        (
            "openai:m",
            {"content": None, "tool_calls": [{"type": "function", "function": {"arguments": GOOD}}]},
        ),
        ("anthropic:m", {"content": [{"type": "thinking", "thinking": GOOD}]}),
        ("anthropic:m", {"content": [{"type": "tool_use", "input": json.loads(GOOD)}]}),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_answer_is_found_in_any_part_of_a_message(spec, message, server, play):
    server.script = [Says(message=message)]
    assert play(spec)[2].actions.tolist() == [[Action.BEHIND_2]]


def test_a_later_step_sees_the_answer_without_the_thinking(server, play):
    server.script = [Says('<think>musing</think>{"Analysis": "thin"}')]
    play(harness=Harness(decide="ANALYZE_THEN_CHOOSE"))
    assert json.loads(server.seen[1].body["messages"][2]["content"]) == {"analysis": "thin"}


def test_the_factory_is_read_in_any_wrapping_or_letter_case(server, evolve):
    named = [{"Kind": "ADD_FEATURE", "Value": "spread"}, {"kind": "set_book_levels", "value": 3}]
    texts = [json.dumps({"hypothesis": "h", "Mutation": mutation}) for mutation in named]
    factory_says(server, *(Says(f"<think>{{}}</think>```json\n{text}\n```") for text in texts))
    lineage = evolve(llm=SMALL, budget={"generations": 2}).lineage[1:]
    assert [str(record.mutation) for record in lineage] == ["add_feature SPREAD", "set_book_levels 3"]
    assert all(record.score for record in lineage)


def test_bad_replies_are_shown(server, play, cli, tmp_path):
    server.script = [Says("I would \x1b[2Jwait.")]
    done = cli("evaluate", "--agent", "openai:m", "--max-calls", 4, "--out", tmp_path / "out")
    assert r"'I would \x1b[2Jwait.'" in done.stdout
    server.behave = lambda seen: Says("No idea.")
    with pytest.raises(ModelError, match=r"all bad.*'No idea\.'"):
        play("openai:n", count=12)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize("generations", [1, 2, 7])
def test_an_unreadable_factory_stops_before_the_test_and_resumes_whole(generations, server, evolve, tmp_path):
    settings = {"llm": SMALL, "budget": {"generations": generations}}
    server.behave = lambda seen: Says("No idea.") if seen.from_factory else Says()
    with pytest.raises(UnreadableFactoryError, match=r"stays shut.*off schema.*'No idea\.'"):
        evolve(**settings)
    stopped = Campaign.open(tmp_path / "run")
    assert (stopped.seal, len(stopped.lineage)) == (None, 1)
    assert (tmp_path / "run/llm/unreadable.jsonl").read_text().count("\n") == min(generations, 5)
    server.behave = lambda seen: Says()
    resumed = run.resume(tmp_path / "run")
    assert all(record.mutation for record in resumed.lineage[1:])
    assert timeless(resumed)[:-1] == timeless(evolve("whole", **settings))[:-1]


def test_a_classic_campaign_stops_and_resumes_too(server, evolve, tmp_path):
    server.behave = lambda seen: Says("No idea.") if seen.from_factory else Says()
    with pytest.raises(UnreadableFactoryError):
        evolve(classic=True, budget={"generations": 3})
    server.behave = lambda seen: Says()
    assert run.resume(tmp_path / "run").lineage[3].mutation
    assert mismatches(tmp_path / "run") == []


def test_any_factory_is_stopped_if_its_search_ends_with_nothing_readable(server, evolve):
    def gives_up(experience):
        return Proposal(None, error="garbled") if len(experience.lineage) < 3 else None

    with pytest.raises(UnreadableFactoryError, match="garbled"):
        evolve(factory=gives_up, llm=SMALL)


def test_one_readable_proposal_lets_the_earlier_ones_into_the_ledger(server, evolve):
    def late(experience):
        return Proposal(None) if len(experience.lineage) != 3 else Mutation("add_feature", "SPREAD")

    campaign = evolve(factory=late, llm=SMALL, budget={"generations": 9})
    stored = Campaign.open(campaign.folder.path).lineage
    assert (len(stored), [record.generation for record in stored if record.score]) == (10, [0, 3])
    assert mismatches(campaign.folder.path) == []
