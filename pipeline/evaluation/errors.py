"""Why a detector loses AP: the kinds of false positive of Hoiem et al. (2012), and object size."""

from typing import NamedTuple

import numpy as np

from ..boxes.geometry import area
from ..boxes.overlap import overlap
from ..datasets.dataset import Metric
from ..datasets.names import folded
from ..hardware.compiling import compiled
from .precision import average_precisions, class_mean
from .voc import Matches, Outcome, paired_fields

ERRORS = ("Loc", "Sim", "Oth", "BG")
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's areas

_BACKGROUND = ERRORS.index("BG")
TOUCHING = 0.1
_SIMILAR = (
    {"bird", "cat", "cow", "dog", "horse", "sheep", "person"},
    {"aeroplane", "bicycle", "boat", "bus", "car", "motorbike", "train"},
    {"chair", "diningtable", "sofa"},
    {"aeroplane", "bird"},
)


class Errors(NamedTuple):
    """All but the last are for each ranked detection. Objects go by their row, and -1 is none."""

    kinds: np.ndarray  # the first of `ERRORS` that applies; -1 if it is not false
    culprits: np.ndarray  # of the objects that make it that kind, the one that it overlaps most
    mistaken: np.ndarray  # the object that a false one would have hit, under another label
    culprit_ious: np.ndarray  # 0 where there is no culprit
    object_ious: np.ndarray  # each object's highest, with any detection of its class


def find_errors(matches: Matches, outcomes: np.ndarray, match_iou: float) -> Errors:
    names = [folded(name) for name in matches.truth.classes]
    members = np.array([[name in group for group in _SIMILAR] for name in names], bool)
    members = members.reshape(len(names), len(_SIMILAR))
    ranked, truth = matches.ranked, matches.truth

    kinds_by_classes = np.where(members @ members.T, 1, 2).astype(np.int8)
    np.fill_diagonal(kinds_by_classes, 0)
    fields = *paired_fields(ranked, truth), truth.labels, kinds_by_classes
    errors = Errors(*_first_kinds(*fields, float(match_iou)))
    is_spared = outcomes != Outcome.FALSE
    errors.kinds[is_spared] = errors.culprits[is_spared] = errors.mistaken[is_spared] = -1
    errors.culprit_ious[is_spared] = 0
    return errors


@compiled()
def _first_kinds(
    boxes: np.ndarray,
    labels: np.ndarray,
    images: np.ndarray,
    objects: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    object_labels: np.ndarray,
    kinds_by_classes: np.ndarray,
    match_iou: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    kinds = np.full(len(boxes), _BACKGROUND, np.int8)
    culprits, mistaken = np.full(len(boxes), -1, np.int32), np.full(len(boxes), -1, np.int32)
    culprit_ious, object_ious = np.zeros(len(boxes)), np.zeros(len(objects))
    for i, image in enumerate(images):
        mistakens_iou = match_iou
        for j in range(starts[image], starts[image] + counts[image]):
            iou = overlap(boxes, i, objects, j, False)
            kind = kinds_by_classes[labels[i], object_labels[j]]
            is_first = kind < kinds[i] or (kind == kinds[i] and iou > culprit_ious[i])
            if iou >= TOUCHING and is_first:
                kinds[i], culprits[i], culprit_ious[i] = kind, j, iou
            if object_labels[j] == labels[i]:
                object_ious[j] = max(object_ious[j], iou)
            elif iou >= mistakens_iou:
                mistaken[i], mistakens_iou = j, iou
    return kinds, culprits, mistaken, culprit_ious, object_ious


def error_costs(
    matches: Matches, outcomes: np.ndarray, kinds: np.ndarray, metric: Metric
) -> np.ndarray:
    """The mAP that dropping the false positives of each kind would gain."""

    def mean_ap(outcomes: np.ndarray) -> np.ndarray:
        return class_mean(average_precisions(matches, outcomes, metric))

    ignored = np.int8(Outcome.IGNORED)
    without = (np.where(kinds == kind, ignored, outcomes) for kind in range(len(ERRORS)))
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
    result, areas = [], (area(matches.truth.boxes), area(matches.ranked.boxes))
    for low, high in SIZES.values():
        theirs, mine = ((each >= low) & (each < high) for each in areas)
        counted = matches.truth.counted & theirs
        outcomes = matches.outcomes(match_iou, counted)
        outcomes[(outcomes == Outcome.FALSE) & ~mine] = Outcome.IGNORED
        result.append(class_mean(average_precisions(matches, outcomes, metric, counted)))
    return np.array(result)
