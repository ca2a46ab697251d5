"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from ..stages.engine.workspace import Workspace

HERE = Path()

Folder = Annotated[Path, Option("-C", metavar="DIR", help="The workspace.")]
Settings = Annotated[
    list[str] | None, Option("-S", "--set", metavar="KEY=VALUE", help="Set a parameter.")
]
Device = Annotated[
    str | None,
    Option(envvar="RCNN_DEVICE", help="cuda, cuda:1, mps or cpu. Default: the best there is."),
]
Workers = Annotated[
    int | None,
    Option(envvar="RCNN_WORKERS", min=1, help="Cores to use. Default: OMP_NUM_THREADS, or all."),
]
Scheduler = Annotated[
    str | None,
    Option(envvar="RCNN_SCHEDULER", metavar="ADDRESS", help="Spread the work over a Dask cluster."),
]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the summary.")]


def workspace_at(
    folder: Path,
    device: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> "Workspace":
    from ..experiments.workspaces import open_workspace
    from ..stages.machine import Machine
    from .terminal import track

    return open_workspace(folder, Machine(device, workers, track, scheduler))
