"""Which regions train what: the three IoU rules that come before detection."""

import numpy as np

from ..boxes.overlap import iou
from ..datasets.dataset import Sample

BACKGROUND, ON_A_CROWD = 0, -1
INSIDE_A_CROWD = 0.5


def class_overlaps(sample: Sample, regions: np.ndarray, classes: int) -> np.ndarray:
    """Regions x classes: the best IoU with an object of each class, or 0."""
    return _by_class(iou(regions, sample.gt_boxes), sample.gt_labels, classes)


def in_crowd(sample: Sample, regions: np.ndarray, classes: int) -> np.ndarray:
    """Regions x classes: whether a region is mostly inside a crowd of that class, or covers it."""
    crowds = sample.boxes[sample.crowd]
    shares = np.maximum(iou(regions, crowds, of_first=True), 2 * iou(regions, crowds))
    return _by_class(shares, sample.labels[sample.crowd], classes) >= INSIDE_A_CROWD


def window_labels(
    sample: Sample, regions: np.ndarray, classes: int, positive_iou: float
) -> np.ndarray:
    """For fine-tuning: 1 + the best-overlapping class, `BACKGROUND`, or `ON_A_CROWD`."""
    overlaps = class_overlaps(sample, regions, classes)
    # The original passes overlaps to Caffe through a text file with three decimals.
    foreground = overlaps.max(axis=1).round(3) >= positive_iou
    otherwise = np.where(in_crowd(sample, regions, classes).any(axis=1), ON_A_CROWD, BACKGROUND)
    return np.where(foreground, 1 + overlaps.argmax(axis=1), otherwise)


def negative_overlaps(sample: Sample, regions: np.ndarray, classes: int) -> np.ndarray:
    """As `class_overlaps`, but infinite on crowds, which no threshold makes negatives."""
    overlaps = class_overlaps(sample, regions, classes)
    return np.where(in_crowd(sample, regions, classes), np.inf, overlaps)


def is_negative(overlaps: np.ndarray, negative_iou: float) -> np.ndarray:
    """For the SVMs: below the threshold; at a threshold of 0, not touching the class at all."""
    return (overlaps < negative_iou) | (overlaps == 0)


def regression_pairs(
    sample: Sample, regions: np.ndarray, min_iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The regions that overlap an object by more than `min_iou`, and each one's best object."""
    overlaps = iou(regions, sample.gt_boxes)
    rows = np.flatnonzero(overlaps.max(axis=1, initial=0) > min_iou)
    return rows, overlaps[rows].argmax(axis=1) if len(rows) else rows


def _by_class(overlaps: np.ndarray, labels: np.ndarray, classes: int) -> np.ndarray:
    best = np.zeros((len(overlaps), classes))
    for label in np.unique(labels):
        best[:, label] = overlaps[:, labels == label].max(axis=1)
    return best
