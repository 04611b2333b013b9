"""What the agent is told, and how it deliberates."""

import re
import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from harness_factory import Harness, HarnessWrapper
from harness_factory.language import OFFSETS, SETTINGS
from harness_factory.llm.models import Models
from harness_factory.llm.procedures import PROCEDURES
from lob_gym import Action
from lob_gym.evaluation import Arena
from lob_gym.features.sets import BUILT_IN
from tests.llm.server import Says

pytestmark = pytest.mark.usefixtures("server")

EVERYTHING = Harness(
    book_levels=10,
    lookback=25,
    raw_events=True,
    features=tuple(BUILT_IN),
    offsets=tuple(OFFSETS),
    feedback="HISTORY 10",
    feedback_fields=tuple(SETTINGS["feedback_fields"].values()),
)


def test_each_procedure_is_a_different_conversation(server, play):
    assert PROCEDURES.keys() == SETTINGS["decide"].values().keys()
    asked = {}
    for procedure in PROCEDURES:
        server.seen.clear()
        _, _, run = play(harness=Harness(decide=procedure))
        asked[procedure] = [list(seen.schema["properties"]) for seen in server.seen]
        assert not run.replaced.any()
        assert [len(seen.body["messages"]) for seen in server.seen] == [2, 4, 6][: len(server.seen)]
    assert asked == {
        "DIRECT": [["action"]],
        "ANALYZE_THEN_CHOOSE": [["analysis"], ["action"]],
        "COMPARE_ACTIONS": [["JOIN", "BEHIND_1", "BEHIND_2"], ["action"]],
        "PROPOSE_CRITIQUE_REVISE": [["action", "reason"], ["critique"], ["action"]],
    }


def test_the_revision_sees_the_critique_and_has_the_last_word(server, play):
    script = (
        '{"action": "JOIN", "reason": "short queue"}',
        '{"critique": "{{ 7*7 }}"}',
        '{"action": "BEHIND_2"}',
    )
    server.script = [Says(text) for text in script]
    _, _, run = play(harness=Harness(decide="PROPOSE_CRITIQUE_REVISE"))
    assert run.actions.tolist() == [[Action.BEHIND_2]]
    assert script[0] in server.seen[-1].text
    assert script[1] in server.seen[-1].text


def test_a_bad_step_ends_only_its_own_deliberation(server, play):
    server.script = [Says('{"JOIN": 1, "BEHIND_1": NaN, "BEHIND_2": 0}')]
    _, agent, run = play(harness=Harness(decide="COMPARE_ACTIONS"), count=3, concurrency=1)
    assert (run.replaced.sum(axis=1).tolist(), len(server.seen), agent.bad_replies) == (
        [1, 0, 0],
        5,
        {"off schema": 1},
    )


def test_a_lone_legal_action_costs_nothing(server, play):
    _, agent, run = play(harness=Harness(offsets=("CROSS",), fallback="CROSS"), count=2)
    assert (run.actions == Action.CROSS).all()
    assert (server.seen, agent.thinking_seconds.tolist()) == ([], [0, 0])


def test_thinking_time_sums_the_steps_and_survives_the_cache(server, play):
    harness = Harness(decide="ANALYZE_THEN_CHOOSE")
    models, first, _ = play(harness=harness, count=3)
    _, again, _ = play(harness=harness, count=3)
    assert len(server.seen) == 6
    assert first.thinking_seconds.shape == (3,)
    assert first.thinking_seconds.tolist() == again.thinking_seconds.tolist()
    seconds = [call.reply.seconds for call in models.meter.counted.values()]
    assert first.thinking_seconds.sum() == pytest.approx(sum(seconds))


@pytest.mark.parametrize(
    "harness", [Harness(), Harness(features=("SPREAD",), feedback="LAST_OUTCOME"), EVERYTHING]
)
def test_the_prompt_holds_every_shown_slot_and_no_other(harness, simulator):
    env = HarnessWrapper(gym.make("LOBPlacement-v0"), harness)
    observation, _ = env.reset(seed=0)
    agent = Models().agent("openai:m", harness)
    shown = harness.compile().shown
    prompt = agent.prompt(observation, env.context)
    moved = observation + np.eye(len(observation), dtype=np.float32)
    felt = {
        name for name, row in zip(env.slots, moved, strict=True) if agent.prompt(row, env.context) != prompt
    }
    assert felt == set(shown)
    narrow = observation[env.context.columns(shown)]
    assert agent.prompt(narrow, Arena(simulator, harness.compile()).context) == prompt


def test_the_prompt_is_what_is_sent_and_names_no_ticker_date_or_price(server, play, simulator):
    _, agent, run = play(harness=EVERYTHING, count=2)
    prompt = agent.prompt(run.steps[-1].observations[0], Arena(simulator, EVERYTHING.compile()).context)
    system, user = (message["content"] for message in server.seen[-1].body["messages"])
    assert prompt == f"{system}\n\n{user}"
    assert system == server.seen[0].body["messages"][0]["content"]
    assert f"\n{Action(run.actions[0, 0]).name} {run.outcomes['episode_return'][0]:.4g} " in user
    info = simulator.market.tapes[0].info
    assert not re.search(f"{info.ticker}|{info.date[:4]}|{run.outcomes['mean_price'][1]:.2f}", prompt)


def test_the_example_script_is_short_and_runs(server, monkeypatch, capsys):
    script = Path(__file__).parents[2] / "scripts" / "evaluate_llm.py"
    assert len(script.read_text().splitlines()) < 40
    monkeypatch.setattr(sys, "argv", [script.name, "openai:m", "--max-calls", "12"])
    runpy.run_path(str(script))
    assert re.search(
        r"12 validation episodes(.|\n)*Gain over lead-keeping IMPROVE.*±", capsys.readouterr().out
    )
    assert 0 < len(server.seen) <= 12
