"""The reference simulator with several orders: a market maker's two quotes, and a ladder. Each order is an episode."""

import math
from collections import Counter
from dataclasses import dataclass, field

from lob_gym import Action, Quantity, Quote
from lob_gym.data.layout import ADD
from lob_gym.tasks.distances import steps_of
from tests.sim.reference import BUY, SELL, TICKS_BEHIND, Episode

ENDLESS = 10**30


@dataclass
class Side:
    """What all of our orders on one side have done to the market."""

    used: Counter = field(default_factory=Counter)
    crossed_price: float | None = None
    met: int = 0
    met_at: int = -1
    rested_before: int = 0


def of_side(name):
    return property(
        lambda leg: getattr(leg.shared, name), lambda leg, value: setattr(leg.shared, name, value)
    )


class Leg(Episode):
    """One order. It has no size of its own: each message says how much it may have filled in all."""

    used = of_side("used")
    crossed_price = of_side("crossed_price")

    def __init__(self, trader, side, *arguments):
        self.trader, self.shared = trader, trader.sides[side]
        super().__init__(*arguments, side)
        self.size, self.since, self.sent_to = ENDLESS, 0, None

    @property
    def filled(self):
        return ENDLESS - self.unfilled

    @property
    def rested(self):
        fills = [fill for leg in self.trader.legs if leg.side == self.side for fill in leg.fills]
        return sum(shares for _, _, shares, passive, _ in fills if passive)

    def note_trade(self, size):
        if self.shared.met_at < self.i:
            self.shared.met, self.shared.met_at = self.shared.met + size, self.i

    def room(self):
        return max(5 * self.info.lot, self.shared.met) - (self.rested - self.shared.rested_before)

    def transmit(self, sent_ns, limit, inside, held):
        wire = self.trader.wire
        arrives_ns = self.acts_ns(self.network.arrives(sent_ns))
        wire.append((max([arrives_ns, *(at for at, *_ in wire)]), self, limit, held))

    def is_everything(self, held):
        return ENDLESS - held == self.trader.size

    def ask_for(self, limit, quantity):
        self.request(self.trader.clock_ns, limit, False, ENDLESS - quantity)

    def keeps_place(self, limit, held):
        return self.order and self.order.price == limit and self.unfilled > held


class QuoteLeg(Leg):
    def room(self):
        return math.inf if self.events[self.i][1] == ADD else max(0, super().room())

    def reposted(self, price, size):
        return 0

    def arrive(self, limit, time_ns, inside, held):
        if self.keeps_place(limit, held):
            return self.resize(self.unfilled - held)
        self.orders = []
        if limit is None or self.unfilled <= held:
            return None
        (other,) = [leg for leg in self.trader.legs if leg is not self]
        book = self.books[self.i]
        offers = [self.touch(self.i)[-self.side], *(order.price for order in other.orders)]
        if book is not self.valid_book(self.i) or not all(self.worse(limit, offer) for offer in offers):
            self.trader.rejected += 1
            if not self.cancelling:
                self.wanted_order = (None, *self.wanted_order[1:])
            return None
        self.shared.met, self.shared.rested_before = 0, self.rested
        self.used = self.used & Counter(dict(book[-self.side]))
        return super().arrive(limit, time_ns, inside, held)

    def quote_at(self, quote):
        near, far = self.best(), self.touch(self.i)[-self.side]
        if quote in (Quote.IMPROVE, Quote.MID):
            price = near
            while self.worse(self.moved(price, 1), (near + far) / 2) and (
                quote == Quote.MID or price == near
            ):
                price = self.moved(price, 1)
            return price
        behind = TICKS_BEHIND[Action(quote)]
        if self.task.offsets == "spread":
            return self.no_better_than(near - behind * (far - near) / 2)
        return self.moved(near, -behind)

    def quote_from_mid(self, steps):
        near, far = self.best(), self.touch(self.i)[-self.side]
        step = (far - near) / 20 if self.task.offsets == "spread" else (self.moved(near, 1) - near) / 2
        price = self.no_better_than((near + far) / 2 - steps * step + self.side * 1e-6)
        return price if self.worse(price, far) else self.moved(far, -1)

    def no_better_than(self, target):
        price = self.best()
        while self.worse(target, price) and price > 0:
            price = self.moved(price, -1)
        while not self.worse(target, self.moved(price, 1)) and price > 0:
            price = self.moved(price, 1)
        return price


class Several:
    """One trader, whose legs share a wire, a clock and the tape."""

    def __init__(self, tape, task, start_ns, leg_type, sides):
        self.task, self.start_ns, self.wire = task, start_ns, []
        self.sides = {BUY: Side(), SELL: Side()}
        self.legs = [leg_type(self, side, tape, task, start_ns) for side in sides]
        self.first = self.legs[0]
        self.clock_ns, self.network = self.first.clock_ns, self.first.network
        self.size = round(task.quantity / tape.info.size_step)
        self.decisions = self.arrivals = self.rejected = 0

    def wait(self, until_ns):
        events = self.first.events
        while self.first.i + 1 < len(events) and events[self.first.i + 1][0] <= until_ns:
            spent = Counter()
            in_line = sorted(
                self.legs, key=lambda leg: (-leg.side * leg.order.price, leg.since) if leg.order else ()
            )
            for leg in in_line:
                spent[leg.side] += leg.next_event(spent[leg.side])

    def hear(self, until_ns):
        while self.wire and self.wire[0][0] <= until_ns:
            arrives_ns, leg, limit, held = self.wire.pop(0)
            self.wait(arrives_ns)
            self.arrivals += 1
            leg.since = leg.since if leg.keeps_place(limit, held) else self.arrivals
            leg.arrive(limit, arrives_ns, False, held)
            if leg.cancelling and limit is None:
                leg.cancelling = False
                limit, _, held, asked_ns = leg.wanted_order
                if limit is not None and leg.unfilled > held:
                    leg.transmit(max(asked_ns, self.network.received(arrives_ns)), limit, False, held)
        self.wait(until_ns)
        self.now_ns = until_ns

    def step(self, action):
        self.decide(action)
        self.decisions += 1
        end_ns = self.start_ns + self.task.horizon_ns * self.decisions // self.task.decisions
        is_last = self.decisions == self.task.decisions
        self.hear(end_ns if is_last else self.network.known(end_ns))
        self.clock_ns = max(self.clock_ns, end_ns)
        if is_last:
            for leg in self.legs:
                leg.orders = []
            leg, shares = self.left_to_cross()
            now, leg.i = leg.i, leg.index(leg.acts_ns(self.now_ns))
            leg.take(leg.side * math.inf, leg.unfilled - shares, self.now_ns)
            leg.i = now

    @property
    def fees(self):
        return sum(leg.fees() for leg in self.legs)

    @property
    def passive_filled(self):
        return sum(shares for leg in self.legs for _, _, shares, passive, _ in leg.fills if passive)


class MarketMaker(Several):
    def __init__(self, tape, task, start_ns, _side):
        super().__init__(tape, task, start_ns, QuoteLeg, (BUY, SELL))

    @property
    def inventory(self):
        return sum(leg.side * leg.filled for leg in self.legs)

    def decide(self, action):
        most_held = round(self.task.inventory_limit / self.first.info.size_step)
        is_idle = self.task.amend and not self.wire
        for number, leg in enumerate(self.legs):
            if action >= 64:
                steps = steps_of(action)[number]
                limit = leg.quote_from_mid(steps) if steps < math.inf else None
            elif (quote := Quote(action // 8**number % 8)) == Quote.HOLD:
                continue
            else:
                limit = None if quote == Quote.NONE else leg.quote_at(quote)
            limit = limit if limit is not None and limit > 0 else None
            is_there = leg.order and leg.order.price == limit
            quantity = min(leg.filled + self.size, self.legs[1 - number].filled + most_held)
            if is_there:
                quantity = leg.filled + sum(order.shares for order in leg.orders)
            is_wanted = limit is not None and quantity > leg.filled
            if not (is_idle and (is_there if is_wanted else not leg.order)):
                leg.ask_for(limit, quantity)

    def left_to_cross(self):
        return self.legs[self.inventory > 0], abs(self.inventory)

    def figures(self):
        info = self.first.info
        money = info.size_step * self.first.multiplier / info.price_scale
        cash = -sum(leg.side * price * shares for leg in self.legs for _, price, shares, *_ in leg.fills)
        gross = money * (cash + self.inventory * self.first.mid(self.first.i))
        spread = -money * sum(leg.side * leg.parts["spread"] for leg in self.legs)
        return {
            "pnl": gross - self.fees,
            "spread_pnl": spread,
            "inventory_pnl": gross - spread,
            "fees": self.fees,
            "inventory": info.quantity(self.inventory),
            "passive_filled": info.quantity(self.passive_filled),
            "rejected": self.rejected,
        }


class Laddered(Several):
    def __init__(self, tape, task, start_ns, side):
        super().__init__(tape, task, start_ns, Leg, [side] * 4)

    @property
    def unfilled(self):
        return self.size - sum(leg.filled for leg in self.legs)

    def shares_of(self, quantity):
        slices = {"NONE": 0, "HALF": 0.5, "SLICE": 1, "DOUBLE": 2, "QUADRUPLE": 4, "ALL": math.inf}[
            quantity.name
        ]
        child = self.unfilled / (self.task.decisions - self.decisions) * slices
        return math.floor(min(self.unfilled, max(1, child) + 0.5)) if slices else 0

    def most_of(self, leg):
        """What a leg could come to have filled."""
        helds = [held for _, sender, limit, held in self.wire if sender is leg and limit is not None]
        if leg.cancelling and leg.wanted_order[0] is not None:
            helds.append(leg.wanted_order[2])
        return max(
            [leg.filled + sum(order.shares for order in leg.orders), *(ENDLESS - held for held in helds)]
        )

    def quantity_for(self, leg, shares):
        others = sum(self.most_of(other) for other in self.legs if other is not leg)
        return min(leg.filled + shares, self.size - others)

    def move(self, rung, limit, shares):
        quantity = self.quantity_for(rung, shares)
        limit = limit if quantity > rung.filled else None
        if (limit, rung.sent_to) != (None, None):
            rung.ask_for(limit, quantity)
        rung.sent_to = limit

    def decide(self, action):
        child, *rungs = self.legs
        shares = self.shares_of(Quantity(action % 48 // 8))
        if not shares or action % 8 != Action.HOLD:
            child.ask_for(
                child.price_of(Action(action % 8)) if shares else None, self.quantity_for(child, shares)
            )
        prices = [child.moved(child.best(), -behind) for behind in range(3)]
        for price in prices:
            there = [rung for rung in rungs if rung.sent_to == price]
            spare = [rung for rung in rungs if rung.sent_to not in prices]
            self.move((there or spare)[0], price, self.shares_of(Quantity(1 + action // 48)))
        for rung in rungs:
            if rung.sent_to not in prices:
                self.move(rung, None, 0)

    def left_to_cross(self):
        return self.first, self.unfilled

    def figures(self):
        leg, info = self.first, self.first.info
        paid = sum(price * shares for one in self.legs for _, price, shares, *_ in one.fills)
        paid += self.unfilled * leg.mid(leg.i)
        fees = self.fees * info.price_scale / leg.multiplier / self.task.quantity
        return {
            "shortfall_bps": (leg.side * (paid / self.size - leg.arrival_mid) + fees) / leg.arrival_mid * 1e4,
            "passive_filled": info.quantity(self.passive_filled),
            "fees": self.fees,
        }
