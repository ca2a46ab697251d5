"""Class scores from features: one matrix product, for the SVMs and the softmax alike."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax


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
        scores = self.weights @ features.T + self.bias[:, None]
        if self.is_softmax:
            scores = softmax(scores, axis=0)[1:]
        scores[~self.trained] = -np.inf
        return scores
