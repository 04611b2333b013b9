import dataclasses
import functools
import pickle
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings

from lob_gym import Action, DataError, Dataset, Market, SettingError, Simulator, Task, View
from lob_gym.data.layout import NS
from lob_gym.envs.ladder import ladder
from lob_gym.evaluation import spread_episodes
from lob_gym.evaluation.reaction import inside_quotes
from lob_gym.sim import Observer
from lob_gym.sim.kernels.layout import ANSWER, ANSWERS, STATES
from lob_gym.sim.lanes import SharedLanes
from lob_gym.sim.reaction import answer_tables, why_no_reaction
from lob_gym.sim.trace import trace
from tests.sim.cases import random_case, seeds, tasks
from tests.sim.reference_reaction import Reacting
from tests.sim.tapes import BUY, SELL, Script, contested_tape, without_ids
from tests.sim.test_against_reference import assert_equals_reference


def answers(**fields):
    table = np.zeros((STATES, ANSWERS), ANSWER)
    for name, value in fields.items():
        table[name] = value
    return table


def reacting(simulator, table):
    with mock.patch("lob_gym.sim.simulator.answer_tables", return_value=[table]):
        return simulator.but(reaction=True)


def random_reaction(seed, task, count):
    """A random case in which most orders are inside the spread, and most are answered."""
    simulator, episodes, actions = random_case(seed, task, count)
    pick = functools.partial((rng := np.random.default_rng(seed)).choice, size=(STATES, ANSWERS))
    table = answers(
        delay_ns=pick([1, NS // 4, NS // 2, NS]),
        ticks=pick([0, 1, 1, 3]),
        life_ns=pick([NS // 4, NS, 5 * NS, 30 * NS]),
        lots=pick([0.001, 0.5, 2]),
        fades=pick([0, 0, 1]),
    )
    inside = rng.choice([Action.IMPROVE, Action.IMPROVE, Action.MID], actions.shape)
    return (
        reacting(simulator, table),
        episodes,
        np.where(rng.random(actions.shape) < 0.6, inside, actions),
        table,
    )


@settings(max_examples=200)
@given(seeds, tasks)
def test_kernels_equal_the_reference(seed, task):
    simulator, episodes, actions, table = random_reaction(seed, task, 8)
    delays = np.random.default_rng(seed).choice([0, 0, 0, 0.25, 3], actions.shape) * (seed % 3 == 0)
    assert_equals_reference(simulator, episodes, actions, delays, functools.partial(Reacting, table))


@given(seeds, tasks)
def test_every_way_to_play_draws_the_same_answers(seed, task):
    simulator, episodes, actions, _ = random_reaction(seed, task, 4)
    together, played = (
        simulator.counterfactuals(episodes),
        simulator.play(episodes, actions)["episode_return"],
    )
    for action in (Action.IMPROVE, Action.MID):
        np.testing.assert_array_equal(together[:, action], simulator.play(episodes, action)["episode_return"])
    assert trace(simulator, episodes[:1], actions[0]).outcome["episode_return"] == played[0]

    batch, shared = simulator.begin(episodes), SharedLanes.idle(simulator, 1)
    shared.reset_together(
        {"time": episodes["start_ns"][0] / NS, "side": "buy" if episodes["sign"][0] > 0 else "sell"}
    )
    for column in actions.T:
        batch, live = batch[np.arange(4)], len(shared.live)
        batch.step(column)
        if live:
            row = Observer(simulator, View()).observe(batch.agent_states)[0]
            np.testing.assert_allclose(shared.step_together(column[:1])[0], row, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(batch.outcomes["episode_return"], played)
    assert shared.outcomes["episode_return"][0] == played[0]


@given(seeds, tasks)
def test_whoever_never_aims_inside_the_spread_meets_no_reaction(seed, task):
    simulator, episodes, actions, _ = random_reaction(seed, task, 8)
    actions[np.isin(actions, [Action.IMPROVE, Action.MID])] = Action.JOIN
    plain = simulator.but(reaction=False)
    assert simulator.play(episodes, actions).tobytes() == plain.play(episodes, actions).tobytes()


def wide_book():
    script = Script()
    bid = script.add(BUY, 1000, 1000)
    script.add(BUY, 999, 1000)
    script.add(SELL, 1010, 1000)
    return script, bid


PENNY = answers(delay_ns=NS // 100, ticks=1, life_ns=30 * NS, lots=1)


def test_a_rival_is_seen_and_takes_the_trades_that_it_stands_before():
    script, bid = wide_book()
    script.at(20).execute(bid, 130)
    simulator = reacting(script.simulator(decisions=2), PENNY)
    batch = simulator.begin(simulator.episodes(1.0))
    batch.step([Action.IMPROVE])
    seen = dict(zip(View().shown, Observer(simulator, View()).observe(batch.agent_states)[0], strict=True))
    row = list(seen.values())
    assert row[3] == 1
    assert row[6:8] + row[10:12] == pytest.approx([-3, np.log1p(100), -5, np.log1p(1000)])
    drawn = ladder(trace(simulator, simulator.episodes(1.0), [Action.IMPROVE]))
    assert "100 10.02 <- a rival's answer 10.01 <- our 100" in " ".join(drawn.split())
    batch.step([Action.HOLD])
    assert batch.outcomes["passive_filled"][0] == 30


def test_each_new_lead_costs_two_ticks_and_is_answered_again_until_there_is_no_room():
    simulator = reacting(wide_book()[0].simulator(decisions=7), PENNY)
    moments = trace(simulator, simulator.episodes(1.0), [Action.IMPROVE] * 7).moments
    assert np.unique(moments["price"][moments["resting"] == 1] // 100).tolist() == [
        1001,
        1003,
        1005,
        1007,
        1009,
    ]


def test_moving_away_and_back_does_not_shake_off_a_rival():
    script, bid = wide_book()
    script.at(3.3).execute(bid, 100)
    late = answers(delay_ns=NS, ticks=1, life_ns=30 * NS, lots=1)
    simulator = reacting(script.simulator(horizon=2.4, decisions=8), late)
    actions = [Action.IMPROVE, Action.JOIN] * 2 + [Action.HOLD] * 4
    batch = simulator.begin(simulator.episodes(1.0))
    for action in actions[:4]:
        batch.step([action])
    assert batch.agent_states["rival"]["size"][0, 0] == 100


@pytest.mark.parametrize(("seconds", "through", "filled"), [(2, False, 0), (2, True, 100), (5, False, 100)])
def test_the_other_side_holds_back_for_a_while_but_not_when_the_market_falls_through(
    seconds, through, filled
):
    script, bid = wide_book()
    script.at(seconds).execute(bid)
    if through:
        script.execute(bid + 1, 100)
    simulator = reacting(script.simulator(), answers(fades=1))
    assert simulator.play(simulator.episodes(1.0), Action.IMPROVE)["passive_filled"][0] == filled


def test_traders_in_one_book_share_a_rival():
    script, bid = wide_book()
    script.at(20).execute(bid, 250)
    lanes = SharedLanes.idle(reacting(script.simulator(), PENNY), 2)
    lanes.reset_together({"time": 1.0, "side": "buy"})
    lanes.step_together([Action.IMPROVE] * 2)
    assert sorted(lanes.outcomes["passive_filled"]) == [50, 100]


@pytest.mark.parametrize("levels_only", [False, True])
def test_the_fit_recovers_a_planted_reaction_on_later_data(levels_only):
    tape = contested_tape(0.5)
    (found,) = inside_quotes(without_ids(tape) if levels_only else tape)
    assert found.replayed[0] < 0.05 < 0.25 < found.real[0]
    assert found.reacting[0] > found.real[0] / 2


def test_where_nobody_reacts_none_is_fitted():
    table = answer_tables(Market(contested_tape(0)))[0]
    assert not (table["ticks"][table["delay_ns"] < NS // 10]).any()


@pytest.mark.parametrize("split", ["train", "validation", "test", "all"])
def test_the_fit_reads_the_train_split_alone_sealed_or_not(split):
    expected = answer_tables(Market(contested_tape(0.5)))[0]
    market = Market(contested_tape(0.5, later=1), split)
    for one in (market, market.sealed(), pickle.loads(pickle.dumps(market.sealed()))):
        assert answer_tables(one)[0].tobytes() == expected.tobytes()


def test_each_ticker_has_its_own_fit_and_a_thin_one_borrows():
    def named(tape, ticker):
        return dataclasses.replace(tape, info=dataclasses.replace(tape.info, ticker=ticker))

    tapes = [named(contested_tape(1), "A"), named(contested_tape(0), "B"), named(wide_book()[0].tape(), "C")]
    fast = [
        (table["ticks"] * (table["delay_ns"] < NS // 100)).mean() for table in answer_tables(Market(tapes))
    ]
    assert fast[0] > fast[2] > fast[1] == 0


def test_too_little_to_fit_on_is_said():
    market = Market(wide_book()[0].tape())
    assert "train split has 0" in why_no_reaction(market)
    with pytest.raises(DataError, match="reaction cannot be fitted"):
        Simulator(market, Task(reaction=True))
    with pytest.raises(SettingError, match="reaction is 'maybe'"):
        Task(reaction="maybe")


def test_the_environments_play_what_the_batch_calls_do():
    data = Dataset(contested_tape(0.5))
    env = gym.make("LOBExecution-v0", data=data, reaction=True).unwrapped
    vector = gym.make_vec("LOBExecution-v0", 1, data=data, reaction=True)
    episodes = spread_episodes(env.simulator, 10)
    expected = env.simulator.counterfactuals(episodes)[:, Action.IMPROVE]
    assert (expected != env.simulator.but(reaction=False).counterfactuals(episodes)[:, Action.IMPROVE]).any()
    for (_, sign, start_ns, _), total in zip(episodes.tolist(), expected, strict=True):
        options, done, earned = {"time": start_ns / NS, "side": "buy" if sign > 0 else "sell"}, False, 0
        env.reset(options=options)
        vector.reset(options=options)
        while not done:
            row, reward, done, _, _ = env.step(Action.IMPROVE)
            rows, rewards, *_ = vector.step(np.array([Action.IMPROVE]))
            assert rewards[0] == pytest.approx(reward)
            assert done or (rows[0] == row).all()
            earned += reward
        assert earned == pytest.approx(total)
