"""A venue on which fills race with changes, requests are rejected or lost, reports repeat, and the trader restarts."""

import heapq
import itertools
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from lob_gym import Task
from tests.live.helpers import MS, SECOND, START_NS, trader_for, view_with

GUARDS = (
    "WHEN IMBALANCE < -0.6 THEN CANCEL",
    "WHEN IMBALANCE > 0.9 THEN CROSS",
    "WHEN ORDER_OFFSET > 0.5 THEN IMPROVE",
)
UNRULY_NS = 8 * SECOND


class Whimsical:
    name = "whimsical"

    def __init__(self, rng):
        self.rng = rng

    def act(self, observations, context):
        return [self.rng.choice([action for action in context.task.actions if action != 6])]


@dataclass
class Resting:
    parent_id: int
    side: str
    price: float | None
    size: int
    filled: int = 0
    is_open: bool = True


class Session:
    """Commands reach the venue in order, but late. Reports come in any order. After a while, it all calms down."""

    orders_given = (("buy",), ("sell", 333))

    def task_and_view(self, seed):
        task = Task(size=1000, horizon=3.0, decisions=12, parent=seed % 2 == 0, amend=seed % 3 > 0)
        return Whimsical(self.rng), view_with(*GUARDS), task

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.make = lambda state=None: trader_for(*self.task_and_view(seed), state=state, grace=20)
        self.trader = self.make()
        self.orders, self.traded, self.agenda = {}, Counter(), []
        self.numbers = itertools.count()
        self.now_ns = self.wire_ns = START_NS
        self.longest_delay_ns = rng.choice([MS, 30 * MS, 400 * MS])
        self.restarts = self.rejections = 0

    def is_unlucky(self, chance):
        return self.now_ns < START_NS + UNRULY_NS and self.rng.random() < chance

    def plan(self, time_ns, job, *arguments):
        heapq.heappush(self.agenda, (time_ns, next(self.numbers), job, arguments))

    def call(self, name, *arguments):
        commands = getattr(self.trader, name)(self.now_ns, *arguments)
        if commands and self.is_unlucky(0.03):  # it crashes after saving, and may not have sent them all
            self.trader = self.make(self.trader.save())
            self.restarts += 1
            commands = commands[: self.rng.randint(0, len(commands))]
        for command in commands:
            self.wire_ns = max(self.wire_ns, self.now_ns + self.rng.randint(0, self.longest_delay_ns))
            if not self.is_unlucky(0.02):
                self.plan(self.wire_ns, self.arrive, command)

    def report(self, name, *arguments):
        if name != "on_fill" and self.is_unlucky(0.03):
            return
        for _ in range(1 + self.is_unlucky(0.15)):
            delay_ns = self.rng.randint(0, self.longest_delay_ns) + self.is_unlucky(0.03) * 1500 * MS
            self.plan(self.now_ns + delay_ns, self.call, name, *arguments)

    def arrive(self, command):
        order = self.orders.get(command.order_id)
        is_open = order is not None and order.is_open
        if command.kind == "cancel" and not (is_open and self.is_unlucky(0.1)):
            if order:
                order.is_open = False
            return self.report("on_cancel", command.order_id, order.filled if order else 0)
        if command.kind == "cancel" or self.is_unlucky(0.1) or (command.kind == "amend" and not is_open):
            self.rejections += 1
            return self.report("on_reject", command.request_id)
        order = self.orders.setdefault(command.order_id, Resting(command.parent_id, command.side, None, 0))
        order.price, order.size = command.price, command.size
        order.is_open = order.size > order.filled
        self.report("on_ack", command.request_id)
        if order.price is None:
            self.fill(command.order_id, order.size if not self.is_unlucky(0.2) else order.size // 2)
            if order.is_open:
                order.is_open = False
                self.report("on_cancel", command.order_id, order.filled)
        return None

    def fill(self, order_id, size):
        order = self.orders[order_id]
        size = min(size, order.size - order.filled) if order.is_open else 0
        if size:
            order.filled += size
            order.is_open = order.filled < order.size
            self.traded[order.parent_id] += size
            self.report("on_fill", order_id, order.price or 100.0, size, next(self.numbers))

    def tick(self):
        rng = self.rng
        bid = 99.9 + rng.randint(0, 3) / 100
        ask = bid + (rng.randint(1, 6) if not self.is_unlucky(0.02) else -1) / 100
        if self.is_unlucky(0.01):
            self.call("on_gap")
        self.call("on_book", [(bid, rng.randint(1, 900))], [(ask, rng.randint(1, 900))])
        for order_id in list(self.orders):
            if rng.random() < 0.15:
                self.fill(order_id, rng.choice([1, 30, 150]))

    def run(self):
        self.trader.on_book(self.now_ns, [(99.9 - k / 100, 100) for k in range(5)], [(100.0, 100)])
        for step in range(150):
            self.plan(START_NS + 1 + step * 30 * MS + max(0, step - 120) * 220 * MS, self.tick)
        for number, order in enumerate(self.orders_given):
            self.plan(START_NS + number * SECOND, self.call, "start", *order)
        while self.agenda or self.trader.is_working:
            assert self.now_ns < START_NS + 60 * SECOND
            if self.agenda and self.agenda[0][0] <= self.trader.wake_ns:
                self.now_ns, _, job, arguments = heapq.heappop(self.agenda)
                job(*arguments)
            else:
                self.now_ns = max(self.now_ns, self.trader.wake_ns)
                self.call("on_time")
            for order in self.trader.orders.values():
                self.check(order)
                is_open = any(one.is_open and one.parent_id == order.id for one in self.orders.values())
                assert order.status == "working" or not is_open

    def check(self, order):
        its_own = [one for one in self.orders.values() if one.parent_id == order.id]
        assert sum(one.size if one.is_open else one.filled for one in its_own) <= order.size


@pytest.mark.parametrize("block", range(6))
def test_it_never_overfills_and_never_leaves_an_order_behind(block):
    sessions = [Session(seed) for seed in range(40 * block, 40 * block + 40)]
    for session in sessions:
        session.run()
        assert not any(order.is_open for order in session.orders.values())
        orders = session.trader.orders.values()
        assert [(order.status, order.filled) for order in orders] == [("filled", 1000), ("filled", 333)]
        assert session.traded == {1: 1000, 2: 333}
    assert sum(session.restarts for session in sessions) > 10
    assert sum(session.rejections for session in sessions) > 40
