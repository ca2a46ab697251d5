"""The VOC devkit's matching of detections to objects."""

from collections.abc import Sequence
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


class Matches:
    """Detections ranked within each class, each with its best object. They serve any threshold."""

    def __init__(self, detections: Detections, truth: GroundTruth) -> None:
        self.truth = truth
        self.ranked = ranked = detections[_by_class_and_score(detections, len(truth.classes))]
        self.class_starts = np.searchsorted(ranked.labels, np.arange(len(truth.classes) + 1))
        self.best_object, self.best_iou, self._share_in_crowd = _best_objects(
            as_boxes(ranked.boxes),
            ranked.labels.astype(np.int64),
            ranked.images.astype(np.int64),
            *(as_boxes(truth.boxes), truth.labels, truth.crowd, truth.starts, truth.counts),
        )

    def of_class(self, label: int) -> slice:
        return slice(*self.class_starts[label : label + 2])

    def outcomes(self, match_iou: float, counted: np.ndarray | None = None) -> np.ndarray:
        """Each ranked detection's `Outcome`. One whose best object is not `counted` is ignored.

        A detection whose best object is taken is false: it does not try the next best.
        """
        counted = self.truth.counted if counted is None else counted
        outcomes = np.where(self._share_in_crowd >= match_iou, Outcome.IGNORED, Outcome.FALSE)
        matched = np.flatnonzero(self.best_iou >= match_iou)
        objects = self.best_object[matched]
        outcomes[matched[np.unique(objects, return_index=True)[1]]] = Outcome.HIT
        outcomes[matched[~counted[objects]]] = Outcome.IGNORED
        return outcomes


def _by_class_and_score(detections: Detections, classes: int) -> np.ndarray:
    """Falling scores within each class; ties keep their order. `np.lexsort` is far slower."""
    order = np.argsort(-detections.scores)
    scores = detections.scores[order]
    ranks = np.cumsum(scores != np.roll(scores, 1))
    order = np.sort(ranks * len(order) + order) % max(len(order), 1)
    labels = detections.labels[order].astype(np.min_scalar_type(classes))  # for a radix sort
    return order[np.argsort(labels, kind="stable")]


@compiled()
def _best_objects(
    boxes: np.ndarray,
    labels: np.ndarray,
    images: np.ndarray,
    objects: np.ndarray,
    object_labels: np.ndarray,
    crowd: np.ndarray,
    starts: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each box's best object of its class or -1, their IoU, and its largest share in a crowd."""
    best, ious, shares = np.full(len(boxes), -1), np.zeros(len(boxes)), np.zeros(len(boxes))
    for i, image in enumerate(images):
        for j in range(starts[image], starts[image] + counts[image]):
            if object_labels[j] == labels[i]:
                value = overlap(boxes, i, objects, j, crowd[j])
                if crowd[j]:
                    shares[i] = max(shares[i], value)
                elif value > ious[i] or best[i] < 0:
                    best[i], ious[i] = j, value
    return best, ious, shares
