"""The agent's prompt is in plain units, which are checked here against the tape itself."""

import dataclasses
import re

import gymnasium as gym
import numpy as np
import pytest

from baselines.constant import Constant
from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper
from harness_factory.integrations.mcp.session import Session
from harness_factory.llm.models import Models
from harness_factory.llm.prompting import observation_text, rules_text
from lob_gym import Action, Market, Simulator, Task, View
from lob_gym.data.layout import EXECUTE, HIDDEN, NS
from lob_gym.evaluation import Arena, Context, spread_episodes
from tests.llm.server import Says
from tests.sim.tapes import Script, contested_tape

TIME = 35_000
FORECASTING = View(1, features=("MID_FORECAST",))


def first_text(simulator, view):
    arena = Arena(simulator, view)
    return observation_text(
        arena.observe(simulator.begin(simulator.episodes(TIME)).agent_states)[0], arena.context
    )


def rows_under(title, text):
    return [line.split() for line in text.partition(title)[2].splitlines()[2:]]


def test_sizes_ages_and_volumes_are_the_tapes_own(simulator):
    tape = simulator.market.tapes[0]
    events = tape.events[tape.events["time"] <= TIME * NS]
    text = first_text(simulator, View(1, 500, True, ("VOLUME",)))
    bid, ask = tape.book[len(events) - 1, :, 0]
    assert rows_under("Book", text)[0][1::2] == [str(bid[1]), str(ask[1])]
    rate = float(re.search(r"tick is about (\S+) bps", text)[1])
    assert rate == pytest.approx(1e4 * tape.info.tick / bid[0], rel=0.05)
    for (age, kind, side, _, size), event in zip(rows_under("Events", text), events[::-1][:25], strict=True):
        assert float(age) == pytest.approx(TIME - event["time"] / NS, abs=0.002, rel=1e-3)
        assert (kind == "trade", side == "same") == (event["kind"] == EXECUTE, event["side"] == 1)
        assert int(size) == event["size"]
    traded = events["size"] * np.isin(events["kind"], (EXECUTE, HIDDEN))
    volumes = traded[-500:].sum(), traded[events["time"] > events["time"][-1] - 60 * NS].sum()
    assert list(map(float, re.findall(r"_volume=(\S+)", text))) == pytest.approx(volumes, rel=1e-3)
    assert min(volumes) > 0


def test_a_bank_is_one_table_and_an_expression_is_in_shares(simulator):
    events = simulator.market.tapes[0].events
    events = events[(events["time"] <= TIME * NS) & (events["kind"] == EXECUTE)]
    view = View(1, features=("SCALES(TRADED)", "SCALES(MOVE)", "DECAY(OPPOSITE.TRADED, 60s)"))
    text = first_text(simulator, view)
    rows = rows_under("Recent flows", text)
    assert [row[:2] for row in rows] == [
        [flow, side] for flow in ("traded", "move") for side in ("same", "opposite")
    ]
    for row, side in zip(rows, (1, -1), strict=False):
        own = events[events["side"] == side]
        expected = [
            own["size"] @ np.exp((own["time"] / NS - TIME) / scale) for scale in (0.1, 0.5, 2.5, 12, 60)
        ]
        assert list(map(float, row[2:])) == pytest.approx(expected, rel=0.01, abs=0.1)
    assert float(re.search(r"60s\)=(\S+)\n", text)[1]) == pytest.approx(expected[-1], rel=0.01)
    assert not re.search(
        r" orders| ms|ln\(|asinh|\de[-+]\d", text + rules_text(Arena(simulator, view).context)
    )


@pytest.mark.parametrize(
    ("costs", "ending"),
    [
        ([0.5, 0, 0, 0, 0, 0, 1.25, 0], "JOIN=0.5 IMPROVE=0 CROSS=1.2\nThe best action is IMPROVE."),
        ([0.5, -9, 0, 0, 2, 0, 0, 0], "JOIN=0.5 IMPROVE=2 CROSS=0\nThe best action is CROSS."),
        ([0] * 8, "Advice: none yet."),
    ],
)
def test_advice_names_the_best_allowed_action(costs, ending, simulator):
    def advice_model(rows, states, simulator):
        return np.tile(costs, (len(rows), 1))

    advice_model.reads = View()
    actions = Action.JOIN, Action.IMPROVE, Action.CROSS
    view = View(1, features=("ADVICE",), actions=actions, feature_models={"ADVICE": advice_model})
    assert first_text(simulator, view).endswith(ending)


def test_the_features_and_the_book_show_one_spread_under_reaction():
    simulator = Simulator(Market(contested_tape(1), "train"), Task(horizon=1.5, decisions=3, reaction=True))
    arena = Arena(
        simulator, View(1, features=("SPREAD",), actions=(Action.IMPROVE,), fallback=Action.IMPROVE)
    )
    run = arena.run(Constant(Action.IMPROVE), spread_episodes(simulator, 20), trace=True)
    narrowed = 0
    for step in run.steps:
        for number, row in enumerate(step.observations):
            text = observation_text(row, step.context.rows([number]))
            same, _, opposite, _ = map(float, rows_under("Book", text)[0])
            spread = float(re.search(r" spread=(\S+)", text)[1])
            assert spread == opposite - same
            change = re.search(r"narrowed the spread by (\S+)", text)
            narrowed += bool(change)
            assert spread + (float(change[1]) if change else 0) == row[step.context.columns(["spread"])]
    assert narrowed


def test_the_forecast_is_in_ticks_with_its_horizon_and_the_fees_in_bps(simulator):
    context = Context.of(simulator.market.tapes, simulator.task, FORECASTING, FORECASTING.shown)
    row = np.zeros(len(context.slots), np.float32)
    names = ["same_price_1", "same_size_1", "opposite_price_1", "opposite_size_1", "mid_forecast"]
    row[context.columns(names)] = [-1.5, 1, 1.5, 1, 0.25]
    text = observation_text(row, context)
    assert "mid_forecast=1\n" in text
    fees_bps = map(float, re.search(r"fee is (\S+) bps when resting, and (\S+) when", text).groups())
    assert list(fees_bps) == pytest.approx(np.multiply(context.fees_ticks, context.tick_bps), rel=0.05)
    rules = rules_text(context)
    assert "averaged over the next 0.5 s, 2 s, 6 s" in rules
    assert "leave out your own order" in rules
    assert rules_text(context, {"agent": "Pay {{ fees_ticks[1] }}."}) == f"Pay {context.fees_ticks[1]}."


def test_a_queue_deeper_than_the_data_is_unknown(simulator):
    context = Arena(simulator, View(1)).context
    row = np.zeros(len(context.slots), np.float32)
    row[context.columns(["queue_ahead"])] = np.log1p(10_000_000)
    assert "queue_ahead=unknown" in observation_text(row, context)


def test_each_row_has_the_rate_of_its_own_tape():
    data = []
    for ticker, price in (("CHEAP", 2_000), ("DEAR", 40_000)):  # in ticks
        book = Script()
        book.info = dataclasses.replace(book.info, ticker=ticker)
        book.add(1, price, 100), book.add(-1, price + 1, 100)
        data.append(book.tape(until=1000))
    env = HarnessVectorWrapper(gym.make_vec("LOBPlacement-v0", 16, data=data, split="all"))
    env.reset(seed=0)
    np.testing.assert_allclose(
        env.context.tick_bps, np.take([5, 0.25], env.unwrapped.lanes.agent_states["tape"]), 0.05
    )
    assert len(set(env.context.tick_bps)) == 2


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode)[:2])
def test_the_context_holds_the_actions_of_this_episode_alone(mode):
    env = HarnessVectorWrapper(gym.make_vec("LOBPlacement-v0", 8, decisions=13, autoreset_mode=mode))
    env.reset(seed=0)
    random = np.random.default_rng(0)
    played = [[] for _ in range(8)]
    resetting = np.zeros(8, bool)
    for _ in range(40):
        actions = random.integers(1, 4, 8)
        done = env.step(actions)[2]
        for lane, earlier in enumerate(env.context.earlier_actions.tolist()):
            fresh = resetting[lane] or (done[lane] and mode.name == "SAME_STEP")
            played[lane] = [] if fresh else [actions[lane] % 3, *played[lane]]  # BEHIND_4 falls back on JOIN
            assert done[lane] or earlier == (played[lane] + [-1] * 10)[:10]
        resetting = done & (mode.name == "NEXT_STEP")


def test_the_mcp_server_gives_the_agents_text():
    session = Session(None, Harness(), Task(decisions=30), seed=0)
    first = session.start_episode()
    record = session._running.record[0]
    env = HarnessWrapper(gym.make("LOBPlacement-v0", decisions=30))
    env.reset(options={"time": record["start_ns"] / NS, "side": "buy" if record["sign"] > 0 else "sell"})
    for action in (Action.BEHIND_2, Action.CROSS):
        row = env.step(action)[0]
        told = session.act(action.name)
    assert (first["rules"], told["observation"]) == (
        rules_text(env.context),
        observation_text(row, env.context),
    )
    assert "earlier" not in first["observation"]
    assert "latest last: BEHIND_2 JOIN\n" in told["observation"]


def test_a_guard_pays_only_for_the_observations_that_it_changes(server):
    server.behave = lambda seen: Says('{"action": "BEHIND_1"}')
    simulator = Simulator(Market(None, "train"), Task(decisions=4))
    start = Harness()

    def calls(*guards):
        """Of a new run, which shares only the cache; and how many of its observations are new."""
        harness = dataclasses.replace(start, guards=guards)
        before = len(server.seen)
        agent = Models().agent("openai:m", harness)
        run = Arena(simulator, harness.compile()).run(agent, spread_episodes(simulator, 8), trace=True)
        rows = {row.tobytes() for step in run.steps for row in step.observations}
        return len(server.seen) - before, rows

    paid, seen = calls()
    assert paid == len(seen) > 40
    assert calls("WHEN DECAY(SAME.TRADED, 60s) < -1 AND MOMENTUM > 0 THEN CROSS") == (0, seen)
    paid, changed = calls("WHEN IMBALANCE > 0.5 THEN JOIN")
    assert 0 < paid == len(changed - seen) < len(changed)
