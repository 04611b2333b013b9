import contextlib
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import lob_gym
from lob_gym import Market, SettingError, Simulator, Synthetic, jit
from lob_gym.evaluation import spread_episodes
from lob_gym.jit import kernel, routine

ENV, DAY = "LOBPlacement-v0", Synthetic(seconds=600)
FILES = {
    "limits.py": "STEP = 1\n",
    "inner.py": "from limits import STEP\nfrom lob_gym.jit import inline, routine\n"
    "@routine\ndef add(x) -> int:\n    return max(x, x + STEP)\n@inline\ndef up(x):\n    return add(add(x)) - STEP\n",
    "outer.py": "import pathlib, sys\nfrom inner import up\nfrom lob_gym.jit import kernel\n"
    "@kernel\ndef f(x):\n    return up(x)\n"
    "if sys.argv[1:]:\n    pathlib.Path(__file__).with_name('limits.py').write_text(sys.argv[1])\n"
    "print(f(1))\n",
}


@pytest.mark.parametrize("cache", ["cache", "limits.py/cannot-be-made"])
def test_a_kernel_is_rebuilt_when_anything_that_it_calls_changes_or_its_cache_is_damaged(cache, tmp_path):
    def result(*new_limits):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        return int(
            subprocess.check_output([sys.executable, "-B", tmp_path / "outer.py", *new_limits], env=env)
        )

    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    assert result("STEP = 5\n") == 2  # the file changes after its import, and before anything is compiled
    assert result() == 6
    cached = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nbc")}
    assert cached and result() == 6 and all(path.stat().st_mtime_ns == cached[path] for path in cached)
    for path in cached:
        path.write_bytes(path.read_bytes()[:100])
    assert result() == 6


@routine
def halved(x) -> float:
    return x / 2


@routine
def passed_on(x) -> float:
    return halved(x) if x > 0 else 0.0


def test_a_routine_is_compiled_when_first_reached_and_an_interruption_is_raised(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    asked, usual = [], jit._compile

    def cached(function, signature, **options):
        if function is not outer.__wrapped__:
            asked.append(function)
        if asked == [passed_on, halved]:
            raise KeyboardInterrupt
        return usual(function, signature, **options)

    @kernel
    def outer(x):
        return passed_on(x) + 1

    monkeypatch.setattr(jit, "_compile", cached)
    assert outer(0) == 1 and asked == [passed_on]
    with pytest.raises(KeyboardInterrupt):
        outer(5)
    with ThreadPoolExecutor(4) as pool:  # kernels hold no GIL, so all four reach it at once
        assert list(pool.map(outer, range(1, 5))) == [1.5, 2, 2.5, 3]
    assert asked == [passed_on, halved, halved]


STEPPERS = {
    "single": (lambda: gym.make(ENV, data=DAY).unwrapped, lambda env: env.step(0)),
    "vector": (lambda: gym.make_vec(ENV, num_envs=4, data=DAY, threads=2), lambda env: env.step([0] * 4)),
    "shared": (lambda: lob_gym.parallel_env(2, data=DAY), lambda env: env.step(dict.fromkeys(env.agents, 0))),
}


@pytest.fixture
def interrupting(monkeypatch):
    """Within it, every kernel that steps lanes is interrupted."""

    def interrupted(*_):
        raise KeyboardInterrupt

    @contextlib.contextmanager
    def within():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            for name in ("play.step_one", "autoreset.step_and_reset", "play.step_batch", "shared_book.step"):
                patch.setattr(f"lob_gym.sim.kernels.{name}", interrupted)
            yield

    return within


@pytest.mark.parametrize("kind", STEPPERS)
def test_an_interrupted_step_cannot_be_gone_on_from_but_a_reset_mends_it(kind, interrupting):
    make, step = STEPPERS[kind]
    env, clean = make(), make()
    env.reset(seed=1)
    with interrupting():
        step(env)
    with pytest.raises(SettingError, match="interrupted"):
        step(env)
    env.reset(seed=2), clean.reset(seed=2)
    np.testing.assert_equal(step(env)[:3], step(clean)[:3])


def test_an_interrupted_batch_and_its_copies_wait_until_every_lane_begins_anew(interrupting):
    simulator = Simulator(Market(DAY))
    batch = simulator.begin(episodes := spread_episodes(simulator, 2))
    with interrupting():
        batch.step([0] * 4)
    for going_on in (lambda: batch[[0]].step([0]), lambda: batch.begin(episodes[:1], [0])):
        with pytest.raises(SettingError, match="interrupted"):
            going_on()
    batch.begin(episodes)
    batch.step([0] * 4)
    assert (batch.outcomes["reward"] == simulator.play(episodes, 0)["reward"]).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_a_fork_waits_for_a_thread_that_is_compiling():
    held = threading.Event()

    def compile_slowly():
        with jit.COMPILER_LOCK:
            held.set()
            time.sleep(0.1)

    threading.Thread(target=compile_slowly).start()
    held.wait()
    if not (child := os.fork()):
        os._exit(not jit.COMPILER_LOCK._lock.acquire(blocking=False))
    assert os.waitpid(child, 0)[1] == 0
