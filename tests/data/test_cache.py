import errno
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import platformdirs
import pytest

from lob_gym.data import cache, load_tape
from lob_gym.data.readers.lobster_writer import write_lobster
from lob_gym.errors import CacheError
from lob_gym.files import warn_once
from tests.data.test_databento import ADDS, write_dbn
from tests.data.test_discover import contents, pack
from tests.data.test_itch import random_day

_RACER = """
import os, sys, time
from pathlib import Path
from lob_gym.data import cache, load_tape

folder = Path(sys.argv[1])
def parse():
    (folder / f"parsed-{os.getpid()}").touch()
    time.sleep(0.3)
    return load_tape(folder / "day")

(folder / f"ready-{os.getpid()}").touch()
while len(list(folder.glob("ready-*"))) < 3:
    time.sleep(0.01)
print(cache.cached_tape("shared", parse).digest)
"""


def test_processes_that_start_together_parse_once(day, pair, tmp_path):
    command = [sys.executable, "-c", _RACER, tmp_path]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [racer.communicate(timeout=300)[0].strip() for racer in racers] == [day.digest] * 3
    assert len(list(tmp_path.glob("parsed-*"))) == 1


def test_an_entry_is_a_read_only_map_of_every_array(day):
    cache.cached_tape("key", lambda: day)
    tape = cache.cached_tape("key", lambda: pytest.fail("parsed twice"))
    assert (tape.info, tape.clock_shift) == (day.info, day.clock_shift)
    for name, array in tape.arrays().items():
        assert np.array_equal(array, day.arrays()[name])
        assert not array.flags.writeable
        assert not array.flags.owndata


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:7], lambda b: b[:-1], lambda b: b[:5000] + b"?" * 9 + b[5009:]]
)
def test_damaged_entries_and_notes_are_rebuilt(day, pair, cache_folder, damage):
    time.sleep(0.06)
    load_tape(pair[0])
    for path in [*cache.entries(), *cache_folder.rglob("*.json")]:
        path.write_bytes(damage(path.read_bytes()))
    assert load_tape(pair[0]).digest == day.digest


def test_a_write_that_fails_leaves_no_entry(day, cache_folder, monkeypatch):
    monkeypatch.setattr(cache, "_ALIGNMENT", 0)
    with pytest.raises(ZeroDivisionError):
        cache.cached_tape("key", lambda: day)
    assert [path.suffix for path in (cache_folder / cache.TAPES).iterdir()] in ([], [".lock"])


def test_the_key_follows_the_content_and_not_the_place_or_time(day, pair, tmp_path):
    time.sleep(0.06)
    load_tape(pair[0])
    load_tape(write_lobster(day, tmp_path / "elsewhere")[0])
    assert len(cache.entries()) == 1
    before = pair[0].stat()
    pair[0].write_text(pair[0].read_text().replace("34200.", "34199.", 1))
    os.utime(pair[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_tape(pair[0]).events[0]["time"] == day.events[0]["time"] - 10**9


def test_a_warm_load_opens_no_source_and_imports_no_parser(pair, tmp_path):
    paths = [pack(tmp_path / name, contents(pair[0].parent)) for name in ("day.7z", "day.zip")]
    paths += [pair[0], write_dbn(tmp_path / "es.dbn", ADDS), tmp_path / "day.itch"]
    paths[-1].write_bytes(random_day(0, 50, ["AAA"]))
    time.sleep(0.06 if paths[-1].stat().st_ctime_ns % 10**9 else 2.1)
    for path in paths:
        load_tape(path)
    code = """
import sys
from lob_gym.data import load_tape
from lob_gym.data.io.file import File, HEAD_BYTES
chunks = File.chunks
File.chunks = lambda file, size=0: chunks(file, size) if size == HEAD_BYTES else sys.exit(f"read {file}")
for path in sys.argv[1:]:
    load_tape(path)
print(sorted({"polars", "py7zr", "matplotlib", "databento_dbn"} & set(sys.modules)))
"""
    run = subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, text=True, check=False)
    assert run.stdout.strip() == "[]", run.stderr


@pytest.fixture(params=["Not a directory", "No space left", "Permission denied", "no home"])
def cause(request, cache_folder, monkeypatch):
    """Make the cache one that cannot be written, and give the words that must name the cause."""
    warn_once.cache_clear()
    usual_open = Path.open

    def failing_open(path, mode="r", *arguments, **options):
        if path.is_relative_to(cache_folder) and mode[0] in "wa":
            if request.param == "No space left":
                raise OSError(errno.ENOSPC, "No space left on device")
            raise OSError(errno.EACCES, "Permission denied", str(path))
        return usual_open(path, mode, *arguments, **options)

    if request.param == "Not a directory":
        (cache_folder / "file").touch()
        monkeypatch.setenv("LOB_GYM_CACHE", str(cache_folder / "file"))
    elif request.param == "no home":
        monkeypatch.delenv("LOB_GYM_CACHE")
        monkeypatch.setattr(platformdirs, "user_cache_dir", lambda name: f"~/.cache/{name}")
    else:
        monkeypatch.setattr(Path, "open", failing_open)
    return request.param


def test_a_single_tape_stays_in_memory_if_the_cache_cannot_be_written(day, pair, cause, caplog):
    time.sleep(0.06)
    assert load_tape(pair[0]).digest == day.digest
    assert cause in caplog.text
    assert "LOB_GYM_CACHE" in caplog.text


def test_a_feed_names_the_cache_that_it_cannot_write(cause, tmp_path):
    with pytest.raises(CacheError, match=f"{cause}.*LOB_GYM_CACHE"):
        load_tape(write_dbn(tmp_path / "es.dbn", ADDS))


def test_an_unreadable_source_is_not_blamed_on_the_cache(tmp_path):
    with pytest.raises(FileNotFoundError):
        cache.cached_tape("key", (tmp_path / "missing").read_bytes)
