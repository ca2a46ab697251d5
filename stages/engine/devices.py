"""The devices of a run, whether they are this machine's or a cluster's. Asking imports torch."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing

from ...cache.code import Code, code_of
from ...pipeline.errors import RcnnError
from ...pipeline.features.spec import PRECISIONS
from ...pipeline.hardware.cores import limit_threads
from .estimates import drain_with_estimate
from .run import Run
from .tasks import Task, release_resident, run_tasks, worker_device

log = logging.getLogger(__name__)


def task_device(run: Run) -> str | None:
    """The device to name in a task. On a cluster, each worker chooses its own."""
    return None if run.machine.cluster else run.machine.device


def fill_shards(
    run: Run,
    stage: str,
    code: Code,
    tasks: Sequence[Task[tuple[int, int]]],
    images: int,
    total: int,
    units: str,
) -> None:
    """Run a network's tasks on every device. They yield each image's `units` and bytes."""
    machine, devices = run.machine, []
    if not machine.cluster:
        from ...pipeline.hardware.devices import every_device

        devices = every_device(machine.device)
    log.info("%s: %d %s on %s", stage, total, units, machine.scheduler or ", ".join(devices))
    filled = run_tasks(run, code, tasks, devices=devices)
    try:
        with limit_threads(machine.cores), closing(filled):
            drain_with_estimate(run.store, stage, iter(machine.track(filled, images, stage)), total)
    finally:
        release_resident()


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
