"""The rules of docs/fills.md in slow, plain Python. It reads every event, and none of the tape's indexes."""

import math
from collections import Counter

from lob_gym import Action
from lob_gym.data.layout import ADD, CANCEL, DELETE, EXECUTE, NS

BUY, SELL = 1, -1
TICKS_BEHIND = {Action.JOIN: 0, Action.BEHIND_1: 1, Action.BEHIND_2: 2, Action.BEHIND_4: 4}


class Order:
    def __init__(self, price, ahead):
        self.price, self.ahead, self.fifo_ahead = price, ahead, ahead
        self.later_ids, self.behind = set(), 0


class Episode:
    def __init__(self, tape, task, start_ns, side):
        self.info, self.task, self.side, self.levels = tape.info, task, side, tape.levels
        self.events = list(zip(*(column.tolist() for column in tape.messages()), strict=True))
        self.books = [
            {BUY: [level for level in bids if level[1]], SELL: [level for level in asks if level[1]]}
            for bids, asks in tape.book.tolist()
        ]
        self.start_ns = self.now_ns = start_ns
        self.i = self.index(start_ns)
        self.arrival_mid = self.mid(self.i)
        self.order, self.messages, self.fills, self.used = None, [], [], Counter()
        self.decisions = self.at_deadline = self.beyond_book = 0
        self.value, self.done = 0.0, False

    def index(self, time_ns):
        return sum(event[0] <= time_ns for event in self.events) - 1

    def touch(self, i):
        """The best price of each side, in the latest book that was two-sided and not crossed."""
        for book in self.books[i::-1]:
            if book[BUY] and book[SELL] and book[BUY][0][0] < book[SELL][0][0]:
                return {BUY: book[BUY][0][0], SELL: book[SELL][0][0]}
        raise AssertionError("the episode started before any valid book")

    def mid(self, i):
        return sum(self.touch(i).values()) / 2

    def worse(self, price, than):
        """For a buy, lower."""
        return price < than if self.side == BUY else price > than

    def displayed(self, price):
        levels = self.books[self.i][self.side]
        if len(levels) == self.levels and self.worse(price, levels[-1][0]):
            return math.inf
        return dict(levels).get(price, 0)

    @property
    def unfilled(self):
        return self.task.size - sum(shares for _, _, shares, _ in self.fills)

    def fill(self, time_ns, price, shares, passive):
        if shares:
            self.fills.append((time_ns, price, shares, passive))
        if not self.unfilled:
            self.order = None

    def price_of(self, action):
        touch, tick = self.touch(self.i), self.info.tick
        spread = (touch[SELL] - touch[BUY]) // tick
        if action == Action.CROSS:
            return self.side * math.inf
        inside = {Action.IMPROVE: int(spread > 1), Action.MID: spread // 2}
        return touch[self.side] + self.side * tick * (
            inside[action] if action in inside else -TICKS_BEHIND[action]
        )

    def offers(self):
        """The other side's levels, and then those that are assumed to lie past them."""
        touch, tick = self.touch(self.i), self.info.tick
        price = touch[-self.side]
        for price, size in self.books[self.i][-self.side]:
            yield price, size, True
        while True:
            price += self.side * tick * max(1, (touch[SELL] - touch[BUY]) // tick // 4)
            yield (
                (price, self.info.lot, False) if price > tick or self.side == BUY else (tick, math.inf, False)
            )

    def take(self, limit):
        for price, size, shown in self.offers():
            if not self.unfilled or self.worse(limit, price):
                return
            shares = min(self.unfilled, max(0, size - self.used[price]))
            self.used[price] += shares
            self.beyond_book += 0 if shown else shares
            self.fill(None, price, shares, passive=False)

    def arrive(self, limit):
        if self.order and self.order.price == limit:
            return
        self.order = None
        self.take(limit)
        if self.unfilled:
            self.order = Order(limit, self.displayed(limit))

    def next_event(self):
        order = self.order
        was_in_view = order and self.displayed(order.price) < math.inf
        self.i += 1
        if not order:
            return
        time_ns, kind, order_id, size, price, side = self.events[self.i]
        conservative = fifo = 0
        if not was_in_view:
            order.behind = 0
        if side == self.side and price == order.price:
            if kind == EXECUTE:
                conservative = max(0, size - order.ahead)
                order.ahead = max(0, order.ahead - size)
            if kind == ADD:
                order.later_ids.add(order_id)
                order.behind += size
            elif kind in (CANCEL, DELETE, EXECUTE) and order_id in order.later_ids:
                order.behind = max(0, order.behind - size)
                fifo = size if kind == EXECUTE and order.fifo_ahead == 0 else 0
            elif kind in (CANCEL, DELETE, EXECUTE):
                fifo = max(0, size - order.fifo_ahead) if kind == EXECUTE else 0
                order.fifo_ahead = max(0, order.fifo_ahead - size)
        traded_through = kind == EXECUTE and side == self.side and self.worse(price, order.price)
        offered_through = kind == ADD and side == -self.side and not self.worse(order.price, price)
        if traded_through or offered_through:
            order.ahead = order.fifo_ahead = 0
            conservative = fifo = size
        shares = min(self.unfilled, fifo if self.task.queue == "fifo" else conservative)
        if offered_through:
            self.used[price] += shares
        if shares:
            order.ahead = 0
        self.fill(time_ns, order.price, shares, passive=True)
        if (shown := self.displayed(order.price)) < math.inf:
            order.ahead = min(order.ahead, shown)
            order.fifo_ahead = min(order.fifo_ahead, max(0, shown - order.behind))

    def wait(self, until_ns):
        while self.i + 1 < len(self.events) and self.events[self.i + 1][0] <= until_ns:
            self.next_event()

    def step(self, action, delay_ns=0):
        """Returns the reward."""
        task = self.task
        if action != Action.HOLD:
            arrives_ns = self.now_ns + round(task.latency * NS) + delay_ns
            self.messages.append((max([arrives_ns, *(at for at, _ in self.messages)]), self.price_of(action)))
        self.decisions += 1
        self.now_ns = self.start_ns + task.horizon_ns * self.decisions // task.decisions
        while self.messages and self.messages[0][0] <= self.now_ns:
            arrives_ns, limit = self.messages.pop(0)
            self.wait(arrives_ns)
            self.arrive(limit)
        self.wait(self.now_ns)

        self.done = not self.unfilled or self.decisions == task.decisions
        markout = self.markout_reward() if self.done else 0.0
        if self.done:
            self.at_deadline = self.unfilled
            self.take(self.side * math.inf)
        before, self.value = self.value, markout if task.reward == "markout" else -self.shortfall_bps()
        return self.value - before

    def markout_reward(self):
        mid = self.mid(self.index(self.start_ns + self.task.horizon_ns))
        gain = sum(shares * self.side * (mid - price) for _, price, shares, _ in self.fills)
        return (gain - self.info.tick * self.unfilled) / self.task.size / self.info.price_scale

    def fees(self):
        maker, taker = self.task.fees(self.info)
        return sum(shares * (maker if passive else taker) for _, _, shares, passive in self.fills)

    def shortfall_bps(self):
        paid = sum(price * shares for _, price, shares, _ in self.fills) + self.unfilled * self.mid(self.i)
        fees = self.fees() * self.info.price_scale / self.task.size
        return -(self.side * (self.arrival_mid - paid / self.task.size) - fees) / self.arrival_mid * 1e4

    def figures(self):
        passive = [(time_ns, shares) for time_ns, _, shares, rested in self.fills if rested]
        count, filled = sum(shares for _, shares in passive), self.task.size - self.unfilled
        moves = sum(
            shares
            * self.side
            * (self.mid(self.index(time_ns + 5 * NS)) / self.mid(self.index(time_ns - 1)) - 1)
            for time_ns, shares in passive
        )
        paid = sum(price * shares for _, price, shares, _ in self.fills) / self.info.price_scale
        return {
            "done": self.done,
            "passive_filled": count,
            "fill_ratio": count / self.task.size,
            "time_to_fill": (passive[0][0] - self.start_ns) / NS if passive else math.nan,
            "signed_markout": moves / count * 1e4 if passive and self.done else math.nan,
            "shortfall_bps": self.shortfall_bps(),
            "at_deadline": self.at_deadline,
            "beyond_book": self.beyond_book,
            "mean_price": paid / filled if filled else math.nan,
            "fees": self.fees(),
        }

    def observation(self):
        tick, mid, order = self.info.tick, self.mid(self.i), self.order
        row = [1 - self.decisions / self.task.decisions, self.unfilled / self.task.size, 0, 0, 0]
        if order:
            offset = self.side * (self.touch(self.i)[self.side] - order.price) / tick
            row[2:] = 1, offset, math.log1p(min(order.ahead, 10_000_000))
        row.append(self.side * (mid - self.arrival_mid) / tick)
        for level in range(10):
            for side in (self.side, -self.side):
                price, size = (self.books[self.i][side][level:] or [(mid, 0)])[0]
                row += self.side * (price - mid) / tick, math.log1p(size)
        return row
