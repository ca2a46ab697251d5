"""Box coding: one box as offsets from another, which is what regression predicts."""

import math
from types import ModuleType
from typing import Any

import numpy as np

# A 16-pixel box may grow to 1000. Unbounded, a wild prediction overflows.
_MAX_LOG_GROWTH = math.log(1000 / 16)

Array = Any  # of the library `xp`, which is numpy or torch


def encode(boxes: Array, targets: Array, xp: ModuleType = np) -> Array:
    """The offsets (dx, dy, dw, dh) with which `decode` turns `boxes` into `targets`."""
    (centre, size), (target_centre, target_size) = (
        _centre_and_size(boxes),
        _centre_and_size(targets),
    )
    return xp.concatenate([(target_centre - centre) / size, xp.log(target_size / size)], axis=-1)


def decode(boxes: Array, offsets: Array, xp: ModuleType = np) -> Array:
    centre, size = _centre_and_size(boxes)
    centre = centre + size * offsets[..., :2]
    half = size * xp.exp(offsets[..., 2:].clip(max=_MAX_LOG_GROWTH)) / 2
    return xp.concatenate([centre - half, centre + half], axis=-1)


def _centre_and_size(boxes: Array) -> tuple[Array, Array]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
