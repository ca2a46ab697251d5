"""Box regression: for each class, a ridge regression from pool5 to a box's correction."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..boxes.coding import encode
from ..features.quantised import Features
from ..features.regions import Regions
from ..hardware.compiling import compiled
from ..training.labels import regression_pairs
from .scaling import FeatureScale

_WHITENING_FLOOR = 0.001
_ROWS_A_BLOCK = 256


class Regressor(NamedTuple):
    """Scaling and whitening are folded in. A class with no examples leaves its boxes alone."""

    weights: np.ndarray  # classes x 4 x width
    bias: np.ndarray  # classes x 4

    def __call__(self, pool5: Features, rows: np.ndarray) -> np.ndarray:
        """Classes x N x 4 offsets, for each class's own N `rows`: few of all the regions."""
        products = _products(self.weights, pool5.codes, rows) * pool5.scale[rows][..., None]
        if pool5.offset.any():
            products += pool5.offset[rows][..., None] * self.weights.sum(axis=2)[:, None]
        return products + self.bias[:, None]


@compiled(fastmath=True)
def _products(weights: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    products = np.empty((*rows.shape, 4), np.float32)
    for label, place in np.ndindex(rows.shape):
        own, row = weights[label], codes[rows[label, place]]
        dx = dy = dw = dh = np.float32(0)
        for i in range(len(row)):
            value = np.float32(row[i])
            dx, dy = dx + own[0, i] * value, dy + own[1, i] * value
            dw, dh = dw + own[2, i] * value, dh + own[3, i] * value
        products[label, place] = dx, dy, dw, dh
    return products


def train_regressor(
    images: Iterable[Regions], count: int, classes: int, *, min_iou: float, penalty: float
) -> tuple[Regressor, list[int]]:
    """Fit on a stream of `count` images. Also returns how many examples each class had."""
    scale, width = FeatureScale(count), 0
    examples: list[list[tuple[Features, np.ndarray]]] = [[] for _ in range(classes)]
    for regions in images:
        sample, pool5 = regions.sample, regions.features["pool5"]
        scale.observe(pool5)
        width = pool5.width
        rows, objects = regression_pairs(sample, regions.boxes, min_iou)
        targets = encode(regions.boxes[rows], sample.gt_boxes[objects])
        labels = sample.gt_labels[objects]
        for label in np.unique(labels):
            examples[label].append((pool5[rows[labels == label]], targets[labels == label]))

    counts = [sum(len(targets) for _, targets in found) for found in examples]
    solved = np.zeros((classes, 4, width + 1), np.float32)
    for label, found in enumerate(examples):
        if found:
            features, targets = zip(*found)
            found.clear()
            features = Features.join(features).times(scale.factor)
            solved[label] = _fit(features, np.vstack(targets), penalty).T
    return Regressor(solved[..., :-1] * np.float32(scale.factor), solved[..., -1].copy()), counts


def _fit(features: Features, targets: np.ndarray, penalty: float) -> np.ndarray:
    """(width + 1) x 4 coefficients of unwhitened targets; the last row is the bias."""
    mean = targets.mean(axis=0)
    covariance = np.cov(targets, rowvar=False, bias=True) + _WHITENING_FLOOR * np.eye(4)
    variances, axes = np.linalg.eigh(covariance)
    colouring = axes * np.sqrt(variances) @ axes.T
    whitened = np.linalg.solve(colouring, (targets - mean).T).T.astype(np.float32)
    coefficients = _ridge(features, whitened, penalty) @ colouring
    coefficients[-1] += mean
    return coefficients


def _ridge(features: Features, targets: np.ndarray, penalty: float) -> np.ndarray:
    """Ridge with a penalised bias, through the smaller of the two Gram matrices.

    Rows are decoded a block at a time, and only the matrix's upper half is ever filled.
    """

    def blocks(first: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(first, len(features), _ROWS_A_BLOCK):
            rows = slice(start, start + _ROWS_A_BLOCK)
            yield rows, np.pad(features[rows].decode(), ((0, 0), (0, 1)), constant_values=1)

    def project(values: np.ndarray) -> np.ndarray:
        return np.sum([block.T @ values[rows] for rows, block in blocks()], axis=0)

    size = min(len(features), features.width + 1)
    gram = np.zeros((size, size), np.float32, order="F")  # LAPACK's order, to work in place.
    is_dual = size <= features.width
    syrk: Any = linalg.get_blas_funcs("syrk", (gram,))
    for rows, block in blocks():
        if is_dual:
            for columns, other in blocks(rows.start):
                gram[rows, columns] = block @ other.T
        else:
            syrk(1, block.T, beta=1, c=gram, overwrite_c=True)
    gram[np.diag_indices(size)] += penalty
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    solved = linalg.cho_solve(factor, targets if is_dual else project(targets), check_finite=False)
    return project(solved) if is_dual else solved
