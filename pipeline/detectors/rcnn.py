"""R-CNN, as the paper's first figure has it: propose regions, compute features, classify."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..boxes.detections import Detections
from ..features.regions import RegionFeatures
from ..features.spec import NetworkSpec, Weights
from ..heads.ridge import Regressor
from ..heads.scorer import Scorer
from ..plugins import is_plugin
from ..proposals.budget import select_proposals
from ..proposals.proposer import ProposerSpec, create_proposer
from .heads import HeadSettings, RegionHeads


@dataclass(frozen=True, kw_only=True)
class RcnnSettings(HeadSettings):
    search: ProposerSpec
    max_boxes: int | None
    shape_prior: list[float] | None
    network: NetworkSpec

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "search": ProposerSpec(**saved["search"]),
            "network": NetworkSpec(**saved["network"]),
        }
        return cls(**saved | nested)


class Rcnn:
    """The `Method` of the kind "rcnn". Its tensors are `weights`, `scorer` and `regressor`."""

    def __init__(
        self, settings: dict[str, Any], tensors: dict[str, Weights], device: str | None
    ) -> None:
        from ..features.warped import WarpedFeatures  # Saving a model does without torch.

        self.settings = own = RcnnSettings.from_json(settings)
        self.proposer = create_proposer(own.search)
        self.features: RegionFeatures = WarpedFeatures(
            own.network, tensors["weights"], [own.layer], device
        )
        scorer, regressor = Scorer(**tensors["scorer"]), Regressor(**tensors["regressor"])
        self.heads = RegionHeads(own, scorer, regressor)

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Detections:
        size = image.shape[1], image.shape[0]
        if proposals is None:
            budget = self.settings.max_boxes, self.settings.shape_prior
            proposals = select_proposals(self.proposer(image), *budget, *size)
        features = self.features(image, proposals)
        return self.heads(proposals, features, size).regressed.detections

    @staticmethod
    def plugins(settings: dict[str, Any]) -> list[str]:
        own = RcnnSettings.from_json(settings)
        return list(filter(is_plugin, (own.search.method, own.network.name, own.suppression)))
