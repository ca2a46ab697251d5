"""Overlap between boxes, and non-maximum suppression."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike


def as_boxes(boxes: ArrayLike) -> np.ndarray:
    """N x 4 float64; nothing becomes zero rows of four."""
    return np.ascontiguousarray(boxes, np.float64).reshape(-1, 4)


def area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def clip(boxes: np.ndarray, width: float, height: float) -> np.ndarray:
    """Move boxes' corners inside the image, leaving each side at least one pixel long."""
    limit = np.array([width, height], boxes.dtype)
    low = np.clip(boxes[..., :2], 0, limit - 1)
    return np.concatenate([low, np.clip(boxes[..., 2:], low + 1, limit)], axis=-1)


@njit(cache=True, inline="always")
def overlap(a: np.ndarray, i: int, b: np.ndarray, j: int, of_first: bool) -> float:
    width = min(a[i, 2], b[j, 2]) - max(a[i, 0], b[j, 0])
    height = min(a[i, 3], b[j, 3]) - max(a[i, 1], b[j, 1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    first = (a[i, 2] - a[i, 0]) * (a[i, 3] - a[i, 1])
    second = (b[j, 2] - b[j, 0]) * (b[j, 3] - b[j, 1])
    return shared / (first if of_first else first + second - shared)


@njit(cache=True, nogil=True)
def _overlaps(a: np.ndarray, b: np.ndarray, of_first: bool) -> np.ndarray:
    result = np.empty(len(a))
    for i in range(len(a)):
        result[i] = overlap(a, i, b, i, of_first)
    return result


def paired_iou(a: np.ndarray, b: np.ndarray, *, of_first: bool = False) -> np.ndarray:
    """IoU of each box of `a` with the same row of `b`.

    With `of_first`, divide by the area of `a` instead of the union: the share of `a` inside `b`.
    """
    return _overlaps(as_boxes(a), as_boxes(b), of_first)


def iou(a: np.ndarray, b: np.ndarray, *, of_first: bool = False) -> np.ndarray:
    """The len(a) x len(b) matrix of `paired_iou`."""
    pairs = np.repeat(a, len(b), axis=0), np.tile(b, (len(a), 1))
    return paired_iou(*pairs, of_first=of_first).reshape(len(a), len(b))


@njit(cache=True, nogil=True)
def _suppress(boxes: np.ndarray, threshold: float) -> np.ndarray:
    kept = np.ones(boxes.shape[:2], np.bool_)
    for group in range(len(boxes)):
        ranked = boxes[group]
        for i in range(len(ranked)):
            if kept[group, i]:
                for j in range(i + 1, len(ranked)):
                    if kept[group, j] and overlap(ranked, i, ranked, j, False) > threshold:
                        kept[group, j] = False
    return kept


def survivors(ranked: np.ndarray, threshold: float) -> np.ndarray:
    """Greedy NMS within each group of a G x N x 4 array, best first. Returns a G x N mask."""
    return _suppress(np.ascontiguousarray(ranked, np.float64), float(threshold))


def best_of_each(scores: np.ndarray, most: int) -> np.ndarray:
    """Indices of each row's `most` highest scores, best first; of equal scores, the later first."""
    most = min(most, scores.shape[1])
    if not most:
        return np.empty((len(scores), 0), np.int64)
    return _ranked(scores, np.partition(scores, -most, axis=1)[:, -most].copy(), most)


@njit(cache=True, nogil=True)
def _ranked(scores: np.ndarray, lowest: np.ndarray, most: int) -> np.ndarray:
    best = np.empty((len(scores), most), np.int64)
    for row in range(len(scores)):
        entries = np.flatnonzero(~(scores[row] < lowest[row]))  # NaN ranks highest, as in numpy.
        best[row] = entries[np.argsort(scores[row][entries], kind="mergesort")[::-1][:most]]
    return best


def nms(boxes: ArrayLike, scores: ArrayLike, threshold: float = 0.3) -> np.ndarray:
    """Indices of the boxes that greedy non-maximum suppression keeps, best first.

    A box goes when its IoU with a better, kept box is strictly above `threshold`.
    Of equal scores the later entry wins, as in the original.
    """
    boxes, scores = as_boxes(boxes), np.asarray(scores, np.float64)
    if scores.shape != (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need as many scores, not shape {scores.shape}")
    [order] = best_of_each(scores[None], len(scores))
    return order[survivors(boxes[order][None], threshold)[0]]
