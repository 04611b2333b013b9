import numpy as np
import pytest

from lob_gym import Action, Market, Simulator, Synthetic, Task, View
from lob_gym.evaluation import spread_episodes
from lob_gym.sim import branching
from lob_gym.sim.guards import Guard
from tests.sim.tapes import BUY, SELL, Script

GUARDS = Guard.parse("WHEN IMBALANCE > 0.6 THEN CROSS"), Guard.parse("WHEN IMBALANCE < -0.3 THEN CANCEL")


@pytest.mark.parametrize("guards", [(), GUARDS])
@pytest.mark.parametrize(
    ("decisions", "reward"), [(1, "shortfall"), (1, "markout"), (4, "shortfall"), (15, "shortfall")]
)
def test_a_branch_earns_what_the_same_plan_earns_from_the_start(decisions, reward, guards, monkeypatch):
    monkeypatch.setattr(branching, "_EXPLORATION", 0)
    simulator = Simulator(Market(Synthetic(seconds=600), "all"), Task(decisions=decisions, reward=reward))
    episodes, view = spread_episodes(simulator, 30), View(guards=guards)
    found = branching.branch(simulator, episodes, Action.JOIN, view, 0)
    states = found.states
    assert set(states["sign"]) == {1, -1} and (np.diff(states["start_ns"]) >= 0).all()
    reached = np.rint((states["now_ns"] - states["start_ns"]) * decisions / simulator.task.horizon_ns)
    assert len(set(reached)) > decisions / 2

    keys = episodes[["start_ns", "sign"]].tolist()
    own = episodes[[keys.index(key) for key in states[["start_ns", "sign"]].tolist()]]
    plans = (np.where(np.arange(decisions) == reached[:, None], action, Action.JOIN) for action in Action)
    returns = np.transpose([simulator.play(own, plan, view)["episode_return"] for plan in plans])
    expected = (returns - returns[:, [Action.JOIN]]) / states["own"][:, 1:2]
    np.testing.assert_allclose(found.advantages, expected, atol=1e-5)
    assert found.advantages.any() and found.drifts.any() == (reward == "shortfall")


@pytest.mark.parametrize(("moves_at", "share"), [(1.5, 0), (3, 1 / 3), (10, 1), (30, 1), (33, 0)])
def test_drift_is_the_move_of_the_mid_while_an_order_waits(moves_at, share):
    """From 1 s, ``CROSS`` trades at once and ``HOLD`` at 31 s. The mid is read 1, 2.5 and 5 s later, up to 31 s."""
    script = Script()
    script.add(BUY, 999, 500), script.add(SELL, 1011, 500)
    ask = script.add(SELL, 1001, 500)
    script.at(moves_at).cancel(ask)
    script.add(BUY, 1009, 500)
    simulator = script.simulator(horizon=30)
    for side, sign in (("buy", 1), ("sell", -1)):
        found = branching.branch(simulator, simulator.episodes(1.0, side), Action.HOLD, View(), 0)
        assert found.drifts[0, Action.CROSS] == pytest.approx(sign * 100 * share)
        assert found.advantages[0, Action.CROSS] == pytest.approx(sign * 100 * (moves_at < 31), abs=0.1)
