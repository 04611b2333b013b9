"""Small policies, and a trader for each."""

import dataclasses

from lob_gym import Action, Market, Simulator, Synthetic, Task, View
from lob_gym.live import Instrument, LiveSettings, LiveTrader, Playbook
from lob_gym.sim.guards import Guard

START_NS = 1_800_000_000 * 10**9
MS = 10**6
SECOND = 10**9
DAY = Synthetic(seed=4, seconds=400).generate()


@dataclasses.dataclass
class Plays:
    """An agent that plays these actions in turn, and then keeps to the last. It keeps the rows that it was shown."""

    actions: tuple = (Action.JOIN,)
    name: str = "plays"
    seen: list = dataclasses.field(default_factory=list)

    def act(self, observations, context):
        self.seen.append((int(context.episodes[0]), observations[0].copy(), context))
        decision = context.task.decisions - context.task.decisions_left(observations[0, 0])
        return [self.actions[min(decision, len(self.actions) - 1)]]


def view_with(*guards, **settings):
    return View(**{"levels": 1, **settings}, guards=tuple(map(Guard.parse, guards)))


def trader_for(agent=None, view=None, task=None, executor=None, state=None, **settings):
    """A trader of a stock with a tick of a cent, by default for 100 shares in 30 s with ten decisions."""
    task = task or Task(size=100, decisions=10)
    instrument = Instrument.all_of(Simulator(Market(DAY, "all"), task))[0]
    playbook = Playbook(agent or Plays(), (view or view_with()).on(task), task)
    return LiveTrader(playbook, instrument, LiveSettings(**{"stale_after": 100, **settings}), executor, state)


def quote(trader, at_ns, bid=99.98, ask=100.02, size=500):
    """Show a book of one level, close the time stamp, and give the commands."""
    return trader.on_book(START_NS + at_ns, [(bid, size)], [(ask, size)]) + trader.on_time(START_NS + at_ns)


def started(*arguments, side="buy", **settings):
    """A trader that has just begun an order, and its first command."""
    trader = trader_for(*arguments, **settings)
    quote(trader, 0)
    (command,) = trader.start(START_NS, side)
    return trader, command


def terms(commands):
    return [(command.kind, command.price, command.size) for command in commands]
