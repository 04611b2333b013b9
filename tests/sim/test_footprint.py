import functools
import math
import random

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from lob_gym import Action, DataError, Dataset, Footprint, Market, ParentAction, Simulator, Task, View
from lob_gym.evaluation.footprint import check_footprint
from lob_gym.sim import Observer
from lob_gym.sim.lanes import SharedLanes
from lob_gym.sim.models.footprint import footprint_of
from lob_gym.tasks.grades import grade_of, graded
from tests.sim.tapes import BUY, SELL, Script

PRICE, DEPTH = 100_000, 100
FREE = {"maker_fee": 0, "taker_fee": 0, "latency": 0, "parent": True}


@functools.cache
def flat_market(depth=DEPTH):
    """A book that never moves, with ``depth`` shares at every tick, seen or assumed."""
    script = Script(levels=10, tick=1, price_scale=100, lot=depth)
    for level in range(10):
        script.add(BUY, PRICE - level, depth)
        script.add(SELL, PRICE + 1 + level, depth)
    script.at(0.5).execute(script.add(SELL, PRICE + 1, 1))
    return Market(script.tape(until=4000), "all")


def crossing(simulator, fractions):
    """The cost in bps of each row of fractions of the order, crossed at the decisions."""
    fractions = np.atleast_2d(fractions)
    left = np.maximum(1 - np.cumsum(fractions, axis=1) + fractions, 1e-12)
    grades = grade_of(fractions / left, np.arange(fractions.shape[1], 0, -1))
    return simulator.play(simulator.episodes(np.ones(len(fractions))), graded(Action.CROSS, grades))[
        "shortfall_bps"
    ]


footprints = st.builds(
    Footprint,
    refill=st.sampled_from([0.01, 3, 100]),
    impacts=st.tuples(*[st.sampled_from([0, 1e-4, 0.01])] * 4),
)


@given(footprints, st.integers(0, 2**32), st.sampled_from([100, 10**7]), st.booleans())
def test_no_round_trip_earns_money_from_impact(footprint, seed, depth, refill):
    """A buyer and a seller in one book are one trader's round trip, on any schedule."""
    rng = np.random.default_rng(seed)
    task = Task(size=2000, horizon=rng.choice([1.0, 60, 900]), decisions=8, impact=1, refill=refill, **FREE)
    lanes = SharedLanes.idle(Simulator(flat_market(depth), task, footprint), 2)
    lanes.seed(seed)
    lanes.reset_together({"time": 1.0, "side": ["buy", "sell"]})
    for _ in range(task.decisions):
        lanes.step_together(graded(Action.CROSS, rng.choice([-1, -1, -0.5, 0, 0.5, 1], 2)))
    half_spread_bps = 1e4 * 0.5 / (PRICE + 0.5)
    assert lanes.outcomes["shortfall_bps"].sum() >= 2 * half_spread_bps - 1e-9


@given(footprints)
def test_cost_rises_with_size_and_falls_with_time(footprint):
    def twap(size, horizon):
        task = Task(size=size, horizon=horizon, decisions=10, impact=1, refill=True, **FREE)
        return crossing(Simulator(flat_market(), task, footprint), np.full(10, 0.1)).item()

    assert (np.diff([twap(size, 100.0) for size in (1000, 2000, 4000, 8000)]) > 0).all()
    by_time = [twap(4000, horizon) for horizon in (0.01, 1.0, 30.0, 3000.0)]
    assert (np.diff(by_time) <= 1e-9).all()
    if footprint.impacts != (0, 0, 0, 0.01):  # all of that lasts, and outweighs the walk of the book
        assert by_time[-1] < by_time[0]


@pytest.mark.parametrize("through", ["impact", "refill", "both"])
def test_the_best_schedule_on_a_flat_book_is_obizhaeva_and_wangs(through):
    size, decisions, resilience, last = 8000, 21, 0.05, 100.0
    half_life, bps_a_tick = math.log(2) / resilience, 1e4 / (PRICE + 0.5)
    footprint = Footprint(1e-6 if through == "impact" else half_life, (bps_a_tick / DEPTH,), (half_life,))
    horizon = last * decisions / (decisions - 1)
    task = Task(
        size=size, horizon=horizon, decisions=decisions, refill=True, impact=through != "refill", **FREE
    )
    simulator = Simulator(flat_market(), task, footprint)

    def cost_and_slope(logits):
        tried = np.exp(logits + 0.2 * np.vstack([np.zeros(decisions), np.eye(decisions), -np.eye(decisions)]))
        costs = crossing(simulator, tried / tried.sum(axis=1, keepdims=True))
        return costs[0], (costs[1 : decisions + 1] - costs[decisions + 1 :]) / 0.4

    found = minimize(cost_and_slope, np.zeros(decisions), jac=True, method="L-BFGS-B")
    # The optimum costs X / (depth (resilience T + 2)) ticks a share above the touch. Whole ticks save half of one.
    optimum = size / DEPTH / (resilience * last + 2) + 0.5 * (through != "refill")
    assert found.fun / bps_a_tick == pytest.approx(optimum, rel=0.05)
    assert found.fun < 0.96 * cost_and_slope(np.zeros(decisions))[0]
    sizes = np.exp(found.x)
    assert sizes[[0, -1]].min() > 2.5 * sizes[1:-1].mean()  # a block at each end


def test_shares_that_we_took_are_missing_from_the_book_until_they_come_back():
    task = Task(size=800, horizon=40.0, decisions=4, refill=True, **FREE)
    simulator = Simulator(flat_market(), task, Footprint(10, (0,), (1,)))
    batch, observer = simulator.begin(simulator.episodes(1.0)), Observer(simulator, View())
    columns, seen = [observer.names.index(f"opposite_{name}_1") for name in ("price", "size")], []
    for action in (ParentAction.CROSS_DOUBLE, Action.HOLD, Action.HOLD):
        batch.step([action])
        ticks, size = observer.observe(batch.agent_states)[0, columns]
        seen.append((ticks, round(np.expm1(size))))
    assert seen == [(2.5, 100), (1.5, 100), (0.5, 50)]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("prices", [1, 40])
@pytest.mark.parametrize("half_life", [1e-3, 1])
def test_refill_does_not_let_a_quote_that_is_posted_again_fill_one_order_twice(half_life, prices, shared):
    script = Script(levels=50, tick=1, price_scale=100)
    bid = script.add(BUY, PRICE, 100)
    script.add(BUY, PRICE - 100, 100)
    script.add(SELL, PRICE + 1, 100)
    script.at(0.5).execute(script.add(SELL, PRICE + 1, 1))
    script.at(2).cancel(bid)
    for second in range(3, 30):
        quotes = [script.at(second).add(SELL, PRICE - k, 10) for k in range(prices)]
        for quote in quotes:
            script.at(second + 0.5).cancel(quote)
    task = Task(size=10**5, horizon=40.0, decisions=4, refill=True, **FREE)
    simulator = Simulator(Market(script.tape(until=100), "all"), task, Footprint(half_life, (0,), (1,)))
    plan = [Action.JOIN, Action.HOLD, Action.HOLD, Action.HOLD]
    if shared:  # beside an agent that moves its own order at each decision
        lanes = SharedLanes.idle(simulator, 2)
        lanes.reset_together({"time": 1.0, "side": ["buy", "buy"]})
        for action, other in zip(plan, [ParentAction.JOIN_NONE, Action.BEHIND_1] * 2, strict=True):
            lanes.step_together(np.array([action, other]))
    outcomes = lanes.outcomes if shared else simulator.play(simulator.episodes(1.0), [plan])
    assert outcomes["passive_filled"][0] == 10 * prices


@functools.cache
def answering_tape(lasting, fading, refill, later=1.0, seconds=12_000):
    """Each trade moves the book by so many ticks a share, and what it took is posted again after ``refill``."""
    rng, script = random.Random(0), Script(levels=1, tick=1, price_scale=100)
    shifts, quotes = np.zeros(2), []
    for second in range(1, seconds):
        script.at(second)
        shifts[1] *= 0.5 ** (1 / 30)
        side, shares = rng.choice([BUY, SELL]), rng.choice([0, 0, 100, 300])
        if shares and quotes:
            script.at(second - 0.5).execute(quotes[side == BUY], shares)
            shifts += side * shares * np.array([lasting, fading]) * (later if second > 0.7 * seconds else 1)
            old = script.orders[quotes[side == BUY]]
            quotes.append(script.at(second - 0.5 + refill).add(old[0], old[1], shares))
        script.at(second - 0.1)
        for order in quotes:
            script.cancel(order)
        middle = PRICE + round(shifts.sum())
        quotes = [script.add(BUY, middle, 1000), script.add(SELL, middle + 1, 1000)]
    return script.tape(until=seconds)


def test_the_fit_finds_a_planted_footprint_and_reads_only_the_train_split():
    fits = [
        footprint_of(market := Market(answering_tape(0.01, 0.02, 0.25, later), "test"), market.tapes[0])
        for later in (1.0, 5.0)
    ]
    assert fits[0] == fits[1] and fits[0].refill == 0.25
    assert np.array(fits[0].impacts) * PRICE / 1e4 == pytest.approx([0, 0.02, 0, 0.01], abs=0.002)


def test_the_check_sets_the_fit_beside_later_data(cli):
    (check,) = check_footprint(answering_tape(0.01, 0.02, 0.25, 1.0)).values()
    assert check.refill == 0.25 and check.responses[0].real == pytest.approx(0.6, rel=0.05)
    assert [one.modelled for one in check.responses] == pytest.approx(
        [one.real for one in check.responses], abs=0.03
    )
    first, *_, last = check.costs
    assert last.impact == pytest.approx(20 * first.impact, rel=0.05)
    assert last.square_root_law == pytest.approx(20**0.5 * first.square_root_law, rel=0.01)
    assert "takes 200 market orders" in check_footprint(answering_tape(0.01, 0, 0.25, 1, 400))["TEST"]
    assert "Square-root law" in cli("validate", "--orders", "10").stdout


@pytest.mark.parametrize(
    ("tape", "cause"),
    [((0.01, 0, 0.25, 1, 400), "takes 200 market orders"), ((0, 0, 0.25, 1, 3000), "did not follow")],
)
def test_too_little_to_fit_on_is_refused(tape, cause):
    settings = {"data": Dataset(answering_tape(*tape)), "horizon": 10.0}
    with pytest.raises(DataError, match=cause):
        gym.make("LOBParentOrder-v0", **settings)
    assert gym.make("LOBParentOrder-v0", refill=False, impact=0, **settings).unwrapped.simulator.never_inside
