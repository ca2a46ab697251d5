"""The R-CNN method: arrays in, arrays out.

Images are height x width x 3, RGB, uint8. Boxes are N x 4, zero-based and half-open
(x1, y1, x2, y2), so a whole W x H image is (0, 0, W, H) and no formula needs a "+1".
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .boxes import nms
    from .detector import Detector
    from .errors import RcnnError
    from .images import read_image
    from .search.selective import selective_search

__all__ = ["Detector", "RcnnError", "nms", "read_image", "selective_search"]

_HOMES = {
    "Detector": ".detector",
    "RcnnError": ".errors",
    "nms": ".boxes",
    "read_image": ".images",
    "selective_search": ".search.selective",
}


def __getattr__(name: str) -> Any:
    # Importing torch and numba takes seconds, which `rcnn status` should not pay.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
