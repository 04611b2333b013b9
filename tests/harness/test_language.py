"""The text of a harness, its errors and its mutations."""

import dataclasses
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_factory import Harness, HarnessError, Mutation, legal_mutations
from harness_factory.language import SETTINGS, mutations_between, reference
from harness_factory.language.mutations import KINDS
from harness_factory.language.schema import Offer
from lob_gym import Action
from tests.harness.strategies import harnesses

TEXT = """\
OBSERVE   BOOK_LEVELS 3 LOOKBACK 25 RAW_EVENTS
AUGMENT   SPREAD IMBALANCE
DECIDE    COMPARE_ACTIONS
CONSTRAIN OFFSETS [0, 1, 2, IMPROVE, CROSS] FALLBACK 0
FEEDBACK  HISTORY 10 REWARD FILL_RATIO"""


def test_canonical_text_compiles_to_its_view():
    harness = Harness.parse(TEXT)
    view = harness.compile()
    assert harness.text == TEXT
    assert (view.levels, view.events, view.history, view.features) == (3, 25, 10, ("SPREAD", "IMBALANCE"))
    assert view.actions == (Action.JOIN, Action.BEHIND_1, Action.BEHIND_2, Action.IMPROVE, Action.CROSS)


def test_hashes_are_stable_because_ledgers_store_them():
    assert Harness().hash == "f088dbc5cf84"


@given(harnesses() | harnesses(with_quantities=True))
def test_text_round_trips(harness):
    assert Harness.parse(harness.text) == harness


@pytest.mark.parametrize(
    "retype",
    [
        str.lower,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "  # why\n\n"),
        lambda text: text.replace("\n", " ").replace(" ", "\t"),
        lambda text: text.replace(" ", "\xa0"),
        lambda text: "\n".join(reversed(text.splitlines())),
        lambda text: text.replace("SPREAD IMBALANCE", "IMBALANCE, SPREAD, SPREAD"),
        lambda text: text.replace("[0, 1, 2, IMPROVE, CROSS]", "[ CROSS 2,1,0 IMPROVE ]"),
    ],
)
def test_a_file_as_people_type_it_is_the_same_harness(retype, tmp_path):
    path = tmp_path / "a.harness"
    path.write_bytes(retype(TEXT).encode())
    assert Harness.load(path).hash == Harness.parse(TEXT).hash


@pytest.mark.parametrize("augment", ["AUGMENT NONE", "AUGMENT", ""])
def test_no_features_can_be_said_three_ways(augment):
    assert Harness.parse(Harness().text.replace("AUGMENT   NONE", augment)) == Harness()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LEVELS 3", "LEVELS 2", r"line 1, column 23: found '2'; legal here: 1, 3, 5, 10$"),
        ("IMBALANCE", "IMBALANSE", r"line 2, column 18: .*MOMENTUM.*Did you mean IMBALANCE\?"),
        ("COMPARE_ACTIONS", "GUESS", r"line 3, column 11: .*DIRECT, ANALYZE_THEN_CHOOSE"),
        (
            "[0, 1, 2, IMPROVE, CROSS]",
            "[]",
            r"line 4, column 20: found '\]'; legal here: 0, 1, 2, 4, IMPROVE",
        ),
        ("FALLBACK 0", "FALLBACK MID", r"line 4, column 54: .*legal here: 0, 1, 2, IMPROVE, CROSS"),
        ("HISTORY 10", "NONE", r"line 5, column 16: found 'REWARD'"),
        (" 10 REWARD FILL_RATIO", "", r"line 5, column 18: the text ends; legal here: 10, 25, 50"),
        ("AUGMENT   SPREAD IMBALANCE", "DECIDE DIRECT", r"line 3, column 1: DECIDE is given twice"),
        ("DECIDE    COMPARE_ACTIONS", "", r"ends without DECIDE"),
        ("OBSERVE", "# format 2\nOBSERVE", r"format 2 is newer"),
        ("SPREAD", "SPREAD " * 5000, r"at most 20,000 characters"),
    ],
)
def test_errors_give_the_place_and_the_legal_values(old, new, message):
    with pytest.raises(HarnessError, match=message):
        Harness.parse(TEXT.replace(old, new))


@given(st.lists(st.sampled_from(TEXT.split()) | st.text(max_size=4), max_size=25))
def test_any_other_text_is_a_harness_error(words):
    with pytest.raises(HarnessError):
        Harness.parse(" ".join(words))


def test_a_saved_file_carries_its_format(tmp_path):
    path = tmp_path / "a.harness"
    Harness.parse(TEXT).save(path)
    assert path.read_text() == f"# format 1\n{TEXT}\n"
    path.write_bytes(TEXT.encode("utf-16"))
    with pytest.raises(HarnessError, match="not UTF-8"):
        Harness.load(path)


@given(harnesses() | harnesses(with_quantities=True))
def test_each_legal_mutation_gives_a_new_harness_and_the_schema_admits_only_those(harness):
    legal = legal_mutations(harness)
    children = {mutation.apply(harness).hash for mutation in legal}
    assert len(children) == len(legal) and harness.hash not in children
    branches = [branch["properties"] for branch in Offer(legal).schema()["anyOf"]]
    assert [Mutation(b["kind"]["enum"][0], value) for b in branches for value in b["value"]["enum"]] == legal
    for kind, setting in KINDS.items():
        for mutation in {Mutation(kind, value) for value in [*setting.values(), "X"]} - set(legal):
            if kind != "set_lookback":
                with pytest.raises(HarnessError):
                    mutation.apply(harness)


@given(st.booleans().flatmap(lambda sized: st.tuples(harnesses(sized), harnesses(sized))))
def test_mutations_lead_from_any_harness_to_any_other(pair):
    start, goal = pair
    for mutation in mutations_between(start, goal):
        start = mutation.apply(start)
    assert start == goal


def test_only_mutations_that_can_matter_are_offered():
    assert {m.kind for m in legal_mutations(Harness(), {"offsets", "lookback"})} == {
        "add_offset",
        "remove_offset",
    }
    assert Mutation("set_lookback", "50") in legal_mutations(Harness(features=("MOMENTUM",)))


def test_the_json_schema_and_the_manual_follow_the_language():
    schema = Harness.json_schema()["properties"]
    fields = dataclasses.asdict(Harness.parse(TEXT))
    assert schema.keys() == fields.keys() == {*SETTINGS, "quoting"}
    assert fields["lookback"] in schema["lookback"]["enum"]
    assert reference() in (Path(__file__).parents[2] / "docs/reference/harness-language.md").read_text()


def test_check_runs_a_good_file_and_explains_a_bad_one(cli, tmp_path):
    path = tmp_path / "a.harness"
    path.write_text(TEXT)
    out = cli("harness", "check", path).stdout
    assert "passed the audit" in out and "(synthetic)" in out and Harness.parse(TEXT).hash in out
    path.write_text(TEXT.replace("25", "26"))
    assert "a.harness: line 1, column 34" in cli("harness", "check", path, code=1).stderr
