"""The devices of a run, whether they are this machine's or a cluster's. Asking imports torch."""

from ...cache.code import code_of
from .run import Run
from .tasks import run_tasks, worker_device


def devices_of(run: Run) -> list[str]:
    """This machine's. On a cluster there are none: each worker chooses its own."""
    if run.machine.cluster:
        return []
    from ...pipeline.hardware.devices import every_device

    return every_device(run.machine.device)


def device_precision(run: Run) -> str:
    """What "auto" comes to on the first device, or on any one worker."""
    if not run.machine.cluster:
        return _precision(run.machine.device)
    [precision] = run_tasks(run, code_of(), [lambda: [_precision(worker_device())]])
    return precision


def _precision(device: str | None) -> str:
    from ...pipeline.hardware.devices import choose_device, choose_precision

    return choose_precision(choose_device(device), "auto")
