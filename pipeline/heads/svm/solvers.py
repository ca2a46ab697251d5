"""Two solvers of the paper's objective, for a score f = w.x + b:

    |w|^2 / 2 + (b / 10)^2 / 2 + sum_i cost_i * max(0, 1 - sign_i * f(x_i))

Both are dual coordinate descent (Hsieh et al., 2008). LIBLINEAR's always starts from nothing, on
a copy in doubles. Ours resumes from the last round and reads the 8-bit rows where they lie.
"""

import threading
import warnings
from typing import NamedTuple

import numpy as np

from ...features.quantised import Features
from ...hardware.compiling import compiled

BIAS_FEATURE = 10.0
_MAX_EPOCHS = 1000
# The original's tolerance is enough to mine with. For the last round it can leave a small class
# several percent above the best objective.
_TOLERANCE, _FINAL_TOLERANCE = 0.1, 0.005
# Examples this far on the right side of the margin sit out until the others have converged.
_RESTING_GRADIENT = 0.03

_liblinear_lock = threading.Lock()  # Its random numbers are global.


class Examples(NamedTuple):
    """The `rows` of `features`, with a sign and a cost for each."""

    features: Features
    rows: np.ndarray
    signs: np.ndarray
    costs: np.ndarray


class Solution(NamedTuple):
    weights: np.ndarray
    bias: float
    scores: np.ndarray  # of the examples

    def objective(self, examples: Examples) -> float:
        losses = np.maximum(0, 1 - examples.signs * self.scores)
        size = self.weights @ self.weights + (self.bias / BIAS_FEATURE) ** 2
        return float(size / 2 + examples.costs @ losses)


def solve_warm(examples: Examples, duals: np.ndarray, is_final: bool) -> Solution:
    """Start from `duals`, one for each example, and leave the solution's in their place."""
    features, rows, signs, costs = examples
    scale, offset = features.scale[rows], features.offset[rows]
    tolerance = _FINAL_TOLERANCE if is_final else _TOLERANCE
    return Solution(*_descend(features.codes, rows, scale, offset, signs, costs, duals, tolerance))


def solve_liblinear(examples: Examples, duals: np.ndarray, is_final: bool) -> Solution:
    """As in the original, every round is alike and starts cold."""
    from sklearn.svm import LinearSVC

    values = examples.features[examples.rows].decode()
    svm = LinearSVC(
        loss="hinge",
        dual=True,  # type: ignore[arg-type]
        tol=_TOLERANCE,
        intercept_scaling=BIAS_FEATURE,  # type: ignore[arg-type]
        max_iter=_MAX_EPOCHS,
        random_state=0,
    )
    # The original also stops at its last epoch, converged or not.
    with _liblinear_lock, warnings.catch_warnings(action="ignore"):
        svm.fit(values, examples.signs, sample_weight=examples.costs)
    weights, bias = np.ravel(svm.coef_).astype(np.float32), float(np.ravel(svm.intercept_)[0])
    return Solution(weights, bias, values @ weights + bias)


SOLVERS = {"warm": solve_warm, "liblinear": solve_liblinear}


@compiled(fastmath=True)
def _dot(codes: np.ndarray, weights: np.ndarray) -> float:
    total = np.float32(0)
    for i in range(len(codes)):
        total += np.float32(codes[i]) * weights[i]
    return float(total)


@compiled(fastmath=True)
def _add(weights: np.ndarray, codes: np.ndarray, scale: float, offset: float) -> float:
    """Add a decoded row to `weights`, and return their new sum."""
    step, zero, total = np.float32(scale), np.float32(offset), np.float32(0)
    for i in range(len(codes)):
        weights[i] += np.float32(codes[i]) * step + zero
        total += weights[i]
    return float(total)


@compiled(fastmath=True)
def _squared_norm(codes: np.ndarray, scale: float, offset: float) -> float:
    step, zero, total = np.float32(scale), np.float32(offset), np.float32(0)
    for i in range(len(codes)):
        value = np.float32(codes[i]) * step + zero
        total += value * value
    return float(total)


@compiled()
def _descend(
    codes: np.ndarray,
    rows: np.ndarray,
    scale: np.ndarray,
    offset: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    duals: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, float, np.ndarray]:
    np.random.seed(0)  # Numba's own generator, which each thread has to itself.
    count = len(rows)
    weights, weight_sum, bias = np.zeros(codes.shape[1], np.float32), 0.0, 0.0
    for i in range(count):
        if duals[i]:
            step = float(duals[i] * signs[i])
            weight_sum = _add(weights, codes[rows[i]], step * scale[i], step * offset[i])
            bias += step * BIAS_FEATURE**2

    curvature, order, active = np.zeros(count), np.arange(count), count
    for _ in range(_MAX_EPOCHS):
        np.random.shuffle(order[:active])
        saw_all, worst, place = active == count, 0.0, 0
        while place < active:
            i = int(order[place])
            row = codes[rows[i]]
            score = scale[i] * _dot(row, weights) + offset[i] * weight_sum + bias
            gradient = signs[i] * score - 1
            if (duals[i] == 0 and gradient > 0) or (duals[i] == costs[i] and gradient < 0):
                if abs(gradient) > _RESTING_GRADIENT:
                    active -= 1
                    order[place], order[active] = order[active], i
                    continue
            else:
                worst = max(worst, abs(gradient))
                if curvature[i] == 0:
                    curvature[i] = _squared_norm(row, scale[i], offset[i]) + BIAS_FEATURE**2
                dual = min(max(duals[i] - gradient / curvature[i], 0), costs[i])
                step, duals[i] = (dual - duals[i]) * signs[i], dual
                weight_sum = _add(weights, row, step * scale[i], step * offset[i])
                bias += step * BIAS_FEATURE**2
            place += 1
        if worst < tolerance:
            if saw_all:
                break
            active = count

    scores = np.empty(count)
    for i in range(count):
        scores[i] = scale[i] * _dot(codes[rows[i]], weights) + offset[i] * weight_sum + bias
    return weights, float(bias), scores
