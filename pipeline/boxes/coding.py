"""Box coding: one box as offsets from another, which is what regression predicts."""

import math

import numpy as np

# A 16-pixel box may grow to 1000. Unbounded, a wild prediction overflows.
_MAX_LOG_GROWTH = math.log(1000 / 16)


def encode(boxes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The offsets (dx, dy, dw, dh) with which `decode` turns `boxes` into `targets`."""
    (centre, size), (target_centre, target_size) = (
        _centre_and_size(boxes),
        _centre_and_size(targets),
    )
    return np.concatenate([(target_centre - centre) / size, np.log(target_size / size)], axis=-1)


def decode(boxes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    centre, size = _centre_and_size(boxes)
    centre = centre + size * offsets[..., :2]
    half = size * np.exp(np.minimum(offsets[..., 2:], _MAX_LOG_GROWTH)) / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def _centre_and_size(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
