"""Language models in evaluations, against a loopback server."""

import dataclasses
import shutil

import pytest

from harness_factory import Harness, evolve
from harness_factory.budget import Budget
from harness_factory.comparing import evaluate
from harness_factory.language import wide_harness
from harness_factory.llm.backends import ModelError
from harness_factory.llm.models import Models
from lob_gym import SettingError, Synthetic
from tests.llm.server import Says
from tests.sim.tapes import contested_tape

pytestmark = pytest.mark.usefixtures("server")
DATA = Synthetic(seconds=6000)


def test_a_dear_model_is_scored_on_what_it_finished_and_more_budget_adds_to_that(server, tmp_path):
    server.behave = lambda seen: Says(tokens=(700, 2000))
    small = evaluate(["openai:m"], DATA, budget=Budget(tokens=30_000), out=tmp_path / "a")["openai:m"]
    large = evaluate(["openai:m"], DATA, budget=Budget(tokens=60_000), out=tmp_path / "a")["openai:m"]
    assert 0 < small.episodes < large.episodes
    prompts = [str(request) for request in server.seen]
    assert len(prompts) == len(set(prompts))


def test_the_budget_covers_the_play_under_reaction(server, tmp_path):
    data = contested_tape(1)
    server.behave = lambda seen: Says('{"action": "IMPROVE"}')
    settings = {"task": {"horizon": 1.5, "decisions": 3}, "budget": Budget(calls=60), "out": tmp_path}
    aged = dataclasses.replace(wide_harness([data]), raw_events=True)  # so that no two episodes ask the same
    row = evaluate(["openai:m"], data, harness=aged, **settings)["openai:m"]
    assert row.reacting is not None and row.risk.fallback_rate == 0
    assert 40 < len(server.seen) <= 60
    assert "react" not in str(server.seen)


def test_a_model_is_advised_and_its_campaign_keeps_the_feature_model(server, tmp_path, monkeypatch):
    harness = Harness(features=("ADVICE",))
    data = Synthetic(seconds=3000)
    monkeypatch.setattr("baselines.feature_models.fitting.MOST_STARTS", 200)
    evaluate(["openai:m"], data, harness=harness, starts=2, out=tmp_path / "a")
    sizes = {"llm": {"validation_starts": 4, "test_starts": 10}, "budget": {"generations": 0}}
    evolve(agent="openai:m", data=data, harness=harness, out=tmp_path / "run", **sizes)
    monkeypatch.setattr("baselines.feature_models.fitting._FITS", {})
    asked = len(server.seen)
    rows = evaluate([tmp_path / "run"], Synthetic(seconds=3000, seed=9), starts=2, out=tmp_path / "b")
    assert rows["advice"].episodes == 4
    assert len(server.seen) > asked
    assert all("The best action is" in str(request) for request in server.seen)


def test_a_model_that_never_answers_is_not_scored_and_is_asked_again_once_mended(server, tmp_path):
    usual = server.behave
    server.behave = lambda seen: Says("no")
    with pytest.raises(ModelError, match="first 10 replies"):
        evaluate(["openai:m"], DATA, starts=10, out=tmp_path / "a")
    server.behave = usual
    assert evaluate(["openai:m"], DATA, starts=10, out=tmp_path / "a")["openai:m"].risk.fallback_rate == 0


def test_clearing_the_cache_asks_again_in_the_same_folder(server, replies, tmp_path):
    for runs in (1, 2):
        evaluate(["openai:m"], DATA, starts=2, out=tmp_path / "a")
        assert len(server.seen) == 4 * runs
        shutil.rmtree(replies)


def test_a_cap_on_minutes_keeps_the_default_caps_and_needs_a_model():
    assert Models(budget=Budget(minutes=600)).meter.caps.tolist() == [2000, float("inf"), 10, 600]
    with pytest.raises(SettingError, match="for language models"):
        evaluate(["random"], DATA, budget=Budget(minutes=1))
