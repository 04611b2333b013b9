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
from lob_gym.data.io.file import File, whole_lines
from lob_gym.data.source import FileSource


class Load(NamedTuple):
    """Times are CPU seconds."""

    first_s: float
    """The process's first load, which also imports the reader and compiles or links its kernels."""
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
            for text in whole_lines(file):
                for line in text.decode().splitlines():
                    json.loads(line[line.find("{") :])
        else:
            pl.read_csv(file.seekable(), has_header=head[:1].isalpha(), infer_schema_length=1000)


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.process_time) -> float:
    start = clock()
    work()
    return clock() - start


def open_all(data: Path) -> list[Tape]:
    dataset = Dataset(data)
    return [dataset[number] for number in range(len(dataset))]


def cold_load(data: Path, clock: Callable[[], float] = time.process_time) -> float:
    with private_cache():
        return seconds(lambda: open_all(data), clock)


def best(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The best of several turns each, taken alternately so that a busy machine slows all alike."""
    turns = [[measure() for measure in measures] for _ in range(rounds)]
    return [min(column) for column in zip(*turns, strict=True)]


def measure(data: Path, rounds: int) -> Load:
    """The peak of memory is this process's, and 0 where there is no ``/proc`` to read it from."""
    with private_cache():
        first_s = seconds(lambda: open_all(data))
        status = Path("/proc/self/status")
        peak_kb = int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else 0
        files = sorted({file for s in Dataset(data).sources if isinstance(s, FileSource) for file in s.files})
        load_s, bare_s, cached_s = best(
            rounds,
            lambda: cold_load(data),
            lambda: seconds(lambda: bare_parse(files)),
            lambda: seconds(lambda: open_all(data)),
        )
        tapes = open_all(data)
        tape_bytes = sum(array.nbytes for tape in tapes for array in tape.arrays().values())
        return Load(first_s, load_s, bare_s, cached_s, 1024 * peak_kb, tape_bytes, sum(map(len, tapes)))


def measure_apart(data: Path, rounds: int, **environment: str) -> Load:
    """As :func:`measure`, in a process of its own."""
    command = [sys.executable, "-W", "ignore", __file__, str(data), str(rounds)]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if run.returncode:
        raise SystemExit(run.stderr)
    return Load(*json.loads(run.stdout))


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), int(sys.argv[2]))))
