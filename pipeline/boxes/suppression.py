"""Non-maximum suppression (NMS), and the ranking that comes before it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from ..errors import RcnnError
from ..hardware.compiling import compiled
from ..plugins import Options, load_plugin
from .geometry import as_boxes
from .overlap import overlap

# From one image's boxes and scores, a row for each class and best first, to their new scores.
# A box that is dropped scores -inf.
Suppression = Callable[[np.ndarray, np.ndarray], np.ndarray]


def create_suppression(rule: str, threshold: float, options: Options) -> Suppression:
    """ "greedy" is the paper's NMS. A plug-in is given one class at a time."""
    if rule == "greedy":
        return lambda boxes, scores: np.where(nms_mask(boxes, threshold), scores, -np.inf)
    plugin = load_plugin(rule, options, "suppression")

    def suppress(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        rescored = scores.copy()
        for label in np.flatnonzero(np.isfinite(scores).all(axis=1)):
            own = np.asarray(plugin(boxes[label].copy(), scores[label].copy(), threshold))
            if (
                own.shape != scores[label].shape
                or own.dtype.kind != "f"
                or not (own < np.inf).all()
            ):
                raise RcnnError(f"{rule} must return a score for each box, and -inf to drop one")
            rescored[label] = own
        return rescored

    return suppress


@compiled()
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


def nms_mask(ranked: np.ndarray, threshold: float) -> np.ndarray:
    """Greedy NMS within each group of a G x N x 4 array, best first. Returns a G x N mask."""
    return _suppress(np.ascontiguousarray(ranked, np.float64), float(threshold))


def top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Indices of each row's `k` highest scores, best first; of equal scores, the later first."""
    k = min(k, scores.shape[1])
    if not k:
        return np.empty((len(scores), 0), np.int64)
    return _ranked(scores, np.partition(scores, -k, axis=1)[:, -k].copy(), k)


@compiled()
def _ranked(scores: np.ndarray, lowest: np.ndarray, k: int) -> np.ndarray:
    best, places = np.empty((len(scores), k), np.int64), np.arange(scores.shape[1])
    for row in range(len(scores)):
        entries = places[~(scores[row] < lowest[row])]  # NaN ranks highest, as in numpy.
        best[row] = entries[np.argsort(scores[row][entries], kind="mergesort")[::-1][:k]]
    return best


def nms(boxes: ArrayLike, scores: ArrayLike, threshold: float = 0.3) -> np.ndarray:
    """Indices of the boxes that greedy non-maximum suppression keeps, best first.

    A box goes when its IoU with a better, kept box is strictly above `threshold`.
    Of equal scores the later entry wins, as in the original.
    """
    boxes, scores = as_boxes(boxes), np.asarray(scores, np.float64)
    if scores.shape != (len(boxes),):
        raise ValueError(f"{len(boxes)} boxes need as many scores, not shape {scores.shape}")
    [order] = top_k(scores[None], len(scores))
    return order[nms_mask(boxes[order][None], threshold)[0]]
