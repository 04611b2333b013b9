"""Tokens as servers report them, the limit on a reply, and prompts that a server cuts."""

import json

import pytest

from harness_factory.budget import Budget, BudgetExhaustedError
from harness_factory.llm.backends import ModelError, Request
from harness_factory.llm.backends.usage import is_surely_cut
from harness_factory.llm.models import Models
from harness_factory.llm.prices import Price
from harness_factory.llm.store import paid_in
from tests.llm.server import Fails, Says

pytestmark = pytest.mark.usefixtures("server")
PLAIN = {"prompt_tokens": 700, "completion_tokens": 10}
THINKING = {"completion_tokens_details": {"reasoning_tokens": 3000}}
OLD = "max_tokens"
NEW = "max_completion_tokens"


@pytest.mark.parametrize(
    ("spec", "usage", "counts"),
    [
        ("openai:m", PLAIN | {"total_tokens": 3710}, (700, 3010, 0)),
        ("openai:m", PLAIN | THINKING, (700, 3010, 0)),
        ("openai:m", PLAIN | THINKING | {"completion_tokens": 3010, "total_tokens": 3710}, (700, 3010, 0)),
        ("openai:m", {"completion_tokens": 10, "total_tokens": 710}, (700, 10, 0)),
        ("openai:m", PLAIN | {"prompt_tokens_details": {"cache_write_tokens": 600}}, (700, 10, 600)),
        ("openai:m", PLAIN | {"cache_creation_input_tokens": 900, "total_tokens": 1610}, (1600, 10, 900)),
        ("openai:m", {"input_tokens": 700, "output_tokens": 10}, (700, 10, 0)),
        ("anthropic:m", {"input_tokens": 700, "output_tokens": 10, "total_tokens": 3710}, (700, 3010, 0)),
        (
            "anthropic:m",
            {"input_tokens": 700, "output_tokens": 9, "cache_creation_input_tokens": 60},
            (760, 9, 60),
        ),
    ],
)
def test_every_reported_token_is_counted_and_priced_once(spec, usage, counts, server, play):
    server.script = [Says(usage=usage)]
    spend = play(spec, prices={spec: (4, 20)})[0].spend
    asked, said, written = counts
    assert spend.tokens == asked + said
    assert spend.dollars == pytest.approx((4 * asked + written + 20 * said) / 1e6)


def test_a_list_price_charges_more_for_a_cache_write():
    price = Price("claude-sonnet-4-5", "https://api.anthropic.com")
    assert price.of_tokens(1000, 0, cache_write_tokens=1000) == pytest.approx(1.25 * price.of_tokens(1000, 0))


def test_thinking_that_no_count_shows_is_estimated(server, play):
    server.script = [Says(tokens=None, message={"reasoning_content": "hm " * 2000})]
    assert play()[0].spend.tokens > 2300


def test_a_cap_holds_against_hidden_thinking(server, play):
    server.behave = lambda seen: Says(usage=PLAIN | {"total_tokens": 3710})
    with pytest.raises(BudgetExhaustedError):
        play(count=40, models=Models(budget=Budget(tokens=60_000)))
    assert len(server.seen) == 16


@pytest.mark.parametrize(
    ("obeys", "refuses", "status"),
    [(OLD, None, 0), (NEW, None, 0), (NEW, OLD, 400), (OLD, NEW, 422)],
    ids=["ignores the new name", "ignores the old", "refuses the old", "refuses the new"],
)
def test_the_limit_on_a_reply_holds_under_either_name(obeys, refuses, status, server, play):
    def behave(seen):
        if refuses in seen.body:
            return Fails(status, json.dumps({"error": {"message": f"Unsupported parameter: '{refuses}'"}}))
        return Says(tokens=(700, seen.body.get(obeys, 15_000)))

    server.behave = behave
    assert play(count=5, concurrency=1, max_reply_tokens=50)[0].spend.tokens == 5 * 750
    assert len(server.seen) <= 5 + 2


@pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])
def test_a_server_that_ignores_the_limit_stops_the_run(spec, server, play, tmp_path):
    server.script = [Says(tokens=(700, 15_000))]
    with pytest.raises(ModelError, match="ignored max_reply_tokens"):
        play(spec, folder=tmp_path / "run")
    assert paid_in(tmp_path / "run").tokens == 15_700
    assert play(spec)[0].spend.tokens < 1000


def reads(server, window, tokens):
    """A server whose first prompt has so many tokens, and which cuts every prompt to its window."""
    server.behave = lambda seen: Says(
        tokens=(min(tokens + (len(seen.text) - len(server.seen[0].text)) // 2, window), 10)
    )


@pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])
@pytest.mark.parametrize("window", [128, 130, 511, 512])
def test_a_prompt_that_the_server_cut_stops_the_run(spec, window, server, play, replies):
    reads(server, window, 520)
    with pytest.raises(ModelError, match=f"cut the prompt to {window} tokens"):
        play(spec)
    assert not list(replies.iterdir())


def test_a_prompt_that_is_as_long_as_a_window_by_chance_is_answered(server, play):
    reads(server, 4096, 512)
    assert not play()[2].replaced.any()


def test_a_long_prompt_is_known_to_be_cut_at_any_length():
    request = Request("rules", ("word 1 " * 1500, "{}", "choose"), {})
    assert [is_surely_cut(request, tokens) for tokens in (30, 2500, 3100)] == [True, True, False]
