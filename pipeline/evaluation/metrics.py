"""AP under any of the metrics, each with its own matching."""

from functools import cached_property

import numpy as np

from ..boxes.detections import Detections
from ..datasets.dataset import Metric
from .coco import CocoMatches
from .precision import average_precisions, defined
from .voc import GroundTruth, Matches


class Scoring:
    """One run's detections against the truth. `match_iou` is for VOC's matching alone."""

    def __init__(
        self, detections: Detections, truth: GroundTruth, metric: Metric, match_iou: float
    ) -> None:
        self._detections, self.truth, self.match_iou = detections, truth, match_iou
        self.metric: Metric = metric

    @cached_property
    def matches(self) -> Matches:
        matches = Matches(self._detections, self.truth)
        # One copy of millions is enough. Ranking keeps the order of ties, so this one serves COCO.
        self._detections = matches.ranked
        return matches

    @cached_property
    def outcomes(self) -> np.ndarray:
        return self.matches.outcomes(self.match_iou)

    def by_class(self, weights: np.ndarray | None = None) -> np.ndarray:
        """AP, or with `weights` classes x resamples of it."""
        if self.metric == "coco":
            return self._coco.average_precisions(weights)
        return average_precisions(self.matches, self.outcomes, self.metric, weights=weights)

    def coco_figures(self) -> dict[str, float | None]:
        return {name: defined(value) for name, value in self._coco.figures().items()}

    @cached_property
    def _coco(self) -> CocoMatches:
        return CocoMatches(self._detections, self.truth)
