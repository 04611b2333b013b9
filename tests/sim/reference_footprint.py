"""The reference simulator under refill and impact, and with a parent order's slots and figures."""

import itertools
import math

from lob_gym.data.layout import NS
from tests.sim.reference import Episode


class Pushing(Episode):
    def __init__(self, footprint, usual_volume, *arguments):
        super().__init__(*arguments)
        self.footprint, self.usual_volume = footprint, usual_volume
        self.pushes, self.owed, self.refilled_ns, self.barred = [], 0.0, self.now_ns, None

    def moved_by(self, shares, bps):
        return self.task.impact * shares * self.info.size_step * bps / 1e4 * self.arrival_mid

    def jump(self, shares):
        return self.moved_by(shares, sum(self.footprint.impacts))

    def push(self, time_ns, shares):
        self.pushes.append((time_ns, shares))

    def shift(self, time_ns):
        return self.side * sum(
            self.moved_by(shares, bps) * 0.5 ** ((time_ns - then_ns) / NS / half_life)
            for then_ns, shares in self.pushes
            for bps, half_life in zip(self.footprint.impacts, self.footprint.half_lives, strict=True)
        )

    def refill(self, time_ns):
        if not self.task.refill:
            return
        kept = 0.5 ** ((time_ns - self.refilled_ns) / NS / self.footprint.refill)
        missing = sum(self.used[price] for price in self.refilling())
        self.owed, self.refilled_ns = self.owed + (missing - self.owed) * (1 - kept), time_ns
        while self.refilling() and self.owed >= 0.5:
            price = max(self.refilling(), key=lambda price: self.side * price)
            back = min(self.used[price], math.floor(self.owed + 0.5))
            self.use(price, -back)
            self.owed -= back
        self.owed *= bool(self.refilling())

    def refilling(self):
        return [price for price in self.used if self.barred is None or self.worse(self.barred, price)]

    def bar_refill(self, time_ns, price):
        if price is not None or self.barred is not None:
            self.refill(time_ns)
        self.barred = price

    def levels_seen(self, side):
        levels = super().levels_seen(side)
        if side == self.side or not self.task.refill:
            return levels
        return [(price, size - self.used[price]) for price, size in levels if size > self.used[price]]

    def observation(self):
        row, task = super().observation(), self.task
        if not task.parent:
            return row
        step_end_ns = task.horizon_ns * min(self.decisions + 1, task.decisions) // task.decisions
        return [
            *row,
            (self.clock_ns - self.start_ns) / task.horizon_ns - 1 + self.unfilled / self.size,
            sum(order.shares for order in self.orders) / self.size,
            min(10_000, sum(size for size, _ in self.market_volume()) / self.size),
            step_end_ns / task.horizon_ns,
            task.quantity / self.usual_volume,
            self.side * self.shift(self.now_ns) / self.tick(self.i),
        ]

    def shifted_value(self):
        """The market's shares times our impact, which is averaged over up to 5 s at a time between our fills."""
        end_ns, value = self.start_ns + self.task.horizon_ns, 0
        edges = [self.start_ns, *(time_ns for time_ns, shares in self.pushes if shares), end_ns]
        for first_ns, last_ns in itertools.pairwise(edges):
            for from_ns, until_ns in itertools.pairwise([*range(first_ns, last_ns, 5 * NS), last_ns]):
                trades = self.market_volume(self.index(until_ns))[
                    len(self.market_volume(self.index(from_ns))) :
                ]
                value += sum(size for size, _ in trades) * self.mean_shift(from_ns, until_ns)
        return value

    def mean_shift(self, from_ns, until_ns):
        total = 0
        for bps, half_life in zip(self.footprint.impacts, self.footprint.half_lives, strict=True):
            decay = math.log(2) * (until_ns - from_ns) / NS / half_life
            mean = -math.expm1(-decay) / decay if decay else 1
            for then_ns, shares in self.pushes:
                if then_ns <= from_ns:
                    total += self.moved_by(shares, bps) * 0.5 ** ((from_ns - then_ns) / NS / half_life) * mean
        return self.side * total

    def figures(self):
        figures, filled = super().figures(), self.size - self.unfilled
        if self.task.parent:
            whole = self.market_volume(self.index(self.start_ns + self.task.horizon_ns))
            figures["participation"] = filled and filled / (
                filled + sum(size for size, _ in self.market_volume(self.i))
            )
            figures["vwap_slippage_bps"] = math.nan
            if self.done and whole:
                value = sum(size * price for size, price in whole) + self.shifted_value()
                vwap = value / sum(size for size, _ in whole)
                price = self.arrival_mid * (1 + self.side * self.shortfall_bps() / 1e4)
                figures["vwap_slippage_bps"] = self.side * (price / vwap - 1) * 1e4
        return figures
