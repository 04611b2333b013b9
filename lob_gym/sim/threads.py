"""Runs kernels on Python's threads. Kernels release the GIL, and unlike numba's own threads these survive a fork."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from lob_gym.errors import SettingError

_LANES_A_THREAD = 1024
"""A thread with fewer is not worth waking."""


def thread_count(threads: int | None, lanes: int) -> int:
    """Decide how many threads share some lanes: those asked for, or by default one a core if there are enough lanes."""
    if threads is None:
        return max(1, min(_usable_cores(), lanes // _LANES_A_THREAD))
    if not isinstance(threads, int) or threads < 1:
        raise SettingError(f"threads is {threads!r}; it must be a whole number from 1, or None")
    return min(threads, lanes)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _pool(pid: int, workers: int) -> ThreadPoolExecutor:
    """Give this process's pool. It is keyed by ``pid``, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(workers, "lob-gym")


def in_parts(work: Callable[[tuple[int, int]], None], count: int, threads: int) -> None:
    """Call ``work`` on ranges of (start, stop) that together cover 0 to ``count``, with one range for each thread."""
    if threads == 1:
        work((0, count))
        return
    edges = [count * part // threads for part in range(threads + 1)]
    own_part, *other_parts = itertools.pairwise(edges)
    pool = _pool(os.getpid(), threads - 1)
    futures = [pool.submit(work, part) for part in other_parts]
    try:
        work(own_part)
    finally:
        wait(futures)  # so that none goes on writing after an interruption
    for future in futures:
        future.result()
