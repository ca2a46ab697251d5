"""The successors' trained heads as plain data, which needs no torch to handle."""

from dataclasses import dataclass
from typing import Any, Literal, Self

Imbalance = Literal["none", "sampling", "hard_mining", "focal"]
TRUNK = "trunk."  # starts the names of a backbone's tensors, where they lie among the heads'


@dataclass(frozen=True)
class RegionSpec:
    positive_iou: float
    per_image: int  # in a training step
    foreground_fraction: float
    fc6_bins: int | None = None  # With the backbone's own fc6 and fc7: the side of fc6's input.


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

    @property
    def has_fc6(self) -> bool:
        """Then the heads read the backbone's last convolution itself, as in the papers."""
        return bool(self.regions and self.regions.fc6_bins)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        makers = {"regions": RegionSpec, "rpn": RpnSpec, "dense": DenseSpec}
        parts: dict[str, Any] = {k: make(**saved[k]) for k, make in makers.items() if saved.get(k)}
        return cls(**saved | parts)
