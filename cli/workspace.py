"""Commands that make, run and tend a workspace."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.filesize import decimal
from typer import Argument, Option

from ..experiments.provenance import DEMO_IMAGES, provenance
from ..pipeline.errors import RcnnError
from .options import HERE, Device, Folder, Scheduler, Settings, Workers, workspace_at
from .terminal import out, show_table, track

if TYPE_CHECKING:
    from ..stages.engine.workspace import Workspace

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
    from ..stages.engine.params_file import parse_settings

    demo_workspace(folder, images, parse_settings(settings or ()))
    run(None, folder, device, workers)


def init(
    folder: NewFolder,
    preset: Annotated[
        str,
        Option(
            help="R-CNN: paper, vgg16, quick, modern. Successors: spp, fast, faster, yolo, focal."
        ),
    ] = "paper",
    data: Annotated[
        str | None, Option(metavar="PATH", help="VOC, labelImg, COCO or YOLO. Default: VOC 2007.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Make a workspace for a dataset."""
    from ..experiments.creation import init_workspace
    from ..stages.engine.params_file import parse_settings

    changes = parse_settings(settings or ()) | ({} if data is None else {"data.path": data})
    init_workspace(folder, preset, changes, track)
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
    from ..stages.results.records import Scores

    scores = workspace.run.result(Scores)
    if scores.map is None:
        out.print(f"No mAP: {scores.why_unscored}. See results/detections.")
        return
    plain = scores.map_no_regression
    aside = "" if plain is None else f", or {plain:.1%} without box regression"
    out.print(
        f"mAP {scores.map:.1%}{aside} "
        f"({scores.metric}, {len(scores.images)} images of {scores.split})"
    )
    if scores.coco and scores.metric != "coco" and scores.coco["AP"] is not None:
        out.print(f"COCO's AP {scores.coco['AP']:.1%}")
    for note in provenance(scores.images):
        out.print(note)


def status(folder: Folder = HERE) -> None:
    """Show what is current, what is stale and why, and the disk used."""
    workspace = workspace_at(folder)
    run, store, rows = workspace.run, workspace.store, []
    reasons = {stage: workspace.staleness(stage) for stage in run.stages}
    sizes = {name: store.path(name).stat().st_size for name in store.names()}
    for stage, reason in reasons.items():
        size = sum(size for name, size in sizes.items() if name.startswith(f"{stage}/"))
        is_partial = not reason and not sizes.keys() >= set(run.record(stage).shards)
        note = reason or "its shards are computed when something needs them" * is_partial
        rows.append((stage, "stale" if reason else "current", decimal(size), note))
    workspace.run.digests.save()
    show_table(("stage", "state", "disk", "why"), rows, numbers=False)
    out.print(f"{decimal(sum(sizes.values()))} in {store.root}")


def clean(
    folder: Folder = HERE,
    dry_run: Annotated[bool, Option("--dry-run", help="List the files, and keep them.")] = False,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Also give up the work that was started and not ended.")
    ] = False,
) -> None:
    """Remove the artefacts that no current result or study uses."""
    from ..stages.engine import cleaning

    cleaned = cleaning.clean(workspace_at(folder), dry_run=dry_run, unfinished=unfinished)
    for file in cleaned.files if dry_run else ():
        out.print(file)
    verb = "Would remove" if dry_run else "Removed"
    out.print(f"{verb} {len(cleaned.files)} files, {decimal(cleaned.size)}.")
    for note in cleaned.notes:
        out.print(note)


def digests(folder: Folder = HERE) -> None:
    """Tell DVC whether data or code has changed. `dvc repro` runs this first."""
    from ..experiments.workspaces import digest_workspace

    digest_workspace(workspace_at(folder))


def scenes(folder: NewFolder, images: Images = DEMO_IMAGES) -> None:
    """Draw the demo's synthetic scenes as a VOC folder."""
    from ..experiments.scenes import draw_scenes

    if folder.exists() and any(folder.iterdir()):
        raise RcnnError(f"{folder} is not empty")
    draw_scenes(folder, images)
