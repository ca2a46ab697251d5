"""What every kind of detector offers, and the kinds by name."""

from typing import Any, Protocol

import numpy as np

from ..boxes.detections import Detections
from ..features.spec import Weights
from .rcnn import Rcnn


class Method(Protocol):
    def __init__(
        self, settings: dict[str, Any], tensors: dict[str, Weights], device: str | None
    ) -> None:
        """From the parts of a `Model`."""
        ...

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Detections:
        """Every detection, however weak. `proposals` take the place of its own regions."""
        ...

    @staticmethod
    def plugins(settings: dict[str, Any]) -> list[str]:
        """The code that making it from these settings would import."""
        ...


METHODS: dict[str, type[Method]] = {"rcnn": Rcnn}
