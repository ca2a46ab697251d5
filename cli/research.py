"""Commands that ask questions of results: ablations, the layer study, and the lineage."""

from typing import Annotated

from typer import Argument, Option

from .options import HERE, Device, Folder, Scheduler, Workers, workspace_at
from .terminal import out, show_table


def ablate(
    specs: Annotated[
        list[str] | None,
        Argument(
            metavar="[KEY=V1,V2,... | STUDY]...",
            help="Studies: negatives, finetune, regression, nms, matching, context, foreground, "
            "anchors, imbalance. Default: the method's own.",
        ),
    ] = None,
    grid: Annotated[bool, Option("--grid", help="Every combination, not one at a time.")] = False,
    folder: Folder = HERE,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Vary parameters; choose on validation images, with test scores beside."""
    from ..experiments import studies
    from ..experiments.reports.study_page import describe, study_notes
    from ..experiments.reports.tables import percent, span

    workspace = workspace_at(folder, device, workers, scheduler)
    study, written = studies.ablate(workspace, specs or (), grid=grid)
    rows = [
        (
            describe(point.changes),
            percent(point.validation.map) + (" *" if point.is_chosen else "  "),
            percent(point.test.map),
            "baseline" if point.is_baseline else percent(point.test.change, "+"),
            "" if point.is_baseline else span(point.test.interval, "+"),
        )
        for point in study.points
    ]
    show_table(("setting (* chosen)", "validation", "test", "change on test", "95% interval"), rows)
    for line in (*study_notes(study), f"Report: {written / 'report.html'}"):
        out.print(line)


def table(
    folder: Folder = HERE,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Make the paper's table: each layer, with and without fine-tuning."""
    from ..experiments import studies
    from ..experiments.reports.layer_page import layer_notes
    from ..experiments.reports.tables import percent

    study, written = studies.table(workspace_at(folder, device, workers, scheduler))
    rows = [(r.name, percent(r.map), percent(r.paper[-1] if r.paper else None)) for r in study.rows]
    show_table(("layer", "mAP", f"paper ({study.paper_network})"), rows)
    for line in (*layer_notes(study), f"By class: {written / 'report.html'}"):
        out.print(line)


def lineage(
    methods: Annotated[
        list[str] | None,
        Argument(metavar="[METHOD]...", help="rcnn, spp, fast, faster, yolo, focal. Default: all."),
    ] = None,
    folder: Folder = HERE,
    device: Device = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare R-CNN and its successors on this workspace's data and backbone."""
    from ..experiments import studies
    from ..experiments.reports.lineage_page import lineage_notes, lineage_table

    study, written = studies.lineage(
        workspace_at(folder, device, workers, scheduler), methods or ()
    )
    header, *rows = lineage_table(study).texts()
    show_table(header, rows)
    for line in (*lineage_notes(study), f"Report: {written / 'report.html'}"):
        out.print(line)


def units(
    channels: Annotated[list[int], Argument(help="Channels of pool5, counted from 0.")],
    cell: Annotated[
        tuple[int, int] | None, Option(metavar="ROW COLUMN", help="Default: the centre.")
    ] = None,
    folder: Folder = HERE,
    device: Device = None,
) -> None:
    """Picture the regions that excite pool5 units most, from the feature cache."""
    from ..experiments import studies

    for file in studies.picture_units(workspace_at(folder, device), channels, cell):
        out.print(file)
