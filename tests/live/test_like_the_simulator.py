"""Fed a tape and the simulator's fills, a live trader sees what the simulator's agent saw, and sends its messages."""

import dataclasses
import random

import numpy as np
import pytest

from baselines.feature_models.mid_forecast import MidForecast, PooledForecast
from lob_gym import Market, Simulator, Task, View
from lob_gym.evaluation import Arena, spread_episodes
from lob_gym.features.built_in import FORECAST
from lob_gym.features.forecast import INPUT_COUNT
from lob_gym.live import Instrument, LiveSettings, LiveTrader, Playbook
from lob_gym.sim import BUILT_IN
from lob_gym.sim.guards import Guard
from scripts.check_live import compare
from tests.live.helpers import DAY, Plays, view_with
from tests.sim.test_guards import random_view

REPLAY = LiveSettings(feed_shows_orders=False)
MODEL = MidForecast(np.random.default_rng(0).normal(0, 0.05, INPUT_COUNT), np.full(INPUT_COUNT, 2.0))
EVERYTHING = View(
    lookback=20,
    raw_events=True,
    features=(
        *BUILT_IN,
        "VOLUME",
        FORECAST,
        "SCALES(TRADES)",
        "CHANGE(SAME.DEPTH, 12s)",
        "RATIO(OPPOSITE.GAP, DECAY(SAME.NET_ADDS, 2.5s))",
    ),
    known=BUILT_IN,
    feature_models={FORECAST: MODEL},
)


def compared(task, agent, view, starts, names_events=True, live_agent=None):
    simulator = Simulator(Market(DAY, "all"), task)
    view = view.on(simulator.task)
    playbook = Playbook(
        live_agent or agent, view, simulator.task, {FORECAST: [(0, view.feature_models.get(FORECAST, MODEL))]}
    )
    instrument = Instrument.all_of(simulator)[0]
    episodes = spread_episodes(simulator, starts)
    episodes = episodes[episodes["start_ns"] > 34_205 * 10**9]
    played = compare(
        simulator, agent, view, episodes, lambda: LiveTrader(playbook, instrument, REPLAY), names_events
    )
    return simulator, episodes, played


class ByState:
    """Its action is a hash of its own state, so that any difference in that shows in the messages."""

    name = "by state"

    def __init__(self, actions):
        self.actions = actions

    def act(self, observations, context):
        own = observations[0, context.columns(context.task.kind.own_state_names)]
        return [random.Random(np.round(own, 3).tobytes()).choice(self.actions)]


@pytest.mark.parametrize("seed", range(12))
def test_a_placement_sends_the_simulators_messages(seed):
    task = Task(size=(100, 900) if seed % 2 else 300, decisions=6, horizon=12, amend=seed % 3 > 0)
    _, _, played = compared(task, ByState([0, 0, 1, 2, 3, 4, 4, 5, 7]), random_view(seed), 25)
    assert sum(len(episode.expected) for episode in played) > len(played) / 2
    for episode in () if task.amend else played:
        # The simulator's last crossing takes no time, while the trader must first have its cancel confirmed.
        deadline_ns = episode.start_ns + task.horizon_ns
        for messages in (episode.sent, episode.expected):
            messages[:] = [sent for sent in messages if sent.time_ns < deadline_ns]
    assert [episode.sent for episode in played] == [episode.expected for episode in played]


@pytest.mark.parametrize("participation", [None, 0.2])
def test_a_parent_order_sends_the_simulators_messages(participation):
    task = Task(size=3000, decisions=10, horizon=30, parent=True, participation=participation)
    view = view_with("WHEN BEHIND_SCHEDULE > 0.3 THEN CROSS HALF", "WHEN ORDER_OFFSET > 0.5 THEN REPEG")
    _, _, played = compared(task, ByState([8, 16, 24, 24, 28, 32, 30, 7]), view, 25)
    for episode in played:
        # A child that has shrunk and then filled is cancelled too, to learn whether more of it had filled.
        needless = [sent for sent in episode.sent if sent.size == 0 and sent not in episode.expected]
        assert [sent for sent in episode.sent if sent not in needless] == episode.expected


@pytest.mark.parametrize(
    ("condition", "names_events"),
    [
        ("MID_FORECAST > 0.5", True),
        # Books alone do not show this tape's events behind its ten levels, which the forecast counts.
        ("DECAY(OPPOSITE.TRADED, 0.5s) > 2 AND DECAY(OPPOSITE.ORDER_FLOW, 2.5s) < -2", False),
    ],
)
def test_a_guard_on_a_signal_fires_when_the_simulators_does(condition, names_events):
    view = dataclasses.replace(view_with(f"WHEN {condition} THEN CROSS"), feature_models={FORECAST: MODEL})
    _, _, played = compared(Task(size=100, decisions=3), Plays(), view, 40, names_events)
    crossed_early = [
        episode for episode in played if 0 < episode.expected[-1].time_ns - episode.start_ns < 20e9
    ]
    assert len(crossed_early) > 5
    assert [episode.sent for episode in played] == [episode.expected for episode in played]


@pytest.mark.parametrize("parent", [False, True])
def test_the_agent_sees_the_simulators_observations(parent):
    task = Task(size=2000, decisions=5, horizon=20, parent=parent)
    actions = (24, 32, 28, 7) if parent else (0, 1, 4, 7)
    live_agent = Plays(actions)
    simulator, episodes, _ = compared(task, Plays(actions), EVERYTHING, 12, live_agent=live_agent)
    for number, episode in enumerate(episodes[np.argsort(episodes["start_ns"], kind="stable")], 1):
        steps = Arena(simulator, EVERYTHING).run(Plays(actions), np.array([episode]), trace=True).steps
        seen = [(row, context) for order_id, row, context in live_agent.seen if order_id == number]
        assert len(seen) == len(steps)
        for (row, context), step in zip(seen, steps, strict=True):
            np.testing.assert_allclose(row, step.observations[0], rtol=1e-5, atol=1e-5)
            assert context.earlier_actions.tolist() == step.context.earlier_actions.tolist()


def test_a_pooled_forecast_and_the_usual_scales_are_the_simulators():
    weights = MODEL.weights
    pooled = PooledForecast(-weights, MODEL.limits, {DAY.info.ticker: weights})
    guards = (
        "WHEN MID_FORECAST > 0.1 THEN CROSS",
        "WHEN RATIO(SAME.SIZE, SAME.USUAL_SIZE) > 0.9 THEN IMPROVE",
    )
    view = View(
        levels=1, guards=tuple(map(Guard.parse, guards)), known=BUILT_IN, feature_models={FORECAST: pooled}
    )
    simulator, episodes, played = compared(Task(decisions=3, horizon=12), ByState([0, 1]), view, 25)
    assert all(simulator.play(episodes, 0, view)[name].any() for name in ("fires_1", "fires_2"))
    assert [episode.sent for episode in played] == [episode.expected for episode in played]
