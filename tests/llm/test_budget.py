"""The cache, the caps and concurrency."""

import json
import shutil
import threading

import pytest

from harness_factory import Harness
from harness_factory.budget import Budget
from harness_factory.campaign.protocols import BudgetExhaustedError
from harness_factory.llm.backends import ModelError
from harness_factory.llm.models import Models
from harness_factory.llm.settings import LLMSettings
from harness_factory.llm.store import paid_in
from lob_gym import SettingError, Task
from lob_gym.evaluation import Arena
from tests.llm.server import Fails, Says

pytestmark = pytest.mark.usefixtures("server")
PRICES = {"openai:m": (10.0, 50.0)}


def test_a_rerun_pays_nothing_and_counts_the_same(server, play, monkeypatch, tmp_path):
    first, _, run = play(count=6, prices=PRICES)
    monkeypatch.setattr(type(first.model("openai:m").backend), "load", None)
    again, _, rerun = play(count=6, prices=PRICES, folder=tmp_path / "again")
    assert (len(server.seen), rerun.actions.tolist()) == (6, run.actions.tolist())
    assert again.spend == first.spend
    assert first.spend.dollars == first.paid.dollars == pytest.approx(6 * 0.006)
    assert again.paid.calls == paid_in(tmp_path / "again").calls == 0


def test_a_prompt_asked_twice_is_paid_and_counted_once(server, play, simulator):
    models, agent, run = play(budget={"calls": 1})
    rows = run.steps[0].observations.repeat(5, axis=0)
    assert agent.act(rows, Arena(simulator, Harness().compile()).context).tolist() == [run.actions[0, 0]] * 5
    assert len(server.seen) == models.spend.calls == 1


def test_other_settings_get_replies_of_their_own(server, play):
    for changes in (
        {},
        {"spec": "openai:n"},
        {"temperature": 1},
        {"base_url": server.url},
        {"max_reply_tokens": 9},
    ):
        play(**changes)
    play(concurrency=2, timeout=9, retries=1)
    assert len(server.seen) == 5


@pytest.mark.parametrize(
    ("listed", "same", "changed"),
    [
        ({"id": "a.gguf"}, {"created": 2}, {"id": "b.gguf"}),
        ({"id": "m", "meta": {"size": 1}}, {"meta": {"size": 1, "n_ctx": 9}}, {"meta": {"size": 2}}),
        ({"id": "m", "root": "org/a"}, {"created": 2}, {"root": "org/b"}),
        ({"id": "m:latest", "owned_by": "library", "created": 1}, {}, {"created": 2}),
    ],
)
def test_another_model_behind_the_name_gets_replies_of_its_own(listed, same, changed, server, play):
    calls = []
    for server.models in ([listed], [listed | same], [], [listed | changed]):
        play()
        calls.append(len(server.seen))
    assert calls == [1, 1, 1, 2]


def test_a_damaged_reply_is_asked_for_again(server, play, replies):
    play()
    (path,) = replies.iterdir()
    path.write_text(path.read_text()[:30])
    assert not play()[2].replaced.any()
    assert len(server.seen) == 2


@pytest.mark.parametrize("budget", [{"calls": 13}, {"tokens": 9_000}, {"dollars": 0.1}], ids=str)
def test_a_cap_holds_and_stops_at_one_place_whatever_the_concurrency(budget, server, play, replies):
    ((unit, cap),) = budget.items()
    stops = []
    for concurrency, fresh in ((1, True), (16, True), (5, False)):
        if fresh:
            shutil.rmtree(replies, ignore_errors=True)
        server.seen.clear()
        models = Models(LLMSettings(concurrency=concurrency, prices=PRICES), Budget(**budget))
        with pytest.raises(BudgetExhaustedError, match=f"{unit} was spent"):
            play(count=40, models=models)
        assert 0.85 * cap < getattr(models.spend, unit) <= cap
        assert len(server.seen) == models.spend.calls * fresh
        stops.append(list(models.meter.counted))
    assert stops[0] == stops[1] == stops[2]


def test_a_cap_on_minutes_stops_a_rerun_at_the_same_place(server, play):
    spends = []
    for _ in range(2):
        models = Models(LLMSettings(concurrency=1), Budget(minutes=1e-9))
        with pytest.raises(BudgetExhaustedError, match="minutes was spent"):
            play(count=5, models=models)
        spends.append(models.spend)
    assert spends[0] == spends[1]
    assert len(server.seen) == spends[0].calls == 1


def test_calls_overlap_up_to_the_bound(server, play):
    barrier = threading.Barrier(4, timeout=60)
    room = threading.Semaphore(4)
    crowded = []

    def in_fours(seen):
        crowded.append(not room.acquire(blocking=False))
        barrier.wait()
        room.release()
        return Says()

    server.behave = in_fours
    models, agent, _ = play(count=12, concurrency=4, retries=0)
    assert crowded == [False] * 12
    assert models.spend.minutes * 60 < agent.thinking_seconds.sum()


def test_replies_that_were_under_way_when_a_call_failed_are_kept(server, play, tmp_path):
    server.script = [Says(), Says(), Fails(400)]
    with pytest.raises(ModelError):
        play(count=8, concurrency=8, folder=tmp_path / "run")
    assert paid_in(tmp_path / "run").calls == 7
    play(count=8)
    assert len(server.seen) == 9


def test_an_unknown_price_is_not_zero_and_cannot_be_capped(server, play):
    spend = play()[0].spend
    assert spend.dollars is None
    assert "price unknown" in str(spend)
    with pytest.raises(SettingError, match=r"price of openai:m .* is unknown.*llm\.prices"):
        play(budget={"dollars": 5})
    assert play(budget={"dollars": 5}, prices=PRICES)[0].spend.dollars == pytest.approx(0.006)
    assert len(server.seen) == 1


def test_a_default_cap_applies_when_none_is_given(play):
    assert Models().affordable_starts(Harness(), Task()) == 1000
    with pytest.raises(BudgetExhaustedError, match="default budget of 10 dollars"):
        play(count=20, prices={"openai:m": (2000, 2000)})


@pytest.mark.parametrize("decide", ["DIRECT", "PROPOSE_CRITIQUE_REVISE"])
def test_affordable_starts_are_the_most_that_fit(decide):
    models = Models(budget=Budget(calls=500))
    calls = 2 * 2 * 5 * (1 if decide == "DIRECT" else 3)
    assert models.affordable_starts(Harness(decide=decide), Task(decisions=5), runs=2) == 500 // calls


def test_the_journal_holds_the_whole_trajectory(server, play, tmp_path):
    harness = Harness(decide="ANALYZE_THEN_CHOOSE")
    server.script = [Says('{"analysis": "thin"}'), Says("no", "refusal")]
    play(harness=harness, folder=tmp_path / "run")
    first, second = map(json.loads, (tmp_path / "run/llm/calls.jsonl").read_text().splitlines())
    assert [first["step"], first["fault"], second["step"], second["fault"]] == [
        "analyze",
        None,
        "choose",
        "refusal",
    ]
    assert [second["system"], *second["turns"]] == [
        turn["content"] for turn in server.seen[1].body["messages"]
    ]
    assert (second["format"], second["harness"], second["reply"]["completion"]["text"]) == (
        1,
        harness.hash,
        "no",
    )
