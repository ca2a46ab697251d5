"""From a score to a confidence: the probability that the detection is right (Platt, 1999)."""

from typing import NamedTuple

import numpy as np

_SUREST = 1e-7  # how near to 0 and 1 a probability counts, so that its log odds are finite
_LOWEST_CEILING = 0.05
_FLATTEST = 0.01  # A better score never gets a lower confidence.


class Calibration(NamedTuple):
    """A logistic curve over an SVM's margin, or over the log odds of a probability.

    It levels off at `ceiling`: a scorer may be sure of the class, while the box still fits badly.
    """

    slope: float
    intercept: float
    ceiling: float
    of_probabilities: bool

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        values = _unbounded(scores, self.of_probabilities)
        return self.ceiling * _logistic(self.slope * values + self.intercept)

    def score_at(self, confidence: float) -> float:
        share = min(confidence / self.ceiling, 1)
        with np.errstate(divide="ignore"):
            value = (np.log(share) - np.log1p(-share) - self.intercept) / self.slope
        return float(_logistic(value) if self.of_probabilities and share < 1 else value)


def fit_calibration(
    scores: np.ndarray, right: np.ndarray, *, of_probabilities: bool
) -> Calibration:
    """From detections' scores, and whether each is right."""
    from scipy.optimize import minimize  # It is slow to import, and detection does without.

    # Platt's targets stop short of 0 and 1, so that a few examples cannot make the curve a step.
    targets = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def curve(parameters: np.ndarray) -> Calibration:
        slope, intercept, ceiling = parameters.tolist()
        return Calibration(slope, intercept, ceiling, of_probabilities)

    def cross_entropy(parameters: np.ndarray) -> float:
        chances = curve(parameters)(scores).clip(_SUREST, 1 - _SUREST)
        return -np.sum(targets * np.log(chances) + (1 - targets) * np.log1p(-chances))

    bounds = (_FLATTEST, None), (None, None), (_LOWEST_CEILING, 1)
    return curve(minimize(cross_entropy, (1, 0, 1), bounds=bounds).x)


def _unbounded(scores: np.ndarray, are_probabilities: bool) -> np.ndarray:
    scores = np.asarray(scores, np.float64)
    if not are_probabilities:
        return scores
    scores = scores.clip(_SUREST, 1 - _SUREST)
    return np.log(scores / (1 - scores))


def _logistic(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))
