import dataclasses
import functools
import math
import random

import numpy as np
import pytest
from hypothesis import assume, given, settings

from lob_gym import Action, DataError, Footprint, ParentAction, Quantity, SettingError, Simulator, Task, View
from lob_gym.data.layout import NS
from lob_gym.sim.guards import GUARD_QUANTITIES, MESSAGE_GAP_NS, Guard
from lob_gym.sim.models.volumes import usual_volume
from lob_gym.sim.trace import trace
from lob_gym.tasks.actions import price_of, with_quantity
from lob_gym.tasks.grades import continuous_numbers, grade_of, graded
from tests.sim.cases import random_case, seeds, size_within_table, tasks
from tests.sim.reference_footprint import Pushing
from tests.sim.reference_guards import Guarding
from tests.sim.reference_reaction import Reacting
from tests.sim.tapes import BUY, SELL, Script
from tests.sim.test_against_reference import assert_equals_reference
from tests.sim.test_guards import assert_same, random_view, shown_by
from tests.sim.test_reaction import random_reaction, reacting

PARTS = ("spread_bps", "fee_bps", "timing_bps", "impact_bps")


def as_parent(simulator, footprint=None, **changes):
    try:
        return Simulator(
            simulator.market, dataclasses.replace(simulator.task, **{"parent": True} | changes), footprint
        )
    except DataError:  # a random tape with no early trade
        assume(False)


def random_parent(seed, task, count):
    """A random case with a random footprint, and children of every kind. It stays within the table of prices."""
    rng = random.Random(seed)
    latency = np.minimum(task.latency, 1).tolist()
    task = dataclasses.replace(task, decisions=rng.choice([task.decisions, 20]), latency=latency)
    simulator, episodes, prices, table = random_reaction(seed, task, count)
    size = size_within_table(simulator)
    refill = rng.choice([0.1337, 1.7137, 23])  # off the grid of times, where half a share would be a tie
    footprint = Footprint(refill, (0.3, rng.choice([0, 0.1]), 0.05), (0.7, 6, math.inf))
    changes = {"refill": rng.random() < 0.7, "impact": rng.choice([0, 1, 2]), "parent": rng.random() < 0.8}
    changes["participation"] = rng.choice([None, None, 0.3]) if changes["parent"] else None
    simulator = as_parent(simulator, footprint, size=size, reaction=False, **changes)
    pick = np.random.default_rng(seed)
    prices = np.where(pick.random(prices.shape) < 0.5, Action.BEHIND_1 * (seed % 2), prices)
    named = prices + 8 * pick.choice(6, prices.shape, p=[0.05, 0.05, 0.3, 0.3, 0.2, 0.1])
    mixed = np.where(
        pick.random(prices.shape) < 0.3, graded(prices, pick.uniform(-1, 0.7, prices.shape)), named
    )
    return simulator, episodes, mixed if changes["parent"] else prices, footprint, table


def with_quantities(view, seed):
    rng = random.Random(seed)
    guards = [
        one
        if one.action in ("HOLD", "CANCEL")
        else Guard(one.conditions, one.action, rng.choice([None, *GUARD_QUANTITIES]))
        for one in view.guards
    ]
    own = rng.choice(
        ["BEHIND_SCHEDULE > 0.2137", "OWN_IMPACT > 0.137", "CHILD_LEFT < 0.0137", "MARKET_VOLUME > 1.37"]
    )
    return View(guards=(*guards[:3], Guard.parse(f"WHEN {own} THEN CROSS HALF")))


@pytest.mark.parametrize(
    ("reaction", "guarded"), [(False, False), (True, False), (False, True), (True, True)]
)
@settings(max_examples=80)
@given(seeds, tasks)
def test_kernels_equal_the_reference(reaction, guarded, seed, task):
    simulator, episodes, actions, footprint, table = random_parent(seed, task, 3)
    market, task, view = simulator.market, simulator.task, None
    bases, arguments = (
        [Pushing],
        [footprint, task.parent and usual_volume(market, market.tapes[0], task.horizon_ns)],
    )
    if reaction:
        simulator, bases, arguments = reacting(simulator, table), [Reacting, *bases], [table, *arguments]
        assume(not simulator.never_inside)
    if guarded:
        view = with_quantities(random_view(seed), seed) if task.parent else random_view(seed)
        bases, arguments = (
            [Guarding, *bases],
            [view.guards, MESSAGE_GAP_NS, shown_by(simulator, episodes), *arguments],
        )
    reference = functools.partial(type("Plain", tuple(bases), {}), *arguments)
    delays = np.random.default_rng(seed).choice([0, 0, 0.25, 1], actions.shape) * (seed % 3 == 0)
    assert_equals_reference(simulator, episodes, actions, delays, reference, view)


@pytest.mark.parametrize("guarded", [False, True])
@given(seeds, tasks)
def test_with_no_footprint_a_child_of_everything_is_the_plain_order(guarded, seed, task):
    plain, episodes, actions = random_case(seed, task, 8)
    view = random_view(seed) if guarded else None
    outcomes = as_parent(plain).play(episodes, actions + 8 * Quantity.ALL, view)
    assert_same(outcomes, plain.play(episodes, actions, view), but=("participation", "vwap_slippage_bps"))


@given(seeds, tasks)
def test_fills_add_up_to_the_cost_and_its_parts(seed, task):
    simulator, episodes, actions, *_ = random_parent(seed, task, 5)
    outcomes, fills = simulator.play(episodes, actions), simulator.fills(episodes, actions)
    np.testing.assert_allclose(sum(outcomes[name] for name in PARTS), outcomes["shortfall_bps"], atol=1e-7)

    def total(values):
        return np.bincount(fills["episode"], values * fills["size"], len(episodes))

    np.testing.assert_allclose(total(1), outcomes["size"])
    np.testing.assert_allclose(total(fills["passive"]), outcomes["passive_filled"])
    np.testing.assert_allclose(total(fills["fee"] / fills["size"]), outcomes["fees"], atol=1e-9)
    np.testing.assert_allclose(
        total(fills["price"]) / outcomes["size"], np.nan_to_num(outcomes["mean_price"])
    )
    spreads = episodes["sign"] * total(fills["price"] - fills["mid"] - fills["impact"])
    impacts = episodes["sign"] * total(fills["impact"])
    np.testing.assert_allclose(spreads * outcomes["impact_bps"], impacts * outcomes["spread_bps"], atol=1e-6)


@given(seeds, tasks)
def test_a_trace_and_the_counterfactuals_are_the_episodes(seed, task):
    simulator, episodes, actions, *_ = random_parent(seed, task, 2)
    traced = trace(simulator, episodes[:1], actions[0]).outcome["episode_return"]
    assert traced == pytest.approx(simulator.play(episodes, actions)[0]["episode_return"])
    action = seed % len(simulator.task.actions)
    alone = simulator.play(episodes, action)["episode_return"]
    np.testing.assert_array_equal(simulator.counterfactuals(episodes)[:, action], alone)


def queue():
    """A bid of 300 at 100, on a tape that has traded."""
    script = Script()
    first, _ = script.add(BUY, 100, 300), script.add(BUY, 99, 10**6)
    script.at(0.5).execute(script.add(SELL, 101, 10**6), 100)
    return script, first


def played(script, actions, **task):
    simulator = script.simulator(parent=True, decisions=4, horizon=8.0, size=400, **task)
    batch = simulator.begin(simulator.episodes(1.0))
    for action in actions:
        batch.step([action])
    return batch


@pytest.mark.parametrize("queue_model", ["conservative", "fifo", "proportional"])
@pytest.mark.parametrize(
    ("first", "second", "filled"),
    [("JOIN_DOUBLE", "JOIN_HALF", 67), ("JOIN_SLICE", "JOIN_ALL", 100), ("JOIN_ALL", "JOIN_ALL", 250)],
)
def test_a_child_that_shrinks_keeps_its_place_and_added_shares_join_the_back(
    first, second, filled, queue_model
):
    script, ahead = queue()
    later = script.at(2).add(BUY, 100, 500)
    script.at(4).execute(ahead)
    script.at(4.5).execute(later, 250)
    batch = played(script, [ParentAction[first], ParentAction[second]], queue=queue_model)
    assert batch.outcomes["passive_filled"] == filled


@pytest.mark.parametrize("price", Action)
def test_a_quantity_of_zero_withdraws(price):
    script, ahead = queue()
    script.at(4).execute(ahead)
    script.execute(2, 1000)
    for nothing in (with_quantity(price, Quantity.NONE), graded(price, -1)):
        batch = played(script, [ParentAction.JOIN_SLICE, nothing])
        assert (batch.unfilled, batch.agent_states["own"][0, 2]) == (400, 0)


def test_a_cap_holds_until_the_deadline():
    script, _ = queue()
    for second in range(2, 9, 2):
        script.at(second).execute(3, 90)
    simulator = script.simulator(parent=True, decisions=4, horizon=8.0, size=400, participation=0.1)
    batch, seen = simulator.begin(simulator.episodes(1.0)), []
    for _ in range(4):
        batch.step([ParentAction.CROSS_ALL])
        seen.append(400 - batch.unfilled.item())
    assert (seen, batch.outcomes["at_deadline"]) == ([0, 10, 20, 400], 370)


def test_each_episode_draws_its_size_from_the_range_and_a_buy_and_a_sell_share_it():
    simulator = queue()[0].simulator(parent=True, size=[10, 13])
    episodes = simulator.episodes(np.arange(1, 60, 0.1).repeat(2), ["buy", "sell"] * 590)
    sizes = simulator.play(episodes, Action.CROSS)["size"]
    assert set(sizes) == {10, 11, 12, 13} and (sizes[::2] == sizes[1::2]).all()
    assert simulator.terms.startswith("size 10 to 13 in")


def test_continuous_actions_run_from_patient_and_nothing_to_crossing_and_all():
    numbers = continuous_numbers([[-1, -1], [0, 0], [1, 1], [9, 9]], 4)
    assert list(map(price_of, numbers)) == [Action.BEHIND_4, Action.JOIN, Action.CROSS, Action.CROSS]
    fractions = np.linspace(0, 1, 401)
    simulator = queue()[0].simulator(parent=True, decisions=30, size=400)
    batch = simulator.begin(simulator.episodes(np.full(401, 1.0)))
    batch.step(graded(Action.CROSS, grade_of(fractions, 30)))
    assert 400 - batch.unfilled == pytest.approx(400 * fractions)
    assert batch.agent_states["now_ns"][0] == 2 * NS


@pytest.mark.parametrize("action", [48, 1023, 2**15, -2, [math.nan, 0], [0.0, 0.0, 0.0], "join"])
def test_what_is_no_action_is_refused(action):
    with pytest.raises(SettingError, match="action"):
        played(queue()[0], [action])


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"size": (5, 4)}, "least first"),
        ({"size": (1, 2, 3)}, "a least and a most"),
        ({"size": (0, 2)}, "greater than 0"),
        ({"participation": 0.1}, "needs a parent order"),
        ({"parent": True, "participation": 10}, "less than 1"),
        ({"impact": -1}, "greater than or equal"),
    ],
)
def test_bad_settings_name_their_cause(task, cause):
    with pytest.raises(SettingError, match=cause):
        Task(**task)


def test_an_action_is_named_for_its_price_and_its_quantity():
    expected = {f"{price.name}_{child.name}": price + 8 * child for child in Quantity for price in Action}
    assert ParentAction.__members__ == expected
