"""Agents, training and results on a parent order."""

import copy
import csv
import json

import gymnasium as gym
import numpy as np
import pytest

from baselines.network import Scaling
from baselines.sb3.control_variate import ControlVariate
from harness_factory import Harness, HarnessVectorWrapper, evaluate, load_policy, train
from harness_factory.campaign.brief import make_brief
from harness_factory.comparing import agents_of
from harness_factory.comparison_run import ComparisonRun
from harness_factory.language import WIDE_HARNESS
from harness_factory.paper import paper_trade
from harness_factory.registry import Registry
from harness_factory.trainers.trainer import TrainingData
from lob_gym import Action, Dataset, Market, ParentAction, SettingError, Simulator, Synthetic, Task
from lob_gym.evaluation import Arena, Schedule, spread_episodes, static
from lob_gym.sim.models.footprint import Footprint
from lob_gym.tasks.parent_order import PARENT_ORDER
from tests.sim.tapes import contested_tape

DATA = Synthetic(seed=3, seconds=3000)
ENV, TASK = "LOBParentOrder-v0", {"size": 600, "horizon": 12.0, "decisions": 4, "reaction": False}
SETTINGS = {"env": ENV, "task": TASK, "starts": 40}
FLAGS = ("--env", ENV.lower(), "--horizon", 12, "--decisions", 4, "--no-reaction", "--data", "market")


@pytest.fixture(autouse=True)
def few_starts(monkeypatch):
    monkeypatch.setattr(static, "_SCHEDULE_STEPS", 0)
    monkeypatch.setattr("baselines.training_job._SELECTION_STARTS", 50)


def simulator_of(split, **changes):
    return Simulator(Market(DATA, split), Task.of(ENV, **TASK | changes))


@pytest.mark.parametrize("days", [1, 2, 4])
@pytest.mark.parametrize(
    "task",
    [{"parent": True}, {"refill": True}, {"impact": 1}, {"reaction": True}],
    ids=lambda task: min(task),
)
def test_paper_trades_only_after_what_the_market_was_fitted_on(task, days):
    data = Dataset([Synthetic(seed=k, seconds=2000, date=f"2000-01-0{3 + k}") for k in range(days)])
    trades = paper_trade(None, data, agent="constant:JOIN", task={"horizon": 100.0, **task}).trades
    last = data.segments("train")[-1]
    assert (trades["date"][0], trades["time"][0]) > (last.tape.info.date, last.until_ns / 1e9)
    assert len(trades) > 7 * days


def test_the_desk_is_tuned_once_before_the_split_and_saved(monkeypatch, tmp_path):
    played = []
    play = static.Static.run

    def noted(policy, simulator, episodes):
        played.append((simulator.market.split, simulator.task, policy))
        return play(policy, simulator, episodes)

    monkeypatch.setattr(static, "_desk_tallies", {})
    monkeypatch.setattr(static.Static, "run", noted)
    found = evaluate(["desk", "constant:join_slice"], DATA, out=tmp_path, **SETTINGS)
    tuning = [one for one in played if one[0] == "train"]
    assert len(tuning) == len(set(tuning)) > 20
    scored = {policy for split, task, policy in played if split != "train" and task == found.task}
    assert scored == {static.StaticPolicy.chosen_on(simulator_of("train")).pooled}
    unpegged = static.best_static(simulator_of("train"))
    assert len(found.rows) == 11
    assert unpegged in [entry.agents[0] for entry in found.entries]
    assert found["vwap"].cost.mean == pytest.approx(found["twap"].cost.mean, abs=0.01)

    tuned = Schedule("pov", Action.JOIN).tune(static.ScheduleTuner(simulator_of("train")).cost)
    assert str(tuned) in str(found) and "vwap equals twap" in str(found)
    again = evaluate([tmp_path / "schedules/pov-resting"], DATA, starts=40)
    assert again["pov:resting"].cost == found["pov:resting"].cost and again.entries[0].agents == (tuned,)


def test_in_a_campaign_a_schedule_is_tuned_among_the_harnesses_offsets():
    brief, train = make_brief(env=ENV, task=TASK, agent="TWAP:resting"), simulator_of("train")
    data = TrainingData(train, spread_episodes(train, 20), 0)
    for harness in (brief.start, Harness(offsets=("0",))):
        agent = Registry().source(brief.agent).fit(harness, data)
        assert not data.arena(harness).run(agent, data.episodes).replaced.any()


def test_vwap_with_an_earlier_day_is_not_said_to_equal_twap():
    days = [Synthetic(seed=k, seconds=1000, date=f"2000-01-0{k + 3}") for k in range(5)]
    task = TASK | {"refill": False, "impact": 0}
    assert "equals twap" not in str(evaluate(["vwap"], days, env=ENV, task=task, starts=5))


def test_each_task_has_its_own_references():
    def names(**settings):
        return {one.name for one in ComparisonRun(agents_of("evaluate", None), DATA, **settings).sources}

    assert {"twap", "pov:resting", "submit-and-leave", "learner"} <= names(**SETTINGS)
    assert not {"constant:JOIN", "hindsight"} & names(**SETTINGS) and "twap" not in names()
    for name in ("twap", "VWAP:Resting", "desk", "constant:JOIN_SLICE", "sac"):
        with pytest.raises(SettingError, match=ENV):
            evaluate([name], DATA)
    with pytest.raises(SettingError, match="no bound"):
        evaluate(["hindsight"], DATA, **SETTINGS)
    with pytest.raises(SettingError, match="needs ALL"):
        evaluate(["sac"], DATA, harness=Harness(quantities=("SLICE",)), **SETTINGS)


def test_results_hold_the_volume_and_other_impacts(tmp_path):
    settings = SETTINGS | {"task": TASK | {"size": (300, 6000)}}
    found = evaluate(["constant:CROSS_ALL", "imbalance", "random"], DATA, out=tmp_path, **settings)
    row, simulator = found["constant:CROSS_ALL"], simulator_of("validation", size=(300, 6000))
    episodes = spread_episodes(simulator, 40)
    outcomes = simulator.play(episodes, Action.CROSS)
    assert row.risk.beyond_book == pytest.approx(np.mean(outcomes["beyond_book"] / outcomes["size"]))
    train = simulator_of("train", size=(300, 6000))
    for impact, excess in ((0.5, row.half_impact), (2, row.twice_impact)):
        other = simulator.but(impact=impact)
        chosen = (static.StaticPolicy.chosen_on(rules) for rules in (train, train.but(impact=impact)))
        bar = min(policy.run(other, episodes).costs.mean() for policy in chosen)
        assert excess.mean == pytest.approx(other.play(episodes, Action.CROSS)["shortfall_bps"].mean() - bar)
    stored = {
        one["agent"]: one for one in csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    }
    expected = {name: np.nanmean(outcomes[name]) for name in ("vwap_slippage_bps", "participation")}
    for name, value in (expected | {"vs_static_twice_impact": row.twice_impact.mean}).items():
        assert float(stored[row.agent][name]) == pytest.approx(value, rel=1e-4)
    assert all(name in str(found) for name in ("to VWAP", "of volume", "past book", "half impact"))


@pytest.mark.parametrize("signal", [0.0, 0.8])
def test_the_control_variate_foresees_only_a_signal_that_lasts(signal):
    task = Task(size=600, horizon=12.0, decisions=4, parent=True)
    simulator = Simulator(Market(Synthetic(seconds=6000, signal=signal)), task)
    batch = simulator.begin(spread_episodes(simulator, 1500))
    rows = Arena(simulator, WIDE_HARNESS.compile()).observe(batch.agent_states)
    assert ControlVariate.fit(batch, Scaling.fit(rows)(rows)).weights.any() == bool(signal)


def test_too_few_blocks_are_not_ranked():
    agents = ["constant:CROSS", "constant:BEHIND_4", "constant:JOIN"]
    for horizon, ranked in ((100, False), (10, True)):
        found = evaluate(agents, DATA, task={"horizon": horizon}, starts=40)
        (rows,) = found.tables.values()
        assert (rows == sorted(rows, key=lambda row: row.cost.mean)) == ranked != ("not ranked" in str(found))
        assert ranked or [row.agent for row in rows[1:]] == agents


class TestTraining:
    @pytest.fixture(autouse=True)
    def few_moves(self, sb3, monkeypatch):
        monkeypatch.setattr("baselines.sb3.training_env._STARTS_TO_TEST_FORECAST", 1000)
        monkeypatch.setattr("baselines.sb3.training_env._SAMPLE_STARTS", 200)

    @pytest.mark.parametrize("algorithm", ["ppo", "a2c", "dqn", "maskable-ppo", "sac"])
    def test_the_saved_network_acts_as_its_model_and_resumes(self, algorithm, tmp_path):
        from baselines.sb3.training import Training

        arena = Arena(simulator_of("train"), Harness(offsets=("0", "CROSS")).compile())
        first, second = (Training(arena, algorithm, steps=1) for _ in range(2))
        first.train_round()
        second.state, second.rounds, first.rounds = copy.deepcopy(first.state), 0, 0
        network = second.train_round()
        rows = np.random.default_rng(0).normal(0, 3, (300, len(network.slots))).astype("f")
        masks = {"action_masks": np.tile(arena.view.mask, (300, 1))} if algorithm == "maskable-ppo" else {}
        expected = second.model.predict(network.scaling(rows), deterministic=True, **masks)[0]
        actions = network.act(rows, arena.context)
        assert len(set(actions)) > 1 and actions.max() >= len(Action)
        np.testing.assert_allclose(
            actions, PARENT_ORDER.check_actions(expected, 300), atol=8 * (algorithm == "sac")
        )
        assert (actions == first.train_round().act(rows, arena.context)).all()

    def test_sac_is_saved_as_data_and_learns_from_a_reward(self, tmp_path):
        def hurried(step):
            return step.reward - step.quantity_left

        found = train(["sac"], DATA, steps=100, out=tmp_path, training_reward=hurried, **SETTINGS)
        env = (policy := load_policy(tmp_path)).make_env(DATA)
        for row in found.episodes().filter(agent="sac")[::20].iter_rows(named=True):
            (observation, _), ended = env.reset(options={name: row[name] for name in ("time", "side")}), False
            while not ended:
                observation, _, ended, _, info = env.step(policy.act(observation))
            assert info["shortfall_bps"] == pytest.approx(row["cost_bps"])

    @pytest.mark.parametrize(
        "changes",
        [{"size": (500, 2000)}, {"reaction": True, "refill": False, "impact": 0}],
    )
    def test_the_control_variate_is_the_tapes_alone(self, changes):
        """For each unit unfilled it is the same whatever was played, so no policy can earn it."""
        from baselines.sb3.recipes import PARENT_RECIPES
        from baselines.sb3.training_env import TrainingEnv

        data = contested_tape(1) if "reaction" in changes else DATA
        task = Task.of(ENV, **TASK | {"horizon": 2.0} | changes)
        env = TrainingEnv(
            Arena(Simulator(Market(data), task, Footprint(60.0, (1e-3,), (5.0,))), WIDE_HARNESS.compile()),
            200,
            PARENT_RECIPES["ppo"],
        )
        env._control_variate.weights[:] = (env.scaling.gain > 0) * np.char.endswith(
            WIDE_HARNESS.on(task).compile().shown, "_1"
        )
        found, disturbed = [], 0
        for action in (ParentAction.JOIN_NONE, ParentAction.IMPROVE_HALF, ParentAction.CROSS_DOUBLE):
            env.reset(seed=0)
            env.step(np.full(200, int(action)))
            disturbed += len(env._lanes.undisturbed()[0])
            left = env._lanes.unfilled / env._lanes.sizes
            rewards = env.step(np.full(200, int(ParentAction.JOIN_NONE)))[1]
            found.append((rewards / env._reward_gain - env._lanes.outcomes["reward"]) / left)
        assert disturbed > 5
        np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=1e-3)

    def test_a_factory_mutates_while_a_model_learns(self, small_samples):
        from sb3_contrib import MaskablePPO

        from baselines.sb3.vec_env import SB3VecEnv
        from harness_factory.sb3.callback import MutateHarness

        bare = gym.make_vec(ENV, 8, data=DATA, **TASK)
        assert SB3VecEnv(bare).action_masks().shape == (8, 48)
        env, mutate = HarnessVectorWrapper(bare), MutateHarness("random", every=32)
        MaskablePPO("MlpPolicy", SB3VecEnv(env), n_steps=8, batch_size=64, n_epochs=1).learn(
            64, callback=mutate
        )
        assert len(mutate.lineage) == 3 and mutate.harness.quantities


class TestCommands:
    @pytest.fixture(autouse=True)
    def market(self, cli):
        cli("data", "synth", "market", "--seed", 3, "--seconds", 3000)

    def test_only_the_options_given_change_the_environment(self, cli):
        def task(*options):
            arguments = "evaluate", "--agent", "constant:JOIN_SLICE", "--starts", 2, "--json", "--workers", 1
            return json.loads(cli(*arguments, *FLAGS, *options).stdout)["task"]

        usual, changed = (
            task(),
            task("--no-refill", "--impact", 0, "--participation", 0.2, "--size", "200-400"),
        )
        assert (usual["refill"], usual["impact"], usual["participation"]) == (True, 1, None)
        assert [changed[key] for key in ("refill", "impact", "participation", "size")] == [
            False,
            0,
            0.2,
            [200, 400],
        ]
        assert "1000:5000" in cli("replay", "--size", "5,000", code=2).stderr

    def test_replay_plays_a_schedule_or_given_actions(self, cli, tmp_path):
        start = "--time", "09:40", "--side", "buy", "--size", 600
        simulator = Simulator(Market("market", "all"), Task.of(ENV, **TASK))
        episode = simulator.episodes(34_800.0)
        twap = Arena(simulator).run(Schedule(), episode).costs[0]
        given = simulator.play(episode, [[ParentAction.JOIN_HALF, *[ParentAction.CROSS_SLICE] * 3]])[
            "shortfall_bps"
        ][0]
        assert f"shortfall {twap:.2f}" in cli("replay", *FLAGS, *start, "--agent", "twap").stdout
        assert (
            f"shortfall {given:.2f}"
            in cli("replay", *FLAGS, *start, "--actions", "join_half,cross_slice").stdout
        )
        assert ENV in cli("replay", "--actions", "JOIN_SLICE", code=1).stderr

    def test_paper_keeps_its_books_with_drawn_sizes(self, cli, tmp_path):
        cli("paper", *FLAGS, "--agent", "twap", "--size", "200:400", "--out", "account")
        trades, curve = (
            list(csv.DictReader((tmp_path / f"account/{name}.csv").read_text().splitlines()))
            for name in ("trades", "equity_curve")
        )
        bought = [float(one["quantity"]) * (1 if one["side"] == "buy" else -1) for one in trades]
        assert len(set(map(abs, bought))) > 10 and float(curve[-1]["position"]) == sum(bought)
        assert np.abs(np.cumsum(bought)).max() <= 400

    def test_a_harness_is_checked_on_its_task(self, cli):
        Harness(quantities=("SLICE", "NONE")).save("child.harness")
        assert cli("harness", "check", "child.harness", *FLAGS).stdout.count("filled passively") == 4
        assert ENV in cli("harness", "check", "child.harness", code=1).stderr
