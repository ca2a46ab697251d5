"""Precision, recall and AP, for the images as they are or for bootstrap resamples of them."""

import numpy as np

from ..datasets.dataset import Metric
from ..hardware.compiling import compiled
from .voc import Matches, Outcome

# i * 0.1 in floating point, as other Python evaluators have it: 0.30000000000000004 and so on.
_ELEVEN_RECALLS = np.arange(11) * 0.1


def curve(
    matches: Matches,
    outcomes: np.ndarray,
    label: int,
    counted: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Recall at each hit of a class, and the best precision from there on: hits x resamples.

    `weights` is images x resamples: how often each image was drawn. Without it there is one column.
    """
    rows = matches.of_class(label)
    judged = outcomes[rows] != Outcome.IGNORED
    hit, images = outcomes[rows][judged] == Outcome.HIT, matches.ranked.images[rows][judged]
    objects = np.atleast_1d(_objects(matches, label, counted, weights))
    if weights is None:
        weights = np.ones((len(matches.truth.samples), 1), np.int32)
    return _curve(hit, images.astype(np.int32), weights, np.maximum(objects, 1))


@compiled(error_model="numpy")
def _curve(
    hit: np.ndarray, images: np.ndarray, weights: np.ndarray, objects: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    hits, columns = np.count_nonzero(hit), len(objects)
    recall, precision = np.empty((hits, columns)), np.empty((hits, columns))
    found, seen, row = np.zeros(columns, np.int32), np.zeros(columns, np.int32), 0
    for detection in range(len(hit)):
        drawn = weights[images[detection]]
        for column in range(columns):
            seen[column] += drawn[column]
        if hit[detection]:
            for column in range(columns):
                found[column] += drawn[column]
                recall[row, column] = found[column] / objects[column]
                precision[row, column] = found[column] / max(seen[column], 1)
            row += 1
    for row in range(hits - 2, -1, -1):
        for column in range(columns):
            precision[row, column] = max(precision[row, column], precision[row + 1, column])
    return recall, precision


@compiled()
def precision_at(recalls: np.ndarray, recall: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """A `curve`'s best precision at or past each of `recalls`; 0 where it never gets there."""
    result = np.zeros((len(recalls), recall.shape[1]))
    for column in range(recall.shape[1]):
        for level, first in enumerate(np.searchsorted(recall[:, column], recalls)):
            if first < len(recall):
                result[level, column] = precision[first, column]
    return result


def average_precisions(
    matches: Matches,
    outcomes: np.ndarray,
    metric: Metric,
    counted: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """AP by class, or classes x resamples with `weights`. NaN where a class has no object."""
    result = []
    for label in range(len(matches.truth.classes)):
        recall, precision = curve(matches, outcomes, label, counted, weights)
        if metric == "11point":
            ap = precision_at(_ELEVEN_RECALLS, recall, precision).mean(axis=0)
        else:
            ap = (np.diff(recall, axis=0, prepend=0) * precision).sum(axis=0)
        result.append(np.where(_objects(matches, label, counted, weights) > 0, ap, np.nan))
    table = np.array(result).reshape(len(result), 1 if weights is None else weights.shape[1])
    return table[:, 0] if weights is None else table


def class_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis of what is defined; NaN, and no warning, if nothing is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


def defined(value: float | np.floating | np.ndarray) -> float | None:
    """JSON and tables say null where arrays say NaN."""
    return None if np.isnan(value) else float(value)


def sampled_curves(matches: Matches, outcomes: np.ndarray, recalls: np.ndarray) -> np.ndarray:
    """Classes x recalls of precision, NaN for a class with no object."""
    table = np.full((len(matches.truth.classes), len(recalls)), np.nan)
    for label in np.unique(matches.truth.labels[matches.truth.counted]):
        table[label] = precision_at(recalls, *curve(matches, outcomes, label))[:, 0]
    return table


def _objects(
    matches: Matches, label: int, counted: np.ndarray | None, weights: np.ndarray | None
) -> np.ndarray:
    truth = matches.truth
    own = (truth.labels == label) & (truth.counted if counted is None else counted)
    return own.sum() if weights is None else weights[truth.images[own]].sum(axis=0)
