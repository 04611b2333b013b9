import copy
import functools
import pickle
import random
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings

from lob_gym import Action, Market, Simulator, Synthetic, Task, View
from lob_gym.data.layout import NS
from lob_gym.evaluation import spread_episodes
from lob_gym.sim import Observer
from lob_gym.sim.guards import GUARD_ACTIONS, MESSAGE_GAP_NS, Guard
from lob_gym.sim.lanes import SharedLanes
from lob_gym.sim.trace import trace
from tests.sim.cases import random_case, seeds, tasks
from tests.sim.reference_guards import Guarded, GuardedAndReacting
from tests.sim.tapes import BUY, SELL, Script
from tests.sim.test_against_reference import assert_equals_reference
from tests.sim.test_reaction import random_reaction

THRESHOLDS = {
    "TIME_LEFT": (-1, 0.3, 0.5, 0.9),
    "QUANTITY_LEFT": (0.5, 1),
    "RESTING": (0.5,),
    "ORDER_OFFSET": (-0.5, 0.5),
    "QUEUE_AHEAD": (0.1, 4.5),
    "MID_MOVE": (-0.5, 0, 1),
    "IMBALANCE": (-0.5, 0, 0.5),
    "SPREAD": (1, 2),
    "MOMENTUM": (0,),
    "DECAY(OPPOSITE.ORDER_FLOW, 0.5s)": (-0.137, 0.137),
    "SAME.SIZE": (0.537, 2.137),
    "CHANGE(SAME.SIZE, 0.5s)": (-0.0137, 0.0137),
}
ALWAYS = "WHEN TIME_LEFT > -1 THEN "


def view_of(*guards):
    return View(guards=tuple(map(Guard.parse, guards)))


def random_view(seed):
    rng = random.Random(seed)
    # The kernel passes over the most events where guards read only these, so a third of the views are such.
    stored = ["TIME_LEFT", "IMBALANCE", "SPREAD", "MOMENTUM", "SAME.SIZE", "DECAY(OPPOSITE.ORDER_FLOW, 0.5s)"]
    names = rng.choice([stored, sorted(THRESHOLDS), sorted(THRESHOLDS)])

    def guard():
        operands = rng.sample(names, rng.choice([1, 1, 2]))
        conditions = (f"{one} {rng.choice('<>')} {rng.choice(THRESHOLDS[one])}" for one in operands)
        action = rng.choices(GUARD_ACTIONS, [3, 3, 2, 2, 4, 3, 1, 2, 4, 3])[0]
        return f"WHEN {' AND '.join(conditions)} THEN {action}"

    return view_of(*(guard() for _ in range(rng.randint(1, 4))))


def shown_by(simulator, episodes):
    """What an agent that was shown an operand would see of it."""
    state = simulator.begin(episodes[:1]).agent_states

    @functools.cache
    def observer(operand):
        feature, slot = View().operand(operand)
        found = Observer(simulator, View(features=(feature.name,)))
        return found, found.names.index(feature.slots[slot].name)

    def market(operand, time_ns, side, stall_ns=0):
        state["now_ns"], state["stall_ns"], state["sign"] = time_ns, stall_ns, side
        value = observer(operand)[0].observe(state)[0, observer(operand)[1]]
        return np.sinh(value) if "." in operand else value

    return market


@pytest.mark.parametrize("reaction", [False, True])
@settings(max_examples=100)
@given(seeds, tasks)
def test_kernels_equal_the_reference(reaction, seed, task):
    simulator, episodes, actions, *table = (random_reaction if reaction else random_case)(seed, task, 4)
    delays = np.random.default_rng(seed).choice([0, 0, 0.25, 3], actions.shape) * (seed % 3 == 0)
    view, gap_ns = random_view(seed), random.Random(seed).choice([MESSAGE_GAP_NS, NS // 2, 7 * NS // 10])
    kind = GuardedAndReacting if reaction else Guarded
    reference = functools.partial(kind, view.guards, gap_ns, shown_by(simulator, episodes), *table)
    with mock.patch("lob_gym.sim.compiled_guards.MESSAGE_GAP_NS", gap_ns):
        assert_equals_reference(simulator, episodes, actions, delays, reference, view)


@pytest.mark.parametrize("latency", [0.001, 2.0])
def test_kernels_equal_the_reference_where_guards_would_flood_the_wire(latency):
    script = book()
    for flicker in range(300):
        order = script.at(1.1 + 0.012 * flicker).add(BUY, 101, 100)
        script.at(1.106 + 0.012 * flicker).cancel(order)
    task, view = Task(horizon=8, decisions=4, latency=latency), view_of(ALWAYS + "JOIN")
    simulator = Simulator(Market(script.tape(until=15), "all"), task)
    episodes, actions = simulator.episodes(1.0), np.zeros((1, 4), int)
    reference = functools.partial(Guarded, view.guards, MESSAGE_GAP_NS, None)
    assert_equals_reference(simulator, episodes, actions, 0.0 * actions, reference, view)
    traced = trace(simulator, episodes, actions[0], view)
    assert 16 < traced.outcome["guard_messages"] <= 3.7 * NS / MESSAGE_GAP_NS
    assert traced.moments["price"][-1] == 100 * 100


def assert_same(outcomes, expected, but=()):
    for name in set(expected.dtype.names) - set(but):
        np.testing.assert_array_equal(outcomes[name], expected[name], name)


@given(seeds, tasks)
@example(5196896, Task(size=1, horizon=2, decisions=8, latency=(0, 0.6), amend=False))  # a waiting cross
def test_guards_that_never_hold_change_nothing(seed, task):
    simulator, episodes, actions, _ = random_reaction(seed, task, 6)
    delays = np.random.default_rng(seed).choice([0, 0, 0.25, 3], actions.shape)
    delays *= (
        task.amend
    )  # without guards, a cancel is planned when the agent begins to think, and not when it ends
    batches = [simulator.begin(episodes, one) for one in (None, view_of("WHEN RESTING > 1 THEN CROSS"))]
    for column, late in zip(actions.T, delays.T, strict=True):
        for batch in batches:
            batch.step(column, late)
        assert_same(batches[1].outcomes, batches[0].outcomes)
        assert_same(batches[1].agent_states, batches[0].agent_states)


@given(seeds, tasks)
@example(50528771, Task(size=1, horizon=7, decisions=1, latency=0, queue="conservative"))  # a sampled book
def test_a_trace_and_a_lone_trader_in_a_shared_book_play_the_same_episode(seed, task):
    simulator, episodes, actions, _ = random_reaction(seed, task, 3)
    view, shared = random_view(seed), SharedLanes.idle(simulator, 1)
    shared.guard(view)
    expected = simulator.play(episodes, actions, view)
    for k, (_, sign, start_ns, _) in enumerate(episodes.tolist()):
        assert_same(trace(simulator, episodes[k : k + 1], actions[k], view).outcome, expected[k], ["reward"])
        shared.reset_together({"time": start_ns / NS, "side": "buy" if sign > 0 else "sell"})
        for action in actions[k]:
            shared.step_together([action])
        assert_same(shared.outcomes[0], expected[k], ["reward"])


@settings(max_examples=60)
@given(seeds)
def test_passing_over_events_changes_no_result(seed):
    simulator = Simulator(Market(Synthetic(seconds=300), "all"), Task(size=300, decisions=1 + seed % 4))
    episodes, view = spread_episodes(simulator, 40), random_view(seed)
    actions = np.random.default_rng(seed).choice([0, 1, 4, 5, 7], (len(episodes), simulator.task.decisions))
    slow = simulator.begin(episodes, view)
    slow.guard_states["skips"] = 0
    for column in actions.T:
        slow.step(column)
    assert_same(simulator.play(episodes, actions, view), slow.outcomes)


@pytest.mark.parametrize(
    "copied", [lambda batch: batch[np.arange(6)], copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))]
)
def test_a_copied_batch_keeps_its_guards_and_goes_on_alone(copied):
    simulator = Simulator(Market(Synthetic(seconds=300), "all"), Task(decisions=2))
    episodes, view = simulator.episodes(34_210 + 30 * np.arange(6)), view_of("WHEN IMBALANCE < 0 THEN CANCEL")
    batch = simulator.begin(episodes, view)
    batch.step([Action.BEHIND_2] * 6)
    other = copied(batch)
    batch.guard(None)
    batch.step([Action.CROSS] * 6)
    del batch
    other.step([Action.JOIN] * 6)
    assert_same(other.outcomes, simulator.play(episodes, [[Action.BEHIND_2, Action.JOIN]], view))
    assert other.outcomes["guard_messages"].any()


def test_on_placebo_data_guards_read_the_placebo():
    simulator, placebo = (Simulator(Market(Synthetic(seed=k, seconds=300), "all")) for k in (0, 1))
    episodes, view = simulator.episodes(34_210 + 30 * np.arange(6)), view_of("WHEN IMBALANCE < 0 THEN CANCEL")
    misled = Simulator(simulator.market, placebo=placebo.market)
    batch, market = misled.begin(episodes, view), shown_by(misled, episodes)
    batch.step([Action.BEHIND_4] * 6)
    for outcome in batch.outcomes:
        where = simulator.market.tapes[0], simulator.task, int(outcome["start_ns"]), BUY
        (reference := Guarded(view.guards, MESSAGE_GAP_NS, market, *where)).step(Action.BEHIND_4)
        assert outcome["fires_1"] == reference.fires[0]
    assert (batch.outcomes["fires_1"] != simulator.play(episodes, Action.BEHIND_4, view)["fires_1"]).any()


def book():
    script = Script()
    script.add(BUY, 100, 100)
    script.add(SELL, 105, 100)
    return script


def resting_prices(script, actions, *guards, **task):
    """Each change of our order, as seconds and its price in ticks; ``None`` is no order."""
    simulator = script.simulator(decisions=len(actions), horizon=10, latency=0.1, **task)
    moments = trace(simulator, simulator.episodes(1.0), actions, view_of(*guards)).moments
    prices = moments["price"] // 100 * moments["resting"]
    return [(moments["time_ns"][k] / NS, prices[k] or None) for k in np.flatnonzero(np.diff(prices)) + 1]


def test_an_order_is_withdrawn_while_a_guard_holds_and_returns_at_the_new_touch():
    script = book()
    wall = script.at(3).add(SELL, 105, 900)
    script.at(4).add(BUY, 101, 100)
    script.at(7).cancel(wall)
    changes = resting_prices(script, [Action.JOIN, Action.HOLD], "WHEN IMBALANCE < -0.5 THEN CANCEL")
    assert changes == [(1.1, 100), (3.1, None), (7.1, 101)]


def test_a_state_within_one_time_stamp_is_not_seen():
    script = book()
    script.at(3).cancel(script.at(3).add(SELL, 105, 900))
    assert resting_prices(script, [Action.JOIN], "WHEN IMBALANCE < -0.5 THEN CANCEL") == [(1.1, 100)]


def test_the_limit_on_messages_delays_the_last_wanted_price_and_does_not_lose_it():
    script = book()
    for price in (101, 102, 103):
        script.at(2 + (price - 101) / 1000).add(BUY, price, 100)
    assert resting_prices(script, [Action.HOLD], ALWAYS + "JOIN") == [(1.1, 100), (2.1, 101), (2.11, 103)]


def test_a_crossing_does_not_wait_for_the_limit_on_messages():
    script = book()
    order = script.at(1.001).add(BUY, 100, 900)
    script.at(1.002).cancel(order)
    simulator, view = (
        script.simulator(horizon=10),
        view_of("WHEN IMBALANCE > 0.7 THEN CROSS", ALWAYS + "JOIN"),
    )
    outcome = simulator.play(simulator.episodes(1.0), Action.HOLD, view)[0]
    assert (outcome["guard_messages"], outcome["at_deadline"]) == (2, 0)


def test_a_guard_does_not_wait_for_an_agent_that_is_thinking():
    script = book()
    script.at(2).add(BUY, 100, 900)
    script.at(3).add(SELL, 104, 5000)
    simulator = script.simulator(horizon=10)
    batch = simulator.begin(simulator.episodes(1.0), view_of("WHEN IMBALANCE > 0.7 THEN CROSS"))
    batch.step([Action.JOIN], delays=[5.0])
    assert batch.outcomes["mean_price"][0] == 1.05 and batch.outcomes["at_deadline"][0] == 0


def test_in_a_shared_book_each_trader_has_its_own_guards_and_they_see_the_others():
    script = book()
    script.at(2).add(SELL, 106, 100)
    lanes = SharedLanes.idle(script.simulator(horizon=10, decisions=2), 3)
    lanes.guard(view_of("WHEN ORDER_OFFSET > 0.5 THEN IMPROVE"), lanes=[1])
    lanes.reset_together({"time": 1.0, "side": "buy"})
    rows = lanes.step_together([Action.IMPROVE, Action.JOIN, Action.JOIN])
    assert lanes.outcomes["guard_messages"].tolist() == [0, 1, 0]
    assert rows[:, 3].tolist() == [1, -1, 2]
