"""What a model Factory can write, and what it reads."""

import dataclasses
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_factory import Harness, Mutation, language_model
from harness_factory.campaign import run
from harness_factory.campaign.brief import make_brief
from harness_factory.language import HarnessError
from harness_factory.language.schema import ADD_GUARD, SOURCES, TIMES, Offer, read_mutation
from harness_factory.llm.mutation_request import make_offer, make_request
from lob_gym import Action
from lob_gym.features.expressions import BOOK_VALUES, MAX_EXPRESSIONS, SCALES, SIDES, STREAMS, Term
from tests.llm.server import Says

OFFER = Offer([], list(SOURCES), list(SOURCES), ["IMBALANCE", "TIME_LEFT"])
TERM = {"side": "SAME", "source": "TRADED", "time": "2.5s"}
TERM_B = {"side_b": "OPPOSITE", "source_b": "SIZE", "time_b": "60s"}


@pytest.fixture
def begun(server):
    def begin(harness=None, validation_starts=6, **settings):
        llm = {"validation_starts": validation_starts, "test_starts": 10, "tools": False}
        settings = {"agent": "openai:m", "factory": "anthropic:m", "task": {"decisions": 3}} | settings
        brief = make_brief(harness=harness or Harness(), llm=llm, **settings)
        search = run.search_of(brief, brief.dataset())
        return search, search.experience([search.next_record([])])

    return begin


def test_every_term_can_be_written():
    written = {
        read_mutation({"kind": "add_expression", "side": side, "source": source, "time": time}).value
        for side in SIDES
        for source in SOURCES
        for time in TIMES
    }
    terms = {
        Term(side, source, time) for side in SIDES for source in STREAMS | BOOK_VALUES for time in SCALES
    }
    assert written == set(map(str, terms | {Term(side, source) for side in SIDES for source in BOOK_VALUES}))


@given(st.data())
def test_a_reply_on_the_schema_is_legal_unless_it_pairs_the_wrong_terms(data):
    kind = data.draw(st.sampled_from(OFFER.schema()["anyOf"]))
    fields = {
        name: str(data.draw(st.sampled_from(field["enum"]) if "enum" in field else st.floats(-1e8, 1e8)))
        for name, field in kind["properties"].items()
    }
    try:
        child = read_mutation(fields).apply(Harness())
    except HarnessError as error:
        assert re.search("same term twice|a RATIO may mix units", str(error))
    else:
        assert len(child.guards if fields["kind"] == ADD_GUARD else child.features) == 1


@pytest.mark.parametrize(
    ("fields", "mutation"),
    [
        (
            {"kind": "add_expression", "operator": "Ratio", **TERM, **TERM_B},
            "add_feature RATIO(DECAY(SAME.TRADED, 2.5s), OPPOSITE.SIZE)",
        ),
        (
            {
                "kind": "Add_Guard",
                "operand": "imbalance",
                "comparison": ">",
                "threshold": 0.7,
                "action": "cross",
            }
            | {"and_operand": None, "side": None},
            "add_guard WHEN IMBALANCE > 0.7 THEN CROSS",
        ),
        (
            {
                "kind": ADD_GUARD,
                "operand": "TERM",
                **TERM,
                "comparison": "<",
                "threshold": 3,
                "action": "CANCEL",
            }
            | {"and_operand": "TIME_LEFT", "and_comparison": ">", "and_threshold": "0.5"},
            "add_guard WHEN DECAY(SAME.TRADED, 2.5s) < 3 AND TIME_LEFT > 0.5 THEN CANCEL",
        ),
    ],
)
def test_a_model_writes_expressions_and_guards(fields, mutation, server, begun):
    search, experience = begun()
    server.script = [Says(json.dumps({"hypothesis": "a guess", "mutation": fields}))]
    record = search.next_record(experience.lineage)
    assert str(record.mutation) == mutation
    assert record.score and record.mutation.value in record.text


def test_both_providers_and_llguidance_take_the_schema(begun):
    _, experience = begun()
    schema = make_request(experience, make_offer(experience)).schema
    kinds = schema["properties"]["mutation"]["anyOf"]
    fields = [field for kind in kinds for field in kind["properties"].values()]
    assert {kind["properties"]["kind"]["enum"][0] for kind in kinds} >= {"add_expression", ADD_GUARD}
    assert all(field.keys() <= {"type", "enum"} and field["type"] in ("string", "number") for field in fields)
    assert len(fields) < 100
    assert sum(len(field.get("enum", ())) for field in fields) < 500

    # Each SDK rewrites what its API would refuse. Anthropic's also drops the type of an enum, which is allowed.
    from anthropic import transform_schema
    from openai.lib._pydantic import _ensure_strict_json_schema

    text = json.dumps(schema)
    copy = json.loads(text)
    assert _ensure_strict_json_schema(copy, path=(), root=copy) == schema
    assert transform_schema(schema) in (
        schema,
        json.loads(text.replace('"type": "string", "enum"', '"enum"')),
    )
    matcher = pytest.importorskip("llguidance").LLMatcher
    assert not matcher.validate_grammar(matcher.grammar_from_json_schema(schema))


def test_only_what_the_campaign_allows_is_offered(begun):
    _, experience = begun()
    assert make_offer(experience).expression_sources == make_offer(experience).guard_sources == list(SOURCES)
    without_trades = make_offer(dataclasses.replace(experience, withheld={"TRADE_FLOW"}))
    assert not {"TRADED", "TRADE_SIGNS"} & {*without_trades.guard_sources, *without_trades.guard_slots}
    frozen = make_offer(dataclasses.replace(experience, uses={"offsets"}))
    assert frozen == Offer(frozen.mutations, [], [], [])
    full = [f"CHANGE({side}.SIZE, {time})" for side in SIDES for time in TIMES][:MAX_EXPRESSIONS]
    offer = make_offer(begun(Harness(features=full))[1])
    assert not offer.expression_sources
    assert Mutation("remove_feature", full[0]) in offer.mutations


def test_a_model_that_always_gives_its_first_choice_cannot_repeat_itself(tmp_path, monkeypatch):
    def first_choice(messages, schema):
        if "mutation" not in schema["properties"]:
            return "JOIN"
        forms = schema["properties"]["mutation"]["anyOf"]
        form = next((form for form in forms if "operator" in form["properties"]), forms[0])
        mutation = {key: field["enum"][0] for key, field in form["properties"].items()}
        return {"hypothesis": "The first.", "mutation": mutation}

    monkeypatch.setattr("harness_factory.campaign.report.page.write_report", lambda campaign: None)
    model = language_model(first_choice, "first")
    campaign = run.evolve(out=tmp_path / "run", agent=model, factory=model, classic=True)
    assert campaign.result.classic.promoted == 26
    assert len({record.mutation.value for record in campaign.lineage[1:9]}) == MAX_EXPRESSIONS


def test_a_guard_or_a_refused_expression_cannot_be_proposed_again(server, begun):
    search, experience = begun(Harness(guards=("WHEN IMBALANCE > 0.9 THEN CROSS",)))
    twice = {"kind": "add_feature", "value": "RATIO(CHANGE(SAME.GAP, 12s), CHANGE(SAME.GAP, 12s))"}
    server.script = [Says(json.dumps({"hypothesis": "a guess", "mutation": twice}))]
    record = search.next_record(experience.lineage)
    assert record.status == "INVALID"
    *_, expression, guard = make_offer(search.experience([*experience.lineage, record])).schema()["anyOf"]
    assert set(SOURCES) - set(expression["properties"]["source"]["enum"]) == {"GAP_CHANGE"}
    assert "IMBALANCE" not in guard["properties"]["operand"]["enum"]
    assert "IMBALANCE" in guard["properties"]["and_operand"]["enum"]


def test_raw_episodes_are_the_agents_own_and_cost_no_call(server, begun):
    search, experience = begun()
    asked = [seen.text for seen in server.seen]
    (text,) = make_request(experience, make_offer(experience)).turns
    assert len(server.seen) == len(asked)
    seen = re.findall(r"Decision \d+\.\n(.+?)\nPlayed", text, re.DOTALL)
    assert text.count("<episode>") == 3 < len(seen)
    assert all(any(observed in prompt for prompt in asked) for observed in seen)
    trial = search.evaluator
    for episode in experience.replays.episodes:
        (number, *_) = np.flatnonzero((-trial.returns == list(episode.costs_by_action.values())).all(axis=1))
        actions = np.resize([Action[decision.action] for decision in episode.decisions], (1, 3))
        assert episode.cost == -trial.simulator.play(trial.episodes[[number]], actions)["episode_return"][0]
    for characters, observations in ((340, 1), (100, 0)):
        (short,) = make_request(experience, make_offer(experience), characters).turns
        assert (short.count("<episode>"), short.count("Your order:")) == (1, observations)


def test_ranges_are_in_the_unit_of_a_threshold(begun):
    _, experience = begun(task={"decisions": 1}, validation_starts=60)
    tape = experience.replays._arena.simulator.market.tapes[0]
    assert experience.replays.quantiles("SAME.SIZE")[2] == pytest.approx(
        np.median(tape.book[:, :, 0, 1]) / 100, rel=0.5
    )
    assert experience.replays.quantiles("SAME.SIZE")[-1] > 7  # its asinh would be under 4
    (text,) = make_request(experience, make_offer(experience)).turns
    assert "- ORDER_FLOW (asinh of" in text
    assert re.search(r"\n- IMBALANCE: -0\.\d+ -0\.\d+ \S+ 0\.\d+ 0\.\d+\n", text)
