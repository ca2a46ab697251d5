"""An ablation's page, CSV and JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np

from ...pipeline.evaluation.intervals import RESAMPLES
from ...pipeline.evaluation.tables import csv_text
from ...stages.results.reading import dataset_of, metric_of
from ...stages.results.records import Proposals
from ..ablation import SPLITS, Point, Score, Study
from ..paper import CHANGES, FINDINGS
from ..provenance import provenance
from .charts import Chart, Series, lines
from .pages import render
from .scores import METRICS


def describe(changes: dict[str, Any]) -> str:
    return ", ".join(
        f"{key}={'null' if value is None else value}" for key, value in changes.items()
    )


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


def study_files(study: Study) -> dict[str, str]:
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
    page = render(
        "study.html",
        study=study,
        content=content,
        metric=METRICS[metric_of(first)],
        resamples=RESAMPLES,
        names=[describe(point.changes) for point in study.points],
        classes=dataset_of(first).classes,
        findings=[FINDINGS[key] for key in study.axes if key in FINDINGS],
        charts=[chart for key in study.axes for chart in _charts(study, key)],
    )
    return {
        "results.csv": _csv(study),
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


def _charts(study: Study, key: str) -> Iterator[Chart]:
    """The curve along one key, with every other key at its baseline."""

    def is_along(point: Point) -> bool:
        others = (other for other in point.changes if other != key)
        return key in point.changes and all(point.changes[k] == study.baseline[k] for k in others)

    points, values = list(filter(is_along, study.points)), study.axes[key]
    numeric = all(
        isinstance(value, int | float) and not isinstance(value, bool) for value in values
    )
    x = np.array(values if numeric else range(len(values)), float)
    ticks = () if numeric else [str(value)[-18:] for value in values]

    levels, changes = [], []
    for index, split in enumerate(SPLITS):
        scores = [getattr(point, split) for point in points]
        table = [(s.map, s.change, *(s.interval or (None, None))) for s in scores]
        level, *change = 100 * np.array(table, float).T
        levels.append(Series(split, index, x, level))
        apart = (index - 0.5) * 0.02 * np.ptp(x)  # so that the two splits' bars do not overlap
        changes.append(Series(split, index, x + apart, *change))
    paper = CHANGES.get(key, {})
    if paper.get(study.baseline[key]) == 0:
        changes.append(Series("paper", 9, list(paper), 100 * np.array(list(paper.values()))))
    yield lines("mAP", levels, key, "mAP (%)", markers=True, ticks=ticks)
    yield lines("Change from the baseline", changes, key, "points", markers=True, ticks=ticks)
