"""Which proposals to keep when only so many may go through the network.

Selective search ranks large regions first, which suits photographs. Among many small objects,
such as cells, the first few hundred boxes then miss most of them. A shape prior instead keeps
boxes of each width and height in the proportions that the training objects have.
"""

from collections.abc import Sequence

import numpy as np

from ..datasets.dataset import Sample

_BINS, _BINS_AN_OCTAVE = 32, 4  # for each side of a box, as a share of the image's longer side
_NEAR_DUPLICATE_IOU = 0.8
_UNSEEN_SHAPE = 1e-6


def shape_prior(samples: Sequence[Sample]) -> list[float]:
    """The share of objects of each width and height, smoothed. Every class weighs the same."""
    from scipy.ndimage import gaussian_filter  # It is slow to import, and detection does without.

    labels = np.concatenate([sample.gt_labels for sample in samples])
    bins = np.concatenate([_bins(s.gt_boxes, s.width, s.height) for s in samples])
    counts = np.bincount(bins, 1 / np.bincount(labels)[labels], _BINS**2).astype(float)
    smooth = gaussian_filter(counts.reshape(_BINS, _BINS), 1, mode="nearest").ravel()
    return (smooth / (smooth.sum() or 1) + _UNSEEN_SHAPE).tolist()


def select_proposals(
    ranked: np.ndarray, max_boxes: int | None, prior: list[float] | None, width: int, height: int
) -> np.ndarray:
    """The first `max_boxes`, or with a `shape_prior` the first of each shape's quota."""
    if prior is None or max_boxes is None or len(ranked) <= max_boxes:
        return ranked[:max_boxes]
    distinct = _distinct(ranked)
    bins = _bins(ranked, width, height)
    turn = np.full(len(ranked), np.inf)  # Near duplicates only fill what is left.
    for shape in np.unique(bins[distinct]):
        rows = np.flatnonzero(distinct & (bins == shape))
        turn[rows] = (np.arange(len(rows)) + 0.5) / prior[shape]
    return ranked[np.argsort(turn, kind="stable")[:max_boxes]]


def _distinct(ranked: np.ndarray) -> np.ndarray:
    """Which boxes do not nearly repeat a better one.

    The NMS is torchvision's, so that an experiment with ours leaves the proposals as they are.
    """
    import torch
    from torchvision.ops import nms

    boxes, order = torch.tensor(ranked, dtype=torch.float64), np.arange(len(ranked), dtype=float)
    return np.isin(order, nms(boxes, torch.from_numpy(-order), _NEAR_DUPLICATE_IOU).numpy())


def _bins(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    octaves = -np.log2((boxes[:, 2:] - boxes[:, :2]) / max(width, height))
    return np.clip(octaves * _BINS_AN_OCTAVE, 0, _BINS - 1).astype(int) @ (_BINS, 1)
