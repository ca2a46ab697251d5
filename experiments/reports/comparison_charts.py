"""The charts of the evaluation report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...pipeline.evaluation.errors import ERRORS, SIZES
from ...pipeline.evaluation.precision import class_mean
from ...pipeline.heads.svm.mining import Round
from ..assessment import ERROR_COUNTS, MATCH_IOUS, RECALLS, Assessment
from ..comparison import Comparison
from .charts import Chart, Series, bars, heat_map, lines, shares

_RUNS_WITH_A_MATRIX, _CLASSES_IN_A_MATRIX = 12, 30
_TIDE_KINDS = "Dupe\n(a second box)", "Miss\n(no box at any score)"
_GAINED = "mAP gained without it (points)"


class Charts(NamedTuple):
    curves: list[Chart]  # of the mean, and then of each class
    overview: list[Chart]
    errors: list[Chart]
    confusion: list[Chart]
    training: list[Chart]


def comparison_charts(comparison: Comparison) -> Charts:
    runs, classes = comparison.runs, comparison.truth.classes
    subjects = {None: "mean over classes", **dict(enumerate(classes))}
    return Charts(
        [_curves(f"Precision and recall: {name}", runs, label) for label, name in subjects.items()],
        list(_overview(runs)),
        list(_errors(runs)),
        [_confusion(run, classes) for run in runs[:_RUNS_WITH_A_MATRIX]],
        [*_proposals(runs), *_training(runs)],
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
    yield lines("mAP by matching threshold, all classes", series, "IoU", "mAP (%)", ylim=(0, None))
    by_size = {run.name: 100 * run.diagnosis.map_by_size for run in runs}
    is_absent = np.isnan(runs[0].diagnosis.map_by_size)
    sizes = [size + "\n(no objects)" * bool(absent) for size, absent in zip(SIZES, is_absent)]
    yield bars("mAP by object size, all classes", sizes, by_size, "mAP (%)")


def _errors(runs: list[Assessment]) -> Iterator[Chart]:
    costs = {run.name: 100 * run.diagnosis.error_costs for run in runs}
    yield bars("What each kind costs", ERRORS, costs, _GAINED)
    costs = {run.name: [100 * cost for cost in run.diagnosis.tide_costs.values()] for run in runs}
    yield bars("What duplicates and misses cost", _TIDE_KINDS, costs, _GAINED)
    for run in runs:
        per_class = np.bincount(
            run.diagnosis.matches.ranked.labels[run.diagnosis.kinds >= 0], minlength=1
        ).max()
        shown = slice(max(2, np.searchsorted(ERROR_COUNTS, per_class) + 1))
        kinds: dict[str, Any] = dict(zip(ERRORS, 100 * run.diagnosis.error_shares[:, shown]))
        yield shares(
            f"False positives of {run.name}",
            ERROR_COUNTS[shown],
            kinds,
            "top false positives of each class",
        )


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


def _confusion(run: Assessment, classes: list[str]) -> Chart:
    """A cell's shade is its share of the row."""
    counts, title = run.diagnosis.confusion, f"Confusion in {run.name}"
    shades = counts / counts.sum(axis=1, keepdims=True).clip(1)
    common = np.sort(np.argsort(-counts[:-1].sum(axis=1), kind="stable")[:_CLASSES_IN_A_MATRIX])
    if len(common) < len(classes):
        title += f", among the {len(common)} commonest classes"
    shown, names = np.ix_([*common, -1], [*common, -1]), [classes[label] for label in common]
    texts = [[str(count or "") for count in row] for row in counts[shown]]
    detected = f"detected as, from a score of {run.diagnosis.threshold:.2f}", [*names, "(missed)"]
    return heat_map(title, shades[shown], texts, ("true class", [*names, "(none)"]), detected)
