"""Scoring the runs of any detector."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from .options import Json
from .terminal import complain, err, show_table

_RUNS = (
    "Workspaces, WORKSPACE@REVISION, studies, STUDY@POINT, folders of devkit or YOLO files, "
    "COCO result files."
)
_CLASSES = "What class numbers in results stand for: 1=cat,2=dog, or a classes.txt or data.yaml."


def evaluate(
    runs: Annotated[list[Path], Argument(help=_RUNS)],
    data: Annotated[
        Path | None, Option(metavar="PATH", help="The dataset. Default: the first workspace's.")
    ] = None,
    split: Annotated[
        str | None, Option(help="Or all. Default: the first workspace's images, or test.")
    ] = None,
    folder: Annotated[
        Path, Option("--out", metavar="DIR", help="For the page and the tables.")
    ] = Path("evaluation"),
    metric: Annotated[
        Literal["11point", "area", "coco"] | None,
        Option(help="Default: the first workspace's, or the dataset's own."),
    ] = None,
    match_iou: Annotated[
        float | None,
        Option(help="The IoU from which a detection hits. Default: the first workspace's, or 0.5."),
    ] = None,
    classes: Annotated[str | None, Option(metavar="NAMES", help=_CLASSES)] = None,
    no_page: Annotated[bool, Option("--no-page", help="Only the numbers, and sooner.")] = False,
    as_json: Json = False,
) -> None:
    """Score runs of any detector, and write one report on them all."""
    from ..experiments.comparison import compare
    from ..experiments.report_folder import ReportFolder
    from ..experiments.reports import scores
    from ..pipeline.results.class_numbers import parse_class_numbers

    report = ReportFolder(folder, "evaluate")
    report.require_free(scores.MAIN_FILES)  # A refusal should not wait for the scoring.
    numbers = parse_class_numbers(classes) if classes else None
    options = {"split": split, "metric": metric, "match_iou": match_iou}
    comparison = compare(runs, data, **options, class_numbers=numbers, thorough=not no_page)
    for name, reason in comparison.failures.items():
        complain(f"{name} is left out: {reason}")
    if comparison.runs:
        files: dict[str, str | bytes] = {**scores.score_files(comparison)}
        if not no_page:
            from ..experiments.reports.comparison_page import page_files

            files |= page_files(comparison)
        report.write(files)
        table, coco = scores.score_table(comparison), scores.coco_table(comparison)
        if not as_json:
            columns = 4 if comparison.runs[0].map_interval else 2
            header, *rows = (row[:columns] for row in table.texts())
            show_table(header, rows)
            if coco:
                header, *rows = zip(*coco.texts())
                show_table(("COCO", *header[1:]), rows)
        written = f"Tables: {folder}" if no_page else f"Report: {folder / scores.PAGE}"
        err.print(f"{table.caption}\n{written}")
    if as_json:
        print(json.dumps(scores.summary(comparison)))
    if comparison.failures:
        raise Exit(1)
