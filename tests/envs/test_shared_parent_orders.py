"""Several agents who each work a parent order in one book."""

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import lob_gym
from harness_factory import Harness, HarnessParallelWrapper, HarnessWrapper
from lob_gym import ENVIRONMENTS, ParentAction, Synthetic

ENV = "LOBParentOrder-v0"
SETTINGS = ENVIRONMENTS[ENV] | {"data": Synthetic(seed=3, seconds=8_000), "horizon": 60.0, "decisions": 6}
GUARDED = Harness(
    features=("IMBALANCE",), guards=("WHEN IMBALANCE > 0.7 THEN CROSS HALF", "WHEN RESTING > 0.5 THEN REPEG")
)


def last_infos(sides, actions, seed=0, **changes):
    """Each agent's last info, after it has repeated its action throughout."""
    env = lob_gym.parallel_env(len(sides), **SETTINGS | changes)
    env.reset(seed=seed, options={"side": sides})
    infos = {}
    while env.agents:
        infos |= env.step(dict(zip(env.possible_agents, actions, strict=True)))[4]
    return [infos[agent] for agent in env.possible_agents]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("harness", [None, GUARDED])
def test_pettingzoos_api_test_passes(harness, continuous):
    env = lob_gym.parallel_env(3, continuous=continuous, **SETTINGS)
    parallel_api_test(HarnessParallelWrapper(env, harness) if harness else env, num_cycles=30)


@pytest.mark.parametrize("harness", [None, GUARDED])
@pytest.mark.parametrize("changes", [{}, {"participation": 0.05}, {"latency": 7.0}])
def test_one_agent_equals_the_gymnasium_environment(harness, changes):
    alone, shared = gym.make(ENV, **SETTINGS | changes), lob_gym.parallel_env(1, **SETTINGS | changes)
    if harness:
        alone, shared = HarnessWrapper(alone, harness), HarnessParallelWrapper(shared, harness)
    results = alone.reset(seed=0), shared.reset(seed=0)
    for action in np.random.default_rng(0).integers(len(ParentAction), size=150):
        (row, *rest), (rows, *rests) = results
        np.testing.assert_array_equal(row, rows["trader_0"])
        np.testing.assert_equal(rest, [part["trader_0"] for part in rests])
        if shared.agents:
            results = alone.step(action), shared.step({"trader_0": action})
        else:
            results = alone.reset(), shared.reset()


@pytest.mark.parametrize("seed", range(10))
def test_every_order_completes_and_none_overfills(seed):
    env = HarnessParallelWrapper(lob_gym.parallel_env(4, **SETTINGS), {"trader_1": GUARDED})
    env.reset(seed=seed)
    random = np.random.default_rng(seed)
    while env.agents:
        env.step({agent: random.integers(len(ParentAction)) for agent in env.agents})
        assert env.unwrapped.lanes.unfilled.min() >= 0
    assert not env.unwrapped.lanes.unfilled.any()


def test_another_buyer_adds_to_a_buyers_impact_and_a_seller_takes_from_it():
    twap = ParentAction.CROSS_SLICE
    (alone,) = last_infos(["buy"], [twap])
    with_buyer, _ = last_infos(["buy", "buy"], [twap, twap])
    with_seller, _ = last_infos(["buy", "sell"], [twap, twap])
    assert with_seller["impact_bps"] < alone["impact_bps"] < with_buyer["impact_bps"]


def test_an_agent_who_finishes_first_leaves_the_others_vwap_intact():
    """A buyer and a seller are measured against one VWAP, which the impact of both has moved."""
    fees = {"maker_fee": 0.0, "taker_fee": 0.0}
    sides = ["buy", "buy", "sell"]
    _, buyer, seller = last_infos(sides, [ParentAction.CROSS_ALL, *[ParentAction.HOLD_ALL] * 2], **fees)
    buyers_vwap = buyer["mean_price"] / (1 + buyer["vwap_slippage_bps"] / 1e4)
    sellers_vwap = seller["mean_price"] / (1 - seller["vwap_slippage_bps"] / 1e4)
    (unmoved,) = last_infos(["buy"], [ParentAction.HOLD_ALL], **fees)
    assert buyers_vwap == pytest.approx(sellers_vwap, rel=1e-12)
    assert buyers_vwap > unmoved["mean_price"] / (1 + unmoved["vwap_slippage_bps"] / 1e4)
