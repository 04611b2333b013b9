"""Saved policies as live traders."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness_factory import Harness, load_policy, train
from lob_gym import Market, SettingError, Simulator, Synthetic
from lob_gym.evaluation import spread_episodes
from lob_gym.live.replay import market_messages
from scripts.check_live import compare

pytestmark = [pytest.mark.usefixtures("small_samples"), pytest.mark.filterwarnings("ignore:an order began")]
DATA = Synthetic(seconds=2000)
STORED = Path(__file__).parents[1] / "stored"
HARNESS = Harness(
    book_levels=3,
    features=("ADVICE", "STOIKOV_MICROPRICE", "MID_FORECAST"),
    offsets=("0", "IMPROVE", "CROSS"),
    guards=("WHEN MID_FORECAST > 0.2 THEN CROSS", "WHEN ORDER_OFFSET > 0.5 THEN REPEG"),
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    from tests.conftest import smaller_samples

    folder = tmp_path_factory.mktemp("live")
    with smaller_samples():
        train(["ridge"], DATA, harness=HARNESS, task={"decisions": 5}, starts=20, out=folder)
    return folder / "agents" / "ridge-seed-0"


def test_a_learner_with_fitted_features_sends_the_simulators_messages(saved):
    policy = load_policy(saved)
    simulator = Simulator(Market(DATA, "validation"), policy.task)
    episodes = spread_episodes(simulator, 40)
    played = compare(
        simulator, policy.agent, policy.view, episodes, lambda: policy.trader(feed_shows_orders=False)
    )
    assert len({sent.limit for episode in played for sent in episode.expected}) > 5
    assert [episode.sent for episode in played] == [episode.expected for episode in played]


def test_nothing_compiles_after_start_up(saved):
    code = f"""
import warnings
from harness_factory import load_policy
from lob_gym import Synthetic, jit
from lob_gym.live.replay import market_messages
from tests.live.test_trader import feed
warnings.simplefilter("ignore")
messages = list(market_messages(Synthetic(seconds=900).generate(), 100))
trader = load_policy({str(saved)!r}).trader()
before = jit.loaded_count()
assert len(feed(trader, messages, every=50)) > 100
trader.save()
assert jit.loaded_count() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=STORED.parents[1])


def test_act_does_not_pass_for_a_policy_whose_guards_nothing_runs(saved):
    policy = load_policy(saved)
    values = dict.fromkeys(policy.slots, 0.0) | {"time_left": 1.0, "quantity_left": 1.0}
    row = load_policy(saved).make_env(DATA).reset(seed=0)[0]
    for observation in (values, row):
        with pytest.raises(SettingError, match=r"policy\.trader\(\)"):
            policy.act(observation)
    policy.make_env(DATA)
    assert policy.act(row) == policy.act_without_guards(row)
    with pytest.raises(SettingError, match="act_without_guards"):
        policy.act(values)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"task": {"horizon": 5}}, "horizon"),
        ({"colar_bps": 5}, "collar_bps"),
        ({"tick": 0}, "tick"),
        ({"ticker": "X"}, "SYNTH"),
    ],
)
def test_a_bad_setting_is_refused(saved, settings, cause):
    with pytest.raises(SettingError, match=cause):
        load_policy(saved).trader(**settings)


def work_one_order(trader):
    """Work a buy on a venue that fills only crossings."""
    for number, message in enumerate(market_messages(Synthetic(seed=9, seconds=700).generate(), 100)):
        commands = trader.on_event(*message)
        if number == 300:
            commands += trader.start(message.time_ns, "buy")
        for command in commands:
            if command.price is None:
                order = trader.orders[1]
                filled = order.progress.legs[0].venue.orders[command.order_id].filled
                trader.on_fill(message.time_ns, command.order_id, message.asks[0][0], command.size - filled)
    return trader.orders[1]


@pytest.mark.parametrize(
    "path", ["format-1/campaign", "format-1/ppo", "format-2/campaign-with-guards", "format-2/ppo"]
)
def test_a_released_policy_trades_once_it_is_told_the_tick(path):
    policy = load_policy(STORED / path)
    with pytest.raises(SettingError, match="tick="):
        policy.trader()
    assert work_one_order(policy.trader(tick=0.01, stale_after=60)).status == "filled"


@pytest.mark.parametrize("path", ["campaign-of-a-parent-order", "sac", "schedule"])
def test_a_released_parent_policy_trades_once_it_is_given_data(path):
    policy = load_policy(STORED / "format-2" / path)
    with pytest.raises(SettingError, match="data="):
        policy.trader(tick=0.01)
    order = work_one_order(policy.trader(data=DATA))
    assert order.status == "filled" and not order.notes[1:]
