"""Detectors with no regions: fixed places of the map predict the objects near them."""

from collections.abc import Sequence

import torch

from ..errors import RcnnError
from ..heads.dense import DenseHead
from ..heads.grid import GridHead
from ..heads.prediction import Prediction
from ..heads.spec import HeadSpec
from ..training.targets import Targets
from .network import MapNetwork, unpadded


class Yolo(MapNetwork):
    def __init__(self, spec: HeadSpec) -> None:
        super().__init__(spec)
        self.head = GridHead(spec.width, spec.classes)

    def predict(self, cells: torch.Tensor, regions: torch.Tensor | None) -> Prediction:
        _refuse(regions)
        return self.head.predict(self.neck(cells[None])[0])

    def losses(self, maps: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        return self.head.losses(unpadded(self.shared(maps, targets), targets), targets)


class Focal(MapNetwork):
    def __init__(self, spec: HeadSpec) -> None:
        super().__init__(spec)
        assert spec.dense
        self.head = DenseHead(spec.width, spec.classes, spec.dense)

    def predict(self, cells: torch.Tensor, regions: torch.Tensor | None) -> Prediction:
        _refuse(regions)
        return self.head.predict(self.head(self.neck(cells[None]))[0])

    def losses(self, maps: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        return self.head.losses(unpadded(self.head(self.shared(maps, targets)), targets), targets)


def _refuse(regions: torch.Tensor | None) -> None:
    if regions is not None:
        raise RcnnError("a one-stage detector has no regions, and so takes no proposals")
