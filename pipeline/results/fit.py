"""Whether detections were read as they were meant, judged by how their best lie on the objects.

A wrong reading seldom fails: it scores 0, which looks like a poor detector.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..boxes.detections import Detections
from ..evaluation.voc import GroundTruth, nearest_objects

_MOST_JUDGED = 1000
_ON_AN_OBJECT = 0.5  # IoU
_CLEAR_GAIN = 0.2  # as a share of the detections that are judged


def best_rows(scores: np.ndarray, is_scored: np.ndarray, truth: GroundTruth) -> np.ndarray:
    """No more than there are objects, so that most of a fair detector's are right."""
    rows, count = np.flatnonzero(is_scored), min(_MOST_JUDGED, len(truth.boxes))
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


def better_numbering(mentions: np.ndarray, taken: np.ndarray, under: np.ndarray) -> dict[int, int]:
    """A class for each mention, if some pairing of them at least halves the wrong classes.

    The arrays have, for each detection: its mention, the class taken for it, and `classes_under`.
    """
    pairs = Counter(zip(mentions[under >= 0].tolist(), under[under >= 0].tolist()))
    pairing, right, judged = {}, 0, pairs.total()
    for (mention, label), count in pairs.most_common():
        if mention not in pairing and label not in pairing.values():
            pairing[mention], right = label, right + count
    wrong_before, wrong = judged - ((taken == under) & (under >= 0)).sum(), judged - right
    is_clear = wrong_before - wrong >= _CLEAR_GAIN * len(under) and 2 * wrong <= wrong_before
    return pairing if judged and is_clear else {}
