"""The command that checks a machine before a long run."""

from contextlib import nullcontext
from typing import TYPE_CHECKING

from rich.filesize import decimal
from typer import Exit

from .options import HERE, Device, Folder, Workers, workspace_at
from .terminal import complain, out, show_table

if TYPE_CHECKING:
    from ..stages.engine.run import Run


def doctor(folder: Folder = HERE, device: Device = None, workers: Workers = None) -> None:
    """Test the device, and estimate the time and disk of the workspace's run."""
    from ..experiments.doctor import hardware, installation
    from ..experiments.workspaces import make_ready
    from ..stages.machine import Machine

    has_workspace = folder != HERE or (folder / "params.yaml").exists()
    workspace = workspace_at(folder, device, workers) if has_workspace else None
    if workspace:
        make_ready(workspace)
    with workspace.exclusive() if workspace else nullcontext():
        run = workspace and workspace.run
        _show(installation())
        _show(hardware(Machine(device, workers), run))
        if not _self_test(device, run):
            complain(
                "the self-test failed, so results from this device cannot be trusted. Try "
                "backbone.precision=float32, another build of torch, or --device cpu"
            )
            raise Exit(1)
        if run:
            _show_forecast(run)
        else:
            out.print("\nWith -C and a workspace, it also estimates that workspace's run.")


def _show(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        out.print(f"{name}: {fact}")


def _self_test(named: str | None, run: "Run | None") -> bool:
    from ..experiments.doctor import self_test
    from ..pipeline.hardware.devices import choose_device, every_device

    rows, has_passed = [], True
    for device in every_device(named):
        for network, check in self_test(choose_device(device), run):
            verdict = "passed" if check.has_passed else f"FAILED {check.fault}"
            errors = f"{check.error:.2%}", f"{check.limit:.1%}"
            rows.append((check.name, network, device, *errors, verdict))
            has_passed &= check.has_passed
    out.print("\nSelf-test, against float32 on the CPU:")
    show_table(("test", "network", "device", "error", "limit", "result"), rows, numbers=False)
    return has_passed


def _show_forecast(run: "Run") -> None:
    from ..experiments.forecast.whole_run import forecast
    from ..stages.engine.durations import duration

    whole = forecast(run, run.stages)
    rows = [
        (cost.stage, cost.rate, duration(cost.seconds), decimal(int(cost.size + cost.scratch)))
        for cost in whole.costs
    ]
    out.print("\nWhat is left of the run, from trials on a few of its images:")
    show_table(("stage", "measured", "time", "disk"), rows, numbers=False)
    out.print(f"In all, {whole}.")
