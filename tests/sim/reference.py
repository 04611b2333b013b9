"""The rules of docs/reference/fills.md in slow, plain Python. It reads every event, and no index of the tape."""

import functools
import itertools
import math
from collections import Counter

from lob_gym import Action, Quantity
from lob_gym.data.layout import ADD, AUCTION, CANCEL, DELETE, EXECUTE, HIDDEN, NS
from lob_gym.sim.units import CANCEL_POWER
from tests.sim.reference_latency import Network

BUY, SELL = 1, -1
TICKS_BEHIND = {Action.JOIN: 0, Action.BEHIND_1: 1, Action.BEHIND_2: 2, Action.BEHIND_4: 4}


def is_valid(book):
    return book[BUY] and book[SELL] and book[BUY][0][0] < book[SELL][0][0]


@functools.lru_cache(maxsize=1)
def events_and_books(tape):
    """A tape as plain tuples, which all of its episodes share."""
    events = tuple(zip(*(column.tolist() for column in tape.messages()), strict=True))
    books = tuple(
        {BUY: [level for level in bids if level[1]], SELL: [level for level in asks if level[1]]}
        for bids, asks in tape.book.tolist()
    )
    return events, books


class Order:
    """Shares with one place in the queue."""

    def __init__(self, price, ahead, shares):
        self.price, self.ahead, self.fifo_ahead, self.likely_ahead = price, ahead, ahead, ahead
        self.later_ids, self.behind, self.shares = set(), 0, shares

    def reached(self, kind, order_id, size, whole, shown):
        """By queue model, how many of the ``size`` shares that are left of an event at our price get as far as us."""
        conservative = fifo = likely = 0
        if kind == EXECUTE:
            conservative = max(0, size - self.ahead)
            self.ahead = max(0, self.ahead - size)
            likely = max(0, size - round(min(self.likely_ahead, size)))
            self.likely_ahead = max(0, self.likely_ahead - size)
        if kind in (CANCEL, DELETE) and self.likely_ahead and shown < math.inf:
            odds_behind = (max(0, shown - self.likely_ahead) / self.likely_ahead) ** CANCEL_POWER
            self.likely_ahead = max(0, self.likely_ahead - size / (1 + odds_behind))
        if kind == ADD:
            self.later_ids.add(order_id)
            self.behind += whole
        elif kind in (CANCEL, DELETE, EXECUTE) and order_id in self.later_ids:
            self.behind = max(0, self.behind - whole)
            fifo = size if kind == EXECUTE and self.fifo_ahead == 0 else 0
        elif kind in (CANCEL, DELETE, EXECUTE):
            fifo = max(0, size - self.fifo_ahead) if kind == EXECUTE else 0
            self.fifo_ahead = max(0, self.fifo_ahead - size)
        return {"conservative": conservative, "fifo": fifo, "proportional": likely}


class Episode:
    def __init__(self, tape, task, start_ns, side):
        self.info, self.task, self.side, self.levels = tape.info, task, side, tape.levels
        self.events, self.books = events_and_books(tape)
        self.network, self.start_ns = Network(tape, task, start_ns), start_ns
        self.clock_ns = max(start_ns, self.network.received(self.network.first_quote_ns))
        self.now_ns = self.network.known(start_ns)  # the exchange's time, as far as the trader has heard
        self.i = self.first_heard = self.index(self.now_ns)
        self.arrival_mid, self.seen_mid = self.mid(self.index(start_ns)), self.mid(self.i)
        self.wanted_order, self.cancelling = (None, False, 0, 0), False
        self.orders, self.messages, self.fills, self.used = [], [], [], Counter()
        self.decisions = self.at_deadline = self.beyond_book = self.met = self.guessed = 0
        self.value, self.done, self.crossed_price = 0.0, False, -side * math.inf
        self.size, self.grid = round(task.quantity / self.info.size_step), tape.ticks
        self.parts, self.dollar = Counter(), tape.dollar

    def index(self, time_ns):
        return sum(event[0] <= time_ns for event in self.events) - 1

    def valid_book(self, i):
        """The latest book that was two-sided and not crossed."""
        for book in self.books[i::-1]:
            if is_valid(book):
                return book
        raise AssertionError("the episode started before any valid book")

    def touch(self, i):
        return {side: levels[0][0] for side, levels in self.valid_book(i).items()}

    def tick_at(self, price):
        return self.grid.tick if abs(price) >= self.grid.boundary else self.grid.low_tick

    def tick(self, i):
        return self.tick_at(self.touch(i)[BUY])

    def moved(self, price, ticks):
        """A price, so many legal steps towards the other side."""
        way = self.side if ticks > 0 else -self.side
        for _ in range(abs(ticks)):
            price += way * self.tick_at(price + way / 2)
        return price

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
        return self.size - sum(shares for _, _, shares, *_ in self.fills)

    @property
    def order(self):
        """The front of what rests."""
        return self.orders[0] if self.orders else None

    def fill(self, time_ns, price, shares, passive, mid, impact):
        impact = max(impact, -price) if self.side == SELL else impact
        if shares:
            self.fills.append((time_ns, price + impact, shares, passive, price))
            self.parts.update(spread=shares * (price - mid), timing=shares * (mid - self.arrival_mid))
            self.parts.update(impact=shares * impact)

    def shift(self, time_ns):
        """How far our own trading has raised prices."""
        return 0

    def jump(self, shares):
        return 0

    def refill(self, time_ns):
        pass

    def bar_refill(self, time_ns, price):
        """At and past a price; with ``None``, nowhere."""

    def push(self, time_ns, shares):
        pass

    def child_of(self, action):
        """The action's price, or ``CANCEL``, and the shares that it keeps back."""
        if not self.task.parent:
            return Action(action).name, 0
        held = self.held_by(action // 8)
        return "CANCEL" if held == self.unfilled else Action(action % 8).name, held

    def market_volume(self, last=None):
        """The trades from the true start up to an event; or, by default, those that the trader has heard of."""
        first, last = (self.first_heard, self.i) if last is None else (self.index(self.start_ns), last)
        events = self.events[first + 1 : last + 1]
        return [(size, price) for _, kind, _, size, price, _ in events if kind in (EXECUTE, HIDDEN)]

    def held_by(self, quantity):
        left, cap = self.task.decisions - self.decisions, self.task.participation
        if quantity >= 128:
            grade = (quantity - 128) / 1950
            child = self.unfilled / left * (grade if grade <= 1 else left ** (grade - 1))
        else:
            slices = {"NONE": 0, "HALF": 0.5, "SLICE": 1, "DOUBLE": 2, "QUADRUPLE": 4, "ALL": 2 * left}
            child = self.unfilled / left * slices[Quantity(quantity).name]
            child = child and max(1, child)
        child = min(math.floor(child + 0.5), self.unfilled)
        if cap:
            most = math.floor(sum(size for size, _ in self.market_volume()) * cap / (1 - cap) + 1e-6)
            child = max(0, min(child, most - (self.size - self.unfilled)))
        return self.unfilled - child

    def best(self):
        """The best price that the agent sees on its side."""
        return self.touch(self.i)[self.side]

    def levels_seen(self, side):
        return self.books[self.i][side]

    def ahead_seen(self):
        return self.order.ahead

    def diverted(self, shares):
        """How many of the latest event's shares, which would have reached us, do not."""
        return 0

    def priced(self, name):
        """The limit, and whether it is inside the spread. ``None`` is no order."""
        if name == "CANCEL":
            return None, False
        return (limit := self.price_of(Action[name])), self.worse(self.best(), limit)

    def price_of(self, action):
        price, far = self.best(), self.touch(self.i)[-self.side]
        if action == Action.CROSS:
            return self.side * math.inf
        if action == Action.IMPROVE:
            return self.moved(price, 1) if self.worse(self.moved(price, 1), far) else price
        if action == Action.MID:
            while not self.worse((self.best() + far) / 2, self.moved(price, 1)):
                price = self.moved(price, 1)
            return price
        return self.moved(price, -TICKS_BEHIND[action])

    def offers(self):
        """The other side's levels, and then those that are assumed to lie past them."""
        touch, tick, book = self.touch(self.i), self.tick(self.i), self.books[self.i]
        price, best = touch[-self.side], -self.side * math.inf
        if book[BUY] and book[SELL]:  # the same book, unless it is crossed
            book, best = self.valid_book(self.i), book[-self.side][0][0]
        for price, size in book[-self.side]:
            yield price, 0 if self.worse(price, best) else size, True
        gap = self.side * tick * self.info.unseen_ticks
        first = best if self.worse(price + gap, best) else price + gap
        for price in itertools.count(first, gap):
            yield (
                (price, self.info.unseen_size, False)
                if price > tick or self.side == BUY
                else (tick, math.inf, False)
            )

    def use(self, price, shares):
        self.used[price] += shares
        self.used = +self.used

    def reposted(self, price, size):
        """How much of a new crossing order we have had before, and since seen leave the book without trading."""
        if self.worse(self.crossed_price, self.order.price):
            self.crossed_price = self.order.price
        found = 0
        for old, used in list(self.used.items()):
            standing = dict(self.books[self.i - 1][-self.side]).get(old, 0)
            if old == price:
                standing = max(0, dict(self.books[self.i][-self.side]).get(old, 0) - size)
            if not self.worse(self.crossed_price, old):
                gone = min(max(0, used - standing), size - found)
                self.use(old, -gone)
                found += gone
        self.use(price, found)
        return found

    def acts_ns(self, time_ns):
        """On a sampled book, the time of the next sample, or at which the wait for it ends."""
        if not self.info.sample_ns:
            return time_ns
        usual_ns, unanswered = 3 * self.info.sample_ns // 2, []
        for at, kind, *_ in self.events:
            latest_ns = max(
                [time_ns + usual_ns, *(min(then, time_ns) + max(2 * NS, usual_ns) for then in unanswered)]
            )
            if at > latest_ns:
                return latest_ns
            if kind == EXECUTE:
                unanswered.append(at)
            elif kind not in (HIDDEN, AUCTION):
                if at >= time_ns:
                    return at
                unanswered = []
        return time_ns + usual_ns

    def least_price(self, limit, time_ns):
        """What the best offer was before a fresh sample, or the order's limit if that is less."""
        sampled_ns = self.events[self.i][0]
        before = max(0, self.index(sampled_ns - 1))
        if (
            not self.info.sample_ns
            or sampled_ns < time_ns
            or not any(map(is_valid, self.books[: before + 1]))
        ):
            return -self.side * math.inf
        return self.side * min(self.side * limit, self.side * self.touch(before)[-self.side])

    def take(self, limit, held, time_ns):
        self.refill(time_ns)
        shift, far, taken = self.shift(time_ns), self.touch(self.i)[-self.side], 0
        least, last_shown = self.least_price(limit, time_ns), far
        for price, size, shown in self.offers():
            last_shown = price if shown else last_shown
            if self.unfilled <= held or self.worse(limit, price):
                break
            shares = min(self.unfilled - held, max(0, size - self.used[price]))
            self.use(price, shares)
            self.beyond_book += 0 if shown else shares
            self.guessed += shares * (price - last_shown)
            if shares and not taken:
                hole = max(0, self.side * (price - far))
                far, shift = far + self.side * hole, shift - self.side * max(0, min(hole, self.side * shift))
            unpaid = max(0, self.jump(taken + shares / 2) - max(0, self.side * (price - far)))
            paid = least if self.worse(price, least) else price
            self.fill(time_ns, paid, shares, False, self.mid(self.i), shift + self.side * unpaid)
            taken += shares
        self.push(time_ns, taken)

    def resize(self, shares):
        more = shares - sum(order.shares for order in self.orders)
        if more > 0:
            more += self.orders.pop().shares if len(self.orders) == 8 else 0
            self.orders.append(Order(self.order.price, self.displayed(self.order.price), more))
        while more < 0:
            fewer = min(-more, self.orders[-1].shares)
            self.orders[-1].shares, more = self.orders[-1].shares - fewer, more + fewer
            self.orders = [order for order in self.orders if order.shares]

    def arrive(self, limit, time_ns, inside, held):
        """``inside``: whether the order was priced inside the spread that its sender saw."""
        if self.order and self.order.price == limit and self.unfilled > held:
            return self.resize(self.unfilled - held)
        self.orders = []
        self.bar_refill(time_ns, None)
        if limit is not None:
            self.take(limit, held, time_ns)
            if self.unfilled > held:
                self.orders = [Order(limit, self.displayed(limit), self.unfilled - held)]
        return None

    def note_trade(self, size):
        self.met += size

    def room(self):
        rested = sum(shares for _, _, shares, rested, _ in self.fills if rested)
        return max(5 * self.info.lot, self.met) - rested

    def next_event(self, spent=0):
        """Orders before ours have ``spent`` some of its shares. Returns how many more are spent."""
        front = self.order
        before = front and self.displayed(front.price)
        self.i += 1
        if not front:
            return 0
        time_ns, kind, order_id, whole, price, side = self.events[self.i]
        size, reposted = whole - spent, 0
        reaching = earlier = 0
        for order in self.orders:
            order.behind *= before < math.inf
            if side == self.side and price == order.price:
                got = min(reaching, earlier)
                further = order.reached(kind, order_id, size - got, whole, before)[self.task.queue]
                reaching, earlier = got + further * (got == earlier), earlier + order.shares
        traded_through = kind == EXECUTE and side == self.side and self.worse(price, front.price)
        crossing = side != self.side and kind <= EXECUTE and not self.worse(front.price, price)
        offered_through = crossing and kind == ADD and side == -self.side
        if crossing and kind in (ADD, EXECUTE):
            self.bar_refill(time_ns, front.price)
        if traded_through or offered_through:
            for order in self.orders:
                order.ahead = order.fifo_ahead = order.likely_ahead = 0
            reposted = self.reposted(price, size) if offered_through else 0
            reaching = size - reposted
        if crossing and kind == EXECUTE and side == -self.side:
            self.use(price, -size)
            reposted = size
        lost = self.diverted(reaching)
        if kind == EXECUTE and side == self.side and not self.worse(front.price, price):
            self.note_trade(whole)
        shares = min(sum(order.shares for order in self.orders), reaching - lost, self.room())
        spent = reposted + lost + shares
        if offered_through:
            self.use(price, lost + shares)
        if shares:
            impact = self.shift(time_ns) + self.side * self.jump(shares / 2)
            self.fill(time_ns, front.price, shares, True, self.mid(self.index(time_ns - 1)), impact)
            self.push(time_ns, shares)
        while shares:
            filled = min(shares, self.order.shares)
            self.order.shares, shares = self.order.shares - filled, shares - filled
            self.order.ahead = self.order.likely_ahead = self.order.fifo_ahead = 0
            self.orders = [order for order in self.orders if order.shares]
        if not self.orders:
            self.bar_refill(time_ns, None)
        for order in self.orders:
            if (shown := self.displayed(order.price)) < math.inf:
                order.ahead, order.likely_ahead = min(order.ahead, shown), min(order.likely_ahead, shown)
                order.fifo_ahead = min(order.fifo_ahead, max(0, shown - order.behind))
        return spent

    def wait(self, until_ns):
        while self.i + 1 < len(self.events) and self.events[self.i + 1][0] <= until_ns:
            self.next_event()

    def transmit(self, sent_ns, limit, inside, held):
        arrives_ns = self.acts_ns(self.network.arrives(sent_ns))
        self.messages.append((max([arrives_ns, *(at for at, *_ in self.messages)]), limit, inside, held))

    def is_everything(self, held):
        return not held

    def request(self, sent_ns, limit, inside, held):
        """Amend the order; or cancel it, and leave the new one for when that is confirmed."""
        if self.task.amend:
            return self.transmit(sent_ns, limit, inside, held)
        old_limit, _, old_held, _ = self.wanted_order
        if limit == old_limit and (held == old_held or limit is None):
            return None
        if old_limit == self.side * math.inf and self.is_everything(old_held):
            return None
        self.wanted_order = limit, inside, held, sent_ns
        if not self.cancelling and old_limit is not None and self.unfilled > old_held:
            self.cancelling = True
            self.transmit(sent_ns, None, False, held)
        elif not self.cancelling and limit is not None:
            self.transmit(sent_ns, limit, inside, held)
        return None

    def hear(self, until_ns):
        """Play the exchange's events and our arriving messages, up to a time."""
        while self.messages and self.messages[0][0] <= until_ns:
            arrives_ns, limit, inside, held = self.messages.pop(0)
            self.wait(arrives_ns)
            self.arrive(limit, arrives_ns, inside, held)
            if self.cancelling and limit is None:
                self.cancelling = False
                limit, inside, held, asked_ns = self.wanted_order
                if limit is not None and self.unfilled > held:
                    self.transmit(max(asked_ns, self.network.received(arrives_ns)), limit, inside, held)
        self.wait(until_ns)
        self.now_ns = until_ns

    def end_step(self):
        end_ns = self.start_ns + self.task.horizon_ns * self.decisions // self.task.decisions
        self.hear(end_ns if self.decisions == self.task.decisions else self.network.known(end_ns))
        self.clock_ns = max(self.clock_ns, end_ns)

    def play(self, action, delay_ns):
        """Decide, and let time pass until the next decision."""
        name, held = self.child_of(action)
        if name != "HOLD":
            self.request(self.clock_ns + delay_ns, *self.priced(name), held)
        self.decisions += 1
        self.end_step()

    def step(self, action, delay_ns=0):
        """Returns the reward."""
        task = self.task
        self.play(action, delay_ns)
        self.done = not self.unfilled or self.decisions == task.decisions
        markout = self.markout_reward() if self.done else 0.0
        if self.done:
            self.at_deadline = self.unfilled
            now, self.i = self.i, self.index(self.acts_ns(self.now_ns))
            self.take(self.side * math.inf, 0, self.now_ns)
            self.i = now
            self.orders = []
        self.refill(self.now_ns)
        before, self.value = self.value, markout if task.reward == "markout" else -self.shortfall_bps()
        return self.value - before

    def markout_reward(self):
        mid = self.mid(i := self.index(self.start_ns + self.task.horizon_ns))
        gain = sum(shares * self.side * (mid - price) for _, price, shares, *_ in self.fills)
        return (gain - self.tick(i) * self.unfilled) / self.size / self.info.price_scale

    @property
    def multiplier(self):
        return self.task.multiplier or self.info.multiplier

    def fees(self):
        total = 0
        for _, price, shares, passive, quoted in self.fills:
            fees = self.task.fees(self.info, abs(quoted) < self.dollar)
            each, bps = (fees.maker, fees.maker_bps) if passive else (fees.taker, fees.taker_bps)
            value = abs(price) / self.info.price_scale * self.multiplier
            total += self.info.quantity(shares) * (each + value * bps / 1e4)
        return total

    def shortfall_bps(self):
        paid = sum(price * shares for _, price, shares, *_ in self.fills)
        paid += self.unfilled * (self.mid(self.i) + self.shift(self.now_ns))
        fees = self.fees() * self.info.price_scale / self.multiplier / self.task.quantity
        return -(self.side * (self.arrival_mid - paid / self.size) - fees) / self.arrival_mid * 1e4

    def figures(self):
        passive = [(time_ns, shares) for time_ns, _, shares, rested, _ in self.fills if rested]
        count, filled = sum(shares for _, shares in passive), self.size - self.unfilled
        moves = sum(
            shares
            * self.side
            * (self.mid(self.index(time_ns + 5 * NS)) / self.mid(self.index(time_ns - 1)) - 1)
            for time_ns, shares in passive
        )
        paid = sum(price * shares for _, price, shares, *_ in self.fills) / self.info.price_scale
        parts, moved = Counter(self.parts), self.mid(self.i) - self.arrival_mid
        parts.update(timing=self.unfilled * moved, impact=self.unfilled * self.shift(self.now_ns))
        in_bps = 1e4 * self.side / self.size / self.arrival_mid
        return {
            **{f"{name}_bps": parts[name] * in_bps for name in ("spread", "timing", "impact")},
            "done": self.done,
            "passive_filled": self.info.quantity(count),
            "fill_ratio": count / self.size,
            "time_to_fill": (passive[0][0] - self.start_ns) / NS if passive else math.nan,
            "signed_markout": moves / count * 1e4 if passive and self.done else math.nan,
            "shortfall_bps": self.shortfall_bps(),
            "at_deadline": self.info.quantity(self.at_deadline),
            "beyond_book": self.info.quantity(self.beyond_book),
            "beyond_book_bps": self.guessed * in_bps,
            "mean_price": paid / filled if filled else math.nan,
            "fees": self.fees(),
        }

    def observation(self):
        tick, mid, order = self.tick(self.i), self.mid(self.i), self.order
        row = [1 - self.decisions / self.task.decisions, self.unfilled / self.size, 0, 0, 0]
        if order:
            offset = self.side * (self.best() - order.price) / tick
            deepest = max(10_000_000, 10_000 * self.task.quantity)
            row[2:] = (
                1,
                offset,
                math.log1p(self.ahead_seen() * self.info.size_step if order.ahead < math.inf else deepest),
            )
        row.append(self.side * (mid + self.shift(self.now_ns) - self.seen_mid) / tick)
        for level in range(10):
            for side in (self.side, -self.side):
                price, size = (self.levels_seen(side)[level:] or [(mid, 0)])[0]
                row += self.side * (price - mid) / tick, math.log1p(size * self.info.size_step)
        return row
