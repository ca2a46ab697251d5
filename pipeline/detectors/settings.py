"""What a model file says of its detector, beside the tensors."""

from dataclasses import dataclass
from typing import Any, Self

from ..features.spec import MapSpec, NetworkSpec
from ..heads.spec import HeadSpec
from ..plugins import is_plugin
from ..proposals.proposer import ProposerSpec
from .candidates import Selection


@dataclass(frozen=True, kw_only=True)
class Settings(Selection):
    """A method has only the parts that it uses."""

    search: ProposerSpec | None = None
    max_boxes: int | None = None
    shape_prior: list[float] | None = None
    network: NetworkSpec | None = None  # for a pass a region
    layer: str = "pool5"
    maps: MapSpec | None = None  # for a pass an image
    heads: HeadSpec | None = None

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        makers = {"search": ProposerSpec, "network": NetworkSpec, "maps": MapSpec}
        parts: dict[str, Any] = {k: make(**saved[k]) for k, make in makers.items() if saved.get(k)}
        if saved.get("heads"):
            parts["heads"] = HeadSpec.from_json(saved["heads"])
        return cls(**saved | parts)

    @property
    def plugins(self) -> list[str]:
        """The code that making the detector would import."""
        backbones = (spec.name for spec in (self.network, self.maps) if spec)
        names = self.search.method if self.search else "", *backbones, self.suppression
        return list(filter(is_plugin, names))
