"""Each class's best regions of an image, and the cap on them across a dataset."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..boxes.detections import Detections
from ..boxes.suppression import Suppression, create_suppression, top_k


@dataclass(frozen=True, kw_only=True)
class Selection:
    """How any method's scored boxes become detections."""

    max_per_image: int
    nms_iou: float
    suppression: str = "greedy"
    suppression_options: dict[str, Any] = field(default_factory=dict)

    def create_suppression(self) -> Suppression:
        return create_suppression(self.suppression, self.nms_iou, self.suppression_options)


class Survivors(NamedTuple):
    """What suppression leaves of one image's candidates."""

    detections: Detections
    former_scores: np.ndarray  # of the detections: a soft rule lowers them
    candidate_scores: np.ndarray  # classes x candidates, kept or not


class Found(NamedTuple):
    plain: Survivors  # with the regions' own boxes
    regressed: Survivors


class Candidates:
    """One image's best `k` regions for each class, taken before NMS as in the original."""

    def __init__(self, scores: np.ndarray, boxes: np.ndarray, k: int) -> None:
        self.rows = top_k(scores, k)
        self.scores = np.take_along_axis(scores, self.rows, axis=1)
        self.boxes = boxes.astype(np.float32)[self.rows]

    def suppressed(self, boxes: np.ndarray, suppression: Suppression) -> Survivors:
        """`boxes` are the candidates' own, or their regressed ones."""
        scores = suppression(boxes, self.scores)
        kept = np.isfinite(scores)
        labels = np.nonzero(kept)[0].astype(np.int32)
        detections = Detections(np.zeros_like(labels), labels, scores[kept], boxes[kept])
        return Survivors(detections, self.scores[kept], self.scores)


class Scored(NamedTuple):
    """One image, up to the point of suppression."""

    scores: np.ndarray  # classes x regions
    candidates: Candidates
    boxes: np.ndarray  # the candidates', after regression


class DatasetCap:
    """Gathers images' detections, and keeps those of each class's `quota` best candidates.

    NMS never lets a box affect a better one. Cutting afterwards therefore equals the original's
    cut before NMS, and no image's candidates need keeping.
    """

    def __init__(self, classes: int, quota: int) -> None:
        self._quota = quota
        self._scores = [np.full((classes, quota), -np.inf, np.float32)]
        self._waiting = 0
        self._images: dict[int, tuple[Detections, np.ndarray]] = {}

    def add(self, image: int, survivors: Survivors) -> None:
        """Images may come in any order."""
        found = survivors.detections
        placed = replace(found, images=np.full_like(found.images, image))
        self._images[image] = placed, survivors.former_scores
        self._scores.append(survivors.candidate_scores)
        self._waiting += survivors.candidate_scores.shape[1]
        if self._waiting > self._quota:
            self._best()

    def detections(self) -> Detections:
        parts, scores = zip(*(self._images[image] for image in sorted(self._images)))
        joined = Detections.join(parts)
        return joined[np.concatenate(scores) >= self._best().min(axis=1)[joined.labels]]

    def _best(self) -> np.ndarray:
        best = np.partition(np.hstack(self._scores), -self._quota, axis=1)[:, -self._quota :]
        self._scores, self._waiting = [best], 0
        return best
