"""A detector whose heads were trained on maps: Fast and Faster R-CNN, and the one-stage ones."""

import numpy as np

from ..boxes.detections import Detections
from ..features.spec import Weights
from ..features.trunk import Trunk
from .map_heads import MapHeads
from .proposing import proposer_of
from .settings import Settings


class MapDetector:
    """Its tensors are the backbone's `weights`, and the `heads`."""

    def __init__(self, settings: Settings, tensors: dict[str, Weights], device: str | None) -> None:
        assert settings.maps and settings.heads
        self.settings = settings
        self.proposer = proposer_of(settings, tensors, device) if settings.search else None
        self.trunk = Trunk(settings.maps, tensors["weights"], device, raw=settings.heads.has_fc6)
        self.heads = MapHeads(settings.heads, tensors["heads"], device)

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Detections:
        if proposals is None and self.proposer:
            proposals = self.proposer(image)
        found = self.heads.predict(self.trunk(image), (image.shape[1], image.shape[0]), proposals)
        return found.suppressed(self.settings).regressed.detections
