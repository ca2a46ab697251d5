"""R-CNN, as the paper's first figure has it: propose regions, compute features, classify."""

import numpy as np

from ..boxes.detections import Detections
from ..features.regions import RegionFeatures
from ..features.spec import Weights
from ..features.warped import WarpedFeatures
from ..hardware.devices import choose_device
from ..heads.ridge import Regressor
from ..heads.scorer import Scorer
from .linear_heads import LinearHeads
from .proposing import proposer_of
from .settings import Settings


class Rcnn:
    """Its tensors are the backbone's `weights`, the `scorer` and the `regressor`."""

    def __init__(self, settings: Settings, tensors: dict[str, Weights], device: str | None) -> None:
        self.device = str(choose_device(device))
        self.proposer = proposer_of(settings, tensors, device)
        self.features = self.region_features(settings, tensors["weights"], device)
        scorer, regressor = Scorer(**tensors["scorer"]), Regressor(**tensors["regressor"])
        self.heads = LinearHeads(settings, settings.layer, scorer, regressor)

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Detections:
        boxes = self.proposer(image) if proposals is None else proposals
        features, size = self.features(image, boxes), (image.shape[1], image.shape[0])
        return self.heads(boxes, features, size, self.device).regressed.detections

    @staticmethod
    def region_features(settings: Settings, weights: Weights, device: str | None) -> RegionFeatures:
        assert settings.network
        return WarpedFeatures(settings.network, weights, [settings.layer], device)
