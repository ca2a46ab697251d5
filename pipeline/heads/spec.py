"""The successors' trained heads as plain data, which needs no torch to handle."""

from dataclasses import dataclass
from typing import Any, Literal, Self

Imbalance = Literal["none", "sampling", "hard_mining", "focal"]


@dataclass(frozen=True)
class RegionSpec:
    positive_iou: float
    per_image: int  # in a training step
    foreground_fraction: float


@dataclass(frozen=True)
class RpnSpec:
    positive_iou: float
    negative_iou: float
    nms_iou: float
    max_boxes: int


@dataclass(frozen=True)
class DenseSpec:
    imbalance: Imbalance
    gamma: float
    alpha: float


@dataclass(frozen=True)
class HeadSpec:
    """A method has only the parts that it uses."""

    method: str
    channels: int  # of the map
    width: int
    classes: int
    regions: RegionSpec | None = None
    rpn: RpnSpec | None = None
    dense: DenseSpec | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        makers = {"regions": RegionSpec, "rpn": RpnSpec, "dense": DenseSpec}
        parts: dict[str, Any] = {k: make(**saved[k]) for k, make in makers.items() if saved.get(k)}
        return cls(**saved | parts)
