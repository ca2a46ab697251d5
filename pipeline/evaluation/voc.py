"""The VOC devkit's matching of detections to objects."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np

from ..boxes.detections import Detections
from ..boxes.geometry import as_boxes
from ..boxes.overlap import overlap
from ..datasets.dataset import Sample
from ..hardware.compiling import compiled


class Outcome(IntEnum):
    FALSE = 0
    HIT = 1
    IGNORED = 2


class GroundTruth:
    """The objects of some images, as parallel arrays in the images' order."""

    def __init__(self, samples: Sequence[Sample], classes: Sequence[str]) -> None:
        self.samples, self.classes = list(samples), list(classes)
        self.counts = np.array([len(sample.boxes) for sample in samples])
        self.starts = np.cumsum(self.counts) - self.counts
        self.images = np.repeat(np.arange(len(samples)), self.counts)
        self.boxes, self.labels, difficult, self.crowd = (
            np.concatenate([getattr(sample, name) for sample in samples])
            for name in ("boxes", "labels", "difficult", "crowd")
        )
        self.counted = ~(difficult | self.crowd)  # the objects that recall is a share of


def nearest_objects(detections: Detections, truth: GroundTruth) -> tuple[np.ndarray, np.ndarray]:
    """The object that each overlaps most, of any class, or -1; and their IoU."""
    alike = replace(detections, labels=np.zeros(len(detections), np.int32))
    return _best_objects(*paired_fields(alike, truth), np.zeros_like(truth.labels), truth.crowd)[:2]


class Matches:
    """Detections ranked within each class, each with its best object. They serve any threshold."""

    def __init__(self, detections: Detections, truth: GroundTruth) -> None:
        self.truth = truth
        self.ranked = ranked = detections[by_class_and_score(detections, len(truth.classes))]
        self.class_starts = np.searchsorted(ranked.labels, np.arange(len(truth.classes) + 1))
        self.best_object, self.best_iou, self._share_in_crowd = _best_objects(
            *paired_fields(ranked, truth), truth.labels, truth.crowd
        )

    def of_class(self, label: int) -> slice:
        return slice(*self.class_starts[label : label + 2])

    def outcomes(self, match_iou: float, counted: np.ndarray | None = None) -> np.ndarray:
        """Each ranked detection's `Outcome`. One whose best object is not `counted` is ignored.

        A detection whose best object is taken is false: it does not try the next best.
        """
        counted = self.truth.counted if counted is None else counted
        outcomes = np.full(len(self.ranked), Outcome.FALSE, np.int8)
        outcomes[self._share_in_crowd >= match_iou] = Outcome.IGNORED
        matched = np.flatnonzero(self.best_iou >= match_iou)
        objects = self.best_object[matched]
        outcomes[matched[np.unique(objects, return_index=True)[1]]] = Outcome.HIT
        outcomes[matched[~counted[objects]]] = Outcome.IGNORED
        return outcomes


def by_class_and_score(
    detections: Detections, classes: int, turns: np.ndarray | None = None
) -> np.ndarray:
    """Falling scores within each class. Ties go by their images' `turns`, then keep their order.

    `np.lexsort` is far slower.
    """
    rows = np.arange(len(detections))
    if turns is not None:
        rows = in_order_of(turns[detections.images], len(turns))
    order = np.argsort(-detections.scores[rows])
    scores = detections.scores[rows[order]]
    order += np.cumsum(scores != np.roll(scores, 1)) << 32
    order.sort()
    rows = rows[order & 0xFFFFFFFF]
    return rows[in_order_of(detections.labels[rows], classes)]


def in_order_of(keys: np.ndarray, count: int) -> np.ndarray:
    """A stable sort of integers below `count`. In a small type, that is a radix sort."""
    return np.argsort(keys.astype(np.min_scalar_type(count)), kind="stable")


def paired_fields(
    detections: Detections, truth: GroundTruth
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """What a kernel needs to set each detection against the objects of its image."""
    labels, images = (np.asarray(each, np.int32) for each in (detections.labels, detections.images))
    objects = as_boxes(truth.boxes), truth.starts, truth.counts
    return as_boxes(detections.boxes), labels, images, *objects


@compiled()
def _best_objects(
    boxes: np.ndarray,
    labels: np.ndarray,
    images: np.ndarray,
    objects: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
    object_labels: np.ndarray,
    crowd: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box's best object of its class or -1, their IoU, and its largest share in a crowd."""
    best = np.zeros(len(boxes), np.int32) - np.int32(1)
    ious, shares = np.zeros(len(boxes)), np.zeros(len(boxes))
    for i, image in enumerate(images):
        for j in range(starts[image], starts[image] + counts[image]):
            if object_labels[j] == labels[i]:
                value = overlap(boxes, i, objects, j, crowd[j])
                if crowd[j]:
                    shares[i] = max(shares[i], value)
                elif value > ious[i] or best[i] < 0:
                    best[i], ious[i] = j, value
    return best, ious, shares
