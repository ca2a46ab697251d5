"""Keeping a device busy from several threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, lru_cache
from itertools import chain
from typing import TypeVar

import numba
import torch

IN_KEYS = False

T = TypeVar("T")

_pools_lock = threading.Lock()


def map_ahead(groups: Iterable[list[Callable[[], T]]], device: torch.device) -> Iterator[list[T]]:
    """Each group's results in turn, while the threads work on the next groups.

    On a CPU, each core takes whole jobs. That is faster than sharing every operation among them,
    and results do not depend on how many there are. A GPU gets its jobs from one thread, whoever
    asks: its memory is then reckoned for one job, and MPS allows no more.
    """
    cores = torch.get_num_threads()
    threads, caller = (cores, threading.get_ident()) if device.type == "cpu" else (1, None)
    with _pools_lock:
        pool = _pool(threads, os.getpid(), caller)
    started: deque[list[Future[T]]] = deque()
    try:
        for jobs in groups:
            started.append([pool.submit(job) for job in jobs])
            while sum(map(len, started)) - len(started[0]) >= 2 * threads:
                yield [job.result() for job in started.popleft()]
        while started:
            yield [job.result() for job in started.popleft()]
    finally:
        wait([job for job in chain.from_iterable(started) if not job.cancel()])
        torch.set_num_threads(cores)  # Threads that start later copy the last setting made.


def once(compute: Callable[[], T]) -> Callable[[], T]:
    """For jobs that share something. The first to ask computes it, while the others wait."""
    lock, cached = threading.Lock(), cache(compute)

    def shared() -> T:
        with lock:
            return cached()

    return shared


def share_with_numba() -> int:
    """How many threads a parallel kernel may use here: as many as torch may.

    Starting numba's pool resets OpenMP's limit, which is torch's. So one thread never starts it,
    and with more the limit is put back.
    """
    if (threads := torch.get_num_threads()) == 1:
        return 1
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    return numba.get_num_threads()


@lru_cache
def _pool(threads: int, _process: int, _caller: int | None) -> ThreadPoolExecutor:
    """Each caller keeps its threads, since cuDNN's plans and our scratch memory belong to them."""
    return ThreadPoolExecutor(threads, initializer=_use_one_core)


def _use_one_core() -> None:
    torch.get_num_threads()  # A thread's first call copies the setting, and would undo ours.
    torch.set_num_threads(1)
