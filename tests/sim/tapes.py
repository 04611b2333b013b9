"""Tapes written order by order: by hand for worked examples, and at random for properties."""

import dataclasses
import functools
import random
from collections import Counter

import numpy as np

from lob_gym import Market, Simulator, Tape, Task
from lob_gym.data import Messages, TapeInfo
from lob_gym.data.layout import ADD, AUCTION, CANCEL, DELETE, EXECUTE, HALT, HIDDEN, NS, RESET

BUY, SELL = 1, -1


class Script:
    """A full book, of which the tape shows ``levels``. Prices are in ticks, and times in seconds.

    As in LOBSTER, what happens deeper than those levels is left out.
    """

    def __init__(self, levels=3, tick=100, price_scale=10_000, lot=100, venue="", **info):
        self.levels = levels
        unseen = {"unseen_size": lot, "unseen_ticks": 1}
        self.info = TapeInfo(
            "TEST", "2020-01-02", venue, price_scale, tick, lot, "UTC", 0, 86_400 * NS, **unseen | info
        )
        self.orders, self.rows, self.books = {}, [], []
        self.now_ns = self.last_id = 0

    def at(self, seconds):
        self.now_ns = round(seconds * NS)
        return self

    def add(self, side, price, size):
        self.last_id += 1
        self.orders[self.last_id] = [side, price, size]
        if self._in_view(side, price):
            self._emit(ADD, self.last_id, size, price, side)
        return self.last_id

    def execute(self, order, size=None):
        self._reduce(EXECUTE, order, size or self.orders[order][2])

    def cancel(self, order, size=None):
        size = size or self.orders[order][2]
        self._reduce(CANCEL if size < self.orders[order][2] else DELETE, order, size)

    def print(self, kind, side, price, size):
        self._emit(kind, 0, size, price, side)

    def halt(self, code=-1):
        self.rows.append((self.now_ns, HALT, 0, 0, code, 0))
        self.books.append(self._book())

    def tape(self, until=100):
        self.at(until)._emit(RESET, 0, 0, 0, 0)
        return Tape.build(self.info, Messages(*np.array(self.rows).T), np.array(self.books))

    def simulator(self, **task):
        return Simulator(Market(self.tape(), "all"), Task(**task))

    def play(self, actions, side="buy", **task):
        """The outcome of an episode that starts at 1 s, with a decision for each action."""
        actions = np.atleast_1d(actions)
        simulator = self.simulator(decisions=len(actions), **task)
        return simulator.play(simulator.episodes(1.0, side), actions[None])[0]

    def depth(self, side):
        sizes = Counter()
        for own, price, size in self.orders.values():
            if own == side:
                sizes[price] += size
        return sorted(sizes.items(), reverse=side == BUY)

    def _in_view(self, side, price):
        return price in dict(self.depth(side)[: self.levels])

    def _reduce(self, kind, order, size):
        side, price, _ = self.orders[order]
        seen = self._in_view(side, price)
        self.orders[order][2] -= size
        if not self.orders[order][2]:
            del self.orders[order]
        if seen:
            self._emit(kind, order, size, price, side)

    def _book(self):
        sides = [[(price * self.info.tick, size) for price, size in self.depth(side)] for side in (BUY, SELL)]
        return [(side + [(0, 0)] * self.levels)[: self.levels] for side in sides]

    def _emit(self, kind, order, size, price, side):
        self.rows.append((self.now_ns, kind, order, size, price * self.info.tick, side))
        self.books.append(self._book())


def random_tape(seed, step=1):
    """Twenty unruly seconds: equal times, out-of-turn trades, unseen orders, crossed and one-sided books.

    Some are of a US stock at about $1, and some count as sampled.
    Sizes are multiples of ``step``, in units of ``1 / step``.
    """
    rng = random.Random(seed)
    levels, (tick, scale, lot) = (
        rng.choice([1, 2, 3, 10]),
        rng.choice([(100, 10_000, 100), (25, 100, 1), (1, 1, 10)]),
    )
    centre, width, rate = rng.choice([7, 1000]), rng.choice([2, 6]), rng.choice([1, 4, 20])
    script = Script(levels, tick, scale, lot * step, size_step=1 / step)
    if at_a_dollar := seed % 4 == 1:
        script = Script(levels, 1, 10_000, lot * step, "NASDAQ", size_step=1 / step)
    script.info = dataclasses.replace(
        script.info, unseen_ticks=1 + seed % 3, sample_ns=(0, 0, 0, 0, 0, NS // 4, NS)[seed % 7]
    )

    def size():
        return step * rng.choice([1, 10, 50, 100, rng.randint(1, 150)])

    def price_at(ticks):
        return 10_000 + ticks * (100 if ticks > 0 else 1) if at_a_dollar else centre + ticks

    for side in [BUY, SELL] * rng.randint(1, 6):
        script.add(side, price_at(-side * rng.randint(1, width)), size())
    for quarter in range(4, 80):
        script.at(quarter / 4)
        for _ in range(rng.randint(0, rate) // 2 + (rng.random() < 0.5)):
            side, chance = rng.choice([BUY, SELL]), rng.random()
            own = [order for order, (of, _, _) in script.orders.items() if of == side]
            if chance < 0.45 or not own:
                price = price_at(-side * rng.randint(-width if rng.random() < 0.1 else 0, width))
                script.add(side, price, size())
                continue
            best = [order for order in own if script.orders[order][1] == script.depth(side)[0][0]]
            order = rng.choice(own) if chance < 0.67 else best[0] if rng.random() < 0.8 else rng.choice(best)
            part = rng.choice([None, None, step * rng.randint(1, script.orders[order][2] // step)])
            if chance < 0.65:
                script.cancel(order, part)
            elif chance < 0.93:
                script.execute(order, part)
            elif chance < 0.98:
                script.print(rng.choice([HIDDEN, AUCTION]), side, script.orders[order][1], size())
            else:
                del script.orders[order]
                script.print(RESET, 0, 0, 0)
    tape = script.tape(until=20)
    delays_ns = np.random.default_rng(seed).choice([0, NS // 10, NS // 4, NS // 4, NS], len(tape))
    return dataclasses.replace(tape, received_ns=tape.events["time"] + delays_ns)


def without_ids(tape):
    """The same events, as a feed of price levels would give them."""
    messages = tape.messages()
    info = dataclasses.replace(tape.info, order_ids=False)
    return Tape.build(info, messages._replace(order_id=0 * messages.order_id), tape.book)


@functools.cache
def contested_tape(chance, later=None, seconds=2400):
    """A wide spread, in which a lead is bettered within 5 ms by this chance; past half the time, by ``later``."""
    rng, script = random.Random(0), Script(venue="NASDAQ")
    resting = {side: script.add(side, 1000 - 10 * side, 10**7) for side in (BUY, SELL)}
    for second in range(2, seconds - 2, 2):
        side, odds = rng.choice([BUY, SELL]), chance if later is None or second <= seconds / 2 else later
        orders = [script.at(second).add(side, 1000 - 9 * side, 100)]
        if rng.random() < odds:
            orders.append(script.at(second + 0.005).add(side, 1000 - 8 * side, 100))
        for order in reversed(orders):
            script.at(second + 0.8).cancel(order)
        if rng.random() < 0.2:
            script.at(second + 1.5).execute(resting[side], 100)
    return script.tape(until=seconds)
