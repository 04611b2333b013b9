"""What the two full-information learners make of planted advantages, and of guards."""

import numpy as np
import pytest

from baselines.learners.advantages import build_policy
from baselines.learners.cross_fit import CrossFit
from baselines.learners.ridge import fit_learner
from lob_gym import Action, Market, Simulator, Synthetic, Task, View
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.sim.branching import Branches
from lob_gym.sim.guards import Guard
from lob_gym.tasks.slots import OWN_NAMES

SLOTS = (*OWN_NAMES, *(f"x{number}" for number in range(20)))
RESTING, OFFSET, SIGNAL = map(SLOTS.index, ("resting", "order_offset", "x0"))


def rows_of(random, count=6_000):
    rows = random.normal(size=(count, len(SLOTS))).astype(np.float32)
    rows[:, RESTING], rows[:, OFFSET] = 1, random.integers(-5, 6, count)
    return rows


def learnt(rows, steady, drifts=0.0):
    """A policy for which ``HOLD`` has these advantages over ``JOIN``."""
    states = np.zeros(len(rows), [("now_ns", np.int64), ("tape", np.int64)])
    states["now_ns"] = np.arange(len(rows)) * 3 * 10**9
    both = np.zeros((2, len(rows), len(Action)))
    both[0, :, Action.HOLD], both[1, :, Action.HOLD] = steady + drifts, drifts
    cross_fit = CrossFit(SLOTS, rows, Branches(Action.JOIN, states, *both), Task().kind, seed=0)
    return build_policy(cross_fit, (Action.JOIN, Action.HOLD))


@pytest.mark.parametrize("seed", range(3))
def test_a_small_sure_gain_in_one_place_is_not_lost_among_the_noisy_losses_of_others(seed):
    random = np.random.default_rng(seed)
    rows, fresh = rows_of(random), rows_of(random)
    sure, noisy = random.normal([[0.03], [-0.5]], [[0.1], [2]], (2, len(rows)))
    holds = learnt(rows, np.where(rows[:, OFFSET] == 0, sure, noisy)).choose(fresh) == Action.HOLD
    assert holds[fresh[:, OFFSET] == 0].mean() > 0.95 and holds[fresh[:, OFFSET] != 0].mean() < 0.02


@pytest.mark.parametrize("part", ["steady", "drift"])
@pytest.mark.parametrize("lasts", [True, False])
def test_a_signal_counts_only_if_it_holds_in_both_halves_of_the_time(part, lasts):
    random = np.random.default_rng(0)
    rows, fresh = rows_of(random), rows_of(random)
    slopes = np.where(lasts | (np.arange(len(rows)) * 8 // len(rows) % 2 == 0), 1, -0.2)
    signal, noise = slopes * rows[:, SIGNAL], random.normal(-0.2, 1, len(rows))
    model = learnt(rows, noise + signal) if part == "steady" else learnt(rows, noise, signal)
    holds = model.choose(fresh) == Action.HOLD
    assert (holds == (fresh[:, SIGNAL] > 0.25)).mean() > 0.9 if lasts else holds.mean() < 0.02


@pytest.mark.parametrize("decisions", [1, 3])
def test_ridge_learns_under_the_guards_that_it_will_play_under(decisions):
    simulator = Simulator(Market(Synthetic(seconds=3_000), "all"), Task(decisions=decisions))
    episodes, actions = spread_episodes(simulator, 500), (Action.JOIN, Action.IMPROVE)
    trap = Guard.parse("WHEN ORDER_OFFSET < -0.5 THEN CROSS")
    plain, guarded = (Arena(simulator, View(1, actions=actions, guards=guards)) for guards in ((), (trap,)))
    unaware, aware = (
        fit_learner(arena, episodes, 0, simulator.counterfactuals(episodes)) for arena in (plain, guarded)
    )
    assert guarded.run(aware, episodes).costs.mean() < guarded.run(unaware, episodes).costs.mean() - 0.1
