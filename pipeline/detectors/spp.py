"""SPP-net: R-CNN, with each region's features pooled from one map of the whole image."""

import numpy as np

from ..features.pooled import PooledFeatures
from ..features.regions import RegionFeatures
from ..features.spec import Weights
from ..features.trunk import Trunk
from .rcnn import Rcnn
from .settings import Settings


class SppNet(Rcnn):
    @staticmethod
    def region_features(settings: Settings, weights: Weights, device: str | None) -> RegionFeatures:
        assert settings.maps
        trunk = Trunk(settings.maps, weights, device)

        def features(image: np.ndarray, boxes: np.ndarray) -> dict[str, PooledFeatures]:
            return {"pool5": PooledFeatures(trunk(image), boxes, (image.shape[1], image.shape[0]))}

        return features
