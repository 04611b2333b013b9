"""Orders followed event by event: an episode played again slowly, and twins of real orders."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lob_gym.data import Tape
from lob_gym.data.layout import ADD
from lob_gym.errors import SettingError
from lob_gym.sim.guards import Guard
from lob_gym.sim.kernels import play
from lob_gym.sim.kernels.layout import IN_FLIGHT, LANE, MOMENT, UNBOUNDED
from lob_gym.sim.market import Records
from lob_gym.sim.simulator import Batch, Simulator
from lob_gym.sim.units import tape_record
from lob_gym.sim.view import View
from lob_gym.tasks.task import Queue, Task


@dataclass(frozen=True)
class Trace:
    tape: Tape
    """It ends at ``now_ns``."""
    task: Task
    sign: int
    start_ns: int
    now_ns: int
    actions: tuple[int, ...]
    """Those that were played before the episode ended."""
    moments: Records
    """Our order and fills at the start, and at each event, arrival and decision since, before any final crossing.

    The fields are ``time_ns``, ``resting``, ``price``, ``ahead``, ``unfilled``, ``held`` (back from a parent
    order's child), ``paid`` and ``passive``. Prices and
    sizes are the tape's integers, and prices are times the sign. ``ahead`` is -1 while the queue is deeper
    than the data shows. ``guard`` is the number of the guard that held at the latest check, from 1, or 0.
    """
    last: Records
    """The same now, after any final crossing, with the queue that the agent sees."""
    outcome: Records
    guards: tuple[Guard, ...] = ()
    rival: tuple[int, int] | None = None
    """Under reaction, the price and size of the order that has stepped ahead of ours, if one stands now."""

    @property
    def size(self) -> int:
        """Of the whole order, in the tape's integers."""
        return int(self.moments["unfilled"][0])


def trace(simulator: Simulator, episode: Records, actions: Sequence[int], view: View | None = None) -> Trace:
    """Play the one episode in ``episode`` for as long as ``actions`` last, under any guards of ``view``."""
    if len(episode) != 1:
        raise SettingError(f"a trace is of one episode, not {len(episode)}")
    batch, task = simulator.begin(episode, view), simulator.task
    lane = batch._lanes[0]
    tape, start_ns = simulator.market.tapes[lane["tape"]], int(lane["start_ns"])
    parts, played = [np.zeros(1, MOMENT)], []
    parts[0]["time_ns"], parts[0]["unfilled"] = start_ns, lane["unfilled"]
    for action in task.kind.check_actions(np.array(actions, np.int64), len(actions)).tolist():
        if lane["done"]:
            break
        played.append(action)
        now_ns, until_ns = int(lane["now_ns"]), start_ns + task.horizon_ns * len(played) // task.decisions
        # An event can lead to a message that is held back, and that to an arrival.
        most = 3 * (tape.count_until(until_ns) - tape.count_until(now_ns) + IN_FLIGHT)
        moments = np.zeros(most, MOMENT)
        arrays = batch._lanes, batch._guards, action, batch.outcomes, batch.agent_states, moments
        parts.append(moments[: play.step_traced(simulator.configs, *arrays)])
    now_ns, sign = int(lane["now_ns"]), int(lane["sign"])
    last = parts[-1][-1:].copy()
    for name in ("resting", "price", "ahead", "unfilled", "held", "passive", "paid"):
        last[name] = lane[name]
    moments = np.concatenate([*parts, last], dtype=MOMENT)
    moments["ahead"][moments["ahead"] >= UNBOUNDED // 2] = -1
    figures = moments[:-1], moments[-1], batch.outcomes[0], view.guards if view else ()
    rival = _rival(simulator.begin(episode, view), played) if task.reaction else None
    return Trace(tape.until(now_ns), task, sign, start_ns, now_ns, tuple(played), *figures, rival=rival)


def _rival(batch: Batch, actions: Sequence[int]) -> tuple[int, int] | None:
    """The rival that the agent sees after these actions."""
    for action in actions:
        batch.step([action])
    lane, size = batch._lanes[0], int(batch.agent_states["rival_size"][0])
    return (int(lane["sign"] * lane["rival_price"]), size) if size else None


def twin_fills(
    tape: Tape, adds: NDArray[np.int64], ends: NDArray[np.int64], queue: Queue
) -> NDArray[np.int64]:
    """Rest one share just before each event of ``adds``, until that of ``ends``: the event that fills it, or -1."""
    adds, ends = np.asarray(adds), np.asarray(ends)
    fit = adds.ndim == 1 and adds.shape == ends.shape and {adds.dtype.kind, ends.dtype.kind} == {"i"}
    if not (fit and ((adds > 0) & (adds <= ends) & (ends < len(tape))).all()):
        raise SettingError(f"each twin needs two event numbers, in order, from 1 to {len(tape) - 1}")
    if (tape.events["kind"][adds] != ADD).any() or not tape.events["side"][adds].all():
        raise SettingError("a twin must start at an event that adds an order")
    tapes = tape_record(tape, Task(size=tape.info.size_step, queue=queue, multiplier=1))
    fills = np.empty(len(adds), np.int64)
    play.follow_twins(tapes, np.zeros(1, LANE), adds.astype(np.int64), ends.astype(np.int64), fills)
    return fills
