"""Spreads independent jobs over local processes or a Ray cluster. The results do not depend on which."""

import functools
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import loky

from baselines.comparison import Mapper
from harness_factory.plugins import features_with
from lob_gym.errors import LobGymError, MissingExtraError, SettingError

_RETRIES = 5


class WorkerError(LobGymError):
    """The cluster cannot be reached, or its workers keep dying."""


@contextmanager
def spread(
    count: int | None = None, ray: str | None = None, plugins: Sequence[str | Path] = ()
) -> Iterator[Mapper]:
    """Start workers, and yield a ``map`` over them.

    The function and the jobs must pickle, and a job must be safe to stop and run again.

    Args:
        count: The number of local processes. By default, one for each core.
        ray: In their place, the address of a Ray cluster. Its nodes need lob-gym, and the same files at the same paths.
        plugins: The Python files that each worker runs first.
    """
    if count is not None and (count < 1 or ray):
        raise SettingError("the number of workers is for local processes, and must be at least 1")
    count = count or loky.cpu_count()
    if not ray and count == 1:
        yield map
        return
    files = tuple(str(Path(plugin).absolute()) for plugin in plugins)
    with _cluster(ray) if ray else _processes(count) as pool_map:

        def mapper(work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterable[Any]:
            pickled = [cloudpickle.dumps((work, job)) for job in jobs]
            return pool_map(functools.partial(_run_pickled, files), pickled)

        yield mapper


def _run_pickled(plugins: Sequence[str], job: bytes) -> Any:
    features_with(plugins)  # first, as the job may need what they import
    work, argument = cloudpickle.loads(job)
    return work(argument)


def _follow_parent(parent_id: int) -> None:
    """Leave Ctrl-C to the parent process, and end with it, so that no folder's lock is left held."""

    def watch() -> None:
        while os.getppid() == parent_id:
            time.sleep(0.1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _processes(count: int) -> Iterator[Mapper]:
    pool = loky.ProcessPoolExecutor(count, initializer=_follow_parent, initargs=(os.getpid(),))

    def mapper(work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterable[Any]:
        jobs = list(jobs)
        if len(jobs) <= 1:  # starting a process would take longer
            return map(work, jobs)
        results: Iterable[Any] = pool.map(work, jobs)
        return results

    try:
        yield mapper
    except loky.BrokenProcessPool:
        raise WorkerError("a worker process died, perhaps for lack of memory; try fewer --workers") from None
    finally:
        pool.shutdown(kill_workers=True)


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
        futures = [remote.remote(work, job) for job in jobs]
        for future in futures:
            try:
                yield ray.get(future)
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
