"""Starts benchmark_peer.py under hftbacktest's interpreter, and hands it a tape and episodes."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lob_gym import Action, Market, Simulator, Tape, Task
from lob_gym.data.layout import NS, PRICE
from lob_gym.sim import Records
from lob_gym.sim.guards import MESSAGE_GAP_NS

TICKS_INSIDE = {Action.IMPROVE: 1, Action.JOIN: 0, Action.BEHIND_1: -1, Action.BEHIND_2: -2}
"""The actions that both simulators play, each with its price in ticks inside the best on our side."""
PASSES = 6


@dataclass
class Peer:
    """A process that runs hftbacktest on one tape.

    Attributes:
        process: The process, which reads jobs and writes replies as lines of JSON.
        simulator: Our simulator, on the same tape.
        passes: The episodes. hftbacktest only goes forward in time, so those of one pass follow one another.
    """

    process: "subprocess.Popen[str]"
    simulator: Simulator
    passes: list[Records]

    def play(self, action: Action, guard: float = 0.0) -> Any:
        """Play every pass, and return the reply. If ``guard`` is not 0, orders cross at an imbalance above it."""
        return self._ask(self.simulator.task, self.passes, action, guard=guard)

    def play_repegged(self, action: Action, task: Task, passes: list[Records]) -> Any:
        """Play orders that follow the touch: at each of a task's decisions or, if it has only one, as a guard does."""
        watches = task.decisions == 1
        gap_ns = MESSAGE_GAP_NS if watches else task.horizon_ns // task.decisions
        return self._ask(task, passes, action, gap_ns=gap_ns, watches=watches, amends=task.amend)

    def _ask(self, task: Task, passes: list[Records], action: Action, **rule: float) -> Any:
        job = {
            "passes": [(part["start_ns"].tolist(), int(part[0]["sign"])) for part in passes],
            "inside": TICKS_INSIDE[action],
            "size": task.size,
            "horizon_ns": task.horizon_ns,
            "latency_ns": task.latency_ns,
            "feed_latency_ns": int(task.feed_delays.values_ns[0]),
            **rule,
        }
        assert self.process.stdin and self.process.stdout
        print(json.dumps(job), file=self.process.stdin, flush=True)
        reply = self.process.stdout.readline()
        if not reply:
            raise SystemExit("the peer stopped: does --peer name a Python that has hftbacktest?")
        return json.loads(reply)


@contextlib.contextmanager
def peer_on(tape: Tape, python: Path, folder: Path) -> Iterator[Peer]:
    """Run hftbacktest on a tape, under the interpreter ``python``. The tape is handed over in ``folder``."""
    tape_file = folder / "tape.npz"
    _save_in_ticks(tape, tape_file)
    simulator = Simulator(Market(tape, "all"))
    passes = plan_passes(simulator, NS // 100)
    command = [python, Path(__file__).with_name("benchmark_peer.py"), tape_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Peer(process, simulator, passes)


def _save_in_ticks(tape: Tape, path: Path) -> None:
    messages = tape.messages()
    book = tape.book.astype(np.int64)
    book[..., PRICE] //= tape.info.tick
    np.savez(
        path,
        times=messages.time.astype(np.int64),
        kinds=messages.kind.astype(np.int64),
        sizes=messages.size.astype(np.int64),
        ticks=(messages.price // tape.info.tick).astype(np.int64),
        sides=messages.side.astype(np.int64),
        book=book,
    )


def plan_passes(simulator: Simulator, pause_ns: int) -> list[Records]:
    """Fill the tape with episodes a pause apart, several times. The passes are staggered, and buy and sell in turn."""
    period_ns = simulator.task.horizon_ns + pause_ns
    passes = []
    for number in range(PASSES):
        first_ns = NS + number * period_ns // PASSES
        episodes = simulator.episodes_at(np.arange(first_ns, simulator.positions, period_ns))
        episodes["sign"] = 1 if number % 2 == 0 else -1
        passes.append(episodes)
    return passes
