"""Opening and running a workspace."""

import shutil
from pathlib import Path

from ..cache.lock import locked
from ..stages.dvc_file import refresh_dvc_file
from ..stages.graph import STAGES, Stage
from ..stages.machine import Machine
from ..stages.workspace import LOCK, Workspace
from .provenance import DEMO_IMAGES

REPORT = Stage(
    "report",
    ("evaluate",),
    outputs=("report.html",),
    assets=tuple(f"experiments/reports/templates/*.{kind}" for kind in ("html", "css", "js")),
    package="rcnn.experiments",
)
SCENES = "scenes"


def open_workspace(folder: Path | str = ".", machine: Machine | None = None) -> Workspace:
    return Workspace(Path(folder), (*STAGES, REPORT), machine or Machine())


def run_workspace(workspace: Workspace, target: str | None = None) -> list[str]:
    """What `rcnn run` does. Returns the stages that had work."""
    refresh_dvc_file(workspace)
    if workspace.run.params.data.path == SCENES:  # A fresh checkout is the demo's workspace.
        provide_scenes(workspace.folder, DEMO_IMAGES)
    return workspace.update(target)


def provide_scenes(folder: Path, images: int) -> None:
    """Draw the demo's scenes, unless they are there."""
    if (folder / SCENES).exists():
        return
    from .scenes import draw_scenes

    unfinished = folder / "artifacts" / f".{SCENES}"  # Half a dataset must never be taken for one.
    with locked(folder / LOCK):
        if not (folder / SCENES).exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            draw_scenes(unfinished, images)
            unfinished.rename(folder / SCENES)
