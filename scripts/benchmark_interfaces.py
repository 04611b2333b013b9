"""Measures each interface's CPU time, and how it grows at ten times the events, days, decisions and horizon.

The data is synthetic, from a seed that nothing was tuned on. Each job runs once untimed, so kernels are compiled.
A job's docstring is its label in the table. The readers of files are measured by benchmark_data.py.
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
    """The data and the task's settings on which a job is timed."""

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
        terminated = env.step(Action.JOIN)[2]
        if terminated:
            env.reset()


def _make_vector_env(case: Case, lanes: int) -> Any:
    return HarnessVectorWrapper(gym.make_vec(ENV, num_envs=lanes, threads=1, **case.settings), HARNESS)


def vector(case: Case) -> None:
    """200 steps of 1,024 lanes, through a harness"""
    envs = _make_vector_env(case, 1024)
    envs.reset(seed=0)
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

    envs = SB3VecEnv(_make_vector_env(case, 64))
    envs.reset()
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


def measure_cpu_seconds(job: Callable[[Case], None], case: Case) -> float:
    began = time.process_time()
    job(case)
    return time.process_time() - began


def time_job(job: Callable[[Case], None]) -> str:
    """Time a job in every case, and return its row of the table."""
    warm_up = Case([dataclasses.replace(DAY, seed=1, seconds=4000)], _USUAL)
    try:
        job(warm_up)
    except (ModuleNotFoundError, MissingExtraError) as error:
        return f"| {job.__doc__} | skipped: {error} |"
    usual_seconds, *other_seconds = (measure_cpu_seconds(job, case) for case in CASES.values())
    ratios = " | ".join(f"{seconds / usual_seconds:.1f}×" for seconds in other_seconds)
    return f"| {job.__doc__} | {usual_seconds:.2f} s | {ratios} |"


def time_start_ups(scratch: str) -> Iterator[str]:
    """Yield a table row for each command: its wall time with empty caches, and then with what that run left there."""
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
            folder = tempfile.mkdtemp(dir=scratch)
            began = time.perf_counter()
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
        headings = " | ".join(f"{TIMES}× {name}" for name in CASES if name != "usual")
        print(f"| | Usual | {headings} |")
        print("|---" * (1 + len(CASES)) + "|")
        for job in JOBS:
            if not only or job.__name__ in only:
                print(time_job(job), flush=True)
        if not only or "start" in only:
            print("\n| | Nothing compiled | Compiled |\n|---|---|---|", *time_start_ups(scratch), sep="\n")


if __name__ == "__main__":
    typer.run(main)
