"""An ablation's page and tables."""

import json
from dataclasses import asdict
from typing import Any

from ...pipeline.evaluation.intervals import RESAMPLES
from ...pipeline.evaluation.tables import csv_text
from ...pipeline.evaluation.voc import GroundTruth
from ...stages.results.reading import dataset_of, metric_of
from ...stages.results.records import Proposals
from ..ablation import SPLITS, Score, Study
from ..paper import FINDINGS
from ..provenance import provenance
from .charts import chart_files
from .class_sizes import class_sizes
from .pages import Files, render
from .scores import METRICS
from .study_charts import spelled, study_charts
from .tables import Cell, Table, percent, span


def describe(changes: dict[str, Any]) -> str:
    return ", ".join(f"{key}={spelled(value)}" for key, value in changes.items())


def study_notes(study: Study) -> list[str]:
    """What a reader must know before believing the figures."""
    first = study.runs[0]
    notes = [*provenance(each.id for each in dataset_of(first).test), *dataset_of(first).notes]
    proposed = (run.result(Proposals) for run in study.runs if "proposals" in run.stages)
    notes += dict.fromkeys(note for proposals in proposed for note in proposals.details["notes"])
    if "proposals.max_boxes" in study.axes and first.params.proposals.max_train_boxes:
        notes.append(
            "Validation images keep proposals.max_train_boxes, so only the test scores follow "
            "proposals.max_boxes."
        )
    if not any(point.is_chosen for point in study.points):
        notes.append("Nothing is chosen: these values change what is measured, not the detector.")
    return notes


def study_files(study: Study) -> Files:
    first, notes = study.runs[0], study_notes(study)
    content = {
        "axes": study.axes,
        "grid": study.is_grid,
        "baseline": study.baseline,
        "metric": metric_of(first),
        "notes": notes,
        "points": [asdict(point) for point in study.points],
        "params": first.params.changed(study.baseline | {"evaluate.split": "test"}).as_written(),
    }
    charts = list(study_charts(study))
    page = render(
        "study.html",
        dataset=first.image_folder.name,
        study=study,
        content=content,
        metric=METRICS[metric_of(first)],
        resamples=RESAMPLES,
        names=[describe(point.changes) for point in study.points],
        classes=class_sizes(GroundTruth(dataset_of(first).test, dataset_of(first).classes)),
        findings=[FINDINGS[key] for key in study.axes if key in FINDINGS],
        charts=charts,
    )
    return {
        **_table(study).files("results"),
        **chart_files(charts),
        "results.csv": _csv(study),  # It has every figure, and the table only the main ones.
        "results.json": json.dumps(content, indent=1, ensure_ascii=False),
        "report.html": page,
    }


def _csv(study: Study) -> str:
    def figures(score: Score) -> list[float | None]:
        return [score.map, score.map_no_regression, score.change, *(score.interval or (None, None))]

    classes = dataset_of(study.runs[0]).classes
    columns = ("map", "map_no_regression", "change", "change_low", "change_high")
    header = [*study.axes, "baseline", "chosen", *(f"{s}_{c}" for s in SPLITS for c in columns)]
    rows = [
        [
            *(study.baseline | point.changes).values(),
            *(point.is_baseline, point.is_chosen),
            *figures(point.validation),
            *figures(point.test),
            *map(point.test.ap.get, classes),
        ]
        for point in study.points
    ]
    return csv_text([*header, *(f"test_ap_{name}" for name in classes)], rows)


def _table(study: Study) -> Table:
    rows: list[list[Cell]] = [
        [
            describe(point.changes)
            + " (baseline)" * point.is_baseline
            + " (chosen)" * point.is_chosen,
            *(point.validation.map, point.test.map),
            "" if point.is_baseline else percent(point.test.change, "+"),
            "" if point.is_baseline else span(point.test.interval, "+"),
        ]
        for point in study.points
    ]
    header = ["setting", "validation mAP", "test mAP", "change on test", "95% interval"]
    caption = [f"{METRICS[metric_of(study.runs[0])]}, with box regression.", *study_notes(study)]
    # Where nothing is chosen, the values change the question, and none is the best.
    contests = (1, 2) if any(point.is_chosen for point in study.points) else ()
    return Table(header, rows, " ".join(caption), contests)
