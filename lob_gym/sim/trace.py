"""An episode played again slowly, to see what happened between its decisions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lob_gym.data import Tape
from lob_gym.sim import kernels
from lob_gym.sim.layout import MOMENT
from lob_gym.sim.market import Records
from lob_gym.sim.simulator import Simulator, checked_actions
from lob_gym.sim.task import Action, Task


@dataclass(frozen=True)
class Trace:
    tape: Tape
    """It ends at ``now_ns``."""
    task: Task
    sign: int
    start_ns: int
    now_ns: int
    actions: tuple[Action, ...]
    """Those that were played before the episode ended."""
    moments: Records
    """``MOMENT`` rows: the start, and each event, arrival and decision since, before any final crossing."""
    lane: Records
    outcome: Records


def trace(simulator: Simulator, episode: Records, actions: Sequence[int]) -> Trace:
    """Play the one episode in ``episode`` for as long as ``actions`` last."""
    batch, task = simulator.begin(episode), simulator.task
    lane = batch.lanes[0]
    tape, start_ns = simulator.market.tapes[lane["tape"]], int(lane["start_ns"])
    parts, played = [np.zeros(1, MOMENT)], []
    parts[0]["time_ns"], parts[0]["unfilled"] = start_ns, task.size
    for action in checked_actions(np.array(actions, np.int64), len(actions)).tolist():
        if lane["done"]:
            break
        played.append(Action(action))
        now_ns, until_ns = int(lane["now_ns"]), start_ns + task.horizon_ns * len(played) // task.decisions
        arrivals = np.append(lane["arrives_ns"], now_ns + task.latency_ns)
        events = tape.events["time"][tape.count_until(now_ns) : tape.count_until(until_ns)]
        times = np.unique(np.concatenate([events, arrivals, [until_ns]]))
        times = times[(times >= now_ns) & (times <= until_ns)]
        parts.append(np.zeros(len(times), MOMENT))
        parts[-1]["time_ns"] = times
        kernels.step_traced(simulator.worlds, batch.lanes, action, batch.outcomes, parts[-1])
    now_ns, moments = int(lane["now_ns"]), np.concatenate(parts, dtype=MOMENT)
    sign = int(lane["sign"])
    return Trace(
        tape.until(now_ns), task, sign, start_ns, now_ns, tuple(played), moments, lane, batch.outcomes[0]
    )
