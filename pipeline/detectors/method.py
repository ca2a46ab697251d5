"""What every kind of detector offers, and the kinds by name."""

from typing import Protocol

import numpy as np

from ..boxes.detections import Detections
from ..features.spec import Weights
from .on_maps import MapDetector
from .rcnn import Rcnn
from .settings import Settings
from .spp import SppNet


class Method(Protocol):
    def __init__(self, settings: Settings, tensors: dict[str, Weights], device: str | None) -> None:
        """From the parts of a `Model`."""
        ...

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Detections:
        """Every detection, however weak. `proposals` take the place of its own regions."""
        ...


METHODS: dict[str, type[Method]] = {
    "rcnn": Rcnn,
    "spp": SppNet,
    **dict.fromkeys(("fast", "faster", "yolo", "focal"), MapDetector),
}
