"""The open search: submitting, tuning, the scoreboard and the queries."""

import dataclasses
import json

import numpy as np
import pytest

from harness_factory import Harness, HarnessError, evolve, open_search
from harness_factory.budget import BudgetExhaustedError
from harness_factory.campaign.verify import mismatches
from harness_factory.language import mutations_between
from lob_gym import SettingError
from lob_gym.errors import StorageError
from tests.campaign.conftest import SHORT
from tests.conftest import smaller_samples
from tests.sim.tapes import BUY, SELL, Script

pytestmark = pytest.mark.usefixtures("small_samples")
RULE = "add_guard WHEN IMBALANCE > ? THEN CROSS"


def warned_tape(seed, warns_until=6_000):
    """Every few seconds one queue thins out, and a second later the price jumps through it, with no trade."""
    random = np.random.default_rng(seed)
    script = Script(levels=1, venue="NASDAQ")
    mid = 10_000
    orders = {side: script.add(side, mid - side, 1_000) for side in (BUY, SELL)}
    for now in np.cumsum(random.uniform(15, 45, 400)):
        if now > 5_900:
            break
        thin = int(random.choice([BUY, SELL]))
        script.at(now).cancel(orders[thin if now < warns_until else -thin], 800)
        script.at(now + 1)
        mid -= 10 * thin
        for side in (thin, -thin):
            old = orders[side]
            orders[side] = script.add(side, mid - side, 1_000)
            script.cancel(old)
    return script.tape(until=6_000)


def search_on(tape, folder, **settings):
    start = Harness(offsets=("0",))
    return open_search(data=tape, out=folder, harness=start, task={"decisions": 10}, **settings)


@pytest.fixture(scope="module")
def search(tmp_path_factory):
    """The planted rule is generation 1. Tests must add no other."""
    with smaller_samples():
        opened = search_on(warned_tape(0), tmp_path_factory.mktemp("open"))
        opened.submit(RULE, "The thin queue goes first.")
        opened.scoreboard()
        return opened


def test_a_planted_threshold_is_tuned_and_leads_the_scoreboard(search):
    board = search.scoreboard()
    row = board.candidates[1]
    ((guard, share),) = row.fired.items()
    assert 0 <= Harness.parse(row.harness).compile().guards[0].conditions[0].threshold < 0.67
    assert board.best == board.delivers == 1 and row.saving.p_gain < 0.001 and list(row.tuned) == [guard]
    assert 0 < row.changed <= share < 1
    assert row.cost + row.saving.mean == pytest.approx(board.static.cost)
    assert guard in str(board) and json.loads(board.model_dump_json())["generations_left"] == 29


def test_no_folds_number_depends_on_that_fold_or_later(search, tmp_path):
    (usual,) = search.lineage[1].tuned
    (turned,) = search_on(warned_tape(0, warns_until=1_200), tmp_path).submit(RULE).tuned
    assert turned.by_fold[0] == usual.by_fold[0] and turned.final != usual.final


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("insert_guard 1 WHEN TIME_LEFT > -1 THEN JOIN", "guard 2, .* never fire: guard 1, .* comes first"),
        ("add_guard WHEN IMBALANCE > 2 THEN MID", "IMBALANCE ran from -0.667 to 0.667"),
        (
            "add_guard WHEN SPREAD > 3 AND SPREAD < 2 AND IMBALANCE < ? THEN MID",
            "held together in no episode",
        ),
        ("add_guard WHEN IMBALANCE > ? THEN CROSS SLICE", "LOBParentOrder-v0"),
        ("move_guard 2 1", "no place 2"),
        ("OBSERVE BOOK_LEVELS 2", "line 1, column 21"),
        ("cross more", "neither a harness nor a mutation"),
        ("", "a whole harness"),
    ],
)
def test_a_refused_submission_costs_nothing_and_says_why(search, text, reason):
    with pytest.raises(HarnessError, match=reason):
        search.submit(text)
    assert len(search.lineage) == 2


def test_a_harness_that_has_been_scored_gives_its_record(search):
    assert search.submit(RULE, parent=0) == search.submit(search.lineage[1].text) == search.lineage[1]
    assert search.submit("remove_guard 1") == search.lineage[0] and len(search.lineage) == 2


def test_queries_show_where_the_rule_pays_and_are_logged(search):
    table = search.gains("imbalance", "cross", generation=0, at="decisions")
    assert table.bins[-1].gain.mean > 5 and table.bins[0].gain.mean < -2
    assert sum(row.share for row in table.bins) == pytest.approx(1)
    (episode,) = search.episodes(1, count=1).episodes
    assert [moment.guard for moment in episode.moments[-2:]] == [1, None]
    assert episode.moments[-1].event == "100% fills by crossing" and episode.cost != episode.parent_cost
    logged = [json.loads(line) for line in (search.path / "queries.jsonl").read_text().splitlines()]
    assert [line["query"] for line in logged[-2:]] == ["gains", "episodes"]
    with pytest.raises(HarnessError, match="cannot read 'LUCK'"):
        search.gains("luck")
    with pytest.raises(SettingError, match="generation"):
        search.episodes(7)


def test_a_query_at_events_sees_what_a_guard_would_and_may_keep_to_some_states(search):
    def share_warned(table):
        return sum(row.share for row in table.bins if row.low > 0.5)

    at_events = search.gains("IMBALANCE", generation=0)
    at_decisions = search.gains("IMBALANCE", generation=0, at="decisions")
    assert share_warned(at_events) > 3 * share_warned(at_decisions) > 0
    assert at_events.bins[-1].gain.mean > 5

    warned = search.gains("TIME_LEFT", generation=0, where="imbalance > .5")
    assert warned.states == pytest.approx(share_warned(at_events) * at_events.states)
    assert "where IMBALANCE > 0.5" in str(warned) and min(row.gain.mean for row in warned.bins) > 5
    assert search.gains("SPREAD", where="TIME_LEFT > 2").bins == ()
    assert search.gains("SPREAD", "cancel", generation=0).action == "CANCEL"
    for wrong in ("IMBALANCE > ?", "LUCK > 1", "IMBALANCE"):
        with pytest.raises(HarnessError):
            search.gains("SPREAD", where=wrong)


def test_the_scoreboard_says_which_numbers_each_period_played(search):
    candidate = search.scoreboard().candidates[1]
    (guard,) = candidate.tuned.values()
    numbers = [text.split()[3] for text in guard.by_fold]
    assert f"the periods played {', '.join(numbers)};" in str(candidate)
    off = guard.model_copy(update={"final": guard.draft.replace("?", "1e+06")})
    assert "never holds" in str(candidate.model_copy(update={"tuned": {guard.final: off}}))


def test_a_search_reopens_keeps_to_its_brief_finishes_and_verifies(tmp_path):
    first = open_search(
        data=SHORT, out=tmp_path, agent="constant:JOIN", frozen=["offsets"], budget={"generations": 2}
    )
    second = open_search(out=tmp_path)
    with pytest.raises(HarnessError, match="freezes offsets"):
        first.submit("add_offset CROSS")
    first.submit(["add_guard WHEN ORDER_OFFSET > ? THEN JOIN", "add_guard WHEN TIME_LEFT > -1 THEN IMPROVE"])
    record = second.submit("insert_guard 1 WHEN TRADE_FLOW > ? AND TIME_LEFT > ? THEN CROSS", parent=1)
    assert record.generation == 2 and len(record.tuned) == 2 and record.changed is not None
    with pytest.raises(BudgetExhaustedError):
        first.submit("remove_guard 2", parent=1)
    delivers = first.scoreboard().delivers
    assert first.finish().harness.text == first.lineage[delivers].text
    assert mismatches(tmp_path) == []
    with pytest.raises(StorageError, match="test split"):
        second.gains("SPREAD")

    ledger = tmp_path / "ledger.jsonl"
    *earlier, last = map(json.loads, ledger.read_text().splitlines())
    last["tuned"][0]["by_fold"][1] = "WHEN TRADE_FLOW > -1 THEN CROSS"
    ledger.write_text("".join(json.dumps(line) + "\n" for line in [*earlier, last]))
    assert "generation 2" in mismatches(tmp_path)[0]


def test_a_factory_of_your_own_may_drive(tmp_path):
    class Driving:
        def drive(self, search):
            search.submit("add_guard WHEN ORDER_OFFSET > ? THEN JOIN")
            return "one idea was enough"

    campaign = evolve(data=SHORT, out=tmp_path, agent="constant:JOIN", factory=Driving())
    assert campaign.lineage[1].tuned and campaign.result.stopped == "one idea was enough"


def test_a_draft_cannot_be_played(tmp_path):
    with pytest.raises(SettingError, match="cannot be played"):
        evolve(data=SHORT, out=tmp_path, harness=Harness(guards=("WHEN SPREAD > ? THEN MID",)))


def test_mutations_turn_any_guards_into_any_others():
    random = np.random.default_rng(0)
    pool = [
        f"WHEN {operand} > {number} THEN MID"
        for operand in ("SPREAD", "IMBALANCE", "RESTING")
        for number in range(3)
    ]
    for _ in range(60):
        harness, goal = (
            Harness(guards=tuple(random.permutation(pool)[: random.integers(7)].tolist())) for _ in "ab"
        )
        for mutation in mutations_between(dataclasses.replace(harness), goal):
            harness = mutation.apply(harness)
        assert harness == goal
