"""The R-CNN method: arrays in, arrays out.

Images are height x width x 3, RGB, uint8. Boxes are N x 4, zero-based and half-open
(x1, y1, x2, y2), so a whole W x H image is (0, 0, W, H) and no formula needs a "+1".
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import sources as sources

if TYPE_CHECKING:
    from .boxes.overlap import iou
    from .boxes.suppression import nms
    from .detectors.detector import Detector
    from .errors import RcnnError
    from .images import read_image
    from .proposals.selective.search import selective_search

__all__ = ["Detector", "RcnnError", "iou", "nms", "read_image", "selective_search"]

_HOMES = {
    "Detector": ".detectors.detector",
    "RcnnError": ".errors",
    "iou": ".boxes.overlap",
    "nms": ".boxes.suppression",
    "read_image": ".images",
    "selective_search": ".proposals.selective.search",
}


def __getattr__(name: str) -> Any:
    # Importing torch and numba takes seconds, which `rcnn status` should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
