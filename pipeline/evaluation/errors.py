"""Why a detector loses AP: the kinds of false positive of Hoiem et al. (2012), and object size."""

import numpy as np

from ..boxes.geometry import area
from ..boxes.overlap import paired_iou
from ..datasets.annotation import folded
from ..datasets.dataset import Metric
from .precision import average_precisions, class_mean
from .voc import Matches, Outcome

ERRORS = ("Loc", "Sim", "Oth", "BG")
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's areas

_TOUCHING = 0.1
_SIMILAR = (
    {"bird", "cat", "cow", "dog", "horse", "sheep", "person"},
    {"aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"},
    {"chair", "diningtable", "sofa"},
    {"aeroplane", "bird"},
)


def error_kinds(matches: Matches, outcomes: np.ndarray) -> np.ndarray:
    """For each ranked detection, the first of `ERRORS` that applies; -1 if it is not false."""
    names = [folded(name) for name in matches.truth.classes]
    members = np.array([[name in group for group in _SIMILAR] for name in names], bool)
    members = members.reshape(len(names), len(_SIMILAR))
    ranked, truth = matches.ranked, matches.truth

    # Every detection is paired with every object of its image.
    counts = truth.counts[ranked.images]
    detections = np.repeat(np.arange(len(ranked)), counts)
    shifts = truth.starts[ranked.images] - (np.cumsum(counts) - counts)
    objects = np.arange(len(detections)) + shifts[detections]
    touching = paired_iou(ranked.boxes[detections], truth.boxes[objects]) >= _TOUCHING
    detections, objects = detections[touching], objects[touching]

    mine, theirs = ranked.labels[detections], truth.labels[objects]
    reasons = np.select([mine == theirs, (members @ members.T)[mine, theirs]], [0, 1], 2)
    kinds = np.full(len(ranked), ERRORS.index("BG"))
    np.minimum.at(kinds, detections, reasons)
    return np.where(outcomes == Outcome.FALSE, kinds, -1)


def error_costs(
    matches: Matches, outcomes: np.ndarray, kinds: np.ndarray, metric: Metric
) -> np.ndarray:
    """The mAP that dropping the false positives of each kind would gain."""

    def mean_ap(outcomes: np.ndarray) -> np.ndarray:
        return class_mean(average_precisions(matches, outcomes, metric))

    without = [np.where(kinds == kind, Outcome.IGNORED, outcomes) for kind in range(len(ERRORS))]
    return np.array([mean_ap(each) for each in without]) - mean_ap(outcomes)


def error_shares(matches: Matches, kinds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Kinds x counts: their shares among the top so many false positives of every class."""
    totals = np.zeros((len(ERRORS), len(counts)))
    for label in range(len(matches.truth.classes)):
        own = kinds[matches.of_class(label)]
        own = own[own >= 0]
        totals += np.transpose([np.bincount(own[:n], minlength=len(ERRORS)) for n in counts])
    return totals / np.maximum(totals.sum(axis=0), 1)


def mean_ap_by_size(matches: Matches, match_iou: float, metric: Metric) -> np.ndarray:
    """As in COCO, objects of other sizes are ignored, and so are false positives of other sizes."""
    result = []
    for low, high in SIZES.values():
        theirs, mine = (
            (area(boxes) >= low) & (area(boxes) < high)
            for boxes in (matches.truth.boxes, matches.ranked.boxes)
        )
        counted = matches.truth.counted & theirs
        outcomes = matches.outcomes(match_iou, counted)
        outcomes[(outcomes == Outcome.FALSE) & ~mine] = Outcome.IGNORED
        result.append(class_mean(average_precisions(matches, outcomes, metric, counted)))
    return np.array(result)
