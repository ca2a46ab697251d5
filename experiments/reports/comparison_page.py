"""The evaluation report: one page for one run or for many, and its tables."""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np

from ...pipeline.evaluation.errors import ERRORS, SIZES
from ...pipeline.evaluation.intervals import RESAMPLES
from ...pipeline.evaluation.precision import class_mean
from ...pipeline.heads.svm.mining import Round
from ...stages.results.records import Section
from ..assessment import ERROR_COUNTS, MATCH_IOUS, RECALLS, Assessment
from ..comparison import Comparison
from .charts import Chart, Series, bars, lines, shares
from .pages import render
from .pictures import gallery, jpeg_uri
from .scores import coco_table, question, summary

# These keep the page to a few megabytes however many runs and classes there are.
_PICTURES_A_ROW = 4
_CLASSES_WITH_PICTURES, _RUNS_WITH_PICTURES = 80, 12


def comparison_page(comparison: Comparison, sections: Sequence[Section] = ()) -> str:
    runs, classes = comparison.runs, comparison.truth.classes
    # Decoding images leaves the interpreter to matplotlib. Both threads silence warnings for a
    # while, and could leave each other's filters behind.
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as painter:
        galleries = painter.submit(_galleries, comparison)
        curves = {
            "all": _curves("Mean over classes", runs, None),
            **{label: _curves(name, runs, label) for label, name in enumerate(classes)},
        }
        overview, errors = list(_overview(runs)), list(_errors(runs))
        training = [*_proposals(runs), *_training(runs)]
    return render(
        "comparison.html",
        comparison=comparison,
        question=question(comparison),
        resamples=RESAMPLES,
        runs=summary(comparison)["runs"],
        classes=classes,
        coco=(table := coco_table(comparison)) and table.texts(),
        curves=curves,
        overview=overview,
        errors=errors,
        training=training,
        galleries=galleries.result(),
        sections=[
            (title, note, {caption: jpeg_uri(each) for caption, each in pictures.items()})
            for title, note, pictures in sections
        ],
        details={run.name: run.details for run in runs if run.details},
        version=version("classic-rcnn"),
    )


def _curves(title: str, runs: list[Assessment], label: int | None) -> Chart:
    series = [
        Series(
            run.name,
            i,
            RECALLS,
            class_mean(run.diagnosis.curves) if label is None else run.diagnosis.curves[label],
        )
        for i, run in enumerate(runs)
    ]
    return lines(title, series, "recall", "precision", xlim=(0, 1), ylim=(0, 1.02))


def _overview(runs: list[Assessment]) -> Iterator[Chart]:
    series = [
        Series(run.name, index, MATCH_IOUS, 100 * np.array(run.diagnosis.map_by_iou))
        for index, run in enumerate(runs)
    ]
    yield lines("mAP by matching threshold", series, "IoU", "mAP (%)", ylim=(0, None))
    by_size = {run.name: 100 * run.diagnosis.map_by_size for run in runs}
    is_absent = np.isnan(runs[0].diagnosis.map_by_size)
    sizes = [size + "\n(no objects)" * bool(absent) for size, absent in zip(SIZES, is_absent)]
    yield bars("mAP by object size", sizes, by_size, "mAP (%)")


def _errors(runs: list[Assessment]) -> Iterator[Chart]:
    costs = {run.name: 100 * run.diagnosis.error_costs for run in runs}
    yield bars("What each kind costs", ERRORS, costs, "mAP gained without it (points)")
    for run in runs:
        per_class = np.bincount(
            run.diagnosis.matches.ranked.labels[run.diagnosis.kinds >= 0], minlength=1
        ).max()
        shown = slice(max(2, np.searchsorted(ERROR_COUNTS, per_class) + 1))
        kinds: dict[str, Any] = dict(zip(ERRORS, 100 * run.diagnosis.error_shares[:, shown]))
        yield shares(run.name, ERROR_COUNTS[shown], kinds, "top false positives of each class")


def _proposals(runs: list[Assessment]) -> Iterator[Chart]:
    for key, label in (("by_count", "proposals an image"), ("by_iou", "IoU")):
        series = [
            Series(run.name, index, *run.details["proposals"][key])
            for index, run in enumerate(runs)
            if run.details.get("proposals")
        ]
        if series:
            title = f"Proposal recall by {'count, at IoU 0.5' if key == 'by_count' else 'IoU'}"
            yield lines(title, series, label, "recall", log_x=key == "by_count", ylim=(0, 1.02))


def _training(runs: list[Assessment]) -> Iterator[Chart]:
    def of(key: str) -> list[tuple[int, str, np.ndarray]]:
        return [
            (index, run.name, np.array(run.details[key], float))
            for index, run in enumerate(runs)
            if run.details.get(key)
        ]

    if mined := of("mining"):
        for field, title in (("kept", "Cached negatives"), ("objective", "SVM objective")):
            series = [Series(name, i, *_summed(rounds, field)) for i, name, rounds in mined]
            yield lines(title, series, "images mined", "sum over classes", ylim=(0, None))
    if tuned := of("finetune"):
        columns = ("Fine-tuning loss", "loss"), ("Held-out loss", "loss"), ("Held-out accuracy", "")
        for column, (title, unit) in enumerate(columns, start=1):
            series = [Series(name, i, curve[:, 0], curve[:, column]) for i, name, curve in tuned]
            yield lines(title, series, "step", unit or "accuracy", markers=True, ylim=(0, None))
    if trained := of("training"):
        series = [Series(name, i, curve[:, 0], curve[:, 1]) for i, name, curve in trained]
        yield lines("Training loss", series, "step", "loss", ylim=(0, None))


def _summed(rounds: np.ndarray, field: str) -> tuple[list[float], list[float]]:
    """After each image that caused training, the sum of every class's latest `field`."""
    latest, totals = {}, {}
    for each in sorted((Round(*row) for row in rounds), key=lambda each: each.images):
        latest[each.label] = getattr(each, field)
        totals[each.images] = sum(latest.values())
    return list(totals), list(totals.values())


def _galleries(comparison: Comparison) -> list[dict[str, Any]]:
    """Every run across all classes, and the first run class by class."""
    runs, folder = comparison.runs[:_RUNS_WITH_PICTURES], comparison.image_folder
    labels = range(min(len(comparison.truth.classes), _CLASSES_WITH_PICTURES))
    a_class = min(_PICTURES_A_ROW, _CLASSES_WITH_PICTURES // max(len(labels), 1))
    wanted = [(run, None, _PICTURES_A_ROW) for run in runs]
    wanted += [(run, label, a_class) for run in runs[:1] for label in labels]
    return [
        {"run": run.name, "label": "all" if label is None else label, "rows": rows}
        for run, label, count in wanted
        if any((rows := gallery(run.diagnosis, folder, label, count)).values())
    ]
