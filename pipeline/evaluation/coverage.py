"""How well proposals cover the objects."""

from collections.abc import Sequence

import numpy as np

from ..boxes.overlap import iou
from .precision import class_mean
from .voc import GroundTruth

_FOUND_IOU = 0.5
_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)


class Coverage:
    """Figures are means over classes, of objects that are neither difficult nor crowds."""

    def __init__(self, truth: GroundTruth, proposals: Sequence[np.ndarray]) -> None:
        most = max(map(len, proposals))
        self.counts = np.array([*(count for count in _COUNTS if count < most), most])
        self.boxes_per_image = float(np.mean([len(boxes) for boxes in proposals]))
        best = [
            np.maximum.accumulate(iou(sample.boxes, boxes), axis=1)[
                :, np.minimum(self.counts, len(boxes)) - 1
            ]
            for sample, boxes in zip(truth.samples, proposals, strict=True)
        ]
        self._best = np.vstack(best)[truth.counted]  # objects x counts
        self._labels = truth.labels[truth.counted]
        self._classes = len(truth.classes)

    def mabo(self) -> float:
        """The mean average best overlap."""
        return float(class_mean(self._by_class(self._best[:, -1])))

    def recall_by_class(self, min_iou: float = _FOUND_IOU) -> np.ndarray:
        return self._by_class(self._best[:, -1] >= min_iou)

    def recall(self, min_iou: float = _FOUND_IOU) -> float:
        return float(class_mean(self.recall_by_class(min_iou)))

    def recall_by_count(self) -> list[float]:
        """Recall of each image's first `counts` proposals."""
        return [float(class_mean(self._by_class(best >= _FOUND_IOU))) for best in self._best.T]

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        sums, sizes = (np.bincount(self._labels, v, self._classes) for v in (values, None))
        with np.errstate(invalid="ignore"):
            return sums / sizes
