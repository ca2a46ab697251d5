"""SPP-net: R-CNN, with each region's features pooled from one map of the whole image."""

import numpy as np

from ..features.pooled import PooledFeatures
from ..features.spec import Weights
from ..features.trunk import Trunk
from .linear_heads import LinearHeads
from .method import Trace
from .proposing import proposer_of
from .settings import Settings


class SppNet:
    """Its tensors are those of R-CNN."""

    def __init__(self, settings: Settings, tensors: dict[str, Weights], device: str | None) -> None:
        assert settings.maps
        self.proposer = proposer_of(settings, tensors, device)
        self.trunk = Trunk(settings.maps, tensors["weights"], device)
        self.heads = LinearHeads.from_tensors(settings, settings.layer, tensors)

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Trace:
        regions = self.proposer(image) if proposals is None else proposals
        feature_map, size = self.trunk(image), (image.shape[1], image.shape[0])
        features = {"pool5": PooledFeatures(feature_map, regions, size)}
        scored = self.heads.score(regions, features, size, str(self.trunk.device))
        return Trace(scored, regions, feature_map)
