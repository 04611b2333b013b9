"""A parent order's schedules, as agents and as the bar."""

import dataclasses

import numpy as np
import pytest

from lob_gym import Action, Market, ParentAction, SettingError, Simulator, Synthetic, Task
from lob_gym.data.layout import NS
from lob_gym.evaluation import Arena, Schedule, spread_episodes
from lob_gym.evaluation.static import ScheduleTuner, StaticPolicy
from tests.sim.tapes import BUY, SELL, Script

TASK = Task(size=1000, horizon=600.0, decisions=10, parent=True)


def day(number, shares_at):
    """A deep, still book, with a trade every ten seconds."""
    script = Script()
    script.info = dataclasses.replace(script.info, date=f"2020-01-0{number}")
    script.add(BUY, 100 * number, 10**9)
    offer = script.add(SELL, 100 * number + 1, 10**9)
    for second in range(5, 3600, 10):
        script.at(second + number / 10).execute(offer, shares_at(second))
    return script.tape(until=3600)


def filled_by_decision(schedule, *days):
    simulator = Simulator(Market([day(k + 1, volume) for k, volume in enumerate(days)], "test"), TASK)
    episodes = simulator.episodes(1200.0, tapes=len(simulator.market.tapes) - 1)
    fills = simulator.fills(episodes, Arena(simulator).run(schedule, episodes).actions)
    return np.bincount((fills["time_ns"] // NS - 1200) // 60, fills["size"], 11).cumsum()[:10]


def even(second):
    return 100


def late(second):
    return 100 if second < 1500 else 700


TIMES = np.arange(1, 11) / 10


def test_twap_is_even_and_almgren_and_chriss_follow_their_formula():
    assert filled_by_decision(Schedule("twap"), *[even] * 5) == pytest.approx(1000 * TIMES, abs=1)
    expected = 1000 * (1 - np.sinh(3 * (1 - TIMES)) / np.sinh(3))
    assert filled_by_decision(Schedule("almgren-chriss", pace=3), *[even] * 5) == pytest.approx(
        expected, abs=1
    )


def test_vwap_follows_earlier_days_and_pov_follows_today():
    assert filled_by_decision(Schedule("vwap"), *[even] * 4, late) == pytest.approx(1000 * TIMES, abs=1)
    assert filled_by_decision(Schedule("vwap"), *[late] * 4, even)[4] == pytest.approx(215, abs=2)
    followed = filled_by_decision(Schedule("pov"), *[even] * 4, late)
    assert followed[:7] == pytest.approx([100, 200, 300, 400, 500, 600, 1000], abs=1)


def test_a_resting_schedule_that_never_fills_crosses_what_lags_its_floor():
    patient = Schedule("twap", Action.JOIN, patience=0.5)
    assert filled_by_decision(patient, *[even] * 5) == pytest.approx([0] * 6 + [400, 400, 800, 800], abs=1)
    assert not filled_by_decision(dataclasses.replace(patient, patience=1), *[even] * 5).any()


def test_the_bar_is_the_best_tuned_schedule_of_each_ticker():
    sources = [Synthetic(seed=k, seconds=1500, ticker=f"SYNTH{k}") for k in range(2)]
    simulator = Simulator(Market(sources), Task(size=500, horizon=40.0, decisions=40, parent=True))
    policy = StaticPolicy.chosen_on(simulator)
    tuner = ScheduleTuner(simulator)
    episodes = np.random.default_rng(0).permutation(spread_episodes(simulator, 20))
    run = policy.run(simulator, episodes)
    assert (run.episodes == episodes).all()
    for tape, (ticker, best) in enumerate(policy.by_ticker.items()):
        rivals = [
            Schedule(),
            Schedule("pov"),
            Schedule("twap", Action.JOIN),
            Schedule("submit-and-leave", Action.JOIN),
        ]
        assert tuner.cost(best.base, ticker, best.peg) < min(tuner.cost(rival, ticker) for rival in rivals)
        own = episodes["tape"] == tape
        assert (run.costs[own] == Arena(simulator, best.peg.view).run(best.base, episodes[own]).costs).all()


def test_a_schedule_needs_a_parent_order():
    simulator = Simulator(Market(Synthetic(seconds=300)))
    with pytest.raises(SettingError, match="LOBParentOrder-v0"):
        Arena(simulator).run(Schedule(), spread_episodes(simulator, 1))


def test_resting_some_slices_is_the_constant_action():
    simulator = Simulator(
        Market(Synthetic(seconds=600)), Task(size=3000, horizon=4.0, decisions=4, parent=True)
    )
    episodes = spread_episodes(simulator, 30)
    run = Arena(simulator).run(Schedule("twap", Action.JOIN, slices=4), episodes)
    assert (run.costs == -simulator.play(episodes, ParentAction.JOIN_QUADRUPLE)["episode_return"]).all()
