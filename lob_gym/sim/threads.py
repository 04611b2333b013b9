"""Kernels on several threads. They release the GIL, and unlike numba's own threads these survive a fork."""

import functools
import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from lob_gym.errors import SettingError

_LANES_A_THREAD = 1024


def thread_count(threads: int | None, lanes: int) -> int:
    """The threads asked for; by default one a core, as far as each has enough lanes to be worth waking."""
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return max(1, min(cores, lanes // _LANES_A_THREAD))
    if not isinstance(threads, int) or threads < 1:
        raise SettingError(f"threads is {threads!r}; it must be a whole number from 1, or None")
    return min(threads, lanes)


@functools.cache
def _pool(pid: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits a pool but not its threads."""
    return ThreadPoolExecutor(workers, "lob-gym")


def in_parts(work: Callable[[tuple[int, int]], None], count: int, threads: int) -> None:
    """Call ``work`` on ranges that together cover 0 .. count - 1, one range a thread."""
    if threads == 1:
        work((0, count))
        return
    first, *rest = itertools.pairwise(count * part // threads for part in range(threads + 1))
    futures = [_pool(os.getpid(), threads - 1).submit(work, part) for part in rest]
    try:
        work(first)
    finally:
        wait(futures)  # so that none goes on writing after an interruption
    for future in futures:
        future.result()
