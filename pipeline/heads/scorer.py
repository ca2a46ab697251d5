"""Class scores from features: one matrix product, for the SVMs and the softmax alike."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..features.regions import FeatureRows


class Scorer(NamedTuple):
    """Feature scaling is folded into `weights`. A softmax has one more row, 0, for background."""

    weights: np.ndarray
    bias: np.ndarray
    trained: np.ndarray  # for each class, whether it had examples to learn from

    @property
    def is_softmax(self) -> bool:
        return len(self.weights) > len(self.trained)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Classes x regions: margins, or probabilities. An untrained class scores -inf."""
        return self.scores(self.weights @ features.T)

    def scores(self, products: np.ndarray) -> np.ndarray:
        """The same, from the products of the weights and the features."""
        scores = products + self.bias[:, None]
        if self.is_softmax:
            odds = np.exp(scores - scores.max(axis=0))
            scores = (odds / odds.sum(axis=0))[1:]
        scores[~self.trained] = -np.inf
        return scores


def products(
    rows: FeatureRows,
    weights: Sequence[np.ndarray],
    device: str,
    each: Callable[..., Iterable[np.ndarray]] = map,
) -> list[np.ndarray]:
    """Classes x regions for each of `weights`. On the CPU, `each` may spread them over threads."""
    if device == "cpu":
        values = rows.decode()
        return list(each(lambda own: own @ values.T, weights))
    from ..hardware.products import products_on  # The CPU does without importing torch.

    return products_on(device, rows[:], weights)
