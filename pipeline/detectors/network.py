"""What the networks that train on cached maps have in common."""

from collections.abc import Sequence

import torch
from torch import nn

from ..heads.neck import Neck, NoNeck
from ..heads.prediction import Prediction
from ..heads.spec import HeadSpec
from ..training.targets import Targets


class MapNetwork(nn.Module):
    """Maps are rows x columns x channels, and a batch of them is padded with zeros."""

    def __init__(self, spec: HeadSpec) -> None:
        super().__init__()
        self.neck = NoNeck() if spec.has_fc6 else Neck(spec.channels, spec.width)

    def predict(self, cells: torch.Tensor, regions: torch.Tensor | None) -> Prediction:
        raise NotImplementedError

    def losses(self, maps: torch.Tensor, targets: Sequence[Targets]) -> dict[str, torch.Tensor]:
        raise NotImplementedError

    def shared(self, maps: torch.Tensor, targets: Sequence[Targets]) -> torch.Tensor:
        """A batch, through the neck."""
        is_real = maps.new_zeros(*maps.shape[:3], 1)
        for own in unpadded(is_real, targets):
            own.fill_(1)
        return self.neck(maps, is_real)


def unpadded(batch: torch.Tensor, targets: Sequence[Targets]) -> list[torch.Tensor]:
    return [image[: own.rows, : own.columns] for image, own in zip(batch.unbind(), targets)]
