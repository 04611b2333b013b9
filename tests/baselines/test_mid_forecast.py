"""The fitted forecast of the mid, as a slot and as a guard's operand."""

import dataclasses
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest

import lob_gym
from baselines.feature_models.fitting import FittingData, fitted_on_train
from baselines.saved import FILE, SavedAgent
from harness_factory import Harness, HarnessParallelWrapper, HarnessVectorWrapper, HarnessWrapper, evolve
from harness_factory.campaign.verify import mismatches
from harness_factory.comparing import evaluate
from harness_factory.language import HarnessError
from harness_factory.paper import paper_trade
from lob_gym import Action, Market, SettingError, Simulator, Synthetic, View, load_tape
from lob_gym.data.layout import NS
from lob_gym.errors import StorageError
from lob_gym.evaluation import Arena, estimate, spread_episodes
from lob_gym.features.built_in import FORECAST
from tests.campaign.test_open_search import warned_tape
from tests.harness.rewriting import scrambled

DATA = Synthetic(seconds=6000)
SHOWN, GUARDED = Harness(features=(FORECAST,)), Harness(guards=(f"WHEN {FORECAST} > 0.05 THEN CROSS",))


def fitted(tape, harness):
    simulator = Simulator(Market(tape, "all"))
    return FittingData(simulator, spread_episodes(simulator, 10), 0).for_later(harness.compile())


def test_it_foretells_a_planted_move_for_either_side_and_a_guard_on_it_gains():
    later = Simulator(Market(tape := warned_tape(1), "all"))
    view = fitted(warned_tape(0), dataclasses.replace(GUARDED, guards=(f"WHEN {FORECAST} > 1 THEN CROSS",)))
    mids = (tape.events["bid"] + tape.events["ask"]).astype(float)
    moves = mids[np.searchsorted(tape.events["time"], tape.events["time"] + 2 * NS) - 1] - mids
    last = np.append(np.diff(tape.events["time"]) > 0, True)
    assert np.corrcoef(view.feature_models[FORECAST].column(tape)[last, 0], moves[last])[0, 1] > 0.9
    episodes = spread_episodes(later, 300)
    plain = later.counterfactuals(episodes)
    guarded = later.play(episodes, Action.JOIN, view)["episode_return"]
    assert estimate(guarded - plain[:, plain.mean(axis=0).argmax()], episodes["block"]).p_gain < 0.001
    gains = guarded - plain[:, Action.JOIN]
    for side in (episodes["sign"] == sign for sign in (1, -1)):
        assert estimate(gains[side], episodes["block"][side]).p_gain < 0.001


@pytest.mark.parametrize("fraction", [0.1, 0.2, 0.3, 0.45, 0.7])
def test_no_value_depends_on_later_events_and_the_first_are_zero(fraction):
    tape, now_ns = load_tape(DATA), round((34_200 + 6000 * fraction) * NS)
    other = scrambled(tape, now_ns, int(tape.events["time"][-1]), np.random.default_rng(0))
    real, changed = (
        fitted_on_train(SHOWN.compile(), Simulator(Market(one, "all"))).feature_models[FORECAST].column(one)
        for one in (tape, other)
    )
    count = tape.count_until(now_ns)
    assert np.array_equal(real[:count], changed[:count]) and not np.array_equal(real, changed)
    assert real[:count].any() == (fraction > 0.125)


def test_a_guard_fires_on_the_value_that_an_agent_is_shown():
    simulator = Simulator(Market(DATA, "validation"))
    view = fitted_on_train(dataclasses.replace(GUARDED, features=(FORECAST,)).compile(), simulator)
    episodes = spread_episodes(simulator, 300)
    shown = Arena(simulator, view).observe(simulator.begin(episodes).agent_states)[:, -1]
    costs = simulator.play(episodes, Action.HOLD, view)["shortfall_bps"].copy()
    at_once = costs == simulator.play(episodes, Action.CROSS)["shortfall_bps"]
    assert (shown > 0.05).any() and at_once[shown > 0.05].all() and not at_once.all()
    assert np.array_equal(np.sort(shown[episodes["sign"] > 0]), np.sort(-shown[episodes["sign"] < 0]))


def test_the_three_wrappers_and_a_pickled_copy_play_the_guard_alike():
    settings, start = {"data": DATA, "split": "validation"}, {"time": 37_500.0, "side": "buy"}
    single = HarnessWrapper(gym.make("LOBPlacement-v0", **settings), GUARDED)
    vector = HarnessVectorWrapper(gym.make_vec("LOBPlacement-v0", num_envs=2, **settings), GUARDED)
    parallel = HarnessParallelWrapper(lob_gym.parallel_env(1, **settings), GUARDED)
    for env in (single, vector, parallel):
        env.reset(options=start)
    copy = pickle.loads(pickle.dumps(single))
    _, reward, _, _, info = single.step(0)
    assert info["guard_fires"][0] == 1 and copy.step(0)[1] == reward == vector.step([0, 0])[1][0]
    assert [*parallel.step(dict.fromkeys(parallel.agents, 0))[1].values()] == [reward]


def test_it_must_be_fitted_and_other_fitted_features_are_no_operands():
    with pytest.raises(SettingError, match="has not been fitted"):
        (simulator := Simulator(Market(DATA))).play(spread_episodes(simulator, 1), 0, GUARDED.compile())
    with pytest.raises(HarnessError, match=f"cannot read.*{FORECAST}"):
        Harness(guards=("WHEN STOIKOV_MICROPRICE > 0 THEN CROSS",))


@pytest.mark.usefixtures("own_features")
def test_a_users_feature_of_that_name_is_the_users():
    lob_gym.feature(FORECAST, "mine")(lambda tape, lookback: tape.events["size"])
    known = lob_gym.registered_features()
    assert not View(features=(FORECAST,), guards=GUARDED.compile().guards, known=known).fitted
    assert known.slots.count("mid_forecast") == 1


@pytest.mark.usefixtures("small_samples")
def test_a_campaign_finds_the_guard_and_what_it_stores_plays_again(tmp_path, cli):
    tape, run = warned_tape(0), tmp_path / "run"
    campaign = evolve(out=run, data=tape, agent="constant:JOIN", frozen=["features", "offsets"])
    assert f"WHEN {FORECAST} >" in campaign.harness.text and campaign.verdict == "improved"
    assert not mismatches(run, data=tape)
    again = evaluate([run], tape, split="test", starts=campaign.manifest.agent.effort.test_starts)
    assert again["constant:JOIN"].cost.mean == pytest.approx(campaign.result.test.evolved_bps)
    assert len(paper_trade(run, Synthetic(seconds=300, seed=5)).trades)
    assert "Fired" in cli("replay", "--harness", run / "best.harness", "--out", tmp_path / "one.png").stdout

    # A campaign that starts from it keeps the stored model, whatever its own data would have given.
    evolve(out=tmp_path / "next", data=DATA, agent=run, budget={"generations": 0})
    assert not mismatches(tmp_path / "next")

    file = run / "agents" / campaign.harness.hash / FILE
    whole = json.loads(file.read_text())
    for name, wrong in (("weights", [1]), ("limits", [-1] * 70), ("weights", None)):
        model = whole["calculators"][0]["links"][0]["model"]
        right, model[name] = model[name], wrong
        with pytest.raises(StorageError, match="is damaged"):
            SavedAgent.parse(json.dumps(whole), "it")
        model[name] = right


def test_its_column_outlives_those_that_it_was_made_from():
    model = fitted(tape := load_tape(DATA), SHOWN).feature_models[FORECAST]
    column = model.column(tape)
    lob_gym.features.cache._columns.clear()
    assert model.column(tape) is column
