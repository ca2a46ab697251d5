"""All that follows a region's features: score, regress, suppress."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from ..boxes.coding import decode
from ..boxes.geometry import clip
from ..features.regions import FeatureRows
from ..features.spec import Weights
from ..heads.ridge import Regressor
from ..heads.scorer import Scorer, products
from .candidates import Candidates, Found, Scored, Selection


class LinearHeads:
    """The detect stage gives it cached features, and a `Detector` gives it a photograph's."""

    def __init__(
        self, selection: Selection, layer: str, scorer: Scorer, regressor: Regressor
    ) -> None:
        """The scorer reads `layer`, and the regressor pool5."""
        self.selection, self.layer = selection, layer
        self.scorer, self.regressor = scorer, regressor
        self._suppression = selection.create_suppression()

    @classmethod
    def from_tensors(cls, selection: Selection, layer: str, tensors: dict[str, Weights]) -> Self:
        scorer, regressor = Scorer(**tensors["scorer"]), Regressor(**tensors["regressor"])
        return cls(selection, layer, scorer, regressor)

    def __call__(
        self, boxes: np.ndarray, features: Mapping[str, FeatureRows], image_size: tuple[int, int]
    ) -> Found:
        return self.suppressed(self.score(boxes, features, image_size))

    def score(
        self,
        boxes: np.ndarray,
        features: Mapping[str, FeatureRows],
        image_size: tuple[int, int],
        device: str = "cpu",
    ) -> Scored:
        return score_together([self], boxes, features, image_size, device)[0]

    def suppressed(self, scored: Scored) -> Found:
        candidates = scored.candidates
        return Found(
            candidates.suppressed(candidates.boxes, self._suppression),
            candidates.suppressed(scored.boxes, self._suppression),
        )


def detect_together(
    variants: Sequence[LinearHeads],
    boxes: np.ndarray,
    features: Mapping[str, FeatureRows],
    image_size: tuple[int, int],
    device: str = "cpu",
) -> list[Found]:
    scored = score_together(variants, boxes, features, image_size, device)
    return list(map(LinearHeads.suppressed, variants, scored))


def score_together(
    variants: Sequence[LinearHeads],
    boxes: np.ndarray,
    features: Mapping[str, FeatureRows],
    image_size: tuple[int, int],
    device: str,
) -> list[Scored]:
    """The variants read one layer. A scorer or a regressor that several share is applied once."""
    scorers = {id(each.scorer): each.scorer for each in variants}
    own = products(features[variants[0].layer], [s.weights for s in scorers.values()], device)
    scores = {key: scorers[key].scores(each) for key, each in zip(scorers, own)}
    pool5 = features["pool5"][:]
    candidates = {
        each: Candidates(scores[id(each.scorer)], boxes, each.selection.max_per_image)
        for each in variants
    }
    offsets = {}
    for regressor in {id(each.regressor): each.regressor for each in variants}.values():
        rows = {each: candidates[each].rows for each in variants if each.regressor is regressor}
        ends = np.cumsum([own.shape[1] for own in rows.values()])
        joined = regressor(pool5, np.hstack(list(rows.values())))
        offsets.update(zip(rows, np.split(joined, ends[:-1], axis=1)))
    return [
        Scored(scores[id(each.scorer)], own, clip(decode(own.boxes, offsets[each]), *image_size))
        for each, own in candidates.items()
    ]
