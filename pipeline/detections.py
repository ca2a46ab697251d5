"""From scored regions to detections: the caps, box regression and NMS."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .boxes import best_of_each, clip, survivors
from .features import Features
from .regression import Regressor, decode


@dataclass(frozen=True)
class Detections:
    """Parallel arrays. `images` and `labels` are positions in a list of samples and of classes."""

    images: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Detections"]) -> "Detections":
        return cls(*(np.concatenate(field) for field in zip(*(vars(p).values() for p in parts))))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: slice | np.ndarray) -> "Detections":
        return Detections(*(field[rows] for field in vars(self).values()))


class Candidates:
    """One image's best `most` regions for each class, taken before NMS as in the original."""

    def __init__(self, scores: np.ndarray, boxes: np.ndarray, most: int) -> None:
        self.rows = best_of_each(scores, most)
        self.scores = np.take_along_axis(scores, self.rows, axis=1)
        self.boxes = boxes.astype(np.float32)[self.rows]

    def regressed(
        self, regressor: Regressor, pool5: Features, width: int, height: int
    ) -> np.ndarray:
        return clip(decode(self.boxes, regressor(pool5, self.rows)), width, height)

    def suppressed(self, boxes: np.ndarray, nms_iou: float, image: int = 0) -> Detections:
        """What NMS leaves, by class and then best first. `boxes` is `self.boxes` or `regressed`."""
        kept = survivors(boxes, nms_iou) & np.isfinite(self.scores)
        labels = np.nonzero(kept)[0].astype(np.int32)
        return Detections(np.full_like(labels, image), labels, self.scores[kept], boxes[kept])


class DatasetCap:
    """Finds each class's `quota`-th best candidate score over a stream of images.

    NMS never lets a box affect a better one. Cutting at this score afterwards therefore equals
    the original's cut before NMS, and no image's candidates need keeping.
    """

    def __init__(self, classes: int, quota: int) -> None:
        self._quota = quota
        self._parts = [np.full((classes, quota), -np.inf, np.float32)]
        self._waiting = 0

    def observe(self, candidate_scores: np.ndarray) -> None:
        self._parts.append(candidate_scores)
        self._waiting += candidate_scores.shape[1]
        if self._waiting > self._quota:
            self._best()

    def apply(self, detections: Detections) -> Detections:
        return detections[detections.scores >= self._best().min(axis=1)[detections.labels]]

    def _best(self) -> np.ndarray:
        best = np.partition(np.hstack(self._parts), -self._quota, axis=1)[:, -self._quota :]
        self._parts, self._waiting = [best], 0
        return best
