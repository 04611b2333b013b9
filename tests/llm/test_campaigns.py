"""Language models in campaigns, against a loopback server."""

import json
import shutil

import pytest

from harness_factory import Harness, Mutation, legal_mutations
from harness_factory.budget import Budget, BudgetExhaustedError
from harness_factory.campaign import run
from harness_factory.campaign.brief import make_brief
from harness_factory.campaign.campaign import Campaign
from harness_factory.campaign.verify import mismatches
from harness_factory.llm.backends import ModelError
from harness_factory.llm.models import Models
from harness_factory.llm.settings import LLMSettings
from harness_factory.llm.store import paid_in
from harness_factory.paper import paper_trade
from lob_gym import SettingError, Synthetic
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.features.built_in import ADVICE, MICRO
from lob_gym.sim import BUILT_IN
from tests.llm.server import KEY, Fails, Says

pytestmark = pytest.mark.usefixtures("server", "small_samples")
SMALL = {"validation_starts": 4, "test_starts": 10, "retries": 0}


@pytest.fixture
def evolve(tmp_path, monkeypatch):
    # Drawing the report takes longer than all the rest.
    monkeypatch.setattr("harness_factory.campaign.report.page.write_report", lambda campaign: None)

    def start(name="run", agent="openai:m", factory="anthropic:m", **settings):
        if not settings.get("classic"):  # test_tool_factory.py has the Factory that calls tools
            settings["llm"] = {"tools": False, **settings.get("llm", {})}
        return run.evolve(out=tmp_path / name, agent=agent, factory=factory, **settings)

    return start


def timeless(campaign):
    """All but the minutes, which differ wherever a reply was made afresh."""
    return [part.model_dump(exclude={"spend": {"minutes"}}) for part in (*campaign.lineage, campaign.result)]


def proposes(kind, value):
    return Says(json.dumps({"hypothesis": "a guess", "mutation": {"kind": kind, "value": value}}))


def factory_says(server, *replies):
    left = list(replies)
    server.behave = lambda seen: left.pop(0) if seen.from_factory and left else Says()


def test_a_classic_campaign_fits_the_default_cap_and_reruns_from_the_cache(server, evolve):
    settings = {"classic": True, "harness": Harness(decide="PROPOSE_CRITIQUE_REVISE"), "frozen": ["decide"]}
    first = evolve(**settings)
    calls = len(server.seen)
    assert (first.result.classic.episodes, first.result.classic.promoted) == (26, 26)
    assert first.result.spend.calls == calls
    again = evolve("again", **settings)
    assert (len(server.seen), paid_in(again.folder.path).calls) == (calls, 0)
    assert again.folder.ledger.read_bytes() == first.folder.ledger.read_bytes()
    assert again.result == first.result


@pytest.mark.parametrize("classic", [False, True])
@pytest.mark.parametrize(
    ("agent", "factory"), [("learner", "openai:m"), ("anthropic:m", "evidence"), ("openai:m", "random")]
)
def test_any_agent_pairs_with_any_factory(agent, factory, classic, evolve):
    campaign = evolve(agent=agent, factory=factory, classic=classic, llm=SMALL, budget={"generations": 2})
    assert [record.status != "INVALID" for record in campaign.lineage] == [True] * 3
    assert campaign.result.spend.calls > 0
    assert mismatches(campaign.folder.path) == []


@pytest.mark.parametrize("budget", [{"calls": 390}, {"tokens": 450_000}], ids=str)
def test_the_test_is_affordable_after_a_search_that_spends_all_it_may(budget, server, evolve):
    dearest = Harness(decide="PROPOSE_CRITIQUE_REVISE", feedback="LAST_OUTCOME")
    server.behave = lambda seen: Says(tokens=(len(seen.text) // 3, 100))
    result = evolve(harness=dearest, budget=budget).result
    ((unit, cap),) = budget.items()
    assert "room left only for the test" in result.stopped
    assert getattr(result.spend, unit) <= cap
    assert result.test.gain_vs_start.blocks >= 10
    assert list(result.stress) == ["fifo fills"]


def test_other_latencies_ask_the_model_only_within_a_new_budget(server, evolve):
    campaign = evolve(llm=SMALL, budget={"generations": 0})
    calls = len(server.seen)
    with pytest.raises(SettingError, match="give it a budget"):
        campaign.sensitivity(latency=[0.5])
    assert len(server.seen) == calls
    found = campaign.sensitivity(latency=[0.5], budget={"calls": 100})
    assert found["value"].to_list() == [0.001, 0.5]
    assert found["saving_bps"][0] == pytest.approx(campaign.result.saving.gain_bps.mean)


def test_a_budget_too_small_is_refused_before_anything_is_made(server, evolve, tmp_path):
    with pytest.raises(SettingError, match=r"may need (\d+) calls.*--max-calls") as refusal:
        evolve(budget={"calls": 50})
    with pytest.raises(SettingError, match="one episode may need 5 calls"):
        evolve(classic=True, task={"decisions": 5}, budget={"calls": 4})
    assert not server.seen
    assert not (tmp_path / "run").exists()
    needed = int(str(refusal.value).split("may need ")[1].split()[0])
    campaign = evolve(budget={"calls": needed})
    assert len(campaign.lineage) >= 2
    assert "would detect" in campaign.explain()
    assert any(record.score and record.score.dropped for record in campaign.lineage)


def test_a_dear_factory_does_not_shrink_a_free_agents_episodes():
    def effort(**settings):
        prices = {"openai:m": (0, 0), "anthropic:m": (20, 100)}
        brief = make_brief(agent="openai:m", llm={"prices": prices}, **settings)
        return run.search_of(brief, brief.dataset()).evaluator.effort

    assert effort(factory="anthropic:m") == effort(factory="evidence")
    assert effort(budget={"dollars": 1}).test_starts == effort().test_starts


def test_a_delivered_agent_trades_on_paper_with_no_room_kept_for_a_test(evolve):
    campaign = evolve(llm=SMALL, budget={"generations": 0})
    account = paper_trade(campaign.folder.path, Synthetic(seed=1), any_date=True, budget={"calls": 3})
    assert len(account.trades) == 3
    assert (account.trades["thinking_seconds"] > 0).all()
    assert "3 calls was spent" in account.notes[-1]


def fixed_course(server, *mutations):
    """The Factory proposes these in turn and the agent always joins, whatever the prompts' wording."""
    turns = {}

    def behave(seen):
        if seen.from_factory:
            return proposes(*mutations[turns.setdefault(seen.text, len(turns))])
        return Says(json.dumps(dict.fromkeys(seen.schema["properties"], "JOIN")))

    server.behave = behave


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("budget", [{"calls": 300}, {"tokens": 900_000}], ids=str)
def test_no_call_is_paid_for_and_left_uncounted_when_a_harness_proves_dearer(
    budget, concurrency, server, simulator
):
    models = Models(LLMSettings(concurrency=concurrency), Budget(**budget))
    models.meter.reserved_decisions = 100
    server.behave = lambda seen: Says(tokens=(5_000, 100))
    harness = Harness(decide="PROPOSE_CRITIQUE_REVISE")
    with pytest.raises(BudgetExhaustedError, match="only for the test"):
        Arena(simulator, harness.compile()).run(
            models.agent("openai:m", harness), spread_episodes(simulator, 10)
        )
    assert 0 < len(server.seen) == models.spend.calls


def test_a_resumed_campaign_ends_as_an_unbroken_one_and_pays_nothing_twice(server, evolve, replies, tmp_path):
    # The search ends within a generation, at the first call of a harness whose test would be too dear.
    fixed_course(
        server, *(("add_feature", name) for name in BUILT_IN), ("set_decide", "PROPOSE_CRITIQUE_REVISE")
    )
    settings = {"llm": SMALL, "budget": {"calls": 368}}
    whole = evolve("whole", **settings)
    calls = len(server.seen)
    assert calls == whole.result.spend.calls > whole.lineage[-1].spend.calls
    assert sum("reason" in seen.schema["properties"] for seen in server.seen) == 1
    for failing in (3, calls // 2, calls - 1):  # in the first generation, in the search, and in the test
        shutil.rmtree(replies)
        server.seen.clear()
        server.script = [None] * failing + [Fails(500)]
        with pytest.raises(ModelError):
            evolve(f"cut{failing}", **settings)
        with (tmp_path / f"cut{failing}/llm/calls.jsonl").open("a") as journal:
            journal.write('{"format": 1, "key": "half a li')
        resumed = run.resume(tmp_path / f"cut{failing}", llm={"concurrency": 3})
        assert timeless(resumed) == timeless(whole)
        assert len(server.seen) == calls + 1


def test_a_raised_budget_keeps_the_episodes(server, evolve, tmp_path):
    server.behave = lambda seen: Fails(500) if seen.from_factory else Says()
    with pytest.raises(ModelError):
        evolve(llm={"retries": 0}, budget={"calls": 400, "generations": 1})
    server.behave = lambda seen: Says()
    effort = Campaign.open(tmp_path / "run").manifest.agent.effort
    campaign = run.resume(tmp_path / "run", budget={"calls": 40_000})
    assert campaign.lineage[1].score.episodes <= campaign.lineage[0].score.episodes
    assert campaign.result.test.episodes == 2 * effort.test_starts


def test_a_wrong_key_leaves_no_score_and_no_key(server, cli, tmp_path):
    server.behave = lambda seen: Fails(401, json.dumps({"error": KEY}))
    done = cli("evolve", "--agent", "openai:m", "--out", tmp_path / "run", code=1)
    campaign = Campaign.open(tmp_path / "run")
    assert "refused the key" in done.stderr
    assert (campaign.lineage, campaign.result) == ([], None)
    assert KEY not in done.stdout + done.stderr + campaign.folder.manifest.read_text()


def test_an_invalid_proposal_changes_nothing(server, evolve):
    bad = [
        proposes("add_feature", "__import__('os')"),
        proposes("set_book_levels", "1"),
        Says("Add the spread."),
        Says(proposes("add_feature", "SPREAD").text, "cut off"),
        Says("No.", "refusal"),
    ]
    factory_says(server, *bad)
    campaign = evolve(llm=SMALL, budget={"generations": len(bad)})
    reasons = ["cannot be", "changes nothing", "off schema", "cut off", "refusal"]
    for record, reason in zip(campaign.lineage[1:], reasons, strict=True):
        assert (record.status, record.score) == ("INVALID", None)
        assert reason in record.reason
    assert campaign.harness == Harness()


def test_the_factory_is_offered_what_is_legal_and_new_and_a_repeat_is_free(server, evolve):
    factory_says(server, *[proposes("set_fallback", "2")] * 2)
    lineage = evolve(llm=SMALL, budget={"generations": 2}).lineage
    first, second = (seen for seen in server.seen if seen.from_factory)

    def offered(seen):
        branches = (branch["properties"] for branch in seen.schema["properties"]["mutation"]["anyOf"])
        listed = (branch for branch in branches if "value" in branch)
        return {
            Mutation(branch["kind"]["enum"][0], value)
            for branch in listed
            for value in branch["value"]["enum"]
        }

    assert offered(first) <= set(legal_mutations(Harness()))
    assert {mutation.value for mutation in set(legal_mutations(Harness())) - offered(first)} <= {
        ADVICE,
        MICRO,
    }
    assert offered(first) - offered(second) == {Mutation("set_fallback", "2")}
    assert "scored in generation 1" in lineage[2].reason
    assert lineage[2].spend.calls == lineage[1].spend.calls + 1
    for part in (
        Harness().text,
        "1. set_fallback 2: rejected",
        "a guess",
        "regret",
        "Decision 1.\nOne tick is",
        "Market states",
    ):
        assert part in second.text
    assert "PROPOSE_CRITIQUE_REVISE: a proposal" in second.body["system"][0]["text"]
    assert "SYNTH" not in json.dumps(second.body)


def test_minutes_bound_an_agent_that_no_meter_counts(server, evolve):
    campaign = evolve(agent="learner", budget={"minutes": 1e-9})
    assert (len(campaign.lineage), server.seen) == (1, [])
    assert "minutes" in campaign.result.stopped
