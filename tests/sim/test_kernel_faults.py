"""Kernels under a damaged cache, one that cannot be written, and ``NUMBA_DISABLE_JIT``."""

import errno
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import platformdirs
import pytest

from lob_gym import Synthetic, jit, kernel_cache
from lob_gym.files import warn_once


def larger(x):
    return max(x, 3)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty kernel cache, with no other to fall back on."""
    monkeypatch.setattr(kernel_cache, "_roots", lambda source: [tmp_path / "cache"])
    warn_once.cache_clear()
    return tmp_path / "cache"


def is_loaded(monkeypatch, argument=5):
    """Call a kernel as a new process would, and say whether its code came from the cache."""
    monkeypatch.setattr(jit, "_loaded", {})
    assert jit.kernel(larger)(argument) == argument
    (dispatcher,) = jit._loaded.values()
    return bool(dispatcher.stats.cache_hits)


def full_disk(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def flipped(content, place):
    damaged = bytearray(content)
    damaged[place] ^= 0x10
    return bytes(damaged)


DAMAGES = {
    "emptied": lambda content: b"",
    "truncated": lambda content: content[:-1],
    "zeroed": lambda content: bytes(len(content)),
    "lengthened": lambda content: content + b"\0",
    "checksum": lambda content: flipped(content, 0),
    "index": lambda content: flipped(content, content.index(b".nbi") + 60),
    "code": lambda content: flipped(content, len(content) // 2),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_rebuilt_once(damage, cache, monkeypatch):
    assert not is_loaded(monkeypatch)
    assert is_loaded(monkeypatch)
    (entry,) = filter(Path.is_file, cache.rglob("*"))
    entry.write_bytes(DAMAGES[damage](entry.read_bytes()))
    assert not is_loaded(monkeypatch)
    assert is_loaded(monkeypatch)


def test_each_signature_has_an_entry_of_its_own(cache, monkeypatch):
    assert [is_loaded(monkeypatch, argument) for argument in (5, 5.5, 5, 5.5)] == [False, False, True, True]
    assert len(list(cache.rglob("*.nbc"))) == 2


@pytest.mark.parametrize("fault", ["file", "read-only", "full", "no temporary", "full temporary"])
def test_a_cache_that_fails_in_mid_run_costs_only_a_warning(fault, cache, monkeypatch, caplog):
    compiled = jit.kernel(larger)
    monkeypatch.setattr(jit, "_loaded", {})
    assert compiled(5) == 5
    if fault == "file":
        (folder,) = cache.iterdir()
        folder.rename(cache / "moved")
        folder.touch()
    elif fault == "read-only":
        monkeypatch.setattr(os, "access", lambda path, mode: False)  # permissions do not bind the superuser
    elif fault == "full":
        monkeypatch.setattr(Path, "replace", full_disk)
    elif fault == "no temporary":
        monkeypatch.setattr(tempfile, "tempdir", str(cache / "missing"))
    else:
        monkeypatch.setattr(os, "replace", full_disk)
    assert compiled(5.5) == 5.5
    assert compiled(np.float32(4.5)) == 4.5
    assert caplog.text.count("cannot cache its kernels") == 1
    assert len(list(filter(Path.is_file, cache.glob("*/*")))) == 1


def test_a_temporary_folder_with_no_room_for_a_folder_costs_only_a_warning(cache, monkeypatch, caplog):
    monkeypatch.setattr(os, "makedirs", full_disk)
    assert not is_loaded(monkeypatch)
    assert "cannot cache its kernels" in caplog.text


def unknown_home(name):
    raise RuntimeError("could not determine the home directory")


@pytest.mark.parametrize("user_cache_dir", [unknown_home, lambda name: f"~/.cache/{name}"])
def test_with_no_home_kernels_go_beside_their_source(user_cache_dir, monkeypatch, tmp_path):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(platformdirs, "user_cache_dir", user_cache_dir)
    assert kernel_cache._roots(tmp_path / "rules.py") == [tmp_path / "__pycache__"]


RACER = """
import sys
import numpy as np
from lob_gym.jit import kernel

@kernel
def total(values):
    return values[0] + max(values[1], 2)

for kind in sys.argv[1:]:
    assert total(np.array([1, 5], kind)) == 6
"""


def test_processes_that_share_a_cache_never_run_the_code_of_another_signature(tmp_path):
    script = tmp_path / "racer.py"
    script.write_text(RACER)
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    kinds = ["int8", "float32", "int64", "float64"]
    racers = [subprocess.Popen([sys.executable, script, *order], env=env) for order in (kinds, kinds[::-1])]
    assert [racer.wait() for racer in racers] == [0, 0]
    later = subprocess.run([sys.executable, script, *kinds], env=env, capture_output=True, check=True)
    assert b"compiling" not in later.stderr


WITHOUT_JIT = """
import gymnasium as gym
import numba
import lob_gym
from lob_gym.jit import kernel

def own(x):
    return x

@kernel
def fresh(x):
    return min(max(x, 3), abs(x))

assert numba.njit(own) is own
assert fresh(5) == 5
env = gym.make("LOBPlacement-v0", data=lob_gym.Synthetic(seconds=600))
env.reset(seed=1)
print(env.step(1)[1])
assert numba.njit(own) is own
"""


def test_with_jit_disabled_kernels_are_compiled_and_the_users_functions_are_not(tmp_path):
    env = gym.make("LOBPlacement-v0", data=Synthetic(seconds=600))
    env.reset(seed=1)
    script = tmp_path / "debugged.py"
    script.write_text(WITHOUT_JIT)
    printed = subprocess.check_output([sys.executable, script], env=os.environ | {"NUMBA_DISABLE_JIT": "1"})
    assert float(printed) == env.step(1)[1]
