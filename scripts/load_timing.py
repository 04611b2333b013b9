"""Time a first load of any market data against a bare parse of the same files.

Run as a script, it measures the data that it is given and prints the figures as JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import databento_dbn as dbn
import numpy as np
import polars as pl

from lob_gym.data import Dataset, Tape
from lob_gym.data.io.file import File, read_whole_lines
from lob_gym.data.source import FileSource


class LoadFigures(NamedTuple):
    """What it costs to load some data. Times are CPU seconds.

    Attributes:
        first_s: The process's first load, which also imports the reader and compiles or links its kernels.
        load_s: A later load into an empty cache.
        bare_s: A bare parse of the same files.
        cached_s: A load from the cache.
        peak_bytes: The process's peak memory in the first load, or 0 where there is no ``/proc`` to read it from.
        tape_bytes: The size of the tapes' arrays.
        events: The number of events in the tapes.
    """

    first_s: float
    load_s: float
    bare_s: float
    cached_s: float
    peak_bytes: int
    tape_bytes: int
    events: int


@contextmanager
def private_cache() -> Iterator[None]:
    """Use an empty tape cache, and leave the user's alone."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, LOB_GYM_CACHE=folder):
        yield


def bare_parse(files: Sequence[File]) -> None:
    """Unpack the files, and parse each with the usual library for its kind. ITCH has none, and is only unpacked."""
    for file in files:
        head = file.head()
        if head.startswith(b"DBN"):
            decoder = dbn.DBNDecoder()
            for chunk in file.chunks():
                decoder.write(chunk)
                decoder.decode()
        elif head.startswith(b"PAR1"):
            pl.read_parquet(file.seekable())
        elif head.startswith(b"PK"):
            np.load(file.seekable())["data"]
        elif head.startswith(b"\x93NUMPY"):
            np.load(file.seekable())
        elif b"\0" in head:
            sum(map(len, file.chunks()))
        elif b"{" in head[:40]:
            for text in read_whole_lines(file):
                for line in text.decode().splitlines():
                    json.loads(line[line.find("{") :])
        else:
            pl.read_csv(file.seekable(), has_header=head[:1].isalpha(), infer_schema_length=1000)


def time_call(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    """Measure the seconds that a call takes, by default of the CPU's time."""
    start = clock()
    work()
    return clock() - start


def open_all(data: Path) -> list[Tape]:
    """Open every tape in some data."""
    dataset = Dataset(data)
    return [dataset[number] for number in range(len(dataset))]


def time_cold_load(data: Path, clock: Callable[[], float] = time.process_time) -> float:
    """Measure the seconds that it takes to load data into an empty cache."""
    with private_cache():
        return time_call(lambda: open_all(data), clock)


def take_best(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """Return the best of several turns of each measure, taken alternately so that a busy machine slows all alike."""
    turns = [[measure() for measure in measures] for _ in range(rounds)]
    return [min(column) for column in zip(*turns, strict=True)]


def measure(data: Path, rounds: int) -> LoadFigures:
    """Measure the loading of some data in this process, which must not have loaded any before."""
    with private_cache():
        first_s = time_call(lambda: open_all(data))
        peak_bytes = _read_peak_bytes()
        files = _list_files(data)
        load_s, bare_s, cached_s = take_best(
            rounds,
            lambda: time_cold_load(data),
            lambda: time_call(lambda: bare_parse(files)),
            lambda: time_call(lambda: open_all(data)),
        )
        tapes = open_all(data)
        tape_bytes = sum(array.nbytes for tape in tapes for array in tape.arrays().values())
        return LoadFigures(first_s, load_s, bare_s, cached_s, peak_bytes, tape_bytes, sum(map(len, tapes)))


def _read_peak_bytes() -> int:
    status = Path("/proc/self/status")
    if not status.exists():
        return 0
    peak_kb = status.read_text().split("VmHWM:")[1].split()[0]
    return 1024 * int(peak_kb)


def _list_files(data: Path) -> list[File]:
    files: set[File] = set()
    for source in Dataset(data).sources:
        if isinstance(source, FileSource):
            files.update(source.files)
    return sorted(files)


def measure_in_new_process(data: Path, rounds: int, **environment: str) -> LoadFigures:
    """Run :func:`measure` in a process of its own, with these environment variables added."""
    command = [sys.executable, "-W", "ignore", __file__, str(data), str(rounds)]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(run.stderr)
    return LoadFigures(*json.loads(run.stdout))


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), int(sys.argv[2]))))
