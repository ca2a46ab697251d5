"""Opening and running a workspace."""

import os
import re
import shutil
from pathlib import Path

from ..cache.lock import locked
from ..stages.engine.dvc_file import refresh_dvc_file, write_digests
from ..stages.engine.workspace import LOCK, Workspace
from ..stages.graph import Stage, stages_for
from ..stages.machine import Machine
from ..stages.params import Params
from .forecast.whole_run import announce

REPORT = Stage(
    "report",
    ("evaluate",),
    files=("data.path",),  # It draws on the images.
    outputs=("report.html", "report-pictures"),
    assets=tuple(f"experiments/reports/templates/*.{kind}" for kind in ("html", "css", "js")),
    package="rcnn.experiments",
)
SCENES = "scenes"
_DRAWS_SCENES = re.compile(rb"rcnn scenes scenes --images (\d+)")  # the demo's stage in dvc.yaml


def graph(params: Params) -> tuple[Stage, ...]:
    """Every detector's stages end in detect, evaluate and report."""
    return *stages_for(params), REPORT


def open_workspace(folder: Path | str = ".", machine: Machine | None = None) -> Workspace:
    return Workspace(Path(folder), graph, machine or Machine())


def run_workspace(workspace: Workspace, target: str | None = None) -> list[str]:
    """What `rcnn run` does. Returns the stages that had work."""
    make_ready(workspace)
    # Under `dvc repro`, each stage is a command of its own, and the first has spoken for them all.
    worked = workspace.update(target, first=None if "DVC_STAGE" in os.environ else announce)
    write_digests(
        workspace, (stage.name for stage in workspace.run.ancestry(target or REPORT.name))
    )
    return worked


def digest_workspace(workspace: Workspace) -> None:
    """What `rcnn digests` does, as the first stage of `dvc repro`."""
    make_ready(workspace)
    with workspace.exclusive():
        announce(workspace.run, REPORT.name)
    write_digests(workspace, workspace.run.stages)


def make_ready(workspace: Workspace) -> None:
    refresh_dvc_file(workspace)
    # A fresh checkout of a demo lacks its scenes. A user's own folder of that name is never drawn.
    file = workspace.folder / "dvc.yaml"
    stage = file.exists() and _DRAWS_SCENES.search(file.read_bytes())
    if stage and workspace.run.params.data.path == SCENES:
        provide_scenes(workspace.folder, int(stage[1]))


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
