"""Precision, recall and AP, for the images as they are or for bootstrap resamples of them."""

import numpy as np

from ..datasets.dataset import Metric
from ..hardware.compiling import compiled
from .voc import GroundTruth, Matches, Outcome

_HIT, _IGNORED = int(Outcome.HIT), int(Outcome.IGNORED)

# i * 0.1 in floating point, as other Python evaluators have it: 0.30000000000000004 and so on.
RECALL_LEVELS = {
    "11point": np.arange(11) * 0.1,
    "area": np.empty(0),
    "coco": np.linspace(0, 1, 101),
}


def average_precisions(
    matches: Matches,
    outcomes: np.ndarray,
    metric: Metric,
    counted: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """AP by class, or classes x resamples with `weights`. NaN where a class has no object.

    `weights` is images x resamples: how often each image was drawn.
    """
    truth, ranked = matches.truth, matches.ranked
    counted = truth.counted if counted is None else counted
    table = ranked_aps(ranked.labels, ranked.images, outcomes, truth, counted, metric, weights)
    return table[:, 0] if weights is None else table


def ranked_aps(
    labels: np.ndarray,
    images: np.ndarray,
    outcomes: np.ndarray,
    truth: GroundTruth,
    counted: np.ndarray,
    metric: Metric,
    weights: np.ndarray | None,
) -> np.ndarray:
    """The same under any matching, with one column where there are no `weights`."""
    weights = np.ones((len(truth.samples), 1)) if weights is None else weights
    weights, images = np.ascontiguousarray(weights, np.uint8), np.asarray(images, np.int32)
    starts = np.searchsorted(labels, np.arange(len(truth.classes) + 1))
    table = np.empty((len(truth.classes), weights.shape[1]))
    for label, rows in enumerate(map(slice, starts, starts[1:])):
        objects = truth.images[counted & (truth.labels == label)]
        own = np.asarray(outcomes[rows], np.int8), images[rows]
        table[label] = _average_precision(*own, objects, weights, RECALL_LEVELS[metric])
    return table


@compiled(error_model="numpy")
def _average_precision(
    outcomes: np.ndarray,
    images: np.ndarray,
    objects: np.ndarray,
    weights: np.ndarray,
    levels: np.ndarray,
) -> np.ndarray:
    """The mean, over `levels` of recall or else over the objects, of the best later precision.

    It walks back from the last hit, and so holds only a few numbers for each resample.
    """
    columns, end = weights.shape[1], len(outcomes)
    while end and outcomes[end - 1] != _HIT:
        end -= 1
    counts = np.zeros((3, columns), np.int32)
    wanted, found, seen = counts[0], counts[1], counts[2]
    for image in objects:
        _add(wanted, weights[image], 1)
    for row in range(end):
        _add(seen, weights[images[row]], outcomes[row] != _IGNORED)
        _add(found, weights[images[row]], outcomes[row] == _HIT)

    best, total = np.zeros(columns), np.zeros(columns)
    level = np.zeros(columns, np.int64) + len(levels) - 1
    for row in range(end - 1, -1, -1):
        drawn = weights[images[row]]
        for column in range(columns if outcomes[row] == _HIT else 0):
            best[column] = max(best[column], found[column] / max(seen[column], 1))
            before = found[column] - drawn[column]
            if not len(levels):
                total[column] += best[column] * drawn[column] / wanted[column]
            while level[column] > 0 and levels[level[column]] > before / wanted[column]:
                if levels[level[column]] <= found[column] / wanted[column]:
                    total[column] += best[column]
                level[column] -= 1
            found[column] = before
        _add(seen, drawn, -1 if outcomes[row] != _IGNORED else 0)
    for column in range(columns):
        if len(levels):  # The first level is a recall of 0.
            total[column] = (total[column] + best[column]) / len(levels)
        if not wanted[column]:
            total[column] = np.nan
    return total


@compiled(inline="always")
def _add(counts: np.ndarray, drawn: np.ndarray, times: int) -> None:
    for column in range(len(counts) if times else 0):
        counts[column] += np.int32(times) * np.int32(drawn[column])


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
    objects = np.bincount(matches.truth.labels[matches.truth.counted])
    for label in np.flatnonzero(objects).tolist():
        own = outcomes[matches.of_class(label)]
        ranks = 1 + np.flatnonzero(own[own != Outcome.IGNORED] == Outcome.HIT)
        found = 1 + np.arange(len(ranks))
        best = np.maximum.accumulate(np.append(found / ranks, 0)[::-1])[::-1]
        table[label] = best[np.searchsorted(found / objects[label], recalls)]
    return table
