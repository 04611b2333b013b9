"""One function makes every policy, and one scores it under any condition."""

import numpy as np
import pytest

from baselines.comparison.conditions import AS_GIVEN, Condition
from baselines.comparison.running import TapeByTape
from baselines.comparison.scoring import Bar, choose_static, score_policies
from harness_factory import Harness, evaluate, load_policy, train
from harness_factory.agents.saving import saved_at
from harness_factory.policies.checks import Leeway, LookAheadError
from harness_factory.policies.making import make_policy
from harness_factory.policies.policy import Contract
from lob_gym import Action, Market, SettingError, Simulator, Synthetic, Task, feature
from lob_gym.evaluation import spread_episodes

pytestmark = pytest.mark.usefixtures("small_samples")
DATA = Synthetic(seconds=2000)
TASK = Task(decisions=2)


def simulator_of(**changes):
    return Simulator(Market(DATA, "validation"), TASK).but(**changes)


@pytest.fixture
def saved(tmp_path):
    train(["ridge"], DATA, harness=Harness(features=("IMBALANCE",)), task=TASK, starts=20, out=tmp_path)
    return tmp_path / "agents" / "ridge-seed-0"


def test_a_name_becomes_a_policy_that_keeps_to_its_harness():
    policy = make_policy("constant:CROSS", Harness(), simulator_of())
    assert policy.contract == Contract(TASK.kind, TASK.horizon, 2)
    assert policy.act(dict.fromkeys(policy.slots, 0.0)) == Action.JOIN
    with pytest.raises(SettingError, match="must be trained first"):
        make_policy("ridge", Harness(), simulator_of())


def test_a_saved_agent_keeps_its_contract_and_its_harness_under_any_conditions(saved):
    assert make_policy(saved, simulator=simulator_of()).harness.features == ("IMBALANCE",)
    assert make_policy(saved, simulator=simulator_of(taker_fee=0.5)).task.taker_fee == 0.5
    with pytest.raises(SettingError, match="features was IMBALANCE"):
        make_policy(saved, Harness(), simulator_of())
    for leeway in Leeway:
        with pytest.raises(SettingError, match="decisions was 2"):
            make_policy(saved, simulator=simulator_of(decisions=3), leeway=leeway)


@pytest.mark.usefixtures("own_features")
def test_a_feature_that_looks_ahead_is_refused_by_replay_and_by_a_loaded_policy(saved, cli, tmp_path):
    @feature("NEXT_SIZE", "the size of a later event")
    def next_size(tape, lookback):
        return np.roll(tape.events["size"], -5) / 100

    leaking = Harness(features=("IMBALANCE", "NEXT_SIZE"))
    leaking.save(tmp_path / "leaking.harness")
    options = ["--harness", tmp_path / "leaking.harness", "--out", tmp_path / "replay.png"]
    cli("data", "synth", tmp_path / "day", "--seconds", 300)
    refused = cli("replay", "--data", tmp_path / "day", "--agent", "imbalance", *options, code=1)
    assert "looks ahead" in refused.stderr

    (agent,) = saved_at(saved)[0].values()
    origin = agent.origin.model_copy(update={"harness": leaking.text})
    agent.model_copy(update={"origin": origin}).save(saved / "agent.json")
    with pytest.raises(LookAheadError):
        load_policy(saved).make_env(DATA)


def test_a_loaded_policy_is_scored_under_each_condition_on_the_same_episodes(saved):
    simulator = simulator_of()
    conditions = [AS_GIVEN, Condition(latency=2.0), Condition(taker_fee=0.5, maker_fee=0.5)]
    player = TapeByTape([spread_episodes(simulator, 100)])
    bar = Bar(choose_static(simulator))
    scored = score_policies([load_policy(saved).entry], conditions, simulator, player, bar)
    as_given, slow, dear = (part.rows()[1].cost for part in scored)
    assert as_given == evaluate([saved], DATA, starts=100)["ridge"].cost
    assert slow != as_given and dear.mean > as_given.mean
    assert [part.simulator.task.latency for part in scored] == [TASK.latency, 2.0, TASK.latency]
