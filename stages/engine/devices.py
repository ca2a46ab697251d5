"""The devices of a run, whether they are this machine's or a cluster's. Asking imports torch."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from ...cache.code import Code, code_of
from ...pipeline.errors import RcnnError
from ...pipeline.features.spec import PRECISIONS
from ...pipeline.hardware.cores import limit_threads
from .estimates import drain_with_estimate
from .run import Run
from .tasks import Task, overlapping, release_resident, run_tasks, worker_device

_MOST_TASKS_AT_A_TIME = 64
_REGIONS_TO_REPAY_A_GPU = 1_000_000

log = logging.getLogger(__name__)


def task_device(run: Run) -> str | None:
    """The device to name in a task. On a cluster, each worker chooses its own."""
    return None if run.machine.cluster else run.machine.device


def scoring_device(run: Run, stage: str, regions: int) -> str:
    """For the SVMs' products. Looking for a GPU takes seconds, which few regions do not repay."""
    named = run.machine.device
    if named == "cpu" or (not named and regions < _REGIONS_TO_REPAY_A_GPU):
        return "cpu"
    from ...pipeline.hardware.devices import choose_device, device_name, release_memory

    release_memory()  # for the processes of detection
    device = choose_device(named)
    log.info("%s: scoring on %s", stage, device_name(device))
    return str(device)


def fill_shards(
    run: Run,
    stage: str,
    code: Code,
    tasks: Sequence[Task[tuple[int, int]]],
    images: int,
    total: int,
    units: str,
    precision: str,
) -> None:
    """Run a network's tasks on every device. They yield each image's `units` and bytes."""
    machine, devices, place = run.machine, [], run.machine.scheduler
    if not machine.cluster:
        from ...pipeline.hardware.devices import device_name, every_device, release_memory

        release_memory()  # for the first card's worker
        devices = every_device(machine.device)
        place = ", ".join(map(device_name, devices))
        if devices[0] != "cpu":
            size = len(tasks) if len(devices) == 1 else _share(len(tasks), len(devices))
            tasks = [partial(overlapping, tasks[i : i + size]) for i in range(0, len(tasks), size)]
    log.info("%s: %d %s on %s in %s", stage, total, units, place, precision)
    filled = run_tasks(run, code, tasks, devices=devices)
    try:
        with limit_threads(machine.cores), closing(filled):
            drain_with_estimate(run.store, stage, iter(machine.track(filled, images, stage)), total)
    finally:
        release_resident()


def _share(tasks: int, devices: int) -> int:
    """How many a device takes at a time: enough to overlap, and few enough to end together."""
    return max(1, min(_MOST_TASKS_AT_A_TIME, tasks // (4 * devices)))


def shard_precision(
    run: Run, asked: str, is_complete: Callable[[str], bool], trunk: str = ""
) -> str:
    """The one precision that all of a run's shards are in.

    For "auto" and "int8", which depend on the device, a complete set from another one will do.
    """
    if not (allowed := {"auto": PRECISIONS, "int8": ["int8"]}.get(asked)):
        return asked
    if complete := next(filter(is_complete, allowed), None):
        return complete
    if not run.machine.cluster:
        return _precision(run.machine.device, asked, trunk)
    [precision] = run_tasks(run, code_of(), [lambda: [_precision(worker_device(), asked, trunk)]])
    return precision


def require_precision(used: str, settled: str) -> None:
    """On a mixed cluster, a worker may lack what the first one has."""
    if used != settled:
        raise RcnnError(f"a worker cannot compute in {settled}: set backbone.precision=float32")


def _precision(device: str | None, asked: str, trunk: str) -> str:
    from ...pipeline.hardware.devices import choose_device, choose_precision

    return choose_precision(choose_device(device), asked, trunk)
