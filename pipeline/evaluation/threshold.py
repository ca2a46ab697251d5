"""The score from which detections are worth showing."""

import numpy as np

from .voc import Matches, Outcome


def judged(matches: Matches, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores of all classes together, best first, and whether each detection is right."""
    rows = np.flatnonzero(outcomes != Outcome.IGNORED)
    rows = rows[np.argsort(-matches.ranked.scores[rows], kind="stable")]
    return matches.ranked.scores[rows].astype(np.float64), outcomes[rows] == Outcome.HIT


def f1_scores(right: np.ndarray, objects: int) -> np.ndarray:
    """The harmonic mean of precision and recall, for a cut after each detection."""
    return 2 * np.cumsum(right) / (objects + np.arange(1, len(right) + 1))


def best_threshold(scores: np.ndarray, right: np.ndarray, objects: int) -> float:
    """The one with the best F1. `right` may hold probabilities, in place of outcomes."""
    return float(scores[f1_scores(right, objects).argmax()]) if len(scores) else 0.0
