"""What every kind of detector offers, and the kinds by name."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple, Protocol

import numpy as np

from ..features.maps import FeatureMap
from ..features.spec import Weights
from .candidates import Scored
from .settings import Settings


class Trace(NamedTuple):
    """What a method makes of one image, up to the point of suppression."""

    scored: Scored
    regions: np.ndarray | None  # proposed or learned; a one-stage method has none
    feature_map: FeatureMap | None = None  # with a pass an image
    warp: Callable[[np.ndarray], np.ndarray] | None = None  # with a pass a region: its pictures


class Method(Protocol):
    def __init__(self, settings: Settings, tensors: dict[str, Weights], device: str | None) -> None:
        """From the parts of a `Model`."""
        ...

    def __call__(self, image: np.ndarray, proposals: np.ndarray | None = None) -> Trace:
        """`proposals` take the place of its own regions."""
        ...


# By name, since importing what only the other kinds need would double a short command's time.
METHODS = {
    "rcnn": "rcnn:Rcnn",
    "spp": "spp:SppNet",
    **dict.fromkeys(("fast", "faster", "yolo", "focal"), "on_maps:MapDetector"),
}


def method_of(kind: str) -> type[Method]:
    return resolve_name(f"{__package__}.{METHODS[kind]}")
