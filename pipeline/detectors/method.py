"""What every kind of detector offers, and the kinds by name."""

from pkgutil import resolve_name
from typing import Protocol

import numpy as np

from ..boxes.detections import Detections
from ..features.spec import Weights
from .settings import Settings


class Method(Protocol):
    def __init__(self, settings: Settings, tensors: dict[str, Weights], device: str | None) -> None:
        """From the parts of a `Model`."""
        ...

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Detections:
        """Every detection, however weak. `proposals` take the place of its own regions."""
        ...


# By name, since importing what only the other kinds need would double a short command's time.
METHODS = {
    "rcnn": "rcnn:Rcnn",
    "spp": "spp:SppNet",
    **dict.fromkeys(("fast", "faster", "yolo", "focal"), "on_maps:MapDetector"),
}


def method_of(kind: str) -> type[Method]:
    return resolve_name(f"{__package__}.{METHODS[kind]}")
