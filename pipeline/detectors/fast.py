"""Fast R-CNN: given regions are pooled from the image's map, and one head scores and moves them."""

from collections.abc import Sequence

import torch

from ..heads.prediction import Prediction
from ..heads.region import RegionHead
from ..heads.spec import HeadSpec
from ..training.targets import Targets
from .network import MapNetwork, unpadded


class FastRcnn(MapNetwork):
    def __init__(self, spec: HeadSpec) -> None:
        super().__init__(spec)
        assert spec.regions
        self.head = RegionHead(spec.width, spec.classes, spec.regions)

    def predict(self, cells: torch.Tensor, regions: torch.Tensor | None) -> Prediction:
        assert regions is not None
        return self.head.predict(self.neck(cells[None])[0], regions)

    def losses(self, maps: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        shared = unpadded(self.shared(maps, targets), targets)
        return self.head.losses(shared, [own.proposals for own in targets], targets)
