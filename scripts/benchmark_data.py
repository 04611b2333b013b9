"""Measure how fast each reader loads its format into an empty cache, and in how much memory.

    python scripts/benchmark_data.py                    # every format
    python scripts/benchmark_data.py dbn-mbo lean       # some of them
    python scripts/benchmark_data.py "data/lean#BAC"    # your own files

A format is timed on a synthetic day, and on one ten times as busy. Times are the CPU's, and the best of several.
Peak memory includes the compiler's in a run that has to compile kernels.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from load_timing import (
    LoadFigures,
    measure_in_new_process,
    private_cache,
    take_best,
    time_call,
    time_cold_load,
)
from sample_days import DATE, WRITERS

from lob_gym.data import Dataset, Messages, Synthetic, Tape, load_tape
from lob_gym.data.layout import NS
from lob_gym.data.readers.lobster.pairs import LobsterPair
from lob_gym.data.readers.lobster_writer import write_lobster

__all__ = ["csv_pair", "first_load", "lengthened", "long_load", "private_cache"]

TIMES = 10
"""How much longer the long tape is."""
_HEADINGS = [
    "Data",
    "Events",
    "First load",
    "Against a bare parse",
    "Against a tenth",
    "Cached",
    "Peak memory",
    "Tapes",
]


class Ratio(NamedTuple):
    """A measured time, and the time that it is compared with."""

    measured: float
    reference: float

    @property
    def ratio(self) -> float:
        """How many times the reference the measured time is."""
        return self.measured / self.reference


def csv_pair(data: Path | None, folder: Path) -> tuple[Path, Path]:
    """Put the plain message and book files of a LOBSTER day in ``folder``. ``None`` is a synthetic day."""
    if data is None:
        return write_lobster(Synthetic().generate(), folder)
    pair = Dataset(data).sources[0]
    if not isinstance(pair, LobsterPair):
        raise SystemExit(f"{data} is not a LOBSTER pair")
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for file in pair.files:
        path = folder / file.name.removesuffix(".gz").removesuffix(".zst")
        with path.open("wb") as copy:
            copy.writelines(file.chunks())
        paths.append(path)
    return paths[0], paths[1]


def lengthened(tape: Tape, times: int = TIMES) -> Tape:
    """Repeat a tape several times over, under a synthetic ticker, as its day is too long to be real."""
    period_ns = (int(tape.events[-1]["time"] - tape.events[0]["time"]) // NS + 1) * NS
    messages = Messages._make(np.tile(column, times) for column in tape.messages())
    lap = np.repeat(np.arange(times), len(tape))
    id_shifts = np.where(messages.order_id > 0, lap * int(tape.order_ids.max()), 0)
    messages = messages._replace(time=messages.time + lap * period_ns, order_id=messages.order_id + id_shifts)
    close_ns = tape.info.close_ns + (times - 1) * period_ns
    info = dataclasses.replace(tape.info, ticker="SYNTHLONG", venue="synthetic", close_ns=close_ns)
    return Tape.build(info, messages, np.tile(tape.book, (times, 1, 1, 1)))


def first_load(pair: tuple[Path, Path], repeats: int = 9) -> Ratio:
    """Time the first load of a pair by the wall clock, against a bare ``polars.read_csv`` of both files."""

    def time_bare_parse() -> float:
        return time_call(lambda: [pl.read_csv(path, has_header=False) for path in pair], time.perf_counter)

    return Ratio(*take_best(repeats, lambda: time_cold_load(pair[0], time.perf_counter), time_bare_parse))


def long_load(pair: tuple[Path, Path], folder: Path, repeats: int = 3) -> Ratio:
    """Time the first load of a tape ten times as long by the wall clock, against the tape itself."""
    with private_cache():
        longer = write_lobster(lengthened(load_tape(pair[0])), folder)

    def time_short_load() -> float:
        # Turns of equal length: a brief one could slip into a lull on a busy machine, and a long one cannot.
        return statistics.fmean(time_cold_load(pair[0], time.perf_counter) for _ in range(TIMES))

    return Ratio(*take_best(repeats, lambda: time_cold_load(longer[0], time.perf_counter), time_short_load))


def report(
    name: str, data: Path, rounds: int, compiling: bool, tenth: LoadFigures | None = None
) -> LoadFigures:
    """Measure some data, and print its row of the table.

    Args:
        name: The row's name.
        data: What to load.
        rounds: How many turns to take the best of.
        compiling: Whether the table has a column for the time that compiling takes.
        tenth: The figures of a day a tenth as busy, to compare with.
    """
    load = measure_in_new_process(data, rounds)
    cells = [
        name,
        f"{load.events:,}",
        f"{load.load_s:.2f} s",
        f"{load.load_s / load.bare_s:.1f}×",
        f"{load.load_s / tenth.load_s:.1f}×" if tenth else "",
        f"{1000 * load.cached_s:.0f} ms",
        f"{load.peak_bytes / 1e6:,.0f} MB",
        f"{load.tape_bytes / 1e6:,.0f} MB",
    ]
    if compiling:
        cells.append("" if tenth else f"{_time_compiling(data):.1f} s")
    print(f"| {' | '.join(cells)} |", flush=True)
    return load


def _time_compiling(data: Path) -> float:
    """Measure the seconds that a load takes longer when no kernel has been compiled yet."""
    with tempfile.TemporaryDirectory() as kernels:
        fresh = measure_in_new_process(data, 1, NUMBA_CACHE_DIR=kernels)
    return fresh.first_s - fresh.load_s


def main() -> None:
    """Print a Markdown table with a row for each format and size, or for each of the user's paths."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="*", help=f"files, folders, or formats: {', '.join(WRITERS)}")
    parser.add_argument("--rate", type=float, default=6, help="decisions a second in the smaller day")
    parser.add_argument("--seed", type=int, default=1701, help="of the synthetic days")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--compile", action="store_true", help="also time what a first run ever adds to a load"
    )
    arguments = parser.parse_args()
    headings = [*_HEADINGS, "Compiling"] if arguments.compile else _HEADINGS
    print(f"| {' | '.join(headings)} |")
    print("|" + "---|" * len(headings))
    for name in arguments.data or WRITERS:
        if name not in WRITERS:
            report(Path(name).name, Path(name), arguments.rounds, arguments.compile)
            continue
        tenth = None
        for times in (1, TIMES):
            day = Synthetic(arguments.seed + times, rate=times * arguments.rate, date=DATE)
            with tempfile.TemporaryDirectory() as folder:
                WRITERS[name](day.generate(), Path(folder))
                tenth = report(name, Path(folder), arguments.rounds, arguments.compile, tenth)


if __name__ == "__main__":
    main()
