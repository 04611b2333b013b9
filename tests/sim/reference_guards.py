"""The reference simulator under guards. It checks at every time stamp, and skips nothing."""

import math

import numpy as np

from lob_gym import Quantity
from lob_gym.tasks.parent_order import PARENT_ORDER
from lob_gym.tasks.slots import OWN_NAMES
from tests.sim.reference import Episode
from tests.sim.reference_reaction import Reacting

MOST_IN_FLIGHT = 16


class Guarding:
    """``market(operand, time_ns, side, stall_ns)`` gives the value of a feature or an expression."""

    def __init__(self, guards, gap_ns, market, *arguments):
        super().__init__(*arguments)
        self.guards, self.gap_ns, self.market = guards, gap_ns, market
        self.thoughts, self.latest_action, self.last_sent = [], "HOLD", (None, 0)
        self.holding, self.overridden, self.retry_ns = None, False, math.inf
        self.sent_ns, self.fires = [], [0] * 4

    def holds(self, condition):
        name = condition.operand.lower()
        if name == "time_left":
            value = 1 - (self.clock_ns - self.start_ns) / self.task.horizon_ns
        elif name in OWN_NAMES:
            value = self.observation()[OWN_NAMES.index(name)]
        elif name in PARENT_ORDER.slot_names:
            value = self.observation()[PARENT_ORDER.slot_names.index(name) - len(PARENT_ORDER.slot_names)]
        else:
            stall_ns = self.network.stall(self.now_ns, self.clock_ns, self.i)
            value = self.market(condition.operand, self.now_ns, self.side, stall_ns)
        value, threshold = np.float32(value), np.float32(condition.threshold)
        return value > threshold if condition.above else value < threshold

    @property
    def finished(self):
        return not self.unfilled or self.last_sent == (self.side * math.inf, 0)

    def wanted(self, holding):
        """The limit, whether it is inside the spread, and the shares held back."""
        name, held = self.latest_action, self.latest_held
        if holding is not None:
            guard = self.guards[holding]
            name = name if guard.action == "REPEG" else guard.action
            held = self.guards_held[holding] if guard.quantity else held
        if name == "HOLD":
            return self.last_sent[0], False, self.last_sent[1]
        return *self.priced(name), held * (name != "CANCEL")

    def send(self, limit, inside, held):
        self.request(self.clock_ns, limit, inside, held)
        self.last_sent = limit, held

    def check(self):
        self.retry_ns = math.inf
        if self.finished:
            self.thoughts = []
            return
        holding = next((k for k, one in enumerate(self.guards) if all(map(self.holds, one.conditions))), None)
        if holding not in (None, self.holding):
            self.fires[holding] += 1
        self.holding, self.overridden = holding, self.overridden or holding is not None
        while self.thoughts and self.thoughts[0][0] <= self.clock_ns:
            _, self.latest_action, self.latest_held, message = self.thoughts.pop(0)
            if holding is None and not self.finished:
                self.send(*message)
                self.overridden = False
        if not self.overridden:
            return
        limit, inside, held = self.wanted(holding)
        if (limit, held) != self.last_sent:
            limited = (limit, held) != (self.side * math.inf, 0)
            if limited and len(self.messages) >= MOST_IN_FLIGHT:
                self.retry_ns = self.network.received(self.messages[0][0])
                return
            if limited and self.sent_ns and self.clock_ns < self.sent_ns[-1] + self.gap_ns:
                self.retry_ns = self.sent_ns[-1] + self.gap_ns
                return
            self.send(limit, inside, held)
            self.sent_ns.append(self.clock_ns)
        self.overridden = holding is not None

    def play(self, action, delay_ns):
        name, held = self.child_of(action)
        if not self.decisions:
            self.latest_held = held and self.size
        self.guards_held = [one.quantity and self.held_by(Quantity[one.quantity]) for one in self.guards]
        if name != "HOLD":
            message = *self.priced(name), held * (name != "CANCEL")
            self.thoughts.append((self.clock_ns + delay_ns, name, held, message))
        self.decisions += 1
        until_ns = self.start_ns + self.task.horizon_ns * self.decisions // self.task.decisions
        # At the tape's start, the first quote may not have been heard by the step's end.
        while self.clock_ns <= until_ns:
            self.check()
            due_ns = min(self.retry_ns, self.thoughts[0][0] if self.thoughts else math.inf)
            stamp_ns = self.events[self.i + 1][0] if self.i + 1 < len(self.events) else math.inf
            heard_ns = self.network.received(stamp_ns) if stamp_ns < math.inf else math.inf
            if min(heard_ns, due_ns) > until_ns:
                break
            self.hear(stamp_ns if heard_ns <= due_ns else self.network.known(due_ns))
            self.clock_ns = max(self.clock_ns, min(heard_ns, due_ns))
        self.end_step()

    def figures(self):
        fires = {f"fires_{k + 1}": count for k, count in enumerate(self.fires)}
        return super().figures() | fires | {"guard_messages": len(self.sent_ns)}


class Guarded(Guarding, Episode):
    pass


class GuardedAndReacting(Guarding, Reacting):
    pass
