"""The (N + 1)-way classifier that fine-tuning puts on the backbone."""

from typing import Self

import torch
from torch import nn

from ..features.backbones.backbone import Backbone

_HEAD_STD = 0.01


class Classifier(nn.Module):
    """The backbone under a new head. Output 0 is background."""

    def __init__(
        self,
        backbone: Backbone,
        classes: int,
        seed: int,
        *,
        freeze_batch_norm: bool = False,
        from_pool5: bool = False,
    ) -> None:
        """It takes warped windows, or with `from_pool5` their flat pool5 features."""
        super().__init__()
        self.from_pool5 = from_pool5
        self.backbone, self.freeze_batch_norm = backbone, freeze_batch_norm
        self.head = nn.Linear(backbone.shape("fc7")[0], classes + 1)
        nn.init.normal_(self.head.weight, 0, _HEAD_STD, torch.Generator().manual_seed(seed))
        nn.init.zeros_(self.head.bias)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        layers = self.backbone.derive if self.from_pool5 else self.backbone
        return self.head(layers(batch, ["fc7"])["fc7"]).float()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if self.freeze_batch_norm and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self
