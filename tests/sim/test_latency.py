"""Feed and order latency. The property tests against the reference simulator cover every form of both."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lob_gym import Action, DataError, Market, SettingError, Simulator, Synthetic, Tape, Task, View
from lob_gym.data import Messages
from lob_gym.data.layout import NS
from lob_gym.evaluation import spread_episodes
from lob_gym.jit import kernel
from lob_gym.sim import Observer
from lob_gym.sim.guards import Guard
from lob_gym.sim.kernels.latency import known_ns, received_ns
from lob_gym.sim.kernels.tape_access import tape_of
from tests.sim.cases import random_case, seeds, tasks
from tests.sim.tapes import BUY, SELL, Script

FEATURES = ("IMBALANCE", "ORDER_FLOW", "VOLUME", "SCALES(TRADED)", "CHANGE(SAME.SIZE, 0.5s)")
GUARDS = (
    "WHEN DECAY(OPPOSITE.ORDER_FLOW, 0.5s) < -3 AND MID_MOVE > 0.5 THEN CROSS",
    "WHEN IMBALANCE < -0.5 THEN CANCEL",
    "WHEN ORDER_OFFSET > 0.5 THEN IMPROVE",
)
WATCHFUL = View(raw_events=True, features=FEATURES, guards=tuple(map(Guard.parse, GUARDS)))
DAY = Synthetic(seed=1, seconds=120).generate()
OTHER_DAY = Synthetic(seed=2, seconds=120).generate()


def with_receive_times(tape):
    delays_ns = np.random.default_rng(0).integers(0, 4 * NS // 10, len(tape))
    return dataclasses.replace(tape, received_ns=tape.events["time"] + delays_ns)


def rewritten_after(tape, count, earliest_ns, unheard_from_ns):
    """The first ``count`` events, and then another day's, none of which is received before ``earliest_ns``."""
    first = OTHER_DAY.count_until(max(int(tape.events["time"][count - 1]), unheard_from_ns))
    parts = zip(tape.messages(), OTHER_DAY.messages(), strict=True)
    messages = Messages(*(np.concatenate([ours[:count], theirs[first:]]) for ours, theirs in parts))
    spliced = Tape.build(tape.info, messages, np.concatenate([tape.book[:count], OTHER_DAY.book[first:]]))
    return spliced, np.append(tape.received_ns[:count], np.maximum(messages.time[count:], earliest_ns))


def seen_and_sent(tape, task, start, actions):
    """The observation after each step, and what the guards had done by then."""
    simulator = Simulator(Market(tape, "all"), task)
    batch = simulator.begin(simulator.episodes(start), WATCHFUL)
    observer = Observer(simulator, WATCHFUL)
    for action in actions:
        batch.step([action])
    guards = batch.outcomes[["guard_messages", "fires_1", "fires_2", "fires_3"]]
    return observer.observe(batch.agent_states).tolist(), guards.tolist()


@settings(max_examples=120)
@given(seeds, st.sampled_from([0.3, 2.5, (0.2, 0.9), (0.3, 0.3, 1.5), "recorded"]), st.booleans())
def test_events_that_have_not_been_received_change_no_observation_and_no_guard(seed, feed_latency, amend):
    rng = np.random.default_rng(seed)
    task = Task(size=300, horizon=10, decisions=5, feed_latency=feed_latency, latency=(0, 0.2), amend=amend)
    tape = with_receive_times(DAY)
    start = 34_210 + rng.uniform(0, 80)
    actions = rng.choice([Action.JOIN, Action.IMPROVE, Action.BEHIND_1], rng.integers(5))
    clock_ns = round(start * NS) + 2 * NS * len(actions)
    times_ns = tape.events["time"]
    count = tape.count_until(clock_ns - round(task.feed_delays.least * NS))
    if feed_latency == "recorded":
        count = int(np.argmax(tape.received_ns > clock_ns))
        count = int(np.searchsorted(times_ns, times_ns[count]))
    unheard_from_ns = clock_ns - round(task.feed_delays.least * NS) if task.feed_delays.least else 0
    other, received_ns = rewritten_after(tape, count, clock_ns + 1, unheard_from_ns)
    other = dataclasses.replace(other, received_ns=received_ns)
    if feed_latency == "recorded":  # our own order's news waits behind the first event that is held up
        actions = np.full(len(actions), Action.HOLD)
    assert seen_and_sent(other, task, start, actions) == seen_and_sent(tape, task, start, actions)


def test_the_last_observation_shows_only_what_had_been_received_by_the_deadline():
    simulator = Simulator(Market(DAY, "all"), Task(horizon=10, feed_latency=2.0))
    batch = simulator.begin(simulator.episodes(34_230.0))
    batch.step([Action.HOLD])
    assert batch.agent_states["now_ns"][0] == 34_238 * NS
    assert batch.agent_states["cursor"][0] == DAY.count_until(34_238 * NS) - 1


def quiet_book():
    script = Script()
    script.add(BUY, 100, 100)
    return script, script.add(SELL, 102, 100), script.add(SELL, 104, 100)


def test_a_late_feed_prices_from_an_old_book_but_the_cost_is_against_the_true_mid():
    script, best_ask, _ = quiet_book()
    script.at(0.9).cancel(best_ask)
    script.add(BUY, 102, 100)
    simulator = script.simulator(feed_latency=0.5, horizon=10, maker_fee=0, taker_fee=0)
    batch = simulator.begin(simulator.episodes(1.0))
    assert batch.agent_states["own"][0, 5] == 0  # the mid's move, which must not give the true mid away
    assert Observer(simulator, View()).observe(batch.agent_states)[0, 6] == -1
    batch.step([Action.CROSS])
    assert batch.outcomes["shortfall_bps"][0] == pytest.approx(1e4 * (104 - 103) / 103)


def test_a_fill_is_learnt_of_late():
    script, *_ = quiet_book()
    script.at(5.8).add(SELL, 100, 100)
    done_after_one_step = []
    for feed_latency in (0.1, 0.3):
        simulator = script.simulator(feed_latency=feed_latency, horizon=10, decisions=2)
        batch = simulator.begin(simulator.episodes(1.0))
        batch.step([Action.JOIN])
        done_after_one_step.append(int(batch.outcomes["done"][0]))
        batch.step([Action.CROSS])
        assert batch.outcomes["fill_ratio"][0] == 1
        assert batch.outcomes["time_to_fill"][0] == pytest.approx(4.8)
    assert done_after_one_step == [1, 0]


@pytest.mark.parametrize(("amend", "crosses_at"), [(True, 6.1), (False, 6.5)])
def test_without_amendment_a_change_waits_for_the_cancel_to_be_confirmed(amend, crosses_at):
    script, *_ = quiet_book()
    simulator = script.simulator(latency=0.1, feed_latency=0.3, horizon=10, decisions=2, amend=amend)
    fills = simulator.fills(simulator.episodes(1.0), [[Action.JOIN, Action.CROSS]])
    assert fills["time_ns"].tolist() == [round(crosses_at * NS)]


@pytest.mark.parametrize("latency", [(0.01, 0.05), (0.01, 0.01, 0.01, 0.05)])
def test_draws_have_the_stated_distribution_and_repeat(latency):
    simulator = Simulator(Market(DAY, "all"), Task(horizon=1, latency=latency, feed_latency=latency, size=1))
    episodes = spread_episodes(simulator, 2000)
    episodes = episodes[episodes["start_ns"] > 34_201 * NS]
    fills = simulator.fills(episodes, Action.CROSS)
    order_delays = (fills["time_ns"] - episodes["start_ns"][fills["episode"]]) / NS
    feed_delays = (episodes["start_ns"] - simulator.begin(episodes).agent_states["now_ns"]) / NS
    for delays in (order_delays, feed_delays):
        assert delays.min() >= 0.01 and delays.max() <= 0.05
        assert delays.mean() == pytest.approx(np.mean(latency), rel=0.2)
    assert (simulator.but().fills(episodes, Action.CROSS)["time_ns"] == fills["time_ns"]).all()


def test_a_trader_waits_for_the_days_first_quote():
    script, *_ = quiet_book()
    simulator = script.simulator(latency=0.1, feed_latency=3.0, horizon=10)
    assert simulator.fills(simulator.episodes(1.0), Action.CROSS)["time_ns"].tolist() == [3_100_000_000]


def test_recorded_times_must_exist_and_must_not_precede_the_exchanges():
    with pytest.raises(DataError, match="receive"):
        Simulator(Market(DAY, "all"), Task(feed_latency="recorded"))
    early = dataclasses.replace(DAY, received_ns=DAY.events["time"] - NS)
    with pytest.raises(DataError, match="ran ahead"):
        Simulator(Market(early, "all"), Task(feed_latency="recorded"))


@pytest.mark.parametrize("name", ["latency", "feed_latency"])
@pytest.mark.parametrize("value", [-1, True, [], (0.2, 0.1), np.nan, None, [[1, 2], [3, 4]], 1e9])
def test_a_bad_latency_is_refused(name, value):
    with pytest.raises(SettingError, match=name):
        Task(**{name: value})


def test_a_long_table_keeps_its_distribution():
    measured = np.random.default_rng(0).lognormal(-5, 1, 50_000)
    kept = Task(latency=measured).latency
    assert len(kept) == 1000
    assert np.quantile(kept, [0.1, 0.5, 0.99]) == pytest.approx(
        np.quantile(measured, [0.1, 0.5, 0.99]), rel=0.03
    )


@kernel
def hear_and_know(configs, lanes, times_ns, received, known):
    config, trader = configs[0], lanes[0].trader
    tape = tape_of(config, lanes[0].book.tape)
    for k, time_ns in enumerate(times_ns):
        received[k] = received_ns(config, tape, trader, time_ns)
        known[k, 0] = known_ns(config, tape, trader, received[k] - 1)
        known[k, 1] = known_ns(config, tape, trader, received[k])


@given(seeds, tasks)
def test_a_moment_is_known_from_the_nanosecond_at_which_it_is_received(seed, task):
    """Otherwise a guard that waits for news of a message would be woken without it, for ever."""
    simulator, episodes, _ = random_case(seed, task, 1)
    tape = simulator.market.tapes[0]
    times_ns = np.random.default_rng(seed).integers(tape.quoted_ns[0, 0] + 1, tape.events["time"][-1], 200)
    received, known = np.zeros(200, np.int64), np.zeros((200, 2), np.int64)
    hear_and_know(simulator.configs, simulator.begin(episodes).records, times_ns, received, known)
    assert (known[:, 0] < times_ns).all() and (times_ns <= known[:, 1]).all()
