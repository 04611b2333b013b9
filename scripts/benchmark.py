"""Measures speed and fills against hftbacktest, CartPole and the exchange's own record.

Speeds are given as ratios within one run. A rate on one thread is per second of CPU time. Rates that are compared
are timed in turn, and each keeps its best round. Threads, start-up and loading are timed by the wall clock, so they
need an idle machine.
"""

import functools
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import numpy as np
import typer
from benchmark_data import csv_pair, first_load, lengthened, long_load, private_cache
from benchmark_driver import TICKS_INSIDE, Peer, peer_on, plan_passes

from harness_factory import Harness, HarnessVectorWrapper, HarnessWrapper
from lob_gym import Action, DataError, Dataset, LobGymError, ParentAction, Tape, load_tape
from lob_gym.data.cache import cached_tape, entry_path
from lob_gym.data.layout import NS
from lob_gym.data.readers.lobster.pairs import LobsterPair
from lob_gym.evaluation.pegs import REPEGGED
from lob_gym.evaluation.twins import validate_tape
from lob_gym.sim import BUILT_IN

ENV = "LOBPlacement-v0"
REPEG_SETTINGS: dict[str, dict[str, Any]] = {
    "by a guard": {"latency": 0.003, "feed_latency": 0.005},
    "every 100 ms": {"latency": 0.02, "feed_latency": 0.03, "decisions": 300},
    "every 200 ms by cancelling": {"latency": 0.02, "feed_latency": 0.03, "decisions": 150, "amend": False},
}
"""hftbacktest amends an order only once its last message is answered, so each round trip is shorter than the gap."""
LANES = 4096
WORKERS = 3
LONG_TAPE = "long"
"""The long tape's key in the cache."""
EVERYTHING = f"""
OBSERVE BOOK_LEVELS 10 LOOKBACK 100 RAW_EVENTS
AUGMENT {" ".join(BUILT_IN)}
DECIDE DIRECT
CONSTRAIN OFFSETS [0, 1, 2, 4, IMPROVE, MID, CROSS, HOLD] FALLBACK 0
FEEDBACK HISTORY 50 REWARD FILL_RATIO TIME_TO_FILL SIGNED_MARKOUT
"""
GUARD_IMBALANCE = 0.7
Rate = Callable[[], float]
"""A function that does some work, and returns how much of it was done in a second."""


def report(measure: str, figure: str, target: str = "", met: bool = True) -> None:
    """Print a row of the table. A measure with no target has an empty last cell."""
    status = "met" if met else "MISSED"
    verdict = f"{target}: {status}" if target else ""
    print(f"| {measure} | {figure} | {verdict} |", flush=True)


def report_ratio(measure: str, ours: float, theirs: float, least: float) -> None:
    """Print our rate as a multiple of another, with the least multiple that meets the target."""
    figure = f"{ours / theirs:.2f}× ({ours:,.0f} against {theirs:,.0f} a second)"
    report(measure, figure, f"≥ {least:g}×", ours >= least * theirs)


def rate(
    work: Callable[[], object], count: int, calls: int, clock: Callable[[], float] = time.process_time
) -> Rate:
    """Make a function that measures how fast some work is done.

    Args:
        work: What is timed.
        count: The episodes or steps in one call of it.
        calls: How many calls are timed. As many go before them untimed, to warm the processor's caches.
        clock: Gives the time in seconds.
    """

    def measure() -> float:
        for _ in range(calls):
            work()
        began = clock()
        for _ in range(calls):
            work()
        return count * calls / (clock() - began)

    return measure


def best_of(rounds: int, *rates: Rate) -> list[float]:
    """Measure the rates in turn, for some rounds, and return the highest value of each."""
    best: list[float] = np.max([[measure() for measure in rates] for _ in range(rounds)], axis=0).tolist()
    return best


def stepper(
    tape: Tape,
    threads: int = 1,
    harness: Harness | None = None,
    lanes: int = LANES,
    env: str = ENV,
    action: int = Action.JOIN,
    **task: Any,
) -> Callable[[], object]:
    """Make a function that steps a vector environment once. By default, a step is a whole episode in each lane."""
    envs = gym.make_vec(env, num_envs=lanes, data=tape, split="all", threads=threads, **task)
    if harness:
        envs = HarnessVectorWrapper(envs, harness)
    envs.reset(seed=0)
    actions = np.full(lanes, action)
    for _ in range(60 if harness else 10):  # fills the histories, and maps the tape's pages
        envs.step(actions)
    return lambda: envs.step(actions)


def compare_first_fills(peer: Peer, name: str) -> None:
    """Count the orders whose first fill comes at the same time here as in hftbacktest, or in neither."""
    episodes = np.concatenate(peer.passes)
    task = peer.simulator.task
    same = 0
    filled = 0
    for action in TICKS_INSIDE:
        outcomes = peer.simulator.play(episodes, action)
        reply = peer.play(action)
        our_fills_ns = np.where(outcomes["passive_filled"] > 0, outcomes["first_fill_ns"], -1)
        took_on_arrival = outcomes["passive_filled"] + outcomes["at_deadline"] < task.quantity
        our_fills_ns = np.where(took_on_arrival, episodes["start_ns"] + task.latency_ns, our_fills_ns)
        same += int((our_fills_ns == reply["fills_ns"]).sum())
        filled += int((our_fills_ns >= 0).sum())
    count = len(episodes) * len(TICKS_INSIDE)
    measure = f"first fill at the same nanosecond as hftbacktest {reply['version']}, {name}"
    report(measure, f"{same:,} of {count:,} orders ({filled:,} fill)", "100%", same == count)


def compare_repegged_fills(peer: Peer, name: str) -> None:
    """Do the same for orders that follow the touch, with a feed that is late too."""
    for rule, settings in REPEG_SETTINGS.items():
        simulator = peer.simulator.but(**settings)
        task = simulator.task
        view = REPEGGED.view if task.decisions == 1 else None
        passes = plan_passes(simulator, NS)
        episodes = np.concatenate(passes)
        same = 0
        filled = 0
        for action in TICKS_INSIDE:
            fills = simulator.fills(episodes, action, view)
            deadlines_ns = episodes["start_ns"][fills["episode"]] + task.horizon_ns
            is_before_crossing = fills["passive"] | (fills["time_ns"] < deadlines_ns)
            numbers, firsts = np.unique(fills["episode"][is_before_crossing], return_index=True)
            our_fills_ns = np.full(len(episodes), -1)
            our_fills_ns[numbers] = fills["time_ns"][is_before_crossing][firsts]
            same += int((our_fills_ns == peer.play_repegged(action, task, passes)["fills_ns"]).sum())
            filled += len(numbers)
        count = len(episodes) * len(TICKS_INSIDE)
        latencies = f"latency {task.order_delays} and feed latency {task.feed_delays}"
        result = f"{same:,} of {count:,} orders ({filled:,} fill)"
        report(
            f"the same, re-pegged {rule}, with {latencies}, {name}", result, "99.9%", same >= 0.999 * count
        )


def compare_speed(peer: Peer, tape: Tape, rounds: int) -> None:
    """Compare episodes a second with hftbacktest's, with no harness and through several."""
    episodes = np.random.default_rng(0).permutation(np.concatenate(peer.passes))
    envs = gym.make_vec(ENV, num_envs=len(episodes), data=tape, split="all", threads=1)
    options = {"time": episodes["start_ns"] / NS, "side": np.where(episodes["sign"] > 0, "buy", "sell")}

    def same_episodes() -> float:
        """Time one step. It also starts and observes the next episodes, so leaving out the reset omits no work."""
        envs.reset(options=options)
        began = time.process_time()
        envs.step(np.full(len(episodes), Action.JOIN))
        return len(episodes) / (time.process_time() - began)

    guard = f"WHEN IMBALANCE > {GUARD_IMBALANCE} THEN CROSS"
    theirs, theirs_guarded, same, drawn, starting, everything, guarded = best_of(
        rounds,
        lambda: len(episodes) / peer.play(Action.JOIN)["seconds"],
        lambda: len(episodes) / peer.play(Action.JOIN, GUARD_IMBALANCE)["seconds"],
        same_episodes,
        rate(stepper(tape), LANES, 10),
        rate(stepper(tape, harness=Harness()), LANES, 10),
        rate(stepper(tape, harness=Harness.parse(EVERYTHING)), LANES, 4),
        rate(stepper(tape, harness=Harness(guards=(guard,))), LANES, 10),
    )
    report_ratio("vector environment, one thread, against hftbacktest on the same episodes", same, theirs, 30)
    report_ratio("the same, on episodes that it draws", drawn, theirs, 30)
    report_ratio("the same, through the starting harness", starting, theirs, 25)
    report_ratio("the same, through a harness with everything on", everything, theirs, 5)
    report_ratio(
        f"through a harness with `{guard}`, against hftbacktest with that rule", guarded, theirs_guarded, 10
    )


def compare_few_lanes(tape: Tape, rounds: int) -> None:
    """Measure what a harness costs with few lanes, where the overhead of each call matters most."""
    for lanes in (8, 64):
        steps = (stepper(tape, harness=harness, lanes=lanes) for harness in (Harness(), None))
        ours, bare = best_of(rounds, *(rate(step, lanes, 300) for step in steps))
        report_ratio(f"{lanes} lanes through the starting harness, against the same without", ours, bare, 0.8)


def compare_parent_orders(tape: Tape, rounds: int) -> None:
    """Compare a parent order's steps, footprint included, with a plain order's. A step lasts 10 s in both."""
    measure = "steps of `LOBParentOrder-v0` under `{}`, against `LOBExecution-v0`"
    for action in (ParentAction.JOIN_DOUBLE, ParentAction.CROSS_SLICE):
        try:
            parent = stepper(tape, env="LOBParentOrder-v0", action=action)
        except DataError as error:
            report(measure.format(action.name), f"skipped: {error}")
            return
        plain = stepper(tape, env="LOBExecution-v0", horizon=100.0)
        ours, theirs = best_of(rounds, rate(parent, LANES, 30), rate(plain, LANES, 30))
        report_ratio(measure.format(action.name), ours, theirs, 0.3)


def compare_tapes(tapes: list[Tape], rounds: int) -> None:
    """Compare the speed on each further tape with that on the first."""
    first, *others = best_of(rounds, *(rate(stepper(tape), LANES, 10) for tape in tapes))
    for tape, ours in zip(tapes[1:], others, strict=True):
        report_ratio(f"episodes on {tape.info.ticker}, against {tapes[0].info.ticker}", ours, first, 0.6)


def compare_twins(tape: Tape, name: str) -> None:
    """Check the queue models against what happened to the tape's real orders."""
    result = validate_tape(tape)
    same = result.fates["fifo"].same / max(result.orders, 1)
    early = result.fates["conservative"].too_early / max(result.orders, 1)
    figure = f"{same:.2%} of {result.orders:,} orders"
    target = "≥ 99.4%" if tape.levels > 1 else ""
    report(f"FIFO twin has the real order's fate, {name}", figure, target, same >= 0.994)
    report(f"conservative twin fills too early, {name}", f"{early:.3%}", "≤ 0.15%", early <= 0.0015)


def compare_threads(tape: Tape, rounds: int) -> None:
    """Measure the gain from a second thread."""
    rates = [rate(stepper(tape, threads), LANES, 15, time.perf_counter) for threads in (2, 1)]
    two_threads, one_thread = best_of(rounds, *rates)
    report_ratio("two threads against one", two_threads, one_thread, 1.6)


def compare_cartpole(tape: Tape, rounds: int) -> None:
    """Compare the steps a second of one environment with those of Gymnasium's CartPole."""

    def step_rate(env: gym.Env[Any, Any], action_count: int) -> Rate:
        """Play at random among the first ``action_count`` actions. Our first action is JOIN."""
        actions = iter(np.random.default_rng(0).integers(action_count, size=10_000 * rounds).tolist())
        env.reset(seed=0)

        def step() -> None:
            terminated = env.step(next(actions))[2]
            if terminated:
                env.reset()

        return rate(step, 1, 5000)

    make = functools.partial(gym.make, ENV, data=tape, split="all")
    ours, harnessed, theirs = best_of(
        rounds,
        step_rate(make(), 1),
        step_rate(HarnessWrapper(make()), 1),
        step_rate(gym.make("CartPole-v1"), 2),
    )
    report_ratio("`gym.make` steps, resets included, against `CartPole-v1`", ours, theirs, 0.5)
    report_ratio("the same, through the starting harness", harnessed, theirs, 0.6)


def time_first_step(data: Path | None, rounds: int) -> None:
    """Time a new Python process up to the end of its first step."""
    code = (
        "import sys, gymnasium, lob_gym\n"
        f"env = gymnasium.make({ENV!r}, data=sys.argv[1:] or None)\n"
        "env.reset(seed=0)\n"
        "env.step(0)"
    )
    command = [sys.executable, "-c", code]
    if data:
        command.append(str(data))
    seconds = []
    for _ in range(min(rounds, 3)):
        began = time.perf_counter()
        subprocess.run(command, check=True)
        seconds.append(time.perf_counter() - began)
    report(
        "start Python, import, make and first step, caches warm",
        f"{min(seconds):.2f} s",
        "< 2 s",
        min(seconds) < 2,
    )


def mapped_kilobytes(barrier: Any) -> int:
    """Measure this worker's share of the memory that holds the long tape, while every worker has it open."""
    step = stepper(cached_tape(LONG_TAPE, load_tape))
    barrier.wait()
    mappings = re.findall(
        rf"{entry_path(LONG_TAPE).name}\n.*?\nPss: +(\d+)", Path("/proc/self/smaps").read_text(), re.S
    )
    barrier.wait()
    step()  # keeps the tape in use until every worker has measured
    return sum(map(int, mappings))


def compare_long_tape(tape: Tape, rounds: int) -> None:
    """Compare speed on a tape with that on ten repeats of it. Both are mapped from the cache, as a user's are."""
    tapes = cached_tape(LONG_TAPE, lambda: lengthened(tape)), cached_tape("short", lambda: tape)
    long, short = best_of(2 * rounds, *(rate(stepper(each), LANES, 15) for each in tapes))
    report_ratio("episodes on a tape ten times as long", long, short, 0.7)


def compare_loading(data: Path | None, folder: Path, rounds: int) -> None:
    """Time the first load of LOBSTER files, against a bare read and at ten times the length."""
    if data and not isinstance(Dataset(data).sources[0], LobsterPair):
        report("load times", "skipped: they are measured on LOBSTER files")
        return
    pair = csv_pair(data, folder / "short")
    for measure, result, most in (
        ("first load of the CSV pair against a bare `polars.read_csv` of both", first_load(pair, rounds), 3),
        ("first load of a tape ten times as long", long_load(pair, folder / "long", min(rounds, 3)), 12),
    ):
        figure = f"{result.ratio:.2f}× ({result.measured:.3f} against {result.reference:.3f} s)"
        report(measure, figure, f"≤ {most}×", result.ratio <= most)


def measure_sharing() -> None:
    """Check that workers share one copy of the long tape. Only Linux reports this."""
    if sys.platform != "linux":
        return
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(WORKERS) as pool:
        shares = pool.starmap(mapped_kilobytes, [(manager.Barrier(WORKERS),)] * WORKERS, chunksize=1)
    copies = sum(shares) * 1024 / entry_path(LONG_TAPE).stat().st_size
    report(
        f"copies of that tape in the memory of {WORKERS} workers", f"{copies:.2f}", "one", 0 < copies < 1.01
    )


def main(
    data: Annotated[Path | None, typer.Argument(help="One tape. Default: the synthetic one.")] = None,
    peer: Annotated[Path | None, typer.Option(help="A Python that has hftbacktest 2.4.4.")] = None,
    also: Annotated[
        list[Path] | None, typer.Option(help="Another tape to check fills and speed on; may be repeated.")
    ] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Times that each rate is measured.")] = 9,
    speed_only: Annotated[bool, typer.Option(help="Only time the first tape against hftbacktest.")] = False,
) -> None:
    """Print a Markdown table of each measure and its target, for 30 s JOIN episodes."""
    tapes = [load_tape(path) for path in [data, *(also or [])]]
    print(f"{tapes[0]!r}; {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    if not peer:
        print(
            "hftbacktest is skipped. Install it in a virtual environment of its own, and pass --peer ITS_PYTHON."
        )
    print("\n| Measure | Result | Target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        if speed_only and peer:
            with peer_on(tapes[0], peer, Path(folder)) as running:
                compare_speed(running, tapes[0], rounds)
            return
        for tape in tapes:
            noun = "levels" if tape.levels > 1 else "level"
            name = f"{tape.info.ticker} at {tape.levels} {noun}"
            compare_twins(tape, name)
            # Every order must be within the tape's depth. Beyond it, hftbacktest assumes a stale or empty queue
            # where we assume an unbounded one, so the fills would differ.
            if peer and tape.levels > -min(TICKS_INSIDE.values()):
                with peer_on(tape, peer, Path(folder)) as running:
                    compare_first_fills(running, name)
                    compare_repegged_fills(running, name)
                    if tape is tapes[0]:
                        compare_speed(running, tape, rounds)
        compare_threads(tapes[0], rounds)
        compare_cartpole(tapes[0], rounds)
        compare_few_lanes(tapes[0], rounds)
        compare_parent_orders(tapes[0], rounds)
        compare_tapes(tapes, rounds)
        time_first_step(data, rounds)
        with private_cache():
            compare_long_tape(tapes[0], rounds)
            measure_sharing()
        compare_loading(data, Path(folder), rounds)


if __name__ == "__main__":
    try:
        typer.run(main)
    except LobGymError as error:
        raise SystemExit(f"error: {error}") from None
