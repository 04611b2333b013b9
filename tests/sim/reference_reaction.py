"""The reference simulator under reaction, given a table of answers."""

import math
from collections import Counter
from dataclasses import dataclass

from lob_gym.data.layout import EXECUTE, NS
from tests.sim.reference import Episode, is_valid
from tests.sim.reference_latency import splitmix

QUIET, MOVING, CONTESTED = range(3)


@dataclass
class Rival:
    price: int
    size: int
    from_ns: int
    until_ns: int


class Reacting(Episode):
    def __init__(self, answers, *arguments):
        super().__init__(*arguments)
        self.answers, self.rivals, self.fade = answers, [], None

    def latest(self, time_ns):
        return next((rival for rival in reversed(self.rivals) if rival.from_ns <= time_ns), None)

    def standing(self, time_ns, i):
        rival = self.latest(time_ns)
        if rival and time_ns < rival.until_ns and self.worse(rival.price, self.touch(i)[-self.side]):
            return rival
        return None

    def best(self, time_ns=None):
        rival = self.standing(self.now_ns if time_ns is None else time_ns, self.i)
        return rival.price if rival and self.worse(super().best(), rival.price) else super().best()

    def levels_seen(self, side):
        levels = Counter(dict(super().levels_seen(side)))
        if side == self.side and (rival := self.standing(self.now_ns, self.i)):
            levels[rival.price] += rival.size
        return sorted(levels.items(), reverse=side > 0)

    def ahead_seen(self):
        rival = self.standing(self.now_ns, self.i)
        return self.order.ahead + (rival.size if rival and rival.price == self.order.price else 0)

    def diverted(self, shares):
        time_ns, kind, _, _, price, _ = self.events[self.i]
        if self.fade and kind == EXECUTE and self.worse(price, self.order.price):
            bettered, until_ns = self.fade
            if time_ns <= until_ns and not self.worse(price, bettered):
                return shares
        rival = self.standing(time_ns - 1, self.i - 1)
        if not rival or self.worse(rival.price, self.order.price):
            return 0
        taken = min(shares, rival.size)
        rival.size -= taken
        if not rival.size:
            rival.until_ns = time_ns - 1
        return taken

    def pace(self, time_ns):
        if self.best(time_ns) != super().best():
            return CONTESTED if time_ns - self.latest(time_ns).from_ns < NS else QUIET
        for i in range(self.i, 0, -1):
            if time_ns - self.events[i][0] >= NS or not any(map(is_valid, self.books[:i])):
                break
            before, after = (self.touch(j)[self.side] for j in (i - 1, i))
            if before != after:
                return CONTESTED if self.worse(before, after) else MOVING
        rival = self.latest(time_ns)
        return MOVING if rival and 0 <= time_ns - rival.until_ns < NS else QUIET

    def arrive(self, limit, time_ns, inside, held):
        old = self.order
        super().arrive(limit, time_ns, inside, held)
        best, far = self.best(time_ns), self.touch(self.i)[-self.side]
        if self.order in (None, old) or not (inside and self.worse(best, limit) and self.worse(limit, far)):
            return
        free = max(0, (far - limit) // (self.moved(limit, 1) - limit) - 1)
        state = 6 * min(free.bit_length(), 7) + 2 * self.pace(time_ns) + (limit != self.moved(best, 1))
        luck = splitmix(splitmix(splitmix(self.start_ns) ^ self.events[self.i][0]) ^ self.side * limit)
        answer = self.answers[state, luck % self.answers.shape[1]]
        self.fade = (super().best(), time_ns + 3 * NS) if answer["fades"] else None
        prices = [self.moved(limit, 1 + ticks) for ticks in range(answer["ticks"])]
        prices = [price for price in prices if self.worse(price, far)]
        from_ns = time_ns + int(answer["delay_ns"])
        if not prices or any(
            time_ns < rival.from_ns <= from_ns and self.worse(limit, rival.price) for rival in self.rivals
        ):
            return
        self.rivals = [rival for rival in self.rivals if rival.from_ns <= time_ns]
        size = max(1, math.floor(answer["lots"] * self.info.lot + 0.5))
        self.rivals.append(Rival(prices[-1], size, from_ns, from_ns + int(answer["life_ns"])))
