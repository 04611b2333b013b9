"""Playing agents in an arena."""

import gymnasium as gym
import numpy as np
import pytest
from pydantic import TypeAdapter

from baselines.constant import Constant
from baselines.learners.regression import fit_ridge
from baselines.learners.ridge import RidgePolicy, fit_learner
from harness_factory import HarnessWrapper
from lob_gym import Action, Market, Simulator, Synthetic, Task, View
from lob_gym.evaluation import NO_ACTION, Arena, best_static, estimate, risk_of, spread_episodes
from tests.harness.strategies import EVERYTHING

DATA = Synthetic(seconds=12_000)


def simulator(split="train", placebo=None, **task):
    return Simulator(Market(DATA, split), Task(**task), placebo=placebo)


class Slow:
    name = "slow"

    def __init__(self, action, seconds=0.0):
        self.action = action
        self.seconds = seconds

    def act(self, observations, context):
        self.thinking_seconds = np.full(len(observations), self.seconds)
        return np.full(len(observations), self.action)


def test_an_arena_shows_what_the_wrapper_shows():
    arena = Arena(simulator(decisions=3), EVERYTHING.compile())
    times = 34_500.0 + 40 * np.arange(8)
    run = arena.run(Constant(Action.JOIN), arena.simulator.episodes(times, "sell"), trace=True)
    env = HarnessWrapper(gym.make("LOBPlacement-v0", data=DATA, decisions=3), EVERYTHING)
    columns = env.context.columns(arena.context.slots)
    for step in run.steps:
        if step.decision == 0:
            observation = env.reset(options={"time": times[step.episodes[0]], "side": "sell"})[0]
        np.testing.assert_array_equal(step.observations[0], observation[columns])
        observation, _, done, _, info = env.step(Action.JOIN)
        assert not done or info["shortfall_bps"] == pytest.approx(run.costs[step.episodes[0]])


def test_no_answer_is_played_as_the_fallback_and_shows_in_the_risk_line():
    arena = Arena(simulator(), View(actions=(Action.IMPROVE, Action.MID), fallback=Action.MID))
    run = arena.run(Slow(NO_ACTION), spread_episodes(arena.simulator, 100))
    risk = risk_of(arena, run)
    np.testing.assert_array_equal(run.costs, -arena.simulator.counterfactuals(run.episodes)[:, Action.MID])
    assert risk.fallback_rate == 1 and risk.tie_rate > 0.9
    assert risk.tail_cost == pytest.approx(np.sort(run.costs)[-10:].mean())


def test_thinking_is_charged_as_latency_only_in_a_timed_run():
    arena = Arena(simulator())
    episodes = spread_episodes(simulator(), 100)
    late = Arena(simulator(latency=4.001)).run(Slow(Action.CROSS), episodes).costs
    np.testing.assert_array_equal(arena.run(Slow(Action.CROSS, 4), episodes, timed=True).costs, late)
    assert (arena.run(Slow(Action.CROSS, 4), episodes).costs != late).any()


def gain_over_static(view, decisions=1, placebo=None):
    train = simulator("train", placebo, decisions=decisions)
    held_out = simulator("test", placebo, decisions=decisions)
    learner = fit_learner(Arena(train, view), spread_episodes(train, 2000))
    episodes = spread_episodes(held_out, 2000)
    static = -held_out.counterfactuals(episodes)[:, best_static(train)]
    return estimate(static - Arena(held_out, view).run(learner, episodes).costs, episodes["block"])


@pytest.mark.parametrize("decisions", [1, 5])
def test_the_learner_needs_to_be_shown_the_planted_signal(decisions):
    shown = View(1, 50, features=("TRADE_FLOW",))
    gain = gain_over_static(shown, decisions)
    assert gain.p_gain < 0.01
    assert gain_over_static(View(1), decisions).mean < gain.mean / 3
    placebo = Market(Synthetic(9, seconds=12_000), "all")
    assert gain_over_static(shown, decisions, placebo).mean < gain.mean / 3


def test_a_saved_learner_plays_the_same():
    arena = Arena(simulator(decisions=2), View(3, 50, features=("TRADE_FLOW",)))
    episodes = spread_episodes(arena.simulator, 500)
    learner = fit_learner(arena, episodes)
    form = TypeAdapter(RidgePolicy)
    first, second = (
        arena.run(agent, episodes).actions for agent in (learner, form.validate_json(form.dump_json(learner)))
    )
    assert (first == second).all() and len(np.unique(first)) > 2


def test_a_few_wild_rows_do_not_blind_the_regression():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(5000, 1))
    targets = inputs + random.normal(size=(5000, 1))
    inputs[:25] = 10_000
    assert fit_ridge(inputs, targets)(np.ones((1, 1))) == pytest.approx(1, abs=0.15)
