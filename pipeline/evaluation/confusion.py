"""Which classes a detector takes for which."""

import numpy as np

from .errors import Errors
from .voc import Matches, Outcome


def confusion_matrix(
    matches: Matches, outcomes: np.ndarray, errors: Errors, threshold: float
) -> np.ndarray:
    """True class x detected class, of the detections that score `threshold` or more.

    Each object counts once: as hit, or else under the best label that fits it, or else in the last
    column, as missed. The last row has the false detections that are left.
    """
    truth, ranked, none = matches.truth, matches.ranked, len(matches.truth.classes)
    is_shown, taken_for = ranked.scores >= threshold, np.full(len(truth.labels), none)
    hits = np.flatnonzero(is_shown & (outcomes == Outcome.HIT))
    taken_for[matches.best_object[hits]] = ranked.labels[hits]

    false = np.flatnonzero(is_shown & (outcomes == Outcome.FALSE))
    wrong = false[errors.mistaken[false] >= 0]
    wrong = wrong[(truth.counted & (taken_for == none))[errors.mistaken[wrong]]]
    wrong = wrong[np.argsort(-ranked.scores[wrong], kind="stable")]
    objects, best = np.unique(errors.mistaken[wrong], return_index=True)
    taken_for[objects] = ranked.labels[wrong[best]]

    matrix = np.zeros((none + 1, none + 1), np.int64)
    np.add.at(matrix, (truth.labels[truth.counted], taken_for[truth.counted]), 1)
    np.add.at(matrix[none], ranked.labels[np.setdiff1d(false, wrong[best])], 1)
    return matrix
