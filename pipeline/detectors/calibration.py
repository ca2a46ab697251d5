"""From a score to a confidence: the probability that the detection is right (Platt, 1999)."""

from typing import NamedTuple

import numpy as np

_SUREST = 1e-7  # how near to 0 and 1 a probability counts, so that its log odds are finite
_FLATTEST = 0.01  # A better score never gets a lower confidence.
# The flood of weak detections would bend the curve away from those that people look at.
_DETECTIONS_AN_OBJECT = 3


class Calibration(NamedTuple):
    """A logistic curve over an SVM's margin, or over the log odds of a probability."""

    slope: float
    intercept: float
    of_probabilities: bool

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return _logistic(self.slope * _unbounded(scores, self.of_probabilities) + self.intercept)

    def score_at(self, confidence: float) -> float:
        with np.errstate(divide="ignore"):
            value = (np.log(confidence) - np.log1p(-confidence) - self.intercept) / self.slope
        return float(_logistic(value) if self.of_probabilities else value)


def fit_calibration(
    scores: np.ndarray, right: np.ndarray, objects: int, *, of_probabilities: bool
) -> Calibration:
    """From detections, best first, in images that hold `objects` objects."""
    from scipy.optimize import minimize  # It is slow to import, and detection does without.

    count = _DETECTIONS_AN_OBJECT * objects
    values, right = _unbounded(scores[:count], of_probabilities), right[:count]
    # Platt's targets stop short of 0 and 1, so that a few examples cannot make the curve a step.
    targets = np.where(right, 1 - 1 / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def cross_entropy(line: np.ndarray) -> float:
        log_odds = line[0] * values + line[1]
        return np.sum(np.logaddexp(0, log_odds) - targets * log_odds)

    best = minimize(cross_entropy, (1, 0), bounds=((_FLATTEST, None), (None, None)))
    slope, intercept = best.x.tolist()
    return Calibration(slope, intercept, of_probabilities)


def _unbounded(scores: np.ndarray, are_probabilities: bool) -> np.ndarray:
    scores = np.asarray(scores, np.float64)
    if not are_probabilities:
        return scores
    scores = scores.clip(_SUREST, 1 - _SUREST)
    return np.log(scores / (1 - scores))


def _logistic(log_odds: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -log_odds))
