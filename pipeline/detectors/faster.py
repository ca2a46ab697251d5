"""Faster R-CNN: Fast R-CNN, with regions that a network proposes from the same map."""

from collections.abc import Sequence

import torch

from ..heads.prediction import Prediction
from ..heads.region import RegionHead
from ..heads.rpn import ProposalNetwork
from ..heads.spec import HeadSpec
from ..training.targets import Targets
from .network import MapNetwork, unpadded


class FasterRcnn(MapNetwork):
    def __init__(self, spec: HeadSpec) -> None:
        super().__init__(spec)
        assert spec.rpn and spec.regions
        self.rpn = ProposalNetwork(spec.width, spec.rpn)
        self.head = RegionHead(spec.width, spec.classes, spec.regions)

    def predict(self, cells: torch.Tensor, regions: torch.Tensor | None) -> Prediction:
        shared = self.neck(cells[None])
        if regions is None:
            regions = self.rpn.propose(self.rpn(shared)[0])
        return self.head.predict(shared[0], regions)

    def propose(self, cells: torch.Tensor) -> torch.Tensor:
        return self.rpn.propose(self.rpn(self.neck(cells[None]))[0])

    def losses(self, maps: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        """Both parts train together, and no gradient passes through the regions' places."""
        shared = self.shared(maps, targets)
        outputs = unpadded(self.rpn(shared), targets)
        regions = list(map(self.rpn.propose, outputs))
        second_stage = self.head.losses(unpadded(shared, targets), regions, targets)
        return self.rpn.losses(outputs, targets) | second_stage
