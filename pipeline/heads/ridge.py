"""Box regression: for each class, a ridge regression from pool5 to a box's correction."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import scipy  # It imports `linalg` on first use, which detection does without.

from ..boxes.coding import encode
from ..features.quantised import Features
from ..features.regions import Regions
from ..hardware.compiling import compiled
from ..training.labels import regression_pairs
from .examples import ExampleFile
from .scaling import FeatureScale

_ROWS_A_BLOCK = 256


class Regressor(NamedTuple):
    """Scaling and whitening are folded in. A class with no examples leaves its boxes alone."""

    weights: np.ndarray  # classes x 4 x width
    bias: np.ndarray  # classes x 4

    def __call__(self, pool5: Features, rows: np.ndarray) -> np.ndarray:
        """Classes x N x 4 offsets, for each class's own N `rows`: few of all the regions.

        A row that a class repeats is computed once.
        """
        products = _products(self.weights, pool5.codes, rows) * pool5.scale[rows][..., None]
        if pool5.offset.any():
            products += pool5.offset[rows][..., None] * self.weights.sum(axis=2)[:, None]
        return products + self.bias[:, None]


@compiled(fastmath=True)
def _products(weights: np.ndarray, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    products = np.empty((*rows.shape, 4), np.float32)
    for label, own in enumerate(weights):
        first_place = np.full(len(codes), -1)
        for place, index in enumerate(rows[label]):
            if first_place[index] >= 0:
                products[label, place] = products[label, first_place[index]]
                continue
            row, first_place[index] = codes[index], place
            dx = dy = dw = dh = np.float32(0)
            for i in range(len(row)):
                value = np.float32(row[i])
                dx, dy = dx + own[0, i] * value, dy + own[1, i] * value
                dw, dh = dw + own[2, i] * value, dh + own[3, i] * value
            products[label, place] = dx, dy, dw, dh
    return products


def train_regressor(
    images: Iterable[Regions],
    count: int,
    classes: int,
    *,
    min_iou: float,
    penalty: float,
    scratch: Path | None = None,
) -> tuple[Regressor, list[int]]:
    """Fit on a stream of `count` images. Also returns how many examples each class had.

    The examples wait in the folder `scratch`, so memory holds no more than one Gram matrix.
    """
    scale, examples = FeatureScale(count), None
    with TemporaryFile(dir=scratch) as file:
        for sample, boxes, features, _ in images:
            scale.observe(pool5 := features["pool5"])
            rows, objects = regression_pairs(sample, boxes, min_iou)
            targets = encode(boxes[rows], sample.gt_boxes[objects])
            examples = examples or ExampleFile(file, pool5.width)
            examples.add(pool5[rows], targets, sample.gt_labels[objects])
        assert examples
        counts, factor = np.bincount(examples.labels, minlength=classes), scale.factor
        solved = np.zeros((classes, 4, examples.width + 1), np.float32)
        for label in np.flatnonzero(counts).tolist():
            solved[label] = _fit(examples, label, factor, penalty).T
    regressor = Regressor(solved[..., :-1] * np.float32(factor), solved[..., -1].copy())
    return regressor, counts.tolist()


def _fit(examples: ExampleFile, label: int, factor: float, penalty: float) -> np.ndarray:
    """(width + 1) x 4 coefficients; the last row is the bias.

    The original whitens the targets and undoes that afterwards. Under one penalty, the two cancel.
    """

    def features() -> Iterator[Features]:
        return (block.times(factor) for block, _ in examples.blocks(label, _ROWS_A_BLOCK))

    targets = np.vstack([own for _, own in examples.blocks(label, _ROWS_A_BLOCK)])
    mean = targets.mean(axis=0)
    centred = (targets - mean).astype(np.float32)
    if len(targets) <= examples.width:
        coefficients = _dual_ridge(list(features()), centred, penalty)
    else:
        coefficients = _primal_ridge(features(), examples.width, centred, penalty)
    coefficients[-1] += mean
    return coefficients


def _primal_ridge(
    blocks: Iterable[Features], width: int, targets: np.ndarray, penalty: float
) -> np.ndarray:
    """The normal equations, summed a block of rows at a time."""
    gram, moments = _empty_gram(width + 1), np.zeros((width + 1, 4), np.float32)
    syrk: Any = scipy.linalg.get_blas_funcs("syrk", (gram,))
    for rows, block in _decoded(blocks):
        syrk(1, block.T, beta=1, c=gram, overwrite_c=True)
        moments += block.T @ targets[rows]
    return _solve(gram, penalty, moments)


def _dual_ridge(blocks: list[Features], targets: np.ndarray, penalty: float) -> np.ndarray:
    """The same solution through the examples' Gram matrix, which is smaller when they are few."""
    gram = _empty_gram(len(targets))
    for index, (rows, block) in enumerate(_decoded(blocks)):
        for columns, other in _decoded(blocks[index:], rows.start):
            gram[rows, columns] = block @ other.T
    duals = _solve(gram, penalty, targets)
    return np.sum([block.T @ duals[rows] for rows, block in _decoded(blocks)], axis=0)


def _decoded(blocks: Iterable[Features], start: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
    """Each block's rows and values, with a last column of ones for the bias."""
    for block in blocks:
        values = np.pad(block.decode(), ((0, 0), (0, 1)), constant_values=1)
        yield slice(start, start := start + len(block)), values


def _empty_gram(size: int) -> np.ndarray:
    """Only its upper half is ever filled. It is in LAPACK's order, to be worked on in place."""
    return np.zeros((size, size), np.float32, order="F")


def _solve(gram: np.ndarray, penalty: float, values: np.ndarray) -> np.ndarray:
    gram[np.diag_indices(len(gram))] += penalty  # The bias too, as in the original.
    factor = scipy.linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, values, check_finite=False)
