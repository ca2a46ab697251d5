"""Selective search (Uijlings et al., 2013) in its fast mode.

In two colour spaces and at two scales, cut the image into small segments. Merge the most similar
neighbours again and again, under two measures of similarity. Every region on the way gives a box.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import cv2
import numpy as np

from ...errors import RcnnError
from ...images import ImageLike, as_image
from .edges import edge_weights, prune_edges, sorted_edges
from .grouping import merges
from .segmentation import segment
from .segments import Segments, describe, pixel_bins

_COLOUR_SPACES = (cv2.COLOR_RGB2HSV_FULL, cv2.COLOR_RGB2Lab)
_KS = (50, 100)
_SIGMA = 0.8
_KERNEL = (9, 9)  # a radius of ceil(4 * sigma)


def selective_search(
    image: ImageLike,
    *,
    method: Literal["selective", "opencv"] = "selective",
    working_size: int = 500,
    min_side: int = 20,
    seed: int = 0,
) -> np.ndarray:
    """Boxes that may hold an object: N x 4 float32 in the image's own pixels, best first.

    The search runs on a copy shrunk to a longest side of `working_size`; `min_side` is measured
    there, and the whole image always passes. The order is random, as in the paper, but fixed by
    the pixels and `seed`. `method="opencv"` is OpenCV's fast mode, the baseline.
    """
    image = as_image(image)
    height, width = image.shape[:2]
    image = shrunk(image, working_size)
    whole = np.array([0, 0, image.shape[1], image.shape[0]])

    boxes, ranks = _opencv_hierarchies(image) if method == "opencv" else _hierarchies(image)
    draws = np.random.default_rng([seed, zlib.crc32(image.data)]).random(len(boxes))
    boxes = np.vstack([boxes[np.argsort(ranks * draws, kind="stable")], whole])
    large = (boxes[:, 2:] - boxes[:, :2]).min(axis=1) >= min_side
    boxes = boxes[large | (boxes == whole).all(axis=1)]
    _, first = np.unique(np.ravel_multi_index(boxes.T, [whole.max() + 1] * 4), return_index=True)
    return (boxes[np.sort(first)] * [width, height, width, height] / whole[[2, 3, 2, 3]]).astype(
        np.float32
    )


def shrunk(image: np.ndarray, longest_side: int) -> np.ndarray:
    """The image itself if it is that small already."""
    height, width = image.shape[:2]
    if (shrink := longest_side / max(height, width)) >= 1:
        return image
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


@contextmanager
def one_opencv_thread() -> Iterator[None]:
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def segmentations(image: np.ndarray) -> Iterator[tuple[np.ndarray, Segments]]:
    """For each colour space and scale: every pixel's segment, and the segments."""
    height, width = image.shape[:2]
    for space in _COLOUR_SPACES:
        colours = np.ascontiguousarray(cv2.cvtColor(image, space).transpose(2, 0, 1))
        smooth = colours.astype(np.float32)
        for plane in smooth:
            cv2.GaussianBlur(plane, _KERNEL, _SIGMA, dst=plane, borderType=cv2.BORDER_REPLICATE)
        edges = sorted_edges(prune_edges(edge_weights(smooth), width))
        bins = pixel_bins(colours, smooth)
        for k in _KS:
            labels, count = segment(edges, height, width, k)
            yield labels, describe(labels, count, bins)


def _hierarchies(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes of all eight hierarchies, with each one's rank from the top of its own."""
    boxes, ranks = [], []
    for _, segments in segmentations(image):
        count = len(segments.boxes)
        boxes.append(segments.boxes)
        ranks.append(np.full(count, count))
        for with_colour in (True, False):
            boxes.append(merges(segments, with_colour=with_colour)[0])
            ranks.append(np.arange(count - 1, 0, -1))
    return np.concatenate(boxes), np.concatenate(ranks)


def _opencv_hierarchies(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """OpenCV's boxes. It hides their ranks behind an unseeded shuffle, so larger ranks higher."""
    if not hasattr(cv2, "ximgproc"):
        raise RcnnError("proposals.method=opencv needs the package opencv-contrib-python-headless")
    search = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
    search.setBaseImage(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    search.switchToSelectiveSearchFast()
    x, y, width, height = np.unique(np.asarray(search.process()), axis=0).T
    boxes = np.stack([x, y, x + width, y + height], axis=1)
    return boxes[np.argsort(-width * height, kind="stable")], np.arange(1, len(boxes) + 1)
