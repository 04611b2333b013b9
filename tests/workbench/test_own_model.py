"""A function as the language model, and templates of the user's."""

import functools
import threading
from pathlib import Path

import pytest

from harness_factory import Harness, evaluate, evolve, language_model, load_policy, resume
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.store.contents import ChangedError
from harness_factory.campaign.verify import mismatches
from harness_factory.llm.backends import ModelError
from harness_factory.llm.models import Models
from harness_factory.llm.templates import render
from lob_gym import SettingError
from tests.workbench.conftest import DATA

SMALL = {"validation_starts": 4, "test_starts": 10}


def speaker(heard, action="JOIN"):
    def ask(messages, schema):
        heard.append((messages, threading.current_thread()))
        if "mutation" in schema["properties"]:
            return {"hypothesis": "More.", "mutation": {"kind": "add_offset", "value": "IMPROVE"}}
        return f'{{"action": "{action}"}}', 1000, 10

    return language_model(ask, "mine")


def test_it_is_cached_and_capped_and_an_edited_one_is_asked_afresh():
    heard, played = [], {}
    for action in ("JOIN", "JOIN", "BEHIND_2"):
        before = len(heard)
        comparison = evaluate([speaker(heard, action), f"constant:{action}"], DATA, budget={"calls": 12})
        assert comparison["python:mine"].cost.mean == comparison[f"constant:{action}"].cost.mean
        played.setdefault(action, []).append(len(heard) - before)
    assert 0 < played["JOIN"][0] <= 12 and played["JOIN"][1] == 0 and played["BEHIND_2"][0] > 0
    assert {thread for _, thread in heard} == {threading.current_thread()}


def test_a_concurrent_one_is_called_from_several_threads():
    both = threading.Barrier(2, timeout=20)
    model = language_model(
        lambda messages, schema: {"action": ("JOIN", "JOIN")[both.wait()]}, "pair", concurrent=True
    )
    assert evaluate([model], DATA, starts=1)["python:pair"].risk.fallback_rate == 0


def test_what_tells_two_functions_apart():
    class Client:
        def __init__(self, model):
            self.model = model

        def __call__(self, messages, schema, heat=0):
            return self.model

    def marks():
        one = Client("a")
        partials = functools.partial(one, heat=1), functools.partial(one, heat=2)
        others = Client("b").__call__, lambda m, s: "x", lambda m, s: "y"
        return [language_model(function, "same").mark for function in (one, *partials, *others)]

    assert marks() == marks() and len(set(marks())) == 6


def test_its_price_is_unknown_until_it_is_stated():
    with pytest.raises(SettingError, match="price of python:mine"):
        evaluate([speaker([])], DATA, budget={"dollars": 1})
    heard, llm = [], {"prices": {"python:mine": [1000, 0]}}
    evaluate([speaker(heard)], DATA, budget={"dollars": 10}, llm=llm)
    assert 0 < len(heard) <= 10


@pytest.mark.parametrize("reply", [None, 3, ("text",) * 2, ("text", -1, 1), {"action": object()}])
def test_a_reply_of_another_type_stops_the_run(reply):
    with pytest.raises(ModelError, match="must return text"):
        evaluate([language_model(lambda messages, schema: reply, "odd")], DATA, starts=1)


def test_both_roles_with_prompts_that_are_pinned_and_delivered():
    Path("brief").mkdir()
    Path("brief/desk.md").write_text('{% include "agent.md" %}\nDESK {{ size }}', encoding="utf-8-sig")
    Path("brief/brief.toml").write_text('[llm.prompts]\nagent = "desk.md"\nfactory = "You are the BOSS."')
    model = speaker(heard := [])
    roles = {"agent": model, "factory": model}
    campaign = evolve("brief/brief.toml", data=DATA, out="run", llm=SMALL, budget={"generations": 1}, **roles)
    assert str(campaign.lineage[1].mutation) == "add_offset IMPROVE"
    assert (
        campaign.result.spend.calls == len(heard) == len(Path("run/llm/calls.jsonl").read_text().splitlines())
    )
    assert {messages[0]["content"][-8:] for messages, _ in heard} == {"DESK 100", "he BOSS."}

    Path("brief/desk.md").unlink()
    assert mismatches("run") == []
    with pytest.raises(ChangedError, match=r"llm\.prompts\.agent"):
        resume("run", llm={"prompts": {"agent": "Another text."}}, **roles)
    policy = load_policy("run", agent=speaker(later := [], "BEHIND_1"))
    observation, _ = (env := policy.make_env(DATA)).reset(seed=0)
    assert policy.act(observation, env.context) == 1 and later[0][0][0]["content"].endswith("DESK 100")
    with pytest.raises(SettingError, match="reads the context"):
        policy.act(observation)


def test_from_a_file_on_the_command_line(cli):
    Path("mine.py").write_text(
        "from harness_factory import language_model\n"
        "model = language_model(lambda m, s: 'CROSS' if 'HURRY' in m[-1]['content'] else 'JOIN', 'filed')\n"
    )
    Path("choose.md").write_text("HURRY")
    out = cli(
        "evaluate", "--agent", "mine.py:model", "--prompt", "choose=choose.md", "--starts", 2, "--json"
    ).stdout
    assert '"python:filed"' in out and '"fill_ratio": 0.0' in out.partition("python:filed")[2][:600]


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({"agnet": "Some text."}, "no prompt is named"),
        ({"agent": "missing.md"}, "cannot read the prompt"),
        ({"agent": "my desk.md"}, "cannot read the prompt"),
        ({"agent": "{{ ticker }} now"}, "no variable 'ticker'; it has actions"),
        ({"agent": "{% if %} x"}, "line 1"),
        ({"agent": '{% include "other.md" %}'}, "can include only"),
        ({"agent": "a " * 60_000}, "100,000 characters"),
        ("agent.md", "a table"),
    ],
)
def test_a_bad_template_is_refused_at_the_start(prompts, message):
    for make in (lambda: make_brief(llm={"prompts": prompts}), lambda: Models({"prompts": prompts})):
        with pytest.raises(SettingError, match=message):
            make()


def test_a_template_cannot_reach_into_python():
    with pytest.raises(SettingError, match="unsafe"):
        render("agent", {"agent": "{{ task.__class__.__name__ }}"}, task=Harness())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": {"cals": 1}}, "unknown key 'budget.cals'"),
        ({"budget": {"calls": 0}}, "budget.calls"),
        ({"llm": {"base_url": "me:secret@host"}}, "llm.base_url(?!.*secret)"),
        ({"llm": {"prompts": {"choose": "Pick one."}}}, "prompts are for a language model"),
        ({"task": {"sise": 1}}, "unknown key 'task.sise'"),
        ({"size": 1}, "go in task="),
        ({"env": "LOB"}, "no environment"),
    ],
)
def test_plain_dictionaries_are_checked(settings, message):
    with pytest.raises(SettingError, match=message):
        evaluate(["random"], DATA, **settings)
