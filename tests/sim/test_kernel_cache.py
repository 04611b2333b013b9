import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lob_gym import jit
from lob_gym.jit import kernel, routine

FILES = {
    "limits.py": "STEP = 1\n",
    "inner.py": "from limits import STEP\nfrom lob_gym.jit import inline, routine\n"
    "@routine\ndef add(x) -> int:\n    return max(x, x + STEP)\n@inline\ndef up(x):\n    return add(add(x)) - STEP\n",
    "outer.py": "from inner import up\nfrom lob_gym.jit import kernel\n@kernel\ndef f(x):\n    return up(x)\n"
    "print(f(1))\n",
}


def test_a_kernel_is_rebuilt_when_anything_that_it_calls_changes(tmp_path):
    def result():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return int(subprocess.check_output([sys.executable, "-B", tmp_path / "outer.py"], env=env))

    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    assert result() == 2 and list((tmp_path / "cache").rglob("*.nbi"))
    assert result() == 2  # from the cache, which must hold all that the kernel calls
    (tmp_path / "limits.py").write_text("STEP = 5\n")
    assert result() == 6


@routine
def halved(x) -> float:
    return x / 2


@routine
def passed_on(x) -> float:
    return halved(x) if x > 0 else 0.0


def test_a_routine_is_compiled_when_first_reached_and_an_interruption_is_raised(monkeypatch, tmp_path):
    monkeypatch.setattr(jit, "_cache_folder", lambda source: str(tmp_path))
    asked, usual = [], jit._cached

    def cached(function, **options):
        asked.append(function)
        if asked == [passed_on, halved]:
            raise KeyboardInterrupt
        return usual(function, **options)

    @kernel
    def outer(x):
        return passed_on(x) + 1

    monkeypatch.setattr(jit, "_cached", cached)
    assert outer(0) == 1 and asked == [passed_on]
    with pytest.raises(KeyboardInterrupt):
        outer(5)
    with ThreadPoolExecutor(4) as pool:  # kernels hold no GIL, so all four reach it at once
        assert list(pool.map(outer, range(1, 5))) == [1.5, 2, 2.5, 3]
    assert asked == [passed_on, halved, halved]
