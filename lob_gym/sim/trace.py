"""Orders followed event by event: an episode that is played again slowly, and twins of real orders."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.layout import ADD
from lob_gym.errors import SettingError
from lob_gym.sim.guards import Guard
from lob_gym.sim.kernels import tracing
from lob_gym.sim.kernels.layout import MOMENT, SENT, UNBOUNDED
from lob_gym.sim.kernels.state import LANE
from lob_gym.sim.market import Records
from lob_gym.sim.simulator import Batch, Simulator
from lob_gym.sim.sizing import task_on
from lob_gym.sim.units import tape_record
from lob_gym.sim.view import View
from lob_gym.tasks.task import IN_FLIGHT, Queue, Task


@dataclass(frozen=True)
class Trace:
    """One episode, up to some decision, in the detail that a picture needs.

    Attributes:
        tape: The episode's tape, cut at what the trader has heard of.
        task: The task that was played.
        sign: 1 for a buy, and -1 for a sell.
        start_ns: When the episode began.
        now_ns: How far it has been played.
        actions: Those that were played before the episode ended.
        moments: Our order and fills at the start, and at each event, arrival and decision since, before any final
            crossing. The fields are ``time_ns``, ``resting``, ``price``, ``ahead``, ``unfilled``, ``held`` (the part
            of that which is in no order), ``paid``, ``passive`` and ``guard``. Prices and sizes are the tape's
            integers, and prices are times the sign. ``ahead`` is -1 while the queue is deeper than the data shows.
            ``guard`` is the number of the guard that held at the latest check, from 1, or 0. ``other_prices`` and
            ``other_shares`` are of a ladder's rungs. For a market maker the order is its bid, the first of the others
            is its ask, and there are ``ask_guard``, ``bought``, ``sold`` and ``fees`` too.
        last: The same fields now, after any final crossing, with the queue that the agent sees.
        outcome: That of the latest step.
        messages: Each that was sent to the exchange, with its ``sent_ns``, ``due_ns``, signed ``limit``, and
            ``quantity``, which includes what has filled. A limit of 2**60 crosses, and one of -2**60 cancels.
        guards: Those under which it was played.
        rival: Under reaction, the price and size of the order that has stepped ahead of ours, if one stands now.
    """

    tape: Tape
    task: Task
    sign: int
    start_ns: int
    now_ns: int
    actions: tuple[int, ...]
    moments: Records
    last: Records
    outcome: Records
    messages: Records
    guards: tuple[Guard, ...] = ()
    rival: tuple[int, int] | None = None

    @property
    def size(self) -> int:
        """The size of the whole order, in the tape's integers."""
        return int(self.moments["unfilled"][0])


def trace(simulator: Simulator, episode: Records, actions: Sequence[int], view: View | None = None) -> Trace:
    """Play the one episode in ``episode`` for as long as ``actions`` last, under any guards of ``view``."""
    if len(episode) != 1:
        raise SettingError(f"a trace is of one episode, not {len(episode)}")
    batch = simulator.begin(episode, view)
    trader = batch.traders[0]
    tape = simulator.market.tapes[episode["tape"][0]]
    first_moment = np.zeros(1, MOMENT)
    first_moment["time_ns"] = trader["start_ns"]
    first_moment["unfilled"] = trader["size"]
    parts = [first_moment]
    messages = [np.zeros(0, SENT)]
    played = []
    for action in simulator.task.kind.check_actions(np.array(actions, np.int64), len(actions)).tolist():
        if trader["done"]:
            break
        played.append(action)
        step_moments, step_messages = _step_traced(batch, tape, action)
        parts.append(step_moments)
        messages.append(step_messages)
    moments = np.concatenate([*parts, _moment_now(batch, parts[-1][-1:])], dtype=MOMENT)
    moments["ahead"][moments["ahead"] >= UNBOUNDED // 2] = -1
    now_ns = int(trader["now_ns"])
    return Trace(
        tape=tape.until(now_ns),
        task=task_on(simulator.market, tape, simulator.task),
        sign=int(trader["sign"]),
        start_ns=int(trader["start_ns"]),
        now_ns=max(now_ns, int(trader["start_ns"])),
        actions=tuple(played),
        moments=moments[:-1],
        last=moments[-1],
        outcome=batch.outcomes[0],
        messages=np.concatenate(messages, dtype=SENT),
        guards=view.guards if view else (),
        rival=_rival_after(simulator.begin(episode, view), played) if simulator.task.reaction else None,
    )


def _step_traced(batch: Batch, tape: Tape, action: int) -> tuple[Records, Records]:
    """Step a batch of one lane, and give that step's moments and messages."""
    trader = batch.traders[0]
    event_count = tape.count_until(int(trader["step_known_ns"])) - tape.count_until(int(trader["now_ns"]))
    # An event can lead to a message that is held back, and that to an arrival.
    moments = np.zeros(3 * len(trader["orders"]) * (event_count + IN_FLIGHT), MOMENT)
    messages = np.zeros(2 * len(moments), SENT)
    trader["sent_log"] = messages.ctypes.data
    count = tracing.step_traced(
        batch.simulator.configs, batch.records, batch.guard_states, action, batch.outcomes, moments
    )
    sent_count = (trader["sent_log"] - messages.ctypes.data) // SENT.itemsize
    return moments[:count], messages[:sent_count]


def _moment_now(batch: Batch, latest: Records) -> Records:
    """Bring a copy of the latest moment up to date with the one lane of a batch."""
    trader = batch.traders[0]
    order = trader["orders"][0]
    moment = latest.copy()
    moment["resting"] = order["resting"]
    moment["price"] = order["price"]
    moment["ahead"] = order["place"]["ahead"]
    moment["unfilled"] = trader["size"] - trader["account"]["filled"]
    moment["held"] = moment["unfilled"] - (order["quantity"] - order["filled"])
    others = trader["orders"][1:]
    moment["other_prices"][0, : len(others)] = others["price"]
    moment["other_shares"][0, : len(others)] = others["resting"] * (others["quantity"] - others["filled"])
    if batch.simulator.task.quoting:
        moment["bought"] = order["filled"]
        moment["sold"] = others[0]["filled"]
    moment["passive"] = trader["account"]["passive"]
    moment["paid"] = trader["account"]["paid"]
    return moment


def _rival_after(batch: Batch, actions: Sequence[int]) -> tuple[int, int] | None:
    """Play these actions, and give the price and size of the rival that the agent then sees."""
    for action in actions:
        batch.step([action])
    state = batch.agent_states[0]
    size = int(state["rival"][0]["size"])
    if not size:
        return None
    side = batch.records[0]["book"]["sides"][0]
    return int(state["sign"] * side["rival"]["standing"]["price"]), size


def twin_fills(
    tape: Tape, adds: NDArray[np.int64], ends: NDArray[np.int64], queue: Queue
) -> NDArray[np.int64]:
    """Rest one share from just before each event of ``adds`` to that of ``ends``. Give what fills it, or -1."""
    adds = np.asarray(adds)
    ends = np.asarray(ends)
    are_pairs = adds.ndim == 1 and adds.shape == ends.shape and {adds.dtype.kind, ends.dtype.kind} == {"i"}
    if not (are_pairs and ((adds > 0) & (adds <= ends) & (ends < len(tape))).all()):
        raise SettingError(f"each twin needs two event numbers, in order, from 1 to {len(tape) - 1}")
    if (tape.events["kind"][adds] != ADD).any() or not tape.events["side"][adds].all():
        raise SettingError("a twin must start at an event that adds an order")
    tapes = tape_record(tape, Task(size=tape.info.size_step, queue=queue, multiplier=1))
    fills = np.empty(len(adds), np.int64)
    tracing.follow_twins(tapes, np.zeros(1, LANE), adds.astype(np.int64), ends.astype(np.int64), fills)
    return fills
