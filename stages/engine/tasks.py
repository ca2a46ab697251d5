"""Running a stage's tasks: in this process, in several, or on a cluster."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ...cache.code import Code
from ...cache.store import Artefact, Store
from ...pipeline.errors import RcnnError
from ...pipeline.plugins import make_importable
from .run import Run

T = TypeVar("T")

# A task can be pickled, may be run twice, and yields a small value for each step that it takes.
Task = Callable[[], Iterable[T]]

_DEVICE = "RCNN_DEVICE"
_OVERLAPPING_TASKS = 4

device_lock = threading.Lock()  # for the tasks that a worker's threads must not do side by side

_resident: list[tuple[object, Any]] = []
_resident_lock = threading.Lock()


def run_tasks(
    run: Run,
    code: Code,
    tasks: Sequence[Task[T]],
    *,
    processes: int = 1,
    devices: Sequence[str] = (),
) -> Generator[T, None, None]:
    """What the tasks yield, in any order of the tasks.

    Without a cluster, they get up to `processes` processes, or one for each of `devices`.
    A worker whose code is not `code` refuses them.
    """
    jobs = [partial(_in_worker, code, task) for task in tasks]
    processes, devices = min(processes, run.machine.cores, len(tasks)), devices[: len(tasks)]
    finished: Any
    if cluster := run.machine.cluster:
        finished = cluster.results(jobs, run.store.path(run.name("prepare")))
    elif len(devices) > 1:
        finished = _on_devices(jobs, devices)
    elif processes > 1:
        from joblib import Parallel, delayed

        finished = Parallel(processes, return_as="generator_unordered")(delayed(j)() for j in jobs)
    else:
        finished = (task() for task in tasks)
    try:
        with closing(finished):
            for values in finished:
                yield from values
    except BrokenExecutor:
        raise RcnnError(
            "a worker process was killed, most likely for lack of memory: lower --workers. "
            "Finished shards are kept"
        ) from None


def overlapping(tasks: Sequence[Task[T]]) -> Iterator[T]:
    """A task made of several, so that one decodes or writes while another has the GPU."""
    threads = ThreadPoolExecutor(_OVERLAPPING_TASKS)
    try:
        for values in threads.map(lambda task: list(task()), tasks):
            yield from values
    finally:
        threads.shutdown(cancel_futures=True)


def worker_device() -> str | None:
    """The device that this worker was started for, if any."""
    return os.environ.get(_DEVICE) or None


def resident(key: object, load: Callable[[], T]) -> T:
    """Something slow to load, such as a network. Each process keeps the last for its next task."""
    with _resident_lock:
        if not _resident or _resident[0][0] != key:
            _resident.clear()
            _resident.append((key, load()))
        return _resident[0][1]


def release_resident() -> None:
    with _resident_lock:
        _resident.clear()


def save_shard(store: Store, name: str, code: Code, fill: Callable[[], Artefact]) -> list[str]:
    """A task that files one shard, with a step for each of its images."""
    shard = fill()
    code.verify()
    store.save(name, shard)
    return shard.meta["ids"]


def _in_worker(code: Code, task: Task[T]) -> list[T]:
    make_importable(code.folders)
    code.verify()
    values = list(task())
    code.verify()  # The task may have imported more of it.
    return values


def _on_devices(jobs: Sequence[Callable[[], T]], devices: Sequence[str]) -> Iterator[T]:
    # Unlike the standard library's processes, these do not run the user's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    idle: SimpleQueue[Any] = SimpleQueue()

    def hand_over(job: Callable[[], T]) -> T:
        worker = idle.get()
        try:
            return worker.submit(job).result()
        finally:
            idle.put(worker)

    with ExitStack() as stack:
        for device in devices:
            idle.put(stack.enter_context(ProcessPoolExecutor(1, env={_DEVICE: device})))
        yield from stack.enter_context(ThreadPoolExecutor(len(devices))).map(hand_over, jobs)
