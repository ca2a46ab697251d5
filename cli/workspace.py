"""Commands that make, run and tend a workspace."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Argument, Option

from ..experiments.provenance import DEMO_IMAGES, provenance
from ..pipeline.errors import RcnnError
from .options import HERE, Device, Folder, Scheduler, Settings, Workers, workspace_at
from .terminal import out, show_table

if TYPE_CHECKING:
    from ..stages.workspace import Workspace

NewFolder = Annotated[Path, Argument(metavar="DIR", help="The folder to make.")]
Images = Annotated[int, Option(min=4, help="How many scenes to draw.")]


def demo(
    folder: NewFolder,
    images: Images = DEMO_IMAGES,
    settings: Settings = None,
    device: Device = None,
    workers: Workers = None,
) -> None:
    """Draw synthetic scenes, and run every stage on them."""
    from ..experiments.creation import demo_workspace
    from ..stages.params_file import parse_settings

    demo_workspace(folder, images, parse_settings(settings or ()))
    run(None, folder, device, workers)


def init(
    folder: NewFolder,
    preset: Annotated[str, Option(help="paper, vgg16, quick or modern.")] = "paper",
    data: Annotated[
        str | None, Option(metavar="PATH", help="VOC, labelImg or COCO. Default: get VOC 2007.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Make a workspace for a dataset."""
    from ..experiments.creation import init_workspace
    from ..stages.params_file import parse_settings

    changes = parse_settings(settings or ()) | ({} if data is None else {"data.path": data})
    init_workspace(folder, preset, changes)
    out.print(f"Made {folder}. Next: rcnn run -C {shlex.quote(str(folder))}")


def run(
    stage: Annotated[str | None, Argument(help="The last stage to run. Default: report.")] = None,
    folder: Folder = HERE,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run everything up to STAGE that is out of date."""
    from ..experiments.workspaces import run_workspace

    workspace = workspace_at(folder, device, workers, scheduler)
    if not run_workspace(workspace, stage):
        out.print("Nothing to compute: all is up to date.")
    if stage in (None, "evaluate", "report"):
        _show_scores(workspace)
    if stage in (None, "report"):
        out.print(f"Report: {folder / 'results' / 'report.html'}")


def _show_scores(workspace: "Workspace") -> None:
    meta = workspace.run.result("evaluate").meta  # Reading the dataset would slow an idle run.
    metrics = meta["metrics"]
    if metrics["map"] is None:
        out.print(f"No mAP: {metrics['unscored']['reason']}. See results/detections.")
        return
    out.print(
        f"mAP {metrics['map']:.1%}, or {metrics['map_no_regression']:.1%} without box regression "
        f"({metrics['metric']}, {len(meta['images'])} images of {meta['split']})"
    )
    for note in provenance(meta["images"]):
        out.print(note)


def status(folder: Folder = HERE) -> None:
    """Show what is current, what is stale and why, and the disk used."""
    workspace = workspace_at(folder)
    store, rows = workspace.store, []
    sizes = {name: store.path(name).stat().st_size for name in store.names()}
    for stage in workspace.run.stages:
        reason = workspace.staleness(stage)
        size = sum(size for name, size in sizes.items() if name.startswith(f"{stage}/"))
        rows.append((stage, "stale" if reason else "current", decimal(size), reason or ""))
    workspace.run.digests.save()
    show_table(("stage", "state", "disk", "why"), rows, numbers=False)
    out.print(f"{decimal(sum(sizes.values()))} in {store.root}")


def clean(
    folder: Folder = HERE,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and keep them.")] = False,
) -> None:
    """Remove the artefacts that no current result or study uses."""
    from ..stages import cleaning

    cleaned = cleaning.clean(workspace_at(folder), dry_run=dry_run)
    for file in cleaned.files if dry_run else ():
        out.print(file)
    verb = "Would remove" if dry_run else "Removed"
    out.print(f"{verb} {len(cleaned.files)} files, {decimal(cleaned.size)}.")
    for other in cleaned.sharers:
        out.print(f"Kept what {other} uses in this store.")


def scenes(folder: NewFolder, images: Images = DEMO_IMAGES) -> None:
    """Draw the demo's synthetic scenes as a VOC folder."""
    from ..experiments.scenes import draw_scenes

    if folder.exists() and any(folder.iterdir()):
        raise RcnnError(f"{folder} is not empty")
    draw_scenes(folder, images)
