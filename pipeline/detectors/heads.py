"""All that follows a region's features: score, regress, suppress."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..boxes.coding import decode
from ..boxes.geometry import clip
from ..boxes.suppression import create_suppression
from ..features.quantised import Features
from ..heads.ridge import Regressor
from ..heads.scorer import Scorer
from .candidates import Candidates, Survivors


@dataclass(frozen=True)
class HeadSettings:
    layer: str  # what the scorer reads
    max_per_image: int
    nms_iou: float
    suppression: str = "greedy"
    suppression_options: dict[str, Any] = field(default_factory=dict)


class Found(NamedTuple):
    plain: Survivors  # with the proposals' own boxes
    regressed: Survivors


class RegionHeads:
    """The detect stage gives it cached features, and a `Detector` gives it a photograph's."""

    def __init__(self, settings: HeadSettings, scorer: Scorer, regressor: Regressor) -> None:
        self.settings, self.scorer, self.regressor = settings, scorer, regressor
        self._suppression = create_suppression(
            settings.suppression, settings.nms_iou, settings.suppression_options
        )

    def __call__(
        self,
        boxes: np.ndarray,
        features: Mapping[str, Features],
        image_size: tuple[int, int],
        scores: np.ndarray | None = None,
    ) -> Found:
        """Variants that share their scorer can pass its `scores`, to compute them once."""
        if scores is None:
            scores = self.scorer(features[self.settings.layer].decode())
        candidates = Candidates(scores, boxes, self.settings.max_per_image)
        offsets = self.regressor(features["pool5"], candidates.rows)
        regressed = clip(decode(candidates.boxes, offsets), *image_size)
        return Found(
            candidates.suppressed(candidates.boxes, self._suppression),
            candidates.suppressed(regressed, self._suppression),
        )
