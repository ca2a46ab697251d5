"""All that follows a region's features: score, regress, suppress."""

from collections.abc import Mapping

import numpy as np

from ..boxes.coding import decode
from ..boxes.geometry import clip
from ..features.regions import FeatureRows
from ..heads.ridge import Regressor
from ..heads.scorer import Scorer
from .candidates import Candidates, Found, Selection


class LinearHeads:
    """The detect stage gives it cached features, and a `Detector` gives it a photograph's."""

    def __init__(
        self, selection: Selection, layer: str, scorer: Scorer, regressor: Regressor
    ) -> None:
        """The scorer reads `layer`, and the regressor pool5."""
        self.selection, self.layer, self.scorer, self.regressor = (
            selection,
            layer,
            scorer,
            regressor,
        )
        self._suppression = selection.create_suppression()

    def __call__(
        self,
        boxes: np.ndarray,
        features: Mapping[str, FeatureRows],
        image_size: tuple[int, int],
        scores: np.ndarray | None = None,
    ) -> Found:
        """Variants that share their scorer can pass its `scores`, to compute them once."""
        if scores is None:
            scores = self.scorer(features[self.layer].decode())
        candidates = Candidates(scores, boxes, self.selection.max_per_image)
        offsets = self.regressor(features["pool5"][:], candidates.rows)
        regressed = clip(decode(candidates.boxes, offsets), *image_size)
        return Found(
            candidates.suppressed(candidates.boxes, self._suppression),
            candidates.suppressed(regressed, self._suppression),
        )
