import json
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest

import lob_gym
from lob_gym import Action, DataError, DataWarning, SettingError, Task
from lob_gym.errors import StorageError
from lob_gym.evaluation.pegs import KEEP_THE_LEAD
from lob_gym.live import NEVER_NS
from lob_gym.live.replay import market_messages
from tests.live.helpers import DAY, MS, SECOND, START_NS, Plays, quote, started, terms, trader_for, view_with

pytestmark = pytest.mark.filterwarnings("ignore:an order began")
LEADING = view_with(*map(str, KEEP_THE_LEAD.guards))
FOLLOWING = view_with("WHEN ORDER_OFFSET > 0.5 THEN REPEG")


def remembered(state):
    """A saved state without its packed arrays, which hold the last book that was checked."""
    return {name: part for name, part in json.loads(state).items() if name != "arrays"}


def test_an_order_rests_follows_the_touch_and_crosses_what_is_left_at_the_deadline():
    trader, place = started(None, FOLLOWING)
    assert place[:5] == ("place", 1, "buy", 99.98, 100)
    assert trader.on_fill(START_NS + SECOND, 1, 99.98, 40) == []
    assert terms(quote(trader, 2 * SECOND, bid=99.99)) == [("amend", 99.99, 100)]
    assert trader.on_time(START_NS + 30 * SECOND - 1) == []
    assert trader.wake_ns == START_NS + 30 * SECOND
    assert terms(trader.on_time(trader.wake_ns)) == [("amend", None, 100)]
    trader.on_fill(START_NS + 30 * SECOND + MS, 1, 100.02, 60)
    (order,) = trader.orders.values()
    assert (order.status, order.filled, trader.wake_ns) == ("filled", 100, NEVER_NS)
    assert order.fees == pytest.approx(60 * 0.003 - 40 * 0.002)
    assert order.cost_bps == pytest.approx((order.mean_price - 100 + order.fees / 100) / 100 * 1e4)


def test_without_amendment_it_waits_for_the_cancel_and_sends_only_what_is_left():
    trader, _ = started(None, FOLLOWING, Task(size=100, decisions=10, amend=False))
    trader.on_ack(START_NS + MS, 1)
    assert terms(quote(trader, SECOND, bid=99.99)) == [("cancel", 99.98, 100)]
    assert quote(trader, SECOND + 50 * MS, bid=100.0) == []
    assert terms(trader.on_cancel(START_NS + SECOND + 60 * MS, 1, filled=30)) == [("place", 100.0, 70)]


@pytest.mark.parametrize("fault", ["stale", "crossed", "one-sided", "gap", "sequence"])
def test_a_feed_that_cannot_be_trusted_withdraws_the_order_until_it_is_sound(fault):
    trader, _ = started(stale_after=2)
    trader.on_ack(START_NS + MS, 1)
    now_ns = START_NS + 2500 * MS
    trader.on_level(START_NS + 2 * MS, "buy", 99.97, 100, sequence=7)
    if fault != "stale":
        trader.on_level(START_NS + SECOND, "buy", 99.97, 200, sequence=8)
    commands = {
        "stale": list,
        "crossed": lambda: trader.on_book(now_ns, [(100.03, 100)], [(100.02, 100)]),
        "one-sided": lambda: trader.on_book(now_ns, [(99.98, 100)], []),
        "gap": lambda: trader.on_gap(now_ns),
        "sequence": lambda: trader.on_level(now_ns, "buy", 99.97, 300, sequence=10),
    }[fault]()
    assert terms(commands + trader.on_time(now_ns)) == [("cancel", 99.98, 100)]
    assert trader.fault and trader.fault in trader.orders[1].notes[0]
    assert trader.on_cancel(now_ns + MS, 1, 0) + trader.on_time(START_NS + 3100 * MS) == []
    assert terms(quote(trader, 3200 * MS, bid=99.9, ask=99.92)) == [("place", 99.9, 100)]


@pytest.mark.parametrize(("side", "collar", "away"), [("buy", 102.02, 105.0), ("sell", 97.98, 95.0)])
def test_no_price_passes_the_collar_and_an_order_that_cannot_complete_is_withdrawn(side, collar, away):
    trader, place = started(None, FOLLOWING, side=side)
    assert place.worst_price == pytest.approx(collar, abs=0.011)
    assert abs(place.worst_price - 100) <= abs(collar - 100) + 1e-9
    commands = quote(trader, SECOND, away - 0.01, away + 0.01) + trader.on_time(START_NS + 30 * SECOND)
    assert terms(commands) == [("amend", place.worst_price, 100)]
    assert [command.kind for command in trader.on_time(START_NS + 41 * SECOND)] == ["cancel"]
    trader.on_cancel(START_NS + 41 * SECOND, 1, 0)
    assert trader.orders[1].status == "incomplete"


@pytest.mark.parametrize("rejected", ["place", "amend"])
def test_a_first_rejection_counts_though_the_command_had_been_taken_as_carried_out(rejected):
    trader, _ = started(None, FOLLOWING)
    (amend,) = quote(trader, 20 * MS, bid=99.99)
    commands = trader.on_reject(START_NS + 50 * MS, 1 if rejected == "place" else amend.request_id)
    if rejected == "amend":
        assert [command.kind for command in commands] == ["cancel"]
        commands = trader.on_cancel(START_NS + 55 * MS, 1, 0)
    assert terms(commands + trader.on_time(START_NS + 70 * MS)) == [("place", 99.99, 100)]
    assert trader.on_time(START_NS + 2500 * MS) == []


@pytest.mark.parametrize("per_nanosecond", [10**3, 10**6, 10**9])
def test_times_in_a_coarser_unit_are_refused(per_nanosecond):
    with pytest.raises(DataError, match="looks like"):
        trader_for().on_time(START_NS // per_nanosecond)


def test_stopping_cancels_and_waits_for_the_venue():
    trader, _ = started()
    trader.on_ack(START_NS + MS, 1)
    assert terms(trader.stop(START_NS + SECOND)) == [("cancel", 99.98, 100)]
    assert trader.is_working
    trader.on_cancel(START_NS + SECOND + MS, 1, 0)
    assert trader.orders[1].status == "stopped"
    assert trader.on_time(START_NS + 99 * SECOND) == []


@pytest.mark.parametrize("ack_first", [True, False])
@pytest.mark.parametrize("depth", [1, 3])
def test_it_does_not_outbid_its_own_order_in_the_feed(ack_first, depth):
    trader, place = started(Plays((Action.IMPROVE,)), LEADING, Task(size=100, decisions=30))
    asks = [(100.02, 500)]
    calls = [
        lambda now_ns: trader.on_ack(now_ns, 1),
        lambda now_ns: trader.on_book(now_ns, [(99.99, 100), (99.98, 500)][:depth], asks),
    ]
    commands = []
    for step, call in enumerate([*(calls if ack_first else calls[::-1]), *calls[1:] * 30], 1):
        commands += call(START_NS + step * step * 4 * MS) + trader.on_time(START_NS + step * step * 4 * MS)
    assert (place.price, commands) == (99.99, [])
    outbid = [(100.0, 200), (99.99, 100)][:depth]
    assert terms(
        trader.on_book(START_NS + 5500 * MS, outbid, asks) + trader.on_time(START_NS + 5500 * MS)
    ) == [("amend", 100.01, 100)]


def test_a_slow_agent_thinks_while_the_guards_go_on():
    may_answer = threading.Event()

    class Slow(Plays):
        def act(self, observations, context):
            may_answer.wait(30)
            return super().act(observations, context)

    with ThreadPoolExecutor(1) as executor:
        trader = trader_for(Slow(), view_with("WHEN SPREAD < 1.5 THEN BEHIND_1"), executor=executor)
        for step in range(10):
            quote(trader, step - 10, size=100 + step)
        quote(trader, 0)
        assert trader.start(START_NS, "buy") == []
        assert terms(quote(trader, 20 * MS, bid=100.01)) == [("place", 100.0, 100)]
        assert quote(trader, 40 * MS, bid=99.97) == []
        may_answer.set()
        executor.submit(int).result()
        assert terms(trader.on_time(trader.wake_ns) + trader.on_time(trader.wake_ns)) == [
            ("amend", 99.98, 100)
        ]


def test_an_agent_that_fails_plays_its_fallback():
    trader, place = started(Plays((99,)))
    assert place.price == 99.98
    assert "fallback" in trader.orders[1].notes[0] and isinstance(trader.agent_error, SettingError)


def test_it_says_when_its_features_are_not_warm():
    trader = trader_for(view=view_with("WHEN DECAY(SAME.MOVE, 2.5s) > 99 THEN CROSS"))
    quote(trader, 0)
    assert "need 7.5" in trader.why_cold
    with pytest.warns(DataWarning, match="warm"):
        trader.start(START_NS, "buy")
    quote(trader, 8 * SECOND, size=400)
    assert trader.is_warm
    trader.on_gap(START_NS + 9 * SECOND)
    quote(trader, 10 * SECOND)
    assert not trader.is_warm


@pytest.mark.parametrize(
    ("view", "declared", "cause"),
    [
        (view_with(levels=3), {"levels": 2}, "3 levels"),
        (view_with("WHEN CANCEL_RATE > 0.9 THEN CROSS"), {"order_events": False}, "CANCEL_RATE"),
        (view_with(features=("TRADE_FLOW",)), {"trades": False}, "trades"),
    ],
)
def test_a_policy_that_needs_what_the_feed_lacks_is_refused(view, declared, cause):
    with pytest.raises(SettingError, match=cause):
        trader_for(view=view, **declared)
    trader = trader_for(view=view)
    for step in range(3000):
        quote(trader, step, size=100 + step)
    with pytest.raises(SettingError, match=cause):
        trader.start(START_NS + SECOND, "buy")


@pytest.mark.usefixtures("own_features")
def test_a_feature_of_ones_own_is_given_as_it_changes():
    lob_gym.feature("ALARM", "a test", directional=True)(lambda tape, lookback: np.zeros(len(tape)))
    trader = trader_for(view=view_with("WHEN ALARM > 1 THEN CROSS"))
    quote(trader, 0)
    with pytest.raises(SettingError, match="on_feature"):
        trader.start(START_NS, "buy")
    trader.on_feature(START_NS, "ALARM", 0)
    trader.start(START_NS, "buy")
    trader.start(START_NS, "sell")
    trader.on_feature(START_NS + SECOND, "alarm", -2)
    assert [(command.side, command.price) for command in quote(trader, SECOND, size=1)] == [("sell", None)]


def test_feedback_shows_the_orders_that_have_ended():
    agent = Plays((Action.IMPROVE,))
    trader, _ = started(
        agent, view_with(history=2, history_fields=("REWARD", "FILL_RATIO", "SIGNED_MARKOUT"))
    )
    trader.on_fill(START_NS + SECOND, 1, 99.99, 100)
    quote(trader, 2 * SECOND, 100.08, 100.12)
    trader.start(START_NS + 5 * SECOND, "buy")
    trader.start(START_NS + 7 * SECOND, "buy")
    rows = {order_id: (row, context) for order_id, row, context in agent.seen}
    columns = rows[3][1].columns(
        ["past_action_1", "past_reward_1", "past_fill_ratio_1", "past_signed_markout_1"]
    )
    assert rows[2][0][columns].tolist() == [0, 0, 0, 0]
    assert rows[3][0][columns] == pytest.approx([1 + Action.IMPROVE, 1.2, 1, 10])


@pytest.mark.parametrize("feed", ["levels", "orders"])
def test_a_feed_of_changes_gives_the_observation_that_its_books_would(feed):
    view = view_with(levels=3, raw_events=True, features=("ORDER_FLOW", "TRADE_FLOW"))
    agents = Plays(), Plays()
    by_books, by_changes = (trader_for(agent, view) for agent in agents)
    rng = np.random.default_rng(0)
    sizes = {round(100 + sign * k / 100, 2): 500 for sign in (1, -1) for k in range(1, 13)}

    def book():
        prices = sorted(price for price in sizes if sizes[price])
        return [(p, sizes[p]) for p in prices[::-1] if p < 100], [(p, sizes[p]) for p in prices if p > 100]

    by_books.on_book(START_NS, *book())
    by_changes.on_book(START_NS, *book())
    for step in range(1, 200):
        now_ns = START_NS + step * MS
        price = float(rng.choice(list(sizes)))
        side = "buy" if price < 100 else "sell"
        change = int(rng.choice([100, -min(200, sizes[price]) or 100]))
        action = "add" if change > 0 else rng.choice(["cancel", "execute"])
        action = "cancel" if action == "execute" and abs(price - 100) > 0.035 else action
        sizes[price] += change
        for trader in (by_books, by_changes) if feed == "levels" else (by_books,):
            if action == "execute":
                trader.on_trade(now_ns, price, -change, "sell" if side == "buy" else "buy")
        by_books.on_book(now_ns, *book())
        if feed == "levels":
            by_changes.on_level(now_ns, side, price, sizes[price], sequence=step)
            by_changes.on_level(now_ns, side, price, 1, sequence=step)
        else:
            by_changes.on_order(now_ns, action, step, side, price, abs(change))
    for trader in (by_books, by_changes):
        trader.start(START_NS + SECOND, "sell")
    assert agents[0].seen[0][1].tolist() == agents[1].seen[0][1].tolist()


@pytest.mark.parametrize("trade_first", [True, False])
def test_a_trade_is_visible_whether_it_comes_before_its_book_or_after(trade_first):
    agent = Plays()
    trader = trader_for(agent, view_with(raw_events=True, lookback=2))
    quote(trader, 0)
    calls = [
        lambda: trader.on_trade(START_NS + MS, 99.98, 200, "sell"),
        lambda: trader.on_book(START_NS + MS, [(99.98, 300)], [(100.02, 500)]),
    ]
    for call in calls if trade_first else calls[::-1]:
        call()
    trader.start(START_NS + MS, "buy")
    _, row, context = agent.seen[0]
    assert row[context.columns(["event_kind_1", "event_kind_2"])].tolist() == [3, 0]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda trader, t: trader.on_book(t, [(99.985, 1)], [(100.02, 1)]), "tick"),
        (lambda trader, t: trader.on_book(t, [(99.97, 1), (99.98, 1)], [(100.02, 1)]), "best price first"),
        (lambda trader, t: trader.on_book(t, [(np.nan, 1)], [(100.02, 1)]), "above 0"),
        (lambda trader, t: trader.on_book(t, [(99.98, -1)], [(100.02, 1)]), "negative"),
        (lambda trader, t: trader.on_book(t, [(1e9, 1)], []), "too high"),
        (lambda trader, t: trader.on_book(t, [("99.98", "1")], []), "list of"),
        (lambda trader, t: trader.on_book(t, [99.98, 1], []), "list of"),
        (lambda trader, t: trader.on_book(t / 1e9, [], []), "nanoseconds"),
        (lambda trader, t: trader.on_time(t * 1000), "nanoseconds"),
        (lambda trader, t: trader.on_trade(t, 100, 1, "B"), "aggressor"),
        (lambda trader, t: trader.on_trade(t, None, 1), "numbers"),
        (lambda trader, t: trader.on_level(t, "long", 100, 1), "side"),
        (lambda trader, t: trader.on_level(t, "sell", 1e9, 1), "too high"),
        (lambda trader, t: trader.on_level(t, "buy", 99.99, 1e30), "without bound"),
        (lambda trader, t: trader.on_level(t, "buy", 99.99, 1, sequence="3"), "sequence"),
        (lambda trader, t: trader.on_order(t, "execute", 5, "buy", 99.98, 0), "above 0"),
        (lambda trader, t: trader.on_event(t, "add", "buy", np.nan, 1, [], []), "impossible"),
        (lambda trader, t: trader.on_event(t, "execute", "buy", 99.98, 1, [(99.98,)], []), "list of"),
        (lambda trader, t: trader.on_ack(t / 1e9, 1), "nanoseconds"),
        (lambda trader, t: trader.on_fill(t, 77, 100, 1), "order_id"),
        (lambda trader, t: trader.on_fill(t, 1, 100, 0), "above 0"),
        (lambda trader, t: trader.on_ack(t, "1"), "request_id"),
    ],
)
@pytest.mark.parametrize("acknowledges", [False, True])
def test_a_bad_message_is_refused_and_changes_nothing(call, cause, acknowledges):
    trader, _ = started(None, FOLLOWING, feed_shows_orders=False)
    hiding, _ = started(None, FOLLOWING)
    for refusing in (trader, hiding):
        if acknowledges:
            refusing.on_ack(START_NS + MS, 1)
        refusing.on_level(START_NS + 2 * MS, "buy", 99.9, 100)
        before = refusing.save()
        with pytest.raises(DataError, match=cause):
            call(refusing, START_NS + 3600 * SECOND)
        assert remembered(refusing.save()) == remembered(before)
    assert quote(trader, 2 * SECOND) == []
    assert terms(quote(trader, 2500 * MS, bid=99.99)) == [("amend", 99.99, 100)]


def test_commands_that_fell_due_before_a_bad_message_are_not_lost():
    trader, _ = started()
    with pytest.raises(DataError):
        trader.on_book(START_NS + 31 * SECOND, [(99.985, 1)], [])
    assert terms(trader.on_time(START_NS + 31 * SECOND)) == [("amend", None, 100)]


@pytest.mark.parametrize("acknowledges", [False, True])
@pytest.mark.parametrize("deep", [(np.nan, 5), (99.985, 5), (99.99, 5), ("99.5", 5), (99.5,)])
def test_a_book_is_copied_and_read_as_far_as_it_is_sound(acknowledges, deep):
    trader, _ = started(None, FOLLOWING)
    if acknowledges:
        trader.on_ack(START_NS + MS, 1)
    bids = [[Decimal(9998 - k) / 100, Decimal(600 if k else 100)] for k in range(10)] + [deep]
    trader.on_book(START_NS + SECOND, bids, np.array([[100.02, 500]]))
    bids[1][0] = 1
    restored = trader_for(None, FOLLOWING, state=trader.save())
    for going_on in (trader, restored):
        commands = going_on.on_level(START_NS + 2 * SECOND, "buy", 100.0, 300)
        assert terms(commands + going_on.on_time(START_NS + 2 * SECOND)) == [("amend", 100.0, 100)]


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("cause", ["stop", "move", "gap"])
def test_a_cancel_is_never_assumed_though_the_venue_has_yet_to_answer_anything(cause, restarts):
    task = Task(size=100, decisions=10, amend=False)
    trader, _ = started(None, FOLLOWING, task)
    now_ns = START_NS + 2 * SECOND
    commands = {
        "stop": lambda: trader.stop(now_ns),
        "move": lambda: quote(trader, 2 * SECOND, bid=99.99),
        "gap": lambda: trader.on_gap(now_ns) + quote(trader, 2 * SECOND + MS),
    }[cause]()
    if restarts:
        trader = trader_for(None, FOLLOWING, task, state=trader.save())
    while trader.wake_ns < now_ns + 3500 * MS:
        commands += trader.on_time(trader.wake_ns)
    assert [command.kind for command in commands] == ["cancel"] * 4
    assert trader.is_working and "on_cancel" in trader.orders[1].notes[-1]


def test_a_replay_of_fills_alone_may_have_its_cancels_assumed():
    trader, _ = started(None, FOLLOWING, Task(size=100, decisions=10, amend=False), confirms_cancels=False)
    assert terms(quote(trader, SECOND, bid=99.99)) == [("cancel", 99.98, 100)]
    assert terms(trader.on_time(trader.wake_ns)) == [("place", 99.99, 100)]


@pytest.mark.parametrize("acknowledges", [False, True])
@pytest.mark.parametrize(
    ("pause", "sent"), [(20, ("amend", 99.94)), (35, ("amend", None)), (9000, ("cancel", 99.98))]
)
def test_after_a_pause_it_sends_only_what_is_still_wanted(acknowledges, pause, sent):
    trader, _ = started(Plays((0, 1, 2, 3)), stale_after=1e5)
    if acknowledges:
        trader.on_ack(START_NS + MS, 1)
    (command,) = trader.on_time(START_NS + pause * SECOND)
    assert (command.kind, command.price, command.time_ns) == (*sent, START_NS + pause * SECOND)
    assert "called late" in trader.orders[1].notes[0]


@pytest.mark.parametrize(("reported_after", "has_cost"), [(1, True), (20, False)])
def test_an_order_has_no_cost_until_its_fills_are_all_in(reported_after, has_cost):
    trader, _ = started()
    trader.on_cancel(START_NS + SECOND, 1, filled=100)
    order = trader.orders[1]
    assert (order.status, order.cost_bps, order.fees) == ("filled", None, None)
    trader.on_fill(START_NS + (1 + reported_after) * SECOND, 1, 99.98, 100)
    assert order.cost_bps == (pytest.approx(-2.2) if has_cost else None)
    assert any("cost is unknown" in note for note in order.notes) != has_cost


def test_feedback_shows_the_markout_reward_once_the_deadline_has_come():
    agent = Plays()
    view = view_with(history=1, history_fields=("REWARD",))
    trader, _ = started(agent, view, Task(size=100, horizon=10.0, reward="markout"))
    trader.on_fill(START_NS + SECOND, 1, 99.98, 100)
    quote(trader, 8 * SECOND, 100.08, 100.12)
    trader.start(START_NS + 9 * SECOND, "buy")
    trader.start(START_NS + 11 * SECOND, "buy")
    shown = [row[context.columns(["past_reward_1"])][0] for _, row, context in agent.seen]
    assert shown == pytest.approx([0, 0, 0.12])


WIDE = view_with(
    "WHEN CHANGE(SAME.SIZE, 12s) > 3 THEN BEHIND_1",
    levels=10,
    raw_events=True,
    features=("VOLUME", "SCALES(MOVE)"),
)


def feed(trader, messages, offset_ns=0, every=400):
    """Give messages, with an order now and then that a venue fills when it crosses. Return the commands."""
    sent = []
    for number, message in enumerate(messages):
        now_ns = message.time_ns + offset_ns
        commands = trader.on_event(now_ns, *message[1:])
        if number % every == every - 1:
            commands += trader.start(now_ns, "buy")
        for command in commands:
            if command.kind == "cancel":
                trader.on_cancel(now_ns, command.order_id, 0)
            elif command.price is None:
                trader.on_fill(now_ns, command.order_id, command.worst_price, command.size)
        sent += commands
    return sent


def test_a_restored_trader_goes_on_as_the_saved_one_would():
    messages = list(market_messages(DAY))
    agents = Plays(), Plays()
    trader = trader_for(agents[0], WIDE)
    feed(trader, messages[:1250])
    assert trader.is_working
    state = trader.save()
    restored = trader_for(agents[1], WIDE, state=state)
    agents[0].seen.clear()
    assert feed(restored, messages[1250:]) == feed(trader, messages[1250:]) != []
    assert [row.tolist() for _, row, _ in agents[0].seen] == [row.tolist() for _, row, _ in agents[1].seen]

    with pytest.raises(StorageError, match="another policy"):
        trader_for(view=FOLLOWING, state=state)
    for damaged in (state[:-9], state.replace('"lanes"', '"lane"'), state[:-30] + "AAAA" + state[-26:]):
        with pytest.raises(StorageError, match="damaged"):
            trader_for(agents[1], WIDE, state=damaged)


def test_what_it_keeps_does_not_grow_with_time():
    messages = list(market_messages(DAY))
    trader = trader_for(view=WIDE, task=Task(size=100, horizon=2.0), levels=10)
    lengths = []
    for day in range(12):
        feed(trader, messages, day * 86_400 * SECOND, every=20)
        lengths.append(len(trader.save()))
    assert lengths[-1] < 1.05 * lengths[3]
