"""CPU time through each interface, and how it grows at ten times the events, days, decisions and horizon.

The data is synthetic, from a seed that nothing was tuned on. Each job runs once untimed, so kernels are compiled.
Readers are in benchmark_data.py.
"""

import dataclasses
import datetime
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer

import lob_gym
from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper, evaluate, evolve
from harness_factory.paper import paper_trade
from lob_gym import Action, Market, Simulator, Synthetic, Task
from lob_gym.errors import MissingExtraError
from lob_gym.evaluation import spread_episodes
from lob_gym.evaluation.footprint import check_footprint
from lob_gym.evaluation.reaction import inside_quotes
from lob_gym.evaluation.twins import validate

ENV = "LOBExecution-v0"
DAY = Synthetic(seed=77)
HARNESS = Harness(book_levels=3, features=("IMBALANCE", "TRADE_FLOW"))
TIMES = 10


@dataclasses.dataclass(frozen=True)
class Case:
    data: list[Synthetic]
    task: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        return {"data": self.data, **self.task}


_USUAL = {"decisions": 10, "horizon": 30.0}
_DATES = (str(datetime.date(2000, 1, 3) + datetime.timedelta(day)) for day in range(TIMES))
CASES = {
    "usual": Case([DAY], _USUAL),
    "events": Case([dataclasses.replace(DAY, rate=TIMES * DAY.rate)], _USUAL),
    "days": Case([Synthetic(seed=DAY.seed + k, date=date) for k, date in enumerate(_DATES)], _USUAL),
    "decisions": Case([DAY], _USUAL | {"decisions": 10 * TIMES}),
    "horizon": Case([DAY], _USUAL | {"horizon": 30.0 * TIMES}),
}


def single(case: Case) -> None:
    """20,000 steps of one environment, through a harness"""
    env = HarnessWrapper(gym.make(ENV, **case.settings), HARNESS)
    env.reset(seed=0)
    for _ in range(20_000):
        if env.step(Action.JOIN)[2]:
            env.reset()


def _vector(case: Case, lanes: int) -> Any:
    return HarnessVectorWrapper(gym.make_vec(ENV, num_envs=lanes, threads=1, **case.settings), HARNESS)


def vector(case: Case) -> None:
    """200 steps of 1,024 lanes, through a harness"""
    (envs := _vector(case, 1024)).reset(seed=0)
    for _ in range(200):
        envs.step(np.zeros(1024, np.int64))


def pettingzoo(case: Case) -> None:
    """3,000 steps of four traders in one book"""
    env = lob_gym.parallel_env(4, **case.settings)
    for step in range(3_000):
        if not env.agents:
            env.reset(seed=step)
        env.step(dict.fromkeys(env.agents, Action.JOIN))


def batch(case: Case) -> None:
    """Every constant action on 10,000 episodes"""
    simulator = Simulator(Market(case.data), Task(**case.task))
    simulator.counterfactuals(spread_episodes(simulator, 5_000))


def sb3(case: Case) -> None:
    """1,000 steps of 64 lanes through `SB3VecEnv`, with infos"""
    from baselines.sb3.vec_env import SB3VecEnv

    (envs := SB3VecEnv(_vector(case, 64))).reset()
    for _ in range(1_000):
        envs.step(np.zeros(64, np.int64))


def evaluation(case: Case) -> None:
    """`evaluate` of a rule"""
    evaluate(["imbalance"], case.data, task=case.task, harness=HARNESS)


def generation(case: Case) -> None:
    """`evolve` with no mutation: one generation, and the test"""
    with tempfile.TemporaryDirectory() as folder:
        evolve(data=case.data, task=case.task, budget={"generations": 0}, out=folder)


def validation(case: Case) -> None:
    """`validate`"""
    for check in (validate, inside_quotes, check_footprint):
        check(case.data)


def paper(case: Case) -> None:
    """`paper` with a constant action"""
    paper_trade(None, case.data, agent="constant:JOIN", task=case.task)


JOBS = (single, vector, pettingzoo, batch, sb3, evaluation, generation, validation, paper)


def seconds_of(job: Callable[[Case], None], case: Case) -> float:
    began = time.process_time()
    job(case)
    return time.process_time() - began


def start_ups(scratch: str) -> Iterator[str]:
    """Seconds on the clock of new processes, with empty caches and then with what the first run left in them."""
    step = (
        "import gymnasium, lob_gym; env = gymnasium.make('LOBPlacement-v0'); env.reset(seed=0); env.step(0)"
    )
    steps = f"{step}\nfor k in range(5000): env.reset(); env.step(k % 8)"
    cli = ["-m", "harness_factory.cli"]
    for name, arguments in (
        ("Start Python, make an environment and step", ["-c", step]),
        ("The same, and then 5,000 episodes of every action in turn", ["-c", steps]),
        ("`lob-gym evolve`", [*cli, "evolve"]),
        ("`lob-gym evolve --agent ridge`", [*cli, "evolve", "--agent", "ridge"]),
        ("`lob-gym mcp`, until it reads its input", [*cli, "mcp", "--log", "log"]),
    ):
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "LOB_GYM_CACHE"), tempfile.mkdtemp(dir=scratch))
        seconds = []
        for _ in range(2):
            began, folder = time.perf_counter(), tempfile.mkdtemp(dir=scratch)
            options: dict[str, Any] = {"env": os.environ | caches, "cwd": folder, "stdin": subprocess.DEVNULL}
            subprocess.run([sys.executable, *arguments], capture_output=True, check=True, **options)
            seconds.append(time.perf_counter() - began)
        yield f"| {name} | {seconds[0]:.1f} s | {seconds[1]:.1f} s |"


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Jobs to run, or `start`. Default: all.")] = None,
) -> None:
    """Print a Markdown table: each job's CPU time in the usual case, and its ratio to that in the others."""
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(LOB_GYM_CACHE=scratch, LOB_GYM_STATE=scratch)
        for source in itertools.chain(*(case.data for case in CASES.values())):
            source.open()
        print(f"| | Usual | {' | '.join(f'{TIMES}× {name}' for name in list(CASES)[1:])} |\n{'|---' * 6}|")
        for job in (job for job in JOBS if job.__name__ in (only or [job.__name__])):
            try:
                job(Case([dataclasses.replace(DAY, seed=1, seconds=4000)], _USUAL))
            except (ModuleNotFoundError, MissingExtraError) as error:
                print(f"| {job.__doc__} | skipped: {error} |")
                continue
            usual, *others = (seconds_of(job, case) for case in CASES.values())
            print(
                f"| {job.__doc__} | {usual:.2f} s | {' | '.join(f'{one / usual:.1f}×' for one in others)} |",
                flush=True,
            )
        if not only or "start" in only:
            print("\n| | Nothing compiled | Compiled |\n|---|---|---|", *start_ups(scratch), sep="\n")


if __name__ == "__main__":
    typer.run(main)
