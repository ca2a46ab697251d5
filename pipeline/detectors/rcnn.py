"""R-CNN, as the paper's first figure has it: propose regions, compute features, classify."""

from functools import partial

import numpy as np

from ..features.spec import Weights
from ..features.warped import WarpedFeatures
from .linear_heads import LinearHeads
from .method import Trace
from .proposing import proposer_of
from .settings import Settings


class Rcnn:
    """Its tensors are the backbone's `weights`, the `scorer` and the `regressor`."""

    def __init__(self, settings: Settings, tensors: dict[str, Weights], device: str | None) -> None:
        assert settings.network
        self.proposer = proposer_of(settings, tensors, device)
        self.features = WarpedFeatures(
            settings.network, tensors["weights"], [settings.layer], device
        )
        self.heads = LinearHeads.from_tensors(settings, settings.layer, tensors)

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Trace:
        regions = self.proposer(image) if proposals is None else proposals
        features, size = self.features(image, regions), (image.shape[1], image.shape[0])
        scored = self.heads.score(regions, features, size, str(self.features.device))
        return Trace(scored, regions, warp=partial(self.features.warp.pictures, image))
