import numpy as np

from baselines.constant import Constant
from baselines.network import Scaling
from baselines.rules import QueueImbalance, RandomAgent
from baselines.sb3.control_variate import ControlVariate
from harness_factory.language import WIDE_HARNESS
from lob_gym import Action, Synthetic, Task, View
from lob_gym.evaluation import NO_ACTION, Arena, Schedule, spread_episodes
from tests.baselines.conftest import simulator_of


def test_submit_and_leave_never_follows_the_touch():
    arena = Arena(simulator_of("train"))
    episodes = spread_episodes(arena.simulator, 300)
    run = arena.run(Schedule("submit-and-leave", Action.JOIN), episodes)
    assert set(run.actions[:, 0]) == {Action.JOIN}
    assert set(run.actions[:, 1:].ravel()) == {Action.HOLD, NO_ACTION}
    once = Arena(arena.simulator.but(decisions=1)).run(Constant(Action.JOIN), episodes)
    np.testing.assert_allclose(run.costs, once.costs, atol=1e-9)


def test_random_is_even_over_the_allowed_actions_and_has_no_state():
    view = View(actions=(Action.JOIN, Action.MID, Action.CROSS))
    arena = Arena(simulator_of("train", task=Task()), view)
    episodes = spread_episodes(arena.simulator, 1500)
    actions = arena.run(RandomAgent(1), episodes).actions[:, 0]
    np.testing.assert_allclose(np.bincount(actions, minlength=8) / len(actions), view.mask / 3, atol=0.04)
    assert (arena.run(RandomAgent(1), episodes[7::3]).actions[:, 0] == actions[7::3]).all()
    assert (arena.run(RandomAgent(2), episodes).actions[:, 0] != actions).mean() > 0.5


def test_the_imbalance_rule_crosses_before_the_other_queue_empties():
    context = Arena(simulator_of("train"), View(levels=1)).context
    rows = np.zeros((4, len(context.slots)), np.float32)
    rows[:, context.columns(["same_size_1", "opposite_size_1"])] = np.log1p(
        [[900, 50], [500, 400], [50, 900], [0, 0]]
    )
    expected = [Action.CROSS, Action.IMPROVE, Action.BEHIND_1, Action.IMPROVE]
    assert QueueImbalance().act(rows, context).tolist() == expected


def test_the_coming_move_is_what_waiting_costs():
    simulator = simulator_of("train")
    batch = simulator.begin(spread_episodes(simulator, 200))
    for _ in range(2):
        moves = batch.coming_moves_bps()
        batch.step(np.full(len(batch), int(Action.HOLD)))
        assert moves.any()
        np.testing.assert_allclose(batch.outcomes["reward"], -moves, atol=1e-9)


def test_the_control_variate_leaves_in_only_the_move_that_can_be_foreseen():
    def foreseen(signal):
        simulator = simulator_of("train", Synthetic(signal=signal))
        batch = simulator.begin(spread_episodes(simulator, 3000))
        rows = Arena(simulator, WIDE_HARNESS.compile()).observer().observe(batch.agent_states)
        rows, moves = Scaling.fit(rows)(rows), batch.coming_moves_bps()
        return np.std(moves - ControlVariate.fit(batch, rows)(batch, rows)) / np.std(moves)

    assert foreseen(0.8) > 0.2
    assert foreseen(0.0) < 0.1
