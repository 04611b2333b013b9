"""Spreads independent jobs over local processes or a Ray cluster. The results do not depend on which."""

from __future__ import annotations

import functools
import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from baselines.comparison import Mapper
from harness_factory.plugins import load_plugins
from lob_gym.errors import LobGymError, MissingExtraError, SettingError

_RETRIES = 5


class WorkerError(LobGymError):
    """The cluster cannot be reached, or its workers keep dying."""


@contextmanager
def spread(
    count: int | None = None, ray: str | None = None, plugins: Sequence[str | Path] = ()
) -> Iterator[Mapper]:
    """A ``map`` over ``count`` local processes (by default one a core), or the Ray cluster at an address.

    The function and the jobs must pickle, and a job must be safe to stop and run again. Each worker runs
    ``plugins`` first. A cluster's nodes need lob-gym, and the same files at the same paths.
    """
    if count is not None and (count < 1 or ray):
        raise SettingError("the number of workers is for local processes, and must be at least 1")
    count = count or os.cpu_count() or 1
    if not ray and count == 1:
        yield map
        return
    files = tuple(str(Path(plugin).absolute()) for plugin in plugins)
    with _cluster(ray) if ray else _processes(count) as mapper:
        yield lambda work, jobs: mapper(functools.partial(_with_plugins, files, work), jobs)


def _with_plugins(plugins: Sequence[str], work: Callable[[Any], Any], job: Any) -> Any:
    load_plugins(plugins)
    return work(job)


def _live_until_closed(lifeline: Connection) -> None:
    """End this worker at once when its parent gives up or dies, so that it holds no folder's lock."""

    def watch() -> None:
        lifeline.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _started_deaf(
    pool: ProcessPoolExecutor, work: Callable[[Any], Any], jobs: Iterable[Any]
) -> Iterator[Any]:
    """Workers inherit a blocked Ctrl-C, or one that came during their imports would print a traceback from each."""
    if sys.platform == "win32":
        return pool.map(work, jobs)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return pool.map(work, jobs)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _processes(count: int) -> Iterator[Mapper]:
    with ExitStack() as stack:

        @functools.cache
        def pool() -> ProcessPoolExecutor:
            # Spawned, as a fork would copy the locks of this process's threads.
            context = multiprocessing.get_context("spawn")
            theirs, ours = context.Pipe(duplex=False)
            started = ProcessPoolExecutor(count, context, _live_until_closed, (theirs,))
            stack.callback(started.shutdown, cancel_futures=True)
            stack.push(lambda error, *_: ours.close() if error else None)
            return started

        def mapper(work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
            jobs = list(jobs)
            try:
                yield from _started_deaf(pool(), work, jobs) if len(jobs) > 1 else map(work, jobs)
            except BrokenProcessPool:
                raise WorkerError(
                    "a worker process died, perhaps for lack of memory; try fewer --workers"
                ) from None

        yield mapper


@contextmanager
def _cluster(address: str) -> Iterator[Mapper]:
    if address == "local":
        raise SettingError("--ray joins a cluster that is running; leave it out to use this machine's cores")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise MissingExtraError("--ray", "ray") from None
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise WorkerError(f"cannot join the Ray cluster at {address}: {error}") from None
    remote = ray.remote(max_retries=_RETRIES)(_call)

    def mapper(work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
        for result in [remote.remote(work, job) for job in jobs]:
            try:
                yield ray.get(result)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            except ray.exceptions.RayError as error:
                raise WorkerError(f"a job was lost {_RETRIES + 1} times: {error}") from None

    try:
        yield mapper
    finally:
        ray.shutdown()


def _call(work: Callable[[Any], Any], job: Any) -> Any:
    return work(job)
