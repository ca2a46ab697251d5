"""Whether detections were read as they were meant, judged by how their best lie on the objects.

A wrong reading seldom fails: it scores 0, which looks like a poor detector.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..boxes.detections import Detections
from ..evaluation.voc import GroundTruth, nearest_objects

_MOST_JUDGED = 1000
_JUDGED_A_CLASS, _ENOUGH, _CLEAR_SHARE = 10, 5, 0.8
_ON_AN_OBJECT = 0.5  # IoU
_CLEAR_GAIN = 0.2  # as a share of the detections that are judged


def best_of(detections: Detections, truth: GroundTruth) -> Detections:
    """No more than there are objects, so that most of a fair detector's are right."""
    count = min(_MOST_JUDGED, len(truth.boxes))
    return detections[best_rows(detections.scores, detections.images >= 0, count)]


def best_rows(scores: np.ndarray, is_eligible: np.ndarray, count: int) -> np.ndarray:
    rows = np.flatnonzero(is_eligible)
    return rows if len(rows) <= count else rows[np.argpartition(-scores[rows], count)[:count]]


def classes_under(detections: Detections, truth: GroundTruth) -> np.ndarray:
    """The class of the object that each lies on, whatever its own; or -1."""
    objects, overlaps = nearest_objects(detections, truth)
    return np.where(overlaps >= _ON_AN_OBJECT, np.append(truth.labels, -1)[objects], -1)


def share_on_objects(detections: Detections, truth: GroundTruth) -> float:
    return float((classes_under(detections, truth) >= 0).sum() / max(1, len(detections)))


def is_far_better(share: float, than: float) -> bool:
    return share - than >= _CLEAR_GAIN and share >= 1.5 * than


def better_layout(detections: Detections, truth: GroundTruth, layout: str) -> str | None:
    """What the four numbers of each box seem to be, if they are not what the format says."""
    first, second = detections.boxes[:, :2], detections.boxes[:, 2:]
    if layout == "sized":
        second = second - first
    others = {
        "x1 y1 x2 y2": (first, second),
        "x y width height": (first, first + second),
        "centre and size": (first - second / 2, first + second / 2),
        "y before x": (detections.boxes[:, 1::-1], detections.boxes[:, :1:-1]),
    }
    shares = {
        name: share_on_objects(replace(detections, boxes=np.hstack(corners)), truth)
        for name, corners in others.items()
    }
    best = max(shares, key=shares.__getitem__)
    return best if is_far_better(shares[best], share_on_objects(detections, truth)) else None


def seeming_classes(
    detections: Detections, taken: np.ndarray, truth: GroundTruth
) -> dict[int, int]:
    """For each label whose best detections lie on a class that its own label misses: that class.

    `taken` has the class that each label is taken for.
    """
    objects, is_scored = np.bincount(truth.labels), detections.images >= 0
    served, seeming = set(), {}
    for label, own in enumerate(taken.tolist()):
        rows = best_rows(
            detections.scores, is_scored & (detections.labels == label), _JUDGED_A_CLASS
        )
        under = Counter(
            each for each in classes_under(detections[rows], truth).tolist() if each >= 0
        )
        if own in under:
            served.add(own)
        for other, count in under.most_common(1):
            is_clear = (
                count >= min(_ENOUGH, objects[other]) and count >= _CLEAR_SHARE * under.total()
            )
            if is_clear and other != own:
                seeming[label] = other
    return {label: other for label, other in seeming.items() if other not in served}
