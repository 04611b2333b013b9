import numpy as np
import pytest
from hypothesis import given, settings

from lob_gym import Action, Market, SettingError, Simulator, Synthetic, Task, View
from lob_gym.data.layout import ADD, EXECUTE, NS, PRICE, SIZE
from lob_gym.sim import Observer
from lob_gym.sim.trace import trace
from tests.sim.cases import random_case, seeds, tasks
from tests.sim.reference import Episode


def assert_equals_reference(simulator, episodes, actions, delays, reference=Episode, view=None):
    tape, observer = simulator.market.tapes[0], Observer(simulator, View())
    batch = simulator.begin(episodes, view)
    references = [
        reference(tape, simulator.task, start_ns, sign) for _, sign, start_ns, _ in episodes.tolist()
    ]
    for column, late in zip(actions.T, delays.T, strict=True):
        live = batch.live
        batch.step(column, late)
        rows = observer.observe(batch.agent_states)
        for k in live:
            plain = references[k]
            reward = plain.step(int(column[k]), round(late[k] * NS))
            expected = plain.figures() | {"reward": reward, "episode_return": plain.value}
            actual = {name: float(batch.outcomes[k][name]) for name in expected}
            assert actual == pytest.approx({**expected, "done": float(plain.done)}, abs=1e-7, nan_ok=True)
            if simulator.task.feed_latency and plain.decisions == simulator.task.decisions:
                continue  # the deadline is settled before it is heard of, which test_latency.py covers
            np.testing.assert_allclose(rows[k], plain.observation(), rtol=1e-5, atol=1e-6)
    assert not len(batch.live)


@settings(max_examples=300)
@given(seeds, tasks)
def test_kernels_equal_the_reference_on_random_tapes(seed, task):
    simulator, episodes, actions = random_case(seed, task, 8)
    delays = np.random.default_rng(seed).choice([0, 0, 0, 0.25, 3], actions.shape) * (seed % 3 == 0)
    assert_equals_reference(simulator, episodes, actions, delays)


@pytest.mark.parametrize("queue", ["conservative", "fifo", "proportional"])
def test_kernels_equal_the_reference_on_the_synthetic_market(queue):
    simulator = Simulator(Market(Synthetic(seconds=300), "all"), Task(size=300, decisions=3, queue=queue))
    rng = np.random.default_rng(0)
    episodes = simulator.episodes(rng.uniform(34_210, 34_450, 16), ["buy", "sell"] * 8)
    assert_equals_reference(simulator, episodes, rng.integers(8, size=(16, 3)), np.zeros((16, 3)))


@given(seeds, tasks)
def test_counterfactuals_equal_playing_each_action(seed, task):
    simulator, episodes, _ = random_case(seed, task, 6)
    together = simulator.every_action(episodes)
    for action in Action:
        alone = simulator.play(episodes, action)
        for name in set(alone.dtype.names) - {"reward"}:
            np.testing.assert_array_equal(together[name][:, action], alone[name], name)


@given(seeds, tasks)
def test_a_trace_is_the_episode_and_no_event_fills_more_than_its_shares(seed, task):
    simulator, episodes, actions = random_case(seed, task, 4)
    events = simulator.market.tapes[0].events
    for k, outcome in enumerate(simulator.play(episodes, actions)):
        traced = trace(simulator, episodes[k : k + 1], actions[k])
        assert traced.outcome["episode_return"] == outcome["episode_return"]
        ours = events["side"] == episodes[k]["sign"]
        giving = events[np.where(ours, events["kind"] == EXECUTE, events["kind"] == ADD)]
        gains = np.diff(traced.moments["passive"])
        for time_ns, shares in zip(traced.moments["time_ns"][1:], gains, strict=True):
            assert 0 <= shares <= giving["size"][giving["time"] == time_ns].sum()
        assert gains.sum() == round(outcome["passive_filled"] / traced.tape.info.size_step)


@given(seeds, tasks)
def test_a_large_order_fills_for_no_more_than_traded_and_was_on_offer_at_one_time(seed, task):
    simulator, episodes, _ = random_case(seed, task, 4)
    simulator, tape = simulator.but(size=10**5, decisions=1), simulator.market.tapes[0]
    for k, (_, sign, start_ns, _) in enumerate(episodes.tolist()):
        traced = trace(simulator, episodes[k : k + 1], [Action.MID])
        during = slice(tape.count_until(start_ns), tape.count_until(traced.now_ns))
        events, offers = tape.events[during], tape.book[during, (1 + sign) // 2]
        crossing = sign * offers[..., PRICE] <= traced.moments["price"][-1]
        most_offered = (offers[..., SIZE] * crossing).sum(axis=1).max(initial=0)
        assert traced.last["passive"] <= events["size"][events["kind"] == EXECUTE].sum() + most_offered


def test_a_copied_batch_goes_on_alone():
    simulator, episodes, _ = random_case(5, Task(horizon=12, decisions=2), 6)
    batch = simulator.begin(episodes)
    batch.step([Action.BEHIND_2] * 6)
    copy = batch[np.arange(6)]
    copy.step([Action.CROSS] * 6)
    batch.step([Action.HOLD] * 6)
    for played, last in ((copy, Action.CROSS), (batch, Action.HOLD)):
        expected = simulator.play(episodes, [[Action.BEHIND_2, last]])
        np.testing.assert_array_equal(played.outcomes["episode_return"], expected["episode_return"])


def test_a_delay_that_is_no_number_is_refused_before_anything_moves():
    simulator, episodes, _ = random_case(5, Task(horizon=12), 2)
    batch = simulator.begin(episodes)
    with pytest.raises(SettingError, match="NaN"):
        batch.step([Action.CROSS] * 2, [0, np.nan])
    assert len(batch.live) == 2
