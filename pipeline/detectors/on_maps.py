"""A detector whose heads were trained on maps: Fast and Faster R-CNN, and the one-stage ones."""

import numpy as np

from ..features.spec import Weights
from ..features.trunk import Trunk
from .candidates import Candidates, Scored
from .map_heads import MapHeads
from .method import Trace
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

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Trace:
        if proposals is None and self.proposer:
            proposals = self.proposer(image)
        feature_map, size = self.trunk(image), (image.shape[1], image.shape[0])
        regressed, plain = self.heads.predict(feature_map, size, proposals)
        candidates = Candidates(*regressed, self.settings.max_per_image)
        scored = Scored(regressed[0], candidates, candidates.boxes)
        return Trace(scored, plain and plain[1], feature_map)
