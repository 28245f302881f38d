"""Independent jobs on joblib's workers: threads, processes or a Dask cluster. By default there is one, this thread.

The tree, `choose_k`, the k-means blocks, volumes and the estimators call `spread`.
"""

import ctypes
import itertools
import os
import platform
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import cloudpickle

from polyopt._runtime.clock import Clock

_Job = TypeVar("_Job")
_Value = TypeVar("_Value")
_this_thread = threading.local()
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _KEPT_BYTES = -1, -3, 32 << 20


def worker_count(n_jobs: int | None = None) -> int:
    """How many jobs run at once: `n_jobs`, or else as `joblib.parallel_config` says. Jobs do not spread further."""
    if getattr(_this_thread, "in_job", False) or (n_jobs is None and "joblib" not in sys.modules):
        return 1
    from joblib.parallel import effective_n_jobs, get_active_backend

    if n_jobs is None:
        n_jobs = get_active_backend(prefer=None, require=None)[1]  # any hint for threads would reset it to 1
    return effective_n_jobs(n_jobs)


def spread(
    function: Callable[[_Job], _Value],
    jobs: Iterable[_Job],
    clock: Clock,
    n_jobs: int | None = None,
    threads: bool = False,
) -> Iterator[_Value]:
    """The values of `function` for the jobs, in order. Once the clock has expired, none but the first is started.

    Ctrl-C abandons the jobs that other workers hold, so a job must not change what it is given. `threads`
    says that it runs mostly in kernels, so that threads serve as well as processes.
    """
    started = _until_expired(jobs, clock)
    if (workers := worker_count(n_jobs)) == 1:
        yield from map(function, started)
        return
    from joblib.parallel import Parallel, delayed, get_active_backend

    if get_active_backend()[0].supports_return_generator:
        # Dask would keep a large argument on one worker, and lose it with that worker. Inside a tuple, it stays
        # with the scheduler, which can then run the job again elsewhere.
        calls = (delayed(_perform)((function, job)) for job in started)
        # The count is passed on because joblib forgets the configured one when it follows `prefer`.
        values = Parallel(workers, prefer="threads" if threads else None, return_as="generator", batch_size=1)(calls)
    else:
        values = _in_rounds(function, started, workers)
    try:
        yield from clock.until_interrupted(values)
    finally:
        with warnings.catch_warnings(action="ignore"):  # of abandoned jobs
            values.close()


def _in_rounds(function: Callable[[_Job], _Value], jobs: Iterator[_Job], workers: int) -> Generator[_Value, None, None]:
    """For the multiprocessing backend, which returns only whole lists and cannot pickle closures."""
    from joblib import Parallel, delayed

    if highspy := sys.modules.get("highspy"):
        highspy.Highs.resetGlobalScheduler(True)  # a forked copy would wait for ever on threads that it lacks
    with Parallel(workers, batch_size=1) as parallel:
        while calls := [cloudpickle.dumps((function, job)) for job in itertools.islice(jobs, workers)]:
            yield from map(cloudpickle.loads, parallel(map(delayed(_perform_pickled), calls)))


def _perform_pickled(call: bytes) -> bytes:
    return cloudpickle.dumps(_perform(cloudpickle.loads(call)))


def _until_expired(jobs: Iterable[_Job], clock: Clock) -> Iterator[_Job]:
    for job in jobs:
        yield job
        if clock.expired:
            return


def _perform(call: tuple[Callable[[Any], _Value], Any]) -> _Value:
    function, job = call
    _this_thread.in_job = True
    try:
        with _reusing_memory():
            return function(job)
    finally:
        _this_thread.in_job = False


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """Dask tells glibc to hand freed memory back at once, and faulting it in again makes each step 4x slower."""
    setting = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not setting.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _KEPT_BYTES)
    mallopt(_M_TRIM_THRESHOLD, 2 * _KEPT_BYTES)
    try:
        yield
    finally:
        mallopt(_M_TRIM_THRESHOLD, int(setting))
