"""Measures the time and private memory of an evaluation and of a campaign, as the number of ticker-days grows.

It needs Linux, and about 120 MB of free disk for each tape, in a temporary cache.
"""

import datetime
import multiprocessing
import os
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import typer

from harness_factory import evolve
from harness_factory.comparing import evaluate
from lob_gym import Synthetic

TICKERS = 5
EVENTS_A_DECISION = 1.19


def private_mb() -> float:
    """Read this process's own memory. Mapped tapes do not count, as the system shares them and can drop them."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(sources: list[Synthetic], campaign: bool) -> tuple[float, float]:
    """Run a campaign or an evaluation, and return its CPU seconds and its peak private memory in MB."""
    peak_mb = private_mb()
    done = threading.Event()

    def sample() -> None:
        nonlocal peak_mb
        while not done.wait(0.01):
            peak_mb = max(peak_mb, private_mb())

    threading.Thread(target=sample).start()
    began = time.thread_time()
    if campaign:
        evolve(data=sources, out=Path(os.environ["LOB_GYM_CACHE"], f"run-{len(sources)}"))
    else:
        evaluate(["learner", "constants", "imbalance"], sources, split="test", starts=20_000)
    done.set()
    return time.thread_time() - began, peak_mb


def main(tapes: int = 50, events: int = 500_000) -> None:
    """Evaluate the reference policies, through every feature, on two fifths of `tapes` and on all of them."""
    sources = [
        Synthetic(
            seed=number,
            rate=events / EVENTS_A_DECISION / Synthetic.seconds,
            ticker=f"SYNTH{number % TICKERS}",
            date=str(datetime.date(2000, 1, 1) + datetime.timedelta(number // TICKERS)),
        )
        for number in range(tapes)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(LOB_GYM_CACHE=scratch, LOB_GYM_STATE=scratch)
        print(f"{tapes} tapes, the shortest of {min(len(source.open()) for source in sources):,} events")
        for count, campaign in ((tapes * 2 // 5, False), (tapes, False), (tapes, True)):
            # A new process each time, so that no job counts the memory of an earlier one.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, memory = pool.submit(measure, sources[:count], campaign).result()
            job = "campaign" if campaign else "evaluation"
            print(
                f"{job} of {count} tapes: {seconds:.1f} s of CPU, {seconds / count:.2f} a tape; {memory:.0f} MB private"
            )


if __name__ == "__main__":
    typer.run(main)
