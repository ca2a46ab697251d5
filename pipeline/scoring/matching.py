"""The VOC devkit's matching of detections to objects."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from ..boxes import paired_iou
from ..datasets.dataset import Sample
from ..detections import Detections


class Outcome(IntEnum):
    FALSE = 0
    HIT = 1
    IGNORED = 2


class Truth:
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
    """Detections ranked within each class, with each one's overlaps. They serve any threshold."""

    def __init__(self, detections: Detections, truth: Truth) -> None:
        self.truth = truth
        # Tied scores keep their input order.
        self.ranked = ranked = detections[np.lexsort((-detections.scores, detections.labels))]
        self.class_starts = np.searchsorted(ranked.labels, np.arange(len(truth.classes) + 1))

        # Every detection is paired with every object of its image.
        counts = truth.counts[ranked.images]
        self.pair_detections = mine = np.repeat(np.arange(len(ranked)), counts)
        shift = truth.starts[ranked.images] - (np.cumsum(counts) - counts)
        self.pair_objects = theirs = np.arange(len(mine)) + shift[mine]
        self.pair_ious = paired_iou(ranked.boxes[mine], truth.boxes[theirs])

        same_class = ranked.labels[mine] == truth.labels[theirs]
        rivals = same_class & ~truth.crowd[theirs]
        self.best_iou = self.best(rivals)
        winners = np.flatnonzero(rivals & (self.pair_ious == self.best_iou[mine]))
        detection, first = np.unique(mine[winners], return_index=True)
        self.best_object = np.full(len(ranked), -1)
        self.best_object[detection] = theirs[winners[first]]

        crowds = same_class & truth.crowd[theirs]
        shares = paired_iou(ranked.boxes[mine[crowds]], truth.boxes[theirs[crowds]], of_first=True)
        self._share_in_crowd = np.zeros(len(ranked))
        np.maximum.at(self._share_in_crowd, mine[crowds], shares)

    def best(self, pairs: np.ndarray) -> np.ndarray:
        """Each detection's highest IoU among the masked pairs, or 0."""
        best = np.zeros(len(self.ranked))
        np.maximum.at(best, self.pair_detections[pairs], self.pair_ious[pairs])
        return best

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
